//! Whether a build's context has the paths that its Dockerfile names.

use anyhow::Result;

use crate::git::{Mode, Repo};
use crate::model::config::Config;
use crate::model::names::{RepoPath, Sha};

const WILDCARDS: [char; 3] = ['*', '?', '['];

pub(super) struct BuildContext<'a> {
    pub repo: &'a Repo,
    pub config: &'a Config,
    pub folder: &'a RepoPath,
    /// The folder's own tree.
    pub tree: Sha,
}

impl BuildContext<'_> {
    /// Whether a step that names this path is sure to fail. A wildcard may match nothing.
    pub fn lacks(&self, written: &str) -> Result<bool> {
        if written.contains(WILDCARDS) {
            return Ok(false);
        }
        // BuildKit takes a path above the context for one at its top.
        let Ok(relative) = written.trim_start_matches("../").parse::<RepoPath>() else {
            return Ok(false);
        };
        let mut path = self.folder.clone();
        let mut tree = self.tree;
        let mut names = relative.split('/').filter(|name| !name.is_empty());
        while let Some(name) = names.next() {
            path = path.child(name);
            let Some(entry) = self.repo.entry(tree, name)? else {
                return Ok(true);
            };
            if self.config.in_task_folder(&path) {
                return Ok(true);
            }
            match entry.mode {
                Mode::Folder => tree = entry.id,
                // Only a build can tell what is behind these.
                Mode::Symlink | Mode::Submodule => return Ok(false),
                _ => return Ok(names.next().is_some()),
            }
        }
        Ok(false)
    }
}
