//! Counts what a run writes.
//!
//! Asking a file system how full it is costs next to nothing, so that is done often. Files are
//! added up only when it has filled by more than the run may write.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::{bytes_on_disk, limit, visit_all};
use crate::ctime::Ctime;
use crate::paths::GUEST_DIR;
use crate::protocol::message::Shortage;
use crate::protocol::{SCRATCH_DIR, USER_HOME};
use crate::{files, procfs};

/// All that a run can write to, but for `/tmp` and `/dev/shm`, which count as memory.
const VOLUMES: [&str; 3] = ["/workspace", USER_HOME, SCRATCH_DIR];
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// What somebody else removes can hide a run's writes from the file system's total.
const RECOUNT_INTERVAL: Duration = Duration::from_secs(10);
/// A file system keeps this much free, or a tenth of its size if that is less.
const RESERVE: u64 = 1 << 30;

pub struct DiskMeter {
    /// `None` if the container has no limit.
    limit: Option<u64>,
    /// When the checkout was made, or when a chat's turn began.
    since: Ctime,
    /// Each of [`VOLUMES`], at the last check.
    spaces: [Space; 3],
    /// What the last count found, and all that the file systems have filled by since.
    written_at_most: u64,
    next_count: Instant,
    shortage: Option<Shortage>,
}

impl DiskMeter {
    pub fn start(since: Ctime) -> Self {
        Self {
            limit: limit(),
            since,
            spaces: VOLUMES.map(Space::at),
            written_at_most: 0,
            next_count: Instant::now() + RECOUNT_INTERVAL,
            shortage: None,
        }
    }

    /// Returns when the run has to be stopped.
    pub async fn until_exceeded(&mut self) {
        if self.limit.is_none() {
            return std::future::pending().await;
        }
        while self.shortage.is_none() {
            tokio::time::sleep(POLL_INTERVAL).await;
            self.shortage = self.check().await;
        }
    }

    /// Returns the limit that the run has exceeded, if any, now that it has ended.
    pub async fn final_check(&mut self) -> Option<Shortage> {
        if self.shortage.is_some() {
            return self.shortage;
        }
        self.check().await
    }

    async fn check(&mut self) -> Option<Shortage> {
        let limit = self.limit?;
        self.read_free_space();
        let allowed = self.allowed_bytes(limit);
        if self.written_at_most <= allowed && Instant::now() < self.next_count {
            return None;
        }
        let written = self.count_files().await?;
        if written <= allowed {
            return None;
        }
        let _ = files::write(&exceeded_marker(), "");
        if written > limit {
            Some(Shortage::Disk)
        } else {
            Some(Shortage::FreeSpace)
        }
    }

    fn read_free_space(&mut self) {
        let spaces = VOLUMES.map(Space::at);
        // The volumes are often on one file system, so their growth is not added up.
        let mut growth = 0;
        for (before, now) in self.spaces.iter().zip(&spaces) {
            growth = growth.max(before.free.saturating_sub(now.free));
        }
        self.written_at_most += growth;
        self.spaces = spaces;
    }

    fn allowed_bytes(&self, limit: u64) -> u64 {
        let allowances = self.spaces.iter().filter_map(Space::allowance);
        allowances.fold(limit, u64::min)
    }

    /// Returns `None` if no thread could be started, as when the run has taken every pid. Tokio's
    /// own pool would panic then.
    async fn count_files(&mut self) -> Option<u64> {
        let since = self.since;
        let count_began = Instant::now();
        let (sender, receiver) = tokio::sync::oneshot::channel();
        std::thread::Builder::new()
            .spawn(move || sender.send(bytes_written_since(since)))
            .ok()?;
        self.written_at_most = receiver.await.ok()?;
        self.next_count = Instant::now() + RECOUNT_INTERVAL.max(count_began.elapsed() * 20);
        Some(self.written_at_most)
    }
}

/// Whether the run that is in the clone was stopped for what it wrote.
pub fn was_exceeded() -> bool {
    exceeded_marker().exists()
}

/// It is a file so that it outlives the guest. The wipe after the run removes it.
fn exceeded_marker() -> PathBuf {
    Path::new(GUEST_DIR).join("passed-disk")
}

fn bytes_written_since(since: Ctime) -> u64 {
    let mut seen = HashSet::new();
    let mut total = 0;
    let mut count = |metadata: &Metadata| {
        if Ctime::of(metadata) > since && seen.insert((metadata.dev(), metadata.ino())) {
            total += bytes_on_disk(metadata);
        }
    };
    for volume in VOLUMES {
        visit_all(Path::new(volume), &mut |_, metadata| count(metadata));
    }
    for metadata in removed_open_files() {
        count(&metadata);
    }
    total
}

/// A file that has been removed takes its room for as long as a process has it open.
fn removed_open_files() -> Vec<Metadata> {
    let devices: Vec<u64> = VOLUMES
        .iter()
        .filter_map(|volume| fs::metadata(volume).ok())
        .map(|metadata| metadata.dev())
        .collect();
    let mut removed = Vec::new();
    for process in procfs::processes() {
        for descriptor in procfs::descriptors(&process) {
            if let Ok(metadata) = fs::metadata(descriptor)
                && metadata.nlink() == 0
                && devices.contains(&metadata.dev())
            {
                removed.push(metadata);
            }
        }
    }
    removed
}

/// The bytes of a file system. Both numbers are 0 where there is none.
#[derive(Default)]
pub(super) struct Space {
    pub free: u64,
    reserve: u64,
}

impl Space {
    /// On a disk that is nearly full, a run that writes this little still goes on.
    pub fn allowance(&self) -> Option<u64> {
        let is_nearly_full = self.free < self.reserve;
        is_nearly_full.then_some(self.reserve / 16)
    }

    pub fn at(path: &str) -> Self {
        let Ok(stats) = rustix::fs::statvfs(path) else {
            return Self::default();
        };
        let size = stats.f_blocks.saturating_mul(stats.f_frsize);
        Self {
            free: stats.f_bavail.saturating_mul(stats.f_frsize),
            reserve: RESERVE.min(size / 10),
        }
    }
}
