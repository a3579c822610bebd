//! The control repo: the only code that knows git.
//!
//! It reads trees, never the index or the working tree, so only what is committed counts.

mod branch_cache;
mod branches;
pub mod closing;
mod diff;
mod gaps;
mod history;
mod import;
pub mod ledger;
mod links;
mod main_line;
mod merge;
mod program;
mod races;
mod rebase;
pub mod remote;
mod reword;
#[cfg(test)]
pub mod test_repo;
mod tree;
mod write;

use std::ffi::c_int;
use std::path::{Path, PathBuf};
use std::sync::Once;

use anyhow::Result;
pub use branch_cache::BranchCache;
pub use diff::FileDiff;
pub use gaps::UnfetchedPaths;
use git2::{ErrorCode, Oid, Repository};
pub use history::Commit;
pub use import::{MAX_PACK, Quarantine};
pub use main_line::{LineCommit, MainLine};
pub use merge::{FileMerge, Merge};
pub use tree::{Change, Entry, File, Mode};
pub use write::TreeEdits;

use crate::base::problem::{problem, refuse};
use crate::model::names::Sha;

pub struct Repo {
    git: Repository,
    /// The working tree, or the git folder of a bare repo.
    folder: PathBuf,
    /// What all worktrees share: objects, refs and config.
    common: PathBuf,
    pub upstream: Option<remote::Upstream>,
}

impl Repo {
    /// `None`: the folder is not in a repo.
    pub fn find(path: &Path) -> Result<Option<Self>> {
        if !path.is_dir() {
            let path = path.display();
            refuse!(
                "{path} is not a folder",
                "pass the control repo's folder to -C"
            );
        }
        sync_every_write();
        let git = match Repository::discover(path) {
            Ok(git) => git,
            Err(error) => {
                refuse_unsupported(|key| program::config_at(path, key))?;
                return match error.code() {
                    ErrorCode::NotFound => Ok(None),
                    _ => Err(problem(
                        format!("cannot open the repo: {}", error.message()),
                        "see what `git status` says",
                    )),
                };
            }
        };
        let config = git.config()?.snapshot()?;
        refuse_unsupported(|key| config.get_string(key).ok())?;
        if config
            .entries(Some(r"^(remote\..*\.promisor|extensions\.partialclone)$"))?
            .next()
            .is_some()
        {
            refuse!(
                "this is a partial clone, which lacks files that agentlab must read",
                "clone it again without --filter"
            );
        }
        if git.is_shallow() {
            refuse!(
                "this is a shallow clone, so its approvals cannot be followed to the root",
                "run `git fetch --unshallow`"
            );
        }
        // In a pre-receive hook, what is being pushed is not yet in the repo, and nothing may be left there.
        if let Ok(incoming) = std::env::var("GIT_QUARANTINE_PATH") {
            let objects = git.odb()?;
            objects.add_disk_alternate(&incoming)?;
            objects.add_new_mempack_backend(1000)?;
        }
        let folder = git.workdir().unwrap_or(git.path()).canonicalize()?;
        Ok(Some(Self {
            common: git.commondir().canonicalize()?,
            git,
            folder,
            upstream: None,
        }))
    }

    pub fn open(path: &Path) -> Result<Self> {
        Self::find(path)?.ok_or_else(|| {
            let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
            problem(
                format!("{} is not in a Git repo", path.display()),
                "run `agentlab init` there, or name the repo with -C",
            )
        })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn git_dir(&self) -> &Path {
        &self.common
    }

    pub fn is_bare(&self) -> bool {
        self.git.is_bare()
    }

    pub fn has_own_hooks_folder(&self) -> bool {
        self.git
            .config()
            .is_ok_and(|config| config.get_path("core.hooksPath").is_ok())
    }

    /// The same from every worktree.
    pub fn name(&self) -> String {
        let named = if self.common.ends_with(".git") {
            self.common.parent().unwrap_or(&self.common)
        } else {
            &self.common
        };
        named
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .trim_end_matches(".git")
            .to_owned()
    }

    /// A branch's tip: the remote's, if that is where this machine reads the branch from.
    pub fn branch(&self, name: &str) -> Option<Sha> {
        self.reference(&self.branch_ref(name))
    }

    fn branch_ref(&self, name: &str) -> String {
        match &self.upstream {
            Some(upstream) if upstream.is_everything || upstream.trunk == name => {
                format!("refs/remotes/{}/{name}", upstream.remote)
            }
            _ => format!("refs/heads/{name}"),
        }
    }

    pub fn local_branch(&self, name: &str) -> Option<Sha> {
        self.reference(&format!("refs/heads/{name}"))
    }

    fn reference(&self, name: &str) -> Option<Sha> {
        self.git.refname_to_id(name).ok().map(sha)
    }

    /// The branch that HEAD names, which need not exist yet.
    pub fn current_branch(&self) -> Option<String> {
        current_branch(&self.git)
    }

    /// Trunk's name where no pin gives it.
    pub fn default_branch(&self) -> String {
        let usual = ["main", "master"]
            .into_iter()
            .find(|name| self.branch(name).is_some());
        usual
            .map(String::from)
            .or_else(|| self.current_branch())
            .unwrap_or_else(|| "main".into())
    }

    /// Each branch that is checked out, and where.
    pub fn checkouts(&self) -> Result<Vec<(String, PathBuf)>> {
        let main = Repository::open(&self.common)?;
        let names = main.worktrees()?;
        let linked = names.iter().filter_map(|name| {
            Repository::open_from_worktree(&main.find_worktree(name.ok()??).ok()?).ok()
        });
        let mut all: Vec<Repository> = linked.collect();
        all.push(main);
        Ok(all
            .iter()
            .filter_map(|git| Some((current_branch(git)?, git.workdir()?.to_owned())))
            .collect())
    }

    /// The commit that a person's words name: an id, a prefix of one, a branch, `HEAD~2`.
    pub fn resolve(&self, revision: &str) -> Result<Sha> {
        let commit = self
            .git
            .revparse_single(revision)
            .and_then(|object| object.peel_to_commit());
        commit.map(|commit| sha(commit.id())).map_err(|_| {
            problem(
                format!("`{revision}` names no commit in this repo"),
                "check the spelling, or fetch it first",
            )
        })
    }
}

/// Without this, a power cut leaves the objects and branches of the last half minute as empty files.
#[expect(unsafe_code, reason = "git2 does not wrap this option")]
fn sync_every_write() {
    static SET: Once = Once::new();
    // SAFETY: the option takes one int, and sets a flag that is not read until a repo is open.
    SET.call_once(|| unsafe {
        libgit2_sys::git_libgit2_opts(
            libgit2_sys::GIT_OPT_ENABLE_FSYNC_GITDIR as c_int,
            c_int::from(true),
        );
    });
}

fn refuse_unsupported(config: impl Fn(&str) -> Option<String>) -> Result<()> {
    if config("extensions.objectformat").is_some_and(|format| format != "sha1") {
        refuse!(
            "this is a SHA-256 repo, which agentlab cannot read",
            "use a repo made with `git init --object-format=sha1`"
        );
    }
    if config("extensions.refstorage").is_some_and(|format| format != "files") {
        refuse!(
            "this repo keeps its refs in a reftable, which agentlab cannot read",
            "run `git refs migrate --ref-format=files`"
        );
    }
    Ok(())
}

fn current_branch(git: &Repository) -> Option<String> {
    Some(
        git.find_reference("HEAD")
            .ok()?
            .symbolic_target()
            .ok()??
            .strip_prefix("refs/heads/")?
            .to_owned(),
    )
}

fn sha(oid: Oid) -> Sha {
    Sha(oid
        .as_bytes()
        .try_into()
        .expect("only SHA-1 repos are opened"))
}

fn oid(sha: Sha) -> Oid {
    Oid::from_bytes(&sha.0).expect("20 bytes are a SHA-1")
}
