//! The YAML block that may open a Markdown file, as people and their tools really write it.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_saphyr::Spanned;

use super::{Fault, line_at, yaml};
use crate::base::text;

pub struct Document<'a, T> {
    pub fields: T,
    pub body: &'a str,
    /// Keys that were ignored although they look like slips for known ones.
    pub warnings: Vec<Fault>,
}

/// A top-level key of the front matter.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub line: usize,
    pub name: String,
}

/// Where a file's front matter and its body are, as ranges of bytes.
struct Block {
    /// Between the two `---` lines.
    yaml: Range<usize>,
    body_start: usize,
}

/// `known` lists the keys that `T` reads, so that other spellings of them are accepted.
pub fn parse<'a, T: DeserializeOwned + Default>(
    text: &'a str,
    known: &[&str],
) -> Result<Document<'a, T>, Fault> {
    let Some(block) = find_block(text, known)? else {
        return Ok(Document {
            fields: T::default(),
            body: text,
            warnings: Vec::new(),
        });
    };
    let source = to_yaml(text, &block, known);
    let fields = yaml::parse::<Option<T>>(&source);
    // Listing the keys takes a second parse, which most files can do without.
    let mut warnings = Vec::new();
    if fields.is_err() || source.lines().any(|line| may_need_warning(line, known)) {
        warnings = ignored_key_warnings(&source, known)?;
    }
    Ok(Document {
        fields: fields?.unwrap_or_default(),
        body: &text[block.body_start..],
        warnings,
    })
}

/// The keys of a file's front matter, in order.
pub fn keys(text: &str, known: &[&str]) -> Result<Vec<Key>, Fault> {
    match find_block(text, known)? {
        Some(block) => keys_in(&to_yaml(text, &block, known)),
        None => Ok(Vec::new()),
    }
}

/// The text with one key set, and every other line as it was.
///
/// This works by lines and not through a YAML editor, because front matter is often not valid
/// YAML until [`to_yaml`] has repaired it.
pub fn with_field(text: &str, known: &[&str], key: &str, value: &str) -> Result<String, Fault> {
    let Some(block) = find_block(text, known)? else {
        return Ok(format!("---\n{key}: {value}\n---\n\n{text}"));
    };
    let old_yaml = &text[block.yaml.clone()];
    let indent = first_indent(old_yaml);
    let sets_key = |line: &str| {
        let entry = line.strip_prefix(indent).and_then(split_entry);
        entry.is_some_and(|(found, _)| yaml::same_key(found, key))
    };
    let new_line = format!("{indent}{key}: {value}\n");
    let mut lines: Vec<&str> = old_yaml.split_inclusive('\n').collect();
    match lines.iter().position(|line| sets_key(line)) {
        Some(index) => {
            let end = index + 1 + continuation_lines(&lines[index + 1..], indent);
            lines.splice(index..end, [new_line.as_str()]);
        }
        None => lines.push(&new_line),
    }
    let before = &text[..block.yaml.start];
    let after = &text[block.yaml.end..];
    Ok([before, &lines.concat(), after].concat())
}

/// How many of `lines` go on with the value of the key just before them.
fn continuation_lines(lines: &[&str], indent: &str) -> usize {
    let mut count = 0;
    for (index, line) in lines.iter().enumerate() {
        let content = line.trim();
        if content.is_empty() || content.starts_with('#') {
            continue;
        }
        let rest = line.strip_prefix(indent).unwrap_or_default();
        if !rest.starts_with(' ') && !rest.starts_with("- ") {
            break;
        }
        count = index + 1;
    }
    count
}

fn find_block(text: &str, known: &[&str]) -> Result<Option<Block>, Fault> {
    let mut lines = text.split_inclusive('\n');
    let mut offset = 0;
    let mut number = 0;
    let first = loop {
        let Some(line) = lines.next() else {
            return Ok(None);
        };
        offset += line.len();
        number += 1;
        if !line.trim_end().is_empty() {
            break line.trim_end();
        }
    };
    if first.trim_start() != "---" {
        refuse_unfenced(first, known).map_err(|message| Fault::new(number, message))?;
        return Ok(None);
    }

    let start = offset;
    for line in lines {
        let content = line.trim_end();
        if content == first || matches!(content, "---" | "...") {
            return Ok(Some(Block {
                yaml: start..offset,
                body_start: offset + line.len(),
            }));
        }
        offset += line.len();
    }
    Err(Fault::new(
        number,
        "the front matter never ends; close it with a `---` line",
    ))
}

/// Refuses a first line that was meant as front matter. Reading it as prose could run a task that
/// says it is a draft.
fn refuse_unfenced(first_line: &str, known: &[&str]) -> Result<(), String> {
    if first_line == "+++" {
        return Err("front matter must be YAML between two `---` lines, not TOML".into());
    }
    if let Some((key, _)) = first_line.split_once([':', '='])
        && known_spelling(key, known).is_some()
    {
        return Err(format!(
            "`{key}` looks like front matter; put it between two `---` lines"
        ));
    }
    Ok(())
}

/// The block as valid YAML: known keys are spelt one way, and the plain values that YAML would
/// reject or cut short are quoted.
fn to_yaml(text: &str, block: &Block, known: &[&str]) -> String {
    let written = &text[block.yaml.clone()];
    let mut source = String::with_capacity(block.body_start + 16);
    // Blank lines stand in for what precedes the block, so that errors carry the file's own lines.
    for _ in 1..line_at(text, block.yaml.start) {
        source.push('\n');
    }
    let indent = first_indent(written);
    for line in written.lines() {
        let line = line.strip_prefix(indent).unwrap_or(line).trim_end();
        match split_entry(line) {
            Some((key, value)) => {
                let key = known_spelling(key, known).unwrap_or(key);
                source.push_str(key);
                source.push_str(": ");
                source.push_str(&repair_value(key, value));
            }
            None => source.push_str(&quote_mentions(line)),
        }
        source.push('\n');
    }
    source
}

fn repair_value<'a>(key: &str, value: &'a str) -> Cow<'a, str> {
    // YAML would take the `*` of a cron line for an alias.
    if key == "schedule" && value.starts_with('*') {
        return format!("'{}'", without_comment(value).trim_end()).into();
    }
    if needs_quotes(key, value) {
        return format!("'{}'", value.replace('\'', "''")).into();
    }
    if key == "title" {
        return value.into();
    }
    quote_mentions(value)
}

fn needs_quotes(key: &str, value: &str) -> bool {
    if value.starts_with(['"', '\'', '|', '>']) {
        return false;
    }
    if key == "title" {
        return value.contains([':', '#'])
            || value.starts_with(|first: char| first.is_ascii_punctuation());
    }
    !value.starts_with(['[', '{', '#'])
        && value.contains(':')
        && without_comment(value).contains(": ")
}

fn without_comment(value: &str) -> &str {
    value.split_once(" #").map_or(value, |(before, _)| before)
}

/// YAML reserves `@`, with which people and Backlog.md write assignees.
fn quote_mentions(text: &str) -> Cow<'_, str> {
    static MENTION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(^\s*-\s+|^|[\[,]\s*)(@[\w.-]+)").expect("valid"));
    if !text.contains('@') || text.contains(['"', '\'']) {
        return text.into();
    }
    MENTION.replace_all(text, "$1\"$2\"")
}

/// The indentation of the first line that is not blank.
fn first_indent(block: &str) -> &str {
    match block.lines().find(|line| !line.trim().is_empty()) {
        Some(line) => &line[..line.len() - line.trim_start().len()],
        None => "",
    }
}

fn known_spelling<'a>(key: &str, known: &[&'a str]) -> Option<&'a str> {
    // Most keys are spelt exactly, and comparing them exactly is much the cheaper.
    if let Some(exact) = known.iter().find(|known| **known == key) {
        return Some(exact);
    }
    known
        .iter()
        .copied()
        .find(|known| yaml::same_key(known, key))
}

/// The key and the value, if the line starts with a key that is not quoted.
fn split_entry(line: &str) -> Option<(&str, &str)> {
    if line.starts_with([' ', '-']) {
        return None;
    }
    let (key, value) = line.split_once(':')?;
    let key = key.trim_end_matches([' ', '\t']);
    let is_key_character =
        |letter: char| letter.is_alphanumeric() || matches!(letter, '_' | ' ' | '-');
    if key.is_empty() || !key.chars().all(is_key_character) {
        return None;
    }
    Some((key, value.trim_start_matches([' ', '\t'])))
}

fn may_need_warning(line: &str, known: &[&str]) -> bool {
    if line.is_empty() || line.starts_with([' ', '-']) {
        return false;
    }
    match split_entry(line) {
        Some((key, _)) => advice(key, known).is_some(),
        None => true,
    }
}

fn keys_in(source: &str) -> Result<Vec<Key>, Fault> {
    let entries: Option<BTreeMap<String, Spanned<IgnoredAny>>> =
        yaml::parse(source).map_err(|Fault { line, message }| {
            let message = format!("the front matter is not `key: value` lines: {message}");
            Fault::new(line, message)
        })?;
    // The parser tells where a value starts, which may be on a later line than its key.
    let mut key_lines = HashMap::new();
    for (index, line) in source.lines().enumerate() {
        if let Some((key, _)) = split_entry(line) {
            key_lines.entry(key).or_insert(index + 1);
        }
    }
    let mut keys = Vec::new();
    for (name, value) in entries.unwrap_or_default() {
        let value_line = value.referenced.line() as usize;
        let line = key_lines.get(name.as_str()).copied().unwrap_or(value_line);
        keys.push(Key { line, name });
    }
    keys.sort();
    Ok(keys)
}

fn ignored_key_warnings(source: &str, known: &[&str]) -> Result<Vec<Fault>, Fault> {
    let mut warnings = Vec::new();
    for Key { line, name } in keys_in(source)? {
        if let Some(advice) = advice(&name, known) {
            warnings.push(Fault::new(line, format!("`{name}` is ignored; {advice}")));
        }
    }
    Ok(warnings)
}

/// What to say about a key that is not read, if it was probably meant to be.
fn advice(key: &str, known: &[&str]) -> Option<String> {
    if known.contains(&key) {
        return None;
    }
    let is_task = known.contains(&"after");
    if is_task {
        let is_one_of = |names: &[&str]| names.iter().any(|name| yaml::same_key(name, key));
        if is_one_of(&["model"]) {
            return Some("the agent's config chooses that".into());
        }
        if is_one_of(&["depends", "depends_on", "needs", "requires", "blocked_by"]) {
            return Some("did you mean `after`?".into());
        }
        if is_one_of(&["cron", "every", "repeat"]) {
            return Some("did you mean `schedule`?".into());
        }
    }
    // A slip is at most three edits, so a key that is much longer or shorter cannot be the one.
    let length = key.chars().count();
    let may_be_meant = |known: &&str| !key.is_ascii() || known.len().abs_diff(length) <= 3;
    let nearest = text::nearest(key, known.iter().copied().filter(may_be_meant))?;
    Some(format!("did you mean `{nearest}`?"))
}
