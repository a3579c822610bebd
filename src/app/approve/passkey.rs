//! Signing an approval with a passkey. The daemon words the commit, and the browser signs it.
//!
//! Nothing is kept between the challenge and the signature: the same preview, person and time
//! give the same commit.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

use super::ReadyToSign;
use super::checks::moved;
use crate::app::control_repo::ControlRepo;
use crate::base::problem::refuse;
use crate::gate::passkey::{self, Assertion};
use crate::gate::signers::Signer;
use crate::git::Repo;
use crate::git::remote::Moved;
use crate::model::layout::SIGNERS;
use crate::model::names::Sha;
use crate::store::Database;

const CHALLENGE_LIFETIME: SignedDuration = SignedDuration::from_mins(10);

/// A browser's reply to a challenge.
pub struct PasskeySignature<'a> {
    /// Who is signed in to the console, and is named as the commit's author.
    pub member: &'a str,
    pub challenged_at: Timestamp,
    /// The host at which the browser reached the console.
    pub host: &'a str,
    pub assertion: Assertion,
}

impl ReadyToSign<'_> {
    /// The text of the commit that a passkey is to sign.
    pub fn commit_text(&self, repo: &Repo, member: &str, at: Timestamp) -> String {
        let preview = &self.preview;
        repo.commit_text(
            preview.draft.tree,
            &preview.parents,
            &preview.message,
            member,
            at,
        )
    }

    /// Moves trunk to the approval that a passkey has signed. The caller holds the lock on trunk.
    pub fn sign_with_passkey(
        &self,
        control: &ControlRepo,
        database: &Database,
        signature: &PasskeySignature<'_>,
        now: Timestamp,
    ) -> Result<Sha> {
        // A key's dates are held against the commit's date, so the signer must not choose that.
        if !(now - CHALLENGE_LIFETIME..=now).contains(&signature.challenged_at) {
            refuse!(
                Conflict,
                "the challenge is over ten minutes old, so nothing was approved",
                "sign again"
            );
        }
        let repo = &control.repo;
        let trunk = self.preview.trunk;
        let text = self.commit_text(repo, signature.member, signature.challenged_at);
        let challenge = passkey::challenge(text.as_bytes())?;
        let signer = self.passkey_signer(database, signature)?;
        let console = trunk.approved.config.console.url.as_ref();
        if let Err(cause) = signature.assertion.verify(&signer.key, &challenge, console) {
            refuse!(
                Forbidden,
                "this would not be an approval: {cause}",
                "sign again"
            );
        }
        let commit = repo.commit_signed(&text, &signature.assertion.armored(&signer.key)?)?;
        let approval = match self.publish(control, commit) {
            Err(error) if error.is::<Moved>() => return Err(moved(&trunk.name)),
            result => result?,
        };
        tracing::info!(
            "relayed the approval {} of {}, for {}",
            approval.short(),
            signer.principal,
            signature.member
        );
        Ok(approval)
    }

    /// The approved signer whose passkey made the signature, unless that passkey was removed.
    fn passkey_signer<'s>(
        &'s self,
        database: &Database,
        signature: &'s PasskeySignature<'_>,
    ) -> Result<&'s Signer> {
        let mut passkeys = self.preview.trunk.approved.signers.passkeys(signature.host);
        let Some(signer) = passkeys.find(|signer| signature.assertion.is_by(&signer.key)) else {
            refuse!(
                Forbidden,
                "no passkey in the approved {SIGNERS} made this signature",
                "your account page says how to enrol one"
            );
        };
        for removed in database.removed_passkeys()? {
            if removed.key.key_data() == signer.key.key_data() {
                refuse!(
                    Forbidden,
                    "that passkey has been removed, so nothing was approved",
                    "use another, and take its line out of {SIGNERS}"
                );
            }
        }
        Ok(signer)
    }
}
