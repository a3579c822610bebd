//! The client's side of the conversation: a greeting, one session, and the briefing as its prompt.

use std::pin::pin;
use std::sync::Arc;

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema::{
    AgentCapabilities, CancelNotification, ContentBlock, Implementation, InitializeRequest,
    InitializeResponse, LoadSessionRequest, NewSessionRequest, NewSessionResponse, PromptRequest,
    RequestPermissionRequest, RequestPermissionResponse, ResumeSessionRequest, SessionId,
    SessionNotification, StopReason, TextContent, WriteTextFileRequest, WriteTextFileResponse,
};
use agent_client_protocol::{
    Agent, BoxFuture, Channel, Client, Error, on_receive_notification, on_receive_request,
};
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::failure::Failure;
use super::observer::Observer;
use super::session::{self, SessionRequest};
use super::{KnownProgram, TakeNotes};
use crate::base::text;

/// How often an agent is prompted again to be told of the guard's denials.
const MAX_FOLLOW_UPS: usize = 5;
const MAX_NAME_CHARS: usize = 100;

const AFTER_DENIALS: &str = "That is why those tool calls were rejected; no person has stopped \
    you. If you have asked the operator a question, stop. Otherwise finish what is left of the \
    task, and end with your whole message to the reviewer.";

pub struct Conversation {
    pub request: SessionRequest,
    pub take_notes: TakeNotes,
    pub observer: Arc<Mutex<Observer>>,
    /// Cancelled when the run must stop.
    pub cancel: CancellationToken,
}

impl Conversation {
    /// Talks to the agent until its work is done. `ended` is dropped then.
    pub fn hold(
        self,
        transport: Channel,
        ended: DropGuard,
    ) -> BoxFuture<'static, Result<(), Failure>> {
        let for_updates = self.observer.clone();
        let for_permissions = self.observer.clone();
        let cancel = self.cancel.clone();
        let program = self.request.program;
        let connection = Client
            .v1()
            .on_receive_notification(
                async move |notification: SessionNotification, _connection| {
                    for_updates.lock().update(notification.update);
                    Ok(())
                },
                on_receive_notification!(),
            )
            .on_receive_request(
                async move |request: RequestPermissionRequest, responder, _connection| {
                    let outcome = for_permissions.lock().decide(request, &cancel);
                    responder.respond(RequestPermissionResponse::new(outcome))
                },
                on_receive_request!(),
            )
            .on_receive_request(
                async move |_: WriteTextFileRequest, responder, _connection| {
                    responder.respond_with_result(answer_write(program))
                },
                on_receive_request!(),
            )
            .connect_with(transport, move |agent: ConnectionTo<Agent>| async move {
                let result = self.talk(&agent).await;
                drop(ended);
                Ok(result)
            });
        Box::pin(async move { connection.await? })
    }

    async fn talk(&self, agent: &ConnectionTo<Agent>) -> Result<(), Failure> {
        let greeting = self.greet(agent).await?;
        let session = self.open_session(agent, &greeting).await?;
        let briefing = self.request.briefing.clone();
        let mut stop_reason = self.prompt(agent, &session, briefing).await?;

        let mut explanations_left = MAX_FOLLOW_UPS;
        while matches!(stop_reason, StopReason::EndTurn | StopReason::Cancelled)
            && !self.cancel.is_cancelled()
        {
            let mut parts = Vec::new();
            // A rejection cannot carry its reason, and many agents end their turn at one.
            let denials = self.observer.lock().take_denials();
            if !denials.is_empty() && explanations_left > 0 {
                explanations_left -= 1;
                parts.push(format!("{}\n\n{AFTER_DENIALS}", denials.join("\n")));
            }
            parts.extend((self.take_notes)());
            if parts.is_empty() {
                break;
            }
            stop_reason = self.prompt(agent, &session, parts.join("\n\n")).await?;
        }
        match stop_reason {
            StopReason::EndTurn => Ok(()),
            other => Err(Failure::Stopped(other)),
        }
    }

    async fn greet(&self, agent: &ConnectionTo<Agent>) -> Result<InitializeResponse, Failure> {
        let request = InitializeRequest::new(ProtocolVersion::V1)
            .client_info(Implementation::new("agentlab", env!("CARGO_PKG_VERSION")));
        let limit = self.request.greeting_timeout;
        let answer = tokio::time::timeout(limit, agent.send_request(request).block_task())
            .await
            .map_err(|_| Failure::NoGreeting(limit))?;
        // The crate turns an answer with another version into an error.
        let greeting = answer.map_err(|error| match Failure::from(error) {
            Failure::Ended => Failure::EndedAtStart,
            Failure::Answered(error) => Failure::Incompatible(error),
            other => other,
        })?;
        if let Some(info) = &greeting.agent_info {
            self.note(&format!("{} {}", info.name, info.version));
        }
        Ok(greeting)
    }

    async fn open_session(
        &self,
        agent: &ConnectionTo<Agent>,
        greeting: &InitializeResponse,
    ) -> Result<SessionId, Failure> {
        let capabilities = &greeting.agent_capabilities;
        let request = self.request.new_session(&capabilities.mcp_capabilities);
        let opened = match &self.request.earlier_session {
            Some(id) => {
                self.reopen_session(agent, capabilities, id, request)
                    .await?
            }
            None => agent.send_request(request).block_task().await?,
        };
        if capabilities.load_session || capabilities.session_capabilities.resume.is_some() {
            self.observer
                .lock()
                .recorder
                .set_session(&opened.session_id.to_string());
        }
        if let Some(model) = &self.request.model {
            match session::choose_model(&opened, model)? {
                Some(request) => {
                    agent.send_request(request).block_task().await?;
                    self.note(&format!("model {model}"));
                }
                None => self.note("it offers no choice of model, so only AGENTLAB_MODEL names one"),
            }
        }
        Ok(opened.session_id)
    }

    /// Opens an earlier session in the folder and with the servers that a new one would have.
    async fn reopen_session(
        &self,
        agent: &ConnectionTo<Agent>,
        capabilities: &AgentCapabilities,
        id: &str,
        new: NewSessionRequest,
    ) -> Result<NewSessionResponse, Failure> {
        let id = SessionId::new(id);
        let options = if capabilities.session_capabilities.resume.is_some() {
            let request =
                ResumeSessionRequest::new(id.clone(), new.cwd).mcp_servers(new.mcp_servers);
            agent
                .send_request(request)
                .block_task()
                .await?
                .config_options
        } else {
            // Loading replays the whole conversation, which an earlier run's log has.
            self.observer.lock().is_replaying = true;
            let request = LoadSessionRequest::new(id.clone(), new.cwd).mcp_servers(new.mcp_servers);
            let loaded = agent.send_request(request).block_task().await;
            self.observer.lock().is_replaying = false;
            loaded?.config_options
        };
        Ok(NewSessionResponse::new(id).config_options(options))
    }

    /// Waits for the end of the turn, and asks for that end if the run must stop.
    async fn prompt(
        &self,
        agent: &ConnectionTo<Agent>,
        session: &SessionId,
        words: String,
    ) -> Result<StopReason, Failure> {
        if self.cancel.is_cancelled() {
            return Ok(StopReason::Cancelled);
        }
        let prompt = vec![ContentBlock::Text(TextContent::new(words))];
        let request = PromptRequest::new(session.clone(), prompt);
        let mut turn = pin!(agent.send_request(request).block_task());
        let response = tokio::select! {
            response = &mut turn => response?,
            () = self.cancel.cancelled() => {
                agent.send_notification(CancelNotification::new(session.clone()))?;
                turn.await?
            }
        };
        self.observer.lock().flush();
        Ok(response.stop_reason)
    }

    fn note(&self, words: &str) {
        let log = self.observer.lock().recorder.log.clone();
        log.note(text::short(&log.mask.apply(words), MAX_NAME_CHARS));
    }
}

/// The client does not offer to write files. OpenCode sends it a copy of each edit all the same,
/// makes the edit itself, and prints a stack trace if the copy is refused.
fn answer_write(program: Option<KnownProgram>) -> Result<WriteTextFileResponse, Error> {
    if program == Some(KnownProgram::OpenCode) {
        Ok(WriteTextFileResponse::new())
    } else {
        Err(Error::method_not_found())
    }
}
