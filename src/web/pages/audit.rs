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
    let on_earlier_pages = usize::from(input.page) * PAGE_SIZE;
    let end = chain.approvals().len().saturating_sub(on_earlier_pages);
    let positions = end.saturating_sub(PAGE_SIZE)..end;
    let audit = Audit::of(&context.control, &context.board, |position, _approval| {
        positions.contains(&position)
    })?;
    let is_last_page = positions.start == 0;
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
            @for rejection in chain.rejections.iter().rev().take(MAX_REJECTIONS_SHOWN) {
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
