//! The inbox: one task that waits at a time, and then one signature for all that were taken.

use anyhow::Result;
use maud::{Markup, html};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::components::{form_status, message};
use super::review::{self, evidence, work};
use super::{Page, Tab};
use crate::app::review::TaskReview;
use crate::app::review::inbox::{Attention, Choice, Inbox, shown_digest};
use crate::base::problem::one_line;
use crate::base::text;
use crate::model::names::{Sha, TaskId};
use crate::model::task_status::TaskStatus;
use crate::web::api::approvals::PreviewInput;
use crate::web::context::RequestContext;

#[derive(Deserialize, JsonSchema)]
pub struct InboxInput {
    /// Default: the first that has no choice yet.
    task: Option<String>,
    /// Show the whole diff, and not only what has changed since the last look.
    #[serde(default)]
    all: bool,
    /// Go to the signature, whatever has no choice yet.
    #[serde(default)]
    sign: bool,
}

pub fn open(context: &RequestContext) -> Result<Inbox<'_>> {
    Inbox::open(
        &context.control,
        &context.board,
        context.database()?,
        context.caller.name(),
    )
}

pub fn page(context: &RequestContext, input: InboxInput) -> Result<Page> {
    let inbox = open(context)?;
    let task = match &input.task {
        Some(id) => Some(context.board.find_exactly(id)?),
        None if input.sign => None,
        None => inbox.next_undecided(),
    };
    if let Some(task) = task {
        return task_page(context, &inbox, task, &input);
    }
    let taken = inbox.taken()?.tasks;
    if taken.is_empty() {
        let content = html! {
            div.heading { h1 { "Inbox" } }
            (remarks(context)?)
            div.empty { h2 { "Nothing to sign" } a.button href="/" { "To the board" } }
        };
        return Ok(Page::new(context, Tab::Board, "Inbox", content));
    }
    review::page(
        context,
        PreviewInput {
            tasks: taken.iter().map(|task| task.facts.id.to_string()).collect(),
            unseen: true,
            ..PreviewInput::default()
        },
    )
}

/// Names the waiting work that the signature does not cover.
pub fn remarks(context: &RequestContext) -> Result<Markup> {
    let inbox = open(context)?;
    let mut passed_over = inbox.waiting.clone();
    passed_over.retain(|task| matches!(inbox.choice(task), None | Some(Choice::Skip)));
    Ok(html! {
        @for left_out in inbox.taken()?.left_out {
            div.notice {
                p { "Left out: " (message(&one_line(&left_out.error))) }
                a.button href={ "/review?task=" (left_out.task.facts.id) } { "Open" }
            }
        }
        @if !passed_over.is_empty() {
            p.lead.muted {
                "Not taken:"
                @for task in passed_over { " " a href={ "/inbox?task=" (task.facts.id) } { (task.facts.id) } }
            }
        }
    })
}

pub fn marks(context: &RequestContext, task: &TaskStatus) -> Markup {
    html! { @for mark in Attention::of(context.config(), task) { span.pill.held { (mark) } " " } }
}

fn task_page(
    context: &RequestContext,
    inbox: &Inbox<'_>,
    task: &TaskStatus,
    input: &InboxInput,
) -> Result<Page> {
    let id = &task.facts.id;
    let title = task.facts.title();
    let review = TaskReview::new(&context.control, &context.board, task);
    let content = html! {
        div.heading data-address={ "/inbox?task=" (id) @if input.all { "&all=true" } } {
            h1 { (text::line(title)) }
            (progress(inbox, task))
        }
        p.lead { (marks(context, task)) }
        (evidence::render(context, task))
        (work::links(context, task))
        @match &review {
            Ok(review) => {
                @let last_read = if input.all { None } else { inbox.last_read(review) };
                (work_and_choices(context, review, last_read)?)
            }
            Err(error) => div.notice.bad {
                p { "It cannot be shown: " (message(&one_line(error))) }
                (choice_button(id, Choice::Skip, ""))
            },
        }
    };
    Ok(Page::new(context, Tab::Board, title, content))
}

fn progress(inbox: &Inbox<'_>, task: &TaskStatus) -> Markup {
    let left = inbox
        .waiting
        .iter()
        .filter(|other| inbox.choice(other).is_none())
        .count();
    let taken = inbox.with_choice(Choice::Take).len();
    html! {
        span.muted {
            @match inbox.choice(task) {
                Some(Choice::Take) => "You have taken this · ",
                Some(Choice::Skip) => "You have skipped this · ",
                Some(Choice::SendBack) | None => {},
            }
            (left) " to go"
            @if taken > 0 { " · " a href="/inbox?sign=true" { "Sign for " (taken) } }
        }
    }
}

fn work_and_choices(
    context: &RequestContext,
    review: &TaskReview<'_>,
    last_read: Option<Sha>,
) -> Result<Markup> {
    let control = &context.control;
    let id = &review.task.facts.id;
    let mut newer = None;
    if let Some(head) = last_read {
        newer = review.parts_since(control, head)?;
    }
    let is_partial = newer.is_some();
    let work = work::render(
        context,
        review,
        &newer.unwrap_or_else(|| review.parts(control)),
    )?;
    let shown = shown_digest(control, review);
    Ok(html! {
        @if is_partial {
            div.notice {
                p { "Only what has changed since your last look is shown." }
                a.button href={ "/inbox?task=" (id) "&all=true" } { "Show all" }
            }
        }
        (work.markup)
        div.choices {
            // What was too large to show must not count as read.
            @if work.is_whole {
                (choice_button(id, Choice::Take, &shown))
                (send_back_form(id, &shown))
            }
            (choice_button(id, Choice::Skip, &shown))
        }
    })
}

fn choice_button(id: &TaskId, choice: Choice, shown: &str) -> Markup {
    let is_take = choice == Choice::Take;
    let (label, key) = if is_take {
        ("Take", "t")
    } else {
        ("Skip", "s")
    };
    html! {
        form.inline method="post" data-post={ "/inbox/" (id) } data-then="/inbox"
            data-fields=(json!({"choice": choice, "shown": shown})) data-needs-no-comments[is_take]
        {
            button.primary[is_take] aria-keyshortcuts=(key) { (label) kbd.keys aria-hidden="true" { (key) } }
            (form_status())
        }
    }
}

fn send_back_form(id: &TaskId, shown: &str) -> Markup {
    html! {
        details #revise {
            summary.button aria-keyshortcuts="b" { "Send back" kbd.keys aria-hidden="true" { "b" } }
            form.fields.card method="post" data-post={ "/inbox/" (id) } data-then="/inbox"
                data-fields=(json!({"choice": Choice::SendBack, "shown": shown})) data-comments=(id)
            {
                div.drafted {}
                label { "What should change?" textarea name="text" rows="3" {} }
                p.actions { button.primary { "Send it back" } }
                (form_status())
            }
        }
    }
}
