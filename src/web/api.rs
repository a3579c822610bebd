//! What the commands report and ask for, over HTTP.

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroUsize};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::call::RequestContext;
use super::route::{Json, Nothing, Outcome, Refused};
use crate::app::report::{Audit, Brief, Detail, Review, Spending, Status, Tables, Verification};
use crate::app::review::TaskReview;
use crate::app::submit::new_task::NewTaskOptions;
use crate::app::submit::questions::Answering;
use crate::app::submit::requests::{Relayed, Request};
use crate::base::text;
use crate::model::names::Name;
use crate::model::values::Moment;

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Id {
    pub id: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct OfRun {
    pub id: String,
    /// From 1. Default: the latest.
    pub run: Option<NonZeroUsize>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Days {
    /// Today included. Default: 30.
    pub days: Option<NonZeroU16>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Since {
    #[schemars(with = "Option<String>")]
    since: Option<Moment>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Whose {
    /// Default: every agent's.
    agent: Option<Name>,
}

#[derive(Deserialize, JsonSchema)]
pub struct NewTask {
    title: String,
    #[serde(default)]
    details: String,
    #[serde(flatten)]
    wishes: NewTaskOptions,
    #[serde(flatten)]
    #[schemars(skip)]
    unknown: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Revision {
    id: String,
    #[serde(default)]
    text: String,
    /// Have the agent merge trunk into its branch.
    #[serde(default)]
    update: bool,
    /// The task's `seen` as it was read. If the task has changed since, this is refused.
    seen: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Words {
    id: String,
    text: String,
    /// The task's `seen` as it was read. If the task has changed since, this is refused.
    seen: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Subject {
    id: String,
    /// The task's or the proposal's `seen` as it was read. If that has changed since, this is refused.
    seen: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Committed {
    id: String,
    /// `false`: trunk cannot be moved just now. The daemon keeps the request.
    committed: bool,
    /// Why it is not committed yet, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<String>,
}

pub fn status(call: &RequestContext, _: Nothing) -> Outcome<Json<Status>> {
    Ok(Json(Status::of(&call.control, &call.board, call.now)?))
}

pub fn show(call: &RequestContext, Id { id }: Id) -> Outcome<Json<Detail>> {
    Ok(Json(Detail::of(
        &call.control,
        &call.board,
        call.card(&id)?,
    )))
}

pub fn review(call: &RequestContext, Id { id }: Id) -> Outcome<Json<Review>> {
    let review = TaskReview::new(&call.control, &call.board, call.card(&id)?)?;
    Ok(Json(Review::of(&call.control, &review)?))
}

pub fn brief(call: &RequestContext, OfRun { id, run }: OfRun) -> Outcome<Json<Brief>> {
    Ok(Json(Brief::of(
        &call.control,
        &call.board,
        call.card(&id)?,
        run,
    )?))
}

pub fn usage(call: &RequestContext, Days { days }: Days) -> Outcome<Json<Spending>> {
    let tables = Tables::of(
        &call.control,
        &call.board,
        days.map_or(30, u16::from),
        call.now,
    )?;
    Ok(Json(tables.report(None)))
}

pub fn audit(call: &RequestContext, Since { since }: Since) -> Outcome<Json<Audit>> {
    Ok(Json(Audit::of(
        &call.control,
        &call.board,
        |_, approval| since.is_none_or(|since| approval.at >= since.0),
    )?))
}

pub fn verify(call: &RequestContext, _: Nothing) -> Outcome<Json<Verification>> {
    Ok(Json(Verification::of(
        &call.control.chain,
        &call.board.trunk,
    )))
}

pub fn pause<const PAUSED: bool>(
    call: &RequestContext,
    Whose { agent }: Whose,
) -> Outcome<Json<Nothing>> {
    call.control
        .pause(call.config(), agent.as_deref(), PAUSED, call.now)?;
    Ok(Json(Nothing {}))
}

pub fn add(
    call: &RequestContext,
    NewTask {
        title,
        details,
        wishes,
        unknown,
    }: NewTask,
) -> Outcome<Json<Committed>> {
    // A misspelt `budget` must not start a task that has none.
    if let Some(field) = unknown.keys().next() {
        return Err(Refused::new(
            400,
            format!("a task has no field `{field}`"),
            "/api/v1/openapi.json lists them",
        ));
    }
    relay(call, wishes.request(&call.board, title, details)?, None)
}

pub fn revise(
    call: &RequestContext,
    Revision {
        id,
        text,
        update,
        seen,
    }: Revision,
) -> Outcome<Json<Committed>> {
    relay(
        call,
        Request::Revise {
            id: whole_id(call, &id)?,
            text,
            update,
        },
        seen,
    )
}

pub fn answer(call: &RequestContext, Words { id, text, seen }: Words) -> Outcome<Json<Committed>> {
    let card = call.card(&id)?;
    // The request may wait in the inbox, and must not go to a question that is asked meanwhile.
    let mut question = Answering::OnlyOne;
    if let Some(open) = card.open_question() {
        if seen.is_some() {
            question = Answering::Number(open.number);
        }
        question
            .check(card, &open)
            .map_err(|error| Refused(StatusCode::CONFLICT, error))?;
    }
    relay(
        call,
        Request::Answer {
            id: card.facts.id.to_string(),
            text,
            question,
        },
        seen,
    )
}

pub fn retry(call: &RequestContext, Subject { id, seen }: Subject) -> Outcome<Json<Committed>> {
    relay(
        call,
        Request::Retry {
            id: whole_id(call, &id)?,
        },
        seen,
    )
}

pub fn cancel(call: &RequestContext, Subject { id, seen }: Subject) -> Outcome<Json<Committed>> {
    relay(
        call,
        Request::Cancel {
            id: whole_id(call, &id)?,
        },
        seen,
    )
}

pub fn accept(call: &RequestContext, Subject { id, seen }: Subject) -> Outcome<Json<Committed>> {
    relay(
        call,
        Request::Accept {
            id: call.board.find_proposal(&id)?.1.id.to_string(),
        },
        seen,
    )
}

pub fn decline(call: &RequestContext, Subject { id, seen }: Subject) -> Outcome<Json<Committed>> {
    relay(
        call,
        Request::Decline {
            id: call.board.find_proposal(&id)?.1.id.to_string(),
        },
        seen,
    )
}

/// Puts it in the inbox, and waits a while for the loop to commit it.
pub fn relay(
    call: &RequestContext,
    request: Request,
    seen: Option<String>,
) -> Outcome<Json<Committed>> {
    let relayed = Relayed {
        request,
        by: call.name().into(),
        reply_to: None,
        seen,
    };
    relayed
        .check_seen(&call.control.repo, &call.board)
        .map_err(|error| Refused(StatusCode::CONFLICT, error))?;
    let id = relayed.request.edit(&call.control.repo, &call.board)?.id;
    let database = call.database()?;
    let key = format!("console {}", text::random_hex(12)?);
    let key = database.receive_unless_waiting(&key, &relayed, call.now)?;
    // The loop publishes a board after it has closed or delayed a request.
    let mut boards = call.site.feed.subscribe();
    call.control.home.ring()?;
    let began = Instant::now();
    loop {
        if let Some(outcome) = database.outcome(&key)? {
            let id = outcome.map_err(|cause| anyhow!(cause))?;
            return Ok(Json(Committed {
                id,
                committed: true,
                cause: None,
            }));
        }
        // A push that has lost a race is made again at once, so a remote is given the whole time.
        let cause = database.delay(&key)?;
        let is_refused_here = cause.is_some() && call.control.repo.upstream.is_none();
        if is_refused_here || began.elapsed() > TIMEOUT {
            return Ok(Json(Committed {
                id: id.to_string(),
                committed: false,
                cause,
            }));
        }
        let time_left = TIMEOUT.saturating_sub(began.elapsed());
        let _ = Handle::current().block_on(async { timeout(time_left, boards.changed()).await });
    }
}

fn whole_id(call: &RequestContext, start: &str) -> Outcome<String> {
    Ok(call.card(start)?.facts.id.to_string())
}
