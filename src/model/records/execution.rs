//! How far an approved plan or deploy has got.

use serde::{Deserialize, Serialize};

use crate::model::names::{Name, Sha};
use crate::model::progress::Progress;

/// The execution of one `Runs:` line of an approval.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExecutionRecord {
    pub approval: Sha,
    pub runs: String,
    pub target: Option<Name>,
    /// The daemon process that is starting or running it.
    pub claimed_by: Option<String>,
    #[serde(flatten)]
    pub progress: Progress,
}
