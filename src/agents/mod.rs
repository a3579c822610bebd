//! The agent kinds: how each is started, and how what it prints becomes one readable log.

mod claude;
mod codex;
mod command;
mod gemini;

use std::collections::BTreeMap;

use serde_json::Value;

use crate::documents::config::{Agent, Api, Kind};
use crate::documents::names::{Name, TaskId};
use crate::pipe::message::{Channel, Exit, Launch};
use crate::pipe::{RELAY_ADDRESS, TOKEN_VARIABLE, TOOLS_PATH, USER_HOME};
use crate::store::log::{self, Lines, Log};
use crate::text;

/// The program of each vendor's CLI, and the version that the tests run.
pub const TESTED: [(Kind, &str, &str); 3] = [
    (Kind::Claude, "claude", "2.1.358"),
    (Kind::Codex, "codex", "0.177.3"),
    (Kind::Gemini, "gemini", "0.72.0"),
];

/// Left to themselves, the CLIs retry a dead server for minutes.
const RETRIES: u32 = 3;
const LONGEST_SUMMARY: usize = 64 << 10;

pub struct Assignment<'a> {
    pub name: &'a Name,
    pub agent: &'a Agent,
    pub task: &'a TaskId,
    pub briefing: String,
    /// What the broker takes for a key.
    pub token: &'a str,
    /// The API that the broker speaks for this run.
    pub api: Option<Api>,
    /// It may ask questions and propose tasks.
    pub has_tools: bool,
}

pub fn launch(assignment: Assignment<'_>) -> Launch {
    let Assignment { name, agent, task, briefing, token, api, has_tools } = assignment;
    let mut launch = Launch { env: environment(name, task), stdin: briefing, ..Launch::default() };
    launch.env.insert(TOKEN_VARIABLE.into(), token.into());
    let url = format!("http://{RELAY_ADDRESS}{TOOLS_PATH}");
    let tools = has_tools.then_some(Tools { url: &url, token });
    if let Some(api) = api {
        let relay = format!("http://{RELAY_ADDRESS}");
        launch.env.extend(match api {
            Api::Anthropic => variables([("ANTHROPIC_BASE_URL", &relay), ("ANTHROPIC_API_KEY", token)]),
            Api::OpenAi => {
                variables([("OPENAI_BASE_URL", &format!("{relay}/v1")), ("OPENAI_API_KEY", token)])
            }
            Api::Gemini => variables([("GOOGLE_GEMINI_BASE_URL", &relay), ("GEMINI_API_KEY", token)]),
        });
    }
    match agent.kind {
        Kind::Claude => claude::configure(&mut launch, tools),
        Kind::Codex => codex::configure(&mut launch, tools),
        Kind::Gemini => gemini::configure(&mut launch, tools),
        Kind::Command => launch.argv = agent.argv(),
    }
    match (&agent.model, agent.kind) {
        (Some(model), Kind::Command) => drop(launch.env.insert("AGENTLAB_MODEL".into(), model.clone())),
        (Some(model), _) => launch.argv.push(format!("--model={model}")),
        (None, _) => {}
    }
    launch
}

/// What an agent and its checks both have set.
pub fn environment(agent: &Name, task: &TaskId) -> BTreeMap<String, String> {
    let cache = format!("{USER_HOME}/.cache");
    variables([
        ("AGENTLAB_TASK", task),
        ("AGENTLAB_AGENT", agent),
        ("XDG_CACHE_HOME", &cache),
        ("NO_PROXY", "127.0.0.1"),
    ])
}

/// agentlab's own MCP server.
struct Tools<'a> {
    url: &'a str,
    token: &'a str,
}

/// Reads a run's output as it comes.
pub struct Transcript {
    stdout: Lines,
    stderr: Lines,
    reader: Reader,
}

/// What a run said of itself.
pub struct Report {
    pub summary: Option<String>,
    /// Why it did not succeed. An exit code of 0 is not enough: the CLIs give it on some failures.
    pub failure: Option<String>,
}

struct Reader {
    kind: Kind,
    log: Log,
    summary: String,
    /// Text that has arrived in pieces and is not yet in the log.
    draft: String,
    /// The CLI's own verdict, once it has given one.
    result: Option<Result<(), String>>,
    last_error: Option<String>,
}

impl Transcript {
    pub fn new(kind: Kind, log: Log) -> Self {
        let reader = Reader {
            kind,
            log,
            summary: String::new(),
            draft: String::new(),
            result: None,
            last_error: None,
        };
        Self { stdout: Lines::default(), stderr: Lines::default(), reader }
    }

    pub fn push(&mut self, channel: Channel, chunk: &[u8]) {
        let lines = if channel == Channel::Stdout { &mut self.stdout } else { &mut self.stderr };
        lines.push(chunk, |line| self.reader.line(channel, line));
    }

    /// `exit` is `None` if the process was never seen to end.
    pub fn finish(mut self, exit: Option<Exit>) -> Report {
        self.stdout.finish(|line| self.reader.line(Channel::Stdout, line));
        self.stderr.finish(|line| self.reader.line(Channel::Stderr, line));
        self.reader.flush();
        let Reader { kind, summary, result, last_error, .. } = self.reader;
        let last_words =
            last_error.map(|error| format!(": {}", text::short(&error, 300))).unwrap_or_default();
        let failure = match (result, exit) {
            (Some(Err(cause)), _) => Some(format!("{kind} gave up: {}", text::short(&cause, 300))),
            (_, Some(Exit::Signal(signal))) => Some(format!("the agent was killed by signal {signal}")),
            (_, Some(Exit::Code(code @ 1..))) => {
                Some(format!("the agent exited with code {code}{last_words}"))
            }
            (None, _) if kind != Kind::Command => {
                Some(format!("{kind} stopped without a result{last_words}"))
            }
            _ => None,
        };
        Report { summary: Some(summary.trim().to_owned()).filter(|summary| !summary.is_empty()), failure }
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
            Ok(event) => read(self, &event),
            Err(_) => self.write(log::Kind::Output, line),
        }
    }

    fn write(&mut self, kind: log::Kind, text: &str) {
        self.flush();
        if !text.trim().is_empty() {
            self.log.write(kind, text.trim_end());
        }
    }

    fn say(&mut self, text: &str) {
        self.write(log::Kind::Message, text);
        if !text.trim().is_empty() {
            self.summary = text.into();
            if text.len() > LONGEST_SUMMARY {
                self.summary =
                    format!("{}… (the log has the rest)", &text[..text.floor_char_boundary(LONGEST_SUMMARY)]);
            }
        }
    }

    fn error(&mut self, text: &str) {
        self.write(log::Kind::Error, text);
        self.last_error = Some(text.into());
    }

    /// A tool call, by the one argument that says most about it.
    fn tool(&mut self, name: &str, arguments: &Value) {
        let telling = ["file_path", "pattern", "path", "dir_path", "url", "query", "description"];
        let call =
            match (arguments["command"].as_str(), telling.iter().find_map(|key| arguments[key].as_str())) {
                (Some(command), _) => format!("$ {command}"),
                (None, Some(argument)) => format!("{name} {argument}"),
                (None, None) => format!("{name} {}", text::short(&arguments.to_string(), 200)),
            };
        self.write(log::Kind::Tool, &call);
    }

    fn flush(&mut self) {
        if !self.draft.is_empty() {
            let draft = std::mem::take(&mut self.draft);
            self.say(&draft);
        }
    }
}

/// A field's text. The CLIs add and drop fields between versions, so a missing one is empty.
fn field<'a>(value: &'a Value, key: &str) -> &'a str {
    value[key].as_str().unwrap_or_default()
}

fn variables<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}

fn words(command_line: &str) -> Vec<String> {
    command_line.split_whitespace().map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(kind: Kind, stdout: &str) -> Report {
        let folder = tempfile::tempdir().unwrap();
        let mut transcript = Transcript::new(kind, Log::append_to(&folder.path().join("log")).unwrap());
        stdout.as_bytes().chunks(7).for_each(|chunk| transcript.push(Channel::Stdout, chunk));
        transcript.finish(Some(Exit::Code(0)))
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
            (Kind::Codex, "{\"type\":\"new\"}\nnot json\n[]", "stopped without a result"),
        ] {
            assert!(report(kind, stdout).failure.unwrap().ends_with(expected), "{stdout}");
        }
    }

    #[test]
    fn the_default_image_pins_the_tested_versions() {
        for (_, program, version) in TESTED {
            assert!(
                include_str!("../../devcontainer/Dockerfile").contains(&format!("_VERSION={version}\n")),
                "{program}"
            );
        }
    }
}
