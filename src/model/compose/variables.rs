//! Compose's `${NAME:-default}`, and the env files that give such names their values.

use std::collections::BTreeMap;

use crate::model::Fault;

pub type Variables = BTreeMap<String, String>;

const MAX_NESTING: usize = 20;
/// Each line of an env file could otherwise double the length of the one before it.
const MAX_LENGTH: usize = 128 << 10;

/// Replaces each variable in `text`. One that has neither a value nor a default becomes empty.
pub fn interpolate(text: &str, variables: &Variables) -> Result<String, String> {
    expand(text, variables, 0, &mut Vec::new())
}

/// The variables in `text` that become empty for lack of a value.
pub fn unset_names(text: &str, variables: &Variables) -> Vec<String> {
    let mut unset = Vec::new();
    // Whoever reads the value reports a fault in it.
    let _ = expand(text, variables, 0, &mut unset);
    unset
}

/// Adds to `unset` each variable that has neither a value nor a default.
fn expand(
    text: &str,
    variables: &Variables,
    depth: usize,
    unset: &mut Vec<String>,
) -> Result<String, String> {
    if depth > MAX_NESTING {
        return Err(format!("variables are nested over {MAX_NESTING} deep"));
    }
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$') {
        expanded.push_str(before);
        if let Some(inside) = after.strip_prefix('{') {
            let end = closing_brace(inside).ok_or("a `${` has no `}`; write `$$` for a `$`")?;
            expanded.push_str(&expand_braces(&inside[..end], variables, depth, unset)?);
            rest = &inside[end + 1..];
        } else if let (name, after_name) = split_name(after)
            && !name.is_empty()
        {
            expanded.push_str(&expand_braces(name, variables, depth, unset)?);
            rest = after_name;
        } else {
            expanded.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
        if expanded.len() > MAX_LENGTH {
            return Err(format!("this value is over {} KiB", MAX_LENGTH >> 10));
        }
    }
    Ok(expanded + rest)
}

/// `expression` is what stands between `${` and `}`.
fn expand_braces(
    expression: &str,
    variables: &Variables,
    depth: usize,
    unset: &mut Vec<String>,
) -> Result<String, String> {
    let invalid = || format!("`${{{expression}}}` is not a variable; write `$$` for a `$`");
    let (name, mut operation) = split_name(expression);
    if name.is_empty() {
        return Err(invalid());
    }
    let mut value = variables.get(name).cloned();
    if operation.is_empty() {
        if value.is_none() {
            unset.push(name.into());
        }
        return Ok(value.unwrap_or_default());
    }
    // After a colon, an empty value counts as none.
    if let Some(after_colon) = operation.strip_prefix(':') {
        operation = after_colon;
        value.take_if(|value| value.is_empty());
    }
    let (operator, argument) = operation.split_at_checked(1).ok_or_else(invalid)?;
    match (operator, value) {
        ("-" | "?", Some(value)) => Ok(value),
        ("-", None) | ("+", Some(_)) => expand(argument, variables, depth + 1, unset),
        ("+", None) => Ok(String::new()),
        ("?", None) => Err(format!(
            "`{name}` has no value, since the host's environment is never used; \
             write `${{{name}:-default}}`, or commit a `.env` beside the first Compose file"
        )),
        _ => Err(invalid()),
    }
}

/// Splits off the variable's name at the start of `text`, which is empty if there is none.
fn split_name(text: &str) -> (&str, &str) {
    if text.starts_with(|first: char| first.is_ascii_digit()) {
        return ("", text);
    }
    let end = text.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    text.split_at(end.unwrap_or(text.len()))
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut open = 0;
    for (offset, letter) in text.char_indices() {
        match letter {
            '{' => open += 1,
            '}' if open == 0 => return Some(offset),
            '}' => open -= 1,
            _ => {}
        }
    }
    None
}

/// Reads `NAME=value` lines. A value may use those before it, and the `known` variables.
pub fn parse_env_file(text: &str, known: &Variables) -> Result<Variables, Fault> {
    let mut visible = known.clone();
    let mut found = Variables::new();
    let mut lines = (1..).zip(text.lines());
    while let Some((number, line)) = lines.next() {
        let line = line.trim_start();
        if line.starts_with('#') {
            continue;
        }
        // A name on its own asks for the host's value.
        let Some((name, value)) = line.trim_start_matches("export ").split_once(['=', ':']) else {
            continue;
        };
        let further_lines = lines.by_ref().map(|(_, line)| line);
        let value = read_value(value.trim_start(), further_lines, &visible)
            .map_err(|message| Fault::new(number, message))?;
        visible.insert(name.trim().into(), value.clone());
        found.insert(name.trim().into(), value);
    }
    Ok(found)
}

/// A value in quotes takes further lines until its quotes close.
fn read_value<'a>(
    start: &'a str,
    further_lines: impl Iterator<Item = &'a str>,
    variables: &Variables,
) -> Result<String, String> {
    let Some(quote @ ('"' | '\'')) = start.chars().next() else {
        let without_comment = start.split(" #").next().unwrap_or_default();
        return interpolate(without_comment.trim_end(), variables);
    };
    let mut value = String::new();
    for line in std::iter::once(&start[1..]).chain(further_lines) {
        if !append_quoted(line, quote, &mut value) {
            value.push('\n');
        } else if quote == '"' {
            return interpolate(&value, variables);
        } else {
            return Ok(value);
        }
    }
    Err(format!("this value has no closing {quote}"))
}

/// Appends what stands before the closing quote, and returns whether the line has that quote.
fn append_quoted(line: &str, quote: char, value: &mut String) -> bool {
    let mut letters = line.chars();
    while let Some(letter) = letters.next() {
        if letter == quote {
            return true;
        }
        if letter != '\\' {
            value.push(letter);
            continue;
        }
        match (quote, letters.next()) {
            (_, Some(escaped)) if escaped == quote => value.push(quote),
            ('"', Some('n')) => value.push('\n'),
            ('"', Some('r')) => value.push('\r'),
            ('"', Some('t')) => value.push('\t'),
            ('"', Some('\\')) => value.push('\\'),
            ('"', Some('$')) => value.push_str("$$"),
            (_, other) => {
                value.push('\\');
                value.extend(other);
            }
        }
    }
    false
}
