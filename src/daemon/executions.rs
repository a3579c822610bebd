//! The executions of approved plans that the daemon is working on.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::sync::Arc;

use anyhow::{Result, bail};
use jiff::Timestamp;
use tokio::task::JoinSet;
use tracing::warn;

use super::remote_sync::RemoteSync;
use super::{Event, database_of};
use crate::app::board::{Board, Execution};
use crate::app::control_repo::ControlRepo;
use crate::app::execute::{Prepared, Production, RecordedEnd};
use crate::base::problem::one_line;
use crate::base::retry::RetryPolicy;
use crate::gate::Approved;
use crate::git::ledger::Record;
use crate::model::names::{Name, Sha};
use crate::model::progress::{ExecutionKey, Progress, Stage};
use crate::model::records::ExecutionRecord;
use crate::planner::decide::{ClaimState, Phase};

pub struct Executions {
    production: Production,
    /// This process's id, which makes its claims differ from any other's.
    process: String,
    active: HashMap<ExecutionKey, Active>,
    failures: HashMap<ExecutionKey, Failure>,
    /// Their containers have ended or will not be started, and have yet to be removed.
    leftovers: HashMap<ExecutionKey, Arc<Approved>>,
}

/// What background work on an execution ends with: a container, if it was to prepare one.
type WorkResult = Result<Option<Box<Prepared>>>;

pub struct ExecutionResult {
    key: ExecutionKey,
    target: Option<Name>,
    result: WorkResult,
}

enum Active {
    Preparing,
    Prepared(Box<Prepared>),
    Claimed(Box<Prepared>, Claim),
    Running(Arc<Approved>),
    Removing,
}

/// A record in the ledger that this process is about to start an execution.
struct Claim {
    /// The ledger's commit that has it.
    commit: Sha,
    /// The approval that was in force when it was made.
    approval_in_force: Sha,
}

/// A failure of the engine or of the target's set-up. A plan that fails is not one.
struct Failure {
    target: Option<Name>,
    reason: String,
    /// How many there have been in a row.
    count: u32,
    was_running: bool,
    retry_at: Timestamp,
}

impl Executions {
    pub fn new(production: Production, process: String) -> Self {
        Self {
            production,
            process,
            active: HashMap::new(),
            failures: HashMap::new(),
            leftovers: HashMap::new(),
        }
    }

    pub fn production(&self) -> &Production {
        &self.production
    }

    pub fn is_active(&self, key: &ExecutionKey) -> bool {
        self.active.contains_key(key)
    }

    pub fn any_running(&self) -> bool {
        let mut all = self.active.values();
        all.any(|active| matches!(active, Active::Claimed(..) | Active::Running(_)))
    }

    pub fn is_any_removing(&self) -> bool {
        let mut all = self.active.values();
        all.any(|active| matches!(active, Active::Removing))
    }

    /// Whether a plan may be running whose container could not be followed, and will be tried again.
    pub fn any_unfollowed(&self) -> bool {
        self.failures.values().any(|failure| failure.was_running)
    }

    /// What no longer needs to run must not hold its target.
    pub fn forget_failures_of_settled(&mut self, board: &Board) {
        if self.failures.is_empty() {
            return;
        }
        let mut unsettled = HashSet::new();
        for execution in &board.executions {
            if !execution.is_settled() {
                unsettled.insert(execution.key());
            }
        }
        self.failures.retain(|key, _| unsettled.contains(key));
    }

    pub fn phases(
        &self,
        control: &ControlRepo,
        board: &Board,
        remote: &RemoteSync,
    ) -> Result<HashMap<ExecutionKey, Phase>> {
        let mut phases = HashMap::new();
        if self.active.is_empty() && self.failures.is_empty() {
            return Ok(phases);
        }
        for execution in &board.executions {
            let key = execution.key();
            let phase = match (self.active.get(&key), self.failures.get(&key)) {
                (Some(Active::Preparing | Active::Removing), _) => Phase::Preparing,
                (Some(Active::Prepared(_)), _) => Phase::Prepared,
                (Some(Active::Claimed(_, claim)), _) => {
                    if self.claim_stands(control, board, execution, claim) {
                        Phase::Claimed(claim.state_on_remote(control, remote)?)
                    } else {
                        Phase::Claimed(ClaimState::Lost)
                    }
                }
                (Some(Active::Running(_)), _) => Phase::Running,
                (None, Some(failure)) => Phase::Stalled {
                    until: failure.retry_at,
                },
                (None, None) => continue,
            };
            phases.insert(key, phase);
        }
        Ok(phases)
    }

    /// Whether the ledger still has this process's claim, and no approval has arrived since. A
    /// later approval may skip the execution, so the queue must then be read again.
    fn claim_stands(
        &self,
        control: &ControlRepo,
        board: &Board,
        execution: &Execution,
        claim: &Claim,
    ) -> bool {
        let Some(Ok(record)) = control.ledger.executions.get(&execution.id()) else {
            return false;
        };
        record.claimed_by.as_ref() == Some(&self.process)
            && board.trunk.halt.is_none()
            && board.trunk.approved.commit == claim.approval_in_force
    }

    /// Why each target is waiting for a retry.
    pub fn failures_by_target(&self, now: Timestamp) -> BTreeMap<Name, String> {
        let mut reasons = BTreeMap::new();
        for failure in self.failures.values() {
            if failure.retry_at > now
                && let Some(target) = &failure.target
            {
                reasons.insert(target.clone(), failure.reason.clone());
            }
        }
        reasons
    }

    pub fn prepare(&mut self, execution: &Execution, background: &mut JoinSet<Event>) {
        // The new container replaces the old.
        self.leftovers.remove(&execution.key());
        let production = self.production.clone();
        let approval = execution.approval.clone();
        let line = execution.entry.line.clone();
        let earlier = execution.rolls_back_to.clone();
        self.spawn(execution, Active::Preparing, background, async move {
            let prepared = production.prepare(&approval, &line, earlier).await?;
            Ok(Some(Box::new(prepared)))
        });
    }

    /// The journal prevents a second run on this machine, and the ledger one on any other.
    pub fn claim(
        &mut self,
        control: &mut ControlRepo,
        board: &Board,
        execution: &Execution,
        now: Timestamp,
    ) -> Result<()> {
        let prepared = self.take_prepared(execution)?;
        let key = execution.key();
        let slot = execution.progress.slot;
        database_of(control)?.begin_execution(key.approval, &key.line, slot, now)?;
        if slot.is_some() {
            // A log has a greatest size, so each slot starts a new one. The first finds none.
            let _ = fs::remove_file(control.state_dir.execution_log(key.approval, &key.line));
        }
        let running = Progress {
            started_at: Some(now),
            slot,
            ..Progress::new(Stage::Running, None)
        };
        let claim = Claim {
            commit: record(control, execution, running, Some(self.process.clone()))?,
            approval_in_force: board.trunk.approved.commit,
        };
        self.active.insert(key, Active::Claimed(prepared, claim));
        Ok(())
    }

    pub fn execute(
        &mut self,
        execution: &Execution,
        background: &mut JoinSet<Event>,
    ) -> Result<()> {
        let line = execution.entry.line.clone();
        let Some(Active::Claimed(prepared, _)) = self.active.remove(&execution.key()) else {
            bail!("{line} was not claimed");
        };
        let production = self.production.clone();
        let approval = execution.approval.clone();
        let running = Active::Running(approval.clone());
        self.spawn(execution, running, background, async move {
            production.run(&approval, &line, *prepared).await?;
            Ok(None)
        });
        Ok(())
    }

    pub fn discard(&mut self, execution: &Execution) -> Result<()> {
        self.take_prepared(execution)?;
        self.leftovers
            .insert(execution.key(), execution.approval.clone());
        Ok(())
    }

    pub fn has_leftovers(&self) -> bool {
        !self.leftovers.is_empty()
    }

    /// It spares the container of an end that the ledger has yet to get.
    pub fn remove_leftovers(&mut self, board: &Board, background: &mut JoinSet<Event>) {
        let mut unrecorded = HashSet::new();
        for execution in &board.executions {
            if execution.awaits_record() {
                unrecorded.insert(execution.key());
            }
        }
        let due = self
            .leftovers
            .extract_if(|key, _| !unrecorded.contains(key) && !self.active.contains_key(key));
        for (key, approval) in due.collect::<Vec<_>>() {
            let production = self.production.clone();
            self.active.insert(key.clone(), Active::Removing);
            background.spawn(async move {
                production.remove_container(&approval, &key.line).await;
                Event::Execution(ExecutionResult {
                    key,
                    target: None,
                    result: Ok(None),
                })
            });
        }
    }

    pub fn adopt(
        &mut self,
        execution: &Execution,
        remote: &RemoteSync,
        background: &mut JoinSet<Event>,
    ) {
        let recorded_end = match execution.recorded_end.clone() {
            Some(end) => RecordedEnd::Is(end),
            None if remote.is_ledger_stuck() => RecordedEnd::OutOfReach,
            None => RecordedEnd::Absent,
        };
        let production = self.production.clone();
        let approval = execution.approval.clone();
        let line = execution.entry.line.clone();
        let running = Active::Running(approval.clone());
        self.spawn(execution, running, background, async move {
            production.adopt(&approval, &line, recorded_end).await?;
            Ok(None)
        });
    }

    pub fn finish(&mut self, finished: ExecutionResult, now: Timestamp) {
        let key = finished.key;
        let ended = self.active.remove(&key);
        let was_running = matches!(ended, Some(Active::Running(_)));
        if let Some(failure) = self.failures.get_mut(&key) {
            failure.was_running = false;
        }
        match finished.result {
            Ok(Some(prepared)) => {
                self.active.insert(key, Active::Prepared(prepared));
            }
            Ok(None) => {
                if let Some(Active::Running(approval)) = ended {
                    self.leftovers.insert(key, approval);
                }
            }
            Err(error) => {
                let reason = one_line(&error);
                warn!("{}: {reason}", key.line);
                let count = self.failures.get(&key).map_or(0, |before| before.count) + 1;
                let failure = Failure {
                    target: finished.target,
                    reason,
                    count,
                    was_running,
                    retry_at: RetryPolicy::CONTAINER.next_try(count, now),
                };
                self.failures.insert(key, failure);
            }
        }
    }

    fn take_prepared(&mut self, execution: &Execution) -> Result<Box<Prepared>> {
        match self.active.remove(&execution.key()) {
            Some(Active::Prepared(prepared)) => Ok(prepared),
            _ => bail!("{} was not prepared", execution.entry.line),
        }
    }

    fn spawn(
        &mut self,
        execution: &Execution,
        meanwhile: Active,
        background: &mut JoinSet<Event>,
        work: impl Future<Output = WorkResult> + Send + 'static,
    ) {
        let key = execution.key();
        let target = execution.entry.target().cloned();
        self.active.insert(key.clone(), meanwhile);
        background.spawn(async move {
            let result = work.await;
            Event::Execution(ExecutionResult {
                key,
                target,
                result,
            })
        });
    }
}

impl Claim {
    fn state_on_remote(&self, control: &ControlRepo, remote: &RemoteSync) -> Result<ClaimState> {
        if remote.has_accepted(&control.repo, self.commit)? {
            Ok(ClaimState::Accepted)
        } else if remote.is_ledger_stuck() && !remote.is_busy() {
            Ok(ClaimState::Lost)
        } else {
            Ok(ClaimState::Waiting)
        }
    }
}

/// Writes to the ledger what this machine's journal says of an execution.
pub fn record_progress(control: &mut ControlRepo, execution: &Execution) -> Result<()> {
    record(control, execution, execution.progress.clone(), None)?;
    Ok(())
}

/// Returns the ledger's new commit.
fn record(
    control: &mut ControlRepo,
    execution: &Execution,
    progress: Progress,
    claimed_by: Option<String>,
) -> Result<Sha> {
    let ExecutionKey { approval, line } = execution.key();
    let message = format!("{line} of {}: {}", approval.short(), progress.state);
    let record = Record::Execution(ExecutionRecord {
        approval,
        runs: line,
        target: execution.entry.target().cloned(),
        claimed_by,
        progress,
    });
    control.ledger.append(&control.repo, &message, &record)
}
