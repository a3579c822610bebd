//! Which agents can start a run now, and what holds the others.

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexMap;
use jiff::Timestamp;

use super::assess::Conditions;
use super::budgets::{BudgetUses, hold_in_project};
use crate::model::config::{Auth, Config};
use crate::model::names::Name;
use crate::model::pause::Pause;
use crate::model::reasons::{AgentHold, LocalTime};
use crate::model::records::{End, Holds, Run, agents_held_by};
use crate::model::spend::{Allowance, Spender, Spent};
use crate::model::task_facts::TaskFacts;

/// Every agent, in the config's order.
pub type Roster = IndexMap<Name, AgentAvailability>;

#[derive(Debug, Clone, Default)]
pub struct AgentAvailability {
    pub hold: Option<AgentHold>,
    /// As `hold`, but a project's runs do not need the control repo's workspace.
    hold_in_projects: Option<AgentHold>,
    /// The projects in which it cannot work, because their budget or their client's is spent.
    holds_by_project: BTreeMap<Name, AgentHold>,
    /// A run that a limit or the daemon stopped before it cost anything is not counted.
    pub runs_today: u32,
    /// The daemon is building its image, or starting its workspace.
    pub is_in_preparation: bool,
}

impl AgentAvailability {
    /// `config` is the one that the run would see.
    pub fn hold_under(&self, config: &Config) -> Option<&AgentHold> {
        let Some(scope) = &config.scope else {
            return self.hold.as_ref();
        };
        let of_project = self.holds_by_project.get(&scope.id.name);
        // The hold that lasts longer counts. One with no end lasts longest.
        let holds = self.hold_in_projects.iter().chain(of_project);
        holds.max_by_key(|hold| hold.until().unwrap_or(Timestamp::MAX))
    }
}

/// A time during which a provider refuses an agent. The one that lasts longest sorts last.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct LimitWindow {
    resets_at: Timestamp,
    began_at: Timestamp,
    /// What the run's record says of the limit.
    message: Option<String>,
}

/// What the runs of one agent add up to.
struct AgentTally {
    runs_today: u32,
    longest_limit: Option<LimitWindow>,
}

pub fn roster(tasks: &[TaskFacts], budgets: &BudgetUses, conditions: &Conditions<'_>) -> Roster {
    let tallies = tally_by_agent(tasks, conditions);
    let all_runs_today = tallies.values().map(|tally| tally.runs_today).sum();
    let mut roster = Roster::new();
    for (name, tally) in tallies {
        let runs_today = tally.runs_today;
        let equipment = equipment_hold(name, conditions.holds);
        let other_hold = pause_hold(name, conditions.holds)
            .or_else(|| budget_hold(name, conditions))
            .or_else(|| run_limit_hold(name, runs_today, all_runs_today, conditions))
            .or_else(|| provider_hold(tally.longest_limit?, conditions));
        let hold_in_projects = match &equipment {
            Some(AgentHold::NoCredentials(_)) => equipment.clone(),
            _ => other_hold.clone(),
        };
        let availability = AgentAvailability {
            hold: equipment.or(other_hold),
            hold_in_projects,
            holds_by_project: holds_by_project(name, budgets, conditions.config),
            runs_today,
            is_in_preparation: conditions.agents_in_preparation.contains(name),
        };
        roster.insert(name.clone(), availability);
    }
    roster
}

fn tally_by_agent<'a>(
    tasks: &[TaskFacts],
    conditions: &Conditions<'a>,
) -> IndexMap<&'a Name, AgentTally> {
    let now = conditions.now;
    let today = conditions.config.timezone.day(now);
    let mut tallies = IndexMap::new();
    for name in conditions.config.agents.keys() {
        let tally = AgentTally {
            runs_today: conditions.other_runs_today.get(name).copied().unwrap_or(0),
            longest_limit: None,
        };
        tallies.insert(name, tally);
    }
    let records = tasks.iter().filter_map(|task| task.record.as_ref());
    for run in records.flat_map(|record| record.runs_of_every_generation()) {
        if let Some(tally) = tallies.get_mut(&run.agent)
            && (today.start..today.end).contains(&run.started_at)
            && run.counts_for_the_day()
        {
            tally.runs_today += 1;
        }
        add_limit(&mut tallies, run, conditions);
    }
    tallies
}

/// If the run met a limit that has not ended, adds that to each agent that it holds.
fn add_limit(tallies: &mut IndexMap<&Name, AgentTally>, run: &Run, conditions: &Conditions<'_>) {
    let Some(end) = &run.end else {
        return;
    };
    let Some(resets_at) = end.resets_at else {
        return;
    };
    let holds = conditions.holds;
    if resets_at <= conditions.now || holds.is_resumed_since(&run.agent, end.at) {
        return;
    }
    if has_left_refused_login(run, end, conditions.config) {
        return;
    }
    let held = agents_held_by(end.provider_hold.as_ref(), &run.agent, conditions.config);
    for (name, tally) in tallies {
        if held.contains(name) && !holds.is_resumed_since(name, end.at) {
            let limit = LimitWindow {
                resets_at,
                began_at: end.at,
                message: end.reason.clone(),
            };
            tally.longest_limit = tally.longest_limit.take().max(Some(limit));
        }
    }
}

/// Whether a subscription refused the run, and its agent now has a key or another vendor.
fn has_left_refused_login(run: &Run, end: &End, config: &Config) -> bool {
    let (Some(kind), Some(agent)) = (&end.refused_login, config.agent(&run.agent)) else {
        return false;
    };
    agent.auth != Auth::Login || agent.kind.word() != kind
}

fn equipment_hold(name: &Name, holds: &Holds) -> Option<AgentHold> {
    let cause = holds.agents.get(name)?;
    if holds.workspaces.get(name) != Some(cause) {
        return Some(AgentHold::NoCredentials(cause.clone()));
    }
    match holds.builds.get(name) {
        Some(build) => Some(AgentHold::BuildFailed(Arc::new(build.clone()))),
        None => Some(AgentHold::WorkspaceFailed(cause.clone())),
    }
}

fn pause_hold(name: &Name, holds: &Holds) -> Option<AgentHold> {
    let pause = holds.pause(name)?;
    if !pause.paused {
        return None;
    }
    if holds.pauses.get(Pause::ALL) == Some(&pause) {
        Some(AgentHold::AllPaused)
    } else {
        Some(AgentHold::Paused(name.clone()))
    }
}

fn budget_hold(name: &Name, conditions: &Conditions<'_>) -> Option<AgentHold> {
    let config = conditions.config;
    let agent = &config.agents[name].value;
    if config.is_free(agent) {
        return None;
    }
    let allowance = Allowance::new(config, agent.budget, None, conditions.now);
    let spent = allowance.check_periods(conditions.spend, name, conditions.now)?;
    let Spent::Period { until, .. } = spent else {
        return None;
    };
    let until = local_time(until, conditions);
    Some(AgentHold::BudgetSpent { spent, until })
}

fn holds_by_project(
    name: &Name,
    budgets: &BudgetUses,
    config: &Config,
) -> BTreeMap<Name, AgentHold> {
    let mut holds = BTreeMap::new();
    if budgets.values().all(|used| used.hold().is_none()) {
        return holds;
    }
    let is_free = config.is_free(&config.agents[name].value);
    for spender in budgets.keys() {
        if let Spender::Project(project) = spender
            && let Some(hold) = hold_in_project(budgets, project, is_free)
        {
            holds.insert(project.name.clone(), hold.clone());
        }
    }
    holds
}

fn run_limit_hold(
    name: &Name,
    own_runs: u32,
    all_runs: u32,
    conditions: &Conditions<'_>,
) -> Option<AgentHold> {
    let config = conditions.config;
    let tomorrow = config.timezone.day(conditions.now).end;
    let until = local_time(tomorrow, conditions);
    if let Some(limit) = config.budget.runs
        && all_runs >= limit
    {
        return Some(AgentHold::DailyRunsUsed {
            spender: Spender::All,
            limit,
            until,
        });
    }
    if let Some(limit) = config.agents[name].value.budget.runs
        && own_runs >= limit
    {
        return Some(AgentHold::DailyRunsUsed {
            spender: Spender::Agent(name.clone()),
            limit,
            until,
        });
    }
    None
}

fn provider_hold(limit: LimitWindow, conditions: &Conditions<'_>) -> Option<AgentHold> {
    Some(AgentHold::ProviderLimit {
        message: limit.message?,
        until: local_time(limit.resets_at, conditions),
    })
}

fn local_time(at: Timestamp, conditions: &Conditions<'_>) -> LocalTime {
    LocalTime::new(at, &conditions.config.timezone, conditions.now)
}
