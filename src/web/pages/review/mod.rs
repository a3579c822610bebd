//! All that a signature would cover and start, and the button that asks a passkey for it.
//!
//! A review never changes under its reader. Its address names the commits that it was made from,
//! and [`outdated`] deals with their having moved.

mod batch;
pub mod changes;
pub(super) mod evidence;
mod for_client;
pub mod outdated;
mod preview;
mod project;
mod signing;
pub(super) mod work;

use anyhow::Result;
use maud::{Markup, html};

use self::outdated::Heads;
use super::components::{address_with_query, finding_list, message};
use super::{Page, Tab, diff, task};
use crate::app::approve::Action;
use crate::app::review::TaskReview;
use crate::base::problem::one_line;
use crate::base::text;
use crate::model::records::Finding;
use crate::model::task_status::{State, TaskStatus};
use crate::web::api::approvals::PreviewInput;
use crate::web::context::RequestContext;
use crate::web::error::ErrorBody;

pub fn page(context: &RequestContext, mut input: PreviewInput) -> Result<Page> {
    if context.is_limited() {
        return for_client::page(context, input.task.as_deref());
    }
    let task = match &input.task {
        Some(id) => Some(context.board.find_exactly(id)?),
        None => None,
    };
    let fetch_errors = input.fetch_projects(context)?;
    let current = Heads::current(context, &input, task);
    if let Some(seen) = Heads::named_by(&input)
        && seen.is_outdated(context, &input, &current)?
    {
        return outdated::page(context, &input, &seen, &current);
    }
    input.trunk = Some(current.trunk);
    input.head = current.branch;
    input.base = current.project;
    let notices =
        html! { @for error in &fetch_errors { div.notice.bad { p { (message(error)) } } } };
    if !input.tasks.is_empty() {
        input.heads = current.batch;
        return batch::page(context, input, notices);
    }
    match task {
        Some(task) => task_page(context, &input, task, notices),
        None => trunk_page(context, &input, notices),
    }
}

fn trunk_page(context: &RequestContext, input: &PreviewInput, notices: Markup) -> Result<Page> {
    let preview = input.preview(context)?;
    let title = match preview.action {
        Action::Approve => format!("Approve {}", context.board.trunk.name),
        Action::Undo(task) => format!("Undo: {}", task.facts.title()),
        Action::Promote(target) => format!("Promote to {target}"),
        Action::Preview(task) => format!("Preview: {}", task.facts.title()),
        Action::Endorse(approval) => format!("Endorse {}", approval.short()),
    };
    let content = html! {
        (heading(input, &title))
        (notices)
        (preview::render(context, input, &preview)?)
    };
    Ok(Page::new(context, Tab::Production, &title, content))
}

fn task_page(
    context: &RequestContext,
    input: &PreviewInput,
    task: &TaskStatus,
    notices: Markup,
) -> Result<Page> {
    let title = task.facts.title();
    let content = html! {
        (heading(input, title))
        (notices)
        (evidence::render(context, task))
        (work::links(context, task))
        (preview_or_work(context, input, task)?)
        @if context.caller.is_operator() { (task::revise_form(task)) }
    };
    Ok(Page::new(context, Tab::Board, title, content))
}

/// The script makes `data-address` the page's address, so that Back or a reload cannot put another
/// diff where this one was read.
fn heading(input: &PreviewInput, title: &str) -> Markup {
    html! {
        div.heading data-address=(review_address(input)) { h1 { (text::line(title)) } }
        (outdated::live_region(input, html! {}))
    }
}

/// Work that has been approved already, or cannot be, is still shown, with no way to sign it.
fn preview_or_work(
    context: &RequestContext,
    input: &PreviewInput,
    task: &TaskStatus,
) -> Result<Markup> {
    let is_merged_unapproved =
        task.state == State::Merged && context.board.trunk.reason().is_some();
    if task.facts.work.is_none() && task.state != State::Review && !is_merged_unapproved {
        return work_only(context, task);
    }
    if let Some(address) = batch::address_of_stack(context, task)? {
        return Ok(html! {
            (work_only(context, task)?)
            p.actions { a.button.primary href=(address) { "Approve it with the work below it" } }
        });
    }
    match input.preview(context) {
        Ok(preview) => preview::render(context, input, &preview),
        Err(error) => Ok(html! {
            div.notice.bad {
                p { "This cannot be approved: " (message(&ErrorBody::of(&error).error)) }
                @if context.caller.is_operator() { a.button href="#revise" { "Send it back" } }
            }
            (work_only(context, task)?)
        }),
    }
}

fn work_only(context: &RequestContext, task: &TaskStatus) -> Result<Markup> {
    let control = &context.control;
    match TaskReview::new(control, &context.board, task) {
        Ok(review) => Ok(work::render(context, &review, &review.parts(control))?.markup),
        // A project that cannot be read here must not hide the rest.
        Err(error) => {
            let work = control.branch_review(&context.board, task)?;
            Ok(html! {
                div.notice.bad { p { "Its code cannot be shown: " (message(&one_line(&error))) } }
                (findings_section(&work.findings))
                (diff_section(diff::files(diff::Source::control(context), &work.changes, "file")?))
            })
        }
    }
}

/// Parts the control repo's files from a project's, which come before them.
fn control_repo_heading() -> Markup {
    html! { section { h2 { "In the control repo" } } }
}

fn findings_section(findings: &[Finding]) -> Markup {
    html! {
        @if !findings.is_empty() {
            section.card.bad { h2 { "Policy findings" } (finding_list(findings)) }
        }
    }
}

/// `diff` is `None` if it is too large for a page.
pub(super) fn diff_section(diff: Option<Markup>) -> Markup {
    match diff {
        Some(diff) => html! { section { (diff) } },
        None => html! {
            div.notice.bad {
                p {
                    "This diff is over 100,000 lines or 16 MiB, "
                    "so it can be read and signed only in a terminal."
                }
            }
        },
    }
}

fn review_address(input: &PreviewInput) -> String {
    address_with_query("/review", input)
}

/// Whether the reader has chosen to skip or to rerun anything.
fn has_choices(input: &PreviewInput) -> bool {
    !input.skip.is_empty() || !input.rerun.is_empty() || input.now
}

fn without_choices(input: &PreviewInput) -> PreviewInput {
    PreviewInput {
        skip: Vec::new(),
        rerun: Vec::new(),
        now: false,
        ..input.clone()
    }
}
