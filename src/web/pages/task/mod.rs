//! One task: what can be done about it, its log, its handoff and its timeline.

mod actions;
mod invalid;
pub(super) mod output;
mod timeline;

use std::cmp::Reverse;
use std::num::NonZeroUsize;

use anyhow::Result;
use maud::{Markup, html};
use schemars::JsonSchema;
use serde::Deserialize;

pub(super) use self::actions::{note_form, revise_form};
use super::components::{join_details, live_log, message, pill, sentence, task_reason};
use super::{Page, Tab, markdown};
use crate::base::text;
use crate::model::records::{Cause, Outcome, Run};
use crate::model::task_status::{State, TaskStatus};
use crate::model::{self, layout};
use crate::web::context::RequestContext;

#[derive(Deserialize, JsonSchema)]
pub struct TaskInput {
    id: String,
    /// Whose log to show. Default: the latest.
    run: Option<NonZeroUsize>,
    #[serde(default)]
    opinion: bool,
    #[serde(default)]
    timeline: timeline::Extent,
}

impl TaskInput {
    fn selects(&self, run: &Run) -> bool {
        let is_opinion = run.cause == Cause::Opinion;
        is_opinion == self.opinion && self.run.is_none_or(|number| number.get() == run.number)
    }
}

pub fn page(context: &RequestContext, input: TaskInput) -> Result<Page> {
    let task = context.board.find_exactly(&input.id)?;
    let runs = runs_latest_first(task);
    let selected_run = runs.iter().copied().find(|run| input.selects(run));
    let content = html! {
        div.live #summary { (summary(context, task)) }
        div.live #actions { (actions::all(context, task)) (invalid::section(context, task)?) }
        div.columns {
            div {
                div.live #words { (agents_last_words(selected_run)) (output::section(context, task)) }
                section.live #log { (log(context, task, selected_run)) }
                div.live #documents { (documents(context, task)?) }
            }
            section.live #timeline { (timeline::render(context, task, &runs, input.timeline)?) }
        }
    };
    Ok(Page::new(context, Tab::Board, task.facts.title(), content))
}

/// Second opinions are among them.
fn runs_latest_first(task: &TaskStatus) -> Vec<&Run> {
    let Some(record) = &task.facts.record else {
        return Vec::new();
    };
    let mut runs: Vec<&Run> = record.all_runs().collect();
    runs.sort_by_key(|run| Reverse(run.started_at));
    runs
}

/// The query that selects a run, on this page and in the API.
fn run_query(run: &Run) -> String {
    if run.cause == Cause::Opinion {
        format!("run={}&opinion=true", run.number)
    } else {
        format!("run={}", run.number)
    }
}

fn summary(context: &RequestContext, task: &TaskStatus) -> Markup {
    let mut details = vec![task.facts.id.to_string()];
    details.extend(task.facts.project.as_ref().map(ToString::to_string));
    if let Some(agent) = &task.agent {
        details.push(agent.to_string());
    }
    details.push(context.control.usage_of_task(&task.facts).describe());
    let is_deleted = task.facts.path.is_none();
    let state = if is_deleted && !task.state.is_finished() {
        "deleted"
    } else {
        task.state.word()
    };
    html! {
        div.heading { h1 { (text::line(task.facts.title())) } }
        @if is_deleted {
            div.notice.bad {
                p { "It is gone: its file has been deleted. This is the record of its runs." }
            }
        }
        p.lead { (pill(state)) " " span.muted { (join_details(details)) } }
        // A question is shown whole below, with the form that answers it.
        @if task.state != State::Asking && !is_deleted {
            @if let Some(reason) = task_reason(task) { div.notice { p { (sentence(&reason)) } } }
        }
        @for warning in task.facts.warnings() { div.notice { p { (message(&warning)) } } }
    }
}

fn agents_last_words(run: Option<&Run>) -> Markup {
    let Some(run) = run else {
        return html! {};
    };
    let Some(summary) = run.end.as_ref().and_then(|end| end.summary.as_ref()) else {
        return html! {};
    };
    let is_answer = run.ended(Outcome::Answered).is_some();
    html! {
        section.card {
            h2 { @if is_answer { "The answer" } @else { (run.agent) " says" } }
            (markdown::render(summary))
        }
    }
}

fn log(context: &RequestContext, task: &TaskStatus, run: Option<&Run>) -> Markup {
    let Some(run) = run else {
        return html! {
            div.empty {
                h2 { "No run yet" }
                p { "Its log appears here as soon as an agent starts." }
            }
        };
    };
    let route = format!("/api/v1/tasks/{}", task.facts.id);
    let query = run_query(run);
    html! {
        div.heading {
            h2 { "Log of " (run.name()) }
            @if run.end.is_none() || context.control.log_of(&task.facts.id, run).is_file() {
                a href={ (route) "/log?" (query) } { "Download" }
            }
        }
        (live_log(&format!("{route}/stream?{query}")))
    }
}

fn documents(context: &RequestContext, task: &TaskStatus) -> Result<Markup> {
    Ok(html! {
        @if let Some(handoff) = read_handoff(context, task)? {
            section.card { h2 { "Handoff" } (markdown::render(&handoff)) }
        }
        @if let Ok(file) = &task.facts.task {
            section.card {
                h2 { "The task " span.muted { (text::line(&file.path)) } }
                (markdown::render(&file.body))
            }
        }
    })
}

/// Reads it from the task's branch, or else from trunk. If it is not text, this says why instead.
fn read_handoff(context: &RequestContext, task: &TaskStatus) -> Result<Option<String>> {
    // A handoff is written for the operator, and trunk's may be of another task that had this id.
    if context.is_limited() {
        return Ok(None);
    }
    let repo = &context.control.repo;
    let tree = match &task.facts.work {
        Some(work) => repo.tree_of(work.head)?,
        None => context.board.trunk.tree,
    };
    let entry = repo.entry(tree, &layout::handoff(&task.facts.id))?;
    let Some(file) = entry.filter(|entry| entry.is_regular()) else {
        return Ok(None);
    };
    match repo.parse(file.id, model::decode)? {
        Ok(text) => Ok(Some(text)),
        Err(unreadable) => Ok(Some(unreadable.message)),
    }
}
