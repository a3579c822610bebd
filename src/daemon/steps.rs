//! Carries out the planner's steps. A step that fails holds only its own task or execution.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::Timestamp;
use tracing::warn;

use super::run_start::{self, StartRequest};
use super::schedule::Item;
use super::{Daemon, executions, run, task_records};
use crate::app::board::{Board, Execution};
use crate::base::problem::one_line;
use crate::model::names::TaskId;
use crate::model::progress::ExecutionKey;
use crate::model::records::{Cause, TaskRecord};
use crate::model::task_status::{State, TaskStatus};
use crate::planner::decide::{Step, WorkspaceId};
use crate::store::lease::Lease;

/// A run that the planner wants started.
struct Start {
    task: TaskId,
    workspace: WorkspaceId,
    /// The lease of the person whose run it is, if it is by hand.
    lease: Option<Lease>,
}

impl Daemon {
    /// Whether the step must wait for the retry of its task or execution, or for the lease.
    pub(super) fn is_held(&self, step: &Step) -> bool {
        match step {
            Step::RecordNamesake { task } | Step::RecordLanding { task } => {
                self.schedule.is_held(&Item::Task(task.clone()))
            }
            Step::Claim { execution } | Step::RecordExecution { execution } => {
                self.schedule.is_held(&Item::Execution(execution.clone()))
            }
            Step::Start { .. } | Step::StartByHand { .. } | Step::Recover { .. } => {
                self.may_have_been_replaced() || self.cannot_get_runs_accepted()
            }
            Step::Open { .. } | Step::Prepare { .. } | Step::Execute { .. } => {
                self.may_have_been_replaced()
            }
            _ => false,
        }
    }

    /// The starts share one write to the ledger, and the landings another. Afterwards the board is
    /// out of date.
    pub(super) fn perform(&mut self, steps: Vec<Step>, board: &mut Board, now: Timestamp) {
        let mut starts = Vec::new();
        let mut outdated_records = Vec::new();
        let mut execution_steps = Vec::new();
        for step in steps {
            match step {
                Step::Open { workspace, restart } => {
                    let approved = &board.trunk.approved;
                    let workspaces = &mut self.workspaces;
                    let opening = workspaces.open(&self.control, approved, workspace, restart);
                    self.background.spawn(opening);
                }
                Step::Start { task, workspace } => starts.push(Start {
                    task,
                    workspace,
                    lease: None,
                }),
                Step::StartByHand { task, lease } => starts.push(Start {
                    task,
                    workspace: WorkspaceId::of_lease(&lease),
                    lease: Some(lease),
                }),
                Step::Recover { task, workspace } => {
                    let result = self.recover_run(board, &task, &workspace);
                    self.report_task(task, result, now);
                }
                Step::Stop { task, why } => self.runs.stop(&task, why),
                Step::Rebase { task } => self.rebase(board, task),
                Step::RecordNamesake { task } | Step::RecordLanding { task } => {
                    outdated_records.push(task);
                }
                Step::Prepare { ref execution }
                | Step::Claim { ref execution }
                | Step::Execute { ref execution }
                | Step::Discard { ref execution }
                | Step::Adopt { ref execution }
                | Step::RecordExecution { ref execution } => {
                    execution_steps.push((execution.clone(), step));
                }
                Step::WakeAt(_) => {}
            }
        }
        self.start_runs(starts, board, now);
        self.update_records(outdated_records, board, now);
        self.perform_execution_steps(execution_steps, board, now);
    }

    fn report_task(&mut self, task: TaskId, result: Result<()>, now: Timestamp) {
        let result = result.map(|()| None);
        self.schedule.report(Item::Task(task), result, now);
    }

    /// No run begins before the ledger has it.
    fn start_runs(&mut self, starts: Vec<Start>, board: &mut Board, now: Timestamp) {
        let mut runs = Vec::new();
        let mut updates = Vec::new();
        for start in starts {
            if start.workspace.project.is_none() {
                let repo = self.control.repo.folder();
                self.workspaces
                    .send_trunk(&start.workspace, repo, board.trunk.head);
            }
            let prepared = find_task(board, &start.task).and_then(|status| {
                let request = StartRequest {
                    board,
                    status,
                    workspace: &start.workspace,
                    lease: start.lease.as_ref(),
                    secrets: &self.options.secrets,
                    now,
                };
                run_start::prepare(&self.control, &request)
            });
            match prepared {
                Ok((run, update)) => {
                    if run.context.run.cause != Cause::Opinion {
                        show_as_running(board, &update.record);
                    }
                    runs.push((start, run));
                    updates.push(update);
                }
                Err(error) => self.report_task(start.task, Err(error), now),
            }
        }
        let results = task_records::write_all(&mut self.control, &updates);
        for ((start, run), written) in runs.into_iter().zip(results) {
            let result = written.and_then(|()| self.launch(run, &start.workspace));
            self.report_task(start.task, result, now);
        }
    }

    fn recover_run(&mut self, board: &Board, task: &TaskId, workspace: &WorkspaceId) -> Result<()> {
        let status = find_task(board, task)?;
        let secrets = &self.options.secrets;
        let run = self
            .runs
            .prepare_recovery(&self.control, &board.trunk, status, secrets)?;
        self.launch(run, workspace)
    }

    fn rebase(&mut self, board: &Board, task: TaskId) {
        let secrets = &self.options.secrets;
        let result = find_task(board, &task)
            .and_then(|status| run::rebase(&mut self.control, &board.trunk, status, secrets));
        if let Err(error) = result {
            let cause = one_line(&error);
            warn!("{task}: its branch cannot be moved onto trunk: {cause}");
            self.failed_rebases.insert(task, board.trunk.head);
        }
    }

    /// Writes to the ledger what git says of these tasks.
    fn update_records(&mut self, tasks: Vec<TaskId>, board: &Board, now: Timestamp) {
        let mut updates = Vec::new();
        for task in tasks {
            // Its start may have failed a moment ago.
            if self.schedule.is_held(&Item::Task(task.clone())) {
                continue;
            }
            let update = find_task(board, &task)
                .and_then(|status| task_records::update_from_git(&self.control, &status.facts));
            match update {
                Ok(update) => updates.extend(update),
                Err(error) => self.report_task(task, Err(error), now),
            }
        }
        let results = task_records::write_all(&mut self.control, &updates);
        for (update, result) in updates.into_iter().zip(results) {
            self.report_task(update.record.id, result, now);
        }
    }

    fn perform_execution_steps(
        &mut self,
        steps: Vec<(ExecutionKey, Step)>,
        board: &Board,
        now: Timestamp,
    ) {
        if steps.is_empty() {
            return;
        }
        let mut by_key = HashMap::new();
        for execution in &board.executions {
            by_key.insert(execution.key(), execution);
        }
        for (key, step) in steps {
            if let Err(error) = self.perform_execution_step(&step, by_key[&key], board, now) {
                self.schedule.fail(Item::Execution(key), error, now);
            }
        }
    }

    /// The steps that write count as the execution's item. The others only start background work,
    /// whose failures `Executions` retries at the pace of a container.
    fn perform_execution_step(
        &mut self,
        step: &Step,
        execution: &Execution,
        board: &Board,
        now: Timestamp,
    ) -> Result<()> {
        let item = Item::Execution(execution.key());
        let control = &mut self.control;
        let background = &mut self.background;
        match step {
            Step::RecordExecution { .. } => self.schedule.attempt(item, now, || {
                executions::record_progress(control, execution)
            }),
            Step::Claim { .. } => self.schedule.attempt(item, now, || {
                self.executions.claim(control, board, execution, now)
            }),
            Step::Prepare { .. } => self.executions.prepare(execution, background),
            Step::Execute { .. } => self.executions.execute(execution, background)?,
            Step::Discard { .. } => self.executions.discard(execution)?,
            Step::Adopt { .. } => {
                let remote = &self.integrations.remote;
                self.executions.adopt(execution, remote, background);
            }
            _ => unreachable!("{step:?} names no execution"),
        }
        Ok(())
    }
}

fn find_task<'a>(board: &'a Board, id: &TaskId) -> Result<&'a TaskStatus> {
    board.in_memory(id).context("the task is not on the board")
}

/// A briefing lists the other work in progress, and that includes the runs which start with it.
fn show_as_running(board: &mut Board, record: &TaskRecord) {
    let mut tasks = board.tasks.iter_mut();
    if let Some(task) = tasks.find(|task| task.facts.id == record.id) {
        task.state = State::Running;
        task.facts.record = Some(Arc::new(record.clone()));
    }
}
