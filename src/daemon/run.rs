//! One run, from a checkout to a branch.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::sync::oneshot;

use super::Event;
use super::collect::{self, Ending};
use super::workspaces::Session;
use crate::agents::{self, Assignment, Transcript};
use crate::broker::Broker;
use crate::documents::config::{Agent, Config, Provider};
use crate::documents::names::{Name, Sha, TaskId};
use crate::documents::task::Mode;
use crate::documents::values::Span;
use crate::pipe::message::Checkout;
use crate::problem::one_line;
use crate::repo::Repo;
use crate::repo::records::{End, Outcome, Run};
use crate::sandbox::{Guest, Lost};
use crate::store::log::Log;
use crate::store::secrets::Secret;

pub struct Errand {
    pub repo: PathBuf,
    pub git_dir: PathBuf,
    pub config: Arc<Config>,
    pub trunk_name: String,
    pub task: TaskId,
    pub title: String,
    pub mode: Mode,
    pub run: Run,
    pub log: Log,
    /// The head of this task's work that trunk already has.
    pub landed: Option<Sha>,
    /// The run before this one ended in review, so this one was asked for changes.
    pub was_in_review: bool,
    /// The agent to run; or, if only its work is left to collect, how it ended.
    pub attempt: Result<Attempt, Ending>,
    /// The workspace has been lost once already over this run.
    pub is_last_try: bool,
}

pub struct Attempt {
    pub agent: Agent,
    pub provider: Option<Provider>,
    pub key: Option<Secret>,
    pub briefing: String,
    pub timeout: Span,
    pub stopped: oneshot::Receiver<Stop>,
}

#[derive(Debug, Clone, Copy)]
pub enum Stop {
    Cancelled,
    Interrupted,
    TimedOut,
}

pub struct Returned {
    pub task: TaskId,
    pub agent: Name,
    /// `None`: the pipe was lost.
    pub session: Option<Session>,
    /// The branch and the end; or how the agent ended, if its work is still in the workspace.
    pub result: Result<(String, End), Ending>,
}

impl Errand {
    pub async fn perform(mut self, mut session: Session) -> Event {
        let (task, agent) = (self.task.clone(), self.run.agent.clone());
        let attempt = std::mem::replace(&mut self.attempt, Err(Ending::new(Outcome::Failed, "")));
        let (ending, is_lost) = match attempt {
            Ok(attempt) => self.work(attempt, &mut session).await,
            Err(ending) => (ending, false),
        };
        let errand = Arc::new(self);
        let collected = if is_lost { None } else { collect::collect(&errand, &session, &ending).await };
        let (session, result) = match collected {
            Some((result, is_clean)) => (is_clean.then_some(session), Ok(result)),
            None if errand.is_last_try => (None, Ok(collect::give_up(&errand, &session, ending))),
            None => (None, Err(ending)),
        };
        Event::Run(Box::new(Returned { task, agent, session, result }))
    }

    /// What the guest knows this run by. With the time in it, a ledger that was reset cannot reuse one.
    pub fn name(&self) -> String {
        format!("{}-{}", self.task, self.run.started_at.strftime("%Y%m%d-%H%M%S%.3f"))
    }

    /// Returns how the agent ended, and whether the pipe was lost.
    async fn work(&self, attempt: Attempt, session: &mut Session) -> (Ending, bool) {
        let Attempt { agent, provider, key, briefing, timeout, stopped } = attempt;
        let (run, log) = (&self.run, &self.log);
        log.note(format!("run {} by {}, from {}", run.number, run.agent, run.start.short()));
        let ready = async {
            let kept = self.check_out(&session.guest).await.context("the clone could not be prepared")?;
            anyhow::Ok((kept, provider.map(|provider| Broker::new(provider, key, log.clone())).transpose()?))
        };
        let (kept, broker) = match ready.await {
            Ok(ready) => ready,
            Err(error) => return (Ending::new(Outcome::Failed, &one_line(&error)), error.is::<Lost>()),
        };
        if let Some(folder) = &kept {
            let news = format!(
                "the clone held changes that are not this run's; they are now in {}:{folder}",
                session.container
            );
            tracing::warn!("{}: {news}", run.agent);
            log.note(news);
        }

        let model_access = broker.as_ref().map(|broker| broker.access());
        let launch = agents::launch(Assignment {
            name: &run.agent,
            agent: &agent,
            task: &self.task,
            briefing,
            model_access,
        });
        let mut transcript = Transcript::new(agent.kind, log.clone());
        let mut stop = None;
        let told_to_stop = async {
            stop = Some(
                tokio::time::timeout(timeout.0, stopped)
                    .await
                    .map_or(Stop::TimedOut, |why| why.unwrap_or(Stop::Interrupted)),
            );
        };
        let serve = async {
            match &broker {
                Some(broker) => broker.serve(&mut session.connections).await,
                None => while session.connections.recv().await.is_some() {},
            }
            std::future::pending().await
        };
        let exit = tokio::select! {
            exit = session.guest.spawn(launch, |channel, chunk| transcript.push(channel, chunk), told_to_stop) => exit,
            never = serve => never,
        };

        let is_lost = exit.as_ref().is_err_and(|error| error.is::<Lost>());
        let report = transcript.finish(exit.as_ref().ok().copied());
        let ending = match (stop, exit, report.failure) {
            (Some(Stop::TimedOut), ..) => {
                Ending::new(Outcome::Failed, &format!("it timed out after {timeout}"))
            }
            (Some(Stop::Cancelled), ..) => Ending::new(Outcome::Cancelled, "the task was withdrawn"),
            (Some(Stop::Interrupted), ..) => Ending::new(Outcome::Interrupted, "the daemon was stopped"),
            (None, Err(_), _) if is_lost => Ending::new(Outcome::Failed, "the workspace died during the run"),
            (None, Err(error), _) => Ending::new(Outcome::Failed, &one_line(&error)),
            (None, _, Some(failure)) => {
                Ending::new(Outcome::Failed, &broker.and_then(|broker| broker.trouble()).unwrap_or(failure))
            }
            (None, _, None) => Ending { reason: None, ..Ending::new(Outcome::Finished, "") },
        };
        (
            Ending {
                summary: report.summary,
                cost_usd: report.cost_usd,
                kept: kept.into_iter().collect(),
                ..ending
            },
            is_lost,
        )
    }

    async fn check_out(&self, guest: &Guest) -> Result<Option<String>> {
        let run = &self.run;
        let known = guest.inventory().await?;
        let mut packer = Repo::open(&self.repo)?.pack(&[run.trunk, run.start], &known)?;
        let pack = tokio::process::ChildStdout::from_std(packer.stdout.take().context("git has no stdout")?)?;
        let checkout = Checkout {
            run: self.name(),
            agent: run.agent.to_string(),
            trunk_name: self.trunk_name.clone(),
            trunk: run.trunk.to_string(),
            branch: run.branch.clone(),
            start: run.start.to_string(),
        };
        let kept = guest.prepare(checkout, pack).await;
        tokio::task::spawn_blocking(move || packer.wait());
        kept
    }
}
