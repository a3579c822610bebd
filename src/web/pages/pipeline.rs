//! The targets side by side: what each has now, and how far each recent approval got.

use anyhow::Result;
use maud::{Markup, html};

use super::components::{code_block, message, pill, sentence};
use crate::app::board::Execution;
use crate::app::board::targets::{Drift, TargetStatus};
use crate::base::text;
use crate::gate::Approved;
use crate::model::names::Sha;
use crate::web::context::RequestContext;

const RECENT_APPROVALS: usize = 10;

pub fn render(context: &RequestContext) -> Result<Markup> {
    let repo = &context.control.repo;
    let statuses = context.board.target_statuses(repo)?;
    let plans = context.board.standing_plans(repo)?;
    Ok(html! {
        div.cards { @for status in &statuses { (target_card(context, status)) } }
        @if statuses.len() > 1 { (history(context, &statuses)) }
        @if !plans.is_empty() {
            section.card {
                h2 { "Standing plans" }
                @for plan in &plans {
                    p {
                        a href={ "/production/" (plan.execution.id()) } { (text::line(&plan.execution.entry.line)) }
                        " " span.muted { (text::line(&plan.describe(&context.config().timezone, context.now))) }
                    }
                    @if let Some(changes) = plan.describe_changes() { p { (sentence(&changes)) } }
                }
            }
        }
    })
}

fn target_card(context: &RequestContext, status: &TargetStatus<'_>) -> Markup {
    let name = status.history.name;
    html! {
        section.card {
            h2 {
                a href={ "#target-" (name) } { (name) }
                @if let Some(health) = status.health { " " (pill(health.word())) }
                @if status.drift == Some(Drift::Drifted) { " " (pill("drifted")) }
            }
            p.muted { (status.describe().join(" · ")) }
            @for (command, found) in status.troubles() {
                details {
                    summary { (command) ": " (message(found.reason.as_deref().unwrap_or_default())) }
                    (code_block(&found.output))
                }
            }
            @if status.awaits_promotion && context.caller.is_operator() {
                p.actions { a.button href={ "/review?promote=" (name) } { "Promote" } }
            }
        }
    }
}

/// A row for each approval and a column for each target, with the stages in their order.
fn history(context: &RequestContext, statuses: &[TargetStatus<'_>]) -> Markup {
    let mut approvals: Vec<&Approved> = Vec::new();
    for execution in context.board.executions.iter().rev() {
        let is_own = version_of(execution) == execution.approval.commit;
        if is_own
            && approvals
                .last()
                .is_none_or(|last| last.commit != execution.approval.commit)
        {
            approvals.push(&execution.approval);
        }
    }
    approvals.truncate(RECENT_APPROVALS);
    html! {
        @if !approvals.is_empty() {
            div.wide { table {
                thead { tr { th { "Approval" } @for status in statuses { th { (status.history.name) } } } }
                tbody {
                    @for approval in approvals {
                        tr {
                            td {
                                code { (approval.commit.short()) }
                                @if !context.is_limited() { " " (text::short(&approval.subject, 60)) }
                            }
                            @for status in statuses { td { (cell(status, approval.commit)) } }
                        }
                    }
                }
            } }
        }
    }
}

fn cell(status: &TargetStatus<'_>, approval: Sha) -> Markup {
    html! {
        @for execution in status.history.executions.iter().filter(|one| version_of(one) == approval) {
            a href={ "/production/" (execution.id()) } title=(text::line(&execution.entry.line)) {
                (pill(execution.progress.state.word()))
            }
            " "
        }
    }
}

/// A promotion belongs to the row of the approval that it promotes.
fn version_of(execution: &Execution) -> Sha {
    if execution.entry.is_plan() {
        execution.approval.commit
    } else {
        execution.files()
    }
}
