//! A commit's signature, apart from the question of who may make one.

use std::fmt;
use std::sync::OnceLock;

use jiff::Timestamp;
use ssh_key::public::KeyData;
use ssh_key::{PublicKey, SshSig};

use super::passkey::{self, Assertion};
use crate::git::RawSignature;
use crate::model::console::Origin;

pub(super) const NAMESPACE: &str = "git";

/// Why a signature is not accepted. Keys are given by their fingerprints.
#[derive(Debug, Clone)]
pub enum BadSignature {
    NotSsh,
    UnlistedKey {
        key: String,
    },
    KeyNotValid {
        key: String,
        at: Timestamp,
    },
    Mismatch,
    /// A passkey's key made a signature in ssh-keygen's form.
    NoOrigin,
    /// A key of ssh-keygen's made a signature in a passkey's form.
    NotAPasskey,
    UserNotVerified,
    WrongOrigin {
        origin: String,
        relying_party: String,
    },
}

impl fmt::Display for BadSignature {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotSsh => write!(out, "its signature is not an SSH signature"),
            Self::UnlistedKey { key } => {
                write!(out, "it is signed by {key}, which is not an allowed signer")
            }
            Self::KeyNotValid { key, at } => write!(out, "{key} was not valid at {at}"),
            Self::Mismatch => write!(out, "its signature does not match it"),
            Self::NoOrigin => write!(
                out,
                "its key is a passkey, and its signature says nothing of where that was used"
            ),
            Self::NotAPasskey => write!(out, "its key is not a passkey"),
            Self::UserNotVerified => {
                write!(
                    out,
                    "its passkey did not verify its user, by fingerprint, face or PIN"
                )
            }
            Self::WrongOrigin {
                origin,
                relying_party,
            } => write!(
                out,
                "its passkey was used at {origin}, and not on the console's own page at \
                 {relying_party}"
            ),
        }
    }
}

pub(super) struct Signature {
    form: Form,
    /// The commit's text without the signature.
    signed: Vec<u8>,
    /// The answer of [`Self::matches_own_key`].
    matches: OnceLock<bool>,
}

enum Form {
    /// As ssh-keygen makes it.
    Key(Box<SshSig>),
    Passkey(Box<KeyData>, Box<Assertion>),
    /// Such as GPG's.
    Other,
}

impl Form {
    fn parse(armor: &[u8]) -> Self {
        match SshSig::from_pem(armor) {
            Ok(signature) if signature.algorithm().as_str() != passkey::ALGORITHM => {
                Self::Key(signature.into())
            }
            generic => match (Assertion::unarmored(armor), generic) {
                (Ok((key, assertion)), _) => Self::Passkey(key.into(), assertion.into()),
                (Err(_), Ok(signature)) => Self::Key(signature.into()),
                (Err(_), Err(_)) => Self::Other,
            },
        }
    }
}

impl Signature {
    pub fn parse(raw: RawSignature) -> Self {
        Self {
            form: Form::parse(&raw.armor),
            signed: raw.signed,
            matches: OnceLock::new(),
        }
    }

    /// The key that it claims to be by.
    pub fn key(&self) -> Option<&KeyData> {
        match &self.form {
            Form::Key(signature) => Some(signature.public_key()),
            Form::Passkey(key, _) => Some(key),
            Form::Other => None,
        }
    }

    /// Checks that `key` made it. A passkey must also have been used at the `console`.
    pub fn verify(&self, key: &PublicKey, console: Option<&Origin>) -> Result<(), BadSignature> {
        if let Form::Passkey(_, assertion) = &self.form {
            let challenge = passkey::challenge(&self.signed).or(Err(BadSignature::Mismatch))?;
            return assertion.verify(key, &challenge, console);
        }
        if passkey::relying_party(key).is_some() {
            return Err(BadSignature::NoOrigin);
        }
        if self.key() != Some(key.key_data()) || !self.matches_own_key() {
            return Err(BadSignature::Mismatch);
        }
        Ok(())
    }

    /// Whether it is in ssh-keygen's form, and the key that it claims made it.
    ///
    /// This is most of what an approval costs to check. The answer is kept, so any thread can work
    /// it out ahead of [`Self::verify`].
    pub fn matches_own_key(&self) -> bool {
        let Form::Key(signature) = &self.form else {
            return false;
        };
        *self.matches.get_or_init(|| {
            let key = PublicKey::from(signature.public_key().clone());
            key.verify(NAMESPACE, &self.signed, signature).is_ok()
        })
    }
}
