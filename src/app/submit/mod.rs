//! What a person can ask of the board, and how that becomes a commit on trunk.
//!
//! A [`requests::Request`] is turned into an [`Edit`] of one file. A command commits that in the
//! person's name, and the daemon commits it for whoever asked through the console or a channel.

pub mod alerts;
mod cancellations;
pub mod comments;
mod commit;
mod edit;
mod goals;
mod mend;
pub mod new_task;
mod preconditions;
pub mod questions;
pub mod requests;
pub mod task_text;

pub use commit::{Submitted, commit_files, submit};
pub use edit::Edit;
