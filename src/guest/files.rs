//! File operations that cope with whatever an agent has left: read-only folders, links and pipes.

use std::fs::{self, DirEntry, OpenOptions, Permissions, ReadDir};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::protocol::message::File;

/// Whatever is at the path is replaced, since it may be read-only, a link or a named pipe.
pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    make_writable(folder);
    if is_plain_file(path) {
        make_writable(path);
    } else {
        remove(path)?;
    }
    let failure = || format!("cannot write {}", path.display());
    fs::create_dir_all(folder).with_context(failure)?;
    overwrite(path, content.as_ref()).with_context(failure)
}

/// Unlike [`fs::write`], it does not empty the file first, which makes ext4 send the new content to
/// the disk at once.
fn overwrite(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut options = OpenOptions::new();
    let mut file = options
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)?;
    file.write_all(content)?;
    file.set_len(content.len() as u64)
}

/// A file that is already right keeps its times.
pub fn write_if_different(path: &Path, content: &str) -> Result<()> {
    if has_content(path, content) {
        return Ok(());
    }
    write(path, content)
}

/// Writes a file that the host has sent.
pub fn write_from_host(path: &Path, file: &File) -> Result<()> {
    write(path, BASE64_STANDARD.decode(&file.base64)?)?;
    let mode = if file.is_executable { 0o755 } else { 0o644 };
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    Ok(())
}

/// Whether this is a plain file that holds exactly `content`.
pub fn has_content(path: &Path, content: &str) -> bool {
    let Ok(metadata) = path.symlink_metadata() else {
        return false;
    };
    metadata.is_file()
        && metadata.len() == content.len() as u64
        && fs::read(path).is_ok_and(|bytes| bytes == content.as_bytes())
}

/// Unlike [`Path::exists`], this is true for a broken link.
pub fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

pub fn is_folder(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|metadata| metadata.is_dir())
}

pub fn is_plain_file(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|metadata| metadata.is_file())
}

/// Lets the owner read and change a file or a folder. Go's module cache, for one, takes that away.
pub fn make_writable(path: &Path) {
    add_permissions(path, 0o600);
}

pub fn make_readable(path: &Path) {
    add_permissions(path, 0o400);
}

fn add_permissions(path: &Path, mut bits: u32) {
    let Ok(metadata) = path.symlink_metadata() else {
        return;
    };
    if metadata.is_dir() {
        bits |= 0o100;
    }
    let mode = metadata.permissions().mode();
    if mode & bits != bits && !metadata.is_symlink() {
        let _ = fs::set_permissions(path, Permissions::from_mode(mode | bits));
    }
}

/// Lists a folder, after making it readable and writable.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    make_writable(folder);
    let failure = || format!("cannot list {}", folder.display());
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).with_context(failure)? {
        paths.push(entry.with_context(failure)?.path());
    }
    Ok(paths)
}

/// Lists as much of a folder as can be read, and changes no permissions.
pub fn readable_entries(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// Yields everything under a folder, at any depth. Links are not followed.
pub fn walk(folder: &Path) -> Walk {
    Walk {
        current: fs::read_dir(folder).ok(),
        unread_folders: Vec::new(),
    }
}

pub struct Walk {
    current: Option<ReadDir>,
    unread_folders: Vec<PathBuf>,
}

impl Iterator for Walk {
    type Item = DirEntry;

    fn next(&mut self) -> Option<DirEntry> {
        loop {
            if let Some(entries) = &mut self.current
                && let Some(entry) = entries.find_map(Result::ok)
            {
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    self.unread_folders.push(entry.path());
                }
                return Some(entry);
            }
            let folder = self.unread_folders.pop()?;
            self.current = fs::read_dir(folder).ok();
        }
    }
}

/// Returns the plain files under a folder, at any depth, in order.
pub fn plain_files_under(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = walk(folder)
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()))
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths
}

/// Returns the symbolic links under a folder, at any depth.
pub fn links_under(folder: &Path) -> Vec<PathBuf> {
    walk(folder)
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()))
        .map(|entry| entry.path())
        .collect()
}

/// Removes a file, a link or a whole folder. It is no error if there is nothing at the path.
pub fn remove(path: &Path) -> Result<()> {
    let Ok(metadata) = path.symlink_metadata() else {
        return Ok(());
    };
    if !metadata.is_dir() {
        return fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()));
    }
    // `remove_dir_all` copes with paths of any length, but not with read-only folders.
    if fs::remove_dir_all(path).is_err() {
        remove_contents(path)?;
        fs::remove_dir(path)?;
    }
    Ok(())
}

pub fn remove_contents(folder: &Path) -> Result<()> {
    for path in list(folder)? {
        remove(&path)?;
    }
    Ok(())
}

/// Leaves a real folder that holds only the plain files of these names. A name that ends in a slash
/// is that of a folder.
pub fn remove_all_except(folder: &Path, kept_names: &[String]) -> Result<()> {
    if !is_folder(folder) {
        remove(folder)?;
        fs::create_dir_all(folder)?;
    }
    for path in list(folder)? {
        if !kept_names.iter().any(|name| has_name_and_kind(&path, name)) {
            remove(&path)?;
        }
    }
    Ok(())
}

fn has_name_and_kind(path: &Path, name: &str) -> bool {
    if !path.ends_with(name) {
        return false;
    }
    if name.ends_with('/') {
        is_folder(path)
    } else {
        is_plain_file(path)
    }
}
