//! The read order in `LLM-ENTRYPOINT.md`.

use std::ops::Range;
use std::sync::LazyLock;

use pulldown_cmark::{Event, Parser, Tag, TagEnd};
use regex::Regex;

use super::{heading_text, line_at};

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
    /// A code span such as `Makefile` or `main`: a document if there is such a file, and otherwise prose.
    IfAFile,
}

/// Empty if the text has no read order.
pub fn read_order(text: &str) -> Vec<Reading> {
    let lists = lists(text);
    let has_documents = |list: &&List| list.readings.iter().any(|reading| reading.need != Need::IfAFile);
    let mut candidates = lists.iter().filter(has_documents);
    let first = candidates
        .clone()
        .find(|list| list.under_heading)
        .or_else(|| candidates.find(|list| list.first.is_some()));
    let Some(first) = first else { return Vec::new() };
    // A paragraph between "2." and "3." makes two lists for Markdown, and one for a reader.
    let after = lists.iter().skip_while(|list| !std::ptr::eq(*list, first)).skip(1);
    let continuations = after.take_while(|list| list.first.is_some_and(|number| number > 1));
    std::iter::once(first).chain(continuations).flat_map(|list| list.readings.clone()).collect()
}

struct List {
    /// Its first number, if it is ordered.
    first: Option<u64>,
    under_heading: bool,
    readings: Vec<Reading>,
}

fn lists(text: &str) -> Vec<List> {
    let mut lists = Vec::new();
    let mut section = None;
    let mut events = Parser::new(text).into_offset_iter();
    while let Some((event, _)) = events.next() {
        match event {
            Event::Start(Tag::Heading { level, .. }) if section.is_none_or(|open| level <= open) => {
                let heading =
                    heading_text(events.by_ref().map(|(event, _)| event)).to_lowercase().replace('-', " ");
                let says_so = ["read order", "reading order", "required reading"]
                    .iter()
                    .any(|words| heading.contains(words));
                section = says_so.then_some(level);
            }
            Event::Start(Tag::List(first)) => {
                lists.push(List {
                    first,
                    under_heading: section.is_some(),
                    readings: items(text, &mut events, 0),
                });
            }
            _ => {}
        }
    }
    lists
}

/// A list that is nested deeper is read as part of the item that holds it.
const DEEPEST: usize = 10;

type Events<'a> = pulldown_cmark::OffsetIter<'a>;

/// Reads to the end of the list that has just started.
fn items(text: &str, events: &mut Events<'_>, depth: usize) -> Vec<Reading> {
    let mut readings = Vec::new();
    while let Some((Event::Start(Tag::Item), range)) = events.next() {
        readings.extend(item(text, range, events, depth));
    }
    readings
}

fn item(text: &str, range: Range<usize>, events: &mut Events<'_>, depth: usize) -> Vec<Reading> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[^\s,;()]+").expect("valid"));
    static OPTIONAL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?i)(\bnot |\bnon-|\bnever )?\boptional(ly)?\b").expect("valid"));

    let reading =
        |offset, name: &str, need| (offset, Reading { name: name.into(), line: line_at(text, offset), need });
    let mut found = Vec::new();
    // Bare paths are read from the source, as Markdown would take the stars of a glob for emphasis.
    let mut prose = text[range.clone()].to_owned();
    let mut blank = |part: Range<usize>| {
        prose.replace_range(
            part.start - range.start..part.end.min(range.end) - range.start,
            &" ".repeat(part.end.min(range.end) - part.start),
        );
    };
    let (mut is_first, mut open_items) = (true, 0);
    while let Some((event, part)) = events.next() {
        match event {
            Event::Start(Tag::Item) => {
                open_items += 1;
                continue;
            }
            Event::End(TagEnd::Item) if open_items == 0 => break,
            Event::End(TagEnd::Item) => {
                open_items -= 1;
                continue;
            }
            Event::Start(Tag::List(_)) if depth < DEEPEST => {
                found.extend(items(text, events, depth + 1).into_iter().map(|nested| (part.start, nested)))
            }
            Event::Start(Tag::Link { dest_url, .. }) => {
                events.find(|(event, _)| *event == Event::End(TagEnd::Link));
                let path = dest_url.split('#').next().unwrap_or_default();
                if !path.is_empty() && !path.contains([':', '@']) {
                    let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
                    found.push(reading(part.start, &path, Need::Required));
                }
            }
            Event::Code(code) => {
                let leads = is_first && code.contains(['.', '/']) && !code.contains([' ', ':']);
                let is_command = code.contains(' ')
                    && !is_first
                    && !code.split(' ').next().is_some_and(|word| word.contains('/'));
                let need =
                    if leads || is_document(&code) && !is_command { Need::Required } else { Need::IfAFile };
                found.push(reading(part.start, &code, need));
            }
            Event::Start(Tag::CodeBlock(_) | Tag::HtmlBlock | Tag::Image { .. }) | Event::InlineHtml(_) => {}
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
        if is_document(&name) {
            found.push(reading(range.start + word.start(), &name, Need::Required));
            remarks.replace_range(word.range(), &" ".repeat(word.len()));
        }
    }

    let optional = OPTIONAL.captures_iter(&remarks).any(|words| words.get(1).is_none());
    found.sort_by_key(|(offset, _)| *offset);
    let need = |need| if optional && need == Need::Required { Need::Optional } else { need };
    found.into_iter().map(|(_, reading)| Reading { need: need(reading.need), ..reading }).collect()
}

/// A word without the punctuation and emphasis around it.
fn unwrap<'a>(word: &'a str) -> String {
    let peel = |word: &'a str| {
        word.trim_start_matches(['"', '\'', '“', '[', '@'])
            .trim_end_matches(['.', ':', '!', '?', '"', '\'', '”', ']'])
    };
    let inner = |word: &&'a str| {
        ["**", "__", "*", "_"].iter().find_map(|mark| word.strip_prefix(mark)?.strip_suffix(mark)).map(peel)
    };
    std::iter::successors(Some(peel(word)), inner).last().unwrap_or_default().replace('\\', "")
}

fn is_document(word: &str) -> bool {
    const EXTENSIONS: [&str; 9] = ["md", "markdown", "txt", "rst", "adoc", "yaml", "yml", "json", "toml"];
    let name = word.rsplit('/').next().unwrap_or_default();
    let extension =
        name.rsplit_once('.').filter(|(stem, _)| !stem.is_empty()).map(|(_, end)| end.to_lowercase());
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
        };
        read_order(text).iter().map(|reading| format!("{}{}", reading.name, mark(reading.need))).collect()
    }

    #[test]
    fn documents_are_named_by_link_code_span_or_bare_path() {
        let text = "1. [The rules.md](docs/Our%20Rules.md#top), then `agents/{agent}.md`.\n\
                    2. Think about Node.js and/or <https://example.com/a.md>, e.g. run `cat x.md`.\n\
                    3. **state/PLAN.md**: and state/**/*.md\n\
                    4. Optional:\n   - notes.txt\n   - `Makefile`\n\
                    5. docs/optional.md is not optional\n";
        let expected = [
            "docs/Our Rules.md",
            "agents/{agent}.md",
            "cat x.md~",
            "state/PLAN.md",
            "state/**/*.md",
            "notes.txt?",
            "Makefile~",
            "docs/optional.md",
        ];
        assert_eq!(order(text), expected);
        assert_eq!(read_order(text)[5].line, 5);
    }

    #[test]
    fn the_first_ordered_list_with_a_document_counts_unless_a_heading_says_otherwise() {
        let text =
            "1. Be careful\n\ntext\n\n- z.md\n\ntext\n\n1. a.md\n\nNote.\n\n2. b.md\n\ntext\n\n1. c.md\n";
        assert_eq!(order(text), ["a.md", "b.md"]);
        assert_eq!(order(&format!("{text}## Required Reading\n\n- d.md\n")), ["d.md"]);
        assert_eq!(order("# Hello\n\nRead a.md\n"), [""; 0]);
    }
}
