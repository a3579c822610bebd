//! What `init` finds before it writes anything.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::base::problem::refuse;
use crate::git::Repo;
use crate::model::config::Config;
use crate::model::layout;
use crate::model::names::{RepoPath, Sha};
use crate::model::task::{Status, Task};

/// The repo that is to be set up, or the folder that will become one.
pub struct InitTarget {
    pub folder: PathBuf,
    pub repo: Option<Repo>,
    pub trunk: String,
    pub head: Option<Sha>,
}

impl InitTarget {
    pub fn find(folder: &Path) -> Result<Self> {
        let Some(repo) = Repo::find(folder)? else {
            return Ok(Self {
                folder: folder.canonicalize()?,
                repo: None,
                trunk: "main".into(),
                head: None,
            });
        };
        let trunk = repo.default_branch();
        if !repo.is_bare() && repo.current_branch().as_ref() != Some(&trunk) {
            refuse!(
                "the set-up belongs on trunk, and {trunk} is not checked out",
                "run `git switch {trunk}`"
            );
        }
        Ok(Self {
            folder: repo.folder().into(),
            head: repo.branch(&trunk),
            trunk,
            repo: Some(repo),
        })
    }

    /// The repo and trunk's head, if anything is committed.
    pub fn history(&self) -> Option<(&Repo, Sha)> {
        self.repo.as_ref().zip(self.head)
    }

    /// The file as trunk has it, or else as the working tree has it.
    pub fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.committed(path)?.or_else(|| self.uncommitted(path)))
    }

    pub fn committed(&self, path: &str) -> Result<Option<Vec<u8>>> {
        let Some((repo, head)) = self.history() else {
            return Ok(None);
        };
        let Some(entry) = repo.entry(repo.tree_of(head)?, path)? else {
            return Ok(None);
        };
        let bytes = repo.blob(entry.id);
        Ok(Some(
            bytes.with_context(|| format!("{path} is not a file"))?,
        ))
    }

    pub fn uncommitted(&self, path: &str) -> Option<Vec<u8>> {
        if self.repo.as_ref().is_some_and(Repo::is_bare) {
            return None;
        }
        std::fs::read(self.folder.join(path)).ok()
    }

    /// The committed tasks that a daemon would start under this config.
    pub fn open_tasks(&self, config: &Config) -> Result<Vec<RepoPath>> {
        let Some((repo, head)) = self.history() else {
            return Ok(Vec::new());
        };
        let mut paths = Vec::new();
        for file in repo.files(repo.tree_of(head)?, "")? {
            let path = &file.path;
            if !file.entry.is_regular() || !config.is_task_path(path) || layout::is_readme(path) {
                continue;
            }
            let Ok(task) = repo.parse(file.entry.id, |bytes| Task::parse(path, bytes))? else {
                continue;
            };
            let mut assignees = task.assignees.iter();
            let is_for_agents =
                task.assignees.is_empty() || assignees.any(|name| config.agent(name).is_some());
            if task.status == Status::Open && is_for_agents {
                paths.push(file.path);
            }
        }
        Ok(paths)
    }
}
