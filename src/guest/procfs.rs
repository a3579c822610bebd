//! Lists the container's processes and their open files.

use std::path::{Path, PathBuf};

use crate::files;

/// Returns the folder in `/proc` of each process.
pub fn processes() -> Vec<PathBuf> {
    files::readable_entries(Path::new("/proc"))
        .filter(|entry| entry.file_name().to_string_lossy().parse::<u32>().is_ok())
        .map(|entry| entry.path())
        .collect()
}

/// Returns a link to each file that the process has open.
pub fn descriptors(process: &Path) -> Vec<PathBuf> {
    files::readable_entries(&process.join("fd"))
        .map(|entry| entry.path())
        .collect()
}
