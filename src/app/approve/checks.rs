//! The checks that what is signed is what the signer read.

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::Result;

use super::{Action, ApprovalPreview};
use crate::app::board::Trunk;
use crate::app::control_repo::ControlRepo;
use crate::base::problem::{ErrorKind, refuse};
use crate::base::text;
use crate::gate::Approved;
use crate::gate::trailers::{SINCE, TREE};
use crate::git::{Change, Commit, Repo};
use crate::model::names::Sha;
use crate::model::task_status::TaskStatus;

const MIN_HEAD_DIGITS: usize = 7;
const MAX_APPROVALS_SEARCHED: usize = 100;

impl ApprovalPreview<'_> {
    /// Refuses unless each of `given` names the head of its task's branch, in order, or trunk's if
    /// nothing is merged.
    pub fn check_heads(&self, given: &[String]) -> Result<()> {
        if given.len() != self.tasks.len().max(1) {
            let heads = text::count(given.len(), "head");
            let tasks = text::count(self.tasks.len(), "task");
            refuse!(
                "there are {heads} for {tasks}",
                "give one --head for each task, in order"
            );
        }
        for (position, head) in given.iter().enumerate() {
            self.check_head(self.tasks.get(position).copied(), head)?;
        }
        Ok(())
    }

    fn check_head(&self, task: Option<&TaskStatus>, given: &str) -> Result<()> {
        let prefix = given.to_lowercase();
        let is_named =
            |head: Sha| given.len() >= MIN_HEAD_DIGITS && head.to_string().starts_with(&prefix);
        let work = task.and_then(|task| task.facts.work.as_ref());
        if let Action::Preview(task) = self.action
            && let Some(work) = &task.facts.work
        {
            // Trunk's head says which work was read only if the branch has had no other.
            let has_one_head = matches!(task.facts.runs(), [run]
                if run.end.as_ref().is_some_and(|end| end.head == Some(work.head)));
            if is_named(work.head) || (has_one_head && is_named(self.trunk.head)) {
                return Ok(());
            }
        } else if is_named(work.map_or(self.trunk.head, |work| work.head))
            || self.head_already_approved(task).is_some_and(is_named)
        {
            return Ok(());
        }
        let of_task = task
            .map(|task| format!(" of {}", task.facts.id))
            .unwrap_or_default();
        refuse!(
            "--head {given} is not the head{of_task}",
            "review what is there now, and pass at least {MIN_HEAD_DIGITS} digits of its id"
        )
    }

    /// The head that the task's work had, if it has landed and all of trunk is approved.
    ///
    /// A script that repeats its `approve` names that head, and is not refused.
    fn head_already_approved(&self, task: Option<&TaskStatus>) -> Option<Sha> {
        let facts = &task?.facts;
        if facts.work.is_some() || self.trunk.reason().is_some() {
            return None;
        }
        Some(facts.landing.as_ref()?.head)
    }

    /// A value that changes with anything that the signature covers or starts. Who signs and when
    /// are no part of it, and nor are the files of other tasks, which need no approval.
    pub fn id(&self) -> String {
        let tasks = text::digest(self.tasks.iter().map(|task| {
            let facts = &task.facts;
            format!(
                "{:?} {}",
                facts.task.as_ref().map(|task| &task.key),
                task.is_withdrawn()
            )
        }));
        let commit = commit_digest(&self.parents, &self.message, &self.content);
        format!("{commit}{}", &tasks[..16])
    }

    /// Refuses unless this is the preview that had the id `seen`, and git has not moved on from it.
    pub fn check_id(&self, repo: &Repo, seen: &str) -> Result<()> {
        // The board that this was made from may be a moment behind git.
        self.check_branch_unmoved(repo)?;
        if repo.branch(&self.trunk.name) != Some(self.trunk.head) {
            return Err(moved(&self.trunk.name));
        }
        if self.id() != seen || self.is_empty() {
            if self.draft.projects.is_empty() {
                return Err(moved("the branch or trunk"));
            }
            return Err(moved("the branch, trunk or the project"));
        }
        Ok(())
    }

    pub(super) fn check_branch_unmoved(&self, repo: &Repo) -> Result<()> {
        for work in self
            .tasks
            .iter()
            .filter_map(|task| task.facts.work.as_ref())
        {
            if repo.branch(&work.name) != Some(work.head) {
                return Err(moved(&work.name));
            }
        }
        Ok(())
    }

    /// The approval that was made from the preview with this id, if there is a recent one.
    pub fn find_signed(
        control: &ControlRepo,
        trunk: &Trunk,
        id: &str,
    ) -> Result<Option<Arc<Approved>>> {
        find_recent_approval(control, trunk, |commit| {
            let previous = commit
                .trailers(SINCE)
                .into_iter()
                .filter_map(|since| control.chain.approval(since.parse().ok()?));
            let mut contents = vec![String::new()];
            contents.extend(
                previous.filter_map(|previous| {
                    content_digest(&control.repo, previous, commit.tree).ok()
                }),
            );
            contents.iter().any(|content| {
                id.starts_with(&commit_digest(&commit.parents, &commit.message, content))
            })
        })
    }
}

/// A digest of how a tree differs from an approval's, apart from task files.
pub(super) fn content_digest(repo: &Repo, previous: &Approved, tree: Sha) -> Result<String> {
    Ok(text::digest(
        previous.changes_to(repo, tree)?.iter().map(Change::digest),
    ))
}

/// A digest of an approval's commit, with `content` in place of its tree and of trunk's head.
fn commit_digest(parents: &[Sha], message: &str, content: &str) -> String {
    let mut parts: Vec<String> = parents.iter().skip(1).map(Sha::to_string).collect();
    let lines = message.lines().filter(|line| !line.starts_with(TREE));
    parts.extend(lines.map(String::from));
    parts.push(content.into());
    text::digest(parts)[..48].into()
}

/// Refuses if trunk has changes of its own, which a script that names only a task has not read.
pub fn check_trunk_is_approved(trunk: &Trunk) -> Result<()> {
    if let Some(reason) = trunk.reason() {
        refuse!("{reason}", "add --trunk to cover that too");
    }
    Ok(())
}

/// Refuses if anything but task files has changed on trunk since it had the tree that was read.
pub fn check_only_tasks_changed(repo: &Repo, trunk: &Trunk, reviewed_tree: Sha) -> Result<()> {
    for change in repo.changes(reviewed_tree, trunk.tree)? {
        if !trunk.approved.needs_no_approval(&change) {
            let path = &change.path;
            refuse!(
                "somebody pushed a change to {path} meanwhile, so nothing was approved",
                "review that, then run this again"
            );
        }
    }
    Ok(())
}

/// The latest approval whose commit is wanted, as git has trunk now, which may be ahead of `trunk`.
pub fn find_recent_approval(
    control: &ControlRepo,
    trunk: &Trunk,
    is_wanted: impl Fn(&Commit) -> bool,
) -> Result<Option<Arc<Approved>>> {
    let repo = &control.repo;
    let mut chain = Cow::Borrowed(&control.chain);
    if let Some(head) = repo.branch(&trunk.name)
        && head != trunk.head
    {
        chain.to_mut().advance(repo, head)?;
    }
    for approval in chain.approvals().iter().rev().take(MAX_APPROVALS_SEARCHED) {
        if is_wanted(&repo.commit(approval.commit)?) {
            return Ok(Some(approval.clone()));
        }
    }
    Ok(None)
}

pub(super) fn moved(what: &str) -> anyhow::Error {
    ErrorKind::Conflict.error(
        format!("{what} has moved since this was shown, so nothing was approved"),
        "load it again, and read what is there now",
    )
}
