mod csv;

use std::cmp::Reverse;
use std::process::ExitCode;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::civil::Date;
use strum::VariantArray;

use super::terminal::{self, BOLD, DIM, YELLOW, paint, say};
use super::{GlobalArgs, json};
use crate::app::clients::require_known_client;
use crate::app::report::{Tables, UsageGroup};
use crate::app::usage::UsageQuery;
use crate::base::{clock, text};
use crate::model::calendar::{Days, Month};
use crate::model::money::Usd;
use crate::model::names::Name;
use crate::model::spend::Usage;

/// Report tokens and cost, by client, project, agent, task, day and model
///
/// Every table adds up to the total. A task with several labels counts once, in a row that names
/// them all.
#[derive(clap::Args)]
pub struct Args {
    /// How many days to cover, today included
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u16).range(1..=36_500))]
    days: u16,
    /// Cover a month of the config's time zone instead. With no value, it is this month
    #[arg(long, value_name = "YYYY-MM", conflicts_with = "days")]
    month: Option<Option<Month>>,
    /// Only this table
    #[arg(long, value_parser = group_parser())]
    by: Option<UsageGroup>,
    /// Only what was run for this client
    #[arg(long, value_name = "NAME")]
    client: Option<Name>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print CSV for a spreadsheet. Without --by, it has a column for each way to add up
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

const COLUMNS: [&str; 5] = ["calls", "input", "cached", "output", "reasoning"];

fn group_parser() -> impl TypedValueParser<Value = UsageGroup> {
    let words = UsageGroup::VARIANTS.iter().map(|group| group.word());
    PossibleValuesParser::new(words).try_map(|word| word.parse::<UsageGroup>())
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let (control, board) = global.board_to_show()?;
    let today = board.trunk.approved.config.timezone.at(clock::now()).date();
    let month = args.month.map(|month| month.unwrap_or(Month::of(today)));
    let groups = match args.by {
        None if args.csv => csv::ALL_GROUPS.to_vec(),
        only => UsageGroup::chosen(only),
    };
    if let Some(client) = &args.client {
        require_known_client(&control.chain, client)?;
    }
    let query = UsageQuery {
        days: month.map_or(Days::ending_on(today, args.days), Month::days),
        client: args.client,
        with_labels: groups.contains(&UsageGroup::Label),
    };
    if args.csv {
        let text = csv::render(&query.read(&control, &board)?, &groups)?;
        terminal::print(format_args!("{text}"));
        return Ok(ExitCode::SUCCESS);
    }

    let tables = Tables::of_query(&control, &board, &query)?;
    if args.json {
        json::print(&tables.report(args.by));
    } else if tables.total.requests == 0 {
        print_no_usage(&query, month);
    } else {
        print_total(tables.total, tables.since, month);
        print_tables(&tables, args.by);
        print_caveats(&tables);
    }
    Ok(ExitCode::SUCCESS)
}

fn print_no_usage(query: &UsageQuery, month: Option<Month>) {
    let whose = match &query.client {
        Some(client) => format!(" for {client}"),
        None => String::new(),
    };
    match month {
        Some(month) => say!("No model was called{whose} in {month}."),
        None => say!(
            "No model has been called{whose} since {}.",
            query.days.first
        ),
    }
}

fn print_total(total: Usage, since: Date, month: Option<Month>) {
    let total = paint(BOLD, total.describe());
    match month {
        Some(month) => say!("In {month}: {total}"),
        None => say!("Since {since}: {total}"),
    }
}

fn print_tables(tables: &Tables, only: Option<UsageGroup>) {
    let mut groups = UsageGroup::chosen(only);
    if only.is_none() {
        // Somebody who has no projects needs no table of them.
        groups.retain(|group| tables.rows(*group).iter().any(|row| row.name.is_some()));
    }
    let mut name_width = 0;
    for &group in &groups {
        name_width = name_width.max(format!("By {group}").len());
        for row in tables.rows(group) {
            name_width = name_width.max(text::line(&group.describe(row.name)).chars().count());
        }
    }
    for group in groups {
        print_table(tables, group, name_width);
    }
}

fn print_table(tables: &Tables, group: UsageGroup, name_width: usize) {
    let title = format!("By {group}");
    say!(
        "\n{}{}",
        paint(BOLD, format!("{title:name_width$}  ")),
        paint(DIM, format!("{}  cost", right_aligned(&COLUMNS)))
    );
    // Days stay in their order, and every other table has the dearest row first.
    let mut rows = tables.rows(group);
    if group != UsageGroup::Day {
        rows.sort_by_key(|row| Reverse(row.usage.counted()));
    }
    for row in rows {
        let name = text::line(&group.describe(row.name));
        let counts = right_aligned(&counts(&row.usage).map(text::amount));
        say!("  {name:name_width$}{counts}  {}", row.usage.describe());
    }
}

/// The figures under [`COLUMNS`].
fn counts(usage: &Usage) -> [u64; 5] {
    let tokens = usage.tokens;
    let input = tokens
        .input
        .saturating_add(tokens.cache_write)
        .saturating_add(tokens.cache_write_1h);
    [
        usage.requests,
        input,
        tokens.cached_input,
        tokens.output,
        tokens.reasoning,
    ]
}

fn right_aligned(cells: &[impl std::fmt::Display]) -> String {
    cells.iter().map(|cell| format!(" {cell:>9}")).collect()
}

fn print_caveats(tables: &Tables) {
    let total = tables.total;
    let mut caveats = Vec::new();
    if total.unpriced > 0 {
        caveats.push(format!(
            "No price is known for {}: add one under `prices` in the config.",
            text::some_of(unpriced_models(tables))
        ));
    }
    if total.unreported > 0 {
        caveats.push(
            "An unmetered call is one whose reply ended without saying what it had used.".into(),
        );
    }
    if total.assumed_usd > Usd::ZERO {
        caveats.push(format!(
            "Budgets count those calls as {}, which is a guess.",
            total.assumed_usd
        ));
    }
    if !caveats.is_empty() {
        say!();
    }
    for caveat in caveats {
        say!("{}", paint(YELLOW, caveat));
    }
}

fn unpriced_models(tables: &Tables) -> Vec<&str> {
    let models = tables.by_model.iter();
    models
        .filter(|(_, usage)| usage.unpriced > 0)
        .map(|(model, _)| model.as_str())
        .collect()
}
