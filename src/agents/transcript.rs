//! What a run prints, turned into one readable log and a report.

use std::collections::BTreeMap;

use serde_json::Value;

use super::claims::{Claims, Refused};
use super::recorder::Recorder;
use super::{AgentSpec, SessionClaims, spec};
use crate::base::text;
use crate::model::config::Kind;
use crate::model::prices::Tokens;
use crate::protocol::message::{Channel, Exit};
use crate::store::log::{self, Lines, Log};

/// How much of the end of plain output is read once the log is full. It is more than any secret
/// and any summary.
const TAIL: usize = 64 << 10;

/// Reads a run's output as it comes.
pub struct Transcript {
    /// `None` for a plain command.
    spec: Option<&'static AgentSpec>,
    stdout: Stream,
    stderr: Stream,
    recorder: Recorder,
}

/// What a run said of itself.
pub struct Report {
    pub summary: Option<String>,
    /// Why it did not succeed. An exit code of 0 is not enough: the CLIs give it on some failures.
    pub failure: Option<String>,
    pub claims: Claims,
    pub session: SessionClaims,
}

struct Stream {
    content: Content,
    lines: Lines,
    /// The end of the plain output that came after the log was full. It is not yet redacted.
    tail: Vec<u8>,
    /// Output from before the tail has been dropped.
    has_gap: bool,
}

/// What the lines of a stream are.
#[derive(Clone, Copy)]
enum Content {
    /// A CLI's events, which are redacted once they are parsed.
    Events(&'static AgentSpec),
    Output,
    /// Of this CLI, or of a plain command.
    Errors(Option<&'static AgentSpec>),
}

impl Transcript {
    pub fn new(kind: Kind, log: Log) -> Self {
        let spec = spec(kind);
        Self {
            spec,
            stdout: Stream::new(spec.map_or(Content::Output, Content::Events), &log),
            stderr: Stream::new(Content::Errors(spec), &log),
            recorder: Recorder::new(log),
        }
    }

    /// For a run that resumes a session, whose earlier runs used this much.
    pub fn continue_from(&mut self, usage: BTreeMap<String, Tokens>) {
        self.recorder.earlier_usage = usage;
    }

    pub fn push(&mut self, channel: Channel, chunk: &[u8]) {
        let stream = if channel == Channel::Stdout {
            &mut self.stdout
        } else {
            &mut self.stderr
        };
        stream.push(chunk, &mut self.recorder);
    }

    pub fn claims(&self) -> &Claims {
        &self.recorder.claims
    }

    /// `exit` is `None` if the process was never seen to end.
    pub fn finish(mut self, exit: Option<Exit>) -> Report {
        self.stdout.finish(&mut self.recorder);
        self.stderr.finish(&mut self.recorder);
        self.recorder.flush();
        if let Some(code) = self.spec.and_then(|spec| spec.signed_out_exit_code)
            && exit == Some(Exit::Code(code))
        {
            self.recorder.claims.refusal = Some(Refused::SignedOut);
        }
        Report {
            summary: self.recorder.final_summary(),
            failure: self.failure(exit),
            session: self.recorder.session(),
            claims: self.recorder.claims,
        }
    }

    fn failure(&self, exit: Option<Exit>) -> Option<String> {
        let result = &self.recorder.result;
        if let Some(spec) = self.spec
            && let Some(Err(cause)) = result
        {
            return Some(format!(
                "{} gave up: {}",
                spec.kind,
                text::short(cause, 300)
            ));
        }
        let last_error = match &self.recorder.last_error {
            Some(error) => format!(": {}", text::short(error, 300)),
            None => String::new(),
        };
        if let Some(Exit::Signal(signal)) = exit {
            return Some(format!("the agent was killed by signal {signal}"));
        }
        if let Some(Exit::Code(code @ 1..)) = exit {
            return Some(format!("the agent exited with code {code}{last_error}"));
        }
        if let Some(spec) = self.spec
            && result.is_none()
        {
            return Some(format!(
                "{} stopped without a result{last_error}",
                spec.kind
            ));
        }
        None
    }
}

impl Stream {
    fn new(content: Content, log: &Log) -> Self {
        let lines = match content {
            Content::Events(_) => Lines::default(),
            Content::Output | Content::Errors(_) => Lines::redacted(&log.mask),
        };
        Self {
            content,
            lines,
            tail: Vec::new(),
            has_gap: false,
        }
    }

    fn push(&mut self, chunk: &[u8], recorder: &mut Recorder) {
        if matches!(self.content, Content::Events(_)) || !recorder.log.is_full() {
            self.lines
                .push(chunk, |line| self.content.record(line, recorder));
            return;
        }
        // Only the end is still wanted, so a flood is not searched for secrets.
        self.tail.extend_from_slice(chunk);
        if self.tail.len() > 4 * TAIL {
            self.tail.drain(..self.tail.len() - TAIL);
            self.has_gap = true;
        }
    }

    fn finish(&mut self, recorder: &mut Recorder) {
        if self.has_gap {
            // The tail may start inside a secret. So its start is only context for the redactor,
            // and is not passed on.
            let (context, rest) = self.tail.split_at(TAIL / 2);
            let mut redactor = recorder.log.mask.output_redactor();
            redactor.push(context);
            self.tail = [redactor.push(rest), redactor.finish()].concat();
            self.lines = Lines::default();
        }
        self.lines
            .push(&self.tail, |line| self.content.record(line, recorder));
        self.lines
            .finish(|line| self.content.record(line, recorder));
    }
}

impl Content {
    fn record(self, line: &str, recorder: &mut Recorder) {
        match self {
            Self::Events(spec) => match serde_json::from_str::<Value>(line) {
                Ok(event) => {
                    // This comes before anything is cut short, which could leave half a secret.
                    let event = recorder.log.mask.apply_to_json(event);
                    spec.decoder.decode(&event, recorder);
                }
                Err(_) => recorder.write(log::Kind::Output, line),
            },
            Self::Output => recorder.plain_line(line),
            Self::Errors(_) if line.trim().is_empty() => {}
            Self::Errors(spec) => {
                recorder.error(line);
                if let Some(spec) = spec {
                    spec.decoder.decode_error(line, recorder);
                }
            }
        }
    }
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
        for chunk in stdout.as_bytes().chunks(7) {
            transcript.push(Channel::Stdout, chunk);
        }
        transcript.finish(Some(Exit::Code(0)))
    }

    #[test]
    fn only_the_turns_on_overage_are_charged() {
        use serde_json::json;

        let limit = |is_charged| {
            let info = json!({"isUsingOverage": is_charged});
            json!({"type": "rate_limit_event", "rate_limit_info": info})
        };
        let reply = |input: u64| {
            let usage = json!({"input_tokens": input});
            let message = json!({"id": input.to_string(), "model": "m", "usage": usage});
            json!({"type": "assistant", "message": message})
        };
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
                r#"{"type":"result","subtype":"success","is_error":true,"result":"Bad key"}"#,
                "Bad key",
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
