//! SARIF 2.1.0, which forges show as code scanning results.

use std::collections::BTreeSet;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

const ENCODED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~')
    .remove(b'/');

pub struct Item<'a> {
    pub rule: &'a str,
    pub is_error: bool,
    pub message: String,
    /// What it is about, which need not be in a file.
    pub subject: &'a str,
    pub file: Option<&'a str>,
    pub line: Option<usize>,
}

pub fn log(items: &[Item<'_>], properties: &Value) -> Value {
    let rules: BTreeSet<&str> = items.iter().map(|item| item.rule).collect();
    let rules: Vec<Value> = rules.iter().map(|rule| json!({"id": rule})).collect();
    let driver = json!({"name": "agentlab", "version": env!("CARGO_PKG_VERSION"), "rules": rules});
    let results: Vec<Value> = items.iter().map(result).collect();
    json!({
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "results": results, "properties": properties}],
    })
}

fn result(item: &Item<'_>) -> Value {
    let mut location = json!({"logicalLocations": [{"name": item.subject}]});
    if let Some(file) = item.file {
        location["physicalLocation"] = json!({
            "artifactLocation": {"uri": utf8_percent_encode(file, ENCODED_IN_PATH).to_string()},
            "region": {"startLine": item.line.unwrap_or(1)},
        });
    }
    // In a message, braces are placeholders and brackets make links.
    let text = item
        .message
        .replace('{', "{{")
        .replace('}', "}}")
        .replace("](", "\\](");
    json!({
        "ruleId": item.rule,
        "level": if item.is_error { "error" } else { "warning" },
        "message": {"text": text},
        "locations": [location],
    })
}
