//! Rewrites an agent's commits so that their text holds no secret and closes no issue.
//!
//! Only the text changes, never a tree or a date, so the same commits always give the same result.

use std::collections::HashMap;

use anyhow::Result;
use git2::{ObjectType, Oid};

use super::{Commit, Repo, closing, oid, sha};
use crate::model::names::Sha;

/// Returns a text with its secrets hidden.
pub type Redact<'a> = &'a dyn Fn(&str) -> String;

/// The replacements for some commits. None of them is stored yet.
#[derive(Default)]
pub struct Reworded {
    /// By the id of the commit that is replaced.
    replacements: HashMap<Sha, Replacement>,
}

struct Replacement {
    id: Sha,
    text: String,
}

impl Reworded {
    /// `commits` must list parents first. A commit that needs no change keeps its id.
    pub fn new(repo: &Repo, commits: &[Sha], redact: Redact<'_>) -> Result<Self> {
        let objects = repo.git.odb()?;
        let mut reworded = Self::default();
        for id in commits {
            let object = objects.read(oid(*id))?;
            let original = String::from_utf8_lossy(object.data());
            if let Some(text) = reworded.reword(&repo.commit(*id)?, &original, redact) {
                let new_id = sha(Oid::hash_object(ObjectType::Commit, text.as_bytes())?);
                let replacement = Replacement { id: new_id, text };
                reworded.replacements.insert(*id, replacement);
            }
        }
        Ok(reworded)
    }

    /// The new text of a commit, or `None` if it needs no change.
    fn reword(&self, commit: &Commit, original: &str, redact: Redact<'_>) -> Option<String> {
        let (headers, message) = original.split_once("\n\n").unwrap_or((original, ""));
        let clean_message = closing::disarm(&redact(message));
        let is_replaced = |parent: &Sha| self.id_for(*parent) != *parent;
        let has_new_parent = commit.parents.iter().any(is_replaced);
        if clean_message == message && redact(headers) == headers && !has_new_parent {
            return None;
        }

        let mut text = format!("tree {}\n", commit.tree);
        for parent in &commit.parents {
            text += &format!("parent {}\n", self.id_for(*parent));
        }
        // Every other header is dropped, since a signature would no longer hold.
        for line in headers.lines() {
            if let Some((role @ ("author" | "committer"), person)) = line.split_once(' ') {
                text += &format!("{role} {}\n", redact_person(person, redact));
            }
        }
        Some(format!("{text}\n{clean_message}"))
    }

    /// The id of the commit's replacement, or its own if it has none.
    pub fn id_for(&self, commit: Sha) -> Sha {
        match self.replacements.get(&commit) {
            Some(replacement) => replacement.id,
            None => commit,
        }
    }

    pub fn text_for(&self, commit: Sha) -> Option<&str> {
        Some(&self.replacements.get(&commit)?.text)
    }
}

/// Redacts the name and the address of `NAME <ADDRESS> DATE` apart, so the line keeps its form.
fn redact_person(person: &str, redact: Redact<'_>) -> String {
    let (name, rest) = person.split_once('<').unwrap_or_default();
    let (address, date) = rest.split_once('>').unwrap_or_default();
    let name = redact(name.trim_end());
    format!("{} <{}>{date}", name.trim_end(), redact(address))
}
