//! Brings a fresh checkout to the state in which a dev container's lifecycle commands leave it.
//!
//! The create commands ran when the image was built, so what they made is copied from the image.

#![expect(clippy::print_stdout, reason = "this is the output of a run's setup")]

use std::fs::{self, DirEntry, File};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::files;
use crate::paths::in_clone;
use crate::protocol::devcontainer::{
    AFTER_DIR, BEFORE_DIR, DEFERRED_FILE, EXIT_DEFERRED_FAILED, LIFECYCLE_FILE, Lifecycle, Script,
};

/// A start command that takes longer is taken for a server, and is left running.
const START_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

pub fn has_commands() -> bool {
    Path::new(LIFECYCLE_FILE).exists()
}

/// Returns the exit code.
pub fn run() -> Result<u8> {
    let lifecycle: Lifecycle = serde_json::from_slice(&fs::read(LIFECYCLE_FILE)?)?;
    let deferred_script = fs::read_to_string(DEFERRED_FILE).unwrap_or_default();
    let is_deferred = |script: &Script| script.path == deferred_script.trim();
    let built_count = lifecycle.create.iter().position(is_deferred);
    let built_count = built_count.unwrap_or(lifecycle.create.len());
    let (built, deferred) = lifecycle.create.split_at(built_count);

    copy_created(Path::new(""))?;
    if !built.is_empty()
        && let Some(path) = lifecycle.dependency_files.iter().find(|path| differs(path))
    {
        println!("{path} has changed since the image was built, so the create commands run again");
        repeat(built)?;
    }
    for script in deferred {
        if !spawn(script)?.wait()?.success() {
            println!("`{}` failed, as it did in the image's build", script.name);
            return Ok(EXIT_DEFERRED_FAILED);
        }
    }
    for script in &lifecycle.start {
        start(script)?;
    }
    Ok(0)
}

fn spawn(script: &Script) -> Result<Child> {
    let mut command = Command::new("/bin/sh");
    let child = command.arg(&script.path).stdin(Stdio::null()).spawn();
    child.with_context(|| format!("`{}` could not start", script.name))
}

/// A workspace has no root and little network, so a command that passed in the build may fail here.
fn repeat(scripts: &[Script]) -> Result<()> {
    for script in scripts {
        if !spawn(script)?.wait()?.success() {
            println!(
                "`{}` failed, so what it made in the image is used",
                script.name
            );
            copy_created(Path::new(""))?;
        }
    }
    Ok(())
}

/// Many start commands need root or an editor, and an editor too goes on when one fails.
fn start(script: &Script) -> Result<()> {
    let mut child = spawn(script)?;
    let deadline = Instant::now() + START_TIMEOUT;
    while Instant::now() < deadline {
        if let Some(status) = child.try_wait()? {
            if !status.success() {
                println!("`{}` failed, and the run goes on without it", script.name);
            }
            return Ok(());
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    println!("`{}` has not ended, and is left running", script.name);
    Ok(())
}

/// Whether the clone's file is not the one that the create commands read. A checkout may have other
/// line endings than the commit, so those do not count.
fn differs(path: &str) -> bool {
    let read = |path: &Path| {
        // Reading a named pipe would never end.
        if !path.is_file() {
            return None;
        }
        let mut bytes = fs::read(path).ok()?;
        bytes.retain(|&byte| byte != b'\r');
        Some(bytes)
    };
    read(&in_clone(path)) != read(&Path::new(BEFORE_DIR).join(path))
}

/// Copies what the create commands added under a folder of the repo. It replaces nothing that the
/// clone has, and brings back nothing that the branch has deleted.
fn copy_created(folder: &Path) -> Result<()> {
    for entry in files::readable_entries(&Path::new(AFTER_DIR).join(folder)) {
        let path = folder.join(entry.file_name());
        let target = in_clone(&path);
        if entry.file_type()?.is_dir() && files::is_folder(&target) {
            copy_created(&path)?;
        } else if !files::exists(&target) && !files::exists(&Path::new(BEFORE_DIR).join(&path)) {
            copy(&entry, &target).with_context(|| format!("cannot make {}", target.display()))?;
        }
    }
    Ok(())
}

/// Copies to a path at which there is nothing yet.
fn copy(entry: &DirEntry, target: &Path) -> Result<()> {
    let metadata = entry.metadata()?;
    if metadata.is_dir() {
        fs::create_dir(target)?;
        for child in files::readable_entries(&entry.path()) {
            copy(&child, &target.join(child.file_name()))?;
        }
    } else if metadata.is_symlink() {
        symlink(fs::read_link(entry.path())?, target)?;
    } else if metadata.is_file() {
        fs::copy(entry.path(), target)?;
        // With the present time, a built file would look newer than a source that has changed.
        File::open(target)?.set_modified(metadata.modified()?)?;
    }
    Ok(())
}
