//! The board, with what needs the operator first.

mod filter_form;
mod proposals;
mod task_lists;

use anyhow::Result;
use maud::{Markup, html};

use self::task_lists::{Filter, TaskList};
use super::components::{
    action_button, blocks_its_target, folded, needs_a_person, sentence, spent,
};
use super::{Page, Tab, agents, production};
use crate::app::board::Execution;
use crate::app::board::outline::Section;
use crate::base::text;
use crate::model::money::Usd;
use crate::model::names::Sha;
use crate::model::pause::Pause;
use crate::model::reasons::ReasonCode;
use crate::model::task_status::State;
use crate::web::context::RequestContext;

const MAX_BLOCKED_NOTICES: usize = 5;

pub fn page(context: &RequestContext, filter: Filter) -> Result<Page> {
    let task_filter = filter.of_tasks();
    let filtered = context.board.filtered(&task_filter)?;
    let lists = TaskList::all(filtered.as_ref().unwrap_or(&context.board), &filter)?;
    let content = html! {
        div.heading {
            h1 { "Board" }
            (filter_form::search(&filter))
            @if context.caller.is_operator() { a.button.primary href="/new" { "New task" } }
        }
        (filter_form::choices(context, &filter))
        div.live #notices {
            (approval_notice(context, filter.approved))
            (inbox_notice(context))
            (trunk_notice(context))
            (blocked_target_notices(context))
            (pause_notice(context)?)
            @for line in context.board.describe_ticket_holds() { p.notice { (sentence(&line)) } }
        }
        div.live #tasks {
            @if context.board.has_no_tasks() {
                (welcome(context))
            } @else if lists.is_empty() {
                div.empty { h2 { "No task matches" } a.button href="/" { "Show all" } }
            } @else if filter.shows_everything() && filtered.is_none() {
                (totals(context))
            }
            @for list in &lists { (list.render(context, &filter)) }
        }
        div.live #proposals {
            @if filter.shows_everything() { (proposals::section(context, &task_filter)) }
        }
    };
    Ok(Page::new(context, Tab::Board, "Board", content))
}

fn approval_notice(context: &RequestContext, approved: Option<Sha>) -> Markup {
    let approval = approved.and_then(|commit| context.control.chain.approval(commit));
    html! {
        @if let Some(approval) = approval && context.caller.is_operator() {
            p.notice.good role="status" { "Approved as " (approval.commit.short()) ". It runs nothing." }
        }
    }
}

fn inbox_notice(context: &RequestContext) -> Markup {
    let waiting = context.board.count_in(State::Review);
    html! {
        @if waiting > 1 && context.caller.is_operator() {
            div.notice.good {
                p { (waiting) " results wait. Go through them, and sign once." }
                a.button.primary href="/inbox" { "Open the inbox" }
            }
        }
    }
}

fn trunk_notice(context: &RequestContext) -> Markup {
    html! {
        (production::endorsement_notices(context))
        @if let Some(reason) = context.board.trunk.reason().filter(|reason| reason.code() != ReasonCode::AwaitsEndorsement) {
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
    let notice = |execution: &Execution| {
        html! {
            div.notice.bad {
                p {
                    code { (text::short(&execution.entry.line, 120)) }
                    " has not succeeded, and holds its target."
                }
                a.button href={ "/production/" (execution.id()) } { "Open" }
            }
        }
    };
    let notices: Vec<Markup> = blocking.map(notice).collect();
    folded("more-blocked", &notices, MAX_BLOCKED_NOTICES, |notices| {
        notices
    })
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
    let spent_today = match context.board.client_budgets().next() {
        Some((_, used)) if context.is_limited() => used.today.to_string(),
        None if context.is_limited() => Usd::ZERO.to_string(),
        _ => {
            let today = context.config().timezone.day(context.now);
            spent(agents::usage_during(context, None, today))
        }
    };
    html! {
        dl.figures {
            div { dt { (needs_a_person(context)) } dd { (count(Section::NeedsYou)) } }
            div { dt { "Under way" } dd { (count(Section::UnderWay)) } }
            div { dt { "To come" } dd { (count(Section::Next) + count(Section::Waiting)) } }
            @if context.board.shows_costs() { div { dt { "Spent today" } dd { (spent_today) } } }
        }
    }
}
