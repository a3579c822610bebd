//! What the host and the guest must agree on while they prepare an image.

use serde::{Deserialize, Serialize};

/// `install` leaves a copy of a workspace's own folders under this, with their owners.
pub const FOLDERS_DIR: &str = "/usr/local/share/agentlab/folders";

/// Each kit is mounted in this folder under its name, and has its programs in `bin`.
pub const KITS_DIR: &str = "/opt/agentlab";
/// The kit of git, a shell and whatever else the CLIs call.
pub const TOOLS_KIT: &str = "tools";

/// What an image does not have. Most images have everything, which is the default.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lacks {
    /// It has no glibc, or one that is too old for Claude Code.
    pub glibc: bool,
    /// It has no `sh`, no git, or a git that is too old for the guest.
    pub git_or_shell: bool,
}
