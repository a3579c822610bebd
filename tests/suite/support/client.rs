//! A program that uses the API, and a passkey that is held in software.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use p256::ecdsa::signature::Signer;
use p256::ecdsa::{Signature, SigningKey};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use ssh_key::public::{KeyData, SkEcdsaSha2NistP256};

use super::Lab;
use super::lab::Daemon;
use super::servers::{Response, http};

pub struct Client {
    pub url: String,
    pub host: String,
    pub authorization: String,
}

impl Client {
    pub fn new(lab: &Lab, daemon: &Daemon, role: &str) -> Self {
        let url = daemon.url();
        let token = lab
            .run(&["access", "token", &format!("a-{role}"), "--role", role])
            .ok();
        Self {
            host: url.replace("http://127.0.0.1", "localhost"),
            url,
            authorization: format!("Bearer {token}"),
        }
    }

    pub fn send(&self, method: &str, path: &str, body: impl AsRef<[u8]>) -> Response {
        http(
            method,
            &format!("{}{path}", self.url),
            &[("authorization", &self.authorization), ("host", &self.host)],
            body,
        )
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.send("GET", &format!("/api/v1{path}"), "").json()
    }

    pub fn post(&self, path: &str, body: Value) -> Response {
        self.send("POST", &format!("/api/v1{path}"), body.to_string())
    }
}

#[derive(Clone)]
pub struct Passkey {
    pub secret: u8,
    pub party: String,
    pub origin: String,
    pub flags: u8,
    pub kind: &'static str,
    pub is_framed: bool,
}

impl Passkey {
    pub fn at(origin: &str) -> Self {
        let party = origin
            .split_once("://")
            .unwrap()
            .1
            .split(':')
            .next()
            .unwrap()
            .into();
        Self {
            secret: 9,
            party,
            origin: origin.into(),
            flags: 0x05,
            kind: "webauthn.get",
            is_framed: false,
        }
    }

    pub fn public(&self) -> ssh_key::PublicKey {
        KeyData::SkEcdsaSha2NistP256(SkEcdsaSha2NistP256::new(
            self.key().verifying_key().to_sec1_point(false),
            &*self.party,
        ))
        .into()
    }

    /// The authenticator's data, the client's, and the signature.
    pub fn sign(&self, challenge: &str) -> (Vec<u8>, String, Signature) {
        let client = json!({"type": self.kind, "challenge": challenge, "origin": self.origin, "crossOrigin": self.is_framed}).to_string();
        let authenticator = [&Sha256::digest(&self.party)[..], &[self.flags, 0, 0, 0, 1]].concat();
        let signature = self
            .key()
            .sign(&[&authenticator[..], &Sha256::digest(&client)].concat());
        (authenticator, client, signature)
    }

    pub fn assertion(&self, challenge: &Value) -> Value {
        let (authenticator, client, signature) = self.sign(challenge.as_str().unwrap());
        let encode = |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes);
        json!({"authenticator_data": encode(&authenticator), "client_data": encode(client.as_bytes()), "signature": encode(signature.to_der().as_bytes())})
    }

    fn key(&self) -> SigningKey {
        SigningKey::from_slice(&[self.secret; 32]).unwrap()
    }
}
