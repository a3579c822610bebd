//! What a checkout's files looked like, so that a change to any of them shows without reading it.
//!
//! A write, a `chmod` or a new link moves a file's ctime, and only root can set that back.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;

use crate::files;

/// A ctime, in seconds and nanoseconds.
pub type Moment = (i64, i64);

pub struct Stamps {
    key: RandomState,
    of_files: HashSet<u64>,
    /// Of everything, with `.git`.
    sum: u64,
}

impl Stamps {
    /// They can be compared with `earlier` ones.
    pub fn of(clone: &Path, earlier: Option<&Self>) -> Self {
        let key = earlier
            .map(|earlier| earlier.key.clone())
            .unwrap_or_default();
        let mut stamps = Self {
            key,
            of_files: HashSet::new(),
            sum: 0,
        };
        let git_dir = clone.join(".git");
        for entry in files::tree(clone) {
            let (path, Ok(found)) = (entry.path(), entry.metadata()) else {
                continue;
            };
            let stamp = stamps.stamp(&path, &found);
            stamps.sum ^= stamp;
            stamps
                .of_files
                .extend((!path.starts_with(&git_dir)).then_some(stamp));
        }
        stamps
    }

    pub fn has_files_of(&self, other: &Self) -> bool {
        self.of_files == other.of_files
    }

    /// Whether nothing has been written, added, renamed or removed.
    pub fn hold(&self, clone: &Path) -> bool {
        let stamp = |entry: fs::DirEntry| Some(self.stamp(&entry.path(), &entry.metadata().ok()?));
        files::tree(clone)
            .filter_map(stamp)
            .fold(0, |sum, stamp| sum ^ stamp)
            == self.sum
    }

    /// Removes `.git`, and all else that is not as it was stamped. True if every stamped file is left.
    ///
    /// A file's clock moves in ticks, so one from the tick in which the run `began` may have changed unseen.
    pub fn prune(&self, clone: &Path, began: Moment) -> Result<bool> {
        let (mut folders, mut left) = (vec![clone.to_owned()], 0);
        while let Some(folder) = folders.pop() {
            for path in files::entries(&folder)? {
                let found = fs::symlink_metadata(&path)?;
                if self.of_files.contains(&self.stamp(&path, &found))
                    && (found.is_dir() || moment(&found) < began)
                {
                    left += 1;
                    folders.extend(found.is_dir().then_some(path));
                } else {
                    files::remove(&path)?;
                }
            }
        }
        Ok(left == self.of_files.len())
    }

    /// With the path, since renaming a folder leaves no mark on what is in it.
    fn stamp(&self, path: &Path, found: &Metadata) -> u64 {
        let content = (!found.is_dir()).then(|| (moment(found), found.len()));
        // A folder's ctime moves with its entries, so an ACL has to be looked for.
        let attributes = found
            .is_dir()
            .then(|| rustix::fs::llistxattr_query(path).ok());
        self.key.hash_one((
            path.as_os_str(),
            found.ino(),
            found.mode(),
            content,
            attributes,
        ))
    }
}

/// Ext4, XFS and Btrfs move the ctime for a write through `mmap` too. Tmpfs, for one, does not.
pub fn show_every_write(clone: &Path) -> bool {
    let kind = rustix::fs::statfs(clone).map(|found| i128::from(found.f_type));
    matches!(kind, Ok(0xEF53 | 0x5846_5342 | 0x9123_683E))
}

pub fn moment(found: &Metadata) -> Moment {
    (found.ctime(), found.ctime_nsec())
}

/// A moment before any write from now on. The clock that stamps files can be one tick behind the system's.
pub fn now() -> Moment {
    const MAX_TICK: Duration = Duration::from_millis(10);
    let since_epoch = UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .saturating_sub(MAX_TICK);
    (
        since_epoch.as_secs().cast_signed(),
        since_epoch.subsec_nanos().into(),
    )
}
