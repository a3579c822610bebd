//! What a run is told of other runs: handoffs, other unreviewed work, and what is still open from
//! its own task's earlier runs.
//!
//! Agents wrote all of it, so it is quoted, and cannot pose as one of the repo's documents or as
//! the task.

pub(super) mod earlier_runs;
pub(super) mod handoffs;
pub(super) mod other_work;
pub(super) mod update;

pub use self::handoffs::account_of;
pub use self::update::merge_instructions;
use crate::base::text;

/// How much of another run's last message is passed on.
const MAX_SUMMARY_BYTES: usize = 4 << 10;

fn quote_start_of(summary: &str) -> String {
    text::quoted(&summary[..summary.floor_char_boundary(MAX_SUMMARY_BYTES)])
}
