//! What a run prints, turned into one readable log and a report.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value;

use super::{claude, codex, command, gemini};
use crate::base::text;
use crate::model::config::Kind;
use crate::model::prices::Tokens;
use crate::protocol::message::{Channel, Exit};
use crate::store::log::{self, Lines, Log};

pub(super) const MAX_SUMMARY: usize = 64 << 10;
const MAX_MODELS: usize = 20;
/// How much of the end of plain output is read once the log is full. It is more than any secret and any summary.
const TAIL: usize = 64 << 10;

/// Reads a run's output as it comes.
pub struct Transcript {
    stdout: Stream,
    stderr: Stream,
    reader: Reader,
}

struct Stream {
    channel: Channel,
    /// It holds a CLI's events, which are redacted once they are parsed.
    has_events: bool,
    lines: Lines,
    /// The end of the plain output that came after the log was full. It is not yet redacted.
    tail: Vec<u8>,
    /// Output from before the tail has been dropped.
    has_gap: bool,
}

/// What a run said of itself.
pub struct Report {
    pub summary: Option<String>,
    /// Why it did not succeed. An exit code of 0 is not enough: the CLIs give it on some failures.
    pub failure: Option<String>,
    pub claims: Claims,
}

/// What the CLI says of its provider. It matters only with a login, when the broker cannot see for itself.
#[derive(Default)]
pub struct Claims {
    pub usage: BTreeMap<String, Tokens>,
    pub refusal: Option<Refused>,
    pub billing: Billing,
    /// The latest call was paid extra usage.
    pub is_on_overage: bool,
    /// The tokens of the finished turns that the plan covered, and of those that it did not, by model.
    pub included: BTreeMap<String, Tokens>,
    pub charged: BTreeMap<String, Tokens>,
    /// The model has called a tool, so the login was good at the start.
    pub has_called_a_tool: bool,
}

impl Claims {
    /// Counts the tokens since the last turn as included or as charged.
    ///
    /// The CLI may report a change before or after the reply that brought it, so this waits for a turn's end.
    pub(super) fn end_turn(&mut self) {
        for (model, total) in &self.usage {
            let included = self.included.entry(model.clone()).or_default();
            let charged = self.charged.entry(model.clone()).or_default();
            if self.is_on_overage {
                *charged = total.without(*included);
            } else {
                *included = total.without(*charged);
            }
        }
    }

    /// The tokens of a model that the plan is not known to have covered.
    pub fn overage(&self, model: &str) -> Tokens {
        let of_model =
            |tokens: &BTreeMap<String, Tokens>| tokens.get(model).copied().unwrap_or_default();
        match self.billing {
            Billing::Unknown | Billing::Included => Tokens::default(),
            Billing::Overage => of_model(&self.usage),
            Billing::Mixed => of_model(&self.usage).without(of_model(&self.included)),
        }
    }
}

/// Whether the vendor charges for a subscription's calls, as it does past the plan's limit.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum Billing {
    #[default]
    Unknown,
    Included,
    Overage,
    /// Some calls of the run were included and some were charged.
    Mixed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refused {
    Limit(Option<Timestamp>),
    SignedOut,
}

pub(super) struct Reader {
    kind: Kind,
    log: Log,
    pub summary: String,
    /// Text that has arrived in pieces and is not yet in the log.
    pub draft: String,
    /// The CLI's own verdict, once it has given one.
    pub result: Option<Result<(), String>>,
    pub last_error: Option<String>,
    /// The id of the last reply whose tokens are in the claims.
    pub last_reply: String,
    pub claims: Claims,
}

impl Transcript {
    pub fn new(kind: Kind, log: Log) -> Self {
        let stdout = Stream::new(Channel::Stdout, kind != Kind::Command, &log);
        let stderr = Stream::new(Channel::Stderr, false, &log);
        let reader = Reader {
            kind,
            log,
            summary: String::new(),
            draft: String::new(),
            result: None,
            last_error: None,
            last_reply: String::new(),
            claims: Claims::default(),
        };
        Self {
            stdout,
            stderr,
            reader,
        }
    }

    pub fn push(&mut self, channel: Channel, chunk: &[u8]) {
        let stream = if channel == Channel::Stdout {
            &mut self.stdout
        } else {
            &mut self.stderr
        };
        stream.push(chunk, &mut self.reader);
    }

    pub fn claims(&self) -> &Claims {
        &self.reader.claims
    }

    /// `exit` is `None` if the process was never seen to end.
    pub fn finish(mut self, exit: Option<Exit>) -> Report {
        self.stdout.finish(&mut self.reader);
        self.stderr.finish(&mut self.reader);
        self.reader.flush();
        let Reader {
            kind,
            summary,
            result,
            last_error,
            mut claims,
            ..
        } = self.reader;
        if kind == Kind::Gemini && exit == Some(Exit::Code(gemini::EXIT_SIGNED_OUT)) {
            claims.refusal = Some(Refused::SignedOut);
        }
        let last_words = last_error
            .map(|error| format!(": {}", text::short(&error, 300)))
            .unwrap_or_default();
        let failure = match (result, exit) {
            (Some(Err(cause)), _) => Some(format!("{kind} gave up: {}", text::short(&cause, 300))),
            (_, Some(Exit::Signal(signal))) => {
                Some(format!("the agent was killed by signal {signal}"))
            }
            (_, Some(Exit::Code(code @ 1..))) => {
                Some(format!("the agent exited with code {code}{last_words}"))
            }
            (None, _) if kind != Kind::Command => {
                Some(format!("{kind} stopped without a result{last_words}"))
            }
            _ => None,
        };
        Report {
            summary: Some(summary.trim().to_owned()).filter(|summary| !summary.is_empty()),
            failure,
            claims,
        }
    }
}

impl Stream {
    fn new(channel: Channel, has_events: bool, log: &Log) -> Self {
        let lines = if has_events {
            Lines::default()
        } else {
            Lines::redacted(&log.mask)
        };
        Self {
            channel,
            has_events,
            lines,
            tail: Vec::new(),
            has_gap: false,
        }
    }

    fn push(&mut self, chunk: &[u8], reader: &mut Reader) {
        if self.has_events || !reader.log.is_full() {
            return self
                .lines
                .push(chunk, |line| reader.line(self.channel, line));
        }
        // Only its last words are still wanted, so a flood is not searched for secrets.
        self.tail.extend_from_slice(chunk);
        if self.tail.len() > 4 * TAIL {
            self.tail.drain(..self.tail.len() - TAIL);
            self.has_gap = true;
        }
    }

    fn finish(&mut self, reader: &mut Reader) {
        let mut tail = self.tail.as_slice();
        if self.has_gap {
            // The tail may start inside a secret, so its first half only gives the redactor its bearings.
            let (context, rest) = tail.split_at(TAIL / 2);
            let mut redactor = reader.log.mask.output_redactor();
            redactor.push(context);
            self.tail = [redactor.push(rest), redactor.finish()].concat();
            self.lines = Lines::default();
            tail = &self.tail;
        }
        self.lines
            .push(tail, |line| reader.line(self.channel, line));
        self.lines.finish(|line| reader.line(self.channel, line));
    }
}

impl Reader {
    fn line(&mut self, channel: Channel, line: &str) {
        if channel == Channel::Stderr {
            if !line.trim().is_empty() {
                self.error(line);
            }
            return;
        }
        let read = match self.kind {
            Kind::Claude => claude::read,
            Kind::Codex => codex::read,
            Kind::Gemini => gemini::read,
            Kind::Command => return command::read(self, line),
        };
        match serde_json::from_str::<Value>(line) {
            // Before anything is cut short, which could leave half a secret.
            Ok(event) => read(self, &self.log.mask.apply_to_json(event)),
            Err(_) => self.write(log::Kind::Output, line),
        }
    }

    pub fn write(&mut self, kind: log::Kind, text: &str) {
        self.flush();
        if !text.trim().is_empty() {
            self.log.write(kind, text.trim_end());
        }
    }

    pub fn say(&mut self, text: &str) {
        // A secret may have arrived in several pieces.
        let text = self.log.mask.apply(text);
        let text = text.as_str();
        self.write(log::Kind::Message, text);
        if !text.trim().is_empty() {
            self.summary = text.into();
            if text.len() > MAX_SUMMARY {
                self.summary = format!(
                    "{}… (the log has the rest)",
                    &text[..text.floor_char_boundary(MAX_SUMMARY)]
                );
            }
        }
    }

    pub fn error(&mut self, text: &str) {
        self.write(log::Kind::Error, text);
        self.last_error = Some(text.into());
    }

    /// A tool call, by the one argument that says most about it.
    pub fn tool(&mut self, name: &str, arguments: &Value) {
        let telling = [
            "file_path",
            "pattern",
            "path",
            "dir_path",
            "url",
            "query",
            "description",
        ];
        let call = match (
            arguments["command"].as_str(),
            telling.iter().find_map(|key| arguments[key].as_str()),
        ) {
            (Some(command), _) => format!("$ {command}"),
            (None, Some(argument)) => format!("{name} {argument}"),
            (None, None) => format!("{name} {}", text::short(&arguments.to_string(), 200)),
        };
        self.write(log::Kind::Tool, &call);
        self.claims.has_called_a_tool = true;
    }

    pub fn used(&mut self, model: &str, tokens: Tokens) {
        if tokens != Tokens::default() && self.claims.usage.len() < MAX_MODELS {
            self.claims.usage.insert(text::short(model, 100), tokens);
        }
    }

    pub fn flush(&mut self) {
        if !self.draft.is_empty() {
            let draft = std::mem::take(&mut self.draft);
            self.say(&draft);
        }
    }
}

/// A field's text. The CLIs add and drop fields between versions, so a missing one is empty.
pub(super) fn field<'a>(value: &'a Value, key: &str) -> &'a str {
    value[key].as_str().unwrap_or_default()
}

pub(super) fn count(value: &Value, key: &str) -> u64 {
    value[key].as_u64().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(kind: Kind, stdout: &str) -> Report {
        let folder = tempfile::tempdir().unwrap();
        let mut transcript = Transcript::new(
            kind,
            Log::append_to(&folder.path().join("log"), Default::default()).unwrap(),
        );
        stdout
            .as_bytes()
            .chunks(7)
            .for_each(|chunk| transcript.push(Channel::Stdout, chunk));
        transcript.finish(Some(Exit::Code(0)))
    }

    #[test]
    fn only_the_turns_on_overage_are_charged() {
        use serde_json::json;

        let limit = |is_charged| json!({"type": "rate_limit_event", "rate_limit_info": {"isUsingOverage": is_charged}});
        let reply = |input: u64| json!({"type": "assistant", "message": {"id": input.to_string(), "model": "m", "usage": {"input_tokens": input}}});
        let tool_result = json!({"type": "user"});
        let result = json!({"type": "result", "modelUsage": {"m": {"inputTokens": 1230}}});
        for crossing in [[limit(true), reply(200)], [reply(200), limit(true)]] {
            let mut events = vec![limit(false), reply(1000), tool_result.clone()];
            events.extend(crossing);
            events.extend([tool_result.clone(), limit(false), reply(30), result.clone()]);
            let stdout: String = events.iter().map(|event| format!("{event}\n")).collect();
            assert_eq!(report(Kind::Claude, &stdout).claims.overage("m").input, 200);
        }
    }

    #[test]
    fn a_secret_that_a_cli_sends_in_pieces_is_not_in_the_summary() {
        let piece =
            |text: &str| format!(r#"{{"type":"message","role":"assistant","content":"{text}"}}"#);
        let stdout = [piece("It is ghp_Made"), piece(&"0Up1".repeat(10))].join("\n");
        assert_eq!(
            report(Kind::Gemini, &stdout).summary.unwrap(),
            "It is [redacted]"
        );
    }

    #[test]
    fn the_last_words_after_a_flood_are_kept_and_redacted() {
        let log = Log::append_to("/dev/null".as_ref(), Default::default()).unwrap();
        // JSON spells each of these in six bytes.
        log.write(log::Kind::Output, "\0".repeat(11 << 20));
        assert!(log.is_full());
        let mut transcript = Transcript::new(Kind::Command, log);
        for _ in 0..100 {
            transcript.push(Channel::Stdout, "flood\n".repeat(1000).as_bytes());
        }
        transcript.push(
            Channel::Stdout,
            format!("ghp_{} done", "0Up1".repeat(10)).as_bytes(),
        );
        assert!(
            transcript
                .finish(None)
                .summary
                .unwrap()
                .ends_with("flood\n[redacted] done")
        );
    }

    #[test]
    fn an_exit_code_of_zero_proves_nothing() {
        for (kind, stdout, expected) in [
            (
                Kind::Claude,
                r#"{"type":"result","subtype":"success","is_error":true,"result":"Invalid API key"}"#,
                "Invalid API key",
            ),
            (
                Kind::Codex,
                r#"{"type":"turn.failed","error":{"message":"Quota exceeded."}}"#,
                "Quota exceeded.",
            ),
            (
                Kind::Gemini,
                r#"{"type":"result","status":"error","error":{"message":"Overloaded."}}"#,
                "Overloaded.",
            ),
            (
                Kind::Codex,
                "{\"type\":\"new\"}\nnot json\n[]",
                "stopped without a result",
            ),
        ] {
            assert!(
                report(kind, stdout).failure.unwrap().ends_with(expected),
                "{stdout}"
            );
        }
    }
}
