//! The sources of tickets: it reads each, and sends it the answers.

pub mod desk;
mod issue_files;
mod issues;
mod mail;
mod mailbox;

pub use self::issues::Issues;
pub use self::mail::answer as answer_mail;
pub use self::mailbox::{Cursor, OpenMailbox};
