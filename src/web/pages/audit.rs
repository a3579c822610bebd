//! The approvals, the latest first, each with what it landed and ran.

use anyhow::Result;
use maud::{Markup, html};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::components::{address_with_query, folded, pagination, pill, time};
use super::{Page, Tab, diff};
use crate::app::report::{Audit, AuditSearch, Audited, changes_of};
use crate::base::problem::refuse;
use crate::base::text;
use crate::gate::Rejection;
use crate::model::records::Tampering;
use crate::web::context::RequestContext;
use crate::web::input::IdInput;

const PAGE_SIZE: usize = 25;
const MAX_REJECTIONS_SHOWN: usize = 5;
const MAX_SUBJECTS_SHOWN: usize = 3;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct AuditPageInput {
    #[serde(default)]
    page: u16,
    file: Option<String>,
    find: Option<String>,
}

pub fn page(context: &RequestContext, input: AuditPageInput) -> Result<Page> {
    let chain = &context.control.chain;
    let search = AuditSearch {
        file: input.file.clone(),
        find: input.find.clone(),
    };
    let (audit, is_last_page) = one_page(context, &search, usize::from(input.page) * PAGE_SIZE)?;
    let address_of = |page| {
        address_with_query(
            "/audit",
            &AuditPageInput {
                page,
                ..input.clone()
            },
        )
    };
    let mut rejections = &chain.rejections[..];
    if context.is_limited() {
        rejections = &[];
    }
    let mut notices: Vec<Markup> = audit.tampering.iter().rev().map(tampering_notice).collect();
    notices.extend(rejections.iter().rev().map(rejection_notice));
    let content = html! {
        div.heading {
            h1 { "Audit trail" }
            a.button href="/api/v1/audit" download="audit.json" { "Export" }
        }
        (search_form(context, &search))
        div.live #approvals {
            p.lead.muted {
                "Each signature is verified from the root, " code { (chain.root().commit.short()) }
                ". " code { "agentlab verify" } " does the same on any clone."
            }
            (folded("more-rejections", &notices, MAX_REJECTIONS_SHOWN, |notices| notices))
            @if audit.approvals.is_empty() { p.lead { "No approval matches." } }
            ol.timeline.card {
                @for approval in audit.approvals.iter().rev() { (approval_item(context, approval)) }
            }
            (pagination(input.page, is_last_page, address_of))
        }
    };
    Ok(Page::new(context, Tab::Audit, "Audit trail", content))
}

/// What one approval changed.
pub fn changes_page(context: &RequestContext, input: IdInput) -> Result<Page> {
    let control = &context.control;
    let commit = input.id.parse().ok();
    let Some(approval) = commit.and_then(|commit| control.chain.approval(commit)) else {
        refuse!(
            NotFound,
            "there is no such approval",
            "the audit trail lists them"
        );
    };
    let audit = Audit::of(control, &context.board, |_, other| {
        other.commit == approval.commit
    })?;
    let changes = changes_of(&control.repo, approval)?;
    let title = format!("Approval {}", approval.commit.short());
    let content = html! {
        div.heading { h1 { (title) } }
        ol.timeline.card { @for audited in &audit.approvals { (approval_item(context, audited)) } }
        @match diff::files(diff::Source::control(context), &changes, "file")? {
            Some(files) => section { (files) },
            None => p.notice {
                "This diff is too large for a page. " code { "agentlab audit --diff" } " prints it."
            },
        }
    };
    Ok(Page::new(context, Tab::Audit, &title, content))
}

fn search_form(context: &RequestContext, search: &AuditSearch) -> Markup {
    html! {
        form.filters.lead role="search" {
            @if !context.is_limited() {
                input name="file" value=[&search.file] placeholder="Any file"
                    aria-label="Part of a path" autocapitalize="off";
            }
            input name="find" value=[&search.find] placeholder="Any words" aria-label="Words to find";
            button { "Search" }
        }
    }
}

fn tampering_notice(tampering: &Tampering) -> Markup {
    html! {
        div.notice.bad { p { (tampering.describe()) ". Noticed " (time(tampering.noticed_at)) "." } }
    }
}

fn rejection_notice(rejection: &Rejection) -> Markup {
    html! {
        div.notice.bad {
            p {
                code { (rejection.commit.short()) }
                " is not an approval: " (text::line(&rejection.reason.to_string()))
            }
        }
    }
}

/// Returns the approvals of a page, and whether it is the last.
fn one_page(
    context: &RequestContext,
    search: &AuditSearch,
    on_earlier_pages: usize,
) -> Result<(Audit, bool)> {
    let page_of = |total: usize| {
        let end = total.saturating_sub(on_earlier_pages);
        end.saturating_sub(PAGE_SIZE)..end
    };
    let control = &context.control;
    // Which approvals match, or concern a client, is known only once each has been read.
    if context.is_limited() || !search.is_empty() {
        let mut audit = Audit::of(control, &context.board, |_, _| true)?;
        audit.approvals.retain(|approval| search.admits(approval));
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
            @if !approval.files.is_empty() {
                @let files = text::some_of(approval.files.iter().map(|path| &**path));
                p { a href={ "/audit/" (signed.commit) } { "Changes " (text::line(&files)) } }
            }
            (subjects(approval))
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

fn subjects(approval: &Audited) -> Markup {
    let item = |subject: &String| html! { li { (text::short(subject, 160)) } };
    let items: Vec<Markup> = approval.subjects.iter().map(item).collect();
    let id = format!("subjects-{}", approval.signed.commit);
    let list = |items| html! { ul.plain.muted { (items) } };
    folded(&id, &items, MAX_SUBJECTS_SHOWN, list)
}
