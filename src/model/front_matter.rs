//! The YAML block that may open a Markdown file, as people and their tools really write it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_saphyr::Spanned;

use super::{Fault, yaml};
use crate::base::text;

pub struct Document<'a, T> {
    pub fields: T,
    pub body: &'a str,
    /// Keys that were ignored although they look like slips for known ones.
    pub warnings: Vec<Fault>,
}

pub fn parse<'a, T: DeserializeOwned + Default>(
    text: &'a str,
    keys: &[&str],
) -> Result<Document<'a, T>, Fault> {
    let Some((block, body)) = split(text, keys)? else {
        return Ok(Document {
            fields: T::default(),
            body: text,
            warnings: Vec::new(),
        });
    };
    let source = as_yaml(text, block, keys);
    let fields = yaml::parse::<Option<T>>(&source);
    let is_plain = |line: &str| {
        line.is_empty()
            || line.starts_with([' ', '-'])
            || entry(line).is_some_and(|(key, _)| advice(key, keys).is_none())
    };
    // That takes a second parse, which most files can do without.
    let warnings = if fields.is_ok() && source.lines().all(is_plain) {
        Vec::new()
    } else {
        warnings(&source, keys)?
    };
    Ok(Document {
        fields: fields?.unwrap_or_default(),
        body,
        warnings,
    })
}

/// Each key of a file's front matter with its line, in order.
pub fn keys(text: &str, known: &[&str]) -> Result<Vec<(usize, String)>, Fault> {
    match split(text, known)? {
        Some((block, _)) => keys_in(&as_yaml(text, block, known)),
        None => Ok(Vec::new()),
    }
}

/// Blank lines stand in for what precedes the block, so that errors carry the file's line numbers.
fn as_yaml(text: &str, block: std::ops::Range<usize>, keys: &[&str]) -> String {
    "\n".repeat(super::line_at(text, block.start) - 1) + &repair(&text[block], keys)
}

fn keys_in(source: &str) -> Result<Vec<(usize, String)>, Fault> {
    let found: Option<BTreeMap<String, Spanned<IgnoredAny>>> =
        yaml::parse(source).map_err(|fault| {
            Fault::new(
                fault.line,
                format!(
                    "the front matter is not `key: value` lines: {}",
                    fault.message
                ),
            )
        })?;
    let mut keys = Vec::new();
    for (key, value) in found.into_iter().flatten() {
        // A value may start on a later line than its key.
        let own_line = source
            .lines()
            .position(|line| entry(line).is_some_and(|(found, _)| found == key));
        keys.push((
            own_line.map_or(value.referenced.line() as usize, |index| index + 1),
            key,
        ));
    }
    keys.sort();
    Ok(keys)
}

fn warnings(source: &str, keys: &[&str]) -> Result<Vec<Fault>, Fault> {
    let warnings = keys_in(source)?.into_iter().filter_map(|(line, key)| {
        Some(Fault::new(
            line,
            format!("`{key}` is ignored; {}", advice(&key, keys)?),
        ))
    });
    Ok(warnings.collect())
}

/// For a key that is not read, and was probably meant to be.
fn advice(key: &str, keys: &[&str]) -> Option<String> {
    if keys.contains(&key) {
        return None;
    }
    let is_any = |names: &[&str]| {
        keys.contains(&"after") && names.iter().any(|name| yaml::same_key(name, key))
    };
    Some(match text::nearest(key, keys.iter().copied()) {
        _ if is_any(&["model"]) => "the agent's config chooses that".into(),
        _ if is_any(&["depends", "depends_on", "needs", "requires", "blocked_by"]) => {
            "did you mean `after`?".into()
        }
        _ if is_any(&["cron", "every", "repeat"]) => "did you mean `schedule`?".into(),
        nearest => format!("did you mean `{}`?", nearest?),
    })
}

/// The key and the value, if the line starts with a key that is not quoted.
pub fn entry(line: &str) -> Option<(&str, &str)> {
    let (key, value) = line
        .split_once(':')
        .filter(|_| !line.starts_with([' ', '-']))?;
    let key = key.trim_end_matches([' ', '\t']);
    let is_word = !key.is_empty()
        && key
            .chars()
            .all(|letter| letter.is_alphanumeric() || "_ -".contains(letter));
    is_word.then(|| (key, value.trim_start_matches([' ', '\t'])))
}

/// Where the YAML lies, between its two `---` lines, and the text after it.
pub fn split<'a>(
    text: &'a str,
    keys: &[&str],
) -> Result<Option<(std::ops::Range<usize>, &'a str)>, Fault> {
    let mut end = 0;
    let mut lines = text.split_inclusive('\n').zip(1..).map(|(line, number)| {
        end += line.len();
        (line.trim_end(), number, end - line.len()..end)
    });
    let Some((first, number, opening)) = lines.find(|(line, ..)| !line.is_empty()) else {
        return Ok(None);
    };
    if first.trim_start() != "---" {
        // Reading these as prose would run a task that says it is a draft.
        let key = first
            .split_once([':', '='])
            .filter(|(key, _)| keys.iter().any(|known| yaml::same_key(known, key)));
        return match (first, key) {
            ("+++", _) => Err(Fault::new(
                number,
                "front matter must be YAML between two `---` lines, not TOML",
            )),
            (_, Some((key, _))) => Err(Fault::new(
                number,
                format!("`{key}` looks like front matter; put it between two `---` lines"),
            )),
            _ => Ok(None),
        };
    }
    let (.., closing) = lines
        .find(|(line, ..)| *line == first || matches!(*line, "---" | "..."))
        .ok_or_else(|| {
            Fault::new(
                number,
                "the front matter never ends; close it with a `---` line",
            )
        })?;
    Ok(Some((opening.end..closing.start, &text[closing.end..])))
}

/// Spells known keys one way, and quotes the plain values that YAML would reject or cut short.
fn repair(block: &str, keys: &[&str]) -> String {
    static MENTION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(^\s*-\s+|^|[\[,]\s*)(@[\w.-]+)").expect("valid"));
    let quote_mentions = |text: &str| match text.contains(['"', '\'']) || !text.contains('@') {
        true => text.to_owned(),
        false => MENTION.replace_all(text, "$1\"$2\"").into_owned(),
    };
    let first = block
        .lines()
        .find(|line| !line.trim().is_empty())
        .unwrap_or_default();
    let indent = &first[..first.len() - first.trim_start().len()];

    let lines = block.lines().map(|line| {
        let line = line.strip_prefix(indent).unwrap_or(line).trim_end();
        let Some((key, value)) = entry(line) else {
            return quote_mentions(line);
        };
        let key = keys
            .iter()
            .copied()
            .find(|known| yaml::same_key(known, key))
            .unwrap_or(key);
        let uncommented = value.split(" #").next().unwrap_or_default();
        // YAML would take the `*` of a cron line for an alias.
        if key == "schedule" && value.starts_with('*') {
            return format!("{key}: '{}'", uncommented.trim_end());
        }
        let needs_quotes = if value.starts_with(['"', '\'', '|', '>']) {
            false
        } else if key == "title" {
            value.contains([':', '#'])
                || value.starts_with(|first: char| first.is_ascii_punctuation())
        } else {
            !value.starts_with(['[', '{', '#']) && uncommented.contains(": ")
        };
        match needs_quotes {
            true => format!("{key}: '{}'", value.replace('\'', "''")),
            false if key == "title" => format!("{key}: {value}"),
            false => format!("{key}: {}", quote_mentions(value)),
        }
    });
    lines.map(|line| line + "\n").collect()
}
