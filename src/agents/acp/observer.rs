//! Writes an agent's updates to the log, and answers its requests for permission.

use agent_client_protocol::v1::schema::{
    ContentBlock, PermissionOption, PermissionOptionKind, Plan, PlanEntryStatus,
    RequestPermissionOutcome, RequestPermissionRequest, SelectedPermissionOutcome, SessionUpdate,
};
use tokio_util::sync::CancellationToken;

use super::Guard;
use super::tool_calls::ToolCalls;
use crate::agents::recorder::Recorder;
use crate::base::text;
use crate::store::log::{Kind, Log};

/// How many denials are explained at once. The log has them all.
const MAX_DENIALS: usize = 20;
const MAX_DENIAL_CHARS: usize = 1000;
/// A longer thought is logged in pieces.
const MAX_THOUGHT_BYTES: usize = 64 << 10;

/// "Always" comes last, since the guard would not be asked about the calls that it covers.
const ALLOW: &[PermissionOptionKind] = &[
    PermissionOptionKind::AllowOnce,
    PermissionOptionKind::AllowAlways,
];
/// "Always" is left out, since it may take a whole tool from the agent.
const REJECT: &[PermissionOptionKind] = &[PermissionOptionKind::RejectOnce];

pub struct Observer {
    pub recorder: Recorder,
    /// The last line of standard output that was not a message.
    pub last_stray_line: Option<String>,
    /// The agent is repeating an earlier run's updates.
    pub is_replaying: bool,
    guard: Guard,
    tool_calls: ToolCalls,
    /// The guard's reasons that the model has not yet been told.
    denials: Vec<String>,
    /// A thought that is arriving in pieces, and is not yet in the log.
    partial_thought: String,
}

impl Observer {
    pub fn new(log: Log, guard: Guard) -> Self {
        Self {
            recorder: Recorder::new(log),
            last_stray_line: None,
            is_replaying: false,
            guard,
            tool_calls: ToolCalls::default(),
            denials: Vec::new(),
            partial_thought: String::new(),
        }
    }

    pub fn update(&mut self, update: SessionUpdate) {
        if self.is_replaying {
            return;
        }
        match update {
            SessionUpdate::AgentMessageChunk(chunk) => {
                self.flush_thought();
                self.recorder.message_piece(text_of(&chunk.content));
            }
            SessionUpdate::AgentThoughtChunk(chunk) => self.thought_piece(text_of(&chunk.content)),
            SessionUpdate::ToolCall(call) => {
                self.flush();
                self.tool_calls.update(call.into(), &mut self.recorder);
            }
            SessionUpdate::ToolCallUpdate(update) => {
                self.flush_thought();
                self.tool_calls.update(update, &mut self.recorder);
            }
            SessionUpdate::Plan(plan) => {
                self.flush_thought();
                self.recorder.write(Kind::Thought, &checklist(&plan));
            }
            // The broker counts usage, and the rest is for an editor's controls.
            _ => {}
        }
    }

    /// Allows whatever the guard does, unless the run is being cancelled.
    pub fn decide(
        &mut self,
        request: RequestPermissionRequest,
        cancel: &CancellationToken,
    ) -> RequestPermissionOutcome {
        if cancel.is_cancelled() {
            return RequestPermissionOutcome::Cancelled;
        }
        self.flush_thought();
        let tool_use = self.tool_calls.asked(request.tool_call, &mut self.recorder);
        let Err(reason) = (self.guard)(&tool_use) else {
            return select(&request.options, ALLOW);
        };
        let reason = text::short(&reason, MAX_DENIAL_CHARS);
        if self.denials.len() < MAX_DENIALS && !self.denials.contains(&reason) {
            self.denials.push(reason);
        }
        select(&request.options, REJECT)
    }

    pub fn take_denials(&mut self) -> Vec<String> {
        std::mem::take(&mut self.denials)
    }

    pub fn stray_line(&mut self, line: &str) {
        if !line.trim().is_empty() {
            self.recorder.write(Kind::Output, line);
            self.last_stray_line = Some(line.into());
        }
    }

    /// Ends the thought or the message that has been arriving in pieces.
    pub fn flush(&mut self) {
        self.flush_thought();
        self.recorder.flush();
    }

    fn thought_piece(&mut self, piece: &str) {
        self.partial_thought.push_str(piece);
        if self.partial_thought.len() > MAX_THOUGHT_BYTES {
            self.flush_thought();
        }
    }

    fn flush_thought(&mut self) {
        if !self.partial_thought.is_empty() {
            let thought = std::mem::take(&mut self.partial_thought);
            self.recorder.write(Kind::Thought, &thought);
        }
    }
}

/// Selects the option with the first of these kinds that is offered.
fn select(
    options: &[PermissionOption],
    kinds: &[PermissionOptionKind],
) -> RequestPermissionOutcome {
    for kind in kinds {
        if let Some(option) = options.iter().find(|option| option.kind == *kind) {
            let selected = SelectedPermissionOutcome::new(option.option_id.clone());
            return RequestPermissionOutcome::Selected(selected);
        }
    }
    RequestPermissionOutcome::Cancelled
}

/// Images, sounds and resources are left out of the log.
pub fn text_of(block: &ContentBlock) -> &str {
    match block {
        ContentBlock::Text(content) => &content.text,
        _ => "",
    }
}

fn checklist(plan: &Plan) -> String {
    let mut lines = Vec::new();
    for entry in &plan.entries {
        let mark = match entry.status {
            PlanEntryStatus::Completed => 'x',
            _ => ' ',
        };
        lines.push(format!("[{mark}] {}", entry.content));
    }
    lines.join("\n")
}
