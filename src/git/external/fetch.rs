//! Gathers all the content that a tree needs, through every level of submodules.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::fence::Fence;
use super::gitmodules::{self, Gitmodules, ModuleEntry};
use super::lfs::{self, LfsSource, Server, Stored};
use super::scan::{self, External, Kind};
use super::submodules::{self, Origin};
use super::{ApprovedSources, cannot_have, is_omitted, unreadable_pointer, without_credentials};
use crate::base::problem::one_line;
use crate::base::text;
use crate::git::{Mode, Repo};
use crate::model::names::Sha;
use crate::protocol::lfs::Pointer;

const MAX_NESTING: usize = 10;

/// Each path is from the top of the control repo.
#[derive(Default)]
pub struct ExternalContent {
    /// A submodule comes before those inside it.
    pub submodules: Vec<Submodule>,
    pub lfs_files: Vec<LfsFile>,
    /// Each names something that could not be had, with the cause and the fix.
    pub failures: Vec<anyhow::Error>,
}

pub struct Submodule {
    pub path: PathBuf,
    pub commit: Sha,
    /// The folder of a repo that has the commit.
    pub repo: PathBuf,
}

pub struct LfsFile {
    pub path: PathBuf,
    pub pointer: Pointer,
    /// A file on this machine that has been checked against the pointer.
    pub content: PathBuf,
}

impl ExternalContent {
    /// Fails unless all that is not omitted is here.
    pub fn require_all(mut self) -> Result<Self> {
        if self.failures.is_empty() {
            return Ok(self);
        }
        Err(self.failures.remove(0))
    }
}

impl Repo {
    /// Brings to this machine what the tree needs in `folder`, which is empty for all of it. It
    /// uses the network only for what is not here yet.
    pub fn fetch_external(
        &self,
        tree: Sha,
        folder: &Path,
        sources: &ApprovedSources,
    ) -> Result<ExternalContent> {
        if !self.has_external(tree)? {
            return Ok(ExternalContent::default());
        }
        let remote = self.default_remote();
        let url = remote.as_deref().and_then(|name| self.url_of(name));
        let top = Level {
            repo: self,
            path: PathBuf::new(),
            tree,
            approved_tree: Some(sources.tree),
            origin: Origin {
                key: String::new(),
                url: url.ok_or_else(|| "this repo has no remote".to_owned()),
                operators_copies: vec![self.git_dir.clone()],
            },
            lfs_server: Server::OfRemote(remote.as_deref()),
            nesting: 0,
        };
        let mut fetcher = Fetcher {
            control: self,
            folder,
            sources,
            fence: Fence::around(self, &sources.config)?,
            content: ExternalContent::default(),
        };
        fetcher.fetch_level(&top)?;
        Ok(fetcher.content)
    }

    /// The remote that relative URLs and Git LFS go by: `origin`, or else the first.
    fn default_remote(&self) -> Option<String> {
        if self.has_remote("origin") {
            return Some("origin".into());
        }
        let remotes = self.git.remotes().ok()?;
        let first = remotes.iter_bytes().min()?;
        Some(String::from_utf8_lossy(first).into_owned())
    }

    /// A relative path is made absolute, since the fetch runs in another folder.
    pub(super) fn url_of(&self, remote: &str) -> Option<String> {
        let config = self.git.config().ok()?;
        let url = config.get_string(&format!("remote.{remote}.url")).ok()?;
        if url.starts_with('.') {
            let path = self.folder.join(url).canonicalize().ok()?;
            return Some(path.to_string_lossy().into_owned());
        }
        Some(url)
    }
}

/// The control repo, or one of its submodules, at one commit.
struct Level<'a> {
    repo: &'a Repo,
    path: PathBuf,
    tree: Sha,
    /// This repo's tree as the approval has it, which alone may give URLs.
    approved_tree: Option<Sha>,
    origin: Origin,
    lfs_server: Server<'a>,
    nesting: usize,
}

struct Fetcher<'a> {
    control: &'a Repo,
    folder: &'a Path,
    sources: &'a ApprovedSources,
    fence: Fence,
    content: ExternalContent,
}

struct WantedFile<'a> {
    path: PathBuf,
    pointer: &'a Pointer,
}

impl Fetcher<'_> {
    fn fetch_level(&mut self, level: &Level<'_>) -> Result<()> {
        let found = scan::find(level.repo, level.tree)?;
        scan::require_complete(&found)?;
        let mut gitmodules = Gitmodules::of(level.repo, level.approved_tree);
        let mut lfs_files = Vec::new();
        for External { path, kind } in found.iter() {
            let full_path = level.path.join(path);
            if !full_path.starts_with(self.folder) || is_omitted(&self.sources.config, &full_path) {
                continue;
            }
            match kind {
                Kind::Submodule(commit) => {
                    let fetched = gitmodules
                        .entry_for(path, &full_path)
                        .and_then(|entry| self.fetch_submodule(level, path, &entry, *commit));
                    self.content.failures.extend(fetched.err());
                }
                Kind::LfsFile(pointer) => lfs_files.push(WantedFile {
                    path: full_path,
                    pointer,
                }),
                Kind::UnreadablePointer => {
                    self.content.failures.push(unreadable_pointer(&full_path));
                }
            }
        }
        if lfs_files.is_empty() {
            return Ok(());
        }
        self.fetch_lfs_files(level, lfs_files)
    }

    /// `path` is within the parent.
    fn fetch_submodule(
        &mut self,
        parent: &Level<'_>,
        path: &Path,
        entry: &ModuleEntry,
        commit: Sha,
    ) -> Result<()> {
        let full_path = parent.path.join(path);
        if parent.nesting >= MAX_NESTING {
            let fact = format!("is a submodule within {MAX_NESTING} others");
            return Err(cannot_have(&full_path, &fact, "nest them less deeply"));
        }
        let origin = self.origin_of(parent, entry, &full_path);
        if let Ok(url) = &origin.url {
            self.fence.require_open(&full_path, url)?;
        }
        let approved_commit = approved_commit(parent, path)?;
        let mut commits = vec![commit];
        commits.extend(approved_commit);
        let repo = submodules::fetch(self.control, &origin, &commits)
            .map_err(|error| submodule_failure(&full_path, &origin, &error))?;

        self.content.submodules.push(Submodule {
            path: full_path.clone(),
            commit,
            repo: repo.folder.clone(),
        });
        let approved_tree = approved_commit.map(|commit| repo.tree_of(commit));
        self.fetch_level(&Level {
            repo: &repo,
            path: full_path,
            tree: repo.tree_of(commit)?,
            approved_tree: approved_tree.transpose()?,
            origin,
            lfs_server: Server::OfSubmodule,
            nesting: parent.nesting + 1,
        })
    }

    fn origin_of(&self, parent: &Level<'_>, entry: &ModuleEntry, full_path: &Path) -> Origin {
        let mut operators_copies = Vec::new();
        for git_dir in &parent.origin.operators_copies {
            operators_copies.push(git_dir.join("modules").join(&entry.name));
        }
        // A checked out branch could have a link on the way, which leads to any repo on this machine.
        let embedded = self.control.folder.join(full_path).join(".git");
        if embedded.canonicalize().is_ok_and(|real| real == embedded) {
            operators_copies.push(embedded);
        }
        let url = gitmodules::resolve(&entry.url, parent.origin.url.as_deref().ok());
        Origin {
            key: text::digest([&parent.origin.key, &entry.url]),
            url: url.map_err(|error| error.to_string()),
            operators_copies,
        }
    }

    fn fetch_lfs_files(&mut self, level: &Level<'_>, files: Vec<WantedFile<'_>>) -> Result<()> {
        let lfsconfig = lfsconfig(level)?;
        if let Some(settings) = &lfsconfig
            && let Some(WantedFile { path, .. }) = files.first()
            && let Err(error) = self.fence.require_open_servers(level.repo, path, settings)
        {
            self.content.failures.push(error);
            return Ok(());
        }
        let source = LfsSource::new(self.control, &level.origin);
        let mut absent = BTreeSet::new();
        for file in &files {
            if !matches!(source.find(file.pointer)?, Stored::Sound(_)) {
                absent.insert(file.pointer);
            }
        }
        let mut cause = "the server does not have it".to_owned();
        if !absent.is_empty()
            && let Err(error) = source.download(&absent, &level.lfs_server, lfsconfig)
        {
            cause = one_line(&error);
        }

        for WantedFile { path, pointer } in files {
            match source.find(pointer)? {
                Stored::Sound(content) => self.content.lfs_files.push(LfsFile {
                    path,
                    pointer: pointer.clone(),
                    content,
                }),
                Stored::Damaged(file) => {
                    let fact = "is in Git LFS, and this machine's copy does not match its hash";
                    let fix = format!("remove {} to have it fetched again", file.display());
                    self.content.failures.push(cannot_have(&path, fact, &fix));
                }
                Stored::Absent => {
                    let fact = format!("is in Git LFS, and cannot be fetched ({cause})");
                    let fix = "see whether `git lfs fetch` works for the daemon's account";
                    self.content.failures.push(cannot_have(&path, &fact, fix));
                }
            }
        }
        Ok(())
    }
}

fn approved_commit(parent: &Level<'_>, path: &Path) -> Result<Option<Sha>> {
    let Some(tree) = parent.approved_tree else {
        return Ok(None);
    };
    match parent.repo.exact_entry(tree, path)? {
        Some(entry) if entry.mode == Mode::Submodule => Ok(Some(entry.id)),
        _ => Ok(None),
    }
}

fn lfsconfig(level: &Level<'_>) -> Result<Option<Vec<u8>>> {
    let Some(tree) = level.approved_tree else {
        return Ok(None);
    };
    match level.repo.entry(tree, lfs::CONFIG_FILE)? {
        Some(entry) if entry.is_regular() => Ok(Some(level.repo.blob(entry.id)?)),
        _ => Ok(None),
    }
}

fn submodule_failure(path: &Path, origin: &Origin, error: &anyhow::Error) -> anyhow::Error {
    let source = match &origin.url {
        Ok(url) => format!(" from {}", text::line(&without_credentials(url))),
        Err(_) => String::new(),
    };
    let cause = one_line(error);
    let fact = format!("is a submodule that cannot be fetched{source} ({cause})");
    let fix =
        "see whether `git submodule update --init --recursive` works for the daemon's account";
    cannot_have(path, &fact, fix)
}
