//! The console's pages. maud escapes every value, and `base::text` spells out the characters that
//! would reorder or hide text.
//!
//! The pages have no script of their own. `assets/console.js` acts on the attributes and classes
//! that are listed at its top.

pub mod account;
pub mod agents;
pub mod assets;
pub mod audit;
pub mod board;
pub mod briefing;
pub mod chat;
pub mod client_report;
mod components;
pub mod diff;
pub mod error;
pub mod execution;
mod file_list;
pub mod inbox;
mod layout;
mod markdown;
pub mod new_task;
pub mod overview;
mod pipeline;
pub mod production;
pub mod review;
pub mod sign_in;
pub mod task;

pub use self::layout::Page;
use self::layout::Tab;
