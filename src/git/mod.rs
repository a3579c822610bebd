//! The control repo and the mirrors of projects: the only code that knows git.
//!
//! It reads trees, never the index or the working tree, so only what is committed counts.

mod attachments;
mod branch_cache;
mod branches;
mod bundle;
mod checkout;
pub mod closing;
mod combine;
mod conflict_marks;
mod diff;
mod external;
mod folder;
mod folder_answers;
mod gc_retry;
mod history;
mod import;
mod in_memory;
pub mod ledger;
mod links;
mod locks;
mod main_line;
mod merge;
mod mirror;
mod nested_branches;
mod open;
mod packs;
mod parallel;
mod program;
mod rebase;
mod refs;
pub mod remote;
mod renames;
mod reword;
mod search;
mod settings;
mod tags;
#[cfg(test)]
pub mod test_repo;
mod tree;
mod walks;
mod words;
mod write;

use std::cell::{OnceCell, RefCell};
use std::path::{Path, PathBuf};

pub use attachments::{attachments_branch, is_attachments_branch};
pub use branch_cache::BranchCache;
pub use bundle::RepoSetup;
pub use diff::{DiffLine, FileDiff, LineKind, MAX_SHOWN_BYTES, Unshown};
pub use external::{ApprovedSources, ExternalContent, LfsFile};
use git2::{Oid, Repository};
#[cfg(any(test, feature = "fuzz"))]
pub use history::parse_trailers;
pub use history::{Commit, RawSignature};
pub use import::{IncomingWork, MAX_PACK, Quarantine};
pub use main_line::{LineCommit, MainLine};
pub use merge::{FileMerge, Merge};
pub use mirror::{Mirror, code_branch, code_branches_of, is_code_branch};
pub use rebase::Rebased;
pub use search::SearchCache;
pub use tags::may_have_tags;
pub use tree::{Change, Entry, File, Mode};
pub use write::{NewCommit, TreeEdits};

use crate::model::names::Sha;

pub struct Repo {
    git: Repository,
    /// See [`Self::walker`].
    walker: OnceCell<Option<Repository>>,
    /// The working tree, or the git folder of a bare repo.
    folder: PathBuf,
    /// The folder that all worktrees share, with the objects, refs and config.
    git_dir: PathBuf,
    pub upstream: Option<remote::Upstream>,
    recording: RefCell<Option<folder_answers::Recording>>,
}

impl Repo {
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn git_dir(&self) -> &Path {
        &self.git_dir
    }

    pub fn is_bare(&self) -> bool {
        self.git.is_bare()
    }

    /// The name of the repo's folder. It is the same from every worktree.
    pub fn name(&self) -> String {
        let folder = match self.git_dir.parent() {
            Some(parent) if self.git_dir.ends_with(".git") => parent,
            _ => &self.git_dir,
        };
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        name.trim_end_matches(".git").to_owned()
    }
}

fn sha(oid: Oid) -> Sha {
    let bytes = oid.as_bytes().try_into();
    Sha(bytes.expect("only SHA-1 repos are opened"))
}

fn oid(sha: Sha) -> Oid {
    Oid::from_bytes(&sha.0).expect("20 bytes are a SHA-1")
}
