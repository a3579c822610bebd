//! Finds the log that a request names, and tells whether it is still being written.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::app::board::{Board, Execution};
use crate::base::problem::refuse;
use crate::model::names::{Name, TaskId};
use crate::model::progress::Stage;
use crate::model::records::Run;
use crate::model::task_status::TaskStatus;
use crate::store::StateDir;
use crate::web::context::RequestContext;

/// An input that names a log.
pub trait LogQuery {
    fn find(self, context: &RequestContext) -> Result<FoundLog>;
}

pub struct FoundLog {
    /// The file need not exist yet.
    pub path: PathBuf,
    /// What it is called as a download.
    pub name: String,
    pub writer: LogWriter,
}

pub enum LogWriter {
    Run {
        task: TaskId,
        number: Option<NonZeroUsize>,
        is_opinion: bool,
    },
    Execution(String),
    Chat(Name),
}

#[derive(Deserialize, JsonSchema)]
pub struct RunLog {
    id: String,
    /// From 1. Default: the latest.
    run: Option<NonZeroUsize>,
    /// The log of a second opinion.
    #[serde(default)]
    opinion: bool,
}

#[derive(Deserialize, JsonSchema)]
pub struct ExecutionLog {
    id: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct ChatLog {
    session: Name,
    /// The number of the `accepted` entry, or of the one that the model replies to.
    entry: usize,
}

impl LogQuery for RunLog {
    fn find(self, context: &RequestContext) -> Result<FoundLog> {
        let task = context.find_task(&self.id)?;
        let id = &task.facts.id;
        let Some(run) = find_run(task, self.run, self.opinion) else {
            refuse!(NotFound, "{id} has no such run", "its history lists them");
        };
        Ok(FoundLog {
            path: context.control.log_of(id, run),
            name: format!("{id}-{}", run.name().replace(' ', "-")),
            // The number is fixed now, or a later run would be taken for this one.
            writer: LogWriter::Run {
                task: id.clone(),
                number: NonZeroUsize::new(run.number),
                is_opinion: self.opinion,
            },
        })
    }
}

impl LogQuery for ExecutionLog {
    fn find(self, context: &RequestContext) -> Result<FoundLog> {
        let execution = find_execution(&context.board, &self.id)?;
        let state_dir = &context.state.state_dir;
        Ok(FoundLog {
            path: state_dir.execution_log(execution.approval.commit, &execution.entry.line),
            name: format!("execution-{}", self.id),
            writer: LogWriter::Execution(self.id),
        })
    }
}

impl LogQuery for ChatLog {
    fn find(self, context: &RequestContext) -> Result<FoundLog> {
        Ok(FoundLog {
            path: context.state.state_dir.chat_log(&self.session, self.entry),
            name: format!("chat-{}-{}", self.session, self.entry),
            writer: LogWriter::Chat(self.session),
        })
    }
}

impl LogWriter {
    /// Whether it may write more. This can read git and the state folder.
    pub fn is_active(&self, board: &Board, state_dir: &StateDir) -> bool {
        match self {
            Self::Run {
                task,
                number,
                is_opinion,
            } => {
                let Ok(Some(task)) = board.get(task) else {
                    return false;
                };
                find_run(task, *number, *is_opinion).is_some_and(|run| run.end.is_none())
            }
            Self::Execution(id) => find_execution(board, id).is_ok_and(|execution| {
                matches!(execution.progress.state, Stage::Pending | Stage::Running)
            }),
            Self::Chat(session) => state_dir.chat_is_busy(session),
        }
    }
}

/// With no `number`, it returns the latest.
fn find_run(task: &TaskStatus, number: Option<NonZeroUsize>, is_opinion: bool) -> Option<&Run> {
    let record = task.facts.record.as_ref()?;
    let runs = if is_opinion {
        &record.opinions
    } else {
        &record.runs
    };
    match number {
        Some(number) => runs.get(number.get() - 1),
        None => runs.last(),
    }
}

pub fn find_execution<'a>(board: &'a Board, id: &str) -> Result<&'a Execution> {
    for execution in board.executions.iter().rev() {
        // An id begins with its approval, which is cheaper to compare than the whole is to make.
        if id.starts_with(&execution.approval.commit.short()) && execution.id() == id {
            return Ok(execution);
        }
    }
    refuse!(
        NotFound,
        "there is no such execution",
        "the status lists them"
    )
}
