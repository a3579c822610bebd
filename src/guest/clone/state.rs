//! Whether the clone holds work. That is recorded on disk, because it must outlive the guest.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::ctime::{self, Ctime};
use crate::paths::{GUEST_DIR, in_clone};
use crate::protocol::REPO_DIR;
use crate::protocol::message::Checkout;
use crate::{collect, files, git, git_dir};

pub const STATE_FILE: &str = "/workspace/.agentlab/state.json";

#[derive(Serialize, Deserialize)]
pub enum State {
    /// The clone holds a run's work, which the host has not yet taken.
    Run(Box<Checkout>),
    /// It is a checkout of trunk. A longer reflog means that a person has committed, switched or
    /// stashed.
    Idle { reflog_bytes: u64 },
    /// It holds nothing of value. Existing workspaces store this under its earlier name.
    #[serde(rename = "Scrap")]
    Disposable,
}

impl State {
    pub fn read() -> Option<Self> {
        files::make_writable(Path::new(GUEST_DIR));
        if !files::is_plain_file(Path::new(STATE_FILE)) {
            return None;
        }
        let bytes = fs::read(STATE_FILE).ok()?;
        serde_json::from_slice(&bytes).ok()
    }

    pub fn write(&self) -> Result<()> {
        let draft = Path::new(GUEST_DIR).join("state.new");
        files::write(&draft, serde_json::to_string(self)?)?;
        if files::is_folder(Path::new(STATE_FILE)) {
            files::remove(Path::new(STATE_FILE))?;
        }
        fs::rename(draft, STATE_FILE)?;
        Ok(())
    }
}

pub async fn clone_holds_work() -> Result<bool> {
    let clone = Path::new(REPO_DIR);
    let holds_work = match State::read() {
        Some(State::Idle { reflog_bytes }) => {
            git_dir::reflog_size() != reflog_bytes || has_changed_while_idle().await
        }
        // Half a checkout cannot be told apart from a person's files, so both are kept.
        Some(State::Disposable) => {
            let paths = files::list(clone)?;
            paths.iter().any(|path| !path.ends_with(".git"))
        }
        Some(State::Run(checkout)) if checkout.is_scratch => false,
        Some(State::Run(_)) | None => !files::list(clone)?.is_empty(),
    };
    Ok(holds_work)
}

async fn has_changed_while_idle() -> bool {
    git_dir::repair();
    collect::scan::folder(Path::new(REPO_DIR));
    let status = [
        "--no-optional-locks",
        "status",
        "--porcelain",
        "-z",
        "--ignored",
    ];
    let Ok(output) = git::run_for_bytes(&status).await else {
        return true;
    };
    let idle_since = Ctime::of_path(Path::new(STATE_FILE));
    let is_real_change = |line: &Path| match line.to_string_lossy().strip_prefix(" M ") {
        // A file that was committed before its attributes were looks modified from the start.
        Some(path) => ctime::changed_after(&in_clone(path), idle_since),
        None => true,
    };
    let lines = git::split_paths(&output);
    lines.iter().any(|line| is_real_change(line))
}
