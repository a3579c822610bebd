//! The board, with what needs the operator first.

mod proposals;
mod task_lists;

use anyhow::Result;
use maud::{Markup, html};

use self::task_lists::{Filter, TaskList};
use super::components::{action_button, blocks_its_target, sentence, spent};
use super::{Page, Tab, agents};
use crate::app::board::outline::Section;
use crate::base::text;
use crate::model::pause::Pause;
use crate::web::context::RequestContext;

const MAX_BLOCKED_NOTICES: usize = 5;

pub fn page(context: &RequestContext, filter: Filter) -> Result<Page> {
    let board = &context.board;
    let lists = TaskList::all(board, &filter)?;
    let has_no_tasks = board.listed().next().is_none() && board.archive.listed_count() == 0;
    let content = html! {
        div.heading {
            h1 { "Board" }
            form.find role="search" {
                input type="search" name="find" value=(filter.find) placeholder="Find a task"
                    aria-label="Find a task";
            }
            @if context.caller.is_operator() { a.button.primary href="/new" { "New task" } }
        }
        div.live #notices {
            (trunk_notice(context))
            (blocked_target_notices(context))
            (pause_notice(context)?)
        }
        div.live #tasks {
            @if has_no_tasks {
                (welcome(context))
            } @else if lists.is_empty() {
                div.empty { h2 { "No task matches" } a.button href="/" { "Show all" } }
            } @else if filter.shows_everything() {
                (totals(context))
            }
            @for list in &lists { (list.render(context, &filter)) }
        }
        div.live #proposals {
            @if filter.shows_everything() { (proposals::section(context)) }
        }
    };
    Ok(Page::new(context, Tab::Board, "Board", content))
}

fn trunk_notice(context: &RequestContext) -> Markup {
    html! {
        @if let Some(reason) = context.board.trunk.reason() {
            div.notice {
                p { (sentence(&reason.without_commands())) }
                a.button href="/review" { "Review" }
            }
        }
    }
}

fn blocked_target_notices(context: &RequestContext) -> Markup {
    let executions = context.board.executions.iter();
    let blocking = executions.filter(|execution| blocks_its_target(execution));
    html! {
        @for execution in blocking.take(MAX_BLOCKED_NOTICES) {
            div.notice.bad {
                p {
                    code { (text::short(&execution.entry.line, 120)) }
                    " has not succeeded, and holds its target."
                }
                a.button href={ "/production/" (execution.id()) } { "Open" }
            }
        }
    }
}

fn pause_notice(context: &RequestContext) -> Result<Markup> {
    let pauses = context.database()?.pauses()?;
    let is_paused = pauses.get(Pause::ALL).is_some_and(|pause| pause.paused);
    Ok(html! {
        @if is_paused {
            div.notice {
                p { "New runs are paused." }
                @if context.caller.is_operator() { (action_button("Resume", "/api/v1/resume")) }
            }
        }
    })
}

fn welcome(context: &RequestContext) -> Markup {
    html! {
        div.empty {
            h2 { "No tasks yet" }
            p {
                "Say what you want done. An agent works on it in a container with no network or "
                "keys, and brings back a branch for you to review."
            }
            @if context.caller.is_operator() {
                p.actions {
                    a.button.primary href="/new" { "Add the first task" }
                    a.button href="/chat" { "Try a small job in chat" }
                }
            }
        }
    }
}

fn totals(context: &RequestContext) -> Markup {
    let count = |section: Section| {
        let tasks = context.board.listed();
        tasks.filter(|task| task.section() == section).count()
    };
    let today = context.config().timezone.day(context.now);
    let usage_today = agents::usage_during(context, None, today);
    html! {
        dl.figures {
            div { dt { "Need you" } dd { (count(Section::NeedsYou)) } }
            div { dt { "Under way" } dd { (count(Section::UnderWay)) } }
            div { dt { "To come" } dd { (count(Section::Next) + count(Section::Waiting)) } }
            div { dt { "Spent today" } dd { (spent(usage_today)) } }
        }
    }
}
