//! A skill's `SKILL.md`.

use serde::Deserialize;

use super::{Fault, decode, front_matter};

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
