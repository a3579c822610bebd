//! One person's pass through the work that waits: take each, send it back or skip it, and then sign
//! once for all that was taken.
//!
//! The choices are kept in this machine's database. They decide only what is shown and offered.

mod attention;
mod order;

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::TaskReview;
use crate::app::approve::{Batch, LeftOut};
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::base::problem::refuse;
use crate::base::text;
use crate::git::Change;
use crate::model::names::{Name, Sha};
use crate::model::task_status::TaskStatus;
use crate::store::Database;

pub use self::attention::Attention;

pub struct Inbox<'a> {
    control: &'a ControlRepo,
    board: &'a Board,
    database: &'a Database,
    /// The kind of the database's notes that has this person's choices, by task.
    notes: String,
    looks: BTreeMap<String, Look>,
    /// All that is in review, with what needs most attention first.
    pub waiting: Vec<&'a TaskStatus>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Choice {
    Take,
    SendBack,
    Skip,
}

/// A person's latest choice for a task.
#[derive(Serialize, Deserialize)]
struct Look {
    choice: Choice,
    head: Option<Sha>,
    /// The approval in force at the time. A skip lasts until the next.
    approval: Sha,
    /// How many runs the task had had. Work that was sent back is offered again after the next.
    runs: usize,
    /// The latest work that they took or sent back.
    read: Option<ReadWork>,
}

#[derive(Serialize, Deserialize)]
struct ReadWork {
    head: Sha,
    /// The commits that it was compared with, whose changes were therefore not shown.
    bases: Vec<Sha>,
    /// The digest of each change that was shown in full.
    changes: Vec<String>,
}

/// What is to be signed at the end of a pass.
pub struct Taken<'a> {
    pub tasks: Vec<&'a TaskStatus>,
    /// They were taken, and cannot be signed with the others.
    pub left_out: Vec<LeftOut<'a>>,
}

/// The changes that a person has been shown already.
#[derive(Default)]
pub struct SeenChanges(HashSet<String>);

impl<'a> Inbox<'a> {
    pub fn open(
        control: &'a ControlRepo,
        board: &'a Board,
        database: &'a Database,
        person: &str,
    ) -> Result<Self> {
        let notes = format!("inbox of {person}");
        Ok(Self {
            looks: database.notes(&notes)?,
            waiting: order::waiting(board),
            control,
            board,
            database,
            notes,
        })
    }

    /// The choice that stands for the task's work as it is now.
    pub fn choice(&self, task: &TaskStatus) -> Option<Choice> {
        let look = self.looks.get(&*task.facts.id)?;
        let is_current = look.approval == self.board.trunk.approved.commit;
        let lasts = match look.choice {
            Choice::Take => is_current || task.facts.work.is_some(),
            Choice::SendBack => is_current && look.runs == task.facts.runs().len(),
            Choice::Skip => is_current,
        };
        (lasts && look.head == head_of(task)).then_some(look.choice)
    }

    pub fn with_choice(&self, choice: Choice) -> Vec<&'a TaskStatus> {
        let mut tasks = self.waiting.clone();
        tasks.retain(|task| self.choice(task) == Some(choice));
        tasks
    }

    pub fn next_undecided(&self) -> Option<&'a TaskStatus> {
        self.waiting
            .iter()
            .copied()
            .find(|task| self.choice(task).is_none())
    }

    /// An earlier head of the task's branch that the person has read. There is none if that was
    /// built on a commit which has since become part of this task's own work.
    pub fn last_read(&self, review: &TaskReview<'_>) -> Option<Sha> {
        let read = self.looks.get(&*review.task.facts.id)?.read.as_ref()?;
        let repo = &self.control.repo;
        let is_still_below = |base: &Sha| repo.contains(review.work.trunk, *base).unwrap_or(false);
        let has_moved = Some(read.head) != head_of(review.task);
        (has_moved && read.bases.iter().all(is_still_below)).then_some(read.head)
    }

    pub fn choose(&mut self, review: &TaskReview<'_>, choice: Choice) -> Result<()> {
        if choice == Choice::Skip {
            return self.skip(review.task);
        }
        let mut bases = vec![self.board.trunk.head];
        bases.extend(review.task.facts.stacked_on().iter().map(|work| work.head));
        let read = ReadWork {
            head: review.work.head,
            bases,
            changes: changes_shown_in_full(self.control, review)?,
        };
        self.save(review.task, choice, Some(read))
    }

    /// Work that is skipped does not count as read.
    pub fn skip(&mut self, task: &TaskStatus) -> Result<()> {
        let earlier = self.looks.remove(&*task.facts.id);
        self.save(task, Choice::Skip, earlier.and_then(|look| look.read))
    }

    fn save(&mut self, task: &TaskStatus, choice: Choice, read: Option<ReadWork>) -> Result<()> {
        let look = Look {
            choice,
            head: head_of(task),
            approval: self.board.trunk.approved.commit,
            runs: task.facts.runs().len(),
            read,
        };
        let id = task.facts.id.to_string();
        self.database.note(&self.notes, &id, &look)?;
        self.looks.insert(id, look);
        self.forget_finished()
    }

    fn forget_finished(&mut self) -> Result<()> {
        let is_finished = |id: &String, _: &mut Look| {
            let task = self.board.in_memory(id);
            task.is_none_or(|task| task.state.is_finished())
        };
        for (id, _) in self.looks.extract_if(.., is_finished) {
            self.database.forget(&self.notes, &id)?;
        }
        Ok(())
    }

    pub fn taken(&self) -> Result<Taken<'a>> {
        let mut tasks = Vec::new();
        let mut left_out = Vec::new();
        for task in self.with_choice(Choice::Take) {
            match self.check_alone(task) {
                Ok(()) => tasks.push(task),
                Err(error) => left_out.push(LeftOut { task, error }),
            }
        }
        left_out.extend(Batch::of(self.control, self.board, &tasks)?.left_out);
        tasks.retain(|task| {
            left_out
                .iter()
                .all(|other| other.task.facts.id != task.facts.id)
        });
        Ok(Taken { tasks, left_out })
    }

    /// Findings are never overridden in passing, among other work.
    fn check_alone(&self, task: &TaskStatus) -> Result<()> {
        let id = &task.facts.id;
        let review = TaskReview::new(self.control, self.board, task)?;
        if !review.work.findings.is_empty() {
            let findings = text::count(review.work.findings.len(), "policy finding");
            refuse!(
                "{id} has {findings}",
                "send it back, or approve it alone and override them"
            );
        }
        if let Some(project) = &review.project {
            project.tree_to_deliver()?;
        }
        Ok(())
    }

    /// What the person has read of these tasks' work.
    pub fn seen(&self, tasks: &[&TaskStatus]) -> SeenChanges {
        let read = tasks
            .iter()
            .filter_map(|task| self.looks.get(&*task.facts.id)?.read.as_ref());
        SeenChanges(read.flat_map(|work| work.changes.clone()).collect())
    }
}

impl SeenChanges {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Those of the changes, in a project or in the control repo, that are not among these.
    pub fn unseen(&self, project: Option<&Name>, changes: &[Change]) -> Vec<Change> {
        let mut unseen = changes.to_vec();
        unseen.retain(|change| !self.0.contains(&digest_in(project, change)));
        unseen
    }
}

/// A value that changes with any line of a review's diffs.
pub fn shown_digest(control: &ControlRepo, review: &TaskReview<'_>) -> String {
    let mut digests = vec![review.work.head.to_string()];
    for part in review.parts(control) {
        digests.extend(
            part.changes
                .iter()
                .map(|change| digest_in(part.project, change)),
        );
    }
    text::digest(digests)
}

/// A renamed or copied file is shown only as an edit of its source, which nobody may have read.
fn changes_shown_in_full(control: &ControlRepo, review: &TaskReview<'_>) -> Result<Vec<String>> {
    let mut digests = Vec::new();
    for part in review.parts(control) {
        for paired in part.repo.pair_renames(&part.changes)? {
            if paired.source.is_none() {
                digests.push(digest_in(part.project, &paired.change));
            }
        }
    }
    Ok(digests)
}

fn digest_in(project: Option<&Name>, change: &Change) -> String {
    let project = project.map_or("", |name| name);
    format!("{project}:{}", change.digest())
}

/// Work that is back in review because its project has moved has no branch.
pub fn head_of(task: &TaskStatus) -> Option<Sha> {
    match (&task.facts.work, &task.facts.landing) {
        (Some(work), _) => Some(work.head),
        (None, Some(landing)) => Some(landing.head),
        (None, None) => None,
    }
}
