//! Finds the syntax colours of some lines of a file.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::Serialize;
use syntect::easy::ScopeRegionIterator;
use syntect::parsing::{ParseState, ScopeStack, SyntaxSet};

use crate::base::text;
use crate::model::names::RepoPath;

/// A grammar can take very long over a minified line.
const MAX_LINE_BYTES: usize = 1000;

/// How a scope's name begins, and the name of its colour in the style sheet.
const COLOURS: [(&str, &str); 7] = [
    ("comment", "comment"),
    ("string", "string"),
    ("constant", "constant"),
    ("keyword", "keyword"),
    ("storage", "keyword"),
    ("entity", "name"),
    ("support", "name"),
];

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(two_face::syntax::extra_no_newlines);

/// A part of a line. Its ends are counted in UTF-16 units, as a browser counts them.
#[derive(Serialize, JsonSchema)]
pub struct ColouredSpan {
    start: usize,
    end: usize,
    colour: &'static str,
}

/// Takes a file's lines in order.
pub struct Highlighter {
    parser: ParseState,
    scopes: ScopeStack,
}

impl Highlighter {
    pub fn for_file(path: &RepoPath, first_line: &str) -> Self {
        let name = path.file_name();
        let extension = Path::new(name).extension().and_then(OsStr::to_str);
        let syntax = SYNTAXES
            .find_syntax_by_extension(name)
            .or_else(|| SYNTAXES.find_syntax_by_extension(extension?))
            .or_else(|| {
                SYNTAXES.find_syntax_by_first_line(&text::clipped(first_line, MAX_LINE_BYTES))
            })
            .unwrap_or_else(|| SYNTAXES.find_syntax_plain_text());
        Self {
            parser: ParseState::new(syntax),
            scopes: ScopeStack::new(),
        }
    }

    /// A line that its grammar fails on has no colours.
    pub fn next_line(&mut self, line: &str) -> Vec<ColouredSpan> {
        let mut spans = Vec::new();
        if line.len() > MAX_LINE_BYTES {
            return spans;
        }
        let operations = self.parser.parse_line(line, &SYNTAXES).unwrap_or_default();
        let mut start = 0;
        for (region, operation) in ScopeRegionIterator::new(&operations, line) {
            if self.scopes.apply(operation).is_err() {
                break;
            }
            let end = start + region.encode_utf16().count();
            if end > start
                && let Some(colour) = self.colour()
            {
                spans.push(ColouredSpan { start, end, colour });
            }
            start = end;
        }
        spans
    }

    /// Of the innermost scope that has one.
    fn colour(&self) -> Option<&'static str> {
        self.scopes.as_slice().iter().rev().find_map(|scope| {
            let name = scope.build_string();
            let (_, colour) = COLOURS.iter().find(|(start, _)| name.starts_with(start))?;
            Some(*colour)
        })
    }
}
