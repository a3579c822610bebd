//! A commit's signature, apart from the question of who may make one.

use std::sync::OnceLock;

use ssh_key::public::KeyData;
use ssh_key::{PublicKey, SshSig};

use super::passkey::Assertion;
use crate::git::Repo;
use crate::model::names::Sha;

pub(super) const NAMESPACE: &str = "git";

pub(super) struct Signature {
    pub form: Form,
    pub signed: Vec<u8>,
}

pub(super) enum Form {
    Key(Box<KeySignature>),
    Passkey(Box<(KeyData, Assertion)>),
    Foreign,
}

pub(super) struct KeySignature {
    inner: SshSig,
    /// The arithmetic is most of what an approval costs to check, so it can be done ahead, on any thread.
    matches: OnceLock<bool>,
}

impl Signature {
    pub fn of(repo: &Repo, commit: Sha) -> Option<Self> {
        let (armor, signed) = repo.signature(commit)?;
        let form = match Assertion::unarmored(&armor) {
            Some(passkey) => Form::Passkey(passkey.into()),
            None => SshSig::from_pem(armor).map_or(Form::Foreign, |inner| {
                Form::Key(
                    KeySignature {
                        inner,
                        matches: OnceLock::new(),
                    }
                    .into(),
                )
            }),
        };
        Some(Self { form, signed })
    }

    /// The key that it claims to be by.
    pub fn key(&self) -> Option<&KeyData> {
        match &self.form {
            Form::Key(signature) => Some(signature.inner.public_key()),
            Form::Passkey(passkey) => Some(&passkey.0),
            Form::Foreign => None,
        }
    }

    /// Whether that key made it, as ssh-keygen makes one.
    pub fn is_keygens(&self) -> bool {
        let Form::Key(signature) = &self.form else {
            return false;
        };
        let KeySignature { inner, matches } = &**signature;
        *matches.get_or_init(|| {
            PublicKey::from(inner.public_key().clone())
                .verify(NAMESPACE, &self.signed, inner)
                .is_ok()
        })
    }
}
