//! The agent's own process: started with its briefing, watched, and stopped if it must be.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::run::RunContext;
use super::setup::{self, Ran};
use super::workspaces::Session;
use crate::agents::{self, AgentSpec, LaunchMode, LaunchRequest, Refused, Transcript};

use crate::base::problem::one_line;
use crate::base::{clock, text};
use crate::broker::{
    Broker, Cutoff, FURTHEST_RESET, Grants, Meter, Models, Refusal, Subscription, Worker,
};
use crate::gate::linked::Linked;
use crate::git::Repo;
use crate::model::config::{Agent, Auth};
use crate::model::records::{Cause, End, Outcome};
use crate::model::skill::SkillFile;
use crate::model::spend::Spent;
use crate::planner::decide::Stop;
use crate::protocol::login::NO_LANDLOCK;
use crate::protocol::message::Shortage;
use crate::runtime::Lost;
use crate::store::secrets::Secrets;

pub struct Attempt {
    pub agent: Agent,
    pub models: Option<Models>,
    pub meter: Arc<Meter>,
    pub skills: Vec<SkillFile>,
    pub secrets: Secrets,
    pub briefing: String,
}

/// How the process ended, before its work has been looked at.
pub struct ProcessOutcome {
    pub end: End,
    pub cutoff: Option<Cutoff>,
    pub shortage: Option<Shortage>,
    /// The pipe broke.
    pub is_lost: bool,
}

/// Why the process did not end by itself.
enum StopCause {
    Told(Stop),
    TimedOut,
    Stalled,
    ByBroker,
    /// The person has left.
    Released,
}

impl Attempt {
    pub async fn make(self, errand: &RunContext, session: &mut Session) -> ProcessOutcome {
        let run = &errand.run;
        let what = match run.cause {
            Cause::Opinion => "a second opinion".into(),
            Cause::Request => format!("run {}", run.number),
            cause => format!("run {} ({cause})", run.number),
        };
        errand.log.note(format!(
            "{what} by {}, from {}",
            run.agent,
            run.start.short()
        ));
        self.try_to_make(errand, session)
            .await
            .unwrap_or_else(|error| {
                let end = End {
                    is_transient: true,
                    ..End::new(Outcome::Failed, one_line(&error))
                };
                ProcessOutcome {
                    is_lost: error.is::<Lost>(),
                    ..end.into()
                }
            })
    }

    async fn try_to_make(
        self,
        errand: &RunContext,
        session: &mut Session,
    ) -> Result<ProcessOutcome> {
        let (
            Self {
                agent,
                models,
                meter,
                skills,
                secrets,
                briefing,
            },
            RunContext {
                run,
                log,
                task,
                timeout,
                ..
            },
        ) = (self, errand);
        let (is_opinion, by_hand) = (run.cause == Cause::Opinion, errand.session_by_hand());
        let vendor =
            agents::spec(agent.kind).filter(|_| agent.auth == Auth::Login && by_hand.is_none());
        if let Some(vendor) = vendor
            && let Some(cutoff) = unusable_login(vendor, errand, session).await?
        {
            return Ok(ProcessOutcome {
                cutoff: Some(cutoff.clone()),
                ..End::new(Outcome::Limited, cutoff.to_string()).into()
            });
        }
        let kept = errand
            .check_out(&session.guest, run.start, is_opinion)
            .await?;
        if let Some(folder) = &kept {
            let news = format!(
                "the clone held changes that are not this run's; they are now in {}:{folder}",
                session.workspace.name
            );
            tracing::warn!("{}: {news}", run.agent);
            log.note(news);
        }

        let mut so_far = End {
            kept: kept.into_iter().collect(),
            ..End::default()
        };
        // It would run the author's code with the reviewer's login.
        let set_up = if is_opinion {
            None
        } else {
            setup::set_up(errand, session, &mut so_far).await?
        };
        // A person may have come to mend just that.
        if let Some(Ran {
            passed: false,
            output,
        }) = set_up.filter(|_| by_hand.is_none() || errand.stop.borrow().is_some())
        {
            // There is no work yet, only half of an installation.
            session.guest.finish(false).await?;
            let cause = text::short(output.lines().last().unwrap_or_default(), 200);
            let (outcome, reason) = match *errand.stop.borrow() {
                Some(_) => (
                    Outcome::Interrupted,
                    "it was stopped during `workspace.setup`".into(),
                ),
                None => (
                    Outcome::Failed,
                    format!("`workspace.setup` failed: {cause}"),
                ),
            };
            return Ok(End {
                outcome,
                reason: Some(reason),
                is_transient: so_far.egress_fix.is_none(),
                ..so_far
            }
            .into());
        }

        let has_tools = !is_opinion && by_hand.is_none();
        let worker = Some(Worker {
            config: errand.config.clone(),
            linked: linked_paths(errand)?,
            agent: agent.clone(),
            task: task.clone(),
            secrets,
        });
        let grants = Grants {
            models,
            egress: agent.egress.to_vec(),
            login_hosts: agents::login_hosts(&agent),
            has_tools,
            worker,
        };
        let broker = Broker::new(grants, log.clone())?;
        let (name, token, api) = (&run.agent, &broker.token, broker.api());
        let mode = by_hand.map_or(LaunchMode::Unattended, |session| {
            LaunchMode::Interactive(session.command.clone())
        });
        let launch = agents::launch(LaunchRequest {
            name,
            agent: &agent,
            task,
            briefing,
            token,
            cli_password: &broker.cli_password,
            api,
            has_tools,
            skills: &skills,
            mode,
        });
        let kind = by_hand.map_or(agent.kind, |_| crate::model::config::Kind::Command);
        let (mut transcript, mut halt) = (Transcript::new(kind, log.clone()), None);
        let watch = async {
            let is_unattended = by_hand.is_none();
            halt = Some(tokio::select! {
                why = errand.told_to_stop() => StopCause::Told(why),
                () = tokio::time::sleep(timeout.0), if is_unattended => StopCause::TimedOut,
                () = broker.notes.silent_for(agent.stall.0), if is_unattended => StopCause::Stalled,
                () = broker.notes.over(), if is_unattended => StopCause::ByBroker,
                () = released(errand), if !is_unattended => StopCause::Released,
            });
        };
        let mut subscription =
            vendor.map(|_| Subscription::new(meter.clone(), errand.config.clone()));
        let output = |channel, chunk: &[u8]| {
            broker.notes.alive();
            transcript.push(channel, chunk);
            if let Some(subscription) = &mut subscription {
                subscription.count(transcript.claims());
                if let Some(cutoff) = subscription.cutoff(transcript.claims()) {
                    broker.notes.cut_off(cutoff);
                }
            }
        };
        let (ended, mut taken) = broker
            .during(
                &mut session.connections,
                session.guest.spawn(launch, output, watch),
            )
            .await;
        errand.note_reach(&mut so_far, &mut taken);

        let is_lost = ended.as_ref().is_err_and(|error| error.is::<Lost>());
        let (exit, shortage) = ended.as_ref().ok().copied().unzip();
        let report = transcript.finish(exit);
        if let Some(subscription) = &mut subscription {
            subscription.count(&report.claims);
            meter.save().await;
            match report.claims.refusal {
                // A run that has finished is kept, though its last call spent the budget.
                _ if report.failure.is_none() => taken.cutoff = None,
                // The CLI cannot renew a sealed login, and does so as it next starts.
                Some(Refused::SignedOut) if report.claims.has_called_a_tool => {
                    taken.trouble = Some("its login's token expired during the run".into());
                }
                Some(refusal) => taken.cutoff = Some(cutoff(refusal, errand)),
                None => {}
            }
        }
        let failed = |reason: String, is_transient| End {
            is_transient,
            ..End::new(Outcome::Failed, reason)
        };
        let end = match (halt, &taken.cutoff, ended, report.failure) {
            (Some(StopCause::Released), ..) => End {
                outcome: Outcome::Finished,
                ..End::default()
            },
            (Some(StopCause::Told(Stop::Withdrawn)), ..) => {
                End::new(Outcome::Cancelled, "the task was withdrawn")
            }
            (Some(StopCause::Told(Stop::Outdated)), ..) => {
                End::new(Outcome::Cancelled, "the task changed meanwhile")
            }
            _ if taken.question.is_some() => End {
                outcome: Outcome::Asked,
                ..End::default()
            },
            (Some(StopCause::Told(Stop::Interrupted)), ..) => {
                End::new(Outcome::Interrupted, "the daemon was stopped")
            }
            // Going on in another run would make nothing of the budget for one. An agent that is taken to
            // be free is not held by the others, and would only be started again.
            (_, Some(Cutoff::Budget(spent)), ..)
                if matches!(spent, Spent::Run(_)) || errand.config.is_free(&agent) =>
            {
                failed(format!("{spent} (`budget` in the config sets it)"), false)
            }
            (_, Some(cutoff), ..) => End::new(Outcome::Limited, cutoff.to_string()),
            (Some(StopCause::TimedOut), ..) => {
                failed(format!("it timed out after {timeout}"), false)
            }
            (Some(StopCause::Stalled), ..) => {
                let cause = taken
                    .trouble
                    .map(|trouble| format!(" ({trouble})"))
                    .unwrap_or_default();
                failed(
                    format!(
                        "it stalled, with no sign of life for {}{cause}",
                        agent.stall
                    ),
                    true,
                )
            }
            (.., Err(_), _) if is_lost => failed("the workspace died during the run".into(), true),
            (.., Err(error), _) => failed(one_line(&error), false),
            (.., Some(failure)) => {
                failed(taken.trouble.unwrap_or(failure), !taken.is_trouble_lasting)
            }
            (.., None) => End {
                outcome: Outcome::Finished,
                ..End::default()
            },
        };
        let (question, proposals) = (
            taken.question.filter(|_| end.outcome == Outcome::Asked),
            taken.proposals,
        );
        let (
            summary,
            End {
                outcome,
                reason,
                is_transient,
                ..
            },
        ) = (report.summary.filter(|_| by_hand.is_none()), end);
        let end = End {
            outcome,
            reason,
            is_transient,
            summary,
            question,
            proposals,
            ..so_far
        };
        Ok(ProcessOutcome {
            end,
            cutoff: taken.cutoff,
            shortage: shortage.flatten(),
            is_lost,
        })
    }
}

/// Why a run with a login cannot start, if it cannot. The agent is then held until a person has acted.
async fn unusable_login(
    vendor: &AgentSpec,
    errand: &RunContext,
    session: &Session,
) -> Result<Option<Cutoff>> {
    let landlock_test = agents::landlock_test();
    if session
        .workspace
        .passes(&format!(
            "{landlock_test} && test -s {}",
            vendor.credential()
        ))
        .await?
    {
        return Ok(None);
    }
    if session.workspace.passes(&landlock_test).await? {
        return Ok(Some(cutoff(Refused::SignedOut, errand)));
    }
    Ok(Some(Cutoff::Provider(Refusal::Key, NO_LANDLOCK.into())))
}

fn linked_paths(errand: &RunContext) -> Result<Linked> {
    let repo = Repo::open(&errand.repo)?;
    Linked::find(&repo, repo.tree_of(errand.run.trunk)?, &errand.config)
}

/// From what a CLI with a login says. The agent could forge that, and would hold back only itself.
fn cutoff(refused: Refused, errand: &RunContext) -> Cutoff {
    let agent = &errand.run.agent;
    match refused {
        Refused::SignedOut => Cutoff::Provider(
            Refusal::Key,
            format!("{agent} is not signed in; run `agentlab login {agent}`"),
        ),
        Refused::Limit(reset) => Cutoff::Provider(
            Refusal::Limit(reset.filter(|reset| *reset <= clock::now() + FURTHEST_RESET)),
            format!("{agent}'s subscription has reached its limit"),
        ),
    }
}

async fn released(errand: &RunContext) {
    while errand
        .lease
        .as_ref()
        .is_some_and(|(home, lease)| home.leases().contains(lease))
    {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

impl From<End> for ProcessOutcome {
    fn from(end: End) -> Self {
        Self {
            end,
            cutoff: None,
            shortage: None,
            is_lost: false,
        }
    }
}
