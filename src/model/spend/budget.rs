//! Whether a budget allows more spending.

use std::fmt;

use jiff::Timestamp;

use super::{Account, Spend};
use crate::model::calendar::Zone;
use crate::model::config::Config;
use crate::model::money::{Budget, Usd};
use crate::model::names::{Name, TaskId};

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

/// A budget that is used up.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Spent {
    Run(Usd),
    Task(Usd),
    Period {
        /// `None` for the budget of all agents together.
        agent: Option<Name>,
        period: Period,
        limit: Usd,
        until: Timestamp,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Period {
    Day,
    Month,
}

impl Allowance {
    /// `own` is the agent's budget. `asked` is the task's own, which can only lower the config's.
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
        self.check_task(spend, &account.task)
            .or_else(|| self.check_run(spend, account))
            .or_else(|| self.check_periods(spend, &account.agent, now))
    }

    pub fn check_task(&self, spend: &Spend, task: &TaskId) -> Option<Spent> {
        let limit = self.task?;
        let so_far = spend.on_task(task, self.since).counted();
        (so_far >= limit).then_some(Spent::Task(limit))
    }

    fn check_run(&self, spend: &Spend, account: &Account) -> Option<Spent> {
        let limit = self.run?;
        let so_far: Usd = spend.lines(account).map(|(_, usage)| usage.counted()).sum();
        (so_far >= limit).then_some(Spent::Run(limit))
    }

    /// A month comes before a day, because it holds the agent for longer.
    pub fn check_periods(&self, spend: &Spend, agent: &Name, now: Timestamp) -> Option<Spent> {
        let budgets = [
            (None, Period::Month, self.overall.month),
            (Some(agent), Period::Month, self.agent.month),
            (None, Period::Day, self.overall.day),
            (Some(agent), Period::Day, self.agent.day),
        ];
        for (agent, period, limit) in budgets {
            let Some(limit) = limit else {
                continue;
            };
            let range = match period {
                Period::Day => self.zone.day(now),
                Period::Month => self.zone.month(now),
            };
            if spend.during(agent, range) >= limit {
                return Some(Spent::Period {
                    agent: agent.cloned(),
                    period,
                    limit,
                    until: range.end,
                });
            }
        }
        None
    }
}

impl fmt::Display for Spent {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Run(limit) => write!(formatter, "the run's budget of {limit} is spent"),
            Self::Task(limit) => write!(formatter, "the task's budget of {limit} is spent"),
            Self::Period {
                agent,
                period,
                limit,
                ..
            } => {
                let whose = match agent {
                    Some(agent) => format!("{agent}'s"),
                    None => "the overall".into(),
                };
                let adjective = match period {
                    Period::Day => "daily",
                    Period::Month => "monthly",
                };
                write!(formatter, "{whose} {adjective} budget of {limit} is spent")
            }
        }
    }
}
