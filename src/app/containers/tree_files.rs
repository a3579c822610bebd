//! The files of a git tree, for a container or a build.
//!
//! They are read from the blobs, because `git archive` drops and rewrites files as
//! `.gitattributes` tells it to.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use crate::git::{Mode, Repo};
use crate::model::config::Config;
use crate::model::names::Sha;
use crate::runtime::{Archive, FileSource};

pub struct TreeFiles {
    repo: PathBuf,
    tree: Sha,
    /// If there is one, the files in this config's task folders are left out.
    omit_tasks_of: Option<Arc<Config>>,
}

impl TreeFiles {
    pub fn all(repo: &Path, tree: Sha) -> Arc<dyn FileSource> {
        Arc::new(Self {
            repo: repo.into(),
            tree,
            omit_tasks_of: None,
        })
    }

    pub fn without_tasks(repo: &Path, tree: Sha, config: Arc<Config>) -> Arc<dyn FileSource> {
        Arc::new(Self {
            repo: repo.into(),
            tree,
            omit_tasks_of: Some(config),
        })
    }
}

impl FileSource for TreeFiles {
    fn add_to(&self, archive: &mut Archive) -> Result<()> {
        let repo = Repo::open(&self.repo)?;
        let mut added_folders = HashSet::from([PathBuf::new()]);
        for file in repo.files(self.tree, "")? {
            if let Some(config) = &self.omit_tasks_of
                && config.in_task_folder(&file.path)
            {
                continue;
            }
            let path = file.exact_path.as_path();
            if let Some(parent) = path.parent() {
                add_folders(archive, parent, &mut added_folders)?;
            }
            let contents = || repo.blob(file.entry.id);
            match file.entry.mode {
                Mode::File => archive.add_file(path, 0o644, &contents()?)?,
                Mode::Executable => archive.add_file(path, 0o755, &contents()?)?,
                Mode::Symlink => {
                    let target = contents()?;
                    archive.add_symlink(path, Path::new(OsStr::from_bytes(&target)))?;
                }
                // As in a checkout, a submodule is an empty folder.
                Mode::Submodule => add_folders(archive, path, &mut added_folders)?,
                Mode::Folder => {}
            }
        }
        Ok(())
    }
}

/// Adds a folder after those above it, unless it has been added.
fn add_folders(archive: &mut Archive, folder: &Path, added: &mut HashSet<PathBuf>) -> Result<()> {
    let missing: Vec<&Path> = folder
        .ancestors()
        .take_while(|ancestor| !added.contains(*ancestor))
        .collect();
    for ancestor in missing.into_iter().rev() {
        archive.add_folder(ancestor)?;
        added.insert(ancestor.into());
    }
    Ok(())
}
