//! Whether a budget allows more spending.

use std::fmt;

use jiff::Timestamp;

use super::{Account, Owner, Spend, Spender};
use crate::model::calendar::Zone;
use crate::model::config::Config;
use crate::model::money::{Budget, Usd};
use crate::model::names::{Name, TaskId};
use crate::model::project::ProjectId;

/// The budgets that one agent's work on one task is held to.
#[derive(Debug, Clone)]
pub struct Allowance {
    pub owner: Owner,
    pub run: Option<Limit>,
    pub task: Option<Limit>,
    /// The task's runs before this were for an earlier slot of its schedule.
    pub since: Timestamp,
    agent: Budget,
    overall: Budget,
    /// Those of the project that the work is in, and of its client.
    of_project: Vec<(Spender, Budget)>,
    zone: Zone,
}

/// The most that one run or one task may cost. The lowest sorts first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Limit {
    pub amount: Usd,
    pub source: LimitSource,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum LimitSource {
    TaskFile,
    /// The overall budget, or the agent's.
    Config,
    ClientOrProject(Spender),
}

/// A budget that is used up.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Spent {
    Run(Limit),
    Task(Limit),
    Period {
        spender: Spender,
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
        let mut allowance = Self {
            owner: Owner::Task,
            run: None,
            task: None,
            since,
            agent: own,
            overall: config.budget,
            of_project: Vec::new(),
            zone: config.timezone.clone(),
        };
        lower(&mut allowance.task, asked, &LimitSource::TaskFile);
        allowance.lower_to(own, &LimitSource::Config);
        allowance.lower_to(config.budget, &LimitSource::Config);
        allowance
    }

    /// Adds the budgets of a project and of its client. `config` must be the whole one.
    pub fn in_project(mut self, config: &Config, project: Option<&ProjectId>) -> Self {
        for spender in project.into_iter().flat_map(Spender::of_project) {
            let budget = spender.budget(config);
            self.lower_to(budget, &LimitSource::ClientOrProject(spender.clone()));
            self.of_project.push((spender, budget));
        }
        self
    }

    fn lower_to(&mut self, budget: Budget, source: &LimitSource) {
        lower(&mut self.run, budget.run, source);
        lower(&mut self.task, budget.task, source);
    }

    /// The budget, if any, that forbids this run another request.
    pub fn check(&self, spend: &Spend, account: &Account, now: Timestamp) -> Option<Spent> {
        self.check_task(spend, &account.task)
            .or_else(|| self.check_run(spend, account))
            .or_else(|| self.check_periods(spend, &account.agent, now))
    }

    pub fn check_task(&self, spend: &Spend, task: &TaskId) -> Option<Spent> {
        let limit = self.task.as_ref()?;
        let so_far = spend.on(self.owner, task, self.since).counted();
        (so_far >= limit.amount).then(|| Spent::Task(limit.clone()))
    }

    fn check_run(&self, spend: &Spend, account: &Account) -> Option<Spent> {
        let limit = self.run.as_ref()?;
        let so_far: Usd = spend.lines(account).map(|(_, usage)| usage.counted()).sum();
        (so_far >= limit.amount).then(|| Spent::Run(limit.clone()))
    }

    pub fn check_periods(&self, spend: &Spend, agent: &Name, now: Timestamp) -> Option<Spent> {
        let mut budgets = vec![
            (Spender::All, self.overall),
            (Spender::Agent(agent.clone()), self.agent),
        ];
        budgets.extend_from_slice(&self.of_project);
        spent_period(&budgets, spend, &self.zone, now)
    }
}

/// Of two equal limits, the one that was there first stays.
fn lower(limit: &mut Option<Limit>, amount: Option<Usd>, source: &LimitSource) {
    if let Some(amount) = amount
        && limit.as_ref().is_none_or(|known| amount < known.amount)
    {
        let source = source.clone();
        *limit = Some(Limit { amount, source });
    }
}

/// The first of these budgets that is spent. A month comes before a day, because it holds the work
/// for longer.
pub fn spent_period(
    budgets: &[(Spender, Budget)],
    spend: &Spend,
    zone: &Zone,
    now: Timestamp,
) -> Option<Spent> {
    for period in [Period::Month, Period::Day] {
        for (spender, budget) in budgets {
            let (limit, range) = match (period, budget.month, budget.day) {
                (Period::Month, Some(limit), _) => (limit, zone.month(now)),
                (Period::Day, _, Some(limit)) => (limit, zone.day(now)),
                _ => continue,
            };
            if spend.counted(spender, range) >= limit {
                return Some(Spent::Period {
                    spender: spender.clone(),
                    period,
                    limit,
                    until: range.end,
                });
            }
        }
    }
    None
}

impl Limit {
    /// The setting that a person would raise, if this is a limit on a task.
    pub fn task_setting(&self) -> String {
        match &self.source {
            LimitSource::TaskFile => "its `budget`".into(),
            LimitSource::Config => "`budget.task` in the config".into(),
            LimitSource::ClientOrProject(spender) => {
                format!("`{}.task` in the config", spender.budget_key())
            }
        }
    }

    fn describe_spent(&self, noun: &str) -> String {
        let amount = self.amount;
        match &self.source {
            LimitSource::ClientOrProject(spender) => {
                format!("{spender}'s budget of {amount} for a {noun} is spent")
            }
            LimitSource::TaskFile | LimitSource::Config => {
                format!("the {noun}'s budget of {amount} is spent")
            }
        }
    }
}

impl fmt::Display for Spent {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Run(limit) => formatter.write_str(&limit.describe_spent("run")),
            Self::Task(limit) => formatter.write_str(&limit.describe_spent("task")),
            Self::Period {
                spender,
                period,
                limit,
                ..
            } => {
                let whose = match spender {
                    Spender::All => "the overall".into(),
                    _ => format!("{spender}'s"),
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
