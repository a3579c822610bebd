//! Cuts the entrypoint into its top-level blocks.

use std::sync::LazyLock;

use pulldown_cmark::{Event, HeadingLevel, Options, Parser, Tag};
use regex::Regex;

use super::names::Scanner;
use super::{Need, Reading};

/// A list, a table, a paragraph or the like, at the top level of the text or of a quotation.
pub struct Block<'a> {
    pub shape: Shape,
    pub source: &'a str,
    pub readings: Vec<Reading>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Heading(HeadingLevel),
    /// A paragraph that introduces what follows, such as "**Rules:**".
    Label,
    Prose,
    /// A list, with its first number.
    Numbered(u64),
    Other,
}

/// A longer label is a sentence, which may only speak of the read order.
const MAX_TITLE_LABEL: usize = 60;
const TITLE_WORDS: &str = r"read(ing)?[\s*_-]+order|(required|mandatory)[\s*_-]+reading";

impl Block<'_> {
    /// Whether it is a heading or a label that says "read order".
    pub fn is_title(&self) -> bool {
        static TITLE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(&format!(r"(?i)(\b|_)({TITLE_WORDS})")).expect("valid"));
        match self.shape {
            Shape::Heading(_) => TITLE.is_match(self.source),
            Shape::Label => self.source.len() <= MAX_TITLE_LABEL && TITLE.is_match(self.source),
            _ => false,
        }
    }

    pub fn lists_documents(&self) -> bool {
        self.readings.iter().any(|reading| reading.need.is_listed())
    }
}

pub fn parse(text: &str) -> Vec<Block<'_>> {
    let scanner = Scanner::new(text);
    let mut blocks = Vec::new();
    let mut events = Parser::new_ext(text, Options::ENABLE_TABLES).into_offset_iter();
    while let Some((event, range)) = events.next() {
        let Event::Start(tag) = event else { continue };
        let source = &text[range.clone()];
        let shape = match tag {
            Tag::Heading { level, .. } => Shape::Heading(level),
            Tag::Paragraph if is_label(source) => Shape::Label,
            Tag::Paragraph => Shape::Prose,
            Tag::List(Some(first_number)) => Shape::Numbered(first_number),
            _ => Shape::Other,
        };
        let readings = match tag {
            Tag::List(_) | Tag::Table(_) => scanner.in_items(&mut events, 0),
            Tag::Heading { .. } | Tag::Paragraph => {
                mentioned(scanner.in_item(range, &mut events, 0))
            }
            Tag::CodeBlock(_) => scanner.in_code_block(range),
            Tag::HtmlBlock => scanner.in_html(range, Need::Mentioned),
            _ => continue,
        };
        blocks.push(Block {
            shape,
            source,
            readings,
        });
    }
    blocks
}

/// A paragraph is a label if it ends in a colon, is only the words of a title, or is a name in
/// bold.
fn is_label(paragraph: &str) -> bool {
    static ONLY_TITLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&format!("(?i)^({TITLE_WORDS})$")).expect("valid"));
    static BOLD_NAME: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(\*\*|__)[^\s*_.!]+( [^\s*_.!]+)?(\*\*|__)$").expect("valid")
    });
    let paragraph = paragraph.trim();
    let words = paragraph.trim_matches(['*', '_']);
    words.ends_with(':') || ONLY_TITLE.is_match(words) || BOLD_NAME.is_match(paragraph)
}

/// Prose names documents for other reasons too, as in "Never open `secrets.yaml`".
fn mentioned(mut readings: Vec<Reading>) -> Vec<Reading> {
    readings.retain(|reading| reading.need != Need::Address);
    for reading in &mut readings {
        reading.need = Need::Mentioned;
    }
    readings
}
