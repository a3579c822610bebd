//! Refuses a request if its task or proposal has changed since the person read it.
//!
//! Whatever shows a task or a proposal also gives out a `seen` value, which works like an HTTP
//! entity tag. A request carries that value back.

use anyhow::Result;

use super::requests::{Relayed, Request};
use crate::app::board::Board;
use crate::base::problem::refuse;
use crate::base::text;
use crate::git::Repo;
use crate::model::task_status::TaskStatus;

impl TaskStatus {
    /// A value that changes when the task's text does, and when another run starts.
    pub fn seen(&self) -> String {
        let last_run = self.facts.runs().last();
        let last_start = last_run.map(|run| run.started_at.to_string());
        format!("{}-{}", self.text_key(), &text::digest(last_start)[..8])
    }

    fn text_key(&self) -> &str {
        match &self.facts.task {
            Ok(task) => &task.key,
            Err(_) => "invalid",
        }
    }
}

impl Request {
    /// Refuses if the task or the proposal is no longer as it was when it had the value `seen`.
    pub fn check_seen(&self, repo: &Repo, board: &Board, seen: &str) -> Result<()> {
        match self {
            Self::Revise { id, .. } | Self::Answer { id, .. } | Self::Retry { id } => {
                let task = board.find_unless_deleted(repo, id)?;
                if seen != task.seen() {
                    return refuse_changed_task(task);
                }
            }
            Self::Cancel { id } => {
                // A run that has started meanwhile is no reason not to stop the task, so only the
                // part of the value that stands for the text is compared.
                let task = board.find_unless_deleted(repo, id)?;
                if seen.split('-').next() != Some(task.text_key()) {
                    return refuse_changed_task(task);
                }
            }
            Self::Accept { id, .. } | Self::AcceptGraph { id, .. } | Self::Decline { id } => {
                if seen != board.find_proposal(id)?.seen() {
                    refuse!(
                        Conflict,
                        "the proposal {id} has changed since you saw it, so nothing was committed",
                        "read it again first"
                    );
                }
            }
            Self::Task { .. }
            | Self::Tasks { .. }
            | Self::Note { .. }
            | Self::Mend { .. }
            | Self::Plan { .. }
            | Self::Alert(_)
            | Self::Resolved { .. } => {}
        }
        Ok(())
    }
}

impl Relayed {
    pub fn check_seen(&self, repo: &Repo, board: &Board) -> Result<()> {
        match &self.seen {
            Some(seen) => self.request.check_seen(repo, board, seen),
            None => Ok(()),
        }
    }
}

fn refuse_changed_task(task: &TaskStatus) -> Result<()> {
    let id = &task.facts.id;
    let present = match task.open_question() {
        Some(question) => format!("it now asks {}", question.describe()),
        None => format!("its state is now {}", task.state),
    };
    refuse!(
        Conflict,
        "{id} has changed since you saw it, so nothing was committed; {present}",
        "read it again first"
    )
}
