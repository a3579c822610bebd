//! YAML into types, with errors that name the line.

use serde::de::DeserializeOwned;
use serde_saphyr::{Error, Options, RenderOptions, SnippetMode, UserMessageFormatter};

use super::Fault;
use crate::text;

/// Keys may be spelt in any case, and with `-` for `_`.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Fault> {
    let mut lines: Vec<String> = text.split('\n').map(String::from).collect();
    loop {
        let error = match serde_saphyr::from_str_with_options(&lines.join("\n"), options()) {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let line = error.location().map_or(1, |location| location.line().max(1) as usize);
        let Error::SerdeUnknownField { field, expected, .. } = error.without_snippet() else {
            return Err(Fault::new(line, describe(&error)));
        };
        match (expected.iter().find(|key| same_key(key, field)), lines.get_mut(line - 1)) {
            (Some(key), Some(text)) if text.replacen(field, key, 1) != *text => {
                *text = text.replacen(field, key, 1)
            }
            _ => return Err(Fault::new(line, unknown_key(field, expected))),
        }
    }
}

pub fn same_key(one: &str, other: &str) -> bool {
    let letters = |key: &str| key.replace(['-', '_', ' '], "").to_lowercase();
    letters(one) == letters(other)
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
        None => format!("unknown key `{key}`; the keys here are {}", known.join(", ")),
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
        cause => cause.into(),
    }
}
