//! The approvals, the latest first, each with what it landed and ran.

use anyhow::Result;
use maud::{Markup, html};
use schemars::JsonSchema;
use serde::Deserialize;

use super::components::{pagination, pill, time};
use super::{Page, Tab};
use crate::app::report::{Audit, Audited};
use crate::base::text;
use crate::web::context::RequestContext;

const PAGE_SIZE: usize = 25;
const MAX_REJECTIONS_SHOWN: usize = 5;

#[derive(Deserialize, JsonSchema)]
pub struct AuditPageInput {
    #[serde(default)]
    page: u16,
}

pub fn page(context: &RequestContext, input: AuditPageInput) -> Result<Page> {
    let chain = &context.control.chain;
    let (audit, is_last_page) = one_page(context, usize::from(input.page) * PAGE_SIZE)?;
    let mut rejections = &chain.rejections[..];
    if context.is_limited() {
        rejections = &[];
    }
    let content = html! {
        div.heading {
            h1 { "Audit trail" }
            a.button href="/api/v1/audit" download="audit.json" { "Export" }
        }
        div.live #approvals {
            p.lead.muted {
                "Each signature is verified from the root, " code { (chain.root().commit.short()) }
                ". " code { "agentlab verify" } " does the same on any clone."
            }
            @for rejection in rejections.iter().rev().take(MAX_REJECTIONS_SHOWN) {
                div.notice.bad {
                    p {
                        code { (rejection.commit.short()) }
                        " is not an approval: " (text::line(&rejection.reason.to_string()))
                    }
                }
            }
            ol.timeline.card {
                @for approval in audit.approvals.iter().rev() { (approval_item(context, approval)) }
            }
            (pagination(input.page, is_last_page, |page| format!("/audit?page={page}")))
        }
    };
    Ok(Page::new(context, Tab::Audit, "Audit trail", content))
}

/// Returns the approvals of a page, and whether it is the last.
fn one_page(context: &RequestContext, on_earlier_pages: usize) -> Result<(Audit, bool)> {
    let page_of = |total: usize| {
        let end = total.saturating_sub(on_earlier_pages);
        end.saturating_sub(PAGE_SIZE)..end
    };
    let control = &context.control;
    // Which approvals concern a client is known only once each has been read.
    if context.is_limited() {
        let mut audit = Audit::of(control, &context.board, |_, _| true)?;
        let positions = page_of(audit.approvals.len());
        audit.approvals = audit.approvals.drain(positions.clone()).collect();
        return Ok((audit, positions.start == 0));
    }
    let positions = page_of(control.chain.approvals().len());
    let audit = Audit::of(control, &context.board, |position, _approval| {
        positions.contains(&position)
    })?;
    Ok((audit, positions.start == 0))
}

fn approval_item(context: &RequestContext, approval: &Audited) -> Markup {
    let signed = &approval.signed;
    html! {
        li {
            strong { (text::short(&approval.subject, 160)) }
            p.muted {
                (time(signed.at)) " · " (text::line(&signed.signer)) " · "
                code { (signed.commit.short()) }
            }
            p.muted { code { (signed.key) } }
            @for task in &approval.tasks { p { "Lands " a href={ "/tasks/" (task) } { (task) } } }
            @for line in signed.projects.describe() { p { "It " (line) } }
            @for line in &signed.skips { p { "Skips " code { (text::line(line)) } } }
            @for execution in context.board.started_by(signed.commit) {
                p {
                    "Runs "
                    a href={ "/production/" (execution.id()) } {
                        (text::line(&execution.entry.line))
                    }
                    " " (pill(execution.progress.state.word()))
                }
            }
        }
    }
}
