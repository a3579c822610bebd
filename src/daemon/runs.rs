//! The runs that the daemon is performing, and the recording of their ends.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::Timestamp;
use tokio::sync::watch;

use super::provider_backoff::{EndedAttempt, ProviderBackoff};
use super::run::{Returned, RunContext, Work};
use super::run_start::{self, PreparedRun};
use super::schedule::{Item, Schedule};
use super::{kept_folders, task_records};
use crate::app::board::{Board, Trunk};
use crate::app::control_repo::ControlRepo;
use crate::broker::OperatorNotes;
use crate::git::Repo;
use crate::git::ledger::TaskUpdate;
use crate::model::names::TaskId;
use crate::model::records::{Cause, End, Outcome, Received, Run};
use crate::model::spend::Usage;
use crate::model::task_status::TaskStatus;
use crate::planner::decide::{Activity, Stop};
use crate::store::mask::Mask;
use crate::store::secrets::Secrets;

/// Tells a run to stop, and why.
pub type StopSender = watch::Sender<Option<Stop>>;

struct ActiveRun {
    stop: StopSender,
    operator_notes: Arc<OperatorNotes>,
}

#[derive(Default)]
pub struct Runs {
    active: HashMap<TaskId, ActiveRun>,
    /// How each run ended whose workspace was lost before its work was collected.
    stranded: HashMap<TaskId, End>,
    /// The runs that have ended, and that the ledger still shows as open.
    unrecorded: BTreeMap<TaskId, Run>,
    pub providers: ProviderBackoff,
}

impl Runs {
    pub fn any_active(&self) -> bool {
        !self.active.is_empty()
    }

    pub fn activities(&self) -> HashMap<TaskId, Activity> {
        let mut activities = HashMap::new();
        for (task, run) in &self.active {
            let activity = match *run.stop.borrow() {
                Some(_) => Activity::Stopping,
                None => Activity::Working,
            };
            activities.insert(task.clone(), activity);
        }
        activities
    }

    pub fn add(&mut self, context: &RunContext, stop: StopSender) {
        let run = ActiveRun {
            stop,
            operator_notes: context.operator_notes.clone(),
        };
        self.active.insert(context.task.clone(), run);
    }

    /// Drops a run that never began.
    pub fn forget(&mut self, task: &TaskId) {
        self.active.remove(task);
    }

    pub fn stop(&mut self, task: &TaskId, why: Stop) {
        if let Some(run) = self.active.get(task) {
            run.stop.send_replace(Some(why));
        }
    }

    /// Lets each run fetch the notes that have been added to its task.
    pub fn offer_notes(&self, repo: &Repo, board: &Board) -> Result<()> {
        for (id, active) in &self.active {
            if let Some(status) = board.in_memory(id)
                && let (Ok(task), Some(run)) = (&status.facts.task, status.facts.open_run())
                && task.key != run.key
                && let Some(entry) = repo.entry(board.trunk.tree, &task.path)?
            {
                let file = Received {
                    path: task.path.clone(),
                    blob: entry.id,
                    project: None,
                };
                active.operator_notes.offer(task.clone(), file);
            }
        }
        Ok(())
    }

    /// Prepares to finish a run that the ledger shows as open, and that nobody is performing.
    pub fn prepare_recovery(
        &mut self,
        control: &ControlRepo,
        trunk: &Trunk,
        status: &TaskStatus,
        secrets: &Secrets,
    ) -> Result<PreparedRun> {
        let run = status.facts.in_progress().context("the run has ended")?;
        let (context, stop) = run_start::context(control, trunk, status, run.clone(), secrets)?;
        let work = self.work_left(&context)?;
        Ok(PreparedRun {
            context,
            work,
            stop,
        })
    }

    fn work_left(&mut self, context: &RunContext) -> Result<Work> {
        if let Ok(bytes) = fs::read(&context.checkpoint)
            && let Ok(saved) = serde_json::from_slice::<Run>(&bytes)
            && saved.started_at == context.run.started_at
        {
            // The checkpoint is used only once, so that a check which kills the daemon cannot do so
            // at every start.
            fs::remove_file(&context.checkpoint)?;
            return Ok(Work::Check(Box::new(saved)));
        }
        let stranded = self.stranded.remove(&context.task);
        let is_last_try = stranded.is_some();
        let end = stranded
            .unwrap_or_else(|| End::new(Outcome::Interrupted, "the daemon died during the run"));
        Ok(Work::Collect {
            end: Box::new(end),
            is_last_try,
        })
    }

    /// Takes in a run that has come back. [`Self::record_ends`] then writes it to the ledger.
    pub fn finish(&mut self, returned: Returned, control: &ControlRepo, now: Timestamp) {
        let task = returned.task;
        let mut run = returned.run;
        self.active.remove(&task);
        let mut end = run.end.take().unwrap_or_default();
        end.usage = control.spend.lock().by_model(&run.account(&task));
        let attempt = EndedAttempt {
            agent: &run.agent,
            approval: control.chain.approval(run.approval).cloned(),
            started_at: run.started_at,
            cutoff: returned.cutoff,
        };
        self.providers.note_end(attempt, &mut end, now);
        if returned.is_stranded {
            self.stranded.insert(task, end);
            return;
        }
        end.at = now;
        end.cost_usd = end.usage.values().copied().sum::<Usage>().cost();
        run.end = Some(redact(&end, &returned.mask));
        self.unrecorded.insert(task, run);
    }

    /// Afterwards each task whose end is still unrecorded is held, so its run is not taken for one
    /// that a crash has left.
    pub fn record_ends(
        &mut self,
        control: &mut ControlRepo,
        schedule: &mut Schedule,
        now: Timestamp,
    ) {
        // These come first, because one run's removal may change the record of another that ended.
        for (task, run) in &self.unrecorded {
            let item = Item::Task(task.clone());
            if !schedule.is_held(&item)
                && let Err(error) = record_removed_folders(control, run)
            {
                schedule.fail(item, error, now);
            }
        }
        let mut updates = Vec::new();
        for (task, run) in &self.unrecorded {
            let item = Item::Task(task.clone());
            if schedule.is_held(&item) {
                continue;
            }
            match update_with_end(control, task, run) {
                Ok(update) => updates.push(update),
                Err(error) => schedule.fail(item, error, now),
            }
        }
        let results = task_records::write_all(control, &updates);
        for (update, result) in updates.into_iter().zip(results) {
            let task = update.record.id;
            if result.is_ok() {
                self.unrecorded.remove(&task);
            }
            schedule.report(Item::Task(task), result.map(|()| None), now);
        }
    }
}

/// This is the only way from a run into the ledger, and so to a forge, a channel or a briefing.
fn redact(end: &End, mask: &Mask) -> End {
    mask.apply_to_record(end).unwrap_or_else(|_| {
        let reason = "its record could not be redacted; its log has the rest";
        End {
            at: end.at,
            head: end.head,
            ..End::new(Outcome::Failed, reason)
        }
    })
}

fn record_removed_folders(control: &mut ControlRepo, run: &Run) -> Result<()> {
    if let Some(end) = &run.end {
        for displaced in &end.left_out.displaced {
            kept_folders::record_removal(control, displaced)?;
        }
    }
    Ok(())
}

fn update_with_end(control: &ControlRepo, task: &TaskId, run: &Run) -> Result<TaskUpdate> {
    let mut record = task_records::current(control, task)?;
    let runs = record.runs_for_cause(run.cause);
    // The run may be there with its end, if an earlier write arrived and was reported as failed.
    runs.pop_if(|last| last.end.is_none() || last.started_at == run.started_at);
    // A run by hand that changed nothing leaves the task as it was. The ledger's history has it.
    let is_unchanged = run.cause == Cause::ByHand && run.ended(Outcome::Cancelled).is_some();
    if !is_unchanged {
        let number = runs.len() + 1;
        runs.push(Run {
            number,
            ..run.clone()
        });
    }
    let outcome = run.end.as_ref().map_or(Outcome::Failed, |end| end.outcome);
    Ok(TaskUpdate {
        message: format!("{task}: {} {outcome}", run.name()),
        record,
    })
}
