//! SARIF 2.1.0, which forges show as code scanning results.

use std::collections::BTreeSet;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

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
    let result = |Item {
                      rule,
                      is_error,
                      message,
                      subject,
                      file,
                      line,
                  }: &Item<'_>| {
        let mut location = json!({"logicalLocations": [{"name": subject}]});
        if let Some(file) = file {
            let uri = file
                .split('/')
                .map(|part| utf8_percent_encode(part, RESERVED).to_string())
                .collect::<Vec<_>>()
                .join("/");
            location["physicalLocation"] = json!({"artifactLocation": {"uri": uri}, "region": {"startLine": line.unwrap_or(1)}});
        }
        // In a message, braces are placeholders and brackets make links.
        let text = message
            .replace('{', "{{")
            .replace('}', "}}")
            .replace("](", "\\](");
        json!({"ruleId": rule, "level": if *is_error { "error" } else { "warning" }, "message": {"text": text}, "locations": [location]})
    };
    let rules: Vec<Value> = items
        .iter()
        .map(|item| item.rule)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .map(|rule| json!({"id": rule}))
        .collect();
    let driver = json!({"name": "agentlab", "version": env!("CARGO_PKG_VERSION"), "rules": rules});
    let results: Vec<Value> = items.iter().map(result).collect();
    json!({"version": "2.1.0", "runs": [{"tool": {"driver": driver}, "results": results, "properties": properties}]})
}
