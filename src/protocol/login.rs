//! What the host and the guest must agree on to keep a login from its agent.

/// Holds a stand-in for each program that a CLI starts, which confines the real one.
pub const SHIM_DIR: &str = "/usr/local/libexec/agentlab";
/// The user in the proxy's address whose password opens the vendor's hosts.
pub const CLI_PROXY_USER: &str = "cli";
/// Keeps SIGUSR1 from opening a debugger in a CLI that runs on Node, since this is never the
/// container's address.
pub const NO_NODE_DEBUGGER: &str = "--inspect-port=192.0.2.1:9229";
pub const NO_LANDLOCK: &str = "a subscription's login cannot be kept from its agent here, as the \
    container has no Landlock; use Linux 5.19 or later without gVisor, or use an API key and run \
    `agentlab login --forget`";

/// In the container that carries a login: the home folder of the workspace that keeps it.
pub const KEEPER_HOME: &str = "/keeper";
/// In that container: the home folder of the workspace that has it for one run.
pub const BORROWER_HOME: &str = "/borrower";
