//! Holds a workspace to `workspace.disk`. An engine's volumes have no quota on most file systems,
//! so the guest measures.

mod meter;
pub mod services;
mod trim;

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub use self::meter::{DiskMeter, was_exceeded};
pub use self::trim::Trimmer;
use crate::files;
use crate::protocol::DISK_VARIABLE;

/// Returns `workspace.disk` in bytes, or `None` if the container has no limit.
fn limit() -> Option<u64> {
    std::env::var(DISK_VARIABLE).ok()?.parse().ok()
}

fn bytes_on_disk(metadata: &Metadata) -> u64 {
    metadata.blocks() * 512
}

/// Calls `visit` for a path and all that is under it, without following links.
///
/// An unreadable folder is made readable only while it is walked.
fn visit_all(path: &Path, visit: &mut impl FnMut(&Path, &Metadata)) {
    let Ok(metadata) = path.symlink_metadata() else {
        return;
    };
    visit(path, &metadata);
    if !metadata.is_dir() {
        return;
    }
    let is_unreadable = metadata.mode() & 0o500 != 0o500;
    if is_unreadable {
        files::make_writable(path);
    }
    for entry in files::readable_entries(path) {
        visit_all(&entry.path(), visit);
    }
    if is_unreadable {
        let _ = fs::set_permissions(path, metadata.permissions());
    }
}
