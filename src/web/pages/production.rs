//! What has run against each target, and who approved it.

use maud::{Markup, html};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Page, parts};
use crate::app::board::Execution;
use crate::app::report::Audit;
use crate::base::text;
use crate::model::names::Name;
use crate::model::progress::Stage;
use crate::web::api::Id;
use crate::web::call::RequestContext;
use crate::web::route::{Nothing, Outcome};
use crate::web::streams;

const ON_A_PAGE: usize = 25;

#[derive(Deserialize, JsonSchema)]
pub struct Paging {
    #[serde(default)]
    page: u16,
}

pub fn all(call: &RequestContext, _: Nothing) -> Outcome<Page> {
    let (targets, executions) = (&call.config().targets, &call.board.executions);
    let mut names: indexmap::IndexSet<_> = targets.keys().map(Some).collect();
    names.extend(executions.iter().map(|execution| execution.entry.target()));
    let content = html! {
        div.heading { h1 { "Production" } a.button href="/review" { "Review trunk" } }
        @if names.is_empty() {
            div.empty { h2 { "No targets" } p { "A plan runs against a target: an image, a network, secrets and mounts. Name one under " code { "targets" } " in the config." } }
        }
        @for name in names {
            @let own = latest_first(executions, name);
            @let key = name.map_or("", |name| name);
            section {
                h2 { (name.map_or("Unreadable", |name| name)) " " span.muted { (targets.get(key).map(|target| text::line(&target.reach())).unwrap_or_default()) } }
                div.live #(format!("output-{key}")) {
                    @if let Some(latest) = own.iter().find(|execution| execution.progress.started_at.is_some()) {
                        p.muted { "The latest output, of " code { (text::line(&latest.entry.line)) } }
                        (log(latest))
                    }
                }
                div.live #(format!("executions-{key}")) {
                    @if own.is_empty() {
                        div.empty { p { "Nothing has run here. Only a signed approval starts a plan." } }
                    } @else {
                        ul.rows { @for (index, execution) in own.iter().enumerate() {
                            @if index < ON_A_PAGE || !execution.is_settled() { (parts::execution(execution, call.now)) }
                        } }
                        @if own.len() > ON_A_PAGE { p.more { a href="/audit" { "The audit trail has the rest" } } }
                    }
                }
            }
        }
    };
    Ok(Page::new(Some(call), "Production", "Production", content))
}

/// What has yet to begin, and then the rest by when it ran. A rerun goes before plans that were approved earlier.
fn latest_first<'a>(executions: &'a [Execution], target: Option<&Name>) -> Vec<&'a Execution> {
    let mut own: Vec<&Execution> = executions
        .iter()
        .filter(|execution| execution.entry.target() == target)
        .collect();
    own.sort_by_key(
        |Execution {
             progress, approval, ..
         }| {
            (
                progress.state == Stage::Pending,
                progress.started_at.unwrap_or(approval.at),
            )
        },
    );
    own.reverse();
    own
}

pub fn one(call: &RequestContext, Id { id }: Id) -> Outcome<Page> {
    let execution = streams::execution(&call.board, &id)?;
    let Execution {
        approval,
        entry,
        progress,
        ..
    } = execution;
    let content = html! {
        div.heading { h1 { (text::line(&entry.line)) } }
        div.live #summary {
            p.lead {
                (parts::pill(progress.state.word())) " "
                span.muted { "Approval " (approval.commit.short()) " by " (text::line(&approval.signer.principal)) ", " (parts::time(approval.at)) }
            }
            @if let Some(reason) = parts::why(execution) { div.notice { p { (parts::sentence(&reason)) } } }
            @if parts::is_blocking(execution) && call.may_act() {
                p.actions {
                    "It holds its target until you sign to"
                    a.button href=(parts::link("/review", &[("rerun", &entry.line)])) { "Run it again" }
                    a.button href=(parts::link("/review", &[("skip", &entry.line)])) { "Skip it" }
                }
            }
        }
        section.live #output {
            @if progress.state != Stage::Skipped {
                div.heading { h2 { "Output" } a href={ "/api/v1/executions/" (id) "/log" } { "Download" } }
                (log(execution))
            }
        }
        section.card { h2 { "What was signed for" } (parts::entry(entry, &approval.config)) }
    };
    Ok(Page::new(Some(call), "Production", &entry.line, content))
}

pub fn audit(call: &RequestContext, Paging { page }: Paging) -> Outcome<Page> {
    let (chain, page) = (&call.control.chain, usize::from(page));
    let end = chain.approvals().len().saturating_sub(page * ON_A_PAGE);
    let wanted = end.saturating_sub(ON_A_PAGE)..end;
    let audit = Audit::of(&call.control, &call.board, |position, _| {
        wanted.contains(&position)
    })?;
    let content = html! {
        div.heading { h1 { "Audit trail" } a.button href="/api/v1/audit" download="audit.json" { "Export" } }
        div.live #approvals {
            p.lead.muted { "Each signature is verified from the root, " code { (chain.root().commit.short()) } ". " code { "agentlab verify" } " does the same on any clone." }
            @for rejection in chain.rejections.iter().rev().take(5) {
                div.notice.bad { p { code { (rejection.commit.short()) } " is not an approval: " (text::line(&rejection.reason.to_string())) } }
            }
            ol.timeline.card {
                @for approval in audit.approvals.iter().rev() {
                    li {
                        strong { (text::short(&approval.subject, 160)) }
                        p.muted { (parts::time(approval.signed.at)) " · " (text::line(&approval.signed.signer)) " · " code { (approval.signed.commit.short()) } }
                        p.muted { code { (approval.signed.key) } }
                        @for task in &approval.tasks { p { "Lands " a href={ "/tasks/" (task) } { (task) } } }
                        @for line in &approval.signed.skips { p { "Skips " code { (text::line(line)) } } }
                        @for execution in call.board.started_by(approval.signed.commit) {
                            p { "Runs " a href={ "/production/" (execution.id()) } { (text::line(&execution.entry.line)) } " " (parts::pill(execution.progress.state.word())) }
                        }
                    }
                }
            }
            (parts::pages(page, wanted.start == 0, |page| format!("/audit?page={page}")))
        }
    };
    Ok(Page::new(Some(call), "Audit", "Audit trail", content))
}

fn log(execution: &Execution) -> Markup {
    parts::log(&format!("/api/v1/executions/{}/stream", execution.id()))
}
