//! The read order in `LLM-ENTRYPOINT.md`.

pub mod imports;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::LazyLock;

use pulldown_cmark::{Event, HeadingLevel, LinkType, Options, Parser, Tag, TagEnd};
use regex::Regex;

use super::line_at;

/// A document that the read order names: a path, a folder or a glob, perhaps with `{agent}` in it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reading {
    pub name: String,
    pub line: usize,
    pub need: Need,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Required,
    Optional,
    /// A word such as `Makefile` or `main`: a document if there is such a file, and otherwise prose.
    IfAFile,
    /// Only prose or a code block under the read order names it, perhaps to forbid it, so it is not read.
    Mentioned,
    /// A link to the web, which cannot be read.
    Address,
    /// It is in a list outside the read order, and is not read.
    Elsewhere,
}

impl Need {
    /// Whether an item of the read order plainly names it as a document.
    pub fn is_listed(self) -> bool {
        matches!(self, Self::Required | Self::Optional)
    }
}

/// All that the text names, in order.
pub fn read_order(text: &str) -> Vec<Reading> {
    let blocks = blocks(text);
    let in_order = blocks_in_read_order(&blocks);
    let optional = optional_blocks(&blocks);

    let mut readings = Vec::new();
    for (index, mut block) in blocks.into_iter().enumerate() {
        if optional.contains(&index) {
            make_optional(&mut block.readings);
        }
        for reading in block.readings {
            if in_order.contains(&index) {
                readings.push(reading);
            } else if reading.need.is_listed() {
                readings.push(Reading {
                    need: Need::Elsewhere,
                    ..reading
                });
            }
        }
    }
    readings
}

/// A list, a table, a paragraph or the like, at the top level of the text or of a quotation.
struct Block<'a> {
    shape: Shape,
    source: &'a str,
    readings: Vec<Reading>,
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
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
    fn is_title(&self) -> bool {
        static TITLE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(&format!(r"(?i)(\b|_)({TITLE_WORDS})")).expect("valid"));
        match self.shape {
            Shape::Heading(_) => TITLE.is_match(self.source),
            Shape::Label => self.source.len() <= MAX_TITLE_LABEL && TITLE.is_match(self.source),
            _ => false,
        }
    }

    fn lists_documents(&self) -> bool {
        self.readings.iter().any(|reading| reading.need.is_listed())
    }
}

/// The positions of the blocks that make up the read order.
fn blocks_in_read_order(blocks: &[Block<'_>]) -> BTreeSet<usize> {
    let mut in_order = BTreeSet::new();
    let mut has_list_under_heading = false;
    for (index, title) in blocks
        .iter()
        .enumerate()
        .filter(|(_, block)| block.is_title())
    {
        let scope = scope(blocks, index);
        if title.shape != Shape::Label && blocks[scope.clone()].iter().any(Block::lists_documents) {
            has_list_under_heading = true;
        }
        in_order.extend(scope);
    }

    // The first numbered list needs no title, and a label that comes after it only adds to it.
    if !has_list_under_heading {
        let first_list = blocks.iter().enumerate().position(|(index, block)| {
            block.lists_documents()
                && (matches!(block.shape, Shape::Numbered(_)) || in_order.contains(&index))
        });
        if let Some(index) = first_list {
            in_order.insert(index);
            in_order.extend(prose_after(blocks, index));
        }
    }

    // A paragraph or a heading between "2." and "3." makes two lists for Markdown, and one for a reader.
    let mut previous_list_counts = false;
    for (index, block) in blocks.iter().enumerate() {
        let Shape::Numbered(first_number) = block.shape else {
            continue;
        };
        if first_number > 1 && previous_list_counts {
            in_order.insert(index);
        }
        previous_list_counts = in_order.contains(&index);
    }
    in_order
}

/// The positions of the blocks that a heading or a label calls optional.
fn optional_blocks(blocks: &[Block<'_>]) -> BTreeSet<usize> {
    let mut optional = BTreeSet::new();
    for (index, block) in blocks.iter().enumerate() {
        let is_caption = matches!(block.shape, Shape::Heading(_) | Shape::Label);
        if !is_caption || block.is_title() || !says_optional(block.source) {
            continue;
        }
        // What a label says of its list does not reach past the next paragraph.
        let is_covered =
            |next: &usize| block.shape != Shape::Label || blocks[*next].shape != Shape::Prose;
        optional.extend(scope(blocks, index).take_while(is_covered));
    }
    optional
}

/// A heading with its section, sub-headings included; or a label with all up to the next label or heading.
fn scope(blocks: &[Block<'_>], start: usize) -> Range<usize> {
    let ends_scope = |next: &Block<'_>| match (blocks[start].shape, next.shape) {
        (Shape::Heading(level), Shape::Heading(next_level)) => next_level <= level,
        (Shape::Label, Shape::Heading(_) | Shape::Label) => true,
        _ => false,
    };
    let length = blocks[start + 1..]
        .iter()
        .take_while(|next| !ends_scope(next))
        .count();
    start..start + 1 + length
}

/// The paragraphs that directly follow a list.
fn prose_after(blocks: &[Block<'_>], list: usize) -> Range<usize> {
    let length = blocks[list + 1..]
        .iter()
        .take_while(|next| next.shape == Shape::Prose)
        .count();
    list + 1..list + 1 + length
}

fn blocks(text: &str) -> Vec<Block<'_>> {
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
            Tag::List(_) | Tag::Table(_) => items(text, &mut events, 0),
            Tag::Heading { .. } | Tag::Paragraph => mentioned(item(text, range, &mut events, 0)),
            Tag::CodeBlock(_) => in_code_block(text, range),
            Tag::HtmlBlock => in_html(text, range, Need::Mentioned),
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

/// A paragraph is a label if it ends in a colon, is only the words of a title, or is a name in bold.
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

fn says_optional(words: &str) -> bool {
    static OPTIONAL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)(\bnot |\bnon-|\bnever )?\b(?:optional(?:ly)?|if present|if it exists)\b")
            .expect("valid")
    });
    OPTIONAL
        .captures_iter(words)
        .any(|words| words.get(1).is_none())
}

fn make_optional(readings: &mut [Reading]) {
    for reading in readings
        .iter_mut()
        .filter(|reading| reading.need == Need::Required)
    {
        reading.need = Need::Optional;
    }
}

/// Prose names documents for other reasons too, as in "Never open `secrets.yaml`".
fn mentioned(mut readings: Vec<Reading>) -> Vec<Reading> {
    readings.retain(|reading| reading.need != Need::Address);
    for reading in &mut readings {
        reading.need = Need::Mentioned;
    }
    readings
}

/// The lines that start with a document. Any other line is taken for a command.
fn in_code_block(text: &str, range: Range<usize>) -> Vec<Reading> {
    let mut readings = Vec::new();
    for (source, line) in text[range.clone()]
        .lines()
        .zip(line_at(text, range.start)..)
    {
        let first_word = source
            .split_whitespace()
            .find(|word| word.contains(char::is_alphabetic));
        let name = unwrap(first_word.unwrap_or_default());
        if is_document(&name) {
            readings.push(Reading {
                name,
                line,
                need: Need::Mentioned,
            });
        }
    }
    readings
}

fn in_html(text: &str, range: Range<usize>, need: Need) -> Vec<Reading> {
    let html = &text[range.clone()];
    if html.trim_start().starts_with("<!--") {
        return Vec::new();
    }
    let mut readings = Vec::new();
    for word in WORD.find_iter(html) {
        let name = unwrap(word.as_str());
        if is_document(&name) {
            readings.push(Reading {
                name,
                line: line_at(text, range.start + word.start()),
                need,
            });
        }
    }
    readings
}

/// A list that is nested deeper is read as part of the item that holds it.
const DEEPEST: usize = 10;

static WORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[^\s,;()|<>=—–→，。、：（）]+").expect("valid"));

type Events<'a> = pulldown_cmark::OffsetIter<'a>;

/// Reads to the end of the list or the table that has just started. A row is an item.
fn items(text: &str, events: &mut Events<'_>, depth: usize) -> Vec<Reading> {
    let mut readings = Vec::new();
    while let Some((Event::Start(Tag::Item | Tag::TableHead | Tag::TableRow), range)) =
        events.next()
    {
        readings.extend(item(text, range, events, depth));
    }
    readings
}

/// Reads to the end of the item, row, paragraph or heading that has just started.
fn item(text: &str, range: Range<usize>, events: &mut Events<'_>, depth: usize) -> Vec<Reading> {
    let reading = |offset, name: &str, need| {
        (
            offset,
            Reading {
                name: name.into(),
                line: line_at(text, offset),
                need,
            },
        )
    };
    let mut found = Vec::new();
    // Bare paths are read from the source, as Markdown would take the stars of a glob for emphasis.
    let mut prose = text[range.clone()].to_owned();
    let mut blank = |part: Range<usize>| {
        prose.replace_range(
            part.start - range.start..part.end.min(range.end) - range.start,
            &" ".repeat(part.end.min(range.end) - part.start),
        );
    };
    let mut is_first = true;
    let mut open_tags = 0;
    while let Some((event, part)) = events.next() {
        match event {
            Event::End(_) if open_tags == 0 => break,
            Event::End(_) => {
                open_tags -= 1;
                continue;
            }
            Event::Start(Tag::List(_) | Tag::Table(_)) if depth < DEEPEST => found.extend(
                items(text, events, depth + 1)
                    .into_iter()
                    .map(|nested| (part.start, nested)),
            ),
            Event::Start(Tag::Link {
                dest_url,
                link_type,
                ..
            }) => {
                events.find(|(event, _)| *event == Event::End(TagEnd::Link));
                let path = dest_url.split(['#', '?']).next().unwrap_or_default();
                if path.contains("://") {
                    found.push(reading(part.start, path, Need::Address));
                } else if !path.is_empty() && !path.contains(':') && link_type != LinkType::Email {
                    let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
                    found.push(reading(
                        part.start,
                        path.trim_start_matches('@'),
                        Need::Required,
                    ));
                }
            }
            Event::Code(code) => {
                let leads = is_first && code.contains(['.', '/']) && !code.contains([' ', ':']);
                let is_command = code.contains(' ')
                    && !is_first
                    && !code
                        .split(' ')
                        .next()
                        .is_some_and(|word| word.contains('/'));
                let name = code
                    .trim_start_matches('@')
                    .split('#')
                    .next()
                    .unwrap_or_default();
                let need = if leads || is_document(name) && !is_command {
                    Need::Required
                } else {
                    Need::IfAFile
                };
                found.push(reading(part.start, name, need));
            }
            Event::Start(Tag::CodeBlock(_)) => {
                open_tags += 1;
                found.extend(
                    in_code_block(text, part.clone())
                        .into_iter()
                        .map(|named| (part.start, named)),
                );
            }
            Event::Start(Tag::HtmlBlock) => {
                open_tags += 1;
                let named = in_html(text, part.clone(), Need::IfAFile);
                found.extend(named.into_iter().map(|named| (part.start, named)));
            }
            Event::InlineHtml(_) => {
                let named = in_html(text, part.clone(), Need::IfAFile);
                found.extend(named.into_iter().map(|named| (part.start, named)));
            }
            Event::Start(Tag::Image { .. }) => open_tags += 1,
            Event::Start(_) => {
                open_tags += 1;
                continue;
            }
            Event::Text(_) => {
                is_first = false;
                continue;
            }
            _ => continue,
        }
        is_first = false;
        blank(part);
    }
    let mut remarks = prose.clone();
    for word in WORD.find_iter(&prose) {
        let name = unwrap(word.as_str());
        let need = if is_document(&name) {
            Need::Required
        } else if name.contains("://") {
            Need::Address
        } else if may_be_a_file(&name) {
            Need::IfAFile
        } else {
            continue;
        };
        found.push(reading(range.start + word.start(), &name, need));
        if need != Need::IfAFile {
            remarks.replace_range(word.range(), &" ".repeat(word.len()));
        }
    }

    found.sort_by_key(|(offset, _)| *offset);
    let mut readings: Vec<Reading> = found.into_iter().map(|(_, reading)| reading).collect();
    if says_optional(&remarks) {
        make_optional(&mut readings);
    }
    readings
}

/// A word such as "schema.sql", "README" or "Makefile".
fn may_be_a_file(word: &str) -> bool {
    let is_capitals = word.len() > 4 && word.chars().all(|letter| letter.is_ascii_uppercase());
    let is_build_file = word.starts_with(char::is_uppercase) && word.ends_with("file");
    word.contains(['.', '/']) || is_capitals || is_build_file
}

/// A word without the punctuation and emphasis around it.
fn unwrap<'a>(word: &'a str) -> String {
    let peel = |word: &'a str| {
        word.trim_start_matches(['"', '\'', '“', '[', '@'])
            .trim_end_matches(['.', ':', '!', '?', '"', '\'', '”', ']'])
    };
    let inner = |word: &&'a str| {
        ["**", "__", "*", "_"]
            .iter()
            .find_map(|mark| word.strip_prefix(mark)?.strip_suffix(mark))
            .map(peel)
    };
    let name = std::iter::successors(Some(peel(word)), inner)
        .last()
        .unwrap_or_default();
    name.split('#').next().unwrap_or_default().replace('\\', "")
}

fn is_document(word: &str) -> bool {
    const EXTENSIONS: [&str; 9] = [
        "md", "markdown", "txt", "rst", "adoc", "yaml", "yml", "json", "toml",
    ];
    let name = word.rsplit('/').next().unwrap_or_default();
    let extension = name
        .rsplit_once('.')
        .filter(|(stem, _)| !stem.is_empty())
        .map(|(_, end)| end.to_lowercase());
    let is_file = extension.is_some_and(|end| {
        EXTENSIONS.contains(&end.as_str())
            || word.contains('/') && end.starts_with(|first: char| first.is_ascii_alphabetic())
    });
    let is_folder = word.len() > 1 && word.contains('/') && matches!(name, "" | "*" | "**");
    !word.contains(':') && (is_file || is_folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(text: &str) -> Vec<String> {
        let mark = |need| match need {
            Need::Required => "",
            Need::Optional => "?",
            Need::IfAFile => "~",
            Need::Mentioned => " mentioned",
            Need::Address => " on the web",
            Need::Elsewhere => " elsewhere",
        };
        read_order(text)
            .iter()
            .map(|reading| format!("{}{}", reading.name, mark(reading.need)))
            .collect()
    }

    #[test]
    fn documents_are_named_by_link_code_span_or_bare_path() {
        let text = "1. [The rules.md](docs/Our%20Rules.md#top), then `agents/{agent}.md`.\n\
                    2. Think about Node.js and <https://example.com/a.md>, and run `cat x.md`.\n\
                    3. **state/PLAN.md**: and state/**/*.md\n\
                    4. Optional:\n   - notes.txt\n   - `Makefile`\n\
                    5. docs/optional.md is not optional\n\
                    6. `@a.md`, b.md#top—and README\n";
        let expected = [
            "docs/Our Rules.md",
            "agents/{agent}.md",
            "Node.js~",
            "https://example.com/a.md on the web",
            "cat x.md~",
            "state/PLAN.md",
            "state/**/*.md",
            "notes.txt?",
            "Makefile~",
            "docs/optional.md",
            "a.md",
            "b.md",
            "README~",
        ];
        assert_eq!(order(text), expected);
        assert_eq!(read_order(text)[7].line, 5);
    }

    #[test]
    fn every_list_and_table_under_the_read_order_counts() {
        for text in [
            "# Read order\n\n## Rules\n1. a.md\n\n## Production\n1. b.md\n",
            "# Required reading\n\n- a.md\n\nAnd then:\n\n- [ ] b.md\n",
            "Read order\n---\n\n1. a.md\n\n---\n\n> 1. b.md\n",
            "## Read order\n\n- a.md\n\n## Style\n\nBe brief.\n\n## More required reading\n\n- b.md\n",
            "## Reading order\n\n| # | File |\n|---|---|\n| 1 | a.md |\n| 2 |[B](b.md)|\n",
            "**Read order:**\n\n- a.md\n\n<details>\n\n- b.md\n\n</details>\n",
            "1. a.md\n\n## Next\n\n2. b.md\n",
        ] {
            assert_eq!(order(text), ["a.md", "b.md"], "{text}");
        }
    }

    #[test]
    fn what_is_not_in_a_list_is_mentioned_and_a_label_makes_its_list_optional() {
        let text = "# Read order\n\nFirst a.md.\n\n### b.md\n\n```\n1. c.md # why\ncat x.md\n```\n\n\
                    <ul><li><a href=\"d.md\">D</a></li></ul>\n\n<!-- y.md -->\n\n\
                    Optionally:\n\n- e.md\n\nAlways:\n\n- f.md\n";
        let expected = [
            "a.md mentioned",
            "b.md mentioned",
            "c.md mentioned",
            "d.md mentioned",
            "e.md?",
            "f.md",
        ];
        assert_eq!(order(text), expected);
    }

    #[test]
    fn a_sentence_is_no_title_and_a_label_never_displaces_a_numbered_list() {
        for sentence in [
            "Do not skip the required reading.",
            "**Do not skip the required reading**",
        ] {
            assert_eq!(
                order(&format!("1. a.md\n\n{sentence}\n\n- b.md\n")),
                ["a.md", "b.md elsewhere"]
            );
        }
        for label in [
            "More required reading:",
            "**Required reading**",
            "Read order",
            "__Read order:__",
        ] {
            assert_eq!(
                order(&format!("1. a.md\n\n{label}\n\n- b.md\n")),
                ["a.md", "b.md"],
                "{label}"
            );
        }
        assert_eq!(
            order("1. a.md\n\nNever open `b.yaml`.\n"),
            ["a.md", "b.yaml mentioned"]
        );
    }

    #[test]
    fn a_label_reaches_to_the_next_label_or_heading() {
        for next in [
            "**Rules:**",
            "**House rules**",
            "Keep to these rules:",
            "###### Rules",
        ] {
            let text = format!(
                "**Read order:**\n\n- a.md\n\nA note.\n\n- b.md\n\n{next}\n\n1. Do not edit `tasks/`\n"
            );
            assert_eq!(order(&text), ["a.md", "b.md", "tasks/ elsewhere"], "{next}");
        }
    }

    #[test]
    fn with_no_title_the_order_is_the_first_numbered_list() {
        let text = "1. Be careful\n\ntext\n\n- z.md\n\ntext\n\n1. a.md\n\nNote.\n\n2. b.md\n\ntext\n\n1. c.md\n\n\
                    # Other\n\n- y.md\n";
        assert_eq!(
            order(text),
            [
                "z.md elsewhere",
                "a.md",
                "b.md",
                "c.md elsewhere",
                "y.md elsewhere"
            ]
        );
        assert_eq!(
            order("1. a.md\n\n## Required Reading\n\n- d.md\n"),
            ["a.md elsewhere", "d.md"]
        );
        assert_eq!(order("# Hello\n\nRead a.md\n"), [""; 0]);
    }
}
