//! What has happened to a task, the latest first.

use jiff::SignedDuration;
use maud::{Markup, html};

use super::{output, run_query};
use crate::app::review::left_out::LeftBehind;
use crate::base::text;
use crate::model::names::TaskId;
use crate::model::records::{Cause, End, Pushed, Run};
use crate::model::spend::Usage;
use crate::model::task_status::TaskStatus;
use crate::web::context::RequestContext;
use crate::web::pages::components::{
    check_list, execution_row, finding_list, join_details, left_behind_list, message, pill,
    reach_list, sentence, time,
};

const MAX_RUNS_SHOWN: usize = 30;
const MAX_EXECUTIONS_SHOWN: usize = 5;

/// `runs` has the latest first.
pub fn render(context: &RequestContext, task: &TaskStatus, runs: &[&Run]) -> Markup {
    let executions = context.board.executions_of(task);
    html! {
        h2 { "Timeline" }
        @if !executions.is_empty() {
            ul.rows {
                @for execution in executions.iter().rev().take(MAX_EXECUTIONS_SHOWN) {
                    (execution_row(execution, context.now))
                }
            }
        }
        ol.timeline {
            @if let Some(pushed) = task.facts.pushed() { (delivery_item(pushed)) }
            @if let Some(landing) = &task.facts.landing {
                li {
                    strong { "Landed in " (landing.commit.short()) }
                    p.muted { (time(landing.at)) }
                }
            }
            @for run in runs.iter().take(MAX_RUNS_SHOWN) {
                (run_item(context, &task.facts.id, run))
            }
            li {
                strong { "Committed" }
                // Once there is a run, its own receipt says why it went to its agent.
                @if runs.is_empty() {
                    @if let Some(routing) = &task.routing { p.muted { (sentence(routing)) } }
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
