//! The session that a task's last run left, for its next run to resume.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::names::RepoPath;
use crate::model::prices::Tokens;
use crate::protocol::message::File;

#[derive(Serialize, Deserialize)]
pub struct SavedSession {
    /// When the run that left it began.
    pub run_started_at: Timestamp,
    /// A digest of the agent's settings. Under others, the session would not be understood.
    pub settings: String,
    /// The CLI's own name for it.
    pub id: String,
    /// What the CLI has reported for all of its runs together, by model.
    pub usage: BTreeMap<String, Tokens>,
    /// By their paths in the CLI's folder of sessions. agentlab does not read them.
    pub files: BTreeMap<RepoPath, File>,
}

impl SavedSession {
    /// One that cannot be read counts as none, since a briefing alone is enough.
    pub fn load(path: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(path).ok()?).ok()
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        Ok(fs::write(path, serde_json::to_vec(self)?)?)
    }
}
