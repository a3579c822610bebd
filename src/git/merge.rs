//! The tree that a merge of two commits would have.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use git2::{
    AttrCheckFlags, AttrValue, ErrorCode, FileMode, Index, MergeFileInput, ObjectType, Oid, Tree,
};

use super::gc_retry::with_gc_retry;
use super::{Change, Entry, Mode, Repo, oid, sha};
use crate::model::names::Sha;

/// In folders nested deeper than this, the merge is left to libgit2.
const MAX_DEPTH: usize = 100;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Merge {
    Tree(Sha),
    Conflicts(Vec<String>),
}

/// What merging their change of one file would do to our tree.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileMerge {
    KeepsOurs,
    ChangesOurs,
    Conflicts,
    /// The file alone does not decide it. It may have been renamed, for example.
    NeedsWholeMerge,
}

impl Repo {
    pub fn merge(&self, ours: Sha, theirs: Sha) -> Result<Merge> {
        self.merge_from(self.sole_merge_base(&[ours, theirs])?, ours, theirs)
    }

    /// The merge base of the first commit and a merge of all the others. `None` if there is none,
    /// or several.
    pub(super) fn sole_merge_base(&self, commits: &[Sha]) -> Result<Option<Sha>> {
        let walker = self.walker(commits);
        let ids: Vec<Oid> = commits.iter().copied().map(oid).collect();
        match with_gc_retry(|| walker.merge_bases_many(&ids)) {
            Ok(bases) if bases.len() == 1 => Ok(Some(sha(bases[0]))),
            Ok(_) => Ok(None),
            Err(error) if error.code() == ErrorCode::NotFound => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// As [`Self::merge`], given what [`Self::sole_merge_base`] says of the two.
    pub(super) fn merge_from(&self, base: Option<Sha>, ours: Sha, theirs: Sha) -> Result<Merge> {
        if base == Some(ours) {
            return Ok(Merge::Tree(self.tree_of(theirs)?));
        }
        if let Some(base) = base
            && let Some(tree) =
                with_gc_retry(|| self.merge_separate_changes(oid(base), oid(ours), oid(theirs)))?
        {
            return Ok(Merge::Tree(sha(tree)));
        }
        let ours = self.git.find_commit(oid(ours))?;
        let theirs = self.git.find_commit(oid(theirs))?;
        let mut index = with_gc_retry(|| self.git.merge_commits(&ours, &theirs, None))?;
        if index.has_conflicts() {
            return Ok(Merge::Conflicts(conflicting_paths(&index)?));
        }
        let tree = with_gc_retry(|| index.write_tree_to(&self.git))?;
        Ok(Merge::Tree(sha(tree)))
    }

    /// The tree that `onto` would have with what has changed from `base` to `head`.
    pub fn apply(&self, base: Sha, head: Sha, onto: Sha) -> Result<Merge> {
        if base == onto {
            return Ok(Merge::Tree(self.tree_of(head)?));
        }
        let tree = |commit| self.git.find_commit(oid(commit))?.tree();
        let base = tree(base)?;
        let ours = tree(onto)?;
        let theirs = tree(head)?;
        if let Some(merged) = with_gc_retry(|| self.merge_folder(&base, &ours, &theirs, 0))? {
            return Ok(Merge::Tree(sha(merged)));
        }
        let mut index = with_gc_retry(|| self.git.merge_trees(&base, &ours, &theirs, None))?;
        if index.has_conflicts() {
            return Ok(Merge::Conflicts(conflicting_paths(&index)?));
        }
        let merged = with_gc_retry(|| index.write_tree_to(&self.git))?;
        Ok(Merge::Tree(sha(merged)))
    }

    /// The newest commit of `upstream` that `work` has merged, unless `known` has it too.
    pub fn newly_merged(&self, work: Sha, upstream: Sha, known: Sha) -> Result<Option<Sha>> {
        match self.merge_base(work, upstream)? {
            Some(merged) if !self.contains(known, merged)? => Ok(Some(merged)),
            _ => Ok(None),
        }
    }

    /// The paths in which two commits conflict, given their merge base. It walks no history.
    pub fn conflicts(&self, base: Sha, ours: Sha, theirs: Sha) -> Result<Vec<String>> {
        let tree = |commit| self.git.find_commit(oid(commit))?.tree();
        let index = with_gc_retry(|| {
            self.git
                .merge_trees(&tree(base)?, &tree(ours)?, &tree(theirs)?, None)
        })?;
        conflicting_paths(&index)
    }

    /// Merges their change of one file into our tree. It writes nothing, and reads no other file.
    pub fn merge_file(&self, our_tree: Sha, change: &Change) -> Result<FileMerge> {
        let path = &change.exact_path;
        let ours = self.exact_entry(our_tree, path)?;
        let (ours, theirs) = match (ours, change.new) {
            (None, _) if change.old.is_none() && self.has_room_for(our_tree, path)? => {
                return Ok(FileMerge::ChangesOurs);
            }
            (Some(_), _) if ours == change.old => return Ok(FileMerge::ChangesOurs),
            (Some(ours), Some(theirs)) => (ours, theirs),
            _ => return Ok(FileMerge::NeedsWholeMerge),
        };
        if ours == theirs {
            return Ok(FileMerge::KeepsOurs);
        }
        let have_same_mode =
            ours.mode == theirs.mode && change.old.is_none_or(|base| base.mode == ours.mode);
        if !have_same_mode || !ours.is_regular() || !self.merges_as_plain_text(path) {
            return Ok(FileMerge::NeedsWholeMerge);
        }
        match change.old {
            Some(base) => self.merge_text(base, ours, theirs),
            None => Ok(FileMerge::Conflicts),
        }
    }

    /// Whether no file stands where one of the path's folders would.
    fn has_room_for(&self, tree: Sha, path: &Path) -> Result<bool> {
        for folder in path.ancestors().skip(1) {
            if !folder.as_os_str().is_empty()
                && let Some(entry) = self.exact_entry(tree, folder)?
            {
                return Ok(entry.mode == Mode::Folder);
            }
        }
        Ok(true)
    }

    /// Whether neither an attribute nor the config names a merge driver, such as `union`.
    fn merges_as_plain_text(&self, path: &Path) -> bool {
        let attribute = self
            .git
            .get_attr_bytes(path, "merge", AttrCheckFlags::empty());
        let has_default_driver = self
            .git
            .config()
            .is_ok_and(|config| config.get_entry("merge.default").is_ok());
        !has_default_driver
            && attribute.is_ok_and(|value| AttrValue::from_bytes(value) == AttrValue::Unspecified)
    }

    fn merge_text(&self, base: Entry, ours: Entry, theirs: Entry) -> Result<FileMerge> {
        let base = self.blob(base.id)?;
        let ours = self.blob(ours.id)?;
        let theirs = self.blob(theirs.id)?;
        let merged = git2::merge_file(
            &merge_input(&base),
            &merge_input(&ours),
            &merge_input(&theirs),
            None,
        )?;
        if !merged.is_automergeable() {
            Ok(FileMerge::Conflicts)
        } else if ours.is_empty() {
            // libgit2 may give no buffer at all for an empty result.
            Ok(FileMerge::NeedsWholeMerge)
        } else if merged.content() == ours {
            Ok(FileMerge::KeepsOurs)
        } else {
            Ok(FileMerge::ChangesOurs)
        }
    }

    /// Handles the usual case, in which no path has changed on both sides, and returns `None`
    /// otherwise. It reads only the folders that both sides changed, where libgit2 would list
    /// every file of all three trees.
    fn merge_separate_changes(
        &self,
        base: Oid,
        ours: Oid,
        theirs: Oid,
    ) -> Result<Option<Oid>, git2::Error> {
        let tree = |commit| self.git.find_commit(commit)?.tree();
        self.merge_folder(&tree(base)?, &tree(ours)?, &tree(theirs)?, 0)
    }

    /// Applies their changes to our folder. Returns `None` if both sides changed a path in it, or
    /// if nothing is left of it.
    pub(super) fn merge_folder(
        &self,
        base: &Tree<'_>,
        ours: &Tree<'_>,
        theirs: &Tree<'_>,
        depth: usize,
    ) -> Result<Option<Oid>, git2::Error> {
        let folder_mode = i32::from(FileMode::Tree);
        let mut merged = self.git.treebuilder(Some(ours))?;
        let names: BTreeSet<Vec<u8>> = base
            .iter()
            .chain(theirs)
            .map(|entry| entry.name_bytes().to_vec())
            .collect();
        for name in names {
            let entry_in = |tree: &Tree<'_>| {
                tree.get_name_bytes(&name)
                    .map(|entry| (entry.id(), entry.filemode()))
            };
            let in_base = entry_in(base);
            let in_ours = entry_in(ours);
            let in_theirs = entry_in(theirs);
            if in_theirs == in_base {
                continue;
            }
            if in_ours == in_base {
                if let Some((id, mode)) = in_theirs {
                    merged.insert(name, id, mode)?;
                } else {
                    merged.remove(name)?;
                }
                continue;
            }

            // Even the same deletion on both sides may be half of two renames that conflict.
            let mut folders = Vec::new();
            // A folder that both sides have added was empty before.
            let in_base = in_base.or(Some((
                Oid::hash_object(ObjectType::Tree, &[])?,
                folder_mode,
            )));
            for entry in [in_base, in_ours, in_theirs] {
                match entry {
                    Some((id, mode)) if mode == folder_mode && depth < MAX_DEPTH => {
                        folders.push(self.git.find_tree(id)?);
                    }
                    _ => return Ok(None),
                }
            }
            let Some(folder) =
                self.merge_folder(&folders[0], &folders[1], &folders[2], depth + 1)?
            else {
                return Ok(None);
            };
            merged.insert(name, folder, folder_mode)?;
        }
        if merged.is_empty() {
            return Ok(None);
        }
        merged.write().map(Some)
    }
}

pub(super) fn merge_input(text: &[u8]) -> MergeFileInput<'_> {
    let mut input = MergeFileInput::new();
    input.content(text);
    input
}

fn conflicting_paths(index: &Index) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    for conflict in index.conflicts()?.flatten() {
        if let Some(entry) = conflict.our.or(conflict.their).or(conflict.ancestor) {
            paths.push(String::from_utf8_lossy(&entry.path).into_owned());
        }
    }
    Ok(paths)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::git::test_repo::{SAMPLE_CHANGES, TestRepo};

    #[test]
    fn any_two_changes_merge_as_git_merges_them() {
        let test_repo = TestRepo::with_sample_branches();
        let repo = test_repo.open();
        for (ours, our_change) in SAMPLE_CHANGES.iter().enumerate() {
            for (theirs, their_change) in SAMPLE_CHANGES.iter().enumerate() {
                let pair = format!("`{our_change}` with `{their_change}`");
                let ours = repo.branch(&format!("b{ours}")).unwrap();
                let theirs = repo.branch(&format!("b{theirs}")).unwrap();
                let by_git = test_repo.try_run(&format!("git merge-tree {ours} {theirs}"));
                match repo.merge(ours, theirs).unwrap() {
                    Merge::Tree(tree) => {
                        assert!(by_git.status.success(), "{pair}");
                        assert_eq!(by_git.stdout, format!("{tree}\n").as_bytes(), "{pair}");
                    }
                    Merge::Conflicts(_) => assert_eq!(by_git.status.code(), Some(1), "{pair}"),
                }
            }
        }
    }
}
