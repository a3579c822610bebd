//! Passkeys as signers. A passkey's signature is a WebAuthn assertion.
//!
//! The key's "application" is the relying party, and the challenge is the data that ssh-keygen
//! would sign.

mod armor;

use anyhow::{Result, bail};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use p256::ecdsa::signature::Verifier;
use p256::ecdsa::{Signature, VerifyingKey};
use p256::pkcs8::DecodePublicKey;
use sha2::{Digest, Sha256};
use ssh_key::public::{KeyData, SkEcdsaSha2NistP256};
use ssh_key::{HashAlg, PublicKey, SshSig};

use super::signature::{BadSignature, NAMESPACE};
use crate::model::console::Origin;

pub(super) const ALGORITHM: &str = "webauthn-sk-ecdsa-sha2-nistp256@openssh.com";
const HASH: HashAlg = HashAlg::Sha512;

/// Authenticator data begins with the SHA-256 of the relying party.
const RELYING_PARTY_HASH_LENGTH: usize = 32;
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
    /// Takes the fields of an `AuthenticatorAssertionResponse`.
    pub fn new(authenticator_data: &[u8], client_data: Vec<u8>, signature: &[u8]) -> Option<Self> {
        let after_hash = authenticator_data.get(RELYING_PARTY_HASH_LENGTH..)?;
        let (flags, after_flags) = after_hash.split_first()?;
        let (counter, extensions) = after_flags.split_first_chunk()?;
        let client_fields: serde_json::Value = serde_json::from_slice(&client_data).ok()?;
        Some(Self {
            signature: Signature::from_der(signature).ok()?,
            flags: *flags,
            counter: u32::from_be_bytes(*counter),
            extensions: extensions.into(),
            origin: client_fields["origin"].as_str()?.into(),
            client_data,
        })
    }

    /// Whether this key made it, for the key's own relying party. [`Self::verify`] also checks what
    /// was signed, and where.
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

    /// `console` is the approved address. A passkey for its host must have been used at exactly
    /// that address.
    pub fn verify(
        &self,
        key: &PublicKey,
        challenge: &[u8],
        console: Option<&Origin>,
    ) -> Result<(), BadSignature> {
        let Some(relying_party) = relying_party(key) else {
            return Err(BadSignature::NotAPasskey);
        };
        // OpenSSH compares these same bytes, and parses nothing.
        let expected_start = format!(
            r#"{{"type":"webauthn.get","challenge":"{}","origin":"{}""#,
            BASE64_URL_SAFE_NO_PAD.encode(challenge),
            self.origin
        );
        let Some(after_origin) = self.client_data.strip_prefix(expected_start.as_bytes()) else {
            return Err(BadSignature::Mismatch);
        };
        if !self.is_by(key) || !self.flags_match_data() {
            return Err(BadSignature::Mismatch);
        }
        if !self.has_flag(USER_PRESENT) || !self.has_flag(USER_VERIFIED) {
            return Err(BadSignature::UserNotVerified);
        }
        let is_in_foreign_frame = after_origin.starts_with(br#","crossOrigin":true"#);
        if is_in_foreign_frame || !self.was_made_at_console(relying_party, console) {
            return Err(BadSignature::WrongOrigin {
                origin: self.origin.clone(),
                relying_party: relying_party.into(),
            });
        }
        Ok(())
    }

    fn has_flag(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    fn flags_match_data(&self) -> bool {
        let has_extensions = !self.extensions.is_empty();
        !self.has_flag(HAS_CREDENTIAL) && self.has_flag(HAS_EXTENSIONS) == has_extensions
    }

    fn was_made_at_console(&self, relying_party: &str, console: Option<&Origin>) -> bool {
        let Ok(origin) = self.origin.parse::<Origin>() else {
            return false;
        };
        let is_canonical = origin.to_string() == self.origin;
        if !is_canonical || !origin.takes_passkeys() || origin.host() != relying_party {
            return false;
        }
        match console {
            Some(console) if console.host() == relying_party => *console == origin,
            _ => true,
        }
    }
}

/// What a passkey must be given to sign this commit.
pub fn challenge(commit: &[u8]) -> Result<Vec<u8>> {
    Ok(SshSig::signed_data(NAMESPACE, HASH, commit)?)
}

/// Returns `None` if the key is not a passkey.
pub fn relying_party(key: &PublicKey) -> Option<&str> {
    let application = key.key_data().sk_ecdsa_p256()?.application();
    // The application of every key that ssh-keygen makes starts like this.
    if application.starts_with("ssh:") {
        return None;
    }
    Some(application)
}

/// Takes what a browser's `getPublicKey` returns.
pub fn public_key(der: &[u8], relying_party: &str) -> Result<PublicKey> {
    let Ok(key) = VerifyingKey::from_public_key_der(der) else {
        bail!("this passkey is not a P-256 key, which git needs");
    };
    let key = SkEcdsaSha2NistP256::new(key.to_sec1_point(false), relying_party);
    Ok(KeyData::SkEcdsaSha2NistP256(key).into())
}
