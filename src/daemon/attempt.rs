//! The agent's own process: started with its briefing, watched, and stopped if it must be.

use anyhow::Result;

use super::run::Errand;
use super::workspaces::Session;
use crate::agents::{self, Assignment, Transcript};
use crate::broker::{Broker, Cutoff, Models};
use crate::documents::config::Agent;
use crate::pipe::message::Shortage;
use crate::problem::one_line;
use crate::repo::records::{Cause, End, Outcome};
use crate::sandbox::Lost;
use crate::scheduler::Stop;
use crate::store::meter::Spent;

pub struct Attempt {
    pub agent: Agent,
    pub models: Option<Models>,
    pub briefing: String,
}

/// How the process ended, before its work has been looked at.
pub struct Attempted {
    pub end: End,
    pub cutoff: Option<Cutoff>,
    pub shortage: Option<Shortage>,
    /// The pipe broke.
    pub is_lost: bool,
}

/// Why the process did not end by itself.
enum Halt {
    Told(Stop),
    TimedOut,
    Stalled,
    ByBroker,
}

impl Attempt {
    pub async fn make(self, errand: &Errand, session: &mut Session) -> Attempted {
        let run = &errand.run;
        let what = match run.cause {
            Cause::Opinion => "a second opinion".into(),
            Cause::Request => format!("run {}", run.number),
            cause => format!("run {} ({cause})", run.number),
        };
        errand.log.note(format!("{what} by {}, from {}", run.agent, run.start.short()));
        self.try_to_make(errand, session).await.unwrap_or_else(|error| {
            let end = End { is_transient: true, ..End::new(Outcome::Failed, one_line(&error)) };
            Attempted { is_lost: error.is::<Lost>(), ..end.into() }
        })
    }

    async fn try_to_make(self, errand: &Errand, session: &mut Session) -> Result<Attempted> {
        let (Self { agent, models, briefing }, Errand { run, log, task, timeout, .. }) = (self, errand);
        let is_opinion = run.cause == Cause::Opinion;
        let kept = errand.check_out(&session.guest, run.start, is_opinion).await?;
        if let Some(folder) = &kept {
            let news = format!(
                "the clone held changes that are not this run's; they are now in {}:{folder}",
                session.container
            );
            tracing::warn!("{}: {news}", run.agent);
            log.note(news);
        }

        let broker = Broker::new(models, !is_opinion, log.clone())?;
        let (name, token, api) = (&run.agent, &broker.token, broker.api());
        let launch = agents::launch(Assignment {
            name,
            agent: &agent,
            task,
            briefing,
            token,
            api,
            has_tools: !is_opinion,
        });
        let (mut transcript, mut halt) = (Transcript::new(agent.kind, log.clone()), None);
        let watch = async {
            halt = Some(tokio::select! {
                why = errand.told_to_stop() => Halt::Told(why),
                () = tokio::time::sleep(timeout.0) => Halt::TimedOut,
                () = broker.notes.silent_for(agent.stall.0) => Halt::Stalled,
                () = broker.notes.over() => Halt::ByBroker,
            });
        };
        let output = |channel, chunk: &[u8]| {
            broker.notes.alive();
            transcript.push(channel, chunk);
        };
        let ended = tokio::select! {
            ended = session.guest.spawn(launch, output, watch) => ended,
            never = broker.serve(&mut session.connections) => match never {},
        };
        let taken = broker.close().await;

        let is_lost = ended.as_ref().is_err_and(|error| error.is::<Lost>());
        let (exit, shortage) = ended.as_ref().ok().copied().unzip();
        let report = transcript.finish(exit);
        let failed = |reason: String, is_transient| End { is_transient, ..End::new(Outcome::Failed, reason) };
        let end = match (halt, &taken.cutoff, ended, report.failure) {
            (Some(Halt::Told(Stop::Withdrawn)), ..) => End::new(Outcome::Cancelled, "the task was withdrawn"),
            (Some(Halt::Told(Stop::Outdated)), ..) => {
                End::new(Outcome::Cancelled, "the task changed meanwhile")
            }
            _ if taken.question.is_some() => End { outcome: Outcome::Asked, ..End::default() },
            (Some(Halt::Told(Stop::Interrupted)), ..) => {
                End::new(Outcome::Interrupted, "the daemon was stopped")
            }
            // Going on in another run would make nothing of the budget for one. An agent that is taken to
            // be free is not held by the others, and would only be started again.
            (_, Some(Cutoff::Budget(spent)), ..)
                if matches!(spent, Spent::Run(_)) || errand.config.is_free(&agent) =>
            {
                failed(spent.to_string(), false)
            }
            (_, Some(cutoff), ..) => End::new(Outcome::Limited, cutoff.to_string()),
            (Some(Halt::TimedOut), ..) => failed(format!("it timed out after {timeout}"), false),
            (Some(Halt::Stalled), ..) => {
                let cause = taken.trouble.map(|trouble| format!(" ({trouble})")).unwrap_or_default();
                failed(format!("it stalled, with no sign of life for {}{cause}", agent.stall), true)
            }
            (.., Err(_), _) if is_lost => failed("the workspace died during the run".into(), true),
            (.., Err(error), _) => failed(one_line(&error), false),
            (.., Some(failure)) => failed(taken.trouble.unwrap_or(failure), !taken.is_trouble_lasting),
            (.., None) => End { outcome: Outcome::Finished, ..End::default() },
        };
        let (question, proposals) =
            (taken.question.filter(|_| end.outcome == Outcome::Asked), taken.proposals);
        let end =
            End { summary: report.summary, kept: kept.into_iter().collect(), question, proposals, ..end };
        Ok(Attempted { end, cutoff: taken.cutoff, shortage: shortage.flatten(), is_lost })
    }
}

impl From<End> for Attempted {
    fn from(end: End) -> Self {
        Self { end, cutoff: None, shortage: None, is_lost: false }
    }
}
