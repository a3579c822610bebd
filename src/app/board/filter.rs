//! The part of a board that belongs to one project, one client or some labels.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Board, Execution, OpenProposal};
use crate::model::config::Config;
use crate::model::project::ProjectId;
use crate::model::task_facts::TaskFacts;
use crate::store::index::TaskGroups;

/// A task must match all that is given.
#[derive(Clone, Default, clap::Args, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TaskFilter {
    /// Only this project's tasks
    #[arg(long, value_name = "NAME")]
    pub project: Option<String>,
    /// Only the tasks of this client's projects
    #[arg(long, value_name = "NAME")]
    pub client: Option<String>,
    /// Only the tasks with this label; may be repeated, and they then need each
    #[arg(long = "label", value_name = "LABEL")]
    #[serde(rename = "label")]
    pub labels: Vec<String>,
}

impl TaskFilter {
    /// Puts each word in lower case, and drops the empty ones that a form sends.
    pub fn normalized(&self) -> Self {
        Self {
            project: self.project.as_deref().and_then(normalize),
            client: self.client.as_deref().and_then(normalize),
            labels: self
                .labels
                .iter()
                .filter_map(|label| normalize(label))
                .collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.project.is_none() && self.client.is_none() && self.labels.is_empty()
    }

    pub fn admits(&self, task: &TaskGroups, config: &Config) -> bool {
        let project = match task.ran_in.last() {
            Some(project) => project.clone(),
            None => task.named.as_ref().and_then(|name| config.project_id(name)),
        };
        let has_labels = self.labels.iter().all(|label| task.labels.contains(label));
        has_labels && self.admits_project(project.as_ref())
    }

    /// `None` is the control repo.
    fn admits_project(&self, project: Option<&ProjectId>) -> bool {
        let name = project.map(|id| &*id.name);
        let client = project.and_then(|id| id.client.as_deref());
        let has_name = self.project.is_none() || self.project.as_deref() == name;
        let has_client = self.client.is_none() || self.client.as_deref() == client;
        has_name && has_client
    }

    /// Whether it deploys a project that matches, or runs on a target of the client.
    fn admits_execution(&self, execution: &Execution) -> bool {
        if !self.labels.is_empty() {
            return false;
        }
        let config = &execution.approval.config;
        if let Some(name) = execution.entry.project() {
            return self.admits_project(config.project_id(name).as_ref());
        }
        let client = execution.client().map(|client| &**client);
        self.project.is_none() && self.client.as_deref() == client
    }

    /// The whole board must be given, since a proposal's id is one that no task on it has.
    pub fn proposals<'a>(&self, board: &'a Board) -> Vec<OpenProposal<'a>> {
        // A proposal has no labels, and only the operator decides on one.
        if !self.labels.is_empty() || board.client_view.is_some() {
            return Vec::new();
        }
        let mut proposals = board.proposals();
        proposals.retain(|open| self.admits_project(open.project()));
        proposals
    }

    fn check_names(&self, config: &Config) -> Result<()> {
        if let Some(name) = &self.project {
            config.require_project(name)?;
        }
        if let Some(name) = &self.client {
            config.require_client(name)?;
        }
        Ok(())
    }
}

fn normalize(word: &str) -> Option<String> {
    let word = word.trim().to_lowercase();
    (!word.is_empty()).then_some(word)
}

pub fn groups_of(facts: &TaskFacts) -> TaskGroups {
    let mut groups = TaskGroups::default();
    if let Ok(task) = &facts.task {
        groups.named.clone_from(&task.project);
        groups.labels.clone_from(&task.labels);
    }
    for run in facts.runs() {
        groups.ran_in.push(run.project_id().cloned());
    }
    groups.ran_in.dedup();
    groups
}

impl Board {
    /// A board with only what the filter admits, to be shown. `None` if the filter is empty.
    pub fn filtered(&self, filter: &TaskFilter) -> Result<Option<Self>> {
        if filter.is_empty() {
            return Ok(None);
        }
        let config = &self.trunk.approved.config;
        let mut tasks = Vec::new();
        let mut brought = Vec::new();
        for task in &self.tasks {
            if filter.admits(&groups_of(&task.facts), config) {
                tasks.push(task.clone());
                brought.extend(self.executions_of(task).into_iter().map(Execution::key));
            }
        }
        let mut executions = Vec::new();
        for execution in &self.executions {
            if filter.admits_execution(execution) || brought.contains(&execution.key()) {
                executions.push(execution.clone());
            }
        }
        let archive = self.archive.narrowed(filter, self.client_view.clone())?;
        // The tasks of a project or a client that has left the config can still be listed.
        if tasks.is_empty() && archive.listed_count() == 0 {
            filter.check_names(self.visible_config())?;
        }
        Ok(Some(Self {
            trunk: self.trunk.clone(),
            tasks,
            archive,
            agents: self.agents.clone(),
            executions,
            lost_executions: Vec::new(),
            lost_deploys: self.lost_deploys.clone(),
            budgets: self.budgets.clone(),
            target_records: self.target_records.clone(),
            tampering: self.tampering.clone(),
            tickets: Vec::new(),
            holds: self.holds.clone(),
            client_view: self.client_view.clone(),
        }))
    }
}
