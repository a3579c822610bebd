//! The row of one task or one execution, with its reason under it.

use anstyle::Style;

use crate::app::board::Execution;
use crate::base::text;
use crate::cli::terminal::{BOLD, CYAN, DIM, GREEN, RED, YELLOW, paint, say};
use crate::model::progress::Stage;
use crate::model::reasons::{AgentHold, HoldReason};
use crate::model::task_status::{State, TaskStatus};

/// The width of the first column, which fits the longest state.
const STATE_WIDTH: usize = 9;

pub(super) struct TaskRow<'a> {
    pub task: &'a TaskStatus,
    pub id_width: usize,
    /// What follows the id.
    pub details: &'a str,
    pub shows_reason: bool,
    /// The list of agents follows, and has the output of a failed build.
    pub is_above_agents: bool,
}

impl TaskRow<'_> {
    pub fn print(&self) {
        let task = self.task;
        let id = &task.facts.id;
        let state = state_cell(colour(task.state), task.state);
        if self.details.is_empty() {
            say!("  {state}  {}", paint(BOLD, id));
        } else {
            let id = paint(BOLD, format!("{id:width$}", width = self.id_width));
            say!("  {state}  {id}  {}", paint(DIM, self.details));
        }
        if let Some(HoldReason::Agent(AgentHold::BuildFailed(build))) = task.hold()
            && self.is_above_agents
        {
            print_under_row(format!("{}; its last lines are below", build.fact));
        } else if self.shows_reason
            && let Some(reason) = &task.reason
        {
            print_under_row(reason);
        }
        if !task.state.is_finished() {
            for warning in task.facts.warnings() {
                print_under_row(warning);
            }
        }
    }
}

/// Prints a task that is not part of a list.
pub fn print_task(task: &TaskStatus) {
    let row = TaskRow {
        task,
        id_width: 0,
        details: task.agent.as_deref().unwrap_or_default(),
        shows_reason: true,
        is_above_agents: false,
    };
    row.print();
}

pub fn print_execution(execution: &Execution) {
    let state = execution.progress.state;
    let style = match state {
        Stage::Succeeded => GREEN,
        _ if execution.is_settled() => DIM,
        Stage::Failed | Stage::Unknown => RED,
        _ => CYAN,
    };
    let approval = execution.approval.commit.short();
    let details = match execution.entry.target() {
        Some(target) => format!("on {target}, approval {approval}"),
        None => format!("approval {approval}"),
    };
    say!(
        "  {}  {}  {}",
        state_cell(style, state),
        paint(BOLD, &execution.entry.line),
        paint(DIM, details)
    );
    if let Some(reason) = &execution.reason {
        print_under_row(reason);
    }
}

pub fn colour(state: State) -> Style {
    match state {
        State::Asking | State::Review | State::Merged | State::Delivered => YELLOW,
        State::Failed | State::Invalid => RED,
        State::Running | State::Queued => CYAN,
        State::Waiting | State::Cancelled | State::Reverted => DIM,
        State::Done => GREEN,
    }
}

pub(super) fn state_cell(style: Style, state: impl std::fmt::Display) -> String {
    paint(style, format!("{state:STATE_WIDTH$}"))
}

/// Prints a line that is level with the second column.
pub(super) fn print_under_row(line: impl ToString) {
    say!("  {:STATE_WIDTH$}  {}", "", text::line(&line.to_string()));
}
