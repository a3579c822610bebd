//! Each agent: what it is doing, what holds it, what it spends, and its intake folder.

use jiff::civil::Date;
use jiff::{Timestamp, ToSpan};
use maud::{Markup, html};

use super::{Page, parts};
use crate::app::report::Tables;
use crate::base::text;
use crate::model::money::Usd;
use crate::model::names::Name;
use crate::model::records::Holds;
use crate::model::spend::Usage;
use crate::model::task_status::TaskStatus;
use crate::web::call::RequestContext;
use crate::web::files;
use crate::web::route::{Nothing, Outcome};

const DAYS: u16 = 30;
/// The style sheet has this many colours.
const COLOURS: usize = 6;

pub fn all(call: &RequestContext, _: Nothing) -> Outcome<Page> {
    let (config, holds) = (
        call.config(),
        Holds {
            pauses: call.database()?.pauses()?,
            ..Holds::default()
        },
    );
    let tables = Tables::of(&call.control, &call.board, DAYS, call.now)?;
    let is_paused = |name: &Name| holds.pause(name).is_some_and(|pause| pause.paused);
    let content = html! {
        div.heading.live #switch {
            h1 { "Agents" }
            @if call.may_act() {
                @if config.agents.keys().all(is_paused) { (parts::button("Resume all", "/api/v1/resume")) } @else { (parts::button("Pause all", "/api/v1/pause")) }
            }
        }
        div.cards { @for name in config.agents.keys() { (agent(call, name, is_paused(name))) } }
        section.card.live #spend {
            h2 { "Spend in the last " (DAYS) " days " span.muted { (tables.total.describe()) } }
            (budgets(call, None))
            @if tables.total.assumed_usd > Usd::ZERO {
                p.muted { "Budgets and the chart count the unpriced and unmetered calls as " (tables.total.assumed_usd) ", which is a guess." }
            }
            @if tables.total.requests == 0 {
                p.muted { "No model has been called yet. Each call is metered, and shows here by day, agent and model." }
            } @else {
                (chart(&tables))
                div.pair { @for group in ["model", "task"] { (table(&tables, group)) } }
            }
        }
    };
    Ok(Page::new(Some(call), "Agents", "Agents", content))
}

fn agent(call: &RequestContext, name: &Name, is_paused: bool) -> Markup {
    let (agent, standing) = (&call.config().agents[name].value, &call.board.agents[name]);
    let is_theirs = |card: &&TaskStatus| {
        card.facts
            .in_progress()
            .is_some_and(|run| run.agent == *name)
    };
    let working: Vec<&TaskStatus> = call.board.tasks.iter().filter(is_theirs).collect();
    let state = if !working.is_empty() {
        "working"
    } else {
        standing.hold.as_ref().map_or("free", |_| "held")
    };
    let runs = text::count(standing.runs_today as usize, "run") + " today";
    let window = standing.hold.as_ref().and_then(|hold| hold.until());
    html! {
        section.card {
            div.live #(format!("agent-{name}")) {
                div.heading {
                    h2 { (name) " " (parts::pill(state)) }
                    @if call.may_act() {
                        @let (label, verb) = if is_paused { ("Resume", "resume") } else { ("Pause", "pause") };
                        form.inline method="post" data-post={ "/api/v1/" (verb) } { input type="hidden" name="agent" value=(name); button { (label) } (parts::verdict()) }
                    }
                }
                p.muted { (parts::facts([Some(agent.kind.to_string()), agent.model.clone(), Some(runs)])) }
                @for card in working { p { "On " a href={ "/tasks/" (card.facts.id) } { (text::short(card.facts.title(), 80)) } } }
                @if let Some(hold) = &standing.hold { p { (parts::sentence(&hold.to_string())) } }
                @if let Some(until) = window { p { strong { "Back in " (text::roughly(call.now, until)) } ", at " (parts::time(until)) } }
                (budgets(call, Some(name)))
            }
            @if agent.mounts.intake.is_some() { (intake(call, name)) }
        }
    }
}

/// Of one agent, or of all.
fn budgets(call: &RequestContext, agent: Option<&Name>) -> Markup {
    let (config, zone) = (call.config(), &call.config().timezone);
    let budget = agent.map_or(config.budget, |name| config.agents[name].value.budget);
    html! {
        @for (when, period, limit) in [("Today", zone.day(call.now), budget.day), ("This month", zone.month(call.now), budget.month)] {
            @let usage = usage_in(call, agent, period);
            @let counted = usage.counted();
            @if let Some(limit) = limit {
                label.budget { (when) span { (parts::spent(usage)) " of " (limit) } progress.spent[counted >= limit] max=(limit.dollars()) value=(counted.dollars()) {} }
            } @else if counted > Usd::ZERO {
                p.budget { (when) span { (parts::spent(usage)) } }
            }
        }
    }
}

/// Of one agent or of all, from the first time until the second.
pub(super) fn usage_in(
    call: &RequestContext,
    agent: Option<&Name>,
    (from, until): (Timestamp, Timestamp),
) -> Usage {
    let mut sum = Usage::default();
    for (_, name, (at, _), usage) in call.control.spend.lock().all() {
        if agent.is_none_or(|agent| agent == name) && (from..until).contains(at) {
            sum += *usage;
        }
    }
    sum
}

fn intake(call: &RequestContext, name: &Name) -> Markup {
    html! {
        h3 { "Intake" }
        div.live #(format!("intake-{name}")) {
            @match files::intake(call, name) {
                Ok(folder) => ul.plain { @for path in folder.iter().flat_map(|folder| files::list(folder, 50)) { li { code { (text::line(&path)) } } } },
                Err(refused) => p { (parts::sentence(&refused.words().error)) },
            }
        }
        @if call.may_act() {
            form.fields method="post" data-flow="upload" data-post={ "/api/v1/agents/" (name) "/intake/" } data-limit=(files::MAX_UPLOAD) {
                label { "Files for " (name) " to read in /mnt/intake, up to " (files::MAX_UPLOAD >> 20) " MiB each" input type="file" multiple required; }
                p.actions { button { "Upload" } }
                (parts::verdict())
            }
        }
    }
}

/// A bar for each day, stacked by agent, of what budgets count.
fn chart(tables: &Tables) -> Markup {
    let spent = &tables.by_day_and_agent;
    let agents = &tables.by_agent;
    let by_day = &tables.by_day;
    let most = by_day
        .values()
        .copied()
        .max_by_key(|usage| usage.counted())
        .unwrap_or_default();
    let days: Vec<Date> = tables.since.series(1.day()).take(DAYS.into()).collect();
    let mut bars = Vec::new();
    for (column, day) in days.iter().enumerate() {
        let mut top = 100.0;
        for (index, (agent, usage)) in agents
            .keys()
            .map(|agent| (agent, spent.get(&(*day, agent.clone()))))
            .enumerate()
        {
            let Some(usage) = usage.filter(|usage| usage.counted() > Usd::ZERO) else {
                continue;
            };
            let height = 100.0 * usage.counted().dollars() / most.counted().dollars();
            top -= height;
            bars.push(html! {
                rect class={ "c" (index % COLOURS) } x=(column * 10 + 1) y=(format!("{top:.2}")) width="8" height=(format!("{height:.2}")) {
                    title { (day) ", " (agent) ": " (parts::spent(*usage)) }
                }
            });
        }
    }
    html! {
        figure.chart {
            span.muted { (parts::spent(most)) }
            svg viewBox={ "0 0 " (days.len() * 10) " 100" } preserveAspectRatio="none" role="img" aria-label={ "Spend by day, at most " (parts::spent(most)) } {
                @for bar in bars { (bar) }
            }
            p.axis.muted { span { (tables.since.strftime("%-d %b")) } span { "Today" } }
            figcaption { @for (index, (agent, usage)) in agents.iter().enumerate() {
                span { i class={ "c" (index % COLOURS) } {} (agent) " " span.muted { (usage.describe()) } }
            } }
        }
    }
}

/// The dearest few.
fn table(tables: &Tables, group: &str) -> Markup {
    let mut rows: Vec<_> = tables
        .by(Some(group))
        .flat_map(|(_, table)| table)
        .collect();
    rows.sort_by_key(|(_, usage)| std::cmp::Reverse(usage.counted()));
    html! {
        table {
            thead { tr { th { "By " (group) } th { "Calls" } th { "Tokens out" } th { "Cost" } } }
            tbody { @for (name, usage) in rows.into_iter().take(8) {
                tr { td { (text::line(name)) } td { (usage.requests) } td { (text::amount(usage.tokens.output)) } td { (usage.describe()) } }
            } }
        }
    }
}
