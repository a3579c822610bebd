//! A task's record: its runs, its second opinions and its landing.

use serde::{Deserialize, Serialize};

use super::{Cause, Delivery, Landing, Pushed, Run, WorkState, is_zero};
use crate::model::names::{Sha, TaskId};

/// All that the ledger holds about one task id.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TaskRecord {
    pub id: TaskId,
    pub runs: Vec<Run>,
    pub landing: Option<Landing>,
    /// The runs in which another agent only read the work. Each starts on the commit that it
    /// reviews.
    pub opinions: Vec<Run>,
    /// How many tasks that are now deleted had this id before it.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub generation: usize,
    /// The runs and opinions of those deleted tasks. They count only towards the daily limits and
    /// the audit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_runs: Vec<Run>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub work_state: Option<WorkState>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delivery: Option<Delivery>,
    /// What was pushed before the push that `delivery` has, as each was last seen. Those of
    /// deleted tasks are among them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_pushes: Vec<Pushed>,
}

/// A run whose work is not on trunk yet.
pub struct UnlandedRun<'a> {
    pub run: &'a Run,
    /// The head of the branch when the run ended.
    pub head: Sha,
}

impl TaskRecord {
    pub fn new(id: TaskId) -> Self {
        Self {
            id,
            runs: Vec::new(),
            landing: None,
            opinions: Vec::new(),
            generation: 0,
            former_runs: Vec::new(),
            work_state: None,
            delivery: None,
            earlier_pushes: Vec::new(),
        }
    }

    /// Turns a deleted task's record into that of a new task with the same id.
    pub fn for_next_task(self) -> Self {
        let earlier_pushes = self.pushes().cloned().collect();
        let former_runs = [self.former_runs, self.runs, self.opinions].concat();
        Self {
            generation: self.generation + 1,
            former_runs,
            earlier_pushes,
            ..Self::new(self.id)
        }
    }

    /// The runs and opinions of this task, and of the deleted tasks that had its id.
    pub fn runs_of_every_generation(&self) -> impl Iterator<Item = &Run> {
        self.former_runs.iter().chain(self.all_runs())
    }

    /// Keeps the push that it replaces, which a client's report still shows and a plan may deploy.
    pub fn set_delivery(&mut self, delivery: Delivery) {
        let latest = delivery.pushed.as_ref().map(|pushed| pushed.commit);
        if let Some(replaced) = self.delivery.replace(delivery)
            && let Some(pushed) = replaced.pushed
            && Some(pushed.commit) != latest
        {
            self.earlier_pushes.push(pushed);
        }
    }

    /// Each of its commits that a project's remote has been given.
    pub fn pushes(&self) -> impl Iterator<Item = &Pushed> {
        let latest = self.delivery.iter().flat_map(|delivery| &delivery.pushed);
        self.earlier_pushes.iter().chain(latest)
    }

    pub fn unlanded_mut(&mut self) -> Option<&mut Run> {
        let number = self.unlanded()?.run.number;
        self.runs.iter_mut().find(|run| run.number == number)
    }

    /// The run that has started and not ended. An opinion does not count.
    pub fn open_run(&self) -> Option<&Run> {
        self.runs.last().filter(|run| run.end.is_none())
    }

    /// The run or the opinion that has started and not ended.
    pub fn in_progress(&self) -> Option<&Run> {
        let open_opinion = self.opinions.last().filter(|run| run.end.is_none());
        self.open_run().or(open_opinion)
    }

    /// The task's runs, and then its opinions.
    pub fn all_runs(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().chain(&self.opinions)
    }

    /// The list that a run of this cause belongs in.
    pub fn runs_for_cause(&mut self, cause: Cause) -> &mut Vec<Run> {
        if cause == Cause::Opinion {
            &mut self.opinions
        } else {
            &mut self.runs
        }
    }

    /// The latest run that left work which has not landed.
    pub fn unlanded(&self) -> Option<UnlandedRun<'_>> {
        let landed_runs = self.landing.as_ref().map_or(0, |landing| landing.run);
        for run in self.runs.iter().skip(landed_runs).rev() {
            if let Some(end) = &run.end
                && let Some(head) = end.head
            {
                return Some(UnlandedRun { run, head });
            }
        }
        None
    }
}
