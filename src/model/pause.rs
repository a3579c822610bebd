//! A person's hold on new runs.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The last `pause` or `resume` of an agent, or under [`Pause::ALL`] of all of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pause {
    pub paused: bool,
    pub at: Timestamp,
}

impl Pause {
    pub const ALL: &str = "*";
}
