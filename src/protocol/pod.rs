//! What the host and the guest agree on in a Kubernetes pod.

/// A folder of every image that only root can enter.
pub const CLOSED_DIR: &str = "/etc/agentlab-closed";

/// A volume with a copy of the guest, for containers whose images lack it.
pub const SHARED_GUEST_DIR: &str = "/.agentlab";
pub const SHARED_GUEST: &str = "/.agentlab/agentlab-guest";

/// A service starts once this file is there. It is the last of the files that it is sent.
pub const SERVICE_START_FILE: &str = "/.agentlab-start";
/// Holds a service's user as Docker takes it: `NAME`, `UID` or either with `:GROUP`.
pub const SERVICE_USER_VARIABLE: &str = "AGENTLAB_SERVICE_USER";

/// A container's first process exits with this when it has been told to stop.
pub const EXIT_STOPPED: u8 = 251;

/// The `prepare` container exits with this if it cannot remove the pod's network.
pub const EXIT_NETWORK_STAYS: u8 = 252;
