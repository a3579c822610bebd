//! A conversation in which a model proposes code, and nothing runs until a person has accepted it.
//!
//! What is accepted runs only in a sandbox. The way to production is a task or a plan, and so a signature.

mod history;
mod output;
mod provider;
mod recovery;
mod reply;
mod sandbox;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
pub use history::{Entry, History};
use output::{Output, Screen};
use parking_lot::Mutex;
pub use provider::{Choice, Model};
pub use recovery::recover_all;
use recovery::{ModelCall, OpenTurn};
pub use reply::{Part, Reply};
use tokio_util::sync::CancellationToken;

use crate::app::board::Trunk;
use crate::app::control_repo::ControlRepo;
use crate::base::clock;
use crate::base::problem::{one_line, problem, refuse};
use crate::broker::{Cutoff, Meter, Models, RunMonitor};
use crate::gate::Approved;
use crate::model::names::{Name, Sha, TaskId};
use crate::model::prices::{Price, Tokens};
use crate::model::spend::{Account, Allowance, Spend, Spent, Usage};
use crate::protocol::message::Block;
use crate::runtime::WorkspaceSpec;
use crate::store::StateDir;
use crate::store::log::{Kind, Log};
use crate::store::secrets::Secrets;

/// The spend meter has each session as a task of this pattern, done by the agent `chat`.
///
/// An id never has `.lock` in it, so the dot may have become a dash.
pub const ACCOUNTS: &str = "chat[.-]*";
const MAX_MESSAGE: usize = 64 << 10;
const MAX_HISTORY: usize = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(600);

/// One turn of a session. While it exists, nobody else can take one.
pub struct Chat {
    session: Name,
    home: StateDir,
    approved: Arc<Approved>,
    trunk: (String, Sha),
    blueprint: WorkspaceSpec,
    spend: Arc<Mutex<Spend>>,
    secrets: Secrets,
    /// What this turn has accepted.
    accepted: Vec<Block>,
    _lock: std::fs::File,
}

/// A proposal is named by its id, so that a yes never goes to one that the person has not seen.
pub enum Move {
    Say(String),
    Accept(String),
    Reject(String, String),
    /// After a model could not be asked.
    Retry,
}

impl History {
    pub fn of(home: &StateDir, session: &Name) -> Result<Self> {
        Ok(Self(
            home.database()?
                .map(|database| database.chat(session))
                .transpose()?
                .unwrap_or_default(),
        ))
    }
}

pub fn account(session: &Name) -> TaskId {
    format!("chat.{session}").parse().expect("it has letters")
}

impl Chat {
    pub fn open(
        control: &ControlRepo,
        trunk: &Trunk,
        secrets: &Secrets,
        session: &Name,
    ) -> Result<Self> {
        let lock = control.home.lock_chat(session)?;
        recovery::recover(&control.home, session)?;
        Ok(Self {
            session: session.clone(),
            home: control.home.clone(),
            approved: trunk.approved.clone(),
            trunk: (trunk.name.clone(), trunk.head),
            blueprint: WorkspaceSpec::of(&control.repo, &control.home, &trunk.approved, "")?,
            spend: control.spend.clone(),
            secrets: secrets.clone(),
            accepted: Vec::new(),
            _lock: lock,
        })
    }

    /// Records the person's move. [`Self::carry_on`] does what follows from it.
    pub fn make(&mut self, wanted: Move, by: &str) -> Result<()> {
        let (history, by) = (self.history()?, by.to_owned());
        let proposal = |id: String| {
            let open = history.proposal().filter(|(open, _)| *open == id);
            open.ok_or_else(|| {
                problem(
                    "that proposal is no longer the open one, so nothing was run",
                    "read the chat again",
                )
            })
        };
        let words = |text: String| {
            ensure!(
                text.len() <= MAX_MESSAGE,
                "a message may be up to {} KiB",
                MAX_MESSAGE >> 10
            );
            Ok(self.secrets.mask(&self.approved.config).apply(text.trim()))
        };
        let entry = match wanted {
            Move::Say(text) if text.trim().is_empty() => {
                refuse!("the message is empty", "describe a job")
            }
            Move::Say(text) => Entry::Said {
                by,
                text: words(text)?,
            },
            Move::Reject(id, reason) => proposal(id)
                .and(words(reason))
                .map(|reason| Entry::Rejected { by, reason })?,
            Move::Accept(id) => {
                self.accepted = proposal(id)?.1.blocks().cloned().collect();
                Entry::Accepted { by }
            }
            Move::Retry if history.awaits_model() => {
                return OpenTurn::default().save(&self.home, &self.session);
            }
            Move::Retry => refuse!("the model has answered everything", "say something more"),
        };
        OpenTurn::default().save(&self.home, &self.session)?;
        self.record(&entry)
    }

    /// Runs what was accepted, and asks the model whatever it has yet to answer.
    pub async fn carry_on(
        self,
        model: &Model,
        screen: Screen,
        stop: &CancellationToken,
    ) -> Result<()> {
        let number = self.history()?.0.len().saturating_sub(1);
        let log = Log::append_to(
            &self.home.chat_log(&self.session, number),
            self.secrets.mask(&self.approved.config),
        )?;
        if !self.accepted.is_empty() {
            let output = Output::new(log.clone(), screen);
            let ran = self.run(&output, stop).await;
            let succeeded = ran
                .inspect_err(|error| output.write(Kind::Error, &one_line(error)))
                .unwrap_or(false);
            self.record(&Entry::Ran {
                succeeded,
                output: output.excerpt(),
            })?;
        }
        let history = self.history()?;
        if history.awaits_model() && !stop.is_cancelled() {
            screen(Kind::Thought, &format!("asking {}…", model.name));
            let reply = self.ask(model, &history, log, stop).await;
            self.record(&reply.map_or_else(
                |error| Entry::Trouble {
                    text: one_line(&error),
                },
                Entry::Replied,
            ))?;
        }
        OpenTurn::close(&self.home, &self.session)?;
        let home = self.home.clone();
        drop(self);
        home.ring()
    }

    async fn ask(
        &self,
        model: &Model,
        history: &History,
        log: Log,
        stop: &CancellationToken,
    ) -> Result<Reply> {
        let (config, now) = (&self.approved.config, clock::now());
        let targets = config
            .targets
            .keys()
            .map(|name| &**name)
            .collect::<Vec<_>>()
            .join(", ");
        let messages = history.messages();
        if messages
            .iter()
            .map(|message| message.text.len())
            .sum::<usize>()
            > MAX_HISTORY
        {
            refuse!("this chat has passed 1 MiB", "go on in a new session");
        }
        let (route, headers, body) = model.request(
            &format!("{}{targets}", include_str!("instructions.md")),
            &messages,
        );

        let (saved, began) = self
            .home
            .create_database()
            .and_then(|database| Ok((database.spend("*")?, database.chat_began(&self.session)?)))?;
        self.spend.lock().catch_up(saved);
        // Each call has an account of its own, so that no two processes ever write the same one.
        let account = Account {
            task: account(&self.session),
            run: now,
            agent: "chat".parse().map_err(anyhow::Error::msg)?,
        };
        let mut allowance = Allowance::new(config, config.chat.budget, None, began);
        allowance.task = allowance.task.into_iter().chain(allowance.run.take()).min();
        let tokens = Tokens {
            input: body.to_string().len() as u64 / 4,
            output: provider::MAX_REPLY,
            ..Tokens::default()
        };
        let price = config.price(&model.provider, &model.name, now);
        let assumed_usd = price
            .unwrap_or_else(|| Price::assumed(&model.name, now))
            .of(tokens);
        let call = ModelCall {
            account: account.clone(),
            line: Spend::line(now, &model.name),
            guess: Usage {
                requests: 1,
                unreported: 1,
                assumed_usd,
                ..Usage::default()
            },
        };
        OpenTurn { call: Some(call) }.save(&self.home, &self.session)?;
        let meter = Meter::new(account, allowance, self.spend.clone(), self.home.clone());
        let key = model
            .provider
            .key
            .as_ref()
            .map(|key| self.secrets.require(key))
            .transpose()?;
        let models = Arc::new(Models {
            config: config.clone(),
            provider: model.provider.clone(),
            key,
            meter,
        });
        let notes = Arc::new(RunMonitor::new(log));
        let asking = tokio::time::timeout(
            TIMEOUT,
            models.ask(&notes, &route, &headers, &body, provider::MAX_REPLY),
        );
        let reply = stop.run_until_cancelled(asking).await;
        models.meter.save().await;

        let name = &model.provider.name;
        let reply = reply
            .context("it was stopped")?
            .map_err(|_| anyhow!("{name} did not answer within ten minutes"))?;
        let taken = notes.taken();
        match (reply.map(|reply| model.read(&reply)), &taken.cutoff) {
            (Some((text, is_whole)), _) if !text.trim().is_empty() => {
                Ok(Reply::read(&model.name, &text, is_whole))
            }
            (_, Some(Cutoff::Budget(Spent::Task(limit)))) => {
                refuse!(
                    "this chat's budget of {limit} is spent",
                    "go on in a new session, or raise it in the config"
                )
            }
            (_, Some(cutoff)) => Err(anyhow!("{cutoff}")),
            _ => Err(anyhow!(
                taken
                    .trouble
                    .clone()
                    .unwrap_or(format!("{name} sent a reply with no text"))
            )),
        }
    }

    fn history(&self) -> Result<History> {
        History::of(&self.home, &self.session)
    }

    fn record(&self, entry: &Entry) -> Result<()> {
        self.home
            .create_database()?
            .add_to_chat(&self.session, entry, clock::now())?;
        self.home.ring()
    }
}
