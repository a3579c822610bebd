//! Pushes a signed commit to its project. Nothing else in agentlab writes to a project's repo.
//!
//! It looks at the remote before it pushes, so it may be repeated after a crash at any point.

use anyhow::Result;

use super::SignedDelivery;
use super::stack;
use crate::base::problem::refuse;
use crate::git::{Merge, Mirror, NewCommit, Repo};
use crate::model::names::TaskId;
use crate::model::records::{PushOutcome, Pushed};

/// What the remote, as it was last fetched, means for a signed commit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Readiness {
    /// The remote has it already.
    Has(PushOutcome),
    Ready,
    /// The remote is no longer as it was signed for.
    Outdated,
}

/// `earlier` is what was pushed for the task before.
pub fn readiness(
    mirror: &Mirror,
    signed: &SignedDelivery,
    earlier: Option<&Pushed>,
) -> Result<Readiness> {
    let commit = &signed.commit;
    if mirror.has_taken(commit.result, commit.onto)? {
        return Ok(Readiness::Has(PushOutcome::Merged));
    }
    let tip = mirror.tip(&commit.branch);
    if let Some(tip) = tip
        && mirror.contains(tip, commit.result)?
    {
        return Ok(Readiness::Has(PushOutcome::Open));
    }

    // A push must not bring back what has been taken out of the project's history.
    let mut projects_parent = commit.merges;
    let fits_branch = if commit.is_new_branch {
        projects_parent = Some(commit.onto);
        !mirror.is_name_taken(&commit.branch)?
    } else {
        let is_open = earlier.is_some_and(|pushed| pushed.outcome == PushOutcome::Open);
        tip == Some(commit.onto) && (commit.is_merge() || is_open)
    };
    let has_parent = match projects_parent {
        Some(parent) => mirror.contains(mirror.head, parent)?,
        None => true,
    };
    if fits_branch && has_parent && commit.into == mirror.branch {
        Ok(Readiness::Ready)
    } else {
        Ok(Readiness::Outdated)
    }
}

/// Makes the signed commit in the mirror, and pushes it if it has the id that was signed.
pub fn push(
    control: &Repo,
    mirror: &Mirror,
    task: &TaskId,
    signed: &SignedDelivery,
) -> Result<PushOutcome> {
    let commit = &signed.commit;
    let file = &signed.file;
    mirror.require_work(control, task, file.work)?;
    stack::ensure_base_commit(mirror, file)?;
    let mut made = None;
    if let Merge::Tree(tree) = mirror.apply(file.base, file.work, commit.onto)? {
        made = Some(mirror.commit_exactly(&NewCommit {
            tree,
            parents: &commit.parents(),
            author: &commit.author.to_string(),
            at: commit.date,
            message: &file.message(),
        })?);
    }
    if made != Some(commit.result) {
        refuse!(
            "the work does not give the commit that was signed",
            "use one version of agentlab on both machines, then `agentlab revise {task} --update`"
        );
    }
    let from = (!commit.is_new_branch).then_some(commit.onto);
    mirror.push_exactly(control, &commit.branch, from, commit.result)?;
    if commit.is_merge() {
        Ok(PushOutcome::Merged)
    } else {
        Ok(PushOutcome::Open)
    }
}
