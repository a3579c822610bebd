//! What has been spent, and whether a budget allows more.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::calendar::Zone;
use crate::model::config::Config;
use crate::model::money::{Budget, Usd};
use crate::model::names::{Name, TaskId};
use crate::model::prices::Tokens;

/// Requests to one model, added up. This is a stored format.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(default)]
pub struct Usage {
    pub requests: u64,
    /// How many were to a model with no price.
    pub unpriced: u64,
    /// How many replies ended without saying what they had used.
    pub unreported: u64,
    /// How many are whole runs on a subscription, as their CLI reported them.
    pub subscription: u64,
    pub tokens: Tokens,
    /// For the rest.
    pub usd: Usd,
    /// What budgets count for the unpriced and the unreported. It is a guess, so it is never shown as a cost.
    pub assumed_usd: Usd,
}

/// A run is known by when it started, which stays true if the ledger is lost and its number is used again.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Account {
    pub task: TaskId,
    pub run: Timestamp,
    pub agent: Name,
}

/// A quarter of an hour, which lies within one day in every time zone, and a model.
pub type Line = (Timestamp, String);

type Lines = BTreeMap<Line, Usage>;

#[derive(Debug, Default)]
pub struct Spend {
    by_task: BTreeMap<TaskId, BTreeMap<(Timestamp, Name), Lines>>,
    by_agent: BTreeMap<Name, BTreeMap<Timestamp, Usd>>,
}

/// The budgets that one agent's work on one task is held to.
#[derive(Debug, Clone)]
pub struct Allowance {
    pub run: Option<Usd>,
    pub task: Option<Usd>,
    /// The task's runs before this were for an earlier slot of its schedule.
    pub since: Timestamp,
    agent: Budget,
    overall: Budget,
    zone: Zone,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Spent {
    Run(Usd),
    Task(Usd),
    /// Of one agent, or of all.
    Period {
        agent: Option<Name>,
        adjective: &'static str,
        limit: Usd,
        until: Timestamp,
    },
}

impl Usage {
    /// `None` if no request has a known cost.
    pub fn cost(self) -> Option<Usd> {
        // A cut reply has a known cost for the part that it reported.
        let is_known = self.usd > Usd::ZERO
            || self.requests > self.unpriced + self.unreported + self.subscription;
        is_known.then_some(self.usd)
    }

    pub fn counted(self) -> Usd {
        self.usd + self.assumed_usd
    }

    /// What is known to have been spent, and what is not known. Empty if no model was called.
    pub fn describe(self) -> String {
        let unknown = [
            (self.unpriced, "unpriced call"),
            (self.unreported, "unmetered call"),
            (self.subscription, "subscription run"),
        ];
        let unknown = unknown
            .into_iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, noun)| crate::base::text::count(count as usize, noun));
        self.cost()
            .iter()
            .map(ToString::to_string)
            .chain(unknown)
            .collect::<Vec<_>>()
            .join(" + ")
    }

    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        let (ours, theirs) = (self.tokens, other.tokens);
        Self {
            requests: with(self.requests, other.requests),
            unpriced: with(self.unpriced, other.unpriced),
            unreported: with(self.unreported, other.unreported),
            subscription: with(self.subscription, other.subscription),
            tokens: Tokens {
                input: with(ours.input, theirs.input),
                cached_input: with(ours.cached_input, theirs.cached_input),
                cache_write: with(ours.cache_write, theirs.cache_write),
                cache_write_1h: with(ours.cache_write_1h, theirs.cache_write_1h),
                output: with(ours.output, theirs.output),
                reasoning: with(ours.reasoning, theirs.reasoning),
            },
            usd: Usd(with(self.usd.0, other.usd.0)),
            assumed_usd: Usd(with(self.assumed_usd.0, other.assumed_usd.0)),
        }
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        *self = self.combine(other, u64::saturating_add);
    }
}

impl std::iter::Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| {
            sum.combine(part, u64::saturating_add)
        })
    }
}

impl Spend {
    pub fn line(at: Timestamp, model: &str) -> Line {
        (
            Timestamp::from_second(at.as_second() - at.as_second().rem_euclid(900)).unwrap_or(at),
            model.into(),
        )
    }

    /// Counts `new` in place of `old`: a reply revises its figures as it streams.
    pub fn revise(&mut self, account: &Account, line: &Line, old: Usage, new: Usage) {
        let runs = self.by_task.entry(account.task.clone()).or_default();
        let usage = runs
            .entry((account.run, account.agent.clone()))
            .or_default()
            .entry(line.clone())
            .or_default();
        *usage = usage.combine(old, u64::saturating_sub);
        *usage += new;
        let total = self
            .by_agent
            .entry(account.agent.clone())
            .or_default()
            .entry(line.0)
            .or_default();
        *total = Usd(total.0.saturating_sub(old.counted().0)) + new.counted();
    }

    /// Takes in what another process has counted and this one has not.
    pub fn catch_up(&mut self, other: Self) {
        for (task, runs) in other.by_task {
            for ((run, agent), lines) in runs {
                let account = Account {
                    task: task.clone(),
                    run,
                    agent,
                };
                for (line, theirs) in lines {
                    let ours = self
                        .lines(&account)
                        .find(|(known, _)| **known == line)
                        .map(|(_, usage)| *usage);
                    if theirs.requests > ours.unwrap_or_default().requests {
                        self.revise(&account, &line, ours.unwrap_or_default(), theirs);
                    }
                }
            }
        }
    }

    pub fn lines(&self, account: &Account) -> impl Iterator<Item = (&Line, &Usage)> + use<'_> {
        let runs = self.by_task.get(&account.task);
        runs.and_then(|runs| runs.get(&(account.run, account.agent.clone())))
            .into_iter()
            .flatten()
    }

    pub fn by_model(&self, account: &Account) -> BTreeMap<String, Usage> {
        let mut models = BTreeMap::<String, Usage>::new();
        for ((_, model), usage) in self.lines(account).filter(|(_, usage)| usage.requests > 0) {
            *models.entry(model.clone()).or_default() += *usage;
        }
        models
    }

    pub fn all(&self) -> impl Iterator<Item = (&TaskId, &Name, &Line, &Usage)> {
        self.by_task.iter().flat_map(|(task, runs)| {
            let lines = runs
                .iter()
                .flat_map(|((_, agent), lines)| lines.iter().map(move |line| (agent, line)));
            lines.map(move |(agent, (line, usage))| (task, agent, line, usage))
        })
    }

    /// Of the task's runs that started then or later.
    pub fn on_task(&self, task: &TaskId, since: Timestamp) -> Usage {
        let runs = self
            .by_task
            .get(task)
            .into_iter()
            .flatten()
            .filter(|((run, _), _)| *run >= since);
        runs.flat_map(|(_, lines)| lines.values().copied()).sum()
    }

    /// A period has an end, because a clock that was wrong can have dated spending in the future.
    pub fn by_agent_during(&self, agent: &Name, (from, until): (Timestamp, Timestamp)) -> Usage {
        self.all()
            .filter(|(_, name, (at, _), _)| *name == agent && (from..until).contains(at))
            .map(|(.., usage)| *usage)
            .sum()
    }

    /// What budgets count, for one agent or for all.
    pub fn during(&self, agent: Option<&Name>, (from, until): (Timestamp, Timestamp)) -> Usd {
        let agents = self
            .by_agent
            .iter()
            .filter(|(name, _)| agent.is_none_or(|agent| agent == *name));
        agents
            .flat_map(|(_, quarters)| quarters.range(from..until))
            .map(|(_, usd)| *usd)
            .sum()
    }
}

impl Allowance {
    /// A task's own `budget` can only lower the config's.
    pub fn new(config: &Config, own: Budget, asked: Option<Usd>, since: Timestamp) -> Self {
        let overall = config.budget;
        Self {
            run: [own.run, overall.run].into_iter().flatten().min(),
            task: [own.task, overall.task, asked].into_iter().flatten().min(),
            since,
            agent: own,
            overall,
            zone: config.timezone.clone(),
        }
    }

    /// The budget, if any, that forbids this run another request.
    pub fn check(&self, spend: &Spend, account: &Account, now: Timestamp) -> Option<Spent> {
        let so_far: Usd = spend.lines(account).map(|(_, usage)| usage.counted()).sum();
        (self.check_task(spend, &account.task))
            .or_else(|| self.run.filter(|limit| so_far >= *limit).map(Spent::Run))
            .or_else(|| self.check_periods(spend, &account.agent, now))
    }

    pub fn check_task(&self, spend: &Spend, task: &TaskId) -> Option<Spent> {
        self.task
            .filter(|limit| spend.on_task(task, self.since).counted() >= *limit)
            .map(Spent::Task)
    }

    pub fn check_periods(&self, spend: &Spend, agent: &Name, now: Timestamp) -> Option<Spent> {
        let periods = [
            (None, "monthly", self.overall.month),
            (Some(agent), "monthly", self.agent.month),
            (None, "daily", self.overall.day),
            (Some(agent), "daily", self.agent.day),
        ];
        periods.into_iter().find_map(|(agent, adjective, limit)| {
            let limit = limit?;
            let (from, until) = if adjective == "daily" {
                self.zone.day(now)
            } else {
                self.zone.month(now)
            };
            (spend.during(agent, (from, until)) >= limit).then(|| Spent::Period {
                agent: agent.cloned(),
                adjective,
                limit,
                until,
            })
        })
    }
}

impl std::fmt::Display for Spent {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Run(limit) => write!(formatter, "the run's budget of {limit} is spent"),
            Self::Task(limit) => write!(formatter, "the task's budget of {limit} is spent"),
            Self::Period {
                agent,
                adjective,
                limit,
                ..
            } => {
                let whose = agent
                    .as_ref()
                    .map_or("the overall".into(), |agent| format!("{agent}'s"));
                write!(formatter, "{whose} {adjective} budget of {limit} is spent")
            }
        }
    }
}
