//! Holds a workspace to `workspace.disk`.
//!
//! An engine's volumes have no quota on most file systems, so the guest measures. Asking a file system how
//! full it is costs next to nothing, so that is done often, and files are added up only when it has filled.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::clone::OWN_DIR;
use crate::files;
use crate::protocol::message::Shortage;
use crate::protocol::{DISK_VARIABLE, SCRATCH_DIR, USER_HOME};
use crate::stamps::{self, Moment};

/// All that a run can write to, but for `/tmp` and `/dev/shm`, which count as memory.
const PLACES: [&str; 3] = ["/workspace", USER_HOME, SCRATCH_DIR];
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// What somebody else removes can hide a run's writes from the file system's total.
const RECOUNT_INTERVAL: Duration = Duration::from_secs(10);
/// A file system keeps this much free, or a tenth of its size if that is less.
const RESERVE: u64 = 1 << 30;

/// Counts what has been written since a checkout was made, or since a chat's turn began.
pub struct Meter {
    limit: u64,
    began: Moment,
    /// The free bytes at each of [`PLACES`], at the last look.
    free: [u64; 3],
    /// What the last count found, and all that the file systems have filled by since.
    written_at_most: u64,
    next_count: Instant,
    shortage: Option<Shortage>,
}

impl Meter {
    /// `None`: the container has no limit.
    pub fn start(began: Moment) -> Option<Self> {
        Some(Self {
            limit: limit()?,
            began,
            free: PLACES.map(|place| Space::at(place).free),
            written_at_most: 0,
            next_count: Instant::now() + RECOUNT_INTERVAL,
            shortage: None,
        })
    }

    pub fn written_at_most(&self) -> u64 {
        self.written_at_most
    }

    async fn check(&mut self) -> Option<Shortage> {
        let spaces = PLACES.map(Space::at);
        let filled = spaces
            .iter()
            .zip(self.free)
            .map(|(now, before)| before.saturating_sub(now.free));
        self.written_at_most += filled.max().unwrap_or(0);
        self.free = spaces.each_ref().map(|space| space.free);
        // On a disk that is nearly full, a run that writes little still goes on.
        let low = spaces.iter().filter(|space| space.free < space.reserve);
        let allowed = low
            .map(|space| space.reserve / 16)
            .fold(self.limit, u64::min);
        if self.written_at_most <= allowed && Instant::now() < self.next_count {
            return None;
        }

        let began = self.began;
        let count_began = Instant::now();
        let (sender, receiver) = tokio::sync::oneshot::channel();
        // A run may have taken every pid. Tokio's own pool would panic then, where this tries again later.
        std::thread::Builder::new()
            .spawn(move || sender.send(written_since(began)))
            .ok()?;
        let written = receiver.await.ok()?;
        self.written_at_most = written;
        self.next_count = Instant::now() + RECOUNT_INTERVAL.max(count_began.elapsed() * 20);
        if written <= allowed {
            return None;
        }
        let _ = files::write(&passed_mark(), "");
        Some(if written > self.limit {
            Shortage::Disk
        } else {
            Shortage::FreeSpace
        })
    }
}

/// Returns when the run has to be stopped.
pub async fn until_passed(meter: &mut Option<Meter>) {
    let Some(meter) = meter else {
        return std::future::pending().await;
    };
    while meter.shortage.is_none() {
        tokio::time::sleep(POLL_INTERVAL).await;
        meter.shortage = meter.check().await;
    }
}

/// For when the run has ended.
pub async fn last_look(meter: &mut Option<Meter>) -> Option<Shortage> {
    let meter = meter.as_mut()?;
    if meter.shortage.is_some() {
        meter.shortage
    } else {
        meter.check().await
    }
}

/// Whether the run that is in the clone was stopped for what it wrote.
pub fn was_passed() -> bool {
    passed_mark().exists()
}

/// It is a file so that it outlives the guest, and it goes with the wipe after the run.
fn passed_mark() -> PathBuf {
    Path::new(OWN_DIR).join("passed-disk")
}

fn written_since(began: Moment) -> u64 {
    let mut seen = HashSet::new();
    let mut total = 0;
    let mut count = |found: &Metadata| {
        if stamps::moment(found) > began && seen.insert((found.dev(), found.ino())) {
            total += bytes(found);
        }
    };
    for place in PLACES {
        visit(Path::new(place), &mut |_, found| count(found));
    }
    // A file that has been removed takes its room for as long as a process has it open.
    let devices: Vec<u64> = PLACES
        .iter()
        .filter_map(|place| Some(fs::metadata(place).ok()?.dev()))
        .collect();
    for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
        for descriptor in fs::read_dir(process.path().join("fd"))
            .into_iter()
            .flatten()
            .flatten()
        {
            let Ok(found) = fs::metadata(descriptor.path()) else {
                continue;
            };
            if found.nlink() == 0 && devices.contains(&found.dev()) {
                count(&found);
            }
        }
    }
    total
}

/// Sees a path and all that is under it, without following links. A locked folder is opened only meanwhile.
pub fn visit(path: &Path, see: &mut impl FnMut(&Path, &Metadata)) {
    let Ok(found) = path.symlink_metadata() else {
        return;
    };
    see(path, &found);
    if !found.is_dir() {
        return;
    }
    let is_locked = found.mode() & 0o500 != 0o500;
    if is_locked {
        files::unlock(path);
    }
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        visit(&entry.path(), see);
    }
    if is_locked {
        let _ = fs::set_permissions(path, found.permissions());
    }
}

pub fn bytes(found: &Metadata) -> u64 {
    found.blocks() * 512
}

pub fn limit() -> Option<u64> {
    std::env::var(DISK_VARIABLE).ok()?.parse().ok()
}

/// Of a file system. Both are 0 where there is none.
#[derive(Default)]
struct Space {
    free: u64,
    reserve: u64,
}

impl Space {
    fn at(place: &str) -> Self {
        let Ok(found) = rustix::fs::statvfs(place) else {
            return Self::default();
        };
        let size = found.f_blocks.saturating_mul(found.f_frsize);
        Self {
            free: found.f_bavail.saturating_mul(found.f_frsize),
            reserve: RESERVE.min(size / 10),
        }
    }
}
