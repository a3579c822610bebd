//! What the control repo alone can say of projects: which are not ready for a run, and which plans
//! must wait for a push. No mirror is read, so every machine sees the same.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::{Execution, Trunk};
use crate::app::briefing::reading;
use crate::app::control_repo::ControlRepo;
use crate::app::projects::landed_file;
use crate::gate::{Approved, Chain};
use crate::git::Repo;
use crate::model::names::{Name, Sha};
use crate::model::progress::Stage;
use crate::model::reasons::{DeliveryWait, ExecutionReason, HoldReason};
use crate::model::task_facts::TaskFacts;

/// The reading of each project that has been looked at, for one approval and one tree of trunk.
#[derive(Default)]
pub struct ProjectReadings {
    read_at: Option<[Sha; 2]>,
    faults: HashMap<Name, Option<String>>,
}

impl ProjectReadings {
    /// The projects of these tasks that cannot have a run, each with the cause.
    pub fn unready<'a>(
        &mut self,
        repo: &Repo,
        chain: &Chain,
        trunk: &Trunk,
        tasks: impl Iterator<Item = &'a TaskFacts>,
    ) -> Result<HashMap<Name, HoldReason>> {
        let position = Some([trunk.approved.commit, trunk.tree]);
        if self.read_at != position {
            self.read_at = position;
            self.faults.clear();
        }
        let ids = tasks.filter_map(|facts| facts.project.as_ref());
        let names: HashSet<&Name> = ids.map(|id| &id.name).collect();
        let mut causes = HashMap::new();
        for name in names {
            let Some(project) = trunk.approved.config.project(name) else {
                continue;
            };
            if !self.faults.contains_key(name) {
                let gathered = reading::gather_for_project(repo, trunk.reading_source(), name)?;
                self.faults.insert(name.clone(), gathered.err());
            }
            let has_environment = project.workspace.image.is_some()
                || chain.environment_of(name, &trunk.approved).is_some();
            if let Some(fault) = &self.faults[name] {
                causes.insert(name.clone(), HoldReason::MissingReading(fault.clone()));
            } else if !has_environment {
                causes.insert(
                    name.clone(),
                    HoldReason::EnvironmentUnapproved(name.clone()),
                );
            }
        }
        Ok(causes)
    }
}

/// Keeps a plan from deploying a commit that its project has not been given, and may never be.
pub fn hold_undelivered(
    control: &ControlRepo,
    executions: &mut [Execution],
    tasks: &[TaskFacts],
) -> Result<()> {
    for execution in executions {
        if execution.progress.state == Stage::Pending
            && let Some(project) = execution.entry.project()
            && let Some(commit) = execution.approval.projects.deployed(project)
            && let Some(landing) = control.chain.last_to_land(project, commit)
        {
            let mut waits = tasks.iter().filter_map(TaskFacts::awaited_delivery);
            let wait = waits.find(|wait| wait.unpushed_result() == Some(commit));
            if wait.is_none() && was_pushed(control, landing, project, commit)? {
                continue;
            }
            execution.reason = Some(ExecutionReason::AwaitsDelivery(project.clone()));
            execution.is_next = false;
            execution.is_coming &= wait.is_some_and(DeliveryWait::is_under_way);
        }
    }
    Ok(())
}

/// Whether the ledger has the push of a commit that this approval lands.
fn was_pushed(
    control: &ControlRepo,
    landing: &Approved,
    project: &Name,
    commit: Sha,
) -> Result<bool> {
    let Some((task, _)) = landed_file(control, landing, project, commit)? else {
        return Ok(false);
    };
    let record = control.ledger.readable_task(&control.repo, &task)?;
    Ok(record.is_some_and(|record| record.pushes().any(|pushed| pushed.commit == commit)))
}
