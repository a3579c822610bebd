//! File operations on folders that an agent has had its way with.

use std::fs::{self, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub fn write(path: &Path, text: impl AsRef<[u8]>) -> Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| fs::write(path, text))
        .with_context(|| format!("cannot write {}", path.display()))
}

pub fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    // Some tools (Go's module cache) leave folders that their owner may not write to.
    if rustix::fs::access(
        folder,
        rustix::fs::Access::READ_OK | rustix::fs::Access::WRITE_OK | rustix::fs::Access::EXEC_OK,
    )
    .is_err()
    {
        let _ = fs::set_permissions(folder, Permissions::from_mode(0o755));
    }
    fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .with_context(|| format!("cannot list {}", folder.display()))
}

/// Removes everything in a folder, and leaves the folder.
pub fn empty(folder: &Path) -> Result<()> {
    entries(folder)?.iter().try_for_each(|path| remove(path))
}

/// Leaves a real folder that holds nothing but plain files of these names, or folders where they end in `/`.
pub fn scrub(folder: &Path, kept: &[String]) -> Result<()> {
    let is = |path: &Path, kind: fn(&fs::Metadata) -> bool| {
        fs::symlink_metadata(path).is_ok_and(|found| kind(&found))
    };
    if !is(folder, fs::Metadata::is_dir) {
        remove(folder)?;
        fs::create_dir_all(folder)?;
    }
    let is_kept = |path: &PathBuf| {
        let kind =
            |name: &str| if name.ends_with('/') { fs::Metadata::is_dir } else { fs::Metadata::is_file };
        kept.iter().any(|name| path.ends_with(name) && is(path, kind(name)))
    };
    entries(folder)?.iter().filter(|path| !is_kept(path)).try_for_each(|path| remove(path))
}

/// The plain files under a folder. Links are not followed.
pub fn walk(folder: &Path) -> Vec<PathBuf> {
    let (mut found, mut folders) = (Vec::new(), vec![folder.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => folders.push(entry.path()),
                Ok(kind) if kind.is_file() => found.push(entry.path()),
                _ => {}
            }
        }
    }
    found.sort();
    found
}

/// A number that changes if anything under the folder is written, added, renamed or removed.
pub fn stamp(folder: &Path) -> u64 {
    let (mut hasher, mut folders) = (DefaultHasher::new(), vec![folder.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Ok(found) = entry.metadata() else { continue };
            (found.ino(), found.ctime(), found.ctime_nsec(), found.len()).hash(&mut hasher);
            folders.extend(found.is_dir().then(|| entry.path()));
        }
    }
    hasher.finish()
}

pub fn remove(path: &Path) -> Result<()> {
    match fs::symlink_metadata(path) {
        Err(_) => Ok(()),
        Ok(metadata) if metadata.is_dir() => empty(path).and_then(|()| Ok(fs::remove_dir(path)?)),
        Ok(_) => fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display())),
    }
}
