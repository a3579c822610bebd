//! Approval by passkey. The daemon words the commit and relays the signature; the gate alone judges it.
//!
//! Nothing is kept between the two steps: the same offer and the same time give the same commit.

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::Context;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::call::RequestContext;
use super::route::{Json, Outcome, Refused};
use crate::app::approve::ApprovalPreview;
use crate::app::report::Offered;
use crate::base::text;
use crate::gate::Approved;
use crate::gate::passkey::{self, Assertion};
use crate::git::Commit;
use crate::git::remote::Moved;
use crate::model::layout::SIGNERS;
use crate::model::names::Sha;

const FRESH: SignedDuration = SignedDuration::from_mins(10);
const MAX_APPROVALS_SEARCHED: usize = 100;

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Terms {
    /// Whose branch to merge. Default: none, as with `--trunk`.
    pub task: Option<String>,
    pub rerun: Vec<String>,
    pub skip: Vec<String>,
    /// In the console's own links: trunk's head when the review was read.
    #[schemars(skip)]
    pub trunk: Option<Sha>,
    /// The branch's head at that time, if there was one.
    #[schemars(skip)]
    pub head: Option<Sha>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Intent {
    #[serde(flatten)]
    terms: Terms,
    /// The id of the offer that was read.
    offer: String,
    /// Although it has policy findings.
    #[serde(default, rename = "override")]
    overrule: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Challenge {
    commit: String,
    #[schemars(with = "String")]
    at: Timestamp,
    /// In base64url.
    challenge: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct Signed {
    #[serde(flatten)]
    intent: Intent,
    /// As the challenge gave it.
    #[schemars(with = "String")]
    at: Timestamp,
    assertion: Asserted,
}

/// The fields of WebAuthn's response, in base64url.
#[derive(Deserialize, JsonSchema)]
pub struct Asserted {
    authenticator_data: String,
    client_data: String,
    signature: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Approval {
    commit: Sha,
    runs: Vec<String>,
}

pub fn offer(call: &RequestContext, terms: Terms) -> Outcome<Json<Offered>> {
    Ok(Json(Offered::of(&call.control, terms.offer(call)?)?))
}

pub fn challenge(call: &RequestContext, intent: Intent) -> Outcome<Json<Challenge>> {
    let commit = commit(call, &intent.offer(call)?, call.now);
    let challenge = BASE64_URL_SAFE_NO_PAD.encode(passkey::challenge(commit.as_bytes())?);
    Ok(Json(Challenge {
        commit,
        at: call.now,
        challenge,
    }))
}

pub fn relay(
    call: &RequestContext,
    Signed {
        intent,
        at,
        assertion,
    }: Signed,
) -> Outcome<Json<Approval>> {
    let (repo, trunk, _turn) = (
        &call.control.repo,
        &call.board.trunk,
        call.control.repo.take_turn()?,
    );
    let (offer, assertion, origin) = (
        intent.offer(call)?,
        assertion.read()?,
        call.passkey_origin()?,
    );
    // A key's dates are held against the commit's, so the signer must not choose that.
    if !(call.now - FRESH..=call.now).contains(&at) {
        return Err(Refused::new(
            409,
            "the challenge is over ten minutes old, so nothing was approved",
            "sign again",
        ));
    }
    let text = commit(call, &offer, at);
    let challenge = passkey::challenge(text.as_bytes())?;
    let signer = trunk
        .approved
        .signers
        .passkeys(origin.host())
        .find(|signer| assertion.is_by(&signer.key));
    let signer = signer.ok_or_else(|| {
        Refused::new(
            403,
            format!("no passkey in the approved {SIGNERS} made this signature"),
            "your account page says how to enrol one",
        )
    })?;
    let removed = call.database()?.removed_passkeys()?;
    if removed
        .iter()
        .any(|passkey| passkey.key.key_data() == signer.key.key_data())
    {
        return Err(Refused::new(
            403,
            "that passkey has been removed, so nothing was approved",
            format!("use another, and take its line out of {SIGNERS}"),
        ));
    }
    assertion
        .verify(&signer.key, &challenge, call.config().console.url.as_ref())
        .map_err(|cause| {
            Refused::new(
                403,
                format!("this would not be an approval: {cause}"),
                "sign again",
            )
        })?;
    let commit = call.control.chain.admit(
        repo,
        repo.commit_signed(&text, &assertion.armored(&signer.key)?)?,
    )?;
    repo.publish(&trunk.name, trunk.head, commit)
        .map_err(|error| {
            if error.is::<Moved>() {
                moved(&trunk.name)
            } else {
                error.into()
            }
        })?;
    tracing::info!(
        "relayed the approval {} of {}, for {}",
        commit.short(),
        signer.principal,
        call.name()
    );
    Ok(Json(Approval {
        commit,
        runs: offer
            .proposal
            .runs
            .into_iter()
            .map(|entry| entry.line)
            .collect(),
    }))
}

impl Terms {
    pub fn offer<'a>(&self, call: &'a RequestContext) -> Outcome<ApprovalPreview<'a>> {
        let card = self.task.as_deref().map(|id| call.card(id)).transpose()?;
        Ok(ApprovalPreview::new(
            &call.control,
            &call.board,
            card,
            &self.rerun,
            &self.skip,
        )?)
    }
}

/// The recent approval whose commit passes `is_it`, as git has trunk now: the board may be a moment behind.
pub fn find_approval(
    call: &RequestContext,
    is_it: impl Fn(&Commit) -> bool,
) -> Outcome<Option<Arc<Approved>>> {
    let repo = &call.control.repo;
    let mut chain = Cow::Borrowed(&call.control.chain);
    if let Some(head) = repo
        .branch(&call.board.trunk.name)
        .filter(|head| *head != call.board.trunk.head)
    {
        chain.to_mut().advance(repo, head)?;
    }
    for approval in chain.approvals().iter().rev().take(MAX_APPROVALS_SEARCHED) {
        if is_it(&repo.commit(approval.commit)?) {
            return Ok(Some(approval.clone()));
        }
    }
    Ok(None)
}

pub fn already_approved(approval: &Approved) -> String {
    format!(
        "Already approved as {}, by {}",
        approval.commit.short(),
        approval.signer.principal
    )
}

impl Intent {
    fn offer<'a>(&self, call: &'a RequestContext) -> Outcome<ApprovalPreview<'a>> {
        let refused = match self.open_offer(call) {
            Ok(offer) => return Ok(offer),
            Err(refused) => refused,
        };
        // The reply to an earlier try may have been lost. Advice to sign again would then run a rerun twice.
        match find_approval(call, |commit| {
            ApprovalPreview::id_of(&commit.parents, &commit.message) == self.offer
        })? {
            Some(approval) => Err(Refused::new(
                409,
                already_approved(&approval),
                "do not sign it again; Production shows what it runs",
            )),
            None => Err(refused),
        }
    }

    fn open_offer<'a>(&self, call: &'a RequestContext) -> Outcome<ApprovalPreview<'a>> {
        let (offer, trunk) = (self.terms.offer(call)?, &call.board.trunk);
        // The board may be a moment behind git.
        let work = offer.card.and_then(|card| card.facts.work.clone());
        let mut branches = work.into_iter().chain([(trunk.name.clone(), trunk.head)]);
        if let Some((name, _)) =
            branches.find(|(name, head)| call.control.repo.branch(name) != Some(*head))
        {
            return Err(moved(&name));
        }
        if offer.id() != self.offer || offer.is_empty() {
            return Err(moved("the branch or trunk"));
        }
        if !offer.findings.is_empty() && !self.overrule {
            let count = text::count(offer.findings.len(), "policy finding");
            return Err(Refused::new(
                422,
                format!("this has {count}, so nothing was signed"),
                "have the work revised, or override them",
            ));
        }
        Ok(offer)
    }
}

impl Asserted {
    pub fn read(&self) -> Outcome<Assertion> {
        let decode = |field| BASE64_URL_SAFE_NO_PAD.decode(field).ok();
        let read = || {
            Assertion::new(
                &decode(&self.authenticator_data)?,
                decode(&self.client_data)?,
                &decode(&self.signature)?,
            )
        };
        Ok(read().context("this is not what a P-256 passkey returns")?)
    }
}

fn commit(call: &RequestContext, offer: &ApprovalPreview<'_>, at: Timestamp) -> String {
    call.control.repo.commit_text(
        offer.proposal.tree,
        &offer.parents,
        &offer.message,
        (call.name(), at),
    )
}

fn moved(what: &str) -> Refused {
    Refused::new(
        409,
        format!("{what} has moved since this was shown, so nothing was approved"),
        "load it again, and read what is there now",
    )
}
