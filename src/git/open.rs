//! Finds and opens a repo, and refuses the kinds that agentlab cannot read whole.

use std::cell::{OnceCell, RefCell};
use std::ffi::c_int;
use std::path::Path;
use std::sync::Once;

use anyhow::Result;
use git2::{ErrorCode, Repository};

use super::program::{git, run};
use super::{Repo, folder, in_memory, settings};
use crate::base::problem::{problem, refuse};

const PARTIAL_CLONE_SETTINGS: &str = r"^(remote\..*\.promisor|extensions\.partialclone)$";

impl Repo {
    pub fn init(path: &Path) -> Result<Self> {
        run(git(path).args(["init", "--quiet", "--initial-branch=main"]))?;
        Self::open(path)
    }

    pub fn open(path: &Path) -> Result<Self> {
        if let Some(repo) = Self::find(path)? {
            return Ok(repo);
        }
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        Err(problem(
            format!("{} is not in a Git repo", path.display()),
            "run `agentlab init` there, or name the repo with -C",
        ))
    }

    /// Returns `None` if the folder is not in a repo.
    pub fn find(path: &Path) -> Result<Option<Self>> {
        if !path.is_dir() {
            let path = path.display();
            refuse!(
                "{path} is not a folder",
                "pass the control repo's folder to -C"
            );
        }
        sync_every_write();
        let Some(git) = discover(path)? else {
            return Ok(None);
        };
        let config = git.config()?.snapshot()?;
        refuse_unsupported_format(|key| config.get_string(key).ok())?;
        refuse_incomplete_clone(&git, &config)?;

        // In a pre-receive hook, the pushed objects are not in the repo yet. Whatever agentlab
        // writes there must stay in memory.
        if let Ok(incoming) = std::env::var("GIT_QUARANTINE_PATH") {
            git.odb()?.add_disk_alternate(&incoming)?;
            in_memory::write_to_memory(&git)?;
        }
        Ok(Some(Self {
            folder: git.workdir().unwrap_or(git.path()).canonicalize()?,
            git_dir: git.commondir().canonicalize()?,
            git,
            walker: OnceCell::new(),
            upstream: None,
            recording: RefCell::default(),
        }))
    }

    /// Gives up the packs that libgit2 has mapped and the objects that it has cached.
    pub fn release_memory(&mut self) -> Result<()> {
        self.git = Repository::open(self.git.path())?;
        self.walker.take();
        folder::shrink_cache_for_idling();
        Ok(())
    }
}

fn discover(path: &Path) -> Result<Option<Repository>> {
    let error = match Repository::discover(path) {
        Ok(git) => return Ok(Some(git)),
        Err(error) => error,
    };
    // The git program can read the config of a repo that libgit2 cannot open.
    refuse_unsupported_format(|key| settings::read(path, key))?;
    if error.code() == ErrorCode::NotFound {
        return Ok(None);
    }
    Err(problem(
        format!("cannot open the repo: {}", error.message()),
        "see what `git status` says",
    ))
}

fn refuse_unsupported_format(setting: impl Fn(&str) -> Option<String>) -> Result<()> {
    if setting("extensions.objectformat").is_some_and(|format| format != "sha1") {
        refuse!(
            "this is a SHA-256 repo, which agentlab cannot read",
            "use a repo made with `git init --object-format=sha1`"
        );
    }
    if setting("extensions.refstorage").is_some_and(|format| format != "files") {
        refuse!(
            "this repo keeps its refs in a reftable, which agentlab cannot read",
            "run `git refs migrate --ref-format=files`"
        );
    }
    Ok(())
}

fn refuse_incomplete_clone(git: &Repository, config: &git2::Config) -> Result<()> {
    let mut partial_settings = config.entries(Some(PARTIAL_CLONE_SETTINGS))?;
    if partial_settings.next().is_some() {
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
    Ok(())
}

/// Without this, a power cut leaves the objects and branches of the last half minute as empty
/// files.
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
