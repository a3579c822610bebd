//! What is new in a task's work: since its last revision, or in the run that is in progress.

use anyhow::Result;
use maud::{Markup, html};
use tokio::runtime::Handle;

use super::work;
use crate::app::review::TaskReview;
use crate::app::review::so_far::WorkSoFar;
use crate::base::text;
use crate::model::task_status::{State, TaskStatus};
use crate::web::context::RequestContext;
use crate::web::input::IdInput;
use crate::web::pages::components::pill;
use crate::web::pages::{Page, Tab, task};

pub fn page(context: &RequestContext, input: IdInput) -> Result<Page> {
    let task = context.board.find_exactly(&input.id)?;
    let title = task.facts.title();
    let changes = if task.state == State::Running {
        so_far(context, task)?
    } else {
        since_last_revision(context, task)?
    };
    let content = html! { div.heading { h1 { (text::line(title)) } } (changes) };
    Ok(Page::new(context, Tab::Board, title, content))
}

fn so_far(context: &RequestContext, task: &TaskStatus) -> Result<Markup> {
    let so_far = WorkSoFar::of(&context.control, &context.board, task)?;
    let patch = Handle::current().block_on(so_far.read())?;
    let class_of = |line: &str| match line.chars().next() {
        Some('+') => Some("new"),
        Some('-') => Some("old"),
        Some(' ') => None,
        _ => Some("hunk"),
    };
    Ok(html! {
        p.lead { (pill("running")) " What this run has changed so far. " a href="" { "Look again" } }
        @if patch.is_empty() {
            div.empty { p { "It has changed nothing so far." } }
        } @else {
            div.patch {
                div.lines {
                    @for line in patch.lines() { div class=[class_of(line)] { (text::code(line)) } }
                }
            }
        }
        @if context.caller.is_operator() { (task::note_form(task)) }
    })
}

fn since_last_revision(context: &RequestContext, task: &TaskStatus) -> Result<Markup> {
    let control = &context.control;
    let review = TaskReview::new(control, &context.board, task)?;
    let mut parts = None;
    if let Some(earlier) = task.facts.head_before_last_revision() {
        parts = review.parts_since(control, earlier)?;
    }
    Ok(html! {
        p.lead {
            @if parts.is_some() { "Only what has changed since the last revision was asked for. " }
            a href={ "/review?task=" (task.facts.id) } { "The whole review" }
        }
        (work::render(context, &review, &parts.unwrap_or_else(|| review.parts(control)))?.markup)
        @if context.caller.is_operator() { (task::revise_form(task)) }
    })
}
