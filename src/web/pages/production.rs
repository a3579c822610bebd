//! What has run against each target.

use anyhow::Result;
use indexmap::IndexSet;
use maud::{Markup, html};

use super::components::execution_row;
use super::pipeline;
use super::{Page, Tab, execution};
use crate::app::board::Execution;
use crate::base::text;
use crate::model::names::Name;
use crate::model::progress::Stage;
use crate::web::context::RequestContext;
use crate::web::input::NoInput;

/// Of a target's older executions, only those that are not settled are shown.
const RECENT_EXECUTIONS: usize = 25;

pub fn page(context: &RequestContext, _: NoInput) -> Result<Page> {
    // An execution's target may have left the config. It is `None` if its plan cannot be read.
    let mut targets: IndexSet<Option<&Name>> = context.config().targets.keys().map(Some).collect();
    for execution in &context.board.executions {
        targets.insert(execution.entry.target());
    }
    let content = html! {
        div.heading {
            h1 { "Production" }
            @if !context.is_limited() { a.button href="/review" { "Review trunk" } }
        }
        @if targets.is_empty() {
            div.empty {
                h2 { "No targets" }
                p {
                    "A plan runs against a target: an image, a network, secrets and mounts. "
                    "Name one under " code { "targets" } " in the config."
                }
            }
        }
        div.live #pipeline {
            (endorsement_notices(context))
            (pipeline::render(context)?)
        }
        @for target in targets { (target_section(context, target)) }
    };
    Ok(Page::new(context, Tab::Production, "Production", content))
}

pub fn endorsement_notices(context: &RequestContext) -> Markup {
    html! {
        @for awaited in context.board.awaited_endorsements() {
            div.notice {
                p { (text::short(&awaited.approval.subject, 120)) ": " (awaited.describe()) "." }
                a.button href={ "/review?endorse=" (awaited.approval.commit) } { "Read and endorse" }
            }
        }
    }
}

fn target_section(context: &RequestContext, target: Option<&Name>) -> Markup {
    let executions = latest_first(&context.board.executions, target);
    let latest_started = executions
        .iter()
        .find(|execution| execution.progress.started_at.is_some());
    let name: &str = target.map_or("", |name| name);
    html! {
        section #(format!("target-{name}")) {
            h2 {
                @if target.is_some() { (name) } @else { "Unreadable" }
                " "
                span.muted {
                    @if let Some(settings) = context.config().targets.get(name) {
                        @if !context.is_limited() { (text::line(&settings.reach())) }
                    }
                }
            }
            div.live #(format!("output-{name}")) {
                @if let Some(latest) = latest_started {
                    p.muted { "The latest output, of " code { (text::line(&latest.entry.line)) } }
                    (execution::log(latest))
                }
            }
            div.live #(format!("executions-{name}")) { (execution_list(context, &executions)) }
        }
    }
}

fn execution_list(context: &RequestContext, executions: &[&Execution]) -> Markup {
    if executions.is_empty() {
        return html! {
            div.empty { p { "Nothing has run here. Only a signed approval starts a plan." } }
        };
    }
    html! {
        ul.rows {
            @for (index, execution) in executions.iter().enumerate() {
                @if index < RECENT_EXECUTIONS || !execution.is_settled() {
                    (execution_row(execution, context.now))
                }
            }
        }
        @if executions.len() > RECENT_EXECUTIONS {
            p.more { a href="/audit" { "The audit trail has the rest" } }
        }
    }
}

/// Lists what has yet to begin, and then the rest by when it ran. That is not the order of
/// approval, because a rerun goes before plans that were approved earlier.
fn latest_first<'a>(all: &'a [Execution], target: Option<&Name>) -> Vec<&'a Execution> {
    let mut executions: Vec<&Execution> = all
        .iter()
        .filter(|execution| execution.entry.target() == target)
        .collect();
    executions.sort_by_key(|execution| {
        let is_pending = execution.progress.state == Stage::Pending;
        let started_at = execution.progress.started_at;
        (is_pending, started_at.unwrap_or(execution.approval.at))
    });
    executions.reverse();
    executions
}
