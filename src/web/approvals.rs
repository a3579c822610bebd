//! The API's three steps of an approval by passkey: the offer, the challenge and the signature.

use anyhow::Context;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::call::RequestContext;
use super::route::{Json, Outcome, Refused};
use crate::app::approve::{ApprovalPreview, ApprovalRequest, PasskeySignature, ReadyToSign};
use crate::app::report::Offered;
use crate::gate::Approved;
use crate::gate::passkey::{self, Assertion};
use crate::model::names::Sha;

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
    Ok(Json(Offered::of(&call.control.repo, terms.offer(call)?)?))
}

pub fn challenge(call: &RequestContext, intent: Intent) -> Outcome<Json<Challenge>> {
    let ready = intent.ready_to_sign(call)?;
    let commit = ready.commit_text(&call.control.repo, call.name(), call.now);
    let challenge = BASE64_URL_SAFE_NO_PAD.encode(passkey::challenge(commit.as_bytes())?);
    Ok(Json(Challenge {
        commit,
        at: call.now,
        challenge,
    }))
}

pub fn relay(call: &RequestContext, signed: Signed) -> Outcome<Json<Approval>> {
    // With trunk locked first, the second of two equal requests is told that it is approved.
    let _write_lock = call.control.repo.take_turn()?;
    let ready = signed.intent.ready_to_sign(call)?;
    let assertion = signed.assertion.read()?;
    let origin = call.passkey_origin()?;
    let signature = PasskeySignature {
        member: call.name(),
        challenged_at: signed.at,
        host: origin.host(),
        assertion,
    };
    let commit = ready.sign_with_passkey(&call.control, call.database()?, &signature, call.now)?;
    Ok(Json(Approval {
        commit,
        runs: ready.runs(),
    }))
}

impl Terms {
    pub fn offer<'a>(&self, call: &'a RequestContext) -> Outcome<ApprovalPreview<'a>> {
        let request = ApprovalRequest {
            task: self.task.as_deref().map(|id| call.card(id)).transpose()?,
            rerun: &self.rerun,
            skip: &self.skip,
        };
        Ok(ApprovalPreview::new(&call.control, &call.board, request)?)
    }
}

pub fn already_approved(approval: &Approved) -> String {
    format!(
        "Already approved as {}, by {}",
        approval.commit.short(),
        approval.signer.principal
    )
}

impl Intent {
    fn ready_to_sign<'a>(&self, call: &'a RequestContext) -> Outcome<ReadyToSign<'a>> {
        let refused = match self.check(call) {
            Ok(ready) => return Ok(ready),
            Err(refused) => refused,
        };
        // The reply to an earlier try may have been lost. Advice to sign again would then run a
        // rerun twice.
        match ApprovalPreview::find_signed(&call.control, &call.board.trunk, &self.offer)? {
            Some(approval) => Err(Refused::new(
                409,
                already_approved(&approval),
                "do not sign it again; Production shows what it runs",
            )),
            None => Err(refused),
        }
    }

    fn check<'a>(&self, call: &'a RequestContext) -> Outcome<ReadyToSign<'a>> {
        let preview = self.terms.offer(call)?;
        preview.check_id(&call.control.repo, &self.offer)?;
        Ok(preview.into_ready(self.overrule)?)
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
