//! The executions that the daemon has in hand.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use tracing::warn;

use super::Event;
use super::sync::RemoteSync;
use crate::app::board::{Board, Execution};
use crate::app::control_repo::ControlRepo;
use crate::app::execute::{Prepared, Production, RecordedEnd};
use crate::base::problem::one_line;
use crate::base::retry::RetryPolicy;
use crate::git::ledger::{self, Record};
use crate::model::names::{Name, Sha};
use crate::model::progress::{ExecutionKey, Progress, Stage};
use crate::model::records::ExecutionRecord;
use crate::planner::decide::{ClaimState, Phase};

pub struct Executions {
    production: Production,
    /// This process's id, which makes its claims differ from any other's.
    process: String,
    held: HashMap<ExecutionKey, Held>,
    failures: HashMap<ExecutionKey, Failure>,
}

pub struct Done {
    key: ExecutionKey,
    target: Option<Name>,
    result: Result<Option<Box<Prepared>>>,
}

enum Held {
    Preparing,
    Prepared(Box<Prepared>),
    Claimed(Box<Prepared>, Claim),
    Running,
}

/// A record in the ledger that this process is about to start an execution.
struct Claim {
    /// The ledger's commit that has it.
    commit: Sha,
    /// The approval that was in force when it was made.
    in_force: Sha,
}

/// Of the engine or the target's set-up, never of the plan.
struct Failure {
    target: Option<Name>,
    reason: String,
    count: u32,
    until: Timestamp,
}

impl Executions {
    pub fn new(production: Production, process: String) -> Self {
        Self {
            production,
            process,
            held: HashMap::new(),
            failures: HashMap::new(),
        }
    }

    pub fn any_running(&self) -> bool {
        self.held
            .values()
            .any(|held| matches!(held, Held::Claimed(..) | Held::Running))
    }

    /// Also forgets the failures of what no longer needs to run, so that they hold no target.
    pub fn phases(
        &mut self,
        control: &ControlRepo,
        board: &Board,
        sync: &RemoteSync,
    ) -> Result<HashMap<ExecutionKey, Phase>> {
        let unsettled: HashSet<ExecutionKey> = board
            .executions
            .iter()
            .filter(|execution| !execution.is_settled())
            .map(Execution::key)
            .collect();
        self.failures.retain(|failed, _| unsettled.contains(failed));
        let mut phases = HashMap::new();
        for execution in &board.executions {
            let key = execution.key();
            let phase = match (self.held.get(&key), self.failures.get(&key)) {
                (Some(Held::Preparing), _) => Phase::Preparing,
                (Some(Held::Prepared(_)), _) => Phase::Prepared,
                (Some(Held::Claimed(_, claim)), _) => {
                    Phase::Claimed(self.claim_state(control, board, sync, execution, claim)?)
                }
                (Some(Held::Running), _) => Phase::Running,
                (None, Some(failure)) => Phase::Stalled {
                    until: failure.until,
                },
                (None, None) => continue,
            };
            phases.insert(key, phase);
        }
        Ok(phases)
    }

    fn claim_state(
        &self,
        control: &ControlRepo,
        board: &Board,
        sync: &RemoteSync,
        execution: &Execution,
        claim: &Claim,
    ) -> Result<ClaimState> {
        let record = control
            .ledger
            .executions
            .get(&execution.id())
            .and_then(|record| record.as_ref().ok());
        let is_ours =
            record.is_some_and(|record| record.claimed_by.as_ref() == Some(&self.process));
        // An approval that has arrived since may skip it, so the queue must be read again.
        let is_current =
            board.trunk.halt.is_none() && board.trunk.approved.commit == claim.in_force;
        if !is_ours || !is_current {
            return Ok(ClaimState::Lost);
        }
        let repo = &control.repo;
        if repo.upstream.is_none() {
            return Ok(ClaimState::Accepted);
        }
        // The fetch that follows the push brings any such approval.
        if sync.is_busy() {
            return Ok(ClaimState::Waiting);
        }
        Ok(match repo.remote_branch(ledger::BRANCH) {
            Some(theirs) if repo.contains(theirs, claim.commit)? => ClaimState::Accepted,
            _ if sync.is_ledger_stuck() => ClaimState::Lost,
            _ => ClaimState::Waiting,
        })
    }

    pub fn failures(&self, now: Timestamp) -> BTreeMap<Name, String> {
        let current = self.failures.values().filter(|failure| failure.until > now);
        current
            .filter_map(|failure| Some((failure.target.clone()?, failure.reason.clone())))
            .collect()
    }

    pub fn prepare(&mut self, execution: &Execution) -> impl Future<Output = Event> + use<> {
        self.hold(execution, Held::Preparing, async |production, execution| {
            Ok(Some(Box::new(
                production
                    .prepare(&execution.approval, &execution.entry.line)
                    .await?,
            )))
        })
    }

    /// The journal is what prevents a second run here; the ledger prevents one on any other machine.
    pub fn claim(
        &mut self,
        control: &mut ControlRepo,
        board: &Board,
        execution: &Execution,
        now: Timestamp,
    ) -> Result<()> {
        let prepared = self.take_prepared(execution)?;
        let database = control
            .database
            .as_ref()
            .context("the daemon has no database")?;
        database.begin_execution(execution.approval.commit, &execution.entry.line, now)?;
        let running = Progress {
            started_at: Some(now),
            ..Progress::new(Stage::Running, None)
        };
        let commit = record(control, execution, running, Some(self.process.clone()))?;
        let claim = Claim {
            commit,
            in_force: board.trunk.approved.commit,
        };
        self.held
            .insert(execution.key(), Held::Claimed(prepared, claim));
        Ok(())
    }

    pub fn execute(
        &mut self,
        execution: &Execution,
    ) -> Result<impl Future<Output = Event> + use<>> {
        let Some(Held::Claimed(prepared, _)) = self.held.remove(&execution.key()) else {
            bail!("{} was not claimed", execution.entry.line);
        };
        Ok(self.hold(
            execution,
            Held::Running,
            async move |production, execution| {
                production
                    .run(&execution.approval, &execution.entry.line, *prepared)
                    .await
                    .map(|()| None)
            },
        ))
    }

    pub fn discard(
        &mut self,
        execution: &Execution,
    ) -> Result<impl Future<Output = Event> + use<>> {
        let prepared = self.take_prepared(execution)?;
        Ok(self.hold(execution, Held::Preparing, async move |_, _| {
            prepared.discard().await.map(|()| None)
        }))
    }

    pub fn adopt(
        &mut self,
        execution: &Execution,
        sync: &RemoteSync,
    ) -> impl Future<Output = Event> + use<> {
        let ledger = match execution.recorded_end.clone() {
            Some(end) => RecordedEnd::Is(end),
            None if sync.is_ledger_stuck() => RecordedEnd::OutOfReach,
            None => RecordedEnd::Absent,
        };
        self.hold(
            execution,
            Held::Running,
            async move |production, execution| {
                production
                    .adopt(&execution.approval, &execution.entry.line, ledger)
                    .await
                    .map(|_| None)
            },
        )
    }

    pub fn done(
        &mut self,
        Done {
            key,
            target,
            result,
        }: Done,
        now: Timestamp,
    ) {
        self.held.remove(&key);
        match result {
            Ok(prepared) => self
                .held
                .extend(prepared.map(|prepared| (key, Held::Prepared(prepared)))),
            Err(error) => {
                let (reason, count) = (
                    one_line(&error),
                    self.failures.get(&key).map_or(0, |before| before.count + 1),
                );
                warn!("{}: {reason}", key.line);
                self.failures.insert(
                    key,
                    Failure {
                        target,
                        reason,
                        count,
                        until: RetryPolicy::CONTAINER.next_try(count + 1, now),
                    },
                );
            }
        }
    }

    fn take_prepared(&mut self, execution: &Execution) -> Result<Box<Prepared>> {
        match self.held.remove(&execution.key()) {
            Some(Held::Prepared(prepared)) => Ok(prepared),
            _ => bail!("{} was not prepared", execution.entry.line),
        }
    }

    fn hold<W, F>(
        &mut self,
        execution: &Execution,
        held: Held,
        work: W,
    ) -> impl Future<Output = Event> + use<W, F>
    where
        W: FnOnce(Production, Execution) -> F,
        F: Future<Output = Result<Option<Box<Prepared>>>>,
    {
        let (key, target) = (execution.key(), execution.entry.target().cloned());
        self.held.insert(key.clone(), held);
        let work = work(self.production.clone(), execution.clone());
        async move {
            Event::Execution(Done {
                key,
                target,
                result: work.await,
            })
        }
    }
}

/// Returns the ledger's new commit.
pub fn record(
    control: &mut ControlRepo,
    execution: &Execution,
    progress: Progress,
    claimed_by: Option<String>,
) -> Result<Sha> {
    let ExecutionKey {
        approval,
        line: runs,
    } = execution.key();
    let message = format!("{runs} of {}: {}", approval.short(), progress.state);
    let target = execution.entry.target().cloned();
    let record = ExecutionRecord {
        approval,
        runs,
        target,
        claimed_by,
        progress,
    };
    control
        .ledger
        .append(&control.repo, &message, &Record::Execution(record))
}
