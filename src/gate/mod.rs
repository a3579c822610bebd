//! The gate: which commits are approvals, what they start, and what an agent's work may touch.
//!
//! It reads only the repo's history. Nothing in the ledger, the database or a working tree can make an
//! [`Approved`].

mod chain;
mod leaks;
pub mod linked;
pub mod passkey;
pub mod policy;
mod proposal;
mod reworded;
mod runs;
mod signature;
pub mod signers;

pub use chain::{Approved, Chain, Rejection, read_config, vet_agent_message};
pub use proposal::{Adjustments, ApprovalDraft, proposed_runs};
pub use runs::RunsEntry;
