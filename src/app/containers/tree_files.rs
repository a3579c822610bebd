//! The files of a git tree, for a container or a build, with its submodules and LFS content.
//!
//! They are read from the blobs, because `git archive` drops and rewrites files as
//! `.gitattributes` tells it to.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use crate::base::text;
use crate::git::{ApprovedSources, Entry, Mode, Repo};
use crate::model::config::Config;
use crate::model::layout;
use crate::model::names::{RepoPath, Sha};
use crate::runtime::{Archive, FileSource};

pub struct TreeFiles {
    repo: PathBuf,
    /// The tree of a whole commit.
    tree: Sha,
    /// Only what is in this folder is taken, and it becomes the top of the archive.
    folder: RepoPath,
    sources: ApprovedSources,
    /// Whether the files in the config's task folders are left out.
    omits_tasks: bool,
}

impl TreeFiles {
    /// All of a commit's tree, which need not be the approved one.
    pub fn whole(repo: &Path, tree: Sha, approval: &ApprovedSources) -> Arc<dyn FileSource> {
        Arc::new(Self {
            tree,
            ..Self::approved(repo, approval)
        })
    }

    /// One folder of the approved commit.
    pub fn folder(
        repo: &Path,
        approval: &ApprovedSources,
        folder: RepoPath,
    ) -> Arc<dyn FileSource> {
        Arc::new(Self {
            folder,
            ..Self::approved(repo, approval)
        })
    }

    pub fn without_tasks(repo: &Path, approval: &ApprovedSources) -> Arc<dyn FileSource> {
        Arc::new(Self {
            omits_tasks: true,
            ..Self::approved(repo, approval)
        })
    }

    /// Names the files that [`Self::folder`] gives for the folder with this tree. The tree alone
    /// does not say which submodules and LFS files are omitted.
    pub fn id(
        repo: &Repo,
        approval: &ApprovedSources,
        folders_tree: impl ToString,
    ) -> Result<String> {
        let mut id = folders_tree.to_string();
        if repo.has_external(approval.tree)? {
            let omitted = approval.config.omit.iter();
            id += &text::digest(omitted.map(|pattern| pattern.as_str()));
        }
        Ok(id)
    }

    /// A build's context. A task needs no approval, so it must not get into an image.
    pub fn context(
        repo: &Path,
        approval: &ApprovedSources,
        folder: RepoPath,
    ) -> Arc<dyn FileSource> {
        Arc::new(Self {
            folder,
            omits_tasks: true,
            ..Self::approved(repo, approval)
        })
    }

    /// Names the files that [`Self::context`] gives for this folder, which has this tree.
    pub fn context_id(
        repo: &Repo,
        approval: &ApprovedSources,
        folder: &RepoPath,
        folders_tree: Sha,
    ) -> Result<String> {
        let files_id = id_without_tasks(repo, &approval.config, folder, folders_tree)?;
        Self::id(repo, approval, files_id)
    }

    fn approved(repo: &Path, approval: &ApprovedSources) -> Self {
        Self {
            repo: repo.into(),
            tree: approval.tree,
            folder: RepoPath::root(),
            sources: approval.clone(),
            omits_tasks: false,
        }
    }

    fn is_left_out(&self, path: &Path) -> bool {
        self.omits_tasks && self.sources.config.in_task_folder(&path.to_string_lossy())
    }
}

/// It is the tree's own id if the folder holds no task folder.
fn id_without_tasks(repo: &Repo, config: &Config, folder: &RepoPath, tree: Sha) -> Result<String> {
    let mut task_folders = config.tasks.iter();
    if !task_folders.any(|tasks| folder.is_empty() || layout::is_within(&tasks.0, folder)) {
        return Ok(tree.to_string());
    }
    let mut entries = Vec::new();
    for (name, entry) in repo.children(tree)? {
        let path = folder.child(&name);
        if config.in_task_folder(&path) {
            continue;
        }
        let id = match entry.folder() {
            Some(subtree) => id_without_tasks(repo, config, &path, subtree)?,
            None => entry.id.to_string(),
        };
        entries.push(format!("{} {id} {name}", entry.mode));
    }
    Ok(text::digest(entries))
}

impl FileSource for TreeFiles {
    fn add_to(&self, archive: &mut Archive) -> Result<()> {
        let repo = Repo::open(&self.repo)?;
        let top = Path::new(&*self.folder);
        let external = repo.fetch_external(self.tree, top, &self.sources)?;
        let external = external.require_all()?;
        let mut writer = Writer {
            archive,
            top,
            lfs_content: HashMap::new(),
            added_folders: HashSet::from([PathBuf::new()]),
        };
        for file in external.lfs_files {
            writer.lfs_content.insert(file.path, file.content);
        }

        for file in repo.files(self.tree, &self.folder)? {
            if !self.is_left_out(&file.exact_path) {
                writer.add(&repo, &file.exact_path, file.entry)?;
            }
        }
        for submodule in external.submodules {
            if self.is_left_out(&submodule.path) {
                continue;
            }
            let repo = Repo::open(&submodule.repo)?;
            for file in repo.files(repo.tree_of(submodule.commit)?, "")? {
                writer.add(&repo, &submodule.path.join(file.exact_path), file.entry)?;
            }
        }
        Ok(())
    }
}

struct Writer<'a> {
    archive: &'a mut Archive,
    top: &'a Path,
    /// The file on this machine that has the content of each LFS path.
    lfs_content: HashMap<PathBuf, PathBuf>,
    added_folders: HashSet<PathBuf>,
}

impl Writer<'_> {
    /// `full_path` is from the top of the control repo, and `repo` has the entry.
    fn add(&mut self, repo: &Repo, full_path: &Path, entry: Entry) -> Result<()> {
        let path = full_path.strip_prefix(self.top)?;
        if let Some(parent) = path.parent() {
            self.add_folders(parent)?;
        }
        let permissions = match entry.mode {
            Mode::File => 0o644,
            Mode::Executable => 0o755,
            Mode::Symlink => {
                let target = repo.blob(entry.id)?;
                let target = Path::new(OsStr::from_bytes(&target));
                return self.archive.add_symlink(path, target);
            }
            Mode::Submodule | Mode::Folder => return self.add_folders(path),
        };
        match self.lfs_content.get(full_path) {
            Some(content) => self.archive.add_copy(path, permissions, content),
            None => self
                .archive
                .add_file(path, permissions, &repo.blob(entry.id)?),
        }
    }

    /// Adds a folder after those above it, unless it has been added.
    fn add_folders(&mut self, folder: &Path) -> Result<()> {
        let missing: Vec<&Path> = folder
            .ancestors()
            .take_while(|ancestor| !self.added_folders.contains(*ancestor))
            .collect();
        for ancestor in missing.into_iter().rev() {
            self.archive.add_folder(ancestor)?;
            self.added_folders.insert(ancestor.into());
        }
        Ok(())
    }
}
