//! Pull requests: one in the control repo for each task in review, and one in a project for each
//! signed delivery. What people ask for there goes to the inbox, and cannot approve anything.

mod api;
mod desired;
mod inbox;
mod page;
mod project;
mod reviews;
mod sync;
pub mod words;

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use self::api::{Api, Cache};
pub use self::desired::{DesiredPullRequest, Pages};
pub use self::project::{ProjectPulls, PullState};
pub use self::sync::PullRequestSync;
use crate::model::integrations::Forge;
use crate::store::Database;

/// A pull request that is being followed. It is stored: fields may be added, never changed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Pull {
    number: u64,
    branch: String,
    /// The last run that had landed when it was opened.
    #[serde(rename = "since")]
    last_landed_run: usize,
    /// The generation of the task that it is for.
    #[serde(default)]
    generation: usize,
    /// The digest of the title and description that were last written.
    #[serde(rename = "page")]
    page_digest: String,
    /// The head, and its number of findings, for which a commit status was last written.
    #[serde(rename = "status")]
    last_status: String,
    /// The digest of the last comment.
    #[serde(rename = "comment")]
    comment_digest: String,
}

/// Returns the pull requests that are being followed, by task.
pub fn pulls(database: &Database, config: &Forge) -> Result<BTreeMap<String, Pull>> {
    database.notes(&config.api())
}
