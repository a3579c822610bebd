//! Globs over paths and names.

use std::str::FromStr;

use globset::{GlobBuilder, GlobMatcher};

use super::{List, from_text};
use crate::model::layout;
use crate::model::names::RepoPath;

// Far past these limits, compiling a glob overflows the stack or panics.
const MAX_GLOB_BYTES: usize = 1000;
const MAX_GLOB_BRACES: usize = 20;

/// Compiles a glob. With `is_path`, a `*` stops at a slash.
pub fn glob(text: &str, is_path: bool) -> Result<GlobMatcher, String> {
    if text.len() > MAX_GLOB_BYTES || text.matches('{').count() > MAX_GLOB_BRACES {
        return Err(
            "a pattern can have at most 1,000 bytes and 20 pairs of braces; make it several".into(),
        );
    }
    match GlobBuilder::new(text).literal_separator(is_path).build() {
        Ok(glob) => Ok(glob.compile_matcher()),
        Err(error) => Err(format!("`{text}` is not a glob: {}", error.kind())),
    }
}

/// A glob over repo paths. `*` stays within a folder, `**` crosses folders, and a folder matches
/// everything in it.
#[derive(Debug, Clone)]
pub struct Pattern {
    glob: GlobMatcher,
    /// The length of the part before the first wildcard. Every matching path starts with that part.
    literal_len: usize,
}

from_text!(Pattern);

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let path: RepoPath = text.trim().parse()?;
        if path.starts_with('!') {
            return Err(format!(
                "`{text}`: a pattern cannot exclude; list the paths to include"
            ));
        }
        Ok(Self {
            literal_len: path.find(['*', '?', '[', '{', '\\']).unwrap_or(path.len()),
            glob: glob(if path.is_empty() { "**" } else { &path }, true)?,
        })
    }
}

impl Pattern {
    pub fn as_str(&self) -> &str {
        self.glob.glob().glob()
    }

    /// The deepest folder that holds all that it can match. It is empty for the top.
    pub fn folder(&self) -> &str {
        let literal = &self.as_str()[..self.literal_len];
        literal.rsplit_once('/').map_or("", |(folder, _)| folder)
    }

    pub fn matches(&self, path: &str) -> bool {
        let text = self.as_str();
        if self.literal_len == text.len() {
            return layout::is_within(path, text);
        }
        if !path.starts_with(&text[..self.literal_len]) {
            return false;
        }
        self.glob.is_match(path) || self.matches_a_folder_of(path)
    }

    /// A pattern whose last part has a `*`, such as `docs/*`, is not taken to name folders.
    fn matches_a_folder_of(&self, path: &str) -> bool {
        let last_part = self.as_str().rsplit('/').next().unwrap_or_default();
        if last_part.contains('*') {
            return false;
        }
        path.match_indices('/')
            .any(|(end, _)| self.glob.is_match(&path[..end]))
    }
}

impl List<Pattern> {
    pub fn matches(&self, path: &str) -> bool {
        self.iter().any(|pattern| pattern.matches(path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, path: &str) -> bool {
        pattern.parse::<Pattern>().unwrap().matches(path)
    }

    #[test]
    fn a_folder_matches_what_is_in_it_and_a_star_does_not_cross_folders() {
        assert!(matches("./docs/", "docs/a/b.md"));
        assert!(matches("docs/**", "docs/a/b.md"));
        assert!(matches("*.md", "a.md"));
        assert!(!matches("docs", "docs2/a.md"));
        assert!(!matches("*.md", "docs/a.md"));
        assert!(!matches("docs/*", "docs/a/b"));
    }
}
