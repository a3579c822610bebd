//! What an approval runs, and how that went.

use jiff::Timestamp;
use maud::{Markup, html};

use super::{code_block, join_details, message, pill, sentence};
use crate::app::board::Execution;
use crate::app::review::terms;
use crate::base::text;
use crate::gate::RunsEntry;
use crate::model::config::{Config, Target};
use crate::model::progress::Stage;
use crate::protocol::message::Block;

pub fn labelled_block(label: &str, block: &Block) -> Markup {
    html! {
        figure.block {
            figcaption { (label) " · " (block.language.word()) }
            (code_block(&block.code))
        }
    }
}

/// The exact code that an approval runs, and all that its target gives it.
pub fn runs_entry(entry: &RunsEntry, config: &Config) -> Markup {
    let target = entry.target().and_then(|name| config.targets.get(name));
    html! {
        (entry_with_reach(entry, &target.map(Target::reach).unwrap_or_default()))
        @for term in terms::describe(entry, config) { p { (message(&term)) } }
    }
}

/// Without the target's secrets, mounts and network, which are the operator's own matter.
pub fn runs_entry_for_client(entry: &RunsEntry) -> Markup {
    entry_with_reach(entry, "")
}

fn entry_with_reach(entry: &RunsEntry, reach: &str) -> Markup {
    let work = match &entry.work {
        Ok(work) => work,
        Err(cause) => return html! { p { (pill("failed")) " " (message(&cause.to_string())) } },
    };
    html! {
        p {
            code { (text::line(&entry.line)) } " on " strong { (work.target) } " "
            span.muted { (text::line(reach)) }
        }
        @if let Some(project) = &work.project { p { "From the files of " strong { (project) } } }
        @for (step, number) in work.steps.iter().zip(1..) {
            (labelled_block(&format!("Step {number}"), step))
        }
        @for (step, number) in work.rollback.iter().zip(1..) {
            (labelled_block(&format!("If a step fails, rollback {number}"), step))
        }
    }
}

pub fn execution_row(execution: &Execution, now: Timestamp) -> Markup {
    let mut details = Vec::new();
    if let Some(target) = execution.entry.target() {
        details.push(format!("on {target}"));
    }
    let signer = &execution.approval.signer.principal;
    details.push(format!("approved by {signer}"));
    if let Some(ended_at) = execution.progress.ended_at {
        details.push(format!("{} ago", text::roughly(ended_at, now)));
    }
    let has_failed = matches!(execution.progress.state, Stage::Failed | Stage::Unknown);
    html! {
        li.row {
            (pill(execution.progress.state.word()))
            div {
                a.title href={ "/production/" (execution.id()) } {
                    (text::short(&execution.entry.line, 120))
                }
                @if blocks_its_target(execution) { " " span.pill.held { "holds its target" } }
                @else if has_failed { " " span.pill { "settled" } }
                p.muted { (join_details(details)) }
                @if let Some(reason) = execution_reason(execution) { p { (sentence(&reason)) } }
            }
        }
    }
}

/// Why it is in its state, without the commands for which the page has buttons.
pub fn execution_reason(execution: &Execution) -> Option<String> {
    let reason = execution.reason.as_ref()?;
    Some(reason.without_commands())
}

/// Whether it has not succeeded, and nothing else runs on its target until a person decides.
pub fn blocks_its_target(execution: &Execution) -> bool {
    matches!(execution.progress.state, Stage::Failed | Stage::Unknown) && !execution.is_settled()
}
