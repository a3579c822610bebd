//! One execution: how it went, its output, and the code that was signed for.

use anyhow::Result;
use maud::{Markup, html};

use super::components::{
    address_with_query, blocks_its_target, execution_reason, live_log, pill, runs_entry,
    runs_entry_for_client, sentence, time,
};
use super::{Page, Tab};
use crate::app::board::Execution;
use crate::base::text;
use crate::model::progress::Stage;
use crate::web::api::logs::find_execution;
use crate::web::context::RequestContext;
use crate::web::input::IdInput;

pub fn page(context: &RequestContext, input: IdInput) -> Result<Page> {
    let execution = find_execution(&context.board, &input.id)?;
    let title = &execution.entry.line;
    let content = html! {
        div.heading { h1 { (text::line(title)) } }
        div.live #summary { (summary(context, execution)) }
        section.live #output {
            @if execution.progress.state != Stage::Skipped {
                div.heading {
                    h2 { "Output" }
                    a href={ "/api/v1/executions/" (input.id) "/log" } { "Download" }
                }
                (log(execution))
            }
        }
        section.card {
            h2 { "What was signed for" }
            @if context.is_limited() {
                (runs_entry_for_client(&execution.entry))
            } @else {
                (runs_entry(&execution.entry, &execution.approval.config))
            }
        }
    };
    Ok(Page::new(context, Tab::Production, title, content))
}

pub(super) fn log(execution: &Execution) -> Markup {
    live_log(&format!("/api/v1/executions/{}/stream", execution.id()))
}

fn summary(context: &RequestContext, execution: &Execution) -> Markup {
    let approval = &execution.approval;
    let line = &execution.entry.line;
    html! {
        p.lead {
            (pill(execution.progress.state.word())) " "
            span.muted {
                "Approval " (approval.commit.short())
                " by " (text::line(&approval.signer.principal)) ", " (time(approval.at))
            }
        }
        @if let Some(reason) = execution_reason(execution) {
            div.notice { p { (sentence(&reason)) } }
        }
        @if blocks_its_target(execution) && context.caller.is_operator() {
            p.actions {
                "It holds its target until you sign to"
                a.button href=(address_with_query("/review", &[("rerun", line)])) { "Run it again" }
                a.button href=(address_with_query("/review", &[("skip", line)])) { "Skip it" }
            }
        }
    }
}
