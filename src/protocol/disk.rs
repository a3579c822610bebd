//! What the guest tells the host, so that it can hold a workspace's services to `workspace.disk`.

use serde::{Deserialize, Serialize};

/// `size-of-volumes` adds up all that is mounted under this.
pub const VOLUMES_DIR: &str = "/mnt/volumes";

/// `report-growth` sends this whenever the engine's file system has filled further.
#[derive(Debug, Serialize, Deserialize)]
pub struct Growth {
    /// Since the last report, and by any writer.
    pub bytes: u64,
    /// If the file system is nearly full, the most that a run may have written.
    pub allowance: Option<u64>,
}
