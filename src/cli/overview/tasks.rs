//! The tasks of the board, in sections.

use anyhow::Result;
use jiff::Timestamp;

use super::rows::TaskRow;
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::base::text;
use crate::cli::terminal::{DIM, heading, paint, say};
use crate::model::records::Outcome;
use crate::model::task_status::{State, TaskStatus};

/// A longer id does not widen the column, and pushes only its own row out of line.
const MAX_ID_WIDTH: usize = 44;

pub fn print(
    control: &ControlRepo,
    board: &Board,
    max_finished: usize,
    now: Timestamp,
) -> Result<()> {
    let finished = board.finished("", 0..max_finished)?;
    let hidden = finished.total.saturating_sub(finished.tasks.len());
    let mut tasks = board.in_order();
    tasks.extend(finished.tasks);
    if tasks.is_empty() {
        say!("\nThere are no tasks. Add one with: agentlab task \"What to do\"");
    }

    let id_width = id_width(&tasks);
    for section in tasks.chunk_by(|one, other| one.section() == other.section()) {
        let first = section[0];
        let mut count = section.len();
        let is_finished = first.state >= State::Cancelled;
        if is_finished {
            count += hidden;
        }
        heading(&format!("{} ({count})", first.section().title()));
        for task in section {
            let row = TaskRow {
                task,
                id_width,
                details: &details(control, task, now),
                shows_reason: !task.reason_is_obvious(),
                is_above_agents: true,
            };
            row.print();
        }
        if section.iter().any(|task| task.state == State::Review) {
            say!("  {}", paint(DIM, "Read one with `agentlab review ID`."));
        }
    }
    if hidden > 0 {
        let note = format!("and {hidden} more (--all lists them)");
        say!("  {}", paint(DIM, note));
    }
    Ok(())
}

fn id_width(tasks: &[&TaskStatus]) -> usize {
    let widths = tasks.iter().map(|task| task.facts.id.len());
    let widest = widths.filter(|width| *width <= MAX_ID_WIDTH).max();
    widest.unwrap_or(0)
}

/// The task's project, agent, cost, age and size, as far as it has them.
fn details(control: &ControlRepo, task: &TaskStatus, now: Timestamp) -> String {
    let mut details = Vec::new();
    if let Some(project) = &task.facts.project {
        details.push(project.name.to_string());
    }
    if let Some(agent) = &task.agent {
        details.push(agent.to_string());
    }
    let cost = control.usage_of_task(&task.facts).describe();
    if !cost.is_empty() {
        details.push(cost);
    }
    if let Some(time) = task.last_news() {
        let mut age = text::roughly(time, now);
        if task.state != State::Running {
            age += " ago";
        }
        details.push(age);
    }
    if let Some(size) = task.size() {
        details.push(size);
    }
    if task.state == State::Done
        && let Some(run) = task.facts.runs().last()
        && run.ended(Outcome::Answered).is_some()
    {
        details.push("`agentlab show` has the answer".into());
    }
    details.join(" · ")
}
