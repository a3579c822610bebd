//! The checks that what is signed is what the signer read.

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::Result;

use super::Action;
use super::{ApprovalPreview, preview_id};
use crate::app::board::Trunk;
use crate::app::control_repo::ControlRepo;
use crate::base::problem::{ErrorKind, refuse};
use crate::gate::Approved;
use crate::git::{Commit, Repo};
use crate::model::names::Sha;

const MIN_HEAD_DIGITS: usize = 7;
const MAX_APPROVALS_SEARCHED: usize = 100;

impl ApprovalPreview<'_> {
    /// Refuses unless `given` names the head of the branch, or trunk's if nothing is merged.
    pub fn check_head(&self, given: &str) -> Result<()> {
        let prefix = given.to_lowercase();
        let is_named =
            |head: Sha| given.len() >= MIN_HEAD_DIGITS && head.to_string().starts_with(&prefix);
        if let Action::Preview(task) = self.action
            && let Some(work) = &task.facts.work
        {
            // Trunk's head says which work was read only if the branch has had no other.
            let has_one_head = matches!(task.facts.runs(), [run]
                if run.end.as_ref().is_some_and(|end| end.head == Some(work.head)));
            if is_named(work.head) || (has_one_head && is_named(self.trunk.head)) {
                return Ok(());
            }
        } else if is_named(self.merged_head.unwrap_or(self.trunk.head))
            || self.head_already_approved().is_some_and(is_named)
        {
            return Ok(());
        }
        refuse!(
            "--head {given} is not the head",
            "review what is there now, and pass at least {MIN_HEAD_DIGITS} digits of its id"
        )
    }

    /// The head that the task's work had, if it has landed and all of trunk is approved.
    ///
    /// A script that repeats its `approve` names that head, and is not refused.
    fn head_already_approved(&self) -> Option<Sha> {
        if self.merged_head.is_some() || self.trunk.reason().is_some() {
            return None;
        }
        Some(self.task?.facts.landing.as_ref()?.head)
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
        if let Some(task) = self.task
            && let Some(work) = &task.facts.work
            && repo.branch(&work.name) != Some(work.head)
        {
            return Err(moved(&work.name));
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
            preview_id(&commit.parents, &commit.message) == id
        })
    }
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
