//! File operations on folders that an agent has had its way with.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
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

/// All that is under a folder. Links are not followed.
pub fn tree(folder: &Path) -> impl Iterator<Item = fs::DirEntry> {
    let (mut folders, mut listing) = (Vec::new(), fs::read_dir(folder).ok());
    std::iter::from_fn(move || {
        loop {
            match listing.as_mut().and_then(|listing| listing.flatten().next()) {
                Some(entry) => {
                    folders.extend(entry.file_type().is_ok_and(|kind| kind.is_dir()).then(|| entry.path()));
                    return Some(entry);
                }
                None => listing = fs::read_dir(folders.pop()?).ok(),
            }
        }
    })
}

/// The plain files under a folder, in order.
pub fn walk(folder: &Path) -> Vec<PathBuf> {
    let files = tree(folder).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
    let mut paths: Vec<_> = files.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub fn remove(path: &Path) -> Result<()> {
    match fs::symlink_metadata(path) {
        Err(_) => Ok(()),
        Ok(metadata) if metadata.is_dir() => empty(path).and_then(|()| Ok(fs::remove_dir(path)?)),
        Ok(_) => fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display())),
    }
}
