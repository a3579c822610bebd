//! Moving and removing branches. No commit leaves an agent's branch unless another ref keeps it.

use anyhow::{Context, Result};

use super::races::despite_gc;
use super::{Repo, oid, sha};
use crate::model::names::Sha;

/// Under this, `BRANCH/ID` holds what an agent's branch once had and no longer has.
pub const KEPT: &str = "refs/agentlab/kept";
/// Under this, `BRANCH` follows an agent's branch, and so holds its work if a person deletes the branch.
const SPARES: &str = "refs/agentlab/spare";

impl Repo {
    /// Moves a branch that is not checked out, provided that it is still at `from`.
    pub fn move_branch(&self, name: &str, from: Option<Sha>, to: Sha) -> Result<()> {
        if name.starts_with("agent/") {
            let spare = format!("{SPARES}/{name}");
            for old in [from, self.reference(&spare)].into_iter().flatten() {
                if !self.contains(to, old)? {
                    self.keep(name, old)?;
                }
            }
            self.set_reference(&spare, Some(to))?;
        }
        let reference = format!("refs/heads/{name}");
        let moved = despite_gc(|| match from {
            Some(from) => {
                self.git
                    .reference_matching(&reference, oid(to), true, oid(from), "agentlab")
            }
            None => self.git.reference(&reference, oid(to), false, "agentlab"),
        });
        moved
            .map(drop)
            .with_context(|| format!("cannot move {name}"))
    }

    /// Removes a branch if `successor` has all that it has, and nobody has it checked out.
    pub fn retire_branch(&self, name: &str, successor: Sha) -> Result<()> {
        let Ok(mut branch) = self.git.find_reference(&format!("refs/heads/{name}")) else {
            return Ok(());
        };
        if name.starts_with("agent/")
            && !self.is_checked_out(name)?
            && self.contains(successor, sha(branch.peel_to_commit()?.id()))?
        {
            despite_gc(|| branch.delete())?;
            let spare = format!("{SPARES}/{name}");
            if self
                .reference(&spare)
                .map_or(Ok(false), |tip| self.contains(successor, tip))?
            {
                self.set_reference(&spare, None)?;
            }
        }
        Ok(())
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

    /// Returns the name of the ref.
    pub fn keep(&self, branch: &str, commit: Sha) -> Result<String> {
        let name = format!("{KEPT}/{branch}/{}", commit.short());
        self.set_reference(&name, Some(commit))?;
        Ok(name)
    }

    /// Whether a commit is among those that were kept from a branch.
    pub(super) fn has_set_aside(&self, branch: &str, commit: Sha) -> Result<bool> {
        for kept in self.git.references_glob(&format!("{KEPT}/{branch}/*"))? {
            if self.contains(sha(kept?.peel_to_commit()?.id()), commit)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn is_checked_out(&self, branch: &str) -> Result<bool> {
        Ok(self
            .checkouts()?
            .iter()
            .any(|(checked_out, _)| checked_out == branch))
    }

    /// Why no branch can be made whose name starts with `folder/`: git does not allow both `a` and `a/b`.
    pub fn branch_in_the_way(&self, folder: &str) -> Option<String> {
        let place = if self.local_branch(folder).is_some() {
            format!("rename it: `git branch -m {folder} NEW-NAME`")
        } else if self.remote_branch(folder).is_some() {
            "rename it on the remote, and run `git fetch --prune`".into()
        } else {
            return None;
        };
        Some(format!(
            "the branch `{folder}` keeps git from making agentlab's branches under `{folder}/`; {place}"
        ))
    }

    /// With `None`, removes it.
    pub(super) fn set_reference(&self, name: &str, to: Option<Sha>) -> Result<()> {
        Ok(despite_gc(|| match (to, self.git.find_reference(name)) {
            (Some(to), _) => self
                .git
                .reference(name, oid(to), true, "agentlab")
                .map(drop),
            (None, Ok(mut reference)) => reference.delete(),
            (None, Err(_)) => Ok(()),
        })?)
    }
}
