//! The guest's own places in a container. Those that the host knows too are in `protocol`.

use std::path::{Path, PathBuf};

use crate::protocol::REPO_DIR;

/// Holds the guest's files. It is emptied between runs, but for the packs and the clone's state.
pub const GUEST_DIR: &str = "/workspace/.agentlab";

pub fn in_clone(path: impl AsRef<Path>) -> PathBuf {
    Path::new(REPO_DIR).join(path)
}

pub fn in_git_dir(path: impl AsRef<Path>) -> PathBuf {
    in_clone(".git").join(path)
}
