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

/// The flags by which an authenticator says that the user was present and verified.
const PRESENT_AND_VERIFIED: u8 = 0x05;

/// What comes before the point in the DER form of a P-256 public key.
const P256_DER_PREFIX: &str = "3059301306072a8648ce3d020106082a8648ce3d030107034200";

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

    /// The HTML of a page of the console.
    pub fn page(&self, path: &str) -> String {
        self.send("GET", path, "").body
    }

    pub fn post(&self, path: &str, body: Value) -> Response {
        self.send("POST", &format!("/api/v1{path}"), body.to_string())
    }
}

#[derive(Clone)]
pub struct Passkey {
    /// The private key is this byte, repeated.
    pub secret: u8,
    /// The relying party: the host name that the passkey belongs to.
    pub party: String,
    pub origin: String,
    pub flags: u8,
    /// The `type` in the client's data.
    pub kind: &'static str,
    /// Whether it is used from a frame within another site's page.
    pub is_framed: bool,
}

impl Passkey {
    pub fn at(origin: &str) -> Self {
        let (_scheme, address) = origin.split_once("://").unwrap();
        let host = address.split(':').next().unwrap();
        Self {
            secret: 9,
            party: host.into(),
            origin: origin.into(),
            flags: PRESENT_AND_VERIFIED,
            kind: "webauthn.get",
            is_framed: false,
        }
    }

    pub fn public(&self) -> ssh_key::PublicKey {
        let point = self.key().verifying_key().to_sec1_point(false);
        KeyData::SkEcdsaSha2NistP256(SkEcdsaSha2NistP256::new(point, &*self.party)).into()
    }

    /// The request by which a browser adds this passkey to an account.
    pub fn registration(&self, id: &str) -> Value {
        let point = self.key().verifying_key().to_sec1_point(false);
        let mut der = hex::decode(P256_DER_PREFIX).unwrap();
        der.extend_from_slice(point.as_bytes());
        json!({"id": id, "public_key": BASE64_URL_SAFE_NO_PAD.encode(der)})
    }

    /// Returns the authenticator's data, the client's data and the signature.
    pub fn sign(&self, challenge: &str) -> (Vec<u8>, String, Signature) {
        let client = json!({
            "type": self.kind,
            "challenge": challenge,
            "origin": self.origin,
            "crossOrigin": self.is_framed,
        })
        .to_string();
        let authenticator = [&Sha256::digest(&self.party)[..], &[self.flags, 0, 0, 0, 1]].concat();
        let signature = self
            .key()
            .sign(&[&authenticator[..], &Sha256::digest(&client)].concat());
        (authenticator, client, signature)
    }

    pub fn assertion(&self, challenge: &Value) -> Value {
        let (authenticator, client, signature) = self.sign(challenge.as_str().unwrap());
        let encode = |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes);
        json!({
            "authenticator_data": encode(&authenticator),
            "client_data": encode(client.as_bytes()),
            "signature": encode(signature.to_der().as_bytes()),
        })
    }

    fn key(&self) -> SigningKey {
        SigningKey::from_slice(&[self.secret; 32]).unwrap()
    }
}
