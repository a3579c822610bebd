//! Turns a merge that conflicts into files which show both sides.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use git2::{Index, IndexEntry, MergeFileOptions, Oid};

use super::merge::merge_input;
use super::{Merge, Repo, oid, sha};
use crate::model::names::Sha;

/// An index entry's flags say which side of a conflict it is, as its "stage". 0 is no conflict.
const STAGE_SHIFT: u16 = 12;
const STAGE_BITS: u16 = 0b11 << STAGE_SHIFT;

impl Repo {
    /// The tree of a merge, in which each conflict stands between conflict marks.
    pub fn merge_with_marks(&self, trunk: Sha, work: Sha) -> Result<Sha> {
        if let Merge::Tree(tree) = self.merge(trunk, work)? {
            return Ok(tree);
        }
        let trunk = self.git.find_commit(oid(trunk))?;
        let work = self.git.find_commit(oid(work))?;
        let mut index = self.git.merge_commits(&trunk, &work, None)?;
        self.mark_all_conflicts(&mut index)?;
        Ok(sha(index.write_tree_to(&self.git)?))
    }

    /// Leaves the index with no conflicts, and returns the paths of those that it had.
    pub(super) fn mark_all_conflicts(&self, index: &mut Index) -> Result<Vec<String>, git2::Error> {
        let conflicts = index.conflicts()?.collect::<Result<Vec<_>, _>>()?;
        let conflicting_paths = remove_conflicts(index)?;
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
        Ok(conflicting_paths)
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
