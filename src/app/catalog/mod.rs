//! The starter agents and the tools that can be added to a config by name.

mod add;
mod entries;

use anyhow::Result;

pub use self::add::{AddOptions, AddOutcome, add};
pub use self::entries::{CATALOG, Entry, Item};
use crate::base::problem::refuse;

pub fn find(name: &str) -> Result<&'static Entry> {
    let mut entries = CATALOG.iter();
    match entries.find(|entry| entry.name.eq_ignore_ascii_case(name)) {
        Some(entry) => Ok(entry),
        None => refuse!(
            "the catalog has no `{name}`",
            "`agentlab catalog` lists what it has"
        ),
    }
}
