//! Searches a whole tree for files by their names.

use anyhow::{Result, ensure};

use super::{Entry, Mode, Repo, oid};
use crate::model::names::{RepoPath, Sha};

/// A few small trees that name each other can unfold into billions of folders.
const MAX_FOLDERS: usize = 1_000_000;

impl Repo {
    /// The links, and the files whose name is wanted, in every folder that is wanted. It is quicker
    /// than [`Self::files`], since it makes no path for the other files.
    pub fn search(
        &self,
        tree: Sha,
        wants_folder: impl Fn(&RepoPath) -> bool,
        wants_file: impl Fn(&RepoPath, &str) -> bool,
    ) -> Result<Vec<(RepoPath, Entry)>> {
        let mut found = Vec::new();
        let mut pending = vec![(RepoPath::root(), tree)];
        let mut folders_seen = 0;
        while let Some((folder, id)) = pending.pop() {
            folders_seen += 1;
            ensure!(
                folders_seen <= MAX_FOLDERS,
                "there are more than {MAX_FOLDERS} folders"
            );
            let children = self.search_folder(id, &folder, |name| wants_file(&folder, name))?;
            for (path, entry) in children {
                if entry.mode != Mode::Folder {
                    found.push((path, entry));
                } else if wants_folder(&path) {
                    pending.push((path, entry.id));
                }
            }
        }
        found.sort_by(|(one, _), (other, _)| one.cmp(other));
        Ok(found)
    }

    /// The folders, the links and the wanted files that are directly in the tree `id`, whose path
    /// is `folder`.
    pub fn search_folder(
        &self,
        id: Sha,
        folder: &RepoPath,
        wants_file: impl Fn(&str) -> bool,
    ) -> Result<Vec<(RepoPath, Entry)>> {
        let mut found = Vec::new();
        for child in &self.git.find_tree(oid(id))? {
            let name = String::from_utf8_lossy(child.name_bytes());
            let entry = Entry::of(&child);
            let is_wanted = match entry.mode {
                Mode::Folder | Mode::Symlink => true,
                Mode::File | Mode::Executable => wants_file(&name),
                Mode::Submodule => false,
            };
            if is_wanted {
                found.push((folder.child(&name), entry));
            }
        }
        Ok(found)
    }
}
