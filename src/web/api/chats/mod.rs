//! Chat over HTTP.

mod turns;

use anyhow::Result;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

pub use self::turns::ChatTurns;
use super::inbox::{self, Committed};
use crate::app::chat::{Action, Chat, Entry, History, Model, ModelChoice};
use crate::base::problem::refuse;
use crate::model::names::Name;
use crate::web::context::RequestContext;
use crate::web::input::NoInput;
use crate::web::response::{Done, Json};

#[derive(Deserialize, JsonSchema)]
pub struct SessionInput {
    session: Name,
}

#[derive(Deserialize, JsonSchema)]
pub struct TurnInput {
    session: Name,
    /// What is said, or the reason for a rejection.
    #[serde(default)]
    text: String,
    /// To accept or reject: the id of the proposal that was read.
    proposal: Option<String>,
    /// The model as the page named it. If the session has another by now, and none is chosen, this
    /// is refused.
    #[schemars(skip)]
    shown_model: Option<String>,
    #[serde(flatten)]
    choice: ModelChoice,
}

#[derive(Deserialize, JsonSchema)]
pub struct CommitInput {
    session: Name,
    title: String,
    /// For a plan.
    target: Option<Name>,
    /// For a plan: the session's `plan_blocks` as it was read. If other blocks are the latest now,
    /// this is refused.
    blocks: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Sessions {
    sessions: Vec<SessionSummary>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Listed")]
struct SessionSummary {
    session: Name,
    #[schemars(with = "String")]
    at: Timestamp,
}

#[derive(Serialize, JsonSchema)]
pub struct Transcript {
    /// A turn is in progress.
    is_busy: bool,
    /// The id of the last entry, if that awaits a yes or a no.
    proposal: Option<String>,
    /// The id of the blocks that `plan` would commit: the latest that were accepted or await an
    /// answer.
    plan_blocks: Option<String>,
    /// Numbered from 0.
    entries: Vec<Entry>,
}

pub fn list(context: &RequestContext, _: NoInput) -> Result<Json<Sessions>> {
    let mut sessions = Vec::new();
    for (session, at) in context.database()?.chats()? {
        sessions.push(SessionSummary { session, at });
    }
    Ok(Json(Sessions { sessions }))
}

pub fn show(context: &RequestContext, input: SessionInput) -> Result<Json<Transcript>> {
    let state_dir = &context.state.state_dir;
    // This is read first, so that a session which is not busy comes with all of its last turn.
    let is_busy = state_dir.chat_is_busy(&input.session);
    let history = History::of(state_dir, &input.session)?;
    Ok(Json(Transcript {
        is_busy,
        proposal: history.proposal().map(|proposal| proposal.id),
        plan_blocks: history.plan_blocks().map(|proposal| proposal.id),
        entries: history.entries,
    }))
}

pub fn say(context: &RequestContext, input: TurnInput) -> Result<Json<Done>> {
    let action = Action::Say(input.text.clone());
    start_turn(context, input, action)
}

pub fn accept(context: &RequestContext, input: TurnInput) -> Result<Json<Done>> {
    let proposal = input.require_proposal()?;
    start_turn(context, input, Action::Accept { proposal })
}

pub fn reject(context: &RequestContext, input: TurnInput) -> Result<Json<Done>> {
    let proposal = input.require_proposal()?;
    let reason = input.text.clone();
    start_turn(context, input, Action::Reject { proposal, reason })
}

pub fn retry(context: &RequestContext, input: TurnInput) -> Result<Json<Done>> {
    start_turn(context, input, Action::Retry)
}

pub fn stop(context: &RequestContext, input: SessionInput) -> Result<Json<Done>> {
    context.state.chat_turns.stop(&input.session)?;
    Ok(Json(Done {}))
}

pub fn commit_task(context: &RequestContext, input: CommitInput) -> Result<Json<Committed>> {
    let history = History::of(&context.state.state_dir, &input.session)?;
    inbox::submit(context, history.as_task(&input.title)?, None)
}

pub fn commit_plan(context: &RequestContext, input: CommitInput) -> Result<Json<Committed>> {
    let Some(target) = &input.target else {
        refuse!(
            Malformed,
            "a plan needs a `target`",
            "name one of the config's"
        );
    };
    let history = History::of(&context.state.state_dir, &input.session)?;
    let latest_blocks = history.plan_blocks().map(|proposal| proposal.id);
    if input.blocks.is_some() && input.blocks != latest_blocks {
        refuse!(
            Conflict,
            "other blocks are the latest now, so nothing was committed",
            "read them first"
        );
    }
    let request = history.as_plan(context.config(), target, &input.title)?;
    inbox::submit(context, request, None)
}

pub fn delete(context: &RequestContext, input: SessionInput) -> Result<Json<Done>> {
    let chat = open_chat(context, &input.session)?;
    Handle::current().block_on(chat.delete())?;
    Ok(Json(Done {}))
}

fn start_turn(context: &RequestContext, input: TurnInput, action: Action) -> Result<Json<Done>> {
    let state = &context.state;
    let session = &input.session;
    let choice = &input.choice;
    let model = choice.model(&state.state_dir, session, context.config(), &state.secrets)?;
    let mut chat = open_chat(context, session)?;
    input.check_shown_model(&model)?;
    chat.begin_turn(action, context.caller.name())?;
    state.chat_turns.spawn(input.session, chat, model);
    Ok(Json(Done {}))
}

fn open_chat(context: &RequestContext, session: &Name) -> Result<Chat> {
    let secrets = &context.state.secrets;
    Chat::open(&context.control, &context.board.trunk, secrets, session)
}

impl TurnInput {
    fn require_proposal(&self) -> Result<String> {
        match &self.proposal {
            Some(proposal) => Ok(proposal.clone()),
            None => refuse!(
                Malformed,
                "the request names no `proposal`",
                "give the id of the one that you have read"
            ),
        }
    }

    fn check_shown_model(&self, model: &Model) -> Result<()> {
        let current = model.describe();
        if self.choice == ModelChoice::default()
            && let Some(shown) = &self.shown_model
            && *shown != current
        {
            refuse!(
                Conflict,
                "this chat's model is now {current}, so nothing was sent or run",
                "choose another, or press it again"
            );
        }
        Ok(())
    }
}
