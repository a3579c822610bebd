//! What a visit is given to do for a project's open tasks.

use std::sync::Arc;

use anyhow::{Context, Result};

use crate::app::projects::{self, SignedDelivery};
use crate::base::text;
use crate::daemon::integrations::PassContext;
use crate::model::delivery::DeliveryFile;
use crate::model::names::TaskId;
use crate::model::records::{Delivery, Pushed, WorkState};
use crate::model::task::Task;
use crate::model::task_status::TaskStatus;

#[derive(Default)]
pub struct Jobs {
    pub deliveries: Vec<DeliveryJob>,
    pub work: Vec<WorkJob>,
}

/// Work that is signed, and that its project does not have yet.
pub struct DeliveryJob {
    pub id: TaskId,
    pub task: Option<Arc<Task>>,
    pub signed: SignedDelivery,
    pub recorded: Option<Delivery>,
}

/// Work that awaits a signature.
pub struct WorkJob {
    pub id: TaskId,
    pub file: DeliveryFile,
    pub pushed: Option<Pushed>,
    pub recorded: Option<WorkState>,
}

impl Jobs {
    pub fn of(context: &PassContext<'_>, tasks: &[&TaskStatus]) -> Result<Self> {
        let control = context.control;
        let trunk = &context.board.trunk;
        let mut jobs = Self::default();
        for task in tasks {
            let facts = &task.facts;
            if facts.awaited_delivery().is_some()
                && trunk.halt.is_none()
                && !task.is_withdrawn()
                && let Some(signed) =
                    SignedDelivery::find(&control.repo, &control.chain, trunk, facts)?
            {
                jobs.deliveries.push(DeliveryJob {
                    id: facts.id.clone(),
                    task: facts.task.clone().ok(),
                    signed,
                    recorded: facts.delivery().cloned(),
                });
            }
            // A file that cannot be read is reported by `review`.
            if facts.work.is_some()
                && let Ok(Some(file)) = projects::current_file(&control.repo, trunk, facts)
                && file.signed.is_none()
            {
                let record = facts.record.as_ref().context("its work has no record")?;
                jobs.work.push(WorkJob {
                    id: facts.id.clone(),
                    file,
                    pushed: projects::signed_push(&control.chain, facts).cloned(),
                    recorded: record.work_state.clone(),
                });
            }
        }
        Ok(jobs)
    }

    /// Those of one approval are in the order of its `Lands:` lines, since each may build on the
    /// last.
    pub fn deliveries_in_order(&self) -> Vec<&DeliveryJob> {
        let mut jobs: Vec<&DeliveryJob> = self.deliveries.iter().collect();
        jobs.sort_by_key(|job| {
            let SignedDelivery {
                approval, commit, ..
            } = &job.signed;
            let mut lines = approval.projects.lands.iter();
            (
                approval.at,
                lines.position(|line| line.result == commit.result),
            )
        });
        jobs
    }

    /// Changes whenever there is something new to do.
    pub fn stamp(&self) -> String {
        let mut parts = Vec::new();
        for job in &self.deliveries {
            let result = job.signed.commit.result;
            let approval = job.signed.approval.commit;
            // A push is followed at once by the visit that opens its pull request.
            let is_pushed = job.current().is_pushed();
            parts.push(format!("{result} {approval} {is_pushed}"));
        }
        parts.extend(self.work.iter().map(|job| job.file.work.to_string()));
        text::digest(parts)
    }
}

impl DeliveryJob {
    /// The record for the commit that is now signed.
    pub fn current(&self) -> Delivery {
        let result = self.signed.commit.result;
        match &self.recorded {
            Some(recorded) if recorded.result == result => recorded.clone(),
            earlier => Delivery {
                result,
                is_outdated: false,
                error: None,
                pushed: earlier.as_ref().and_then(|earlier| earlier.pushed.clone()),
            },
        }
    }
}
