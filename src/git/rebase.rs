//! Moves an agent's commits off a trunk commit that has been amended or dropped.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use git2::{Commit, Index, IndexEntry, MergeFileOptions, Oid};

use super::gc_retry::with_gc_retry;
use super::merge::merge_input;
use super::{Repo, oid, sha};
use crate::model::names::Sha;

/// An index entry's flags say which side of a conflict it is, as its "stage". 0 is no conflict.
const STAGE_SHIFT: u16 = 12;
const STAGE_BITS: u16 = 0b11 << STAGE_SHIFT;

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
        let conflicts = index.conflicts()?.collect::<Result<Vec<_>, _>>()?;
        let conflicting_paths = remove_conflicts(&mut index)?;
        for conflict in conflicts {
            let Some(mut entry) = conflict.their else {
                continue;
            };
            if let Some(on_trunk) = &conflict.our {
                entry.id = self.mark_conflicts(conflict.ancestor.as_ref(), on_trunk, &entry)?;
            }
            entry.flags &= !STAGE_BITS;
            index.add(&entry)?;
        }
        let tree = self.git.find_tree(index.write_tree_to(&self.git)?)?;
        let message = "Move the work so far onto the rewritten trunk\n";
        let commit = self.write_commit(&head.author(), message, &tree, &[onto])?;
        Ok(Rebased {
            head: sha(commit),
            conflicts: conflicting_paths,
        })
    }

    /// Returns a blob with both sides' lines between conflict marks. A binary file stays as the
    /// branch has it.
    fn mark_conflicts(
        &self,
        ancestor: Option<&IndexEntry>,
        on_trunk: &IndexEntry,
        on_branch: &IndexEntry,
    ) -> Result<Oid, git2::Error> {
        let Some(trunk_text) = self.text_of(on_trunk) else {
            return Ok(on_branch.id);
        };
        let Some(branch_text) = self.text_of(on_branch) else {
            return Ok(on_branch.id);
        };
        let ancestor_text = ancestor.and_then(|entry| self.text_of(entry));
        let mut options = MergeFileOptions::new();
        options.our_label("trunk").their_label("the agent's work");
        let merged = git2::merge_file(
            &merge_input(&ancestor_text.unwrap_or_default()),
            &merge_input(&trunk_text),
            &merge_input(&branch_text),
            Some(&mut options),
        )?;
        self.git.blob(merged.content())
    }

    fn text_of(&self, entry: &IndexEntry) -> Option<Vec<u8>> {
        let blob = self.git.find_blob(entry.id).ok()?;
        if blob.is_binary() {
            return None;
        }
        Some(blob.content().to_vec())
    }
}

/// Removes every side of every conflict, and returns their paths.
fn remove_conflicts(index: &mut Index) -> Result<Vec<String>, git2::Error> {
    let is_in_conflict = |entry: &IndexEntry| entry.flags & STAGE_BITS != 0;
    let sides: Vec<IndexEntry> = index.iter().filter(is_in_conflict).collect();
    let mut paths = Vec::new();
    for side in sides {
        let path = Path::new(OsStr::from_bytes(&side.path));
        let stage = (side.flags & STAGE_BITS) >> STAGE_SHIFT;
        index.remove(path, i32::from(stage))?;
        paths.push(path.to_string_lossy().into_owned());
    }
    paths.dedup();
    Ok(paths)
}
