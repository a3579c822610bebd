//! What only this machine can vouch for: the pin, the execution journal, the spend meter, secrets
//! and logs. All of it is under a [`StateDir`].

pub mod access;
mod backup;
mod chats;
mod database;
mod env_file;
pub mod index;
mod journal;
pub mod lease;
pub mod log;
pub mod mask;
mod meter;
mod notes;
mod preparation;
mod queues;
mod repo_link;
mod schema;
pub mod scratch_lock;
pub mod secrets;
pub mod sessions;
mod state_dir;
pub mod vault;

pub use backup::DATABASE_FILE;
pub use database::Database;
pub use journal::{Journal, LEDGER_NOTES, Pin};
pub use queues::OpenRequest;
pub use state_dir::{StateDir, task_folder};
