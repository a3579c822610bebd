//! File operations on folders that an agent has had its way with.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// Whatever is there is replaced, since it may be read-only, a link or a named pipe.
pub fn write(path: &Path, text: impl AsRef<[u8]>) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    unlock(folder);
    if is_plain_file(path) {
        unlock(path);
    } else {
        remove(path)?;
    }
    fs::create_dir_all(folder)
        .and_then(|()| fs::write(path, text))
        .with_context(|| format!("cannot write {}", path.display()))
}

pub fn is_folder(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|found| found.is_dir())
}

pub fn is_plain_file(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|found| found.is_file())
}

/// Lets the owner read and change a file or a folder. Some tools (Go's module cache) take that away.
pub fn unlock(path: &Path) {
    allow(path, 0o600);
}

pub fn make_readable(path: &Path) {
    allow(path, 0o400);
}

fn allow(path: &Path, bits: u32) {
    let Ok(found) = fs::symlink_metadata(path) else {
        return;
    };
    let bits = if found.is_dir() { bits | 0o100 } else { bits };
    let mode = found.permissions().mode();
    if mode & bits != bits && !found.is_symlink() {
        let _ = fs::set_permissions(path, Permissions::from_mode(mode | bits));
    }
}

pub fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    unlock(folder);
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
        let kind = |name: &str| {
            if name.ends_with('/') {
                fs::Metadata::is_dir
            } else {
                fs::Metadata::is_file
            }
        };
        kept.iter()
            .any(|name| path.ends_with(name) && is(path, kind(name)))
    };
    entries(folder)?
        .iter()
        .filter(|path| !is_kept(path))
        .try_for_each(|path| remove(path))
}

/// All that is under a folder. Links are not followed.
pub fn tree(folder: &Path) -> impl Iterator<Item = fs::DirEntry> {
    let (mut folders, mut listing) = (Vec::new(), fs::read_dir(folder).ok());
    std::iter::from_fn(move || {
        loop {
            match listing
                .as_mut()
                .and_then(|listing| listing.flatten().next())
            {
                Some(entry) => {
                    folders.extend(
                        entry
                            .file_type()
                            .is_ok_and(|kind| kind.is_dir())
                            .then(|| entry.path()),
                    );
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
        // This copes with paths of any length, and the way below with read-only folders.
        Ok(metadata) if metadata.is_dir() && fs::remove_dir_all(path).is_ok() => Ok(()),
        Ok(metadata) if metadata.is_dir() => empty(path).and_then(|()| Ok(fs::remove_dir(path)?)),
        Ok(_) => fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display())),
    }
}
