//! When a file last changed. A write, a `chmod` or a new link moves a file's ctime, and only root
//! can set that back.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

/// The clock that stamps files can be this far behind the system's.
const MAX_TICK: Duration = Duration::from_millis(10);

const EXT4_MAGIC: i128 = 0xEF53;
const XFS_MAGIC: i128 = 0x5846_5342;
const BTRFS_MAGIC: i128 = 0x9123_683E;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ctime {
    seconds: i64,
    nanoseconds: i64,
}

impl Ctime {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            seconds: metadata.ctime(),
            nanoseconds: metadata.ctime_nsec(),
        }
    }

    /// Returns `None` if there is no such file. A link is not followed.
    pub fn of_path(path: &Path) -> Option<Self> {
        let metadata = path.symlink_metadata().ok()?;
        Some(Self::of(&metadata))
    }

    /// Returns a time that is earlier than the ctime of any write from now on.
    pub fn just_before_now() -> Self {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        let since_epoch = now.saturating_sub(MAX_TICK);
        Self {
            seconds: since_epoch.as_secs().cast_signed(),
            nanoseconds: since_epoch.subsec_nanos().into(),
        }
    }
}

/// Whether the file exists and has changed after `time`. With no `time`, every file has.
pub fn changed_after(path: &Path, time: Option<Ctime>) -> bool {
    let Some(changed) = Ctime::of_path(path) else {
        return false;
    };
    time.is_none_or(|time| changed > time)
}

/// Ext4, XFS and Btrfs move the ctime for a write through `mmap` too. Tmpfs, for one, does not.
pub fn shows_every_write(folder: &Path) -> bool {
    let Ok(file_system) = rustix::fs::statfs(folder) else {
        return false;
    };
    [EXT4_MAGIC, XFS_MAGIC, BTRFS_MAGIC].contains(&i128::from(file_system.f_type))
}
