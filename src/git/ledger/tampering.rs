//! Finds changes to the ledger that no daemon made. A daemon only ever adds commits, in its own name.

use anyhow::Result;
use jiff::Timestamp;

use super::{BRANCH, SPARE_REF, owner};
use crate::base::text;
use crate::git::write::is_agentlabs_address;
use crate::git::{Repo, oid};
use crate::model::names::Sha;
use crate::model::records::Tampering;

/// The remote's ledger as it was when it was last checked.
pub(super) const CHECKED_REMOTE_REF: &str = "refs/agentlab/checked-ledger";

const MAX_NAME_LENGTH: usize = 100;

/// Checks what has happened to this repo's ledger between its spare ref and `head`.
pub fn find_here(repo: &Repo, head: Sha, now: Timestamp) -> Result<Option<Tampering>> {
    let Some(spare) = repo.reference(SPARE_REF) else {
        return Ok(None);
    };
    if spare == head || !repo.has_commit(spare) {
        return Ok(None);
    }
    if !repo.contains(head, spare)? {
        return rewriting(repo, spare, head, now).map(Some);
    }
    for commit in repo.commits(head, &[spare])?.into_iter().rev() {
        if committer_unless_agentlab(repo, commit)?.is_some() {
            return addition(repo, commit, now).map(Some);
        }
    }
    Ok(None)
}

/// Checks what has happened to the remote's ledger since [`mark_remote_as_checked`]. Call this
/// before that ledger is taken in. `process` is this daemon's, unless it is standing by.
pub fn find_on_remote(
    repo: &Repo,
    process: Option<&str>,
    now: Timestamp,
) -> Result<Option<Tampering>> {
    let Some(theirs) = unchecked_remote_head(repo) else {
        return Ok(None);
    };
    if let Some(checked) = repo.reference(CHECKED_REMOTE_REF)
        && repo.has_commit(checked)
        && !repo.contains(theirs, checked)?
    {
        return rewriting(repo, checked, theirs, now).map(Some);
    }
    // Another daemon would have written its own id first, whatever name it commits under.
    if process.is_some()
        && let Some(ours) = repo.local_branch(BRANCH)
        && !repo.contains(ours, theirs)?
        && owner(repo, theirs)?.is_some_and(|owner| owner.process.as_deref() == process)
    {
        return addition(repo, theirs, now).map(Some);
    }
    Ok(None)
}

/// Whether the remote's ledger, as this repo has it, is an earlier one than was last checked.
pub fn has_remote_gone_back(repo: &Repo) -> Result<bool> {
    match (
        unchecked_remote_head(repo),
        repo.reference(CHECKED_REMOTE_REF),
    ) {
        (Some(theirs), Some(checked)) if repo.has_commit(checked) => repo.contains(checked, theirs),
        _ => Ok(false),
    }
}

pub fn mark_remote_as_checked(repo: &Repo) -> Result<()> {
    match unchecked_remote_head(repo) {
        Some(theirs) => repo.set_reference(CHECKED_REMOTE_REF, Some(theirs)),
        None => Ok(()),
    }
}

fn unchecked_remote_head(repo: &Repo) -> Option<Sha> {
    let theirs = repo.remote_branch(BRANCH)?;
    let is_checked = repo.reference(CHECKED_REMOTE_REF) == Some(theirs);
    (!is_checked).then_some(theirs)
}

/// It keeps the history that was replaced under a ref.
fn rewriting(repo: &Repo, replaced: Sha, commit: Sha, now: Timestamp) -> Result<Tampering> {
    repo.keep(BRANCH, replaced)?;
    Ok(Tampering {
        replaced: Some(replaced),
        ..addition(repo, commit, now)?
    })
}

fn addition(repo: &Repo, commit: Sha, now: Timestamp) -> Result<Tampering> {
    Ok(Tampering {
        commit,
        replaced: None,
        committer: committer_unless_agentlab(repo, commit)?,
        noticed_at: now,
    })
}

fn committer_unless_agentlab(repo: &Repo, commit: Sha) -> Result<Option<String>> {
    let commit = repo.git.find_commit(oid(commit))?;
    let committer = commit.committer();
    if is_agentlabs_address(committer.email_bytes()) {
        return Ok(None);
    }
    let address = String::from_utf8_lossy(committer.email_bytes());
    Ok(Some(text::short(&address, MAX_NAME_LENGTH)))
}
