//! YAML into types, with errors that name the line.

use std::borrow::Cow;

use serde::de::DeserializeOwned;
use serde_saphyr::{Error, Options, RenderOptions, SnippetMode, UserMessageFormatter};

use super::Fault;
use crate::base::text;

const EXPECTED_MAPPING: &str = "expected mapping start";

/// Keys may be spelt in any case, and with `-` for `_`.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Fault> {
    let mut text = Cow::from(text);
    // Each turn either ends, or respells one key and tries again.
    loop {
        let error = match serde_saphyr::from_str_with_options(&text, options()) {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let Error::SerdeUnknownField {
            field, expected, ..
        } = error.without_snippet()
        else {
            return Err(explain(&text, &error));
        };
        let line = line_of(&error);
        match respell_key(&text, line, field, expected) {
            Some(respelt) => text = respelt.into(),
            None => return Err(Fault::new(line, unknown_key(field, expected))),
        }
    }
}

/// Each document of a file that is somebody else's format, so its keys are taken as they are spelt.
pub fn parse_all<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, Fault> {
    serde_saphyr::from_multiple_with_options(text, options())
        .map_err(|error| Fault::new(line_of(&error), reword(parser_message(&error))))
}

/// Whether two keys differ only in case, `-`, `_` and spaces.
pub fn same_key(one: &str, other: &str) -> bool {
    fn letters(key: &str) -> impl Iterator<Item = u8> {
        key.bytes()
            .filter(|byte| !matches!(byte, b'-' | b'_' | b' '))
            .map(|byte| byte.to_ascii_lowercase())
    }
    letters(one).eq(letters(other))
}

/// The text with `written`, on that line, replaced by the known key that it is a spelling of.
fn respell_key(text: &str, line: usize, written: &str, known: &[&str]) -> Option<String> {
    let key = known.iter().find(|key| same_key(key, written))?;
    let mut lines: Vec<&str> = text.split('\n').collect();
    let old = *lines.get(line - 1)?;
    let new = old.replacen(written, key, 1);
    if new == old {
        return None;
    }
    lines[line - 1] = &new;
    Some(lines.join("\n"))
}

fn explain(text: &str, error: &Error) -> Fault {
    let line = line_of(error);
    let lines_so_far: Vec<&str> = text.split('\n').take(line).collect();
    let no_break_space = lines_so_far
        .iter()
        .position(|line| line.contains(":\u{a0}") && !line.trim_start().starts_with('#'));
    if let Some(index) = no_break_space {
        return Fault::new(
            index + 1,
            "a no-break space follows the colon; type a plain space",
        );
    }
    let original = parser_message(error);
    let expects_mapping = original == EXPECTED_MAPPING;
    let mut message = reword(original);
    if expects_mapping && let Some(example) = mapping_example(&lines_so_far) {
        message += &format!("; for example `{example}`");
    }
    Fault::new(line, message)
}

/// An example for the last key in `lines`, if it is one that people often give a value or a list.
fn mapping_example(lines: &[&str]) -> Option<&'static str> {
    let last_entry = lines
        .iter()
        .rfind(|line| !line.trim_start().starts_with(['-', '#']))?;
    let (key, _) = last_entry.split_once(':')?;
    match key.trim() {
        "budget" => Some("budget: {run: 5, day: 50}"),
        "checks" => Some("checks: {tests: make test}"),
        "mcp" => Some("mcp: {docs: [search]}"),
        "mounts" => Some("mounts: {intake: /srv/intake}"),
        _ => None,
    }
}

fn line_of(error: &Error) -> usize {
    error
        .location()
        .map_or(1, |location| location.line().max(1) as usize)
}

fn options() -> Options {
    let mut options = Options::default();
    // `no` is a word and `007` an id.
    options.strict_booleans = true;
    options.leading_zero_numbers_as_strings = true;
    options.with_snippet = false;
    options
}

fn unknown_key(key: &str, known: &[&str]) -> String {
    match text::nearest(key, known.iter().copied()) {
        Some(nearest) => format!("unknown key `{key}`; did you mean `{nearest}`?"),
        None => format!(
            "unknown key `{key}`; the keys here are {}",
            known.join(", ")
        ),
    }
}

fn parser_message(error: &Error) -> String {
    let mut options = RenderOptions::new(&UserMessageFormatter);
    options.snippets = SnippetMode::Off;
    super::without_position(&error.render_with_options(options)).to_owned()
}

/// Replaces those of the parser's messages that only a programmer would follow.
fn reword(message: String) -> String {
    match message.as_str() {
        "invalid u32" | "invalid u64" => "expected a whole number".into(),
        cause if cause.contains("expected a nonzero") => "expected a whole number, from 1".into(),
        EXPECTED_MAPPING => "expected `key: value` lines here, or `{}` for none".into(),
        "reference to unknown value" => {
            "YAML takes a leading `*` for an alias; put that value in quotes".into()
        }
        _ => message,
    }
}
