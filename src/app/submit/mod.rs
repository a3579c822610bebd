//! What a person can ask of the board, and how that becomes a commit on trunk.

pub mod alerts;
pub mod new_task;
pub mod requests;
pub mod seen;
