//! Adds to the config's text, leaving its comments and its layout as they are.
//!
//! Each function reads its own result back, and returns `None` unless that holds exactly the one
//! change. So an addition to an agent never reaches another agent through a YAML anchor.

use serde_json::{Map, Value};
use yaml_edit::{Document, Mapping, YamlFile, YamlNode};

use super::yaml;

/// Adds `entry`, which is YAML for one key and its value, at the end of a top-level section.
/// A section that is missing or empty is made. A comment after the entry's last key may be lost.
pub fn add_entry(config: &str, section: &str, entry: &str) -> Option<String> {
    let mut expected: Value = yaml::parse(config).ok()?;
    let new_entries: Map<String, Value> = yaml::parse(entry).ok()?;
    let expected_section = value_mut(&mut expected, section)?;
    if expected_section.is_null() {
        *expected_section = Map::new().into();
    }
    expected_section.as_object_mut()?.extend(new_entries);

    let file: YamlFile = config.parse().ok()?;
    let root = file.document()?.as_mapping()?;
    let section = spelling(&root, section);
    let existing = root.get_mapping(&section);
    // A comment between braces would break the line.
    let entries = if existing.as_ref().is_some_and(Mapping::is_flow_style) {
        parse_document(&without_comment_lines(entry))?
    } else {
        parse_document(entry)?
    };
    let entries = entries.as_mapping()?;
    match existing {
        Some(existing) => {
            for (key, value) in &entries {
                existing.set(key, value);
            }
        }
        None => root.set(&section, entries),
    }
    checked(&file, &expected)
}

/// Adds `item`, which is YAML for one value, at the start of the list under one of an agent's keys.
pub fn add_item(config: &str, agent: &str, key: &str, item: &str) -> Option<String> {
    let mut expected: Value = yaml::parse(config).ok()?;
    let expected_agent = value_mut(value_mut(&mut expected, "agents")?, agent)?;
    let expected_list = value_mut(expected_agent, key)?;
    let mut items = vec![yaml::parse(item).ok()?];
    match expected_list.take() {
        Value::Null => {}
        Value::Array(others) => items.extend(others),
        other => items.push(other),
    }
    *expected_list = items.into();

    let file: YamlFile = config.parse().ok()?;
    let root = file.document()?.as_mapping()?;
    let agents = root.get_mapping(spelling(&root, "agents"))?;
    let settings = agents.get_mapping(spelling(&agents, agent))?;
    let key = spelling(&settings, key);
    let new_list = parse_document(&format!("[{item}]"))?.as_sequence()?;
    if let Some(list) = settings.get_sequence(&key) {
        list.insert(0, new_list.first()?);
    } else {
        // The config lets one value stand for a list of one.
        if let Some(YamlNode::Scalar(only)) = settings.get(&key)
            && !only.as_string().is_empty()
        {
            new_list.push(only);
        }
        settings.set(&key, new_list);
    }
    checked(&file, &expected)
}

fn without_comment_lines(text: &str) -> String {
    let mut lines: Vec<&str> = text.lines().collect();
    lines.retain(|line| !line.trim_start().starts_with('#'));
    lines.join("\n")
}

fn parse_document(text: &str) -> Option<Document> {
    format!("{text}\n").parse().ok()
}

/// The edited text, if it reads as `expected`.
fn checked(file: &YamlFile, expected: &Value) -> Option<String> {
    let text = file.to_string();
    let found: Value = yaml::parse(&text).ok()?;
    (found == *expected).then_some(text)
}

/// How the file spells `key`, or `key` itself if the file lacks it.
fn spelling(mapping: &Mapping, key: &str) -> String {
    let written = mapping
        .keys()
        .filter_map(|node| Some(node.as_scalar()?.as_string()));
    closest_spelling(written.collect(), key)
}

/// The value under `key`, however it is spelt. A missing key is added, with null.
fn value_mut<'a>(mapping: &'a mut Value, key: &str) -> Option<&'a mut Value> {
    let entries = mapping.as_object_mut()?;
    let key = closest_spelling(entries.keys().cloned().collect(), key);
    Some(entries.entry(key).or_insert(Value::Null))
}

/// The agents `a-b` and `ab` differ, so a match but for case comes before a looser one.
fn closest_spelling(written: Vec<String>, key: &str) -> String {
    let found = written
        .iter()
        .find(|name| name.eq_ignore_ascii_case(key))
        .or_else(|| written.iter().find(|name| yaml::same_key(name, key)));
    found.map_or(key, String::as_str).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &str = "\
# First
agents: # ours
    a:
        egress: [x] # why
        # model: m
    b: {kind: codex}
    c:
        Egress:
            - x
        services: x # one

# Next
services:
    # none: yet
shared: []
";
    const ENTRY: &str = "d:\n  url: u\n  # secret: S\n  paths: [p]";

    #[test]
    fn an_entry_is_added_and_all_else_is_kept() {
        let added = "    d:\n      url: u\n      # secret: S\n      paths: [p]\n";
        assert_eq!(
            add_entry(CONFIG, "agents", ENTRY).unwrap(),
            CONFIG.replace("# one\n", &format!("# one\n{added}"))
        );
        let added = "  d:\n    url: u\n    # secret: S\n    paths: [p]\n";
        assert_eq!(
            add_entry(CONFIG, "services", ENTRY).unwrap(),
            CONFIG.replace("services:\n", &format!("services:\n{added}"))
        );
        assert_eq!(
            add_entry(CONFIG, "mcp", ENTRY).unwrap(),
            format!("{CONFIG}mcp:\n{added}")
        );
    }

    #[test]
    fn an_item_is_added_however_its_list_is_written() {
        for (agent, key, before, after) in [
            ("a", "egress", "[x]", "[y, x]"),
            ("a", "skills", "# why\n", "# why\n        skills: [y]\n"),
            ("b", "egress", "codex}", "codex, egress: [y]}"),
            ("c", "egress", "- x", "- y\n            - x"),
            ("c", "services", "x # one", "[y, x] # one"),
        ] {
            let edited = add_item(CONFIG, agent, key, "y").unwrap();
            assert_eq!(edited, CONFIG.replace(before, after));
        }
    }

    #[test]
    fn a_section_on_one_line_stays_on_one_line() {
        let config = "agents: {a: {kind: claude}} # ours\n";
        assert_eq!(
            add_entry(config, "agents", ENTRY).unwrap(),
            "agents: {a: {kind: claude}, d: {url: u, paths: [p]}} # ours\n"
        );
    }

    #[test]
    fn a_byte_order_mark_and_windows_line_endings_are_kept() {
        let config = "\u{feff}agents:\r\n  a:\r\n    kind: claude\r\n";
        assert_eq!(
            add_item(config, "a", "egress", "y").unwrap(),
            format!("{config}    egress: [y]\r\n")
        );
    }

    #[test]
    fn a_grant_never_reaches_a_second_agent_through_an_anchor() {
        let config = "agents:\n  a: &a\n    kind: claude\n  b: *a\n";
        assert_eq!(add_item(config, "a", "egress", "y"), None);
        assert_eq!(add_item(config, "b", "egress", "y"), None);
    }

    #[test]
    fn a_grant_goes_to_the_agent_of_exactly_that_name() {
        let config = "agents:\n  ab:\n    egress: [x]\n  a-b:\n    egress: [z]\n";
        assert_eq!(
            add_item(config, "a-b", "egress", "y").unwrap(),
            config.replace("[z]", "[y, z]")
        );
    }
}
