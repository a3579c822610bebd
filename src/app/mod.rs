//! The operations that the terminal, the console and the daemon share, each written once.

pub mod approve;
pub mod board;
pub mod briefing;
pub mod by_hand;
pub mod catalog;
pub mod chat;
pub mod check;
pub mod containers;
pub mod containment;
pub mod control_repo;
pub mod daemon_feed;
pub mod execute;
pub mod index;
pub mod init;
pub mod lint;
pub mod logs;
pub mod projects;
pub mod report;
pub mod review;
mod run_paths;
pub mod scan;
pub mod signing_key;
pub mod spending;
pub mod submit;
pub mod trust;
pub mod watch;
pub mod workspace_lease;
