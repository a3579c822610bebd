//! Passkeys as signers: a WebAuthn assertion, wrapped as OpenSSH's PROTOCOL.u2f and PROTOCOL.sshsig have it.
//!
//! The key's "application" is the relying party, and the challenge is the data that ssh-keygen would sign.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use p256::ecdsa::signature::Verifier;
use p256::ecdsa::{Signature, VerifyingKey};
use p256::pkcs8::DecodePublicKey;
use sha2::{Digest, Sha256};
use ssh_key::encoding::{self, Decode, Decoder, Encode, EncodePem, Mpint, pem};
use ssh_key::public::{KeyData, SkEcdsaSha2NistP256};
use ssh_key::{HashAlg, PublicKey, SshSig};

use super::signature::NAMESPACE;
use crate::model::console::Origin;

const KIND: &str = "webauthn-sk-ecdsa-sha2-nistp256@openssh.com";
const LABEL: &str = "SSH SIGNATURE";
/// The magic word and the version.
const PREAMBLE: &[u8; 10] = b"SSHSIG\0\0\0\x01";
const HASH: HashAlg = HashAlg::Sha512;

const USER_PRESENT: u8 = 0x01;
const USER_VERIFIED: u8 = 0x04;
const HAS_CREDENTIAL: u8 = 0x40;
const HAS_EXTENSIONS: u8 = 0x80;

/// What an authenticator and a browser return for a challenge.
#[derive(Clone)]
pub struct Assertion {
    signature: Signature,
    flags: u8,
    counter: u32,
    extensions: Vec<u8>,
    origin: String,
    client_data: Vec<u8>,
}

impl Assertion {
    /// From the fields of an `AuthenticatorAssertionResponse`.
    pub fn new(authenticator_data: &[u8], client_data: Vec<u8>, signature: &[u8]) -> Option<Self> {
        let (&[flags, counter @ ..], extensions) =
            authenticator_data.get(32..)?.split_first_chunk::<5>()?;
        let origin = serde_json::from_slice::<serde_json::Value>(&client_data).ok()?["origin"]
            .as_str()?
            .into();
        let (signature, counter) = (
            Signature::from_der(signature).ok()?,
            u32::from_be_bytes(counter),
        );
        Some(Self {
            signature,
            flags,
            counter,
            extensions: extensions.into(),
            origin,
            client_data,
        })
    }

    /// Whether this key made it, for its own relying party. What was signed, and where, is for [`Self::verify`].
    pub fn is_by(&self, key: &PublicKey) -> bool {
        let Some(key) = key.key_data().sk_ecdsa_p256() else {
            return false;
        };
        let signed = [
            &Sha256::digest(key.application())[..],
            &[self.flags],
            &self.counter.to_be_bytes(),
            &self.extensions,
            &Sha256::digest(&self.client_data),
        ];
        VerifyingKey::from_sec1_bytes(key.ec_point().as_bytes())
            .is_ok_and(|key| key.verify(&signed.concat(), &self.signature).is_ok())
    }

    /// `console` is the approved address. A passkey for its host must have been used at exactly that address.
    pub fn verify(
        &self,
        key: &PublicKey,
        challenge: &[u8],
        console: Option<&Origin>,
    ) -> Result<(), String> {
        let party = relying_party(key).ok_or("its key is not a passkey")?;
        // OpenSSH compares these same bytes, and parses nothing.
        let start = format!(
            r#"{{"type":"webauthn.get","challenge":"{}","origin":"{}""#,
            BASE64_URL_SAFE_NO_PAD.encode(challenge),
            self.origin
        );
        let extensions = if self.extensions.is_empty() {
            0
        } else {
            HAS_EXTENSIONS
        };
        let rest = self.client_data.strip_prefix(start.as_bytes());
        let Some(rest) = rest.filter(|_| {
            self.is_by(key) && self.flags & (HAS_CREDENTIAL | HAS_EXTENSIONS) == extensions
        }) else {
            return Err("its signature does not match it".into());
        };
        if self.flags & (USER_PRESENT | USER_VERIFIED) != USER_PRESENT | USER_VERIFIED {
            return Err("its passkey did not verify its user, by fingerprint, face or PIN".into());
        }
        let is_home = self.origin.parse::<Origin>().is_ok_and(|origin| {
            let pinned = console.filter(|console| console.host() == party);
            origin.to_string() == self.origin
                && origin.takes_passkeys()
                && origin.host() == party
                && pinned.is_none_or(|console| *console == origin)
        });
        if !is_home || rest.starts_with(br#","crossOrigin":true"#) {
            return Err(format!(
                "its passkey was used at {}, and not on the console's own page at {party}",
                self.origin
            ));
        }
        Ok(())
    }

    /// As a commit holds it.
    pub fn armored(&self, key: &PublicKey) -> Result<String> {
        let (mut numbers, mut inner, mut outer) = (Vec::new(), Vec::new(), PREAMBLE.to_vec());
        let (r, s) = self.signature.split_bytes();
        [r, s]
            .iter()
            .try_for_each(|number| Mpint::from_bytes(number)?.encode(&mut numbers))?;
        [KIND.as_bytes(), &numbers]
            .iter()
            .try_for_each(|field| field.encode(&mut inner))?;
        inner.extend([self.flags].into_iter().chain(self.counter.to_be_bytes()));
        [self.origin.as_bytes(), &self.client_data, &self.extensions]
            .iter()
            .try_for_each(|field| field.encode(&mut inner))?;
        [
            &key.to_bytes()?,
            NAMESPACE.as_bytes(),
            b"",
            HASH.as_str().as_bytes(),
            &inner,
        ]
        .iter()
        .try_for_each(|field| field.encode(&mut outer))?;
        Ok(Armor(outer).encode_pem_string(pem::LineEnding::LF)?)
    }

    /// With the key that it names. `None`: it is not a passkey's signature of a commit.
    pub(super) fn unarmored(armor: &[u8]) -> Option<(KeyData, Self)> {
        let read = || -> Result<_> {
            let mut reader = Decoder::from_pem(armor)?;
            let is_ours = reader.pem_label() == LABEL && reader.read(&mut [0; 10])? == PREAMBLE;
            let key = reader.read_prefixed(KeyData::decode)?;
            let header = [
                String::decode(&mut reader)?,
                String::decode(&mut reader)?,
                String::decode(&mut reader)?,
            ];
            let assertion = reader.read_prefixed(Self::decode)?;
            anyhow::ensure!(is_ours && header == [NAMESPACE, "", HASH.as_str()]);
            Ok(reader.finish((key, assertion))?)
        };
        read().ok()
    }

    fn decode(reader: &mut Decoder<impl encoding::Reader>) -> Result<Self> {
        anyhow::ensure!(String::decode(reader)? == KIND);
        let mut numbers = [0; 64];
        reader.read_prefixed(|reader| {
            numbers
                .chunks_mut(32)
                .try_for_each(|number| reader.read_mpint_bytes(number).map(drop))
        })?;
        Ok(Self {
            signature: Signature::from_slice(&numbers)?,
            flags: u8::decode(reader)?,
            counter: u32::decode(reader)?,
            origin: String::decode(reader)?,
            client_data: Vec::decode(reader)?,
            extensions: Vec::decode(reader)?,
        })
    }
}

struct Armor(Vec<u8>);

impl pem::PemLabel for Armor {
    const PEM_LABEL: &str = LABEL;
}

impl Encode for Armor {
    fn encoded_len(&self) -> encoding::Result<usize> {
        Ok(self.0.len())
    }

    fn encode(&self, writer: &mut impl encoding::Writer) -> encoding::Result<()> {
        writer.write(&self.0)
    }
}

/// What a passkey must be given, to sign this commit.
pub fn challenge(commit: &[u8]) -> Result<Vec<u8>> {
    Ok(SshSig::signed_data(NAMESPACE, HASH, commit)?)
}

/// `None`: it is not a passkey. The application of every key that ssh-keygen makes starts with `ssh:`.
pub fn relying_party(key: &PublicKey) -> Option<&str> {
    Some(key.key_data().sk_ecdsa_p256()?.application()).filter(|name| !name.starts_with("ssh:"))
}

/// From what a browser's `getPublicKey` returns.
pub fn public_key(der: &[u8], relying_party: &str) -> Result<PublicKey> {
    let key = VerifyingKey::from_public_key_der(der)
        .ok()
        .context("this passkey is not a P-256 key, which git needs")?;
    Ok(KeyData::SkEcdsaSha2NistP256(SkEcdsaSha2NistP256::new(
        key.to_sec1_point(false),
        relying_party,
    ))
    .into())
}
