//! The gate: which commits are approvals, what they start, and what an agent's work may touch.
//!
//! It reads only the repo's history. Nothing in the ledger, the database or a working tree can make
//! an [`Approved`].

mod chain;
pub mod compose_files;
mod draft;
pub mod linked;
pub mod passkey;
pub mod policy;
mod projects;
mod proposed_runs;
mod quorum;
mod rejection;
mod reworded;
mod rule_files;
mod runs;
mod signature;
pub mod signers;
mod targets;
pub mod trailers;

pub use chain::{Approved, Chain};
pub use draft::{Adjustments, ApprovalDraft};
pub use projects::{Lands, ProjectCommit, ProjectLines};
pub use proposed_runs::proposed_runs;
pub use quorum::{quorums_over, unmeetable_quorum};
pub use rejection::Rejection;
pub use rule_files::{UnusableFile, have_same_rules, read_config};
pub use runs::{CannotRun, PlanProblem, RunsEntry, on_change_line, undo_line};
pub use targets::{TargetCommit, TargetLines};
pub use trailers::{CONTINUES, ENDORSES, vet_agent_message};
