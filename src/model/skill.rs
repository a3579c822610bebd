//! A skill's `SKILL.md`.

use serde::Deserialize;

use super::{Fault, decode, front_matter};

#[derive(Default, Deserialize)]
struct Fields {
    name: Option<String>,
    description: Option<String>,
}

/// The CLIs silently pass over a skill that lacks either of these.
pub fn check(bytes: &[u8]) -> Result<(), Fault> {
    let Fields { name, description } =
        front_matter::parse(&decode(bytes)?, &["name", "description"])?.fields;
    name.and(description).map(drop).ok_or_else(|| {
        Fault::new(
            1,
            "a skill needs `name` and `description` in its front matter; add them",
        )
    })
}
