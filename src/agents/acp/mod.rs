//! Runs an agent that speaks the Agent Client Protocol, with the host as its client.
//!
//! The protocol's messages are the lines of the agent's standard input and output, which travel
//! through the workspace's pipe. The client offers neither files nor terminals, so nothing that an
//! agent asks for is done on the host.

mod client;
mod failure;
mod observer;
mod output;
mod session;
mod tool_calls;

use std::sync::Arc;
use std::time::Duration;

use agent_client_protocol::{Channel, TransportFrame};
use anyhow::Result;
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use self::client::Conversation;
use self::failure::Failure;
use self::observer::Observer;
use self::output::Output;
pub use self::session::SessionRequest;
pub use self::tool_calls::ToolUse;
use super::claims::Claims;
use super::transcript::Report;
use crate::model::config::Agent;
use crate::protocol::message::{Exit, Launch, Shortage};
use crate::runtime::Guest;
use crate::store::log::Log;

/// How long an agent has to end its turn after `session/cancel`, before its process is stopped.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(2);

/// Judges a tool call. An error is the sentence that tells the model why it is denied.
pub type Guard = Box<dyn Fn(&ToolUse) -> Result<(), String> + Send>;

/// Returns what the operator has said since it was last asked.
pub type TakeNotes = Box<dyn Fn() -> Option<String> + Send + Sync>;

/// The agents of `kind: acp` whose settings agentlab knows how to write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum KnownProgram {
    OpenCode,
    Gemini,
}

impl KnownProgram {
    pub fn of(agent: &Agent) -> Option<Self> {
        match agent.acp_program()? {
            "opencode" => Some(Self::OpenCode),
            "gemini" => Some(Self::Gemini),
            _ => None,
        }
    }
}

pub struct AcpRun {
    pub launch: Launch,
    pub session: SessionRequest,
    pub guard: Guard,
    pub take_notes: TakeNotes,
    pub log: Log,
}

pub struct AcpEnd {
    pub process: Result<(Exit, Option<Shortage>)>,
    pub report: Report,
    /// The failure has nothing to do with the task, and any other would meet it too.
    pub is_agent_unusable: bool,
}

impl AcpRun {
    /// Runs the agent until it has ended its turn, or until `stop` ends.
    pub async fn run(
        self,
        guest: &Guest,
        on_output: impl Fn(),
        stop: impl Future<Output = ()>,
    ) -> AcpEnd {
        let observer = Arc::new(Mutex::new(Observer::new(self.log.clone(), self.guard)));
        let (process_side, client_side) = Channel::duplex();
        let (mut from_client, to_client) = process_side.into_parts();
        let cancel = CancellationToken::new();
        let ended = CancellationToken::new();
        let conversation = Conversation {
            request: self.session,
            take_notes: self.take_notes,
            observer: observer.clone(),
            cancel: cancel.clone(),
        };

        let stop_process = async {
            tokio::select! {
                () = ended.cancelled() => return,
                () = stop => cancel.cancel(),
            }
            let _ = tokio::time::timeout(CANCEL_TIMEOUT, ended.cancelled()).await;
        };
        let process = async {
            // The client sees the end of its input when this is dropped.
            let mut output = Output::new(observer.clone(), &self.log, move |message| {
                let _ = to_client.unbounded_send(message);
            });
            let input = from_client.by_ref().map(as_line);
            let read = |channel, chunk: &[u8]| {
                on_output();
                output.push(channel, chunk);
            };
            let result = guest.converse(self.launch, input, read, stop_process).await;
            output.finish();
            result
        };
        let client = conversation.hold(client_side, ended.clone().drop_guard());
        let (process, result) = tokio::join!(process, client);

        let exit = process.as_ref().ok().map(|(exit, _)| *exit);
        let failure = result.err();
        let report = report(&mut observer.lock(), failure.as_ref(), exit);
        AcpEnd {
            process,
            report,
            is_agent_unusable: failure.is_some_and(|failure| failure.needs_a_person()),
        }
    }
}

fn as_line(message: TransportFrame) -> Vec<u8> {
    // The client's messages are made of JSON values, which can always be written.
    let json = message.to_json().unwrap_or_default();
    format!("{json}\n").into_bytes()
}

/// The exit explains a failure and is never one itself, since the host stops a finished agent.
fn report(observer: &mut Observer, failure: Option<&Failure>, exit: Option<Exit>) -> Report {
    observer.flush();
    Report {
        summary: observer.recorder.final_summary(),
        failure: failure.map(|failure| failure.describe(observer, exit)),
        session: observer.recorder.session(),
        claims: Claims {
            has_called_a_tool: observer.recorder.claims.has_called_a_tool,
            ..Claims::default()
        },
    }
}
