//! Keeps a forge from acting on words that are meant only to be read.

use std::ops::Range;
use std::sync::LazyLock;

use pulldown_cmark::{Event, Options, Parser, Tag};
use regex::Regex;

/// It looks like `@`, and no forge takes it for one.
const FULL_WIDTH_AT: &str = "＠";

/// A title has no code spans, so a mention in one is written with another character.
pub fn title_without_mentions(title: &str) -> String {
    replace_each(title, mentions(title), with_full_width_at)
}

/// Puts each `@name` in a code span, where it notifies nobody.
pub fn without_mentions(markdown: &str) -> String {
    let found = mentions_outside_code(markdown);
    let in_spans = replace_each(markdown, found.clone(), |mention| format!("`{mention}`"));
    if mentions_outside_code(&in_spans).is_empty() {
        return in_spans;
    }
    // A stray backtick, a backslash or a block of HTML keeps a span from being one.
    replace_each(markdown, found, with_full_width_at)
}

/// GitLab obeys a line such as `/merge` in a description or a comment, with the token's rights.
pub fn without_quick_actions(markdown: &str) -> String {
    static ACTION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?m-u)^/\w+(?:\s|$)").expect("valid"));
    // GitLab drops these before it looks for an action.
    let markdown = markdown.replace('\r', "");
    let markdown = markdown.trim_start();
    let code = code_ranges(markdown);
    let mut safe = markdown.to_owned();
    let starts: Vec<usize> = ACTION.find_iter(markdown).map(|at| at.start()).collect();
    for start in starts.into_iter().rev() {
        // A backslash is not shown, except in code. Some kinds of code block do not stop GitLab.
        let is_in_code = code.iter().any(|range| range.contains(&start));
        safe.insert(start, if is_in_code { ' ' } else { '\\' });
    }
    safe
}

/// Where the text has `@name` or `@group/name`, other than in an email address or a URL.
fn mentions(text: &str) -> Vec<Range<usize>> {
    static MENTION: LazyLock<Regex> = LazyLock::new(|| {
        let url = r"(?:^|[\s(])https?://[\w.-]+\.\w+/[\w./~%@?=+-]*";
        // A forge looks for names after it has decoded Markdown's entities.
        let at = r"@|&commat;|&#0*64;|&#x0*40;";
        let name = r"\.?[\w&\\-](?:[\w./-]*\w)?";
        // A name does not follow a letter or a digit, but may follow the marks of emphasis.
        let before = r"\b{start-half}_*";
        Regex::new(&format!("(?i-u){url}|{before}(?<mention>(?:{at}){name})")).expect("valid")
    });
    let found = MENTION.captures_iter(text);
    found
        .filter_map(|captures| Some(captures.name("mention")?.range()))
        .collect()
}

fn mentions_outside_code(markdown: &str) -> Vec<Range<usize>> {
    let code = code_ranges(markdown);
    let mut found = mentions(markdown);
    found.retain(|mention| !code.iter().any(|range| range.contains(&mention.start)));
    found
}

fn code_ranges(markdown: &str) -> Vec<Range<usize>> {
    let events = Parser::new_ext(markdown, Options::ENABLE_TABLES).into_offset_iter();
    events
        .filter(|(event, _)| matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_))))
        .map(|(_, range)| range)
        .collect()
}

fn with_full_width_at(mention: &str) -> String {
    let name = match mention.strip_prefix('@') {
        Some(name) => name,
        None => mention.split_once(';').map_or(mention, |(_, name)| name),
    };
    format!("{FULL_WIDTH_AT}{name}")
}

fn replace_each(text: &str, ranges: Vec<Range<usize>>, change: impl Fn(&str) -> String) -> String {
    let mut changed = text.to_owned();
    for range in ranges.into_iter().rev() {
        changed.replace_range(range.clone(), &change(&text[range]));
    }
    changed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_mention_is_left_outside_code() {
        for (words, expected) in [
            ("Ask @all, or @acme/ops.", "Ask `@all`, or `@acme/ops`."),
            ("_@all_", "_`@all_`"),
            ("A stray ` and @all", "A stray ` and ＠all"),
            ("\\@all", "\\＠all"),
            ("<div>\n&#64;all\n</div>", "<div>\n＠all\n</div>"),
        ] {
            assert_eq!(without_mentions(words), expected);
            assert_eq!(without_mentions(expected), expected);
        }
    }

    #[test]
    fn code_and_addresses_are_left_alone() {
        for words in [
            "Add `@types/node`.",
            "```java\n@Override\n```",
            "Write to ops@example.com, 3 @ 5.",
            "See https://example.com/@scope/name",
        ] {
            assert_eq!(without_mentions(words), words);
        }
    }

    #[test]
    fn no_line_begins_with_a_quick_action() {
        assert_eq!(
            without_quick_actions(" /merge\n\r/Label ~a\n/usr/bin\n~~~\n/close\n~~~"),
            "\\/merge\n\\/Label ~a\n/usr/bin\n~~~\n /close\n~~~"
        );
    }
}
