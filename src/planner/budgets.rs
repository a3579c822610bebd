//! How much of its budget each client and each project has used, and what that holds.

use std::collections::BTreeMap;

use super::assess::Conditions;
use crate::model::money::{Budget, Usd};
use crate::model::project::ProjectId;
use crate::model::reasons::{AgentHold, LocalTime};
use crate::model::spend::{Spender, Spent, spent_period};
use crate::model::task_facts::TaskFacts;

/// Every client of the config, and then every project, whether or not it has a budget.
pub type BudgetUses = BTreeMap<Spender, BudgetUse>;

#[derive(Debug, Clone)]
pub struct BudgetUse {
    pub budget: Budget,
    /// What budgets count, which includes the estimates for unpriced and unmetered calls.
    pub today: Usd,
    pub this_month: Usd,
    pub runs_today: u32,
    /// Its daily or monthly budget is spent. That holds only agents that cost money.
    money_hold: Option<AgentHold>,
    /// It has had its runs for the day.
    runs_hold: Option<AgentHold>,
}

impl BudgetUse {
    /// Why its own budget holds its tasks, if it does.
    pub fn hold(&self) -> Option<&AgentHold> {
        self.money_hold.as_ref().or(self.runs_hold.as_ref())
    }

    fn hold_for(&self, is_agent_free: bool) -> Option<&AgentHold> {
        if is_agent_free {
            self.runs_hold.as_ref()
        } else {
            self.hold()
        }
    }
}

pub fn budget_uses(tasks: &[TaskFacts], conditions: &Conditions<'_>) -> BudgetUses {
    let config = conditions.config;
    let mut spenders = Vec::new();
    for client in config.client_names() {
        spenders.push(Spender::Client(client.clone()));
    }
    for name in config.projects.keys() {
        spenders.extend(config.project_id(name).map(Spender::Project));
    }
    let mut uses = BudgetUses::new();
    if spenders.is_empty() {
        return uses;
    }
    let runs_today = count_runs_today(tasks, conditions);
    for spender in spenders {
        let runs = runs_today.get(&spender).copied().unwrap_or(0);
        let budget_use = use_of(&spender, runs, conditions);
        uses.insert(spender, budget_use);
    }
    uses
}

/// What keeps an agent from a project's tasks for longest: the project's budget, or its client's.
pub fn hold_in_project<'a>(
    uses: &'a BudgetUses,
    project: &ProjectId,
    is_agent_free: bool,
) -> Option<&'a AgentHold> {
    Spender::of_project(project)
        .filter_map(|spender| uses.get(&spender)?.hold_for(is_agent_free))
        .max_by_key(|hold| hold.until())
}

fn count_runs_today(tasks: &[TaskFacts], conditions: &Conditions<'_>) -> BTreeMap<Spender, u32> {
    let mut counts = BTreeMap::new();
    let mut add = |project: &ProjectId, runs: u32| {
        for spender in Spender::of_project(project) {
            *counts.entry(spender).or_default() += runs;
        }
    };
    for (project, runs) in &conditions.other_project_runs_today {
        add(project, *runs);
    }
    let today = conditions.config.timezone.day(conditions.now);
    let records = tasks.iter().filter_map(|task| task.record.as_ref());
    for run in records.flat_map(|record| record.runs_of_every_generation()) {
        if let Some(project) = run.project_id()
            && (today.start..today.end).contains(&run.started_at)
            && run.counts_for_the_day()
        {
            add(project, 1);
        }
    }
    counts
}

fn use_of(spender: &Spender, runs_today: u32, conditions: &Conditions<'_>) -> BudgetUse {
    let now = conditions.now;
    let spend = conditions.spend;
    let zone = &conditions.config.timezone;
    let today = zone.day(now);
    let budget = spender.budget(conditions.config);

    let money_hold = match spent_period(&[(spender.clone(), budget)], spend, zone, now) {
        Some(spent @ Spent::Period { until, .. }) => Some(AgentHold::BudgetSpent {
            spent,
            until: LocalTime::new(until, zone, now),
        }),
        _ => None,
    };
    let runs_hold = match budget.runs {
        Some(limit) if runs_today >= limit => Some(AgentHold::DailyRunsUsed {
            spender: spender.clone(),
            limit,
            until: LocalTime::new(today.end, zone, now),
        }),
        _ => None,
    };
    BudgetUse {
        budget,
        today: spend.counted(spender, today),
        this_month: spend.counted(spender, zone.month(now)),
        runs_today,
        money_hold,
        runs_hold,
    }
}
