//! Rewrites an agent's commits so that their text holds no secret and closes no issue.
//!
//! Only the text changes, never a tree or a date, so the same commits always give the same result.

use std::collections::HashMap;

use anyhow::Result;
use git2::{ObjectType, Oid};

use super::{Repo, closing, oid, sha};
use crate::model::names::Sha;
use crate::store::mask::Mask;

/// The replacements for some commits. None of them is stored yet.
#[derive(Default)]
pub struct Reworded {
    /// The id and the text of each replacement, by the id of the commit that it replaces.
    replacements: HashMap<Sha, (Sha, String)>,
}

impl Reworded {
    /// `commits` must list parents first. One that needs no change keeps its id.
    pub fn new(repo: &Repo, commits: &[Sha], mask: &Mask) -> Result<Self> {
        let objects = repo.git.odb()?;
        let mut reworded = Self::default();
        for id in commits {
            let object = objects.read(oid(*id))?;
            let original = String::from_utf8_lossy(object.data());
            let (headers, message) = original.split_once("\n\n").unwrap_or((&original, ""));
            let commit = repo.commit(*id)?;
            let clean_message = closing::disarm(&mask.apply(message));
            let has_new_parent = commit
                .parents
                .iter()
                .any(|parent| reworded.id_for(*parent) != *parent);
            if clean_message == message && mask.apply(headers) == headers && !has_new_parent {
                continue;
            }

            let mut text = format!("tree {}\n", commit.tree);
            for parent in commit.parents {
                text += &format!("parent {}\n", reworded.id_for(parent));
            }
            // Any other header is dropped: a signature would no longer hold.
            for line in headers.lines() {
                if let Some((role @ ("author" | "committer"), person)) = line.split_once(' ') {
                    text += &format!("{role} {}\n", redact_person(person, mask));
                }
            }
            text += &format!("\n{clean_message}");
            let new_id = sha(Oid::hash_object(ObjectType::Commit, text.as_bytes())?);
            reworded.replacements.insert(*id, (new_id, text));
        }
        Ok(reworded)
    }

    /// The id of the commit's replacement, or its own if it has none.
    pub fn id_for(&self, commit: Sha) -> Sha {
        self.replacements.get(&commit).map_or(commit, |(id, _)| *id)
    }

    pub fn text_for(&self, commit: Sha) -> Option<&str> {
        self.replacements
            .get(&commit)
            .map(|(_, text)| text.as_str())
    }
}

/// Redacts the name and the address in `NAME <ADDRESS> DATE` apart, so that the line keeps its form.
fn redact_person(person: &str, mask: &Mask) -> String {
    let (name, rest) = person.split_once('<').unwrap_or_default();
    let (address, date) = rest.split_once('>').unwrap_or_default();
    format!(
        "{} <{}>{date}",
        mask.apply(name.trim_end()).trim_end(),
        mask.apply(address)
    )
}
