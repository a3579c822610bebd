//! The board, with what needs the operator first, and the form for a new task.

use std::ops::Range;

use maud::{Markup, html};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Page, parts};
use crate::app::board::finished_list::matches_search;
use crate::app::board::outline::Section;
use crate::base::text;
use crate::model::pause::Pause;
use crate::model::task_status::{State, TaskStatus};
use crate::web::call::RequestContext;
use crate::web::route::{Nothing, Outcome};

const IN_A_SECTION: usize = 20;
const FINISHED: usize = 5;
const ON_A_PAGE: usize = 100;

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Filter {
    /// Words of an id or a title.
    find: String,
    section: Option<Section>,
    page: u16,
}

pub fn all(call: &RequestContext, filter: Filter) -> Outcome<Page> {
    let search = filter.find.trim().to_lowercase();
    let cards = call.board.in_order();
    let lists = lists(call, &cards, &filter, &search)?;
    let has_no_tasks =
        call.board.listed().next().is_none() && call.board.archive.listed_count() == 0;
    let is_whole = filter.section.is_none() && search.is_empty();
    let content = html! {
        div.heading {
            h1 { "Board" }
            form.find role="search" { input type="search" name="find" value=(filter.find) placeholder="Find a task" aria-label="Find a task"; }
            @if call.may_act() { a.button.primary href="/new" { "New task" } }
        }
        div.live #notices { (notices(call)?) }
        div.live #tasks {
            @if has_no_tasks {
                div.empty {
                    h2 { "No tasks yet" }
                    p { "Say what you want done. An agent works on it in a container with no network or keys, and brings back a branch for you to review." }
                    @if call.may_act() { p.actions { a.button.primary href="/new" { "Add the first task" } a.button href="/chat" { "Try a small job in chat" } } }
                }
            } @else if lists.is_empty() {
                div.empty { h2 { "No task matches" } a.button href="/" { "Show all" } }
            } @else if is_whole {
                (figures(call, &cards))
            }
            @for list in &lists { (section(call, list, &filter)) }
        }
        div.live #proposals { @if is_whole { (proposals(call)) } }
    };
    Ok(Page::new(Some(call), "Board", "Board", content))
}

pub fn new_task(call: &RequestContext, _: Nothing) -> Outcome<Page> {
    let content = html! {
        div.heading { h1 { "New task" } }
        form.card.fields.narrow method="post" data-post="/api/v1/tasks" data-then="/tasks/{id}" {
            label { "What to do, in a line" input name="title" required autofocus placeholder="Add a disk alert and reload Prometheus"; }
            label { "Details" textarea name="details" rows="7" placeholder="What done looks like, and anything that the agent cannot find in the repo" {} }
            div.pair {
                label { "Agent" select name="agent" {
                    option value="" { "Whoever fits" }
                    @for name in call.config().agents.keys() { option { (name) } }
                } }
                label { "Priority" select name="priority" {
                    @for (value, word) in [("urgent", "Urgent"), ("high", "High"), ("", "Medium"), ("low", "Low")] {
                        option value=(value) selected[value.is_empty()] { (word) }
                    }
                } }
            }
            label.tick { input type="checkbox" name="question"; "It is a question: I want an answer, not a branch" }
            details {
                summary { "Budget, order and schedule" }
                div.pair {
                    label { "Budget, in US dollars" input name="budget" inputmode="decimal" placeholder="5"; }
                    label { "Labels" input name="labels" data-kind="list" placeholder="docs, monitoring"; }
                    label { "After these tasks" input name="after" data-kind="list" autocapitalize="off"; }
                    label { "Repeat" input name="schedule" placeholder="daily, or a cron line" autocapitalize="off"; }
                }
            }
            p.actions { button.primary { "Commit the task" } a.button href="/" { "Back" } }
            (parts::verdict())
        }
    };
    Ok(Page::new(Some(call), "Board", "New task", content))
}

fn notices(call: &RequestContext) -> Outcome<Markup> {
    let trunk = &call.board.trunk;
    let is_paused = call
        .database()?
        .pauses()?
        .get(Pause::ALL)
        .is_some_and(|pause| pause.paused);
    Ok(html! {
        @if let Some(reason) = trunk.reason() {
            div.notice {
                p { (parts::sentence(&reason.without_commands())) }
                a.button href="/review" { "Review" }
            }
        }
        @for execution in call.board.executions.iter().filter(|execution| parts::is_blocking(execution)).take(FINISHED) {
            div.notice.bad {
                p { code { (text::short(&execution.entry.line, 120)) } " has not succeeded, and holds its target." }
                a.button href={ "/production/" (execution.id()) } { "Open" }
            }
        }
        @if is_paused {
            div.notice { p { "New runs are paused." } @if call.may_act() { (parts::button("Resume", "/api/v1/resume")) } }
        }
    })
}

fn figures(call: &RequestContext, cards: &[&TaskStatus]) -> Markup {
    let count = |section| {
        cards
            .iter()
            .filter(|card| card.section() == section)
            .count()
    };
    let spent = parts::spent(super::agents::usage_in(
        call,
        None,
        call.config().timezone.day(call.now),
    ));
    html! {
        dl.figures {
            div { dt { "Need you" } dd { (count(Section::NeedsYou)) } }
            div { dt { "Under way" } dd { (count(Section::UnderWay)) } }
            div { dt { "To come" } dd { (count(Section::Next) + count(Section::Waiting)) } }
            div { dt { "Spent today" } dd { (spent) } }
        }
    }
}

/// One page of one section.
struct TaskList<'a> {
    section: Section,
    tasks: Vec<&'a TaskStatus>,
    /// How many there are on all pages together.
    total: usize,
}

impl Filter {
    /// Which of a section's tasks are on the page.
    fn range(&self, section: Section) -> Range<usize> {
        let size = match (self.section, section) {
            (Some(_), _) => ON_A_PAGE,
            (None, Section::Finished) if self.find.is_empty() => FINISHED,
            _ => IN_A_SECTION,
        };
        let start = usize::from(self.page) * size;
        start..start + size
    }

    fn shows(&self, section: Section) -> bool {
        self.section.is_none_or(|wanted| wanted == section)
    }
}

/// The sections that have any task which matches.
fn lists<'a>(
    call: &'a RequestContext,
    open: &[&'a TaskStatus],
    filter: &Filter,
    search: &str,
) -> anyhow::Result<Vec<TaskList<'a>>> {
    let mut matching = open.to_vec();
    matching.retain(|task| {
        filter.shows(task.section()) && matches_search(&task.facts.id, task.facts.title(), search)
    });
    let mut lists = Vec::new();
    for group in matching.chunk_by(|one, other| one.section() == other.section()) {
        let section = group[0].section();
        let range = filter.range(section);
        lists.push(TaskList {
            section,
            tasks: group
                .iter()
                .copied()
                .take(range.end)
                .skip(range.start)
                .collect(),
            total: group.len(),
        });
    }
    if filter.shows(Section::Finished) {
        let page = call
            .board
            .finished(search, filter.range(Section::Finished))?;
        if page.total > 0 {
            lists.push(TaskList {
                section: Section::Finished,
                tasks: page.tasks,
                total: page.total,
            });
        }
    }
    Ok(lists)
}

fn section(call: &RequestContext, list: &TaskList<'_>, filter: &Filter) -> Markup {
    let section = list.section;
    let page = usize::from(filter.page);
    let size = filter.range(section).len();
    let address = |page| {
        parts::link(
            "/",
            &Filter {
                section: Some(section),
                page: page as u16,
                ..filter.clone()
            },
        )
    };
    html! {
        section {
            h2 { (section.title()) " " span.count { (list.total) } }
            ul.rows { @for card in &list.tasks { (row(call, card)) } }
            @if filter.section.is_some() {
                (parts::pages(page, list.total <= (page + 1) * size, address))
            } @else if list.total > size {
                p.more { a href=(address(0)) { "Show all " (list.total) } }
            }
        }
    }
}

fn row(call: &RequestContext, card: &TaskStatus) -> Markup {
    let (id, ago) = (
        &card.facts.id,
        if card.state == State::Running {
            ""
        } else {
            " ago"
        },
    );
    let facts = [
        card.agent.as_ref().map(ToString::to_string),
        Some(call.control.usage_of_task(&card.facts).describe()),
        card.size(),
        card.last_news().map(|at| text::roughly(at, call.now) + ago),
    ];
    html! {
        li.row {
            (parts::pill(card.state.word()))
            div {
                a.title href={ "/tasks/" (id) } { (text::short(card.facts.title(), 120)) }
                p.muted { (parts::facts(facts)) }
                @if let Some(reason) = parts::reason(card) { p { (parts::sentence(&text::short(&reason, 240))) } }
            }
            @match card.state {
                State::Review => a.button href={ "/review?task=" (id) } { "Review" },
                State::Asking if call.may_act() => a.button href={ "/tasks/" (id) } { "Answer" },
                _ => {}
            }
        }
    }
}

fn proposals(call: &RequestContext) -> Markup {
    let proposals = call.board.proposals();
    html! {
        @if !proposals.is_empty() {
            section {
                h2 { "Proposed by agents " span.count { (proposals.len()) } }
                ul.rows {
                    @for (card, proposed) in proposals.iter().take(FINISHED) {
                        li.row {
                            (parts::pill("proposed"))
                            div {
                                strong { (text::line(&proposed.title)) }
                                p.muted { "from " a href={ "/tasks/" (card.facts.id) } { (card.facts.id) } }
                                (parts::prose(&proposed.description))
                                @if call.may_act() {
                                    div.actions {
                                        @let seen = serde_json::json!({"seen": card.seen_proposal(proposed)});
                                        (parts::button_with("Accept", &format!("/api/v1/proposals/{}/accept", proposed.id), &seen))
                                        (parts::button_with("Decline", &format!("/api/v1/proposals/{}/decline", proposed.id), &seen))
                                    }
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}
