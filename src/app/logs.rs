//! Finds the logs of a task's runs, or of a plan's executions.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;

use super::board::{Board, Execution};
use super::control_repo::ControlRepo;
use crate::base::clock;
use crate::base::problem::refuse;
use crate::gate::on_change_line;
use crate::model::layout;
use crate::model::progress::Stage;
use crate::model::records::Cause;
use crate::model::task_status::{State, TaskStatus};
use crate::store::task_folder;

/// The logs of one task or plan, as they are at one moment.
pub struct LogSeries {
    /// The log of each run or execution so far, and of the one that is about to start.
    pub paths: Vec<PathBuf>,
    /// One of them is running or is about to start.
    pub is_active: bool,
    /// The name, state and reason of the task or the plan, in a line.
    pub status: String,
    /// Whether it counts as a success if it ends in this state.
    pub is_success: bool,
}

/// How far a task's runs, or its second opinions, have got.
struct RunCount {
    begun: usize,
    is_running: bool,
    is_another_coming: bool,
}

impl LogSeries {
    /// `what` names a task, a plan or an `on_change`. With `of_opinions`, a task's logs are those
    /// of its second opinions in place of its runs.
    pub fn load(control: &mut ControlRepo, what: &str, of_opinions: bool) -> Result<Self> {
        let board = control.board(clock::now())?;
        let name = what.trim_start_matches("./");
        let of_executions = || Self::of_executions(control, &find_executions(&board, name));
        let names_execution = name.contains(':') || layout::is_within(name, layout::PLANS);
        if !names_execution {
            return match board.find(what) {
                Ok(task) => Ok(Self::of_task(control, task, of_opinions)),
                Err(error) => of_executions().ok_or(error),
            };
        }
        match of_executions() {
            Some(series) => Ok(series),
            None => refuse!(
                "no approval runs {what}",
                "`agentlab status` lists what has been approved to run"
            ),
        }
    }

    fn of_task(control: &ControlRepo, task: &TaskStatus, of_opinions: bool) -> Self {
        let facts = &task.facts;
        let count = if of_opinions {
            RunCount::of_opinions(task)
        } else {
            RunCount::of_runs(task)
        };
        let folder = task_folder(&facts.id, facts.generation());
        let last = count.begun + usize::from(count.is_another_coming);
        let paths =
            (1..=last).map(|number| control.state_dir.run_log(&folder, number, of_opinions));
        let mut status = format!("{}: {}", facts.id, task.state);
        if let Some(reason) = &task.reason {
            status += &format!(": {reason}");
        }
        Self {
            paths: paths.collect(),
            is_active: count.is_running || count.is_another_coming,
            status,
            is_success: matches!(
                task.state,
                State::Asking
                    | State::Review
                    | State::Merged
                    | State::Delivered
                    | State::Done
                    | State::Queued
            ),
        }
    }

    fn of_executions(control: &ControlRepo, executions: &[&Execution]) -> Option<Self> {
        let last = executions.last()?;
        let state = last.progress.state;
        let paths = executions.iter().map(|execution| {
            let approval = execution.approval.commit;
            control
                .state_dir
                .execution_log(approval, &execution.entry.line)
        });
        let mut status = format!("{}: {state}", last.entry.line);
        if let Some(reason) = &last.reason {
            status += &format!(": {reason}");
        }
        Some(Self {
            paths: paths.collect(),
            is_active: state == Stage::Running || last.is_coming,
            status,
            is_success: state == Stage::Succeeded,
        })
    }

    /// The position in `paths` of the log with this number, or else of the latest. A log that is
    /// yet to be written counts only for a reader who will wait for it.
    pub fn position(&self, number: Option<NonZeroUsize>, will_wait: bool) -> Option<usize> {
        let waits = will_wait && self.is_active;
        let position = match number {
            Some(number) => number.get() - 1,
            None if waits => self.paths.len().checked_sub(1)?,
            None => self.paths.iter().rposition(|path| path.exists())?,
        };
        let is_written = self.paths.get(position)?.exists();
        (is_written || waits).then_some(position)
    }
}

impl RunCount {
    fn of_runs(task: &TaskStatus) -> Self {
        Self {
            begun: task.facts.runs().len(),
            is_running: task.state == State::Running,
            is_another_coming: task.state == State::Queued,
        }
    }

    fn of_opinions(task: &TaskStatus) -> Self {
        let record = task.facts.record.as_ref();
        let in_progress = task.facts.in_progress();
        Self {
            begun: record.map_or(0, |record| record.opinions.len()),
            is_running: in_progress.is_some_and(|run| run.cause == Cause::Opinion),
            is_another_coming: task.reviewer.is_some(),
        }
    }
}

/// Every execution of the plan or `on_change` of this name, or of the only one that starts so.
fn find_executions<'a>(board: &'a Board, name: &str) -> Vec<&'a Execution> {
    let names = [
        name.to_owned(),
        format!("{}/{name}", layout::PLANS),
        on_change_line(name),
    ];
    let mut exact = Vec::new();
    let mut by_prefix: Vec<&Execution> = Vec::new();
    for execution in &board.executions {
        let line = &execution.entry.line;
        let mut rests = names.iter().filter_map(|name| line.strip_prefix(name));
        if rests.clone().any(|rest| rest.is_empty() || rest == ".md") {
            exact.push(execution);
        } else if rests.next().is_some() {
            by_prefix.push(execution);
        }
    }
    let is_unambiguous = by_prefix
        .windows(2)
        .all(|pair| pair[0].entry.line == pair[1].entry.line);
    if exact.is_empty() && is_unambiguous {
        by_prefix
    } else {
        exact
    }
}
