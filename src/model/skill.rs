//! A skill: a folder of files, with a `SKILL.md` that describes it.

use serde::Deserialize;

use super::names::RepoPath;
use super::{Fault, decode, front_matter};

/// One file of a skill that an agent is granted.
pub struct SkillFile {
    /// It starts with `skills/`.
    pub path: RepoPath,
    pub bytes: Vec<u8>,
    pub is_executable: bool,
}

#[derive(Default, Deserialize)]
struct Fields {
    name: Option<String>,
    description: Option<String>,
}

/// Refuses a skill with no `name` or no `description`, which the CLIs would silently pass over.
pub fn check(bytes: &[u8]) -> Result<(), Fault> {
    let text = decode(bytes)?;
    let fields: Fields = front_matter::parse(&text, &["name", "description"])?.fields;
    if fields.name.is_none() || fields.description.is_none() {
        return Err(Fault::new(
            1,
            "a skill needs `name` and `description` in its front matter; add them",
        ));
    }
    Ok(())
}
