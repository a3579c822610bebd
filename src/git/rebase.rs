//! Moves an agent's commits off a trunk commit that has been amended or dropped.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use git2::{Commit, Index, IndexEntry, MergeFileOptions, Signature};

use super::races::despite_gc;
use super::{Repo, oid, sha};
use crate::model::names::Sha;

/// Where in an index entry's flags git notes which side of a conflict it is. Stage 0 is no conflict.
const STAGE_SHIFT: u16 = 12;
const STAGE_BITS: u16 = 0b11 << STAGE_SHIFT;

pub struct Rebased {
    pub head: Sha,
    /// Text there has both sides between conflict marks. Anything else is as the agent left it.
    pub conflicts: Vec<String>,
}

impl Repo {
    /// Makes a commit on `onto` with all that `head` has changed since `old_base`, and nothing of `old_base` itself.
    ///
    /// The commits are kept one by one if they apply cleanly. Otherwise they become one.
    pub fn rebase(&self, head: Sha, old_base: Sha, onto: Sha) -> Result<Rebased> {
        let own_commits = self.commits(head, &[old_base, onto])?;
        Ok(despite_gc(|| {
            let onto = self.git.find_commit(oid(onto))?;
            match self.pick_each(&own_commits, onto.clone())? {
                Some(tip) => Ok(Rebased {
                    head: sha(tip.id()),
                    conflicts: Vec::new(),
                }),
                None => self.pick_as_one(&self.git.find_commit(oid(head))?, old_base, &onto),
            }
        })?)
    }

    /// `None`: one of them is a merge, or conflicts.
    fn pick_each<'a>(
        &'a self,
        commits: &[Sha],
        mut tip: Commit<'a>,
    ) -> Result<Option<Commit<'a>>, git2::Error> {
        for id in commits {
            let commit = self.git.find_commit(oid(*id))?;
            if commit.parent_count() != 1 {
                return Ok(None);
            }
            let mut index = self.git.cherrypick_commit(&commit, &tip, 0, None)?;
            if index.has_conflicts() {
                return Ok(None);
            }
            let message = String::from_utf8_lossy(commit.message_bytes());
            let picked = self.commit_index(&mut index, &commit.author(), &message, &tip)?;
            tip = self.git.find_commit(picked)?;
        }
        Ok(Some(tip))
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
        let sides: Vec<IndexEntry> = index
            .iter()
            .filter(|entry| entry.flags & STAGE_BITS != 0)
            .collect();
        let mut paths = Vec::new();
        for side in sides {
            let path = Path::new(OsStr::from_bytes(&side.path));
            index.remove(path, i32::from((side.flags & STAGE_BITS) >> STAGE_SHIFT))?;
            paths.push(path.to_string_lossy().into_owned());
        }
        paths.dedup();
        for conflict in conflicts {
            let Some(mut entry) = conflict.their else {
                continue;
            };
            if let Some(trunks) = &conflict.our {
                entry = self.with_marks(conflict.ancestor.as_ref(), trunks, entry)?;
            }
            entry.flags &= !STAGE_BITS;
            index.add(&entry)?;
        }
        let message = "Move the work so far onto the rewritten trunk\n";
        Ok(Rebased {
            head: sha(self.commit_index(&mut index, &head.author(), message, onto)?),
            conflicts: paths,
        })
    }

    /// The agent's entry, with both sides' lines between conflict marks. A binary file stays the agent's.
    fn with_marks(
        &self,
        ancestor: Option<&IndexEntry>,
        trunks: &IndexEntry,
        agents: IndexEntry,
    ) -> Result<IndexEntry, git2::Error> {
        let text_of = |entry: &IndexEntry| {
            let blob = self
                .git
                .find_blob(entry.id)
                .ok()
                .filter(|blob| !blob.is_binary())?;
            Some(blob.content().to_vec())
        };
        let (Some(trunk_text), Some(agent_text)) = (text_of(trunks), text_of(&agents)) else {
            return Ok(agents);
        };
        let ancestor_text = ancestor.and_then(text_of).unwrap_or_default();
        let inputs = [&ancestor_text, &trunk_text, &agent_text].map(|text| {
            let mut input = git2::MergeFileInput::new();
            input.content(text);
            input
        });
        let mut options = MergeFileOptions::new();
        options.our_label("trunk").their_label("the agent's work");
        let merged = git2::merge_file(&inputs[0], &inputs[1], &inputs[2], Some(&mut options))?;
        Ok(IndexEntry {
            id: self.git.blob(merged.content())?,
            ..agents
        })
    }

    fn commit_index(
        &self,
        index: &mut Index,
        author: &Signature<'_>,
        message: &str,
        parent: &Commit<'_>,
    ) -> Result<git2::Oid, git2::Error> {
        let tree = self.git.find_tree(index.write_tree_to(&self.git)?)?;
        self.write_commit(author, message, &tree, &[parent])
    }
}
