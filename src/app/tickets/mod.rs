//! Tickets: requests from outside, which become proposals and then tasks.
//!
//! Every ticket is first a proposal in the ledger. The daemon accepts a listed author's as a person
//! would, so one that cannot be committed is still there to be seen.

pub mod answers;
mod incoming;
mod proposed;
pub mod queue;
mod task_file;

pub use self::incoming::{Incoming, Intake};
pub use self::proposed::open_tickets;
pub use self::task_file::{Template, task_text};
