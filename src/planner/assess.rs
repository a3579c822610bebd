//! Works out each task's state and its reason from the facts.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use jiff::Timestamp;

use super::budgets::{BudgetUses, budget_uses};
use super::dependencies::Graph;
use super::history::{self, HistoryOutcome};
use super::holds::HoldFinder;
use super::projects::project_fault;
use super::roster::{Roster, roster};
use super::routing::route;
use super::{review, updates};
use crate::model::config::Config;
use crate::model::halt::Halt;
use crate::model::names::Name;
use crate::model::project::ProjectId;
use crate::model::reasons::{HoldReason, TaskReason};
use crate::model::records::Holds;
use crate::model::spend::{Allowance, Limit, Spend};
use crate::model::task::Task;
use crate::model::task_facts::TaskFacts;
use crate::model::task_status::{State, TaskStatus};

/// Everything besides the tasks themselves that their states depend on.
pub struct Conditions<'a> {
    pub config: &'a Config,
    pub now: Timestamp,
    pub halt: Option<&'a Halt>,
    pub holds: &'a Holds,
    pub spend: &'a Spend,
    /// The agents whose runs the repo is not ready for, each with the cause.
    pub unready_agents: HashMap<Name, HoldReason>,
    /// The projects that the repo is not ready for, each with the cause.
    pub unready_projects: HashMap<Name, HoldReason>,
    /// The agents whose workspaces the daemon is preparing.
    pub agents_in_preparation: BTreeSet<Name>,
    /// Branches that a person has checked out.
    pub checkouts: HashSet<String>,
    /// The tasks' branches that git cannot make, each with the cause.
    pub blocked_branches: HashMap<String, String>,
    /// Ids that a Backlog.md board has filed away as completed.
    pub completed: HashSet<String>,
    /// The agents' branches are read from a remote, which lacks those that were not pushed.
    pub is_remote: bool,
    /// How many runs each agent has had today on tasks that are not among those being assessed.
    pub other_runs_today: BTreeMap<Name, u32>,
    /// How many of those runs were in each project.
    pub other_project_runs_today: BTreeMap<ProjectId, u32>,
}

impl<'a> Conditions<'a> {
    /// The conditions of a local repo in which nothing is wrong.
    pub fn new(config: &'a Config, holds: &'a Holds, spend: &'a Spend, now: Timestamp) -> Self {
        Self {
            config,
            now,
            halt: None,
            holds,
            spend,
            unready_agents: HashMap::new(),
            unready_projects: HashMap::new(),
            agents_in_preparation: BTreeSet::new(),
            checkouts: HashSet::new(),
            blocked_branches: HashMap::new(),
            completed: HashSet::new(),
            is_remote: false,
            other_runs_today: BTreeMap::new(),
            other_project_runs_today: BTreeMap::new(),
        }
    }

    /// What keeps this agent from a run for this task, in the repo that the task is for.
    pub(super) fn repo_hold(&self, facts: &TaskFacts, agent: &Name) -> Option<HoldReason> {
        let of_agent = self.unready_agents.get(agent);
        let Some(ProjectId { name, .. }) = &facts.project else {
            return of_agent.cloned();
        };
        // A project's run has no checkout of the control repo.
        if let Some(hold) = of_agent
            && !matches!(hold, HoldReason::UnfetchedPaths(_))
        {
            return Some(hold.clone());
        }
        if let Some(held) = self.holds.projects.get(name)
            && let Some(cause) = held.remote.as_ref().or(held.workspaces.get(agent))
        {
            return Some(HoldReason::ProjectUnavailable {
                project: name.clone(),
                cause: cause.clone(),
            });
        }
        self.unready_projects.get(name).cloned()
    }

    /// The task's budget for this slot, if that is spent and the agent costs money.
    pub(super) fn spent_budget(
        &self,
        facts: &TaskFacts,
        task: &Task,
        agent: &Name,
        slot: Option<Timestamp>,
    ) -> Option<Limit> {
        let agent = self.config.agent(agent)?;
        if self.config.is_free(agent) {
            return None;
        }
        let since = facts.budget_began(task, slot, self.now);
        // The project may have changed hands since the task's last run.
        let project = facts.project.as_ref();
        let project = project.and_then(|id| self.config.project_id(&id.name));
        let allowance = Allowance::new(self.config, agent.budget, task.budget, since)
            .in_project(self.config, project.as_ref());
        allowance.check_task(self.spend, &facts.id)?;
        allowance.task
    }
}

pub struct Assessment {
    /// In the order in which they were given.
    pub tasks: Vec<TaskStatus>,
    pub agents: Roster,
    pub budgets: BudgetUses,
}

pub fn assess(tasks: Vec<TaskFacts>, conditions: &Conditions<'_>) -> Assessment {
    let budgets = budget_uses(&tasks, conditions);
    let agents = roster(&tasks, &budgets, conditions);
    let mut tasks = statuses_from_history(tasks, conditions);
    updates::request(&mut tasks, conditions);
    for status in &mut tasks {
        status.needs_rebase = needs_rebase(status, conditions);
        status.reviewer = review::choose_reviewer(status, conditions, &agents);
    }
    queue_pending_runs(&mut tasks, conditions, &agents);
    if let Some(limit) = conditions.config.review.queue {
        review::hold_while_queue_is_full(&mut tasks, limit.get());
    }
    Assessment {
        tasks,
        agents,
        budgets,
    }
}

/// The status of tasks that are done or cancelled, which depends on nothing but their own facts.
///
/// Any other task comes back in some other state, which means nothing more than that.
pub fn assess_finished(tasks: Vec<TaskFacts>, config: &Config, now: Timestamp) -> Vec<TaskStatus> {
    let holds = Holds::default();
    let spend = Spend::default();
    statuses_from_history(tasks, &Conditions::new(config, &holds, &spend, now))
}

fn statuses_from_history(tasks: Vec<TaskFacts>, conditions: &Conditions<'_>) -> Vec<TaskStatus> {
    tasks
        .into_iter()
        .map(|facts| status_from_history(facts, conditions))
        .collect()
}

/// A task that needs a run is `waiting`, with no reason, until [`queue_pending_runs`] has seen it.
fn status_from_history(facts: TaskFacts, conditions: &Conditions<'_>) -> TaskStatus {
    let outcome = history::outcome(&facts, conditions);
    let mut status = TaskStatus::done(facts);
    match outcome {
        HistoryOutcome::Done => {}
        HistoryOutcome::Settled(reason) => status.set_reason(reason),
        HistoryOutcome::NeedsRun(run) => {
            if let Some(fault) = project_fault(&status.facts, conditions.config) {
                status.set_reason(TaskReason::InvalidFile { fault });
                return status;
            }
            status.state = State::Waiting;
            status.pending_run = Some(run);
            return status;
        }
    }
    if let Some(run) = status.facts.runs().last() {
        status.agent = Some(run.agent.clone());
        status.routing = run.routing.clone();
    }
    status
}

/// Routes each task that needs a run, and makes it `queued` or says why it waits.
fn queue_pending_runs(tasks: &mut [TaskStatus], conditions: &Conditions<'_>, agents: &Roster) {
    let graph = Graph::link(tasks);
    let cycles = graph.cycles(tasks);
    for position in 0..tasks.len() {
        let status = &tasks[position];
        let (Ok(task), Some(run)) = (&status.facts.task, &status.pending_run) else {
            continue;
        };
        let config = status.facts.config_of_runs(conditions.config);
        let route = config.and_then(|config| route(&status.facts, task, config, agents));
        let finder = HoldFinder {
            conditions,
            tasks,
            graph: &graph,
            status,
            task,
            run,
            cycle: cycles.get(&position),
        };
        let reason = match finder.find(route.as_ref()) {
            Some(hold) => TaskReason::Waiting(hold),
            None => reason_in_queue(status, route.as_ref().map(|route| route.agent), conditions),
        };

        let status = &mut tasks[position];
        status.set_reason(reason);
        if let Some(route) = route {
            status.agent = Some(route.agent.clone());
            status.routing = Some(route.explanation);
        }
    }
}

/// Why a task that nothing holds has not started.
fn reason_in_queue(
    status: &TaskStatus,
    agent: Option<&Name>,
    conditions: &Conditions<'_>,
) -> TaskReason {
    if let Some(cause) = conditions.holds.tasks.get(&status.facts.id) {
        let cause = cause.clone();
        return TaskReason::CannotStart { cause };
    }
    if let Some(agent) = agent
        && conditions.agents_in_preparation.contains(agent)
    {
        let agent = agent.clone();
        return TaskReason::AwaitsWorkspace { agent };
    }
    TaskReason::Queued
}

fn needs_rebase(status: &TaskStatus, conditions: &Conditions<'_>) -> bool {
    let facts = &status.facts;
    let Some(work) = &facts.work else {
        return false;
    };
    facts.stale_base.is_some()
        && facts.in_progress().is_none()
        && status.state != State::Cancelled
        && conditions.halt.is_none()
        && !conditions.checkouts.contains(&work.name)
}
