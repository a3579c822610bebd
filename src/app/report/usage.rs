//! Tokens and cost.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::civil::Date;
use jiff::{Timestamp, ToSpan};
use schemars::JsonSchema;
use serde::Serialize;

use super::VERSION;
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::model::money::Usd;
use crate::model::prices::Tokens;
use crate::model::spend::Usage;

/// Usage by the name of an agent, a task, a day or a model.
type Table = BTreeMap<String, Usage>;

/// The usage of the last few days, added up in several ways.
#[derive(Default)]
pub struct Tables {
    pub since: Date,
    pub total: Usage,
    pub by_agent: Table,
    pub by_task: Table,
    pub by_day: Table,
    pub by_model: Table,
    pub by_day_and_agent: BTreeMap<(Date, String), Usage>,
}

#[derive(Serialize, JsonSchema)]
pub struct Spending {
    version: u32,
    since: String,
    total: Figures,
    /// `agents`, `tasks`, `days` and `models`.
    #[serde(flatten)]
    tables: BTreeMap<String, Vec<Figures>>,
}

#[derive(Serialize, JsonSchema)]
struct Figures {
    /// In a table's row: `agent`, `task`, `day` or `model`.
    #[serde(flatten)]
    name: BTreeMap<&'static str, String>,
    requests: u64,
    tokens: Tokens,
    cost_usd: Option<Usd>,
    unpriced_requests: u64,
    unmetered_requests: u64,
    subscription_runs: u64,
    assumed_usd: Usd,
}

impl Tables {
    pub const GROUPS: [&str; 4] = ["agent", "task", "day", "model"];

    /// `days` includes today.
    pub fn of(control: &ControlRepo, board: &Board, days: u16, now: Timestamp) -> Result<Self> {
        let zone = &board.trunk.approved.config.timezone;
        let today = zone.at(now).date();
        let since = today.checked_sub((i32::from(days) - 1).days())?;
        // One day more than is asked for covers any change of the clocks.
        let earliest = now.saturating_sub(((i64::from(days) + 1) * 24).hours())?;
        let spend = control.spend_since(board, earliest)?;
        let mut tables = Self {
            since,
            ..Self::default()
        };
        for (task, agent, (at, model), &usage) in spend.all() {
            let day = zone.at(*at).date();
            if usage.requests == 0 || !(since..=today).contains(&day) {
                continue;
            }
            tables.total += usage;
            add(&mut tables.by_agent, agent.to_string(), usage);
            add(&mut tables.by_task, task.to_string(), usage);
            add(&mut tables.by_day, day.to_string(), usage);
            add(&mut tables.by_model, model.clone(), usage);
            add(
                &mut tables.by_day_and_agent,
                (day, agent.to_string()),
                usage,
            );
        }
        Ok(tables)
    }

    /// Each table with its word from [`Self::GROUPS`], or only the one that is named.
    pub fn by(&self, only: Option<&str>) -> impl Iterator<Item = (&'static str, &Table)> {
        let tables = [&self.by_agent, &self.by_task, &self.by_day, &self.by_model];
        let groups = Self::GROUPS.into_iter().zip(tables);
        groups.filter(move |(group, _)| only.is_none_or(|only| only == *group))
    }

    pub fn report(&self, only: Option<&str>) -> Spending {
        let mut tables = BTreeMap::new();
        for (group, table) in self.by(only) {
            let mut rows = Vec::new();
            for (name, usage) in table {
                let mut row = Figures::of(usage);
                row.name.insert(group, name.clone());
                rows.push(row);
            }
            tables.insert(format!("{group}s"), rows);
        }
        Spending {
            version: VERSION,
            since: self.since.to_string(),
            total: Figures::of(&self.total),
            tables,
        }
    }
}

impl Figures {
    fn of(usage: &Usage) -> Self {
        Self {
            name: BTreeMap::new(),
            requests: usage.requests,
            tokens: usage.tokens,
            cost_usd: usage.cost(),
            unpriced_requests: usage.unpriced,
            unmetered_requests: usage.unreported,
            subscription_runs: usage.subscription,
            assumed_usd: usage.assumed_usd,
        }
    }
}

fn add<Key: Ord>(table: &mut BTreeMap<Key, Usage>, key: Key, usage: Usage) {
    *table.entry(key).or_default() += usage;
}
