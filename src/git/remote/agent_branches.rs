//! Takes in the commits that people have pushed to the agents' branches.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::git::{Merge, Repo};
use crate::model::names::Sha;

/// Holds each agent's branch as the remote had it when the daemon last took it in. That tells which
/// side has moved the branch since.
const SYNCED_REFS: &str = "refs/agentlab/synced";

/// The branches that still lack what the remote has.
#[derive(Default)]
pub struct UntakenBranches {
    /// People's commits conflict with a run's.
    pub conflicting: BTreeSet<String>,
    pub failed: Vec<(String, anyhow::Error)>,
}

impl Repo {
    /// Where the remote had an agent's branch when that was last taken in.
    pub fn synced_branch(&self, name: &str) -> Option<Sha> {
        self.reference(&format!("{SYNCED_REFS}/{name}"))
    }

    /// Updates this repo's branches from the remote's. One that fails does not stop the others.
    ///
    /// A branch that the remote lacks, or has at an earlier commit, stays as it is. The remote may
    /// be new, or restored from a backup.
    pub fn take_in_branches(&self) -> Result<UntakenBranches> {
        let mut names = self.agent_branches_under(&format!("{SYNCED_REFS}/"))?;
        if let Some(prefix) = self.tracking_ref("") {
            names.extend(self.agent_branches_under(&prefix)?);
        }
        for (checked_out, _) in self.checkouts()? {
            names.remove(&checked_out);
        }
        let mut outcome = UntakenBranches::default();
        for name in names {
            match self.take_in_branch(&name) {
                Ok(true) => {}
                Ok(false) => {
                    outcome.conflicting.insert(name);
                }
                Err(error) => outcome.failed.push((name, error)),
            }
        }
        Ok(outcome)
    }

    /// Moves each branch that another daemon has pushed to where the remote has it. That daemon has
    /// done again what this one never pushed, which stays under a kept ref.
    pub fn give_way_to_remote_branches(&self) -> Result<()> {
        let Some(prefix) = self.tracking_ref("") else {
            return Ok(());
        };
        for name in self.agent_branches_under(&prefix)? {
            if let Some(theirs) = self.remote_branch(&name)
                && let Some(ours) = self.local_branch(&name)
                && self.synced_branch(&name) != Some(theirs)
                && !self.contains(ours, theirs)?
                && !self.is_checked_out(&name)?
            {
                self.move_branch(&name, Some(ours), theirs)?;
            }
        }
        Ok(())
    }

    /// Returns `false` if the two sides conflict.
    fn take_in_branch(&self, name: &str) -> Result<bool> {
        let theirs = self.remote_branch(name);
        if theirs == self.synced_branch(name) {
            return Ok(true);
        }
        if let Some(theirs) = theirs {
            let ours = self.local_branch(name);
            let Some(new_tip) = self.tip_after_push(name, ours, theirs)? else {
                return Ok(false);
            };
            if Some(new_tip) != ours {
                self.move_branch(name, ours, new_tip)?;
            }
        }
        self.set_reference(&format!("{SYNCED_REFS}/{name}"), theirs)?;
        Ok(true)
    }

    fn agent_branches_under(&self, prefix: &str) -> Result<BTreeSet<String>> {
        let mut references = self.git.references_glob(&format!("{prefix}agent/*"))?;
        let mut branches = BTreeSet::new();
        for name in references.names().flatten() {
            branches.insert(name[prefix.len()..].to_owned());
        }
        Ok(branches)
    }

    /// Where a branch should be now that the remote has it at `theirs`. Returns `None` if the two
    /// sides conflict.
    fn tip_after_push(&self, name: &str, ours: Option<Sha>, theirs: Sha) -> Result<Option<Sha>> {
        let Some(ours) = ours else {
            return Ok(Some(theirs));
        };
        // A remote that is behind must not bring back what has been replaced here.
        if self.contains(ours, theirs)? || self.has_set_aside(name, theirs)? {
            return Ok(Some(ours));
        }
        // If only the remote has moved, a person has added to the branch or rewritten it.
        if self.contains(theirs, ours)? || self.synced_branch(name) == Some(ours) {
            return Ok(Some(theirs));
        }
        let Merge::Tree(tree) = self.merge(theirs, ours)? else {
            return Ok(None);
        };
        let message = "Merge a run's work with commits pushed meanwhile\n";
        let merge = self.commit_as_daemon(tree, &[theirs, ours], message)?;
        Ok(Some(merge))
    }
}

#[cfg(test)]
mod tests {
    use crate::git::remote::Upstream;
    use crate::git::test_repo::TestRepo;

    #[test]
    fn a_branch_that_cannot_be_moved_keeps_no_other_from_being_taken_in() {
        let folder = TestRepo::empty();
        folder.run(
            "save; git branch agent/a/first; git branch agent/a/second; save
             git update-ref refs/remotes/origin/agent/a/first main
             git update-ref refs/remotes/origin/agent/a/second main
             touch .git/refs/heads/agent/a/first.lock",
        );
        let mut repo = folder.open();
        repo.upstream = Some(Upstream {
            remote: "origin".into(),
            trunk: "main".into(),
            is_everything: false,
        });

        let untaken = repo.take_in_branches().unwrap();

        assert_eq!(untaken.failed.len(), 1);
        assert_eq!(untaken.failed[0].0, "agent/a/first");
        assert_eq!(folder.resolve("agent/a/second"), folder.resolve("main"));
    }
}
