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

pub struct Tables {
    pub since: Date,
    pub total: Usage,
    /// In the order of [`Self::GROUPS`].
    pub groups: [BTreeMap<String, Usage>; 4],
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
        let mut by_day_and_agent = BTreeMap::<(Date, String), Usage>::new();
        let mut groups: [BTreeMap<String, Usage>; 4] = Default::default();
        for (task, agent, (at, model), usage) in spend.all() {
            let day = zone.at(*at).date();
            if (since..=today).contains(&day) && usage.requests > 0 {
                *by_day_and_agent
                    .entry((day, agent.to_string()))
                    .or_default() += *usage;
                for (table, name) in
                    groups
                        .iter_mut()
                        .zip([agent, &**task, &day.to_string(), model])
                {
                    *table.entry(name.into()).or_default() += *usage;
                }
            }
        }
        Ok(Self {
            since,
            total: groups[0].values().copied().sum(),
            groups,
            by_day_and_agent,
        })
    }

    /// All, or only the one that is named.
    pub fn by(
        &self,
        only: Option<&str>,
    ) -> impl Iterator<Item = (&'static str, &BTreeMap<String, Usage>)> {
        Self::GROUPS
            .into_iter()
            .zip(&self.groups)
            .filter(move |(group, _)| only.is_none_or(|only| only == *group))
    }

    pub fn report(&self, only: Option<&str>) -> Spending {
        let figures = |name, usage: &Usage| Figures {
            name,
            requests: usage.requests,
            tokens: usage.tokens,
            cost_usd: usage.cost(),
            unpriced_requests: usage.unpriced,
            unmetered_requests: usage.unreported,
            subscription_runs: usage.subscription,
            assumed_usd: usage.assumed_usd,
        };
        let tables = self.by(only).map(|(group, table)| {
            let rows = table
                .iter()
                .map(|(name, usage)| figures([(group, name.clone())].into(), usage));
            (format!("{group}s"), rows.collect())
        });
        let total = figures(BTreeMap::new(), &self.total);
        Spending {
            version: VERSION,
            since: self.since.to_string(),
            total,
            tables: tables.collect(),
        }
    }
}
