//! The three steps of an approval by passkey: the preview, the challenge and the signature.
//!
//! In paths and in JSON, a preview is called an offer.

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::app::approve::{
    Action, ApprovalPreview, ApprovalRequest, PasskeySignature, ProjectChoices, ReadyToSign,
    fetch_projects,
};
use crate::app::report::Offered;
use crate::app::review::inbox::head_of;
use crate::base::problem::{ErrorKind, one_line, refuse};
use crate::gate::{Approved, passkey};
use crate::model::names::Sha;
use crate::store::access::Passkey;
use crate::web::auth::assertion::EncodedAssertion;
use crate::web::context::RequestContext;
use crate::web::response::Json;

/// What to approve.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PreviewInput {
    /// Whose branch to merge. Default: none, as with `--trunk`.
    pub task: Option<String>,
    /// In place of `task`: several tasks, for one signature.
    pub tasks: Vec<String>,
    /// The head of each of `tasks` as it was read. One that has moved is then named.
    pub heads: Vec<Sha>,
    pub rerun: Vec<String>,
    pub skip: Vec<String>,
    /// In place of `task`: the task to undo.
    pub undo: Option<String>,
    /// In place of `task`: the target to promote to.
    pub promote: Option<String>,
    /// In place of `task`: the task whose previews to run.
    pub preview: Option<String>,
    /// In place of `task`: the approval to endorse.
    pub endorse: Option<String>,
    /// Let what is signed start outside its target's window.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub now: bool,
    /// In the console's own links: leave out what the reader has read in the inbox.
    #[schemars(skip)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unseen: bool,
    /// In the console's own links: the offer whose combination is being checked.
    #[schemars(skip)]
    pub checks: Option<String>,
    /// In the console's own links: trunk's head when the review was read.
    #[schemars(skip)]
    pub trunk: Option<Sha>,
    /// The branch's head at that time, if there was one.
    #[schemars(skip)]
    pub head: Option<Sha>,
    /// The head of the task's project at that time, if it has one.
    #[schemars(skip)]
    pub base: Option<Sha>,
}

#[derive(Deserialize, JsonSchema)]
pub struct ChallengeInput {
    #[serde(flatten)]
    subject: PreviewInput,
    /// The id of the offer that was read.
    offer: String,
    /// Approve it although it has policy findings.
    #[serde(default, rename = "override")]
    overrides_findings: bool,
}

#[derive(Deserialize, JsonSchema)]
pub struct SignatureInput {
    #[serde(flatten)]
    challenged: ChallengeInput,
    /// As the challenge gave it.
    #[schemars(with = "String")]
    at: Timestamp,
    assertion: EncodedAssertion,
}

#[derive(Serialize, JsonSchema)]
pub struct Challenge {
    commit: String,
    #[schemars(with = "String")]
    at: Timestamp,
    /// In base64url.
    challenge: String,
    /// The ids of the passkeys that can sign it, in base64url. Empty if not all of them are known.
    credentials: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Approval {
    commit: Sha,
    runs: Vec<String>,
}

pub fn preview(context: &RequestContext, input: PreviewInput) -> Result<Json<Offered>> {
    let fetch_errors = input.fetch_projects(context)?;
    let mut preview = input.preview(context)?;
    preview.warnings.extend(fetch_errors);
    Offered::of(&context.control.repo, preview).map(Json)
}

pub fn challenge(context: &RequestContext, input: ChallengeInput) -> Result<Json<Challenge>> {
    let ready = input.ready_to_sign(context)?;
    ready.check_checkout(&context.control.repo)?;
    let commit = ready.commit_text(&context.control.repo, context.caller.name(), context.now);
    let challenge = passkey::challenge(commit.as_bytes())?;
    Ok(Json(Challenge {
        commit,
        at: context.now,
        challenge: BASE64_URL_SAFE_NO_PAD.encode(challenge),
        credentials: signing_credentials(context)?,
    }))
}

/// Without these, a device may offer a passkey that was never enrolled, or has been removed.
fn signing_credentials(context: &RequestContext) -> Result<Vec<String>> {
    let Ok(origin) = context.caller.passkey_origin() else {
        return Ok(Vec::new());
    };
    let database = context.database()?;
    let current = database.passkeys()?;
    let removed = database.removed_passkeys()?;
    let mut ids = Vec::new();
    for signer in context.board.trunk.approved.signers.passkeys(origin.host()) {
        let is_its_key = |known: &&Passkey| known.key.key_data() == signer.key.key_data();
        if let Some(known) = current.iter().find(is_its_key) {
            ids.push(known.id.clone());
        } else if !removed.iter().any(|known| is_its_key(&known)) {
            return Ok(Vec::new());
        }
    }
    Ok(ids)
}

pub fn approve(context: &RequestContext, input: SignatureInput) -> Result<Json<Approval>> {
    let control = &context.control;
    // With trunk locked first, the second of two equal requests is told that it is approved.
    let _write_lock = control.repo.take_turn()?;
    let ready = input.challenged.ready_to_sign(context)?;
    let assertion = input.assertion.decode()?;
    let signature = PasskeySignature {
        member: context.caller.name(),
        challenged_at: input.at,
        host: context.caller.passkey_origin()?.host(),
        assertion,
    };
    let commit = ready.sign_with_passkey(control, context.database()?, &signature, context.now)?;
    Ok(Json(Approval {
        commit,
        runs: ready.runs(),
    }))
}

pub fn already_approved(approval: &Approved) -> String {
    let commit = approval.commit.short();
    let signer = &approval.signer.principal;
    format!("Already approved as {commit}, by {signer}")
}

impl PreviewInput {
    pub fn preview<'a>(&self, context: &'a RequestContext) -> Result<ApprovalPreview<'a>> {
        ApprovalPreview::new(&context.control, &context.board, &self.request(context)?)
    }

    /// Fetches the projects that the approval reads, as `agentlab approve` does, unless the caller
    /// cannot sign. Returns why any could not be fetched.
    pub fn fetch_projects(&self, context: &RequestContext) -> Result<Vec<String>> {
        if !context.caller.is_operator() {
            return Ok(Vec::new());
        }
        let errors = fetch_projects(&context.control, &context.board, &self.request(context)?)?;
        Ok(errors.iter().map(one_line).collect())
    }

    fn request<'a>(&self, context: &'a RequestContext) -> Result<ApprovalRequest<'a, '_>> {
        let mut tasks = context.board.find_each(&self.tasks)?;
        if let Some(id) = &self.task {
            ensure!(tasks.is_empty(), "give `task` or `tasks`, and not both");
            tasks.push(context.find_task(id)?);
        }
        let subjects = (
            tasks.first(),
            &self.undo,
            &self.promote,
            &self.preview,
            &self.endorse,
        );
        let action = match subjects {
            (_, None, None, None, None) => Action::Approve,
            (None, Some(id), None, None, None) => Action::Undo(context.find_task(id)?),
            (None, None, Some(target), None, None) => Action::promote(&context.board, target)?,
            (None, None, None, Some(id), None) => Action::Preview(context.find_task(id)?),
            (None, None, None, None, Some(id)) => Action::endorse(&context.control, id)?,
            _ => refuse!(
                "one signature is for one of `task`, `undo`, `promote`, `preview` and `endorse`",
                "leave the others out"
            ),
        };
        Ok(ApprovalRequest {
            action,
            opens_windows: self.now,
            tasks,
            rerun: &self.rerun,
            skip: &self.skip,
            projects: ProjectChoices::default(),
        })
    }
}

impl ChallengeInput {
    fn ready_to_sign<'a>(&self, context: &'a RequestContext) -> Result<ReadyToSign<'a>> {
        let error = match self.check_preview(context) {
            Ok(ready) => return Ok(ready),
            Err(error) => error,
        };
        // The reply to an earlier try may have been lost. Advice to sign again would then run a
        // rerun twice.
        match ApprovalPreview::find_signed(&context.control, &context.board.trunk, &self.offer)? {
            Some(approval) => Err(ErrorKind::Conflict.error(
                already_approved(&approval),
                "do not sign it again; Production shows what it runs",
            )),
            None => Err(error),
        }
    }

    /// Refuses unless the preview is still the one that was read, and may be signed.
    fn check_preview<'a>(&self, context: &'a RequestContext) -> Result<ReadyToSign<'a>> {
        for (id, seen) in self.subject.tasks.iter().zip(&self.subject.heads) {
            if head_of(context.find_task(id)?) != Some(*seen) {
                refuse!(
                    Conflict,
                    "{id} has moved since this was shown, so nothing was approved",
                    "go back to the inbox, which has kept your other choices"
                );
            }
        }
        let preview = self.subject.preview(context)?;
        preview.check_id(&context.control.repo, &self.offer)?;
        preview.into_ready(self.overrides_findings)
    }
}
