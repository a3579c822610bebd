use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::Result;
use jiff::ToSpan;
use serde_json::{Value, json};

use super::terminal::{BOLD, DIM, YELLOW, paint, say};
use super::{Place, json};
use crate::documents::money::Usd;
use crate::store::meter::Usage;
use crate::{clock, text};

/// Report tokens and cost, by agent, task, day and model
#[derive(clap::Args)]
pub struct Args {
    /// How many days to cover, today included
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(i32).range(1..=36_500))]
    days: i32,
    /// Only this table
    #[arg(long, value_parser = GROUPS)]
    by: Option<String>,
    #[arg(long, help = "Print JSON")]
    json: bool,
}

const GROUPS: [&str; 4] = ["agent", "task", "day", "model"];

pub fn run(place: &Place, args: Args) -> Result<ExitCode> {
    let (control, board) = place.board()?;
    let zone = &board.trunk.approved.config.timezone;
    let first_day = zone.at(clock::now()).date().checked_sub((args.days - 1).days())?;
    let mut tables: [BTreeMap<String, Usage>; 4] = Default::default();
    for (task, agent, (at, model), usage) in control.spend.lock().all() {
        let day = zone.at(*at).date();
        if day >= first_day && usage.requests > 0 {
            for (table, name) in tables.iter_mut().zip([agent, &**task, &day.to_string(), model]) {
                *table.entry(name.into()).or_default() += *usage;
            }
        }
    }
    let total: Usage = tables[0].values().copied().sum();
    let wanted =
        GROUPS.iter().zip(&tables).filter(|(group, _)| args.by.as_ref().is_none_or(|by| by == *group));

    if args.json {
        let mut report = json!({"version": json::VERSION, "since": first_day, "total": as_json(total)});
        for (group, table) in wanted {
            let rows = table.iter().map(|(name, usage)| json::merge(json!({*group: name}), as_json(*usage)));
            report[format!("{group}s")] = rows.collect();
        }
        json::print(&report);
    } else if total.requests == 0 {
        say!("No model has been called since {first_day}.");
    } else {
        say!("Since {first_day}: {}", paint(BOLD, total.describe()));
        let width =
            tables.iter().flat_map(BTreeMap::keys).map(|name| name.chars().count()).max().unwrap_or(0);
        wanted.for_each(|(group, table)| print_table(group, table, width));
        print_caveats(&tables[3], total);
    }
    Ok(ExitCode::SUCCESS)
}

fn print_table(group: &str, table: &BTreeMap<String, Usage>, width: usize) {
    let columns = |cells: [String; 5]| cells.map(|cell| format!(" {cell:>9}")).concat();
    let titles = columns(["calls", "input", "cached", "output", "reasoning"].map(String::from));
    say!(
        "\n{}{}",
        paint(BOLD, format!("{:width$}  ", format!("By {group}"))),
        paint(DIM, format!("{titles}  cost"))
    );
    let mut rows: Vec<_> = table.iter().collect();
    rows.sort_by_key(|(_, usage)| (group != "day").then(|| std::cmp::Reverse(usage.counted())));
    for (name, usage) in rows {
        let tokens = usage.tokens;
        let input = tokens.input.saturating_add(tokens.cache_write).saturating_add(tokens.cache_write_1h);
        let counts = [usage.requests, input, tokens.cached_input, tokens.output, tokens.reasoning];
        say!("  {:width$}{}  {}", text::line(name), columns(counts.map(amount)), usage.describe());
    }
}

fn print_caveats(models: &BTreeMap<String, Usage>, total: Usage) {
    let unpriced =
        text::some_of(models.iter().filter(|(_, usage)| usage.unpriced > 0).map(|(model, _)| &**model));
    let caveats = [
        (
            total.unpriced > 0,
            format!("No price is known for {unpriced}: add one under `prices` in the config."),
        ),
        (
            total.unreported > 0,
            "An unmetered call is one whose reply ended without saying what it had used.".into(),
        ),
        (
            total.assumed_usd > Usd::ZERO,
            format!("Budgets count those calls as {}, which is a guess.", total.assumed_usd),
        ),
    ];
    for (index, (_, caveat)) in caveats.iter().filter(|(applies, _)| *applies).enumerate() {
        say!("{}{}", if index == 0 { "\n" } else { "" }, paint(YELLOW, caveat));
    }
}

fn amount(count: u64) -> String {
    match count {
        ..10_000 => count.to_string(),
        10_000..1_000_000 => format!("{:.1}k", count as f64 / 1e3),
        _ => format!("{:.2}M", count as f64 / 1e6),
    }
}

fn as_json(usage: Usage) -> Value {
    json!({
        "requests": usage.requests,
        "tokens": usage.tokens,
        "cost_usd": usage.cost(),
        "unpriced_requests": usage.unpriced,
        "unmetered_requests": usage.unreported,
        "subscription_runs": usage.subscription,
        "assumed_usd": usage.assumed_usd,
    })
}
