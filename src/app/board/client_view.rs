//! The board as a viewer who is limited to one client sees it.
//!
//! Such a viewer's requests are answered from a board that holds nothing else. So a lookup, a search
//! or a count cannot tell another client's task from one that does not exist. What is shown of the
//! client's own tasks leaves out all that the operator's config and the other tasks have put there.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;

use super::filter::{TaskFilter, groups_of};
use super::{Board, Execution, Trunk};
use crate::base::text;
use crate::gate::Chain;
use crate::model::config::Config;
use crate::model::names::{Name, TaskId};
use crate::model::reasons::{Awaiting, DeliveryStep, HoldReason, TaskReason};
use crate::model::records::{End, Holds, Outcome, Run, TaskRecord};
use crate::model::spend::Spender;
use crate::model::task_facts::TaskFacts;
use crate::model::task_status::TaskStatus;
use crate::planner::roster::Roster;
use crate::store::index::TaskGroups;

pub struct ClientView {
    pub client: Name,
    pub shows_costs: bool,
    whole_config: Arc<Config>,
    /// The client's tasks that the board has in memory.
    task_ids: HashSet<TaskId>,
    /// The `Runs:` lines of the client's executions.
    run_lines: HashSet<String>,
    /// The projects that another client has had.
    changed_hands: HashSet<Name>,
    /// The config without the projects, the targets and the budgets of others.
    config: Config,
}

impl ClientView {
    pub fn new(board: &Board, client: &Name) -> Self {
        let whole_config = board.trunk.approved.config.clone();
        let mut view = Self {
            client: client.clone(),
            shows_costs: whole_config
                .clients
                .get(client)
                .is_some_and(|client| client.value.show_costs),
            config: config_for(&whole_config, client),
            whole_config,
            changed_hands: projects_of_others(board.archive.chain(), client),
            task_ids: HashSet::new(),
            run_lines: HashSet::new(),
        };
        for task in &board.tasks {
            if view.admits(&groups_of(&task.facts)) {
                view.task_ids.insert(task.facts.id.clone());
            }
        }
        for execution in &board.executions {
            if execution.client() == Some(client) {
                view.run_lines.insert(execution.entry.line.clone());
            }
        }
        view
    }

    /// Whether a task is the client's, and no part of it was ever meant for anybody else. One whose
    /// project has changed hands, or whose file has come to name another project, is nobody's.
    pub fn admits(&self, task: &TaskGroups) -> bool {
        let named = task.named.as_ref();
        // Only a run records whose project it was, so a task with none may be the other client's.
        if task.ran_in.is_empty() && named.is_some_and(|name| self.changed_hands.contains(&**name))
        {
            return false;
        }
        let mut projects = task.ran_in.clone();
        if let Some(project) = named.and_then(|name| self.whole_config.project_id(name)) {
            projects.push(Some(project));
        }
        !projects.is_empty()
            && projects.iter().all(|project| {
                project.as_ref().is_some_and(|project| {
                    project.client.as_ref() == Some(&self.client)
                        && named.is_none_or(|name| **name == *project.name)
                })
            })
    }

    /// The client's tasks among those that the board has in memory.
    pub fn tasks(&self, board: &Board) -> Vec<TaskStatus> {
        let mut tasks = Vec::new();
        for task in &board.tasks {
            if self.task_ids.contains(&task.facts.id) {
                tasks.push(self.redact(task));
            }
        }
        tasks
    }

    /// What has run on the client's own targets.
    pub fn executions(&self, board: &Board) -> Vec<Execution> {
        let mut executions = Vec::new();
        for execution in &board.executions {
            if execution.client() == Some(&self.client) {
                executions.push(Execution {
                    reason: None,
                    ..execution.clone()
                });
            }
        }
        executions
    }

    /// A value that changes when the client's tasks or executions do, and at no other time.
    pub fn digest(&self, board: &Board) -> String {
        let mut lines = Vec::new();
        for task in self.tasks(board) {
            let id = &task.facts.id;
            let reason = task.reason_text();
            lines.push(format!("{id} {} {} {reason}", task.state, task.seen()));
        }
        for execution in self.executions(board) {
            lines.push(format!("{} {}", execution.id(), execution.progress.state));
        }
        text::digest(lines)
    }

    /// One of the client's tasks, without what could tell of other work.
    pub fn redact(&self, task: &TaskStatus) -> TaskStatus {
        let mut shown = TaskStatus::done(self.redact_facts(&task.facts));
        shown.agent.clone_from(&task.agent);
        if let Some(reason) = &task.reason
            && self.may_tell(reason)
        {
            shown.set_reason(reason.clone());
        }
        shown.state = task.state;
        shown
    }

    fn redact_facts(&self, facts: &TaskFacts) -> TaskFacts {
        let mut facts = facts.clone();
        facts.above_limits.clear();
        facts.is_cost_hidden = !self.shows_costs;
        match &mut facts.task {
            Ok(task) => {
                let task = Arc::make_mut(task);
                task.warnings.clear();
                task.after.clear();
            }
            Err(fault) => fault.clear(),
        }
        if let Some(record) = &mut facts.record {
            redact_record(Arc::make_mut(record), self.shows_costs);
        }
        if let Some(landing) = &mut facts.landing {
            landing.brings.retain(|line| self.run_lines.contains(line));
            landing.previous = None;
        }
        facts
    }

    /// A reason that is not listed here is withheld, so that a new one tells nothing by default.
    fn may_tell(&self, reason: &TaskReason) -> bool {
        match reason {
            TaskReason::Queued
            | TaskReason::AwaitsWorkspace { .. }
            | TaskReason::AtWork { .. }
            | TaskReason::WorkedByHand { .. }
            | TaskReason::Asked { .. }
            | TaskReason::InReview { .. }
            | TaskReason::Failed { .. }
            | TaskReason::Cancelled { .. } => true,
            TaskReason::Waiting(hold) => self.may_tell_hold(hold),
            TaskReason::Merged(Awaiting::Delivery(wait)) => matches!(
                wait.step,
                DeliveryStep::Unsigned
                    | DeliveryStep::Pushing { error: None, .. }
                    | DeliveryStep::Outdated { .. }
                    | DeliveryStep::Open { .. }
                    | DeliveryStep::Closed { .. }
            ),
            _ => false,
        }
    }

    fn may_tell_hold(&self, hold: &HoldReason) -> bool {
        match hold {
            HoldReason::NotBefore(_)
            | HoldReason::Retry { .. }
            | HoldReason::NextSlot(_)
            | HoldReason::NoMoreSlots => true,
            HoldReason::AfterPending(other)
            | HoldReason::AfterUnfinished(other, _)
            | HoldReason::AfterCancelled(other) => self.task_ids.contains(other),
            _ => false,
        }
    }
}

/// Each project that any approval has given to a client other than this one.
fn projects_of_others(chain: &Chain, client: &Name) -> HashSet<Name> {
    let mut configs: Vec<&Arc<Config>> = chain
        .approvals()
        .iter()
        .map(|approval| &approval.config)
        .collect();
    configs.dedup_by(|one, other| Arc::ptr_eq(one, other));
    let mut names = HashSet::new();
    for (name, project) in configs.into_iter().flat_map(|config| &config.projects) {
        if project
            .value
            .client
            .as_ref()
            .is_some_and(|owner| owner != client)
        {
            names.insert(name.clone());
        }
    }
    names
}

fn config_for(whole: &Config, client: &Name) -> Config {
    let owner = Some(client);
    let mut config = whole.clone();
    config.clients.retain(|name, _| name == client);
    config
        .projects
        .retain(|_, project| project.value.client.as_ref() == owner);
    config
        .targets
        .retain(|_, target| target.client.as_ref() == owner);
    config
}

fn redact_record(record: &mut TaskRecord, shows_costs: bool) {
    // These are of deleted tasks that had the same id, and that may have been anybody's.
    record.former_runs.clear();
    if let Some(delivery) = &mut record.delivery {
        delivery.error = None;
    }
    for run in record.runs.iter_mut().chain(&mut record.opinions) {
        redact_run(run);
        if !shows_costs && let Some(end) = &mut run.end {
            end.cost_usd = None;
            end.usage.clear();
        }
    }
}

fn redact_run(run: &mut Run) {
    run.routing = None;
    run.grants.clear();
    run.receipt.retain(|document| document.project.is_some());
    run.end = run.end.take().map(redact_end);
}

/// A field that is not listed here is withheld, so that a new one tells nothing by default.
fn redact_end(end: End) -> End {
    // A limit's reason has the operator's own budget, or the state of their account.
    let reason = if end.outcome == Outcome::Limited {
        None
    } else {
        end.reason
    };
    End {
        at: end.at,
        outcome: end.outcome,
        reason,
        head: end.head,
        project_head: end.project_head,
        summary: end.summary,
        findings: end.findings,
        cost_usd: end.cost_usd,
        usage: end.usage,
        paths: end.paths,
        checks: end.checks,
        question: end.question,
        output: end.output,
        ..End::default()
    }
}

impl Execution {
    /// Whose target it ran on, by the config that was approved with it.
    pub fn client(&self) -> Option<&Name> {
        let target = self.approval.config.targets.get(self.entry.target()?)?;
        target.client.as_ref()
    }
}

impl Board {
    /// A board with only what this client may be shown. Nothing may be signed or run from it.
    pub fn for_client(&self, client: &Name) -> Result<Self> {
        let view = Arc::new(ClientView::new(self, client));
        let everything = TaskFilter::default();
        let mut target_records = self.target_records.clone();
        target_records.retain(|name, _| view.config.targets.contains_key(name.as_str()));
        for record in target_records.values_mut() {
            Arc::make_mut(record).previews.clear();
        }
        let mut budgets = self.budgets.clone();
        budgets.retain(|spender, _| match spender {
            _ if !view.shows_costs => false,
            Spender::Client(name) => name == client,
            Spender::Project(id) => id.client.as_ref() == Some(client),
            _ => false,
        });
        Ok(Self {
            trunk: Trunk {
                halt: None,
                unapproved: Vec::new(),
                unendorsed: None,
                waiting_changes: Vec::new(),
                ..self.trunk.clone()
            },
            tasks: view.tasks(self),
            archive: self.archive.narrowed(&everything, Some(view.clone()))?,
            agents: Roster::new(),
            executions: view.executions(self),
            lost_executions: Vec::new(),
            lost_deploys: Default::default(),
            budgets,
            target_records,
            tampering: Vec::new(),
            tickets: Vec::new(),
            holds: Holds::default(),
            client_view: Some(view),
        })
    }

    pub fn shows_costs(&self) -> bool {
        self.client_view
            .as_ref()
            .is_none_or(|view| view.shows_costs)
    }

    /// The approved config, with only the projects, clients and targets that its reader may see.
    pub fn visible_config(&self) -> &Config {
        match &self.client_view {
            Some(view) => &view.config,
            None => &self.trunk.approved.config,
        }
    }
}
