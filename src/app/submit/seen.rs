//! What a person saw when they asked for something, so that the request is refused if that has changed.

use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::requests::{Relayed, Request};
use crate::app::board::Board;
use crate::base::problem::{problem, refuse};
use crate::base::text;
use crate::git::Repo;
use crate::model::names::slug;
use crate::model::records::Proposed;
use crate::model::task::Status;
use crate::model::task_status::{State, TaskStatus};

pub struct Question<'a> {
    /// A task's questions are numbered from 1.
    pub number: usize,
    /// The number of the run that asked it.
    pub run: usize,
    pub text: &'a str,
}

/// Which question an answer is for. It is stored in the inbox.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answering {
    /// Whichever is open.
    #[default]
    Open,
    Number(usize),
    /// The sender named none and may have read an old message, so the task must have asked only one.
    OnlyOne,
}

impl TaskStatus {
    /// All that its runs have asked, oldest first.
    pub fn questions(&self) -> Vec<Question<'_>> {
        let mut questions = Vec::new();
        for run in self.facts.runs() {
            if let Some(text) = run.end.as_ref().and_then(|end| end.question.as_deref()) {
                questions.push(Question {
                    number: questions.len() + 1,
                    run: run.number,
                    text,
                });
            }
        }
        questions
    }

    pub fn open_question(&self) -> Option<Question<'_>> {
        if self.state != State::Asking {
            return None;
        }
        self.questions().pop()
    }

    /// A value that changes when the task's text does, and when another run starts.
    pub fn seen(&self) -> String {
        let last_start = self
            .facts
            .runs()
            .last()
            .map(|run| run.started_at.to_string());
        format!("{}-{}", self.text_key(), &text::digest(last_start)[..8])
    }

    /// As [`Self::seen`], for a task that this one's agent has proposed.
    pub fn seen_proposal(&self, proposed: &Proposed) -> String {
        text::digest([
            &*self.facts.id,
            &*proposed.id,
            &proposed.title,
            &proposed.description,
        ])[..16]
            .into()
    }

    fn text_key(&self) -> &str {
        self.facts.task.as_ref().map_or("invalid", |task| &task.key)
    }
}

impl Answering {
    pub fn check(self, card: &TaskStatus, open: &Question<'_>) -> Result<()> {
        let id = &card.facts.id;
        let number = open.number;
        let shown = open.shown();
        match self {
            Self::Number(named) if named != number => refuse!(
                "question {named} of {id} is not open, so nothing was committed; it now asks {shown}",
                "answer question {number} instead"
            ),
            Self::OnlyOne if number > 1 => refuse!(
                "{id} has asked more than one question, so nothing was committed; it now asks {shown}",
                "to answer that one, send: /answer {id}#{number} TEXT (through the API, add the task's `seen`)"
            ),
            _ => Ok(()),
        }
    }
}

impl Question<'_> {
    fn shown(&self) -> String {
        format!(
            "question {}: \"{}\"",
            self.number,
            text::short(self.text, 600)
        )
    }
}

impl Request {
    /// Refuses if the task or the proposal is no longer as it was when it had the value `seen`.
    pub fn check_seen(&self, repo: &Repo, board: &Board, seen: &str) -> Result<()> {
        let is_same = |card: &TaskStatus| match self {
            // A run that has started meanwhile is no reason not to stop the task.
            Self::Cancel { .. } => seen.split('-').next() == Some(card.text_key()),
            _ => seen == card.seen(),
        };
        match self {
            Self::Revise { id, .. }
            | Self::Answer { id, .. }
            | Self::Retry { id }
            | Self::Cancel { id } => {
                let card = board.find_unless_deleted(repo, id)?;
                if is_same(card) {
                    return Ok(());
                }
                let now = match card.open_question() {
                    Some(question) => format!("it now asks {}", question.shown()),
                    None => format!("its state is now {}", card.state),
                };
                let id = &card.facts.id;
                refuse!(
                    "{id} has changed since you saw it, so nothing was committed; {now}",
                    "read it again first"
                )
            }
            Self::Accept { id } | Self::Decline { id } => {
                let (card, proposed) = board.find_proposal(id)?;
                if seen != card.seen_proposal(&proposed) {
                    refuse!(
                        "the proposal {id} has changed since you saw it, so nothing was committed",
                        "read it again first"
                    );
                }
                Ok(())
            }
            Self::Task { .. } | Self::Plan { .. } | Self::Alert(_) | Self::Resolved { .. } => {
                Ok(())
            }
        }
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

impl Board {
    /// The task with exactly this id.
    pub fn find_exactly(&self, id: &str) -> Result<&TaskStatus> {
        self.get(id)?.ok_or_else(|| self.gone(id))
    }

    /// As [`Self::find`], but the whole id of a deleted task is never taken for the start of another's.
    pub fn find_unless_deleted(&self, repo: &Repo, words: &str) -> Result<&TaskStatus> {
        let card = self.find(words)?;
        let wanted = slug(words);
        if *card.facts.id == *wanted || card.facts.path.as_deref() == Some(words) {
            return Ok(card);
        }
        let folders = self
            .trunk
            .approved
            .config
            .tasks
            .iter()
            .map(|folder| &*folder.0);
        for path in repo.deleted_paths(self.trunk.head, folders)? {
            // Backlog.md names a file "ID - Title.md".
            let id = path.stem().split(" - ").next().unwrap_or_default();
            if slug(id) == wanted {
                return Err(self.gone(words));
            }
        }
        Ok(card)
    }

    /// Stops and holds each task whose cancellation waits in the inbox, since trunk may not take it for long.
    pub fn hold_cancelled(&mut self, repo: &Repo, waiting: &[Relayed]) {
        for relayed in waiting {
            let Request::Cancel { id } = &relayed.request else {
                continue;
            };
            if relayed.check_seen(repo, self).is_err() {
                continue;
            }
            if let Some(card) = self.tasks.iter_mut().find(|card| *card.facts.id == **id) {
                card.hold_for_cancellation();
            }
        }
    }

    fn gone(&self, id: &str) -> anyhow::Error {
        problem(
            format!(
                "there is no task `{id}` on {}. It is gone, or was never there",
                self.trunk.name
            ),
            "the board lists the tasks that there are",
        )
    }
}

impl TaskStatus {
    fn hold_for_cancellation(&mut self) {
        if !matches!(self.state, State::Running | State::Queued | State::Waiting) {
            return;
        }
        if let Ok(task) = &mut self.facts.task {
            Arc::make_mut(task).status = Status::Cancelled;
        }
        if self.state != State::Running {
            self.state = State::Waiting;
            self.reason = Some("it is cancelled, but the daemon has yet to commit that".into());
            self.pending_run = None;
            self.wakes_at = None;
            self.is_stuck = false;
        }
    }
}
