//! A backup: the repo with all its refs, and this machine's state for it, without the host key.
//!
//! It is a gzipped tar file, whose first entry is the manifest.

mod create;
mod restore;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::create::{write, write_file};
pub use self::restore::restore;
use crate::git::RepoSetup;

const FORMAT: u32 = 1;

const MANIFEST_FILE: &str = "agentlab-backup.json";
const BUNDLE_FILE: &str = "repo.bundle";
/// Holds the state folder's files.
const STATE_FOLDER: &str = "state";
/// Holds [`GIT_EXTRAS`].
const GIT_FOLDER: &str = "git";

/// What is worth keeping of the git folder, and is in no bundle.
const GIT_EXTRAS: [&str; 3] = ["hooks", "info/exclude", "lfs/objects"];

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    made_at: Timestamp,
    repo: RepoSetup,
}
