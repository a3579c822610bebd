//! What a visit has found, on its way to the ledger.

use tracing::warn;

use super::is_same_error;
use super::jobs::{DeliveryJob, WorkJob};
use crate::model::names::TaskId;
use crate::model::records::{Delivery, TaskRecord, WorkState};

/// A change to one task's record.
pub struct Update {
    pub task: TaskId,
    pub generation: usize,
    found: Found,
}

enum Found {
    Delivery(Delivery),
    Work(Option<WorkState>),
}

impl Update {
    /// `error` is why the delivery got no further. `None` if the ledger says all this already.
    pub fn of_delivery(
        job: &DeliveryJob,
        mut delivery: Delivery,
        error: Option<String>,
    ) -> Option<Self> {
        match (&delivery.error, error) {
            (Some(known), Some(new)) if is_same_error(known, &new) => {}
            (_, Some(new)) => {
                warn!("{}: {new}; it is tried again", job.id);
                delivery.error = Some(new);
            }
            (_, None) => delivery.error = None,
        }
        if job.recorded.as_ref() == Some(&delivery) {
            return None;
        }
        Some(Self {
            task: job.id.clone(),
            generation: job.signed.file.generation,
            found: Found::Delivery(delivery),
        })
    }

    /// `None` if the ledger says so already. It says nothing of work that applies cleanly.
    pub fn of_work(job: &WorkJob, state: WorkState) -> Option<Self> {
        let is_clean = state.conflicts.is_empty() && !state.is_base_gone;
        let state = (!is_clean).then_some(state);
        if state == job.recorded {
            return None;
        }
        Some(Self {
            task: job.id.clone(),
            generation: job.file.generation,
            found: Found::Work(state),
        })
    }

    /// Returns the message for the ledger.
    pub fn apply_to(&self, record: &mut TaskRecord) -> String {
        let task = &self.task;
        match &self.found {
            Found::Delivery(delivery) => {
                record.set_delivery(delivery.clone());
                format!("{task}: the delivery of {}", delivery.result.short())
            }
            Found::Work(state) => {
                record.work_state.clone_from(state);
                format!("{task}: compared with its project")
            }
        }
    }
}
