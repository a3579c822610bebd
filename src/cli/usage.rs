use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::Result;

use super::terminal::{BOLD, DIM, YELLOW, paint, say};
use super::{GlobalArgs, json};
use crate::app::report::Tables;
use crate::base::{clock, text};
use crate::model::money::Usd;
use crate::model::spend::Usage;

/// Report tokens and cost, by agent, task, day and model
#[derive(clap::Args)]
pub struct Args {
    /// How many days to cover, today included
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u16).range(1..=36_500))]
    days: u16,
    /// Only this table
    #[arg(long, value_parser = Tables::GROUPS)]
    by: Option<String>,
    #[arg(long, help = "Print JSON")]
    json: bool,
}

pub fn run(place: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let (control, board) = place.board()?;
    let tables = Tables::of(&control, &board, args.days, clock::now())?;
    let (first_day, total) = (tables.since, tables.total);
    if args.json {
        json::print(&tables.report(args.by.as_deref()));
    } else if total.requests == 0 {
        say!("No model has been called since {first_day}.");
    } else {
        say!("Since {first_day}: {}", paint(BOLD, total.describe()));
        let width = tables
            .groups
            .iter()
            .flat_map(BTreeMap::keys)
            .map(|name| name.chars().count())
            .max()
            .unwrap_or(0);
        tables
            .by(args.by.as_deref())
            .for_each(|(group, table)| print_table(group, table, width));
        print_caveats(&tables.groups[3], total);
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
        let input = tokens
            .input
            .saturating_add(tokens.cache_write)
            .saturating_add(tokens.cache_write_1h);
        let counts = [
            usage.requests,
            input,
            tokens.cached_input,
            tokens.output,
            tokens.reasoning,
        ];
        say!(
            "  {:width$}{}  {}",
            text::line(name),
            columns(counts.map(text::amount)),
            usage.describe()
        );
    }
}

fn print_caveats(models: &BTreeMap<String, Usage>, total: Usage) {
    let unpriced = text::some_of(
        models
            .iter()
            .filter(|(_, usage)| usage.unpriced > 0)
            .map(|(model, _)| &**model),
    );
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
            format!(
                "Budgets count those calls as {}, which is a guess.",
                total.assumed_usd
            ),
        ),
    ];
    for (index, (_, caveat)) in caveats.iter().filter(|(applies, _)| *applies).enumerate() {
        say!(
            "{}{}",
            if index == 0 { "\n" } else { "" },
            paint(YELLOW, caveat)
        );
    }
}
