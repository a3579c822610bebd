//! Finds the documents that a piece of Markdown names: by a link, a code span or a bare path.

use std::ops::Range;
use std::sync::LazyLock;

use pulldown_cmark::{Event, LinkType, OffsetIter, Tag, TagEnd};
use regex::Regex;

use super::{Need, Reading};
use crate::model::LineIndex;

/// A list that is nested deeper is read as part of the item that holds it.
const MAX_DEPTH: usize = 10;

const DOCUMENT_EXTENSIONS: [&str; 9] = [
    "md", "markdown", "txt", "rst", "adoc", "yaml", "yml", "json", "toml",
];

static WORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[^\s,;()|<>=—–→，。、：（）]+").expect("valid"));

pub struct Scanner<'a> {
    text: &'a str,
    lines: LineIndex,
}

/// A reading, and the offset by which it is put in order.
struct Found {
    offset: usize,
    reading: Reading,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            text,
            lines: LineIndex::new(text),
        }
    }

    /// The lines that start with a document. Any other line is taken for a command.
    pub fn in_code_block(&self, range: Range<usize>) -> Vec<Reading> {
        let first_line = self.lines.line_at(range.start);
        let mut readings = Vec::new();
        for (index, line) in self.text[range].lines().enumerate() {
            let first_word = line
                .split_whitespace()
                .find(|word| word.contains(char::is_alphabetic));
            let name = bare_name(first_word.unwrap_or_default());
            if is_document(&name) {
                readings.push(Reading {
                    name,
                    line: first_line + index,
                    need: Need::Mentioned,
                });
            }
        }
        readings
    }

    pub fn in_html(&self, range: Range<usize>, need: Need) -> Vec<Reading> {
        let html = &self.text[range.clone()];
        if html.trim_start().starts_with("<!--") {
            return Vec::new();
        }
        let mut readings = Vec::new();
        for word in WORD.find_iter(html) {
            let name = bare_name(word.as_str());
            if is_document(&name) {
                readings.push(self.reading(range.start + word.start(), &name, need));
            }
        }
        readings
    }

    /// Reads to the end of the list or the table that has just started. A row is an item.
    pub fn in_items(&self, events: &mut OffsetIter<'_>, depth: usize) -> Vec<Reading> {
        let mut readings = Vec::new();
        while let Some((Event::Start(Tag::Item | Tag::TableHead | Tag::TableRow), range)) =
            events.next()
        {
            readings.extend(self.in_item(range, events, depth));
        }
        readings
    }

    /// Reads to the end of the item, row, paragraph or heading that has just started.
    pub fn in_item(
        &self,
        range: Range<usize>,
        events: &mut OffsetIter<'_>,
        depth: usize,
    ) -> Vec<Reading> {
        let mut found = Vec::new();
        // Bare paths are read from the source, since Markdown would take the stars of a glob for
        // emphasis. Each part that has been read as markup is blanked out of this copy.
        let mut prose = self.text[range.clone()].to_owned();
        let mut is_first = true;
        let mut open_tags = 0;
        while let Some((event, part)) = events.next() {
            let readings = match event {
                Event::End(_) if open_tags == 0 => break,
                Event::End(_) => {
                    open_tags -= 1;
                    continue;
                }
                Event::Start(Tag::List(_) | Tag::Table(_)) if depth < MAX_DEPTH => {
                    self.in_items(events, depth + 1)
                }
                Event::Start(Tag::Link {
                    dest_url,
                    link_type,
                    ..
                }) => {
                    events.find(|(event, _)| *event == Event::End(TagEnd::Link));
                    Vec::from_iter(self.in_link(part.start, &dest_url, link_type))
                }
                Event::Code(code) => vec![self.in_code_span(part.start, &code, is_first)],
                Event::InlineHtml(_) => self.in_html(part.clone(), Need::IfAFile),
                Event::Start(tag) => {
                    open_tags += 1;
                    match tag {
                        Tag::CodeBlock(_) => self.in_code_block(part.clone()),
                        Tag::HtmlBlock => self.in_html(part.clone(), Need::IfAFile),
                        Tag::Image { .. } => Vec::new(),
                        _ => continue,
                    }
                }
                Event::Text(_) => {
                    is_first = false;
                    continue;
                }
                _ => continue,
            };
            is_first = false;
            let offset = part.start;
            found.extend(
                readings
                    .into_iter()
                    .map(|reading| Found { offset, reading }),
            );
            let end = part.end.min(range.end);
            blank_out(&mut prose, part.start - range.start..end - range.start);
        }

        // What is left once the names are gone too may say that the item is optional.
        let mut remarks = prose.clone();
        for word in WORD.find_iter(&prose) {
            let name = bare_name(word.as_str());
            let Some(need) = need_of_bare_word(&name) else {
                continue;
            };
            let offset = range.start + word.start();
            let reading = self.reading(offset, &name, need);
            found.push(Found { offset, reading });
            if need != Need::IfAFile {
                blank_out(&mut remarks, word.range());
            }
        }

        found.sort_by_key(|found| found.offset);
        let mut readings: Vec<Reading> = found.into_iter().map(|found| found.reading).collect();
        if says_optional(&remarks) {
            make_optional(&mut readings);
        }
        readings
    }

    fn in_link(&self, offset: usize, url: &str, link_type: LinkType) -> Option<Reading> {
        let path = url.split(['#', '?']).next().unwrap_or_default();
        if path.contains("://") {
            return Some(self.reading(offset, path, Need::Address));
        }
        if path.is_empty() || path.contains(':') || link_type == LinkType::Email {
            return None;
        }
        let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
        Some(self.reading(offset, path.trim_start_matches('@'), Need::Required))
    }

    /// `is_first` says that nothing comes before the span in its item.
    fn in_code_span(&self, offset: usize, code: &str, is_first: bool) -> Reading {
        let name = without_anchor(code.trim_start_matches('@'));
        let opens_with_path = is_first && code.contains(['.', '/']) && !code.contains([' ', ':']);
        let is_command = match code.split_once(' ') {
            Some((first_word, _)) => !is_first && !first_word.contains('/'),
            None => false,
        };
        let need = if opens_with_path || (is_document(name) && !is_command) {
            Need::Required
        } else {
            Need::IfAFile
        };
        self.reading(offset, name, need)
    }

    fn reading(&self, offset: usize, name: &str, need: Need) -> Reading {
        Reading {
            name: name.into(),
            line: self.lines.line_at(offset),
            need,
        }
    }
}

pub fn says_optional(words: &str) -> bool {
    static OPTIONAL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)(\bnot |\bnon-|\bnever )?\b(?:optional(?:ly)?|if present|if it exists)\b")
            .expect("valid")
    });
    // The first group is a negation.
    OPTIONAL
        .captures_iter(words)
        .any(|groups| groups.get(1).is_none())
}

pub fn make_optional(readings: &mut [Reading]) {
    for reading in readings {
        if reading.need == Need::Required {
            reading.need = Need::Optional;
        }
    }
}

/// Replaces a part with spaces, so that the offsets of the rest stay the same.
pub fn blank_out(text: &mut String, part: Range<usize>) {
    let spaces = " ".repeat(part.len());
    text.replace_range(part, &spaces);
}

pub fn without_anchor(name: &str) -> &str {
    name.split_once('#').map_or(name, |(path, _)| path)
}

fn need_of_bare_word(name: &str) -> Option<Need> {
    if is_document(name) {
        Some(Need::Required)
    } else if name.contains("://") {
        Some(Need::Address)
    } else if may_be_a_file(name) {
        Some(Need::IfAFile)
    } else {
        None
    }
}

/// A word such as "schema.sql", "README" or "Makefile".
fn may_be_a_file(word: &str) -> bool {
    let is_capitals = word.len() > 4 && word.chars().all(|letter| letter.is_ascii_uppercase());
    let is_build_file = word.starts_with(char::is_uppercase) && word.ends_with("file");
    word.contains(['.', '/']) || is_capitals || is_build_file
}

/// A word without the punctuation and emphasis around it.
fn bare_name(word: &str) -> String {
    let mut name = trim_punctuation(word);
    while let Some(inner) = strip_emphasis(name) {
        name = trim_punctuation(inner);
    }
    without_anchor(name).replace('\\', "")
}

fn trim_punctuation(word: &str) -> &str {
    word.trim_start_matches(['"', '\'', '“', '[', '@'])
        .trim_end_matches(['.', ':', '!', '?', '"', '\'', '”', ']'])
}

fn strip_emphasis(word: &str) -> Option<&str> {
    ["**", "__", "*", "_"]
        .iter()
        .find_map(|mark| word.strip_prefix(mark)?.strip_suffix(mark))
}

/// Whether a word is plainly a document or a folder of them.
fn is_document(word: &str) -> bool {
    if word.contains(':') {
        return false;
    }
    let has_folder = word.contains('/');
    let name = word.rsplit('/').next().unwrap_or_default();
    if matches!(name, "" | "*" | "**") {
        return has_folder && word.len() > 1;
    }
    let Some((stem, extension)) = name.rsplit_once('.') else {
        return false;
    };
    let extension = extension.to_lowercase();
    let is_known = DOCUMENT_EXTENSIONS.contains(&extension.as_str());
    let is_wordlike = extension.starts_with(|first: char| first.is_ascii_alphabetic());
    !stem.is_empty() && (is_known || (has_folder && is_wordlike))
}
