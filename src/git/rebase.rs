//! Moves an agent's commits off a trunk commit that has been amended or dropped.

use anyhow::Result;
use git2::{Commit, Oid};

use super::gc_retry::with_gc_retry;
use super::{Repo, oid, sha};
use crate::model::names::Sha;

pub struct Rebased {
    pub head: Sha,
    /// A text file among these has both sides between conflict marks. Any other is as the agent
    /// left it.
    pub conflicts: Vec<String>,
}

impl Repo {
    /// Makes a commit on `onto` with all that `head` has changed since `old_base`, and nothing of
    /// `old_base` itself.
    ///
    /// The commits are kept one by one if they apply cleanly. Otherwise they become one.
    pub fn rebase(&self, head: Sha, old_base: Sha, onto: Sha) -> Result<Rebased> {
        let own_commits = self.commits(head, &[old_base, onto])?;
        let head = self.git.find_commit(oid(head))?;
        let onto = self.git.find_commit(oid(onto))?;
        if let Some(tip) = with_gc_retry(|| self.pick_each(&own_commits, onto.id()))? {
            return Ok(Rebased {
                head: sha(tip),
                conflicts: Vec::new(),
            });
        }
        Ok(with_gc_retry(|| self.pick_as_one(&head, old_base, &onto))?)
    }

    /// Returns the new tip, or `None` if one of the commits is a merge or conflicts.
    fn pick_each(&self, commits: &[Sha], onto: Oid) -> Result<Option<Oid>, git2::Error> {
        let mut tip = onto;
        for id in commits {
            let commit = self.git.find_commit(oid(*id))?;
            let parent = self.git.find_commit(tip)?;
            let Some(tree) = self.picked_tree(&commit, &parent)? else {
                return Ok(None);
            };
            let tree = self.git.find_tree(tree)?;
            let message = String::from_utf8_lossy(commit.message_bytes());
            tip = self.write_commit(&commit.author(), &message, &tree, &[&parent])?;
        }
        Ok(Some(tip))
    }

    fn picked_tree(
        &self,
        commit: &Commit<'_>,
        onto: &Commit<'_>,
    ) -> Result<Option<Oid>, git2::Error> {
        if commit.parent_count() != 1 {
            return Ok(None);
        }
        // libgit2's cherry-pick lists every file of the repo, so it is only the second choice.
        let base = commit.parent(0)?.tree()?;
        if let Some(tree) = self.merge_folder(&base, &onto.tree()?, &commit.tree()?, 0)? {
            return Ok(Some(tree));
        }
        let mut index = self.git.cherrypick_commit(commit, onto, 0, None)?;
        if index.has_conflicts() {
            return Ok(None);
        }
        index.write_tree_to(&self.git).map(Some)
    }

    fn pick_as_one(
        &self,
        head: &Commit<'_>,
        old_base: Sha,
        onto: &Commit<'_>,
    ) -> Result<Rebased, git2::Error> {
        let base = self.git.find_commit(oid(old_base))?.tree()?;
        let mut index = self
            .git
            .merge_trees(&base, &onto.tree()?, &head.tree()?, None)?;
        let conflicting_paths = self.mark_all_conflicts(&mut index)?;
        let tree = self.git.find_tree(index.write_tree_to(&self.git)?)?;
        let message = "Move the work so far onto the rewritten trunk\n";
        let commit = self.write_commit(&head.author(), message, &tree, &[onto])?;
        Ok(Rebased {
            head: sha(commit),
            conflicts: conflicting_paths,
        })
    }
}
