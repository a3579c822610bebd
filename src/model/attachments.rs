//! The files that go with a task, under names that are safe as paths.

use std::collections::BTreeMap;

use super::layout;

pub const MAX_FILES: usize = 20;
/// In Base64 and beside an agent's skills, they must fit in one request to the workspace.
pub const MAX_TOTAL_BYTES: usize = 15 << 20;
const MAX_NAME_BYTES: usize = 100;

#[derive(Debug, Default)]
pub struct Attachments(BTreeMap<String, Vec<u8>>);

/// The limit that a file would pass.
#[derive(Debug, Clone, Copy, strum::Display)]
pub enum OverLimit {
    #[strum(serialize = "a task takes at most 20 files")]
    Files,
    #[strum(serialize = "a task's files may have at most 15 MiB together")]
    Bytes,
}

impl Attachments {
    pub fn files(&self) -> &BTreeMap<String, Vec<u8>> {
        &self.0
    }

    /// How large one more file may be.
    pub fn room(&self) -> Result<usize, OverLimit> {
        if self.0.len() >= MAX_FILES {
            return Err(OverLimit::Files);
        }
        Ok(MAX_TOTAL_BYTES - self.0.values().map(Vec::len).sum::<usize>())
    }

    /// A name that is taken gets a number in front.
    pub fn add(&mut self, name: &str, content: Vec<u8>) -> Result<(), OverLimit> {
        if content.len() > self.room()? {
            return Err(OverLimit::Bytes);
        }
        let stem = safe_name(name);
        let mut free_name = stem.clone();
        let mut number = 1;
        while self.0.contains_key(&free_name) {
            number += 1;
            free_name = format!("{number}-{stem}");
        }
        self.0.insert(free_name, content);
        Ok(())
    }
}

/// Letters, digits, `.`, `-` and `_`. It has no folder, is not hidden, and is no agent's rules file.
pub fn safe_name(name: &str) -> String {
    let last_part = name.rsplit(['/', '\\']).next().unwrap_or_default();
    let is_unsafe = |letter: char| !letter.is_ascii_alphanumeric() && !"._-".contains(letter);
    let plain = deunicode::deunicode(last_part).replace(is_unsafe, "_");
    // The end of a long name is kept, since that has its type.
    let end = &plain[plain.len().saturating_sub(MAX_NAME_BYTES)..];
    let safe = end.trim_start_matches(['.', '-']);
    if safe.is_empty() {
        return "file".into();
    }
    if layout::is_rules("", safe) {
        return format!("{safe}.txt");
    }
    safe.into()
}
