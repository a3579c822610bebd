//! Tokens and cost.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use jiff::civil::Date;
use schemars::JsonSchema;
use serde::Serialize;

use super::VERSION;
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::usage::{UsageKey, UsageQuery};
use crate::model::calendar::Days;
use crate::model::money::Usd;
use crate::model::prices::Tokens;
use crate::model::spend::Usage;
use crate::model::values::keywords;

keywords!(
    /// What usage can be added up by.
    UsageGroup {
        Client = "client",
        Project = "project",
        Label = "label",
        Agent = "agent",
        Task = "task",
        Day = "day",
        Model = "model",
    }
);

/// Usage by the name of an agent, a task, a day or a model.
type Table = BTreeMap<String, Usage>;

/// Usage by the name of a client, a project or a label, and the usage that has none.
type TableWithNone = BTreeMap<Option<String>, Usage>;

/// The usage of some days, added up in several ways. Each table adds up to the total.
#[derive(Default)]
pub struct Tables {
    pub since: Date,
    /// The last day that it covers.
    pub until: Date,
    pub total: Usage,
    by_client: TableWithNone,
    by_project: TableWithNone,
    by_label: TableWithNone,
    pub by_agent: Table,
    pub by_task: Table,
    pub by_day: Table,
    pub by_model: Table,
    pub by_day_and_agent: BTreeMap<(Date, String), Usage>,
}

pub struct UsageRow<'a> {
    /// `None` for the usage that has no client, no project or no label.
    pub name: Option<&'a str>,
    pub usage: Usage,
}

#[derive(Serialize, JsonSchema)]
pub struct Spending {
    version: u32,
    since: String,
    /// The last day that it covers.
    until: String,
    total: Figures,
    /// `clients`, `projects`, `agents`, `tasks`, `days` and `models`.
    #[serde(flatten)]
    tables: BTreeMap<String, Vec<Figures>>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(extend("patternProperties" = {"^(client|project|label)$": {"type": ["string", "null"]}}))]
struct Figures {
    /// In a table's row: `client`, `project`, `label`, `agent`, `task`, `day` or `model`. Only
    /// the first three can be null.
    #[serde(flatten)]
    #[schemars(with = "BTreeMap<String, String>")]
    name: BTreeMap<&'static str, Option<String>>,
    requests: u64,
    tokens: Tokens,
    cost_usd: Option<Usd>,
    unpriced_requests: u64,
    unmetered_requests: u64,
    subscription_runs: u64,
    assumed_usd: Usd,
}

impl UsageGroup {
    /// The one that is asked for, or else all but labels, which are read only on request.
    pub fn chosen(only: Option<Self>) -> Vec<Self> {
        match only {
            Some(group) => vec![group],
            None => vec![
                Self::Client,
                Self::Project,
                Self::Agent,
                Self::Task,
                Self::Day,
                Self::Model,
            ],
        }
    }

    /// A task with several labels is under all of them together, so that it counts once.
    pub fn name_in(self, key: &UsageKey) -> Option<String> {
        match self {
            Self::Client => key.client.as_ref().map(ToString::to_string),
            Self::Project => key.project.as_ref().map(ToString::to_string),
            Self::Label if key.labels.is_empty() => None,
            Self::Label => Some(key.labels.join(" + ")),
            Self::Agent => Some(key.agent.to_string()),
            Self::Task => Some(key.task.to_string()),
            Self::Day => Some(key.day.to_string()),
            Self::Model => Some(key.model.clone()),
        }
    }

    /// A row's name for people to read.
    pub fn describe(self, name: Option<&str>) -> String {
        match name {
            Some(name) => name.into(),
            None => format!("(no {self})"),
        }
    }
}

impl Tables {
    /// Of the last `days`, which include today.
    pub fn of(control: &ControlRepo, board: &Board, days: u16, now: Timestamp) -> Result<Self> {
        let today = board.trunk.approved.config.timezone.at(now).date();
        let query = UsageQuery {
            days: Days::ending_on(today, days),
            client: None,
            with_labels: false,
        };
        Self::of_query(control, board, &query)
    }

    pub fn of_query(control: &ControlRepo, board: &Board, query: &UsageQuery) -> Result<Self> {
        let mut tables = Self {
            since: query.days.first,
            until: query.days.last,
            ..Self::default()
        };
        for (key, usage) in query.read(control, board)? {
            tables.total += usage;
            add(
                &mut tables.by_client,
                UsageGroup::Client.name_in(&key),
                usage,
            );
            add(
                &mut tables.by_project,
                UsageGroup::Project.name_in(&key),
                usage,
            );
            add(&mut tables.by_label, UsageGroup::Label.name_in(&key), usage);
            add(&mut tables.by_agent, key.agent.to_string(), usage);
            add(&mut tables.by_task, key.task.to_string(), usage);
            add(&mut tables.by_day, key.day.to_string(), usage);
            add(&mut tables.by_model, key.model, usage);
            let day_and_agent = (key.day, key.agent.to_string());
            add(&mut tables.by_day_and_agent, day_and_agent, usage);
        }
        Ok(tables)
    }

    /// In order of name.
    pub fn rows(&self, group: UsageGroup) -> Vec<UsageRow<'_>> {
        match group {
            UsageGroup::Client => rows_of(&self.by_client, |name| name.as_deref()),
            UsageGroup::Project => rows_of(&self.by_project, |name| name.as_deref()),
            UsageGroup::Label => rows_of(&self.by_label, |name| name.as_deref()),
            UsageGroup::Agent => rows_of(&self.by_agent, |name| Some(name.as_str())),
            UsageGroup::Task => rows_of(&self.by_task, |name| Some(name.as_str())),
            UsageGroup::Day => rows_of(&self.by_day, |name| Some(name.as_str())),
            UsageGroup::Model => rows_of(&self.by_model, |name| Some(name.as_str())),
        }
    }

    pub fn report(&self, only: Option<UsageGroup>) -> Spending {
        let mut tables = BTreeMap::new();
        for group in UsageGroup::chosen(only) {
            let mut rows = Vec::new();
            for UsageRow { name, usage } in self.rows(group) {
                let mut row = Figures::of(&usage);
                row.name.insert(group.word(), name.map(String::from));
                rows.push(row);
            }
            tables.insert(format!("{group}s"), rows);
        }
        Spending {
            version: VERSION,
            since: self.since.to_string(),
            until: self.until.to_string(),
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

fn rows_of<Key>(
    table: &BTreeMap<Key, Usage>,
    name_of: fn(&Key) -> Option<&str>,
) -> Vec<UsageRow<'_>> {
    let rows = table.iter().map(|(key, usage)| UsageRow {
        name: name_of(key),
        usage: *usage,
    });
    rows.collect()
}
