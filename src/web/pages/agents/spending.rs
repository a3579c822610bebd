//! Recent spending: a chart by day and agent, and the dearest models and tasks.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use jiff::ToSpan;
use jiff::civil::Date;
use maud::{Markup, html};

use super::budgets;
use crate::app::report::Tables;
use crate::base::text;
use crate::model::money::Usd;
use crate::model::names::Name;
use crate::model::spend::Usage;
use crate::web::context::RequestContext;
use crate::web::pages::components::{folded, spent};

const DAYS: u16 = 30;
const MAX_TABLE_ROWS: usize = 8;
/// The style sheet has this many colours for agents.
const COLOURS: usize = 6;

// These are in the chart's own units. The style sheet stretches it to fit.
const CHART_HEIGHT: f64 = 100.0;
const COLUMN_WIDTH: usize = 10;
const BAR_MARGIN: usize = 1;
const BAR_WIDTH: usize = COLUMN_WIDTH - 2 * BAR_MARGIN;

pub fn section(context: &RequestContext) -> Result<Markup> {
    let tables = Tables::of(&context.control, &context.board, DAYS, context.now)?;
    let total = tables.total;
    Ok(html! {
        section.card.live #spend {
            h2 { "Spend in the last " (DAYS) " days " span.muted { (total.describe()) } }
            (budgets::meters(context, None))
            @if total.assumed_usd > Usd::ZERO {
                p.muted {
                    "Budgets and the chart count the unpriced and unmetered calls as "
                    (total.assumed_usd) ", which is a guess."
                }
            }
            @if total.requests == 0 {
                p.muted {
                    "No model has been called yet. "
                    "Each call is metered, and shows here by day, agent and model."
                }
            } @else {
                (chart(&tables))
                div.pair {
                    div { (dearest("model", &tables.by_model, |name| html! { (text::line(name)) })) }
                    div { (dearest("task", &tables.by_task, spender_link)) }
                }
            }
        }
    })
}

/// Shows what budgets count, as a column for each day.
fn chart(tables: &Tables) -> Markup {
    let dearest_day = tables.by_day.values().max_by_key(|usage| usage.counted());
    let peak = dearest_day.copied().unwrap_or_default();
    let days = tables.since.series(1.day()).take(usize::from(DAYS));
    let width = usize::from(DAYS) * COLUMN_WIDTH;
    html! {
        figure.chart {
            span.muted { (spent(peak)) }
            svg viewBox={ "0 0 " (width) " " (CHART_HEIGHT.to_string()) } preserveAspectRatio="none"
                role="img" aria-label={ "Spend by day, at most " (spent(peak)) }
            {
                @for (position, day) in days.enumerate() {
                    (column(tables, position, day, peak.counted()))
                }
            }
            p.axis.muted { span { (tables.since.strftime("%-d %b")) } span { "Today" } }
            figcaption {
                @for (index, (agent, usage)) in tables.by_agent.iter().enumerate() {
                    span {
                        i class=(colour_class(index)) {}
                        (agent) " " span.muted { (usage.describe()) }
                    }
                }
            }
        }
    }
}

/// Stacks a bar for each agent that spent anything that day. `peak` is the chart's full height.
fn column(tables: &Tables, position: usize, day: Date, peak: Usd) -> Markup {
    let left = position * COLUMN_WIDTH + BAR_MARGIN;
    let mut top = CHART_HEIGHT;
    let mut bars = Vec::new();
    for (index, agent) in tables.by_agent.keys().enumerate() {
        let usage = tables.by_day_and_agent.get(&(day, agent.clone()));
        let usage = usage.copied().unwrap_or_default();
        if usage.counted() == Usd::ZERO {
            continue;
        }
        let height = CHART_HEIGHT * usage.counted().dollars() / peak.dollars();
        top -= height;
        bars.push(html! {
            rect class=(colour_class(index)) x=(left) y=(format!("{top:.2}"))
                width=(BAR_WIDTH) height=(format!("{height:.2}"))
            {
                title { (day) ", " (agent) ": " (spent(usage)) }
            }
        });
    }
    html! { @for bar in bars { (bar) } }
}

fn colour_class(agent_index: usize) -> String {
    format!("c{}", agent_index % COLOURS)
}

fn dearest(
    group: &str,
    usage_by_name: &BTreeMap<String, Usage>,
    show_name: impl Fn(&str) -> Markup,
) -> Markup {
    let mut usages: Vec<(&String, &Usage)> = usage_by_name.iter().collect();
    usages.sort_by_key(|(_name, usage)| Reverse(usage.counted()));
    let row = |(name, usage): (&String, &Usage)| {
        html! {
            tr {
                td { (show_name(name)) }
                td { (usage.requests) }
                td { (text::amount(usage.tokens.output)) }
                td { (usage.describe()) }
            }
        }
    };
    let rows: Vec<Markup> = usages.into_iter().map(row).collect();
    let table = |rows| {
        html! {
            table {
                thead { tr { th { "By " (group) } th { "Calls" } th { "Tokens out" } th { "Cost" } } }
                tbody { (rows) }
            }
        }
    };
    folded(&format!("more-by-{group}"), &rows, MAX_TABLE_ROWS, table)
}

fn spender_link(id: &str) -> Markup {
    match id.strip_prefix("chat.") {
        Some(session) if session.parse::<Name>().is_ok() => {
            html! { a href={ "/chat?session=" (session) } { (id) } }
        }
        Some(_) => html! { (text::line(id)) },
        None => html! { a href={ "/tasks/" (id) } { (text::line(id)) } },
    }
}
