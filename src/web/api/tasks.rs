//! Requests that add or change a task. The daemon commits each of them to trunk.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;

use super::inbox::{self, Committed};
use crate::app::submit::comments::{self, LineComment};
use crate::app::submit::new_task::NewTask;
use crate::app::submit::questions::Answering;
use crate::app::submit::requests::Request;
use crate::model::names::Sha;
use crate::web::context::RequestContext;
use crate::web::response::Json;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReviseInput {
    id: String,
    #[serde(default)]
    text: String,
    /// Comments on lines of its work.
    #[serde(default)]
    comments: Vec<LineComment>,
    /// Have the agent merge trunk into its branch.
    #[serde(default)]
    update: bool,
    /// The task's `seen` as it was read. If the task has changed since, this is refused.
    seen: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AnswerInput {
    id: String,
    text: String,
    /// The task's `seen` as it was read. If the task has changed since, this is refused.
    seen: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NoteInput {
    id: String,
    text: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MendInput {
    id: String,
    /// The whole of the new file.
    text: String,
    /// The blob of the file as it was read. If the file has changed since, this is refused.
    replaces: Sha,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ActionInput {
    id: String,
    /// The task's or the proposal's `seen` as it was read. If that has changed since, this is
    /// refused.
    seen: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AcceptInput {
    id: String,
    /// The proposal's `seen` as it was read. If that has changed since, this is refused.
    seen: Option<String>,
    /// The project to work in, for a mail or for a ticket that has none.
    project: Option<String>,
    /// For a goal's proposal: its tasks as they have been edited, in the form of its `description`.
    graph: Option<String>,
}

pub fn add(context: &RequestContext, input: NewTask) -> Result<Json<Committed>> {
    inbox::submit(context, input.request(&context.board)?, None)
}

pub fn revise(context: &RequestContext, input: ReviseInput) -> Result<Json<Committed>> {
    let task = context.find_task(&input.id)?;
    let request = Request::Revise {
        id: task.facts.id.to_string(),
        text: comments::revision(
            &context.control,
            &context.board,
            task,
            &input.text,
            &input.comments,
        )?,
        update: input.update,
    };
    inbox::submit(context, request, input.seen)
}

pub fn answer(context: &RequestContext, input: AnswerInput) -> Result<Json<Committed>> {
    let task = context.find_task(&input.id)?;
    // The request may wait in the inbox, and must not go to a question that is asked meanwhile.
    let mut question = Answering::OnlyOne;
    if let Some(open) = task.open_question() {
        if input.seen.is_some() {
            question = Answering::Number(open.number);
        }
        question.check(task, &open)?;
    }
    let request = Request::Answer {
        id: task.facts.id.to_string(),
        text: input.text,
        question,
    };
    inbox::submit(context, request, input.seen)
}

pub fn say(context: &RequestContext, input: NoteInput) -> Result<Json<Committed>> {
    let request = Request::Note {
        id: full_task_id(context, &input.id)?,
        text: input.text,
    };
    inbox::submit(context, request, None)
}

pub fn retry(context: &RequestContext, input: ActionInput) -> Result<Json<Committed>> {
    let id = full_task_id(context, &input.id)?;
    inbox::submit(context, Request::Retry { id }, input.seen)
}

pub fn cancel(context: &RequestContext, input: ActionInput) -> Result<Json<Committed>> {
    let id = full_task_id(context, &input.id)?;
    inbox::submit(context, Request::Cancel { id }, input.seen)
}

pub fn accept(context: &RequestContext, input: AcceptInput) -> Result<Json<Committed>> {
    let id = full_proposal_id(context, &input.id)?;
    if let Some(graph) = input.graph {
        return inbox::submit(context, Request::AcceptGraph { id, graph }, input.seen);
    }
    let project = input.project.filter(|name| !name.is_empty());
    let project = project
        .map(|name| name.parse())
        .transpose()
        .map_err(anyhow::Error::msg)?;
    inbox::submit(context, Request::Accept { id, project }, input.seen)
}

pub fn decline(context: &RequestContext, input: ActionInput) -> Result<Json<Committed>> {
    let id = full_proposal_id(context, &input.id)?;
    inbox::submit(context, Request::Decline { id }, input.seen)
}

/// A prefix could come to mean another task while the request waits, so it is resolved now.
fn full_task_id(context: &RequestContext, prefix: &str) -> Result<String> {
    Ok(context.find_task(prefix)?.facts.id.to_string())
}

fn full_proposal_id(context: &RequestContext, prefix: &str) -> Result<String> {
    let proposal = context.board.find_proposal(prefix)?.proposed;
    Ok(proposal.id.to_string())
}

pub fn mend(context: &RequestContext, input: MendInput) -> Result<Json<Committed>> {
    let MendInput { id, text, replaces } = input;
    inbox::submit(context, Request::Mend { id, text, replaces }, None)
}
