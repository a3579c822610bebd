//! What a tree names and does not hold: submodules, and files whose content is in Git LFS.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use git2::Tree;

use super::{Entry, Mode, Repo, oid};
use crate::base::text;
use crate::model::config::Config;
use crate::model::layout::CONFIG;
use crate::model::names::Sha;

const LFS_POINTER_START: &[u8] = b"version https://git-lfs.github.com/spec/";
const MAX_LFS_POINTER_BYTES: usize = 1024;
/// A few small trees that name each other can unfold into billions of paths.
const MAX_PATHS: usize = 100_000;
const MAX_DEPTH: usize = 200;
const MAX_CACHED_FOLDERS: usize = 100_000;

/// It remembers each folder, so a new commit costs only the folders that it changed.
#[derive(Default)]
pub struct UnfetchedPaths {
    by_folder: HashMap<Folder, Arc<Vec<Unfetched>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Folder {
    tree: Sha,
    /// The attributes of a folder above it send some files to Git LFS.
    inherits_lfs: bool,
}

struct Unfetched {
    /// From the folder that was searched.
    path: String,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
    Submodule,
    LfsPointer,
}

impl UnfetchedPaths {
    /// Why nothing should run on this tree, if it lacks a path that the config does not `omit`.
    pub fn refusal(&mut self, repo: &Repo, tree: Sha, config: &Config) -> Result<Option<String>> {
        if self.by_folder.len() > MAX_CACHED_FOLDERS {
            self.by_folder.clear();
        }
        let root = Folder {
            tree,
            inherits_lfs: false,
        };
        let found = self.find(repo, root, 0)?;
        let mut needed = found.iter().filter(|file| !config.omit.matches(&file.path));
        let Some(first) = needed.next() else {
            return Ok(None);
        };
        Ok(Some(describe(first, needed.count())))
    }

    fn find(&mut self, repo: &Repo, folder: Folder, depth: usize) -> Result<Arc<Vec<Unfetched>>> {
        if let Some(found) = self.by_folder.get(&folder) {
            return Ok(found.clone());
        }
        ensure!(
            depth <= MAX_DEPTH,
            "folders are nested more than {MAX_DEPTH} deep"
        );
        let tree = repo.git.find_tree(oid(folder.tree))?;
        let uses_lfs = folder.inherits_lfs || has_lfs_attribute(repo, &tree);
        let mut found = Vec::new();
        for child in &tree {
            let entry = Entry::of(&child);
            let name = String::from_utf8_lossy(child.name_bytes());
            let kind = match entry.mode {
                Mode::Folder => {
                    let subfolder = Folder {
                        tree: entry.id,
                        inherits_lfs: uses_lfs,
                    };
                    let room = MAX_PATHS.saturating_sub(found.len());
                    for file in self.find(repo, subfolder, depth + 1)?.iter().take(room) {
                        found.push(Unfetched {
                            path: format!("{name}/{}", file.path),
                            kind: file.kind,
                        });
                    }
                    continue;
                }
                Mode::Submodule => Kind::Submodule,
                _ if uses_lfs && is_lfs_pointer(repo, entry.id)? => Kind::LfsPointer,
                _ => continue,
            };
            let path = name.into_owned();
            found.push(Unfetched { path, kind });
        }
        let found = Arc::new(found);
        self.by_folder.insert(folder, found.clone());
        Ok(found)
    }
}

fn has_lfs_attribute(repo: &Repo, folder: &Tree<'_>) -> bool {
    let Some(entry) = folder.get_name(".gitattributes") else {
        return false;
    };
    let blob = repo.git.find_blob(entry.id());
    blob.is_ok_and(|blob| String::from_utf8_lossy(blob.content()).contains("filter=lfs"))
}

fn is_lfs_pointer(repo: &Repo, blob: Sha) -> Result<bool> {
    Ok(repo.size(blob)? < MAX_LFS_POINTER_BYTES && repo.blob(blob)?.starts_with(LFS_POINTER_START))
}

fn describe(first: &Unfetched, others: usize) -> String {
    let (what, would_be) = match first.kind {
        Kind::Submodule => ("a submodule", "an empty folder"),
        Kind::LfsPointer => ("in Git LFS", "only a pointer"),
    };
    let more = match others {
        0 => String::new(),
        _ => format!(" (and {others} more)"),
    };
    let path = text::line(&first.path);
    let list = serde_json::json!([first.path]);
    format!(
        "{path} is {what}{more}, which agentlab does not fetch, so it would be {would_be}; \
         if the work can do without it, approve `omit: {list}` in {CONFIG}"
    )
}
