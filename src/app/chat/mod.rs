//! A conversation in which a model proposes code, and nothing runs until a person has accepted it.
//!
//! What is accepted runs only in a sandbox. The way to production is a task or a plan, and so a
//! signature.

mod ask;
mod export;
mod history;
mod live_call;
mod output;
mod provider;
mod recovery;
mod reply;
mod repo_copy;
mod sandbox;
mod streaming;
mod wire;

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub use self::history::{Entry, History, Proposal};
pub use self::live_call::LiveCall;
use self::output::{Output, Screen};
pub use self::provider::{Model, ModelChoice};
use self::recovery::OpenTurn;
pub use self::recovery::recover_all;
pub use self::reply::{Part, Reply};
pub use self::sandbox::close_idle_sandboxes;
use crate::app::board::Trunk;
use crate::app::containers;
use crate::app::control_repo::ControlRepo;
use crate::base::clock;
use crate::base::problem::{one_line, problem, refuse};
use crate::gate::Approved;
use crate::model::names::{Name, Sha, TaskId};
use crate::model::spend::Spend;
use crate::protocol::message::Block;
use crate::runtime::WorkspaceSpec;
use crate::store::StateDir;
use crate::store::log::{Kind, Log};
use crate::store::mask::Mask;
use crate::store::secrets::Secrets;

/// The spend meter records each session as a task whose id matches this glob, done by the agent
/// `chat`. An id never has `.lock` in it, so the dot may have become a dash.
pub const ACCOUNTS: &str = "chat[.-]*";
const MAX_MESSAGE_BYTES: usize = 64 << 10;

/// One turn of a session. While it exists, nobody else can take one.
pub struct Chat {
    session: Name,
    state_dir: StateDir,
    approved: Arc<Approved>,
    trunk_name: String,
    trunk_head: Sha,
    repo_folder: PathBuf,
    git_dir: PathBuf,
    workspace_spec: WorkspaceSpec,
    spend: Arc<Mutex<Spend>>,
    secrets: Secrets,
    /// The blocks that this turn has accepted.
    accepted: Vec<Block>,
    _lock: File,
}

/// What a person does to begin a turn. A proposal is named by its id, so that a yes never goes to
/// one that the person has not seen.
pub enum Action {
    Say(String),
    Accept {
        proposal: String,
    },
    Reject {
        proposal: String,
        reason: String,
    },
    /// Asks the model again, after it could not be asked.
    Retry,
}

/// The task id under which a session's spend is recorded.
pub fn account(session: &Name) -> TaskId {
    let id = format!("chat.{session}");
    id.parse().expect("any text with a letter makes an id")
}

impl Chat {
    pub fn open(
        control: &ControlRepo,
        trunk: &Trunk,
        secrets: &Secrets,
        session: &Name,
    ) -> Result<Self> {
        let lock = control.state_dir.lock_chat(session)?;
        recovery::recover(&control.state_dir, session)?;
        Ok(Self {
            session: session.clone(),
            state_dir: control.state_dir.clone(),
            approved: trunk.approved.clone(),
            trunk_name: trunk.name.clone(),
            trunk_head: trunk.head,
            repo_folder: control.repo.folder().into(),
            git_dir: control.repo.git_dir().into(),
            workspace_spec: containers::workspace_spec(control, &trunk.approved, "", &[])?,
            spend: control.spend.clone(),
            secrets: secrets.clone(),
            accepted: Vec::new(),
            _lock: lock,
        })
    }

    /// Records a person's action. [`Self::finish_turn`] does what follows from it.
    pub fn begin_turn(&mut self, action: Action, by: &str) -> Result<()> {
        let history = self.history()?;
        let by = by.to_owned();
        let entry = match action {
            Action::Say(text) => {
                if text.trim().is_empty() {
                    refuse!("the message is empty", "describe a job");
                }
                let text = self.checked_message(&text)?;
                Entry::Said { by, text }
            }
            Action::Reject { proposal, reason } => {
                open_proposal(&history, &proposal)?;
                let reason = self.checked_message(&reason)?;
                Entry::Rejected { by, reason }
            }
            Action::Accept { proposal } => {
                let reply = open_proposal(&history, &proposal)?.reply;
                self.accepted = reply.blocks().cloned().collect();
                Entry::Accepted { by }
            }
            Action::Retry => {
                if !history.awaits_model() {
                    refuse!("the model has answered everything", "say something more");
                }
                return OpenTurn::default().save(&self.state_dir, &self.session);
            }
        };
        OpenTurn::default().save(&self.state_dir, &self.session)?;
        self.record(&entry)
    }

    /// Runs what was accepted, and asks the model whatever it has yet to answer.
    pub async fn finish_turn(
        self,
        model: &Model,
        screen: Screen,
        stop: &CancellationToken,
    ) -> Result<()> {
        if !self.accepted.is_empty() {
            let output = Output::new(self.log_of_last_entry()?, screen);
            let succeeded = match self.run_accepted(&output, stop).await {
                Ok(succeeded) => succeeded,
                Err(error) => {
                    output.write(Kind::Error, &one_line(&error));
                    false
                }
            };
            let output = output.excerpt();
            self.record(&Entry::Ran { succeeded, output })?;
        }
        let history = self.history()?;
        if history.awaits_model() && !stop.is_cancelled() {
            screen(Kind::Thought, &format!("asking {}…", model.name));
            let log = self.log_of_last_entry()?;
            let entry = match self.ask(model, &history, log, screen, stop).await {
                Ok(reply) => Entry::Replied(reply),
                Err(error) => Entry::Trouble {
                    text: one_line(&error),
                },
            };
            self.record(&entry)?;
        }
        OpenTurn::close(&self.state_dir, &self.session)?;
        // The lock is released first, so that the console sees that the chat is no longer busy.
        let state_dir = self.state_dir.clone();
        drop(self);
        state_dir.wake_daemon()
    }

    /// Deletes the session with its history, its container and its files.
    pub async fn delete(self) -> Result<()> {
        let entries = self.history()?.entries;
        let has_sandbox = entries
            .iter()
            .any(|entry| matches!(entry, Entry::Accepted { .. }));
        if has_sandbox {
            self.remove_sandbox().await?;
        }
        ModelChoice::forget(&self.state_dir, &self.session)?;
        self.state_dir.forget_chat(&self.session)
    }

    fn log_of_last_entry(&self) -> Result<Log> {
        let last_entry = self.history()?.entries.len().saturating_sub(1);
        Log::append_to(
            &self.state_dir.chat_log(&self.session, last_entry),
            self.mask(),
        )
    }

    /// Refuses a message that is too long, and redacts any other.
    fn checked_message(&self, text: &str) -> Result<String> {
        let limit = MAX_MESSAGE_BYTES >> 10;
        ensure!(
            text.len() <= MAX_MESSAGE_BYTES,
            "a message may be up to {limit} KiB"
        );
        Ok(self.mask().apply(text.trim()))
    }

    fn mask(&self) -> Mask {
        self.secrets.mask(&self.approved.config)
    }

    fn history(&self) -> Result<History> {
        History::of(&self.state_dir, &self.session)
    }

    fn record(&self, entry: &Entry) -> Result<()> {
        let database = self.state_dir.create_database()?;
        database.add_to_chat(&self.session, entry, clock::now())?;
        self.state_dir.wake_daemon()
    }
}

fn open_proposal<'a>(history: &'a History, id: &str) -> Result<Proposal<'a>> {
    match history.proposal() {
        Some(proposal) if proposal.id == id => Ok(proposal),
        _ => Err(problem(
            "that proposal is no longer the open one, so nothing was run",
            "read the chat again",
        )),
    }
}
