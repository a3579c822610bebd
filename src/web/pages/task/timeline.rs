//! What has happened to a task, the latest first.

use anyhow::Result;
use jiff::SignedDuration;
use maud::{Markup, html};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{output, run_query};
use crate::app::review::left_out::LeftBehind;
use crate::app::task_edits::{self, TaskEdit};
use crate::base::text;
use crate::model::names::TaskId;
use crate::model::records::{Cause, End, Landing, Pushed, Run};
use crate::model::spend::Usage;
use crate::model::task_status::TaskStatus;
use crate::web::context::RequestContext;
use crate::web::pages::components::{
    check_list, execution_row, finding_list, join_details, left_behind_list, message, pill, prose,
    reach_list, sentence, time,
};

const MAX_ITEMS_SHOWN: usize = 30;
const MAX_EXECUTIONS_SHOWN: usize = 5;
const MAX_QUOTED_CHARS: usize = 300;

/// How much of a long timeline is on the page.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Extent {
    #[default]
    Latest,
    All,
}

enum Item<'a> {
    Edit(TaskEdit),
    Run(&'a Run),
    Landing(&'a Landing),
    Delivery(&'a Pushed),
}

/// `runs` has the latest first.
pub fn render(
    context: &RequestContext,
    task: &TaskStatus,
    runs: &[&Run],
    extent: Extent,
) -> Result<Markup> {
    let mut executions = context.board.executions_of(task);
    executions.reverse();
    let mut items = items_latest_first(context, task, runs)?;
    let total = executions.len() + items.len();
    if matches!(extent, Extent::Latest) {
        executions.truncate(MAX_EXECUTIONS_SHOWN);
        items.truncate(MAX_ITEMS_SHOWN);
    }
    let id = &task.facts.id;
    Ok(html! {
        h2 { "Timeline" }
        // Once there is a run, its own receipt says why it went to its agent.
        @if let Some(routing) = &task.routing && runs.is_empty() { p.lead.muted { (sentence(routing)) } }
        @if !executions.is_empty() {
            ul.rows { @for execution in &executions { (execution_row(execution, context.now)) } }
        }
        ol.timeline {
            @for item in &items {
                @match item {
                    Item::Edit(edit) => (edit_item(edit)),
                    Item::Run(run) => (run_item(context, id, run)),
                    Item::Landing(landing) => (landing_item(context, landing)),
                    Item::Delivery(pushed) => (delivery_item(pushed)),
                }
            }
        }
        @if executions.len() + items.len() < total {
            p.more { a href={ "/tasks/" (id) "?timeline=all" } { "Show all " (total) } }
        }
    })
}

fn items_latest_first<'a>(
    context: &RequestContext,
    task: &'a TaskStatus,
    runs: &[&'a Run],
) -> Result<Vec<Item<'a>>> {
    let mut items = Vec::new();
    if let Some(path) = &task.facts.path {
        let mut edits = task_edits::of(&context.control.repo, context.board.trunk.head, path)?;
        // An earlier text of the file may have been about another client.
        if context.is_limited() {
            for edit in &mut edits {
                edit.words = None;
            }
        }
        items.extend(edits.into_iter().map(Item::Edit));
    }
    items.extend(runs.iter().rev().map(|run| Item::Run(run)));
    items.extend(task.facts.landing.as_ref().map(Item::Landing));
    items.extend(task.facts.pushed().map(Item::Delivery));
    // A commit's time has only seconds. Within one, the order above stays.
    items.sort_by_key(|item| match item {
        Item::Edit(edit) => edit.at.as_second(),
        Item::Run(run) => run.started_at.as_second(),
        Item::Landing(landing) => landing.at.as_second(),
        Item::Delivery(pushed) => pushed.at.as_second(),
    });
    items.reverse();
    Ok(items)
}

fn edit_item(edit: &TaskEdit) -> Markup {
    html! {
        li {
            strong { (edit.what) }
            p.muted { (time(edit.at)) " · " (text::short(&edit.by, 80)) }
            @if let Some(words) = &edit.words { (quotation(words)) }
        }
    }
}

fn quotation(words: &str) -> Markup {
    html! { blockquote { (prose(&text::clipped(words, MAX_QUOTED_CHARS))) } }
}

fn landing_item(context: &RequestContext, landing: &Landing) -> Markup {
    html! {
        li {
            strong { "Landed in " (landing.commit.short()) }
            p.muted {
                (time(landing.at))
                @if let Some(approval) = context.control.chain.approval(landing.commit) {
                    " · approved by " (text::line(&approval.signer.principal))
                }
            }
        }
    }
}

fn delivery_item(pushed: &Pushed) -> Markup {
    html! {
        li {
            strong { "Delivered as " (pushed.commit.short()) }
            p.muted {
                "On " code { (text::line(&pushed.branch)) } ", " (pushed.outcome.word())
                " since " (time(pushed.at))
            }
            @if let Some(request) = &pushed.pull_request {
                // The address is the forge's own words, so it could be a script.
                @if request.url.starts_with("https://") || request.url.starts_with("http://") {
                    a href=(request.url) { "Pull request " (request.number) }
                } @else {
                    p { "Pull request " (request.number) }
                }
            }
        }
    }
}

fn run_item(context: &RequestContext, task: &TaskId, run: &Run) -> Markup {
    let outcome = run.end.as_ref().map_or("running", |end| end.outcome.word());
    let details = run_details(run);
    html! {
        li {
            p {
                a.title href={ "/tasks/" (task) "?" (run_query(run)) } {
                    (run.agent) ", " (run.name())
                }
                " " (pill(outcome))
            }
            p.muted {
                (time(run.started_at))
                @if !details.is_empty() { " · " (details) }
            }
            @if let Some(end) = &run.end { (results(end)) }
            @if let Some(left) = LeftBehind::of(run) {
                p { (left.title()) }
                (left_behind_list(&left))
            }
            (output::links(context, task, run))
            @if !context.is_limited() { (receipt(task, run)) }
        }
    }
}

fn run_details(run: &Run) -> String {
    let mut details = Vec::new();
    if run.cause != Cause::Request {
        details.push(run.cause.to_string());
    }
    if let Some(end) = &run.end {
        // No run is said to have taken no time.
        let ended_at = end.at.max(run.started_at + SignedDuration::from_secs(1));
        details.extend(
            end.resumed_run
                .map(|number| format!("resumed run {number}")),
        );
        details.push(format!("took {}", text::roughly(run.started_at, ended_at)));
        let usage: Usage = end.usage.values().copied().sum();
        details.push(usage.describe());
    }
    join_details(details)
}

fn results(end: &End) -> Markup {
    html! {
        @if let Some(reason) = &end.reason { p { (sentence(reason)) } }
        @if let Some(question) = &end.question { (quotation(question)) }
        (finding_list(&end.findings))
        (check_list(&end.checks))
        (reach_list(&end.reach))
        @if let Some(fix) = &end.egress_fix { p { (message(fix)) } }
    }
}

/// What the run was given. The id lets the script keep it open when the page is updated.
fn receipt(task: &TaskId, run: &Run) -> Markup {
    let id = format!("receipt-{}", run.name().replace(' ', "-"));
    html! {
        details #(id) {
            summary { "Briefed with " (text::count(run.receipt.len(), "document")) }
            ol.receipt {
                @for document in &run.receipt {
                    li {
                        @if let Some(project) = &document.project { (project) ": " }
                        (text::line(&document.path)) " " code { (document.blob.short()) }
                    }
                }
            }
            @for grant in &run.grants { p.muted { "Granted " (text::line(grant)) } }
            @if let Some(routing) = &run.routing {
                p.muted { "Why this agent: " (message(routing)) }
            }
            @if run.cause != Cause::Opinion {
                a href={ "/tasks/" (task) "/brief?run=" (run.number) } { "Read the whole briefing" }
            }
        }
    }
}
