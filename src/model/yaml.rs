//! YAML into types, with errors that name the line.

use std::borrow::Cow;

use serde::de::DeserializeOwned;
use serde_saphyr::{Error, Options, RenderOptions, SnippetMode, UserMessageFormatter};

use super::Fault;
use crate::base::text;

/// Keys may be spelt in any case, and with `-` for `_`.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Fault> {
    let mut text = Cow::from(text);
    loop {
        let error = match serde_saphyr::from_str_with_options(&text, options()) {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let mut lines: Vec<String> = text.split('\n').map(String::from).collect();
        let line = line_of(&error);
        let Error::SerdeUnknownField {
            field, expected, ..
        } = error.without_snippet()
        else {
            let before = &lines[..line.min(lines.len())];
            return Err(
                match before.iter().position(|text| {
                    text.contains(":\u{a0}") && !text.trim_start().starts_with('#')
                }) {
                    Some(index) => Fault::new(
                        index + 1,
                        "a no-break space follows the colon; type a plain space",
                    ),
                    None => Fault::new(line, describe(&error) + example(before, &error)),
                },
            );
        };
        match (
            expected.iter().find(|key| same_key(key, field)),
            lines.get_mut(line - 1),
        ) {
            (Some(key), Some(text)) if text.replacen(field, key, 1) != *text => {
                *text = text.replacen(field, key, 1)
            }
            _ => return Err(Fault::new(line, unknown_key(field, expected))),
        }
        text = lines.join("\n").into();
    }
}

/// Each document of a file that is somebody else's format, so its keys are taken as they are spelt.
pub fn parse_all<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, Fault> {
    serde_saphyr::from_multiple_with_options(text, options())
        .map_err(|error| Fault::new(line_of(&error), describe(&error)))
}

pub fn same_key(one: &str, other: &str) -> bool {
    let [one, other] = [one, other].map(|key| {
        key.bytes()
            .filter(|byte| !b"-_ ".contains(byte))
            .map(|byte| byte.to_ascii_lowercase())
    });
    one.eq(other)
}

/// For the sections that people most often write as one value or as a list.
fn example(lines: &[String], error: &Error) -> &'static str {
    let key = lines
        .iter()
        .rev()
        .find(|line| !line.trim_start().starts_with(['-', '#']))
        .and_then(|line| line.split_once(':'));
    match key
        .map(|(key, _)| key.trim())
        .filter(|_| describe(error).contains("`key: value`"))
    {
        Some("budget") => "; for example `budget: {run: 5, day: 50}`",
        Some("checks") => "; for example `checks: {tests: make test}`",
        Some("mcp") => "; for example `mcp: {docs: [search]}`",
        Some("mounts") => "; for example `mounts: {intake: /srv/intake}`",
        _ => "",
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

fn describe(error: &Error) -> String {
    let mut options = RenderOptions::new(&UserMessageFormatter);
    options.snippets = SnippetMode::Off;
    let message = error.render_with_options(options);
    match super::without_position(&message) {
        "invalid u32" | "invalid u64" => "expected a whole number".into(),
        cause if cause.contains("expected a nonzero") => "expected a whole number, from 1".into(),
        "expected mapping start" => "expected `key: value` lines here, or `{}` for none".into(),
        "reference to unknown value" => {
            "YAML takes a leading `*` for an alias; put that value in quotes".into()
        }
        cause => cause.into(),
    }
}
