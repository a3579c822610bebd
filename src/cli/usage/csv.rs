//! Usage as CSV that is safe to open in a spreadsheet.

use std::collections::BTreeMap;

use anyhow::Result;
use csv::{QuoteStyle, Terminator, WriterBuilder};

use crate::app::report::UsageGroup;
use crate::app::usage::UsageKey;
use crate::base::text;
use crate::model::spend::Usage;

/// Without it, Excel reads a file in the computer's own encoding.
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// A spreadsheet runs a cell that begins with one of these. The last four are full-width forms.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// The columns of names when no one group is asked for.
pub const ALL_GROUPS: [UsageGroup; 7] = [
    UsageGroup::Day,
    UsageGroup::Client,
    UsageGroup::Project,
    UsageGroup::Task,
    UsageGroup::Label,
    UsageGroup::Agent,
    UsageGroup::Model,
];

const FIGURES: [&str; 11] = [
    "cost_usd",
    "requests",
    "input_tokens",
    "cached_input_tokens",
    "cache_write_tokens",
    "output_tokens",
    "reasoning_tokens",
    "unpriced_requests",
    "unmetered_requests",
    "subscription_runs",
    "assumed_usd",
];

/// A row for each combination of names in `groups`. It has no row for the total, which would
/// double the sum of a column.
pub fn render(sums: &BTreeMap<UsageKey, Usage>, groups: &[UsageGroup]) -> Result<String> {
    let mut rows = BTreeMap::<Vec<String>, Usage>::new();
    for (key, usage) in sums {
        let names = groups
            .iter()
            .map(|group| group.describe(group.name_in(key).as_deref()));
        *rows.entry(names.collect()).or_default() += *usage;
    }

    let mut bytes = BYTE_ORDER_MARK.as_bytes().to_vec();
    let mut writer = WriterBuilder::new()
        .quote_style(QuoteStyle::NonNumeric)
        .terminator(Terminator::CRLF)
        .from_writer(&mut bytes);
    writer.write_record(groups.iter().map(|group| group.word()).chain(FIGURES))?;
    for (names, usage) in rows {
        let names = names.iter().map(|name| as_text(name));
        writer.write_record(names.chain(figures(usage)))?;
    }
    writer.flush()?;
    drop(writer);
    Ok(String::from_utf8(bytes)?)
}

/// The cells under [`FIGURES`]. Amounts are not rounded, so that the rows add up.
fn figures(usage: Usage) -> [String; 11] {
    let tokens = usage.tokens;
    let cost = usage.cost().map(|cost| cost.dollars().to_string());
    let cache_writes = tokens.cache_write.saturating_add(tokens.cache_write_1h);
    [
        cost.unwrap_or_default(),
        usage.requests.to_string(),
        tokens.input.to_string(),
        tokens.cached_input.to_string(),
        cache_writes.to_string(),
        tokens.output.to_string(),
        tokens.reasoning.to_string(),
        usage.unpriced.to_string(),
        usage.unreported.to_string(),
        usage.subscription.to_string(),
        usage.assumed_usd.dollars().to_string(),
    ]
}

/// Puts an apostrophe before what would be a formula. An agent chooses a model's name, and a ticket
/// may give a label.
///
/// Where the comma is the decimal mark, a spreadsheet begins a new cell at each semicolon.
fn as_text(name: &str) -> String {
    let mut parts = Vec::new();
    for part in text::line(name).split(';') {
        let start = part.trim_start_matches(|first: char| first.is_whitespace() || first == '"');
        if start.starts_with(FORMULA_STARTS) {
            parts.push(format!("'{part}"));
        } else {
            parts.push(part.to_owned());
        }
    }
    parts.join(";")
}
