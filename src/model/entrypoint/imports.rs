//! The `@path` imports in a rules file, as Claude Code and Gemini CLI write them.

use std::sync::LazyLock;

use pulldown_cmark::{Event, Parser, Tag};
use regex::Regex;

use super::names::{blank_out, without_anchor};
use crate::model::LineIndex;
use crate::model::names::RepoPath;

const TEXT_EXTENSIONS: [&str; 6] = ["md", "markdown", "mdc", "txt", "rst", "adoc"];

/// A word that starts with `@`. It may as well be a person's handle or a package: only the repo's
/// files can tell.
#[derive(Debug, PartialEq, Eq)]
pub struct Import {
    pub name: String,
    pub line: usize,
}

/// Code and comments hold no imports.
pub fn imports(text: &str) -> Vec<Import> {
    static IMPORT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?:^|[\s(\[>|"'“*_：，、（])@((?:\\ |[^\s,;()\[\]<|"”`—，。、（）])+)"#)
            .expect("valid")
    });
    static COMMENT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?s)<!--.*?-->").expect("valid"));
    if !text.contains('@') {
        return Vec::new();
    }
    let mut prose = text.to_owned();
    for (event, range) in Parser::new(text).into_offset_iter() {
        if matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_))) {
            blank_out(&mut prose, range);
        }
    }
    let prose = COMMENT.replace_all(&prose, |comment: &regex::Captures<'_>| {
        " ".repeat(comment[0].len())
    });

    let lines = LineIndex::new(text);
    let mut imports = Vec::new();
    for word in IMPORT
        .captures_iter(&prose)
        .filter_map(|groups| groups.get(1))
    {
        let name = without_anchor(word.as_str());
        let name = name.trim_end_matches(['.', ':', '!', '?', '\'', '*', '_']);
        if !name.is_empty() {
            let name = name
                .replace("\\ ", " ")
                .replace("\\_", "_")
                .replace('\\', "/");
            imports.push(Import {
                name,
                line: lines.line_at(word.start()),
            });
        }
    }
    imports
}

/// Whether a file is prose. In code or data, `@` means something else.
pub fn may_have_imports(path: &RepoPath) -> bool {
    has_text_extension(path) || !path.file_name().trim_start_matches('.').contains('.')
}

impl Import {
    /// The paths that it may mean, best first: beside the file that holds it, and then from the
    /// repo's root.
    pub fn candidates(&self, importer: &RepoPath) -> Vec<RepoPath> {
        if self.name.starts_with('~') {
            return Vec::new();
        }
        let beside = format!("{}/{}", importer.parent(), self.name);
        let mut paths: Vec<RepoPath> = [&beside, &self.name]
            .iter()
            .filter_map(|path| path.parse().ok())
            .collect();
        paths.dedup();
        paths
    }

    /// Whether it is meant as a file even if there is none, unlike `@alice` or `@types/node`.
    pub fn is_plainly_a_path(&self) -> bool {
        let name = &self.name;
        let relative_starts = ["./", "../", "~/"];
        if has_text_extension(name) || relative_starts.iter().any(|start| name.starts_with(start)) {
            return true;
        }
        // A package with a version, such as `types/node@20.1`, is no path.
        name.rsplit_once('/')
            .is_some_and(|(_, file)| file.contains('.') && !name.contains('@'))
    }
}

pub fn has_text_extension(path: &str) -> bool {
    path.rsplit_once('.')
        .is_some_and(|(_, extension)| TEXT_EXTENSIONS.contains(&extension.to_lowercase().as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn imports_are_found_in_prose_and_not_in_code_comments_or_addresses() {
        let text = "@AGENTS.md\nSee @docs/a.md#top, **@b_c.md** and (@My\\ Rules.md).\n\
                    Mail ops@example.com about `@code.md`.\n<!-- @comment.md -->\n\n```\n\
                    @fenced.md\n```\n\
                    | x |@./d.md|\n";
        let found = imports(text);
        let names: Vec<&str> = found.iter().map(|import| import.name.as_str()).collect();
        assert_eq!(
            names,
            ["AGENTS.md", "docs/a.md", "b_c.md", "My Rules.md", "./d.md"]
        );
        assert_eq!(found[4].line, 9);
    }
}
