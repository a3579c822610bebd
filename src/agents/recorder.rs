//! Takes what a decoder finds in a run's output, writes the log, and keeps what the report needs.

use std::collections::BTreeMap;

use serde_json::Value;

use super::SessionClaims;
use super::claims::Claims;
use crate::base::text;
use crate::model::prices::Tokens;
use crate::store::log::{Kind, Log};

/// How much of a CLI's last message is its summary.
const MAX_SUMMARY: usize = 64 << 10;
/// How much of the end of a command's output is its summary.
const MAX_PLAIN_SUMMARY: usize = 2 << 10;
const MAX_SESSION_ID: usize = 200;
const MAX_MODELS: usize = 20;

/// The arguments that say most about a tool call, best first.
const MAIN_ARGUMENTS: [&str; 8] = [
    "file_path",
    "filePath",
    "pattern",
    "path",
    "dir_path",
    "url",
    "query",
    "description",
];

pub struct Recorder {
    pub log: Log,
    summary: String,
    /// A message that is arriving in pieces, and is not yet in the log.
    partial_message: String,
    /// The CLI's own verdict, once it has given one.
    pub result: Option<Result<(), String>>,
    pub last_error: Option<String>,
    /// The last reply whose tokens are in the claims.
    pub last_reply_id: String,
    pub claims: Claims,
    session_id: Option<String>,
    /// What earlier runs of the same session used, by model.
    pub earlier_usage: BTreeMap<String, Tokens>,
}

impl Recorder {
    pub fn new(log: Log) -> Self {
        Self {
            log,
            summary: String::new(),
            partial_message: String::new(),
            result: None,
            last_error: None,
            last_reply_id: String::new(),
            claims: Claims::default(),
            session_id: None,
            earlier_usage: BTreeMap::new(),
        }
    }

    pub fn write(&mut self, kind: Kind, text: &str) {
        self.flush();
        if !text.trim().is_empty() {
            self.log.write(kind, text.trim_end());
        }
    }

    /// A line from a program that prints no events. Its last lines are its summary.
    pub fn plain_line(&mut self, line: &str) {
        self.write(Kind::Output, line);
        let summary = &mut self.summary;
        summary.push_str(line);
        summary.push('\n');
        if summary.len() > MAX_PLAIN_SUMMARY {
            let mut start = summary.ceil_char_boundary(summary.len() - MAX_PLAIN_SUMMARY);
            if let Some(end_of_line) = summary[start..].trim_end().find('\n') {
                start += end_of_line + 1;
            }
            summary.drain(..start);
        }
    }

    /// A whole message from the model. The last one is the run's summary.
    pub fn message(&mut self, text: &str) {
        // Each event is redacted already, but a secret may have arrived in several pieces.
        let text = self.log.mask.apply(text);
        self.write(Kind::Message, &text);
        if text.trim().is_empty() {
            return;
        }
        self.summary = if text.len() > MAX_SUMMARY {
            let start = &text[..text.floor_char_boundary(MAX_SUMMARY)];
            format!("{start}… (the log has the rest)")
        } else {
            text
        };
    }

    pub fn message_piece(&mut self, text: &str) {
        self.partial_message.push_str(text);
        if self.partial_message.len() > MAX_SUMMARY {
            self.flush();
        }
    }

    /// Ends the message that has been arriving in pieces, if there is one.
    pub fn flush(&mut self) {
        if !self.partial_message.is_empty() {
            let text = std::mem::take(&mut self.partial_message);
            self.message(&text);
        }
    }

    /// `None` if the run has said nothing.
    pub fn final_summary(&self) -> Option<String> {
        let summary = self.summary.trim();
        if summary.is_empty() {
            None
        } else {
            Some(summary.to_owned())
        }
    }

    pub fn error(&mut self, text: &str) {
        self.write(Kind::Error, text);
        self.last_error = Some(text.into());
    }

    pub fn tool_call(&mut self, name: &str, arguments: &Value) {
        let line = match arguments["command"].as_str() {
            Some(command) => format!("$ {command}"),
            None => format!("{name} {}", summary_of_arguments(arguments)),
        };
        self.write(Kind::Tool, &line);
        self.claims.has_called_a_tool = true;
    }

    /// The id goes on a later command line, so one that could be taken for an option is ignored.
    pub fn set_session(&mut self, id: &str) {
        let is_plain = id.len() <= MAX_SESSION_ID
            && id.starts_with(|first: char| first.is_ascii_alphanumeric())
            && id.chars().all(|letter| letter.is_ascii_graphic());
        if is_plain {
            self.session_id = Some(id.into());
        }
    }

    pub fn session(&self) -> SessionClaims {
        let mut usage = self.earlier_usage.clone();
        for (model, tokens) in &self.claims.usage {
            *usage.entry(model.clone()).or_default() += *tokens;
        }
        SessionClaims {
            id: self.session_id.clone(),
            usage,
        }
    }

    /// As [`Self::set_usage`], for a total that has the session's earlier runs in it too.
    pub fn set_usage_of_session(&mut self, model: &str, total: Tokens) {
        let earlier = self.earlier_usage.get(model).copied().unwrap_or_default();
        self.set_usage(model, total.without(earlier));
    }

    /// Replaces the run's total for a model.
    pub fn set_usage(&mut self, model: &str, tokens: Tokens) {
        if tokens != Tokens::default() && self.claims.usage.len() < MAX_MODELS {
            self.claims.usage.insert(text::short(model, 100), tokens);
        }
    }
}

/// What the log shows of a tool call's arguments.
pub fn summary_of_arguments(arguments: &Value) -> String {
    let main_argument = MAIN_ARGUMENTS
        .iter()
        .find_map(|key| arguments[key].as_str());
    match main_argument {
        Some(argument) => argument.into(),
        None => text::short(&arguments.to_string(), 200),
    }
}
