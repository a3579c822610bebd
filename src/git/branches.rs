//! Moves and removes branches. No commit leaves an agent's branch unless another ref keeps it.

use anyhow::{Context, Result};

use super::gc_retry::with_gc_retry;
use super::{Repo, oid, sha};
use crate::model::names::Sha;

/// In this folder, `BRANCH/ID` holds what an agent's branch once had and no longer has.
const KEPT_REFS: &str = "refs/agentlab/kept";
/// In this folder, `BRANCH` follows an agent's branch, and so holds its work if a person deletes
/// the branch.
const SPARE_REFS: &str = "refs/agentlab/spare";
pub(super) const REFLOG_MESSAGE: &str = "agentlab";

impl Repo {
    /// Moves a branch that is not checked out, provided that it is still at `from`.
    pub fn move_branch(&self, name: &str, from: Option<Sha>, to: Sha) -> Result<()> {
        if is_agents(name) {
            let spare = format!("{SPARE_REFS}/{name}");
            for old_tip in [from, self.reference(&spare)].into_iter().flatten() {
                if !self.contains(to, old_tip)? {
                    self.keep(name, old_tip)?;
                }
            }
            self.set_reference(&spare, Some(to))?;
        }
        let git = &self.git;
        let reference = format!("refs/heads/{name}");
        let moved = with_gc_retry(|| match from {
            Some(from) => {
                git.reference_matching(&reference, oid(to), true, oid(from), REFLOG_MESSAGE)
            }
            None => git.reference(&reference, oid(to), false, REFLOG_MESSAGE),
        });
        moved.with_context(|| format!("cannot move {name}"))?;
        Ok(())
    }

    /// Removes an agent's branch if `successor` contains it, and nobody has it checked out.
    pub fn retire_branch(&self, name: &str, successor: Sha) -> Result<()> {
        let Ok(mut branch) = self.git.find_reference(&format!("refs/heads/{name}")) else {
            return Ok(());
        };
        if !is_agents(name) || self.is_checked_out(name)? {
            return Ok(());
        }
        let tip = sha(branch.peel_to_commit()?.id());
        if !self.contains(successor, tip)? {
            return Ok(());
        }
        with_gc_retry(|| branch.delete())?;

        let spare = format!("{SPARE_REFS}/{name}");
        if let Some(spare_tip) = self.reference(&spare)
            && self.contains(successor, spare_tip)?
        {
            self.set_reference(&spare, None)?;
        }
        Ok(())
    }

    /// Removes a branch that holds nothing of value any more.
    pub fn delete_branch(&self, name: &str) -> Result<()> {
        self.set_reference(&format!("refs/heads/{name}"), None)
    }

    /// Frees a branch's name. Returns the ref that now has its commits, if there was such a branch.
    pub fn set_branch_aside(&self, name: &str) -> Result<Option<String>> {
        let Some(tip) = self.local_branch(name) else {
            return Ok(None);
        };
        let kept = self.keep(name, tip)?;
        self.set_reference(&format!("refs/heads/{name}"), None)?;
        Ok(Some(kept))
    }

    /// Makes a ref for a commit that leaves a branch, and returns the ref's name.
    pub fn keep(&self, branch: &str, commit: Sha) -> Result<String> {
        let name = format!("{KEPT_REFS}/{branch}/{}", commit.short());
        self.set_reference(&name, Some(commit))?;
        Ok(name)
    }

    /// Whether a commit is among those that were kept from a branch.
    pub(super) fn has_set_aside(&self, branch: &str, commit: Sha) -> Result<bool> {
        let pattern = format!("{KEPT_REFS}/{branch}/*");
        for reference in self.git.references_glob(&pattern)? {
            let kept = sha(reference?.peel_to_commit()?.id());
            if self.contains(kept, commit)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Why no branch can be made whose name starts with `folder/`, if none can. Git does not allow
    /// both `a` and `a/b`.
    pub fn branch_in_the_way(&self, folder: &str) -> Option<String> {
        let remedy = self.how_to_rename(folder)?;
        Some(format!(
            "the branch `{folder}` keeps git from making agentlab's branches under `{folder}/`; \
             {remedy}"
        ))
    }

    /// Returns `None` if there is no such branch, here or on the remote.
    pub(super) fn how_to_rename(&self, branch: &str) -> Option<String> {
        if self.local_branch(branch).is_some() {
            Some(format!("rename it: `git branch -m {branch} NEW-NAME`"))
        } else if self.remote_branch(branch).is_some() {
            Some("rename it on the remote, and run `git fetch --prune`".into())
        } else {
            None
        }
    }

    /// Points a ref at a commit, or with `None` removes it.
    pub(super) fn set_reference(&self, name: &str, to: Option<Sha>) -> Result<()> {
        with_gc_retry(|| {
            if let Some(to) = to {
                self.git.reference(name, oid(to), true, REFLOG_MESSAGE)?;
            } else if let Ok(mut reference) = self.git.find_reference(name) {
                reference.delete()?;
            }
            Ok(())
        })?;
        Ok(())
    }
}

fn is_agents(branch: &str) -> bool {
    branch.starts_with("agent/")
}
