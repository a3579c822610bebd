//! The secrets that a file holds.

use std::collections::BTreeSet;

use anyhow::Result;
use parking_lot::Mutex;

use crate::git::{Entry, Mode, Repo};
use crate::model::names::Sha;
use crate::store::mask::{Leak, Mask};

const MAX_REMEMBERED: usize = 10_000;

/// Blobs that hold nothing in the format of a key. That search is slow, and every review asks for it again.
static WITHOUT_KEYS: Mutex<BTreeSet<Sha>> = Mutex::new(BTreeSet::new());

pub fn secrets_in(repo: &Repo, entry: Option<Entry>, mask: &Mask) -> Result<BTreeSet<Leak>> {
    let Some(entry) = entry.filter(|entry| entry.mode != Mode::Submodule) else {
        return Ok(BTreeSet::new());
    };
    let bytes = repo.blob(entry.id)?;
    let mut leaks = mask.known_values_in(&bytes);
    if !WITHOUT_KEYS.lock().contains(&entry.id) {
        let keys = Leak::keys_in(&bytes);
        if keys.is_empty() {
            remember_without_keys(entry.id);
        }
        leaks.extend(keys);
    }
    Ok(leaks)
}

fn remember_without_keys(blob: Sha) {
    let mut blobs = WITHOUT_KEYS.lock();
    if blobs.len() >= MAX_REMEMBERED {
        blobs.clear();
    }
    blobs.insert(blob);
}
