//! The tree that a merge of two commits would have.

use std::collections::BTreeSet;

use anyhow::Result;
use git2::{ErrorCode, FileMode, Oid, Tree};

use super::races::despite_gc;
use super::{Repo, oid, sha};
use crate::model::names::Sha;

/// Below this many folders, the merge is left to libgit2.
const MAX_DEPTH: usize = 100;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Merge {
    Tree(Sha),
    Conflicts(Vec<String>),
}

impl Repo {
    pub fn merge(&self, ours: Sha, theirs: Sha) -> Result<Merge> {
        if self.contains(theirs, ours)? {
            return Ok(Merge::Tree(self.tree_of(theirs)?));
        }
        if let Some(tree) = self.merge_separate_changes(oid(ours), oid(theirs))? {
            return Ok(Merge::Tree(sha(tree)));
        }
        let (ours, theirs) = (
            self.git.find_commit(oid(ours))?,
            self.git.find_commit(oid(theirs))?,
        );
        let mut index = despite_gc(|| self.git.merge_commits(&ours, &theirs, None))?;
        if !index.has_conflicts() {
            return Ok(Merge::Tree(sha(despite_gc(|| {
                index.write_tree_to(&self.git)
            })?)));
        }
        let sides = index
            .conflicts()?
            .flatten()
            .filter_map(|conflict| conflict.our.or(conflict.their).or(conflict.ancestor));
        Ok(Merge::Conflicts(
            sides
                .map(|entry| String::from_utf8_lossy(&entry.path).into_owned())
                .collect(),
        ))
    }

    /// The usual case, in which no path has changed on both sides. It reads only the folders that both sides
    /// changed, where libgit2 lists every file of all three trees. `None`: it is not that case.
    fn merge_separate_changes(&self, ours: Oid, theirs: Oid) -> Result<Option<Oid>> {
        let bases = match self.git.merge_bases(ours, theirs) {
            Err(error) if error.code() == ErrorCode::NotFound => return Ok(None),
            bases => bases?,
        };
        let [base] = bases[..] else { return Ok(None) };
        let tree = |commit| self.git.find_commit(commit)?.tree();
        self.merge_folder(&tree(base)?, &tree(ours)?, &tree(theirs)?, 0)
    }

    /// Applies their changes to our folder. `None`: both sides changed a path in it, or nothing is left of it.
    fn merge_folder(
        &self,
        base: &Tree<'_>,
        ours: &Tree<'_>,
        theirs: &Tree<'_>,
        depth: usize,
    ) -> Result<Option<Oid>> {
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
            let (in_base, in_ours, in_theirs) = (entry_in(base), entry_in(ours), entry_in(theirs));
            if in_theirs == in_base {
                continue;
            }
            if in_ours == in_base {
                match in_theirs {
                    Some((id, mode)) => drop(merged.insert(name, id, mode)?),
                    None => merged.remove(name)?,
                }
                continue;
            }

            // Even the same deletion on both sides may be half of two renames that conflict.
            let mut folders = Vec::new();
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
        Ok(Some(despite_gc(|| merged.write())?))
    }
}

#[cfg(test)]
#[allow(clippy::disallowed_methods, reason = "the test compares with real git")]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn any_two_changes_merge_as_git_merges_them() {
        let changes = [
            "echo more >>src/a",
            "echo more >>src/deep/c",
            "sed -i 1d src/a",
            "chmod +x src/a",
            "rm src/a",
            "rm src/deep/c",
            "rm src/deep/d",
            "rm -r src/deep",
            "mv src/a one",
            "mv src/a two",
            "echo new >src/new",
            "mkdir src/new; echo new >src/new/file",
            "rm src/b; mkdir src/b; echo new >src/b/file",
            "ln -s a src/link",
            "echo new >\"src/$(printf 'caf\\351')\"",
        ];
        let folder = tempfile::tempdir().unwrap();
        let run = |script: &str| {
            let mut shell = Command::new("sh");
            shell
                .args(["-ec", script])
                .current_dir(folder.path())
                .env("GIT_CONFIG_GLOBAL", "/dev/null");
            shell.output().unwrap()
        };
        let commit = "git add -A; git -c user.name=a -c user.email=a@b commit -qm a";
        let files =
            "mkdir -p src/deep; for f in a b deep/c deep/d; do seq -f $f%g 20 >src/$f; done";
        assert!(
            run(&format!("git init -qb main; {files}; {commit}"))
                .status
                .success()
        );
        for (number, change) in changes.iter().enumerate() {
            assert!(
                run(&format!(
                    "git switch -qc b{number} main; {change}; {commit}"
                ))
                .status
                .success()
            );
        }

        let repo = Repo::open(folder.path()).unwrap();
        let head = |number: usize| repo.branch(&format!("b{number}")).unwrap();
        for ours in 0..changes.len() {
            for theirs in 0..changes.len() {
                let pair = format!("`{}` with `{}`", changes[ours], changes[theirs]);
                let by_git = run(&format!("git merge-tree --write-tree b{ours} b{theirs}"));
                match repo.merge(head(ours), head(theirs)).unwrap() {
                    Merge::Tree(tree) => {
                        assert!(by_git.status.success(), "{pair}");
                        assert_eq!(
                            String::from_utf8_lossy(&by_git.stdout),
                            format!("{tree}\n"),
                            "{pair}"
                        );
                    }
                    Merge::Conflicts(_) => assert_eq!(by_git.status.code(), Some(1), "{pair}"),
                }
            }
        }
    }
}
