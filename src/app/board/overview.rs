//! The board summed up for each client, project and target.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::outline::Section;
use super::{Board, Execution};
use crate::app::submit::alerts;
use crate::model::names::Name;
use crate::model::progress::Stage;
use crate::model::project::ProjectId;
use crate::model::reasons::{Awaiting, TaskReason};
use crate::model::task_status::TaskStatus;
use crate::planner::budgets::BudgetUse;

/// Each client's part, in order of name. `None` has what belongs to no client.
pub type Overview<'a> = BTreeMap<Option<&'a Name>, ClientSummary<'a>>;

#[derive(Default)]
pub struct ClientSummary<'a> {
    pub spending: Option<&'a BudgetUse>,
    /// `None` is the control repo.
    pub projects: BTreeMap<Option<&'a Name>, ProjectSummary<'a>>,
    /// Each target, with the execution that holds it or else its latest.
    pub targets: BTreeMap<&'a Name, Option<&'a Execution>>,
    pub needs_you: Vec<&'a TaskStatus>,
    /// The executions that need a person, and that no task among those above is waiting for.
    pub held: Vec<&'a Execution>,
    pub running: Vec<&'a TaskStatus>,
    /// The tasks of the alerts that are firing.
    pub alerts: Vec<&'a TaskStatus>,
}

#[derive(Default)]
pub struct ProjectSummary<'a> {
    pub spending: Option<&'a BudgetUse>,
    pub needs_you: usize,
    pub under_way: usize,
    pub to_come: usize,
    pub proposed: usize,
    /// What keeps its tasks from starting.
    pub holds: Vec<String>,
}

impl Board {
    /// `firing_groups` are the groups of alerts that are known to fire, whether or not their tasks
    /// are still open.
    pub fn overview(&self, firing_groups: BTreeSet<String>) -> Result<Overview<'_>> {
        let mut overview = Overview::new();
        self.add_projects(&mut overview);
        self.add_targets(&mut overview);
        for task in self.in_order() {
            add_task(&mut overview, task);
        }
        for execution in &self.executions {
            if execution.needs_a_person() && !self.listed().any(|task| awaits(task, execution)) {
                let client = overview.entry(execution.client()).or_default();
                client.held.push(execution);
            }
        }
        for task in self.firing_alerts(firing_groups)? {
            let client = overview.entry(client_of(task)).or_default();
            client.alerts.push(task);
        }
        Ok(overview)
    }

    fn add_projects<'a>(&'a self, overview: &mut Overview<'a>) {
        for (name, project) in &self.visible_config().projects {
            let client = overview.entry(project.value.client.as_ref()).or_default();
            client.projects.entry(Some(name)).or_default();
        }
        for (client, used) in self.client_budgets() {
            overview.entry(Some(client)).or_default().spending = Some(used);
        }
        for (id, used) in self.project_budgets() {
            let summary = summary_of(overview, Some(id));
            summary.spending = Some(used);
            summary.holds.extend(used.hold().map(ToString::to_string));
            if let Some(hold) = self.holds.projects.get(&id.name) {
                summary.holds.extend(hold.remote.clone());
                summary.holds.extend(hold.workspaces.values().cloned());
            }
        }
        if self.client_view.is_some() {
            return;
        }
        summary_of(overview, None);
        for open in self.proposals() {
            summary_of(overview, open.project()).proposed += 1;
        }
    }

    fn add_targets<'a>(&'a self, overview: &mut Overview<'a>) {
        for (name, target) in &self.visible_config().targets {
            let mut executions = Vec::new();
            for execution in &self.executions {
                if execution.entry.target() == Some(name)
                    && execution.progress.state != Stage::Skipped
                {
                    executions.push(execution);
                }
            }
            let unsettled = executions.iter().find(|execution| !execution.is_settled());
            let shown = unsettled.or(executions.last()).copied();
            let client = overview.entry(target.client.as_ref()).or_default();
            client.targets.insert(name, shown);
        }
    }

    fn firing_alerts(&self, mut groups: BTreeSet<String>) -> Result<Vec<&TaskStatus>> {
        for status in self.listed() {
            if let Ok(task) = &status.facts.task
                && task.alert_resolved.is_none()
                && !status.state.is_finished()
            {
                groups.extend(task.alert_group.as_deref().map(String::from));
            }
        }
        let mut tasks = Vec::new();
        for group in &groups {
            tasks.extend(alerts::latest(self, group)?);
        }
        Ok(tasks)
    }
}

fn add_task<'a>(overview: &mut Overview<'a>, task: &'a TaskStatus) {
    let project = summary_of(overview, task.facts.project.as_ref());
    let section = task.section();
    match section {
        Section::NeedsYou => project.needs_you += 1,
        Section::UnderWay => project.under_way += 1,
        Section::Next | Section::Waiting => project.to_come += 1,
        Section::Finished => {}
    }
    let client = overview.entry(client_of(task)).or_default();
    match section {
        Section::NeedsYou => client.needs_you.push(task),
        Section::UnderWay => client.running.push(task),
        _ => {}
    }
}

/// Whether the task needs a person because of this execution.
fn awaits(task: &TaskStatus, execution: &Execution) -> bool {
    let Some(TaskReason::Merged(Awaiting::Execution { line, .. })) = &task.reason else {
        return false;
    };
    *line == execution.entry.line && task.section() == Section::NeedsYou
}

fn client_of(task: &TaskStatus) -> Option<&Name> {
    task.facts.project.as_ref()?.client.as_ref()
}

fn summary_of<'a, 'b>(
    overview: &'b mut Overview<'a>,
    project: Option<&'a ProjectId>,
) -> &'b mut ProjectSummary<'a> {
    let client = project.and_then(|id| id.client.as_ref());
    let projects = &mut overview.entry(client).or_default().projects;
    projects.entry(project.map(|id| &id.name)).or_default()
}
