//! Chat over HTTP. A turn goes on in the background, and outlasts the request that began it.

use axum::http::StatusCode;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::api::{self, Committed};
use super::call::RequestContext;
use super::route::{Json, Nothing, Outcome, Refused};
use crate::app::chat::{Action, Chat, Entry, History, ModelChoice};
use crate::base::problem::one_line;
use crate::model::names::Name;

#[derive(Deserialize, JsonSchema)]
pub struct Session {
    session: Name,
}

#[derive(Deserialize, JsonSchema)]
pub struct Turn {
    session: Name,
    /// What is said, or the reason for a rejection.
    #[serde(default)]
    text: String,
    /// To accept or reject: the id of the proposal that was read.
    proposal: Option<String>,
    /// The model as the page named it. If the session has another by now, and none is chosen, this is refused.
    #[schemars(skip)]
    shown_model: Option<String>,
    #[serde(flatten)]
    choice: ModelChoice,
}

#[derive(Deserialize, JsonSchema)]
pub struct Filing {
    session: Name,
    title: String,
    /// For a plan.
    target: Option<Name>,
    /// For a plan: the session's `plan_blocks` as it was read. If other blocks are the latest now, this is refused.
    blocks: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Sessions {
    sessions: Vec<Listed>,
}

#[derive(Serialize, JsonSchema)]
struct Listed {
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
    /// The id of the blocks that `plan` would commit: the latest that were accepted or await an answer.
    plan_blocks: Option<String>,
    /// Numbered from 0.
    entries: Vec<Entry>,
}

type Done = Outcome<Json<Nothing>>;

pub fn list(call: &RequestContext, _: Nothing) -> Outcome<Json<Sessions>> {
    Ok(Json(Sessions {
        sessions: call
            .database()?
            .chats()?
            .into_iter()
            .map(|(session, at)| Listed { session, at })
            .collect(),
    }))
}

pub fn show(call: &RequestContext, Session { session }: Session) -> Outcome<Json<Transcript>> {
    let (is_busy, history) = (
        call.control.home.chat_is_busy(&session),
        History::of(&call.control.home, &session)?,
    );
    Ok(Json(Transcript {
        is_busy,
        proposal: history.proposal().map(|proposal| proposal.id),
        plan_blocks: history.plan_blocks().map(|proposal| proposal.id),
        entries: history.entries,
    }))
}

pub fn say(call: &RequestContext, turn: Turn) -> Done {
    turn.take(call, Action::Say(turn.text.clone()))
}

pub fn accept(call: &RequestContext, turn: Turn) -> Done {
    turn.take(
        call,
        Action::Accept {
            proposal: turn.proposal()?,
        },
    )
}

pub fn reject(call: &RequestContext, turn: Turn) -> Done {
    turn.take(
        call,
        Action::Reject {
            proposal: turn.proposal()?,
            reason: turn.text.clone(),
        },
    )
}

pub fn retry(call: &RequestContext, turn: Turn) -> Done {
    turn.take(call, Action::Retry)
}

pub fn stop(call: &RequestContext, Session { session }: Session) -> Done {
    let turn = call
        .site
        .turns
        .lock()
        .remove(&session)
        .filter(|turn| !turn.is_cancelled());
    turn.ok_or_else(|| {
        Refused::new(
            409,
            "the console has no turn of that chat in progress",
            "in a terminal, Ctrl-C stops one",
        )
    })?
    .cancel();
    Ok(Json(Nothing {}))
}

pub fn task(
    call: &RequestContext,
    Filing { session, title, .. }: Filing,
) -> Outcome<Json<Committed>> {
    api::relay(
        call,
        History::of(&call.control.home, &session)?.as_task(&title)?,
        None,
    )
}

pub fn plan(
    call: &RequestContext,
    Filing {
        session,
        title,
        target,
        blocks,
    }: Filing,
) -> Outcome<Json<Committed>> {
    let target = target
        .ok_or_else(|| Refused::new(400, "a plan needs a `target`", "name one of the config's"))?;
    let history = History::of(&call.control.home, &session)?;
    if blocks.is_some() && blocks != history.plan_blocks().map(|proposal| proposal.id) {
        return Err(Refused::new(
            409,
            "other blocks are the latest now, so nothing was committed",
            "read them first",
        ));
    }
    api::relay(call, history.as_plan(call.config(), &target, &title)?, None)
}

pub fn delete(call: &RequestContext, Session { session }: Session) -> Done {
    Handle::current().block_on(open(call, &session)?.delete())?;
    Ok(Json(Nothing {}))
}

impl Turn {
    fn proposal(&self) -> Outcome<String> {
        self.proposal.clone().ok_or_else(|| {
            Refused::new(
                400,
                "the request names no `proposal`",
                "give the id of the one that you have read",
            )
        })
    }

    fn take(&self, call: &RequestContext, wanted: Action) -> Done {
        let (model, mut chat) = (
            self.choice.model(
                &call.control.home,
                &self.session,
                call.config(),
                &call.site.secrets,
            )?,
            open(call, &self.session)?,
        );
        let is_as_shown = self
            .shown_model
            .as_ref()
            .is_none_or(|shown| *shown == model.describe());
        if self.choice == ModelChoice::default() && !is_as_shown {
            return Err(Refused::new(
                409,
                format!(
                    "this chat's model is now {}, so nothing was sent or run",
                    model.describe()
                ),
                "choose another, or press it again",
            ));
        }
        chat.begin_turn(wanted, call.name())?;
        let (stop, session) = (CancellationToken::new(), self.session.clone());
        call.site.turns.lock().insert(session.clone(), stop.clone());
        tokio::spawn(async move {
            if let Err(error) = chat.finish_turn(&model, |_, _| (), &stop).await {
                tracing::warn!("the chat {session}: {}", one_line(&error));
            }
            stop.cancel();
        });
        Ok(Json(Nothing {}))
    }
}

fn open(call: &RequestContext, session: &Name) -> Outcome<Chat> {
    Chat::open(
        &call.control,
        &call.board.trunk,
        &call.site.secrets,
        session,
    )
    .map_err(|error| Refused(StatusCode::CONFLICT, error))
}
