//! What the host and `agentlab-guest` say to each other, and how it travels.
//!
//! Both programs compile this module, so it uses nothing else in the crate.

#![allow(dead_code, reason = "each program uses its own half")]

pub mod devcontainer;
pub mod disk;
pub mod frame;
pub mod image;
pub mod lfs;
pub mod login;
pub mod message;
pub mod mux;
pub mod pod;
pub mod redact;
pub mod supply;
pub mod verdict;

/// The user and the group of every process in a workspace.
pub const WORKSPACE_UID: u32 = 1000;
/// The folder above the clone, where a workspace or a job has its volume.
pub const VOLUME_DIR: &str = "/workspace";
/// In a workspace this holds the clone, and in a target's container the approved files.
pub const REPO_DIR: &str = "/workspace/repo";
/// The container user's own folder. In a workspace it is the agent's config volume, which no
/// run clears.
pub const USER_HOME: &str = "/home/agent";
/// Holds a subscription's login, and between runs nothing else.
pub const LOGIN_HOME: &str = "/home/agent/.login";
/// A run's HOME, emptied between runs.
pub const RUN_HOME: &str = "/workspace/.agentlab/home";
/// The files that are attached to the run's task. They go with the rest of its HOME.
pub const ATTACHMENTS_DIR: &str = "/workspace/.agentlab/home/attachments";
/// What a run leaves here is fetched with its task, outside git.
pub const OUTPUT_DIR: &str = "/workspace/.agentlab/output";
/// A job's second set of files: those that a preview is about, or those that a rollback goes to.
pub const OTHER_FILES_DIR: &str = "/workspace/.agentlab/other";
pub const SCRATCH_DIR: &str = "/mnt/scratch";
pub const INTAKE_DIR: &str = "/mnt/intake";
pub const GUEST: &str = "/usr/local/bin/agentlab-guest";
/// Where the guest moves a clone that holds work which exists nowhere else.
pub const KEPT_DIR: &str = "/workspace/kept";
/// The guest relays connections to this address to the host's broker.
pub const RELAY_ADDRESS: &str = "127.0.0.1:17411";
/// Where on that address agentlab's own tools are, as an MCP server. The granted servers are
/// under it.
pub const TOOLS_PATH: &str = "/mcp";
pub const SERVICES_PATH: &str = "/services";
pub const GUARD_PATH: &str = "/guard";
pub const NOTES_PATH: &str = "/notes";
pub const ASK_TOOL: &str = "ask";
pub const PROPOSE_TOOL: &str = "propose_task";
pub const PLAN_TOOL: &str = "propose_tasks";
/// Holds the run's token.
pub const TOKEN_VARIABLE: &str = "AGENTLAB_TOKEN";

/// In a workspace's container, holds `workspace.disk` in bytes.
pub const DISK_VARIABLE: &str = "AGENTLAB_DISK";
/// In a workspace's container, lists the host names that lead to its loopback, with commas between.
pub const HOSTS_VARIABLE: &str = "AGENTLAB_HOSTS";

/// `hold` prints this once a person can `enter`.
pub const READY: &str = "the workspace is yours";

/// A target's container exits with this when it ran out of time, as timeout(1) does.
pub const EXIT_TIMED_OUT: u8 = 124;
