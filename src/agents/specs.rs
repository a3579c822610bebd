//! The vendors' CLIs. To add one, write its spec, list it here, and give [`Kind`] a word for it.
//!
//! [`Kind`]: crate::model::config::Kind

mod claude;
mod codex;
mod gemini;

use super::AgentSpec;

pub static SPECS: [&AgentSpec; 3] = [&claude::SPEC, &codex::SPEC, &gemini::SPEC];
