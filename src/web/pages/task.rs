//! One task: what can be done about it, its log, its handoff and its timeline.

use std::num::NonZeroUsize;

use maud::{Markup, html};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Page, markdown, parts};
use crate::app::report::Brief;
use crate::app::review::left_out::LeftBehind;
use crate::base::text;
use crate::model::records::{Cause, Outcome as Ending, Run};
use crate::model::spend::Usage;
use crate::model::task_status::{State, TaskStatus};
use crate::model::{self, layout};
use crate::web::api::OfRun;
use crate::web::call::RequestContext;
use crate::web::files;
use crate::web::route::Outcome;

const MAX_RUNS: usize = 30;

#[derive(Deserialize, JsonSchema)]
pub struct Which {
    id: String,
    /// Whose log to show. Default: the latest.
    run: Option<NonZeroUsize>,
    #[serde(default)]
    opinion: bool,
}

pub fn one(call: &RequestContext, which: Which) -> Outcome<Page> {
    let card = call.exact_card(&which.id)?;
    let (source, id) = (&card.facts, &card.facts.id);
    let mut runs: Vec<&Run> = source
        .record
        .iter()
        .flat_map(|record| record.all_runs())
        .collect();
    runs.sort_by_key(|run| std::cmp::Reverse(run.started_at));
    let is_chosen = |run: &&&Run| {
        (run.cause == Cause::Opinion) == which.opinion
            && which.run.is_none_or(|number| number.get() == run.number)
    };
    let facts = [
        Some(id.to_string()),
        card.agent.as_ref().map(ToString::to_string),
        Some(call.control.usage_of_task(&card.facts).describe()),
    ];
    let last = source.runs().last();
    let content = html! {
        div.live #summary {
            div.heading { h1 { (text::line(source.title())) } }
            @if source.path.is_none() { div.notice.bad { p { "It is gone: its file has been deleted. This is the record of its runs." } } }
            p.lead { (parts::pill(card.state.word())) " " span.muted { (parts::facts(facts)) } }
            @if let Some(reason) = parts::reason(card).filter(|_| card.state != State::Asking) { div.notice { p { (parts::sentence(&reason)) } } }
            @for warning in source.warnings() { div.notice { p { (parts::words(&warning)) } } }
        }
        div.live #actions { (actions(call, card)) }
        div.columns {
            div {
                div.live #words {
                    @if let Some((run, words)) = last.and_then(|run| Some((run, run.end.as_ref()?.summary.as_ref()?))) {
                        section.card { h2 { @if run.ended(Ending::Answered).is_some() { "The answer" } @else { (run.agent) " says" } } (markdown::render(words)) }
                    }
                }
                section.live #log {
                    @if let Some(run) = runs.iter().find(is_chosen) {
                        div.heading { h2 { "Log of " (run.name()) } a href={ "/api/v1/tasks/" (id) "/log?" (query(run)) } { "Download" } }
                        (parts::log(&format!("/api/v1/tasks/{id}/stream?{}", query(run))))
                    } @else {
                        div.empty { h2 { "No run yet" } p { "Its log appears here as soon as an agent starts." } }
                    }
                }
                div.live #documents {
                    @if let Some(handoff) = handoff(call, card)? { section.card { h2 { "Handoff" } (markdown::render(&handoff)) } }
                    @if let Ok(task) = &source.task {
                        section.card { h2 { "The task " span.muted { (text::line(&task.path)) } } (markdown::render(&task.body)) }
                    }
                }
            }
            section.live #timeline {
                h2 { "Timeline" }
                @let executions = call.board.executions_of(card);
                @if !executions.is_empty() { ul.rows { @for execution in executions.iter().rev().take(5) { (parts::execution(execution, call.now)) } } }
                ol.timeline {
                    @if let Some(landing) = &source.landing { li { strong { "Landed in " (landing.commit.short()) } p.muted { (parts::time(landing.at)) } } }
                    @for run in runs.iter().take(MAX_RUNS) { (event(call, card, run)) }
                    li {
                        strong { "Committed" }
                        @if let Some(routing) = card.routing.as_ref().filter(|_| runs.is_empty()) { p.muted { (parts::sentence(routing)) } }
                    }
                }
            }
        }
    };
    Ok(Page::new(Some(call), "Board", source.title(), content))
}

pub fn brief(call: &RequestContext, OfRun { id, run }: OfRun) -> Outcome<Page> {
    let card = call.exact_card(&id)?;
    let content = html! {
        div.heading { h1 { "The briefing" } a.button href={ "/tasks/" (card.facts.id) } { "Back to the task" } }
        (parts::code(&Brief::of(&call.control, &call.board, card, run)?.briefing))
    };
    Ok(Page::new(Some(call), "Board", "The briefing", content))
}

pub fn revise_form(card: &TaskStatus) -> Markup {
    let id = &card.facts.id;
    html! {
        details #revise open[!card.facts.conflicts.is_empty()] {
            summary { "Ask for changes" }
            form.fields method="post" data-post={ "/api/v1/tasks/" (id) "/revise" } data-then="/tasks/{id}" data-fields=(seen(card)) {
                label { "What should change?" textarea name="text" rows="4" required[card.facts.conflicts.is_empty()] {} }
                @if card.facts.work.is_some() {
                    label.tick { input type="checkbox" name="update" checked[!card.facts.conflicts.is_empty()]; "Merge trunk in first, and resolve any conflicts" }
                }
                p.actions { button { "Send it back" } }
                (parts::verdict())
            }
        }
    }
}

fn seen(card: &TaskStatus) -> Value {
    json!({"seen": card.seen()})
}

fn actions(call: &RequestContext, card: &TaskStatus) -> Markup {
    let (id, state) = (&card.facts.id, card.state);
    let (route, may_edit) = (
        |verb: &str| format!("/api/v1/tasks/{id}/{verb}"),
        call.may_act() && card.facts.task.is_ok(),
    );
    let is_early = state == State::Waiting
        && card
            .pending_run
            .as_ref()
            .is_some_and(|want| want.delay.is_some());
    html! {
        @if let Some(question) = card.open_question() {
            section.card.attention {
                h2 { "The agent asks " span.muted { "Question " (question.number) } }
                (markdown::render(question.text))
                @if may_edit {
                    form.fields method="post" data-post=(route("answer")) data-fields=(seen(card)) data-pinned {
                        label { "Your answer" textarea name="text" rows="3" required {} }
                        p.actions { button.primary { "Answer" } }
                        (parts::verdict())
                    }
                }
            }
        }
        div.actions {
            @if parts::has_work_to_read(card) {
                a.button.primary[state == State::Review] href={ "/review?task=" (id) } { @if state == State::Done { "See the work" } @else { "Review" } }
            }
            @if may_edit && (matches!(state, State::Failed | State::Cancelled | State::Review) || is_early) {
                (parts::button_with(if is_early { "Run now" } else { "Retry" }, &route("retry"), &seen(card)))
            }
            @if may_edit && !matches!(state, State::Cancelled | State::Done | State::Merged) { (parts::button_with("Cancel the task", &route("cancel"), &seen(card))) }
        }
        @if may_edit { (revise_form(card)) }
    }
}

fn event(call: &RequestContext, card: &TaskStatus, run: &Run) -> Markup {
    let (id, end) = (&card.facts.id, run.end.as_ref());
    let facts = [
        (run.cause != Cause::Request).then(|| run.cause.to_string()),
        end.map(|end| {
            format!(
                "took {}",
                text::roughly(
                    run.started_at,
                    end.at
                        .max(run.started_at + jiff::SignedDuration::from_secs(1))
                )
            )
        }),
        end.map(|end| end.usage.values().copied().sum::<Usage>().describe()),
    ];
    let has_output = end.is_some_and(|end| !end.output.is_empty());
    let output = if has_output {
        files::list(&call.control.output_of(id, run), 1000)
    } else {
        Vec::new()
    };
    html! {
        li {
            p { a.title href={ "/tasks/" (id) "?" (query(run)) } { (run.agent) ", " (run.name()) } " " (parts::pill(end.map_or("running", |end| end.outcome.word()))) }
            p.muted { (parts::time(run.started_at)) @if let facts = parts::facts(facts) && !facts.is_empty() { " · " (facts) } }
            @if let Some(end) = end {
                @if let Some(reason) = &end.reason { p { (parts::sentence(reason)) } }
                (parts::findings(&end.findings)) (parts::checks(&end.checks)) (parts::reach(&end.reach))
                @if let Some(fix) = &end.egress_fix { p { (parts::words(fix)) } }
            }
            @if let Some(left) = LeftBehind::of(run) { p { (left.title()) } (parts::left_behind(&left)) }
            @for path in output {
                p { "Output: " a href=(parts::link(&format!("/api/v1/tasks/{id}/output"), &[("run", &run.number.to_string()), ("path", &path)])) { (text::line(&path)) } }
            }
            details #(format!("receipt-{}", run.name().replace(' ', "-"))) {
                summary { "Briefed with " (text::count(run.receipt.len(), "document")) }
                ol.receipt { @for document in &run.receipt { li { (text::line(&document.path)) " " code { (document.blob.short()) } } } }
                @for grant in &run.grants { p.muted { "Granted " (text::line(grant)) } }
                @if let Some(routing) = &run.routing { p.muted { "Why this agent: " (parts::words(routing)) } }
                @if run.cause != Cause::Opinion { a href={ "/tasks/" (id) "/brief?run=" (run.number) } { "Read the whole briefing" } }
            }
        }
    }
}

fn query(run: &Run) -> String {
    format!(
        "run={}{}",
        run.number,
        if run.cause == Cause::Opinion {
            "&opinion=true"
        } else {
            ""
        }
    )
}

fn handoff(call: &RequestContext, card: &TaskStatus) -> Outcome<Option<String>> {
    let repo = &call.control.repo;
    let tree = card
        .facts
        .work
        .as_ref()
        .map_or(Ok(call.board.trunk.tree), |(_, head)| repo.tree_of(*head))?;
    let file = repo
        .entry(tree, &layout::handoff(&card.facts.id))?
        .filter(|entry| entry.is_regular());
    Ok(file
        .map(|file| repo.parse(file.id, model::decode))
        .transpose()?
        .map(|text| text.unwrap_or_else(|fault| fault.message)))
}
