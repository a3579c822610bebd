//! One run, from a checkout to a branch that has been checked.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use tokio::sync::watch;

use super::attempt::{Attempt, ProcessOutcome};
use super::kept::Settled;
use super::workspaces::Session;
use super::{Event, checks, collect};
use crate::app::briefing::sparse_checkout::{self, CheckoutNeeds};
use crate::app::containers;
use crate::broker::{Cutoff, RunObservations};
use crate::git::Repo;
use crate::model::config::Config;
use crate::model::names::{Sha, TaskId};
use crate::model::records::{Cause, End, Outcome, Run};
use crate::model::task::Mode;
use crate::model::values::Span;
use crate::planner::decide::Stop;
use crate::protocol::message::{Checkout, Shortage, SparseCheckout};
use crate::runtime::Guest;
use crate::store::StateDir;
use crate::store::lease::{self, Lease, Purpose};
use crate::store::log::Log;
use crate::store::mask::Mask;

pub struct RunContext {
    pub repo: PathBuf,
    pub git_dir: PathBuf,
    pub config: Arc<Config>,
    pub trunk_name: String,
    pub task: TaskId,
    pub title: String,
    pub mode: Mode,
    pub run: Run,
    pub log: Log,
    /// For the agent, and the same again for the checks.
    pub timeout: Span,
    pub stop: watch::Receiver<Option<Stop>>,
    /// The head of this task's work that trunk already has.
    pub landed: Option<Sha>,
    /// A person asked for changes to work that was in review.
    pub is_revision: bool,
    /// The task repeats, so a run may find nothing to do.
    pub is_scheduled: bool,
    /// The kept folders that nobody has to decide about any more. Only these may be removed to make room.
    pub settled: Vec<Settled>,
    /// Another branch that holds the work which this run carries on.
    pub predecessor: Option<String>,
    /// Where the run is saved once only its checks are left, so that a crash then does not repeat it.
    pub checkpoint: PathBuf,
    pub output: PathBuf,
    /// If it is a person's run. It lasts as long as this does.
    pub lease: Option<(StateDir, Lease)>,
}

pub enum Work {
    Attempt(Box<Attempt>),
    /// The agent has ended thus, and its work is still in the workspace.
    Collect {
        end: Box<End>,
        is_last_try: bool,
    },
    /// Its work is on its branch.
    Check(Box<Run>),
}

pub struct Returned {
    pub task: TaskId,
    /// With its `end`, and the branch that the work went to.
    pub run: Run,
    /// `None`: the pipe was lost.
    pub session: Option<Session>,
    /// Its work is still in the workspace, so the end is not yet one to record.
    pub is_stranded: bool,
    pub cutoff: Option<Cutoff>,
    /// The secrets as they were during the run.
    pub mask: Mask,
}

impl RunContext {
    pub async fn perform(self, work: Work, mut session: Session) -> Event {
        let (attempted, is_last_try) = match work {
            Work::Attempt(attempt) => (attempt.make(&self, &mut session).await, false),
            Work::Collect { end, is_last_try } => (ProcessOutcome::from(*end), is_last_try),
            Work::Check(run) => return self.conclude(*run, Some(session), None).await,
        };
        let ProcessOutcome {
            mut end,
            cutoff,
            shortage,
            is_lost,
        } = attempted;
        let (errand, mut run) = (Arc::new(self), None);
        let mut is_fit = !is_lost;
        // It may have ended by itself between two looks at its disk.
        if shortage.is_some_and(Shortage::stops_the_run) && end.outcome == Outcome::Finished {
            end.outcome = Outcome::Failed;
        }
        if errand.run.cause == Cause::Opinion {
            if end.outcome == Outcome::Finished {
                end.outcome = if end.summary.is_some() {
                    Outcome::Answered
                } else {
                    Outcome::Failed
                };
                end.reason = end.summary.is_none().then(|| "it gave no opinion".into());
            }
            is_fit = is_fit && session.guest.finish(false).await.is_ok();
        } else {
            let collected = if is_lost {
                None
            } else {
                collect::collect(&errand, &session, end.clone(), shortage.is_some()).await
            };
            match collected {
                Some(collected) => {
                    (end, is_fit) = (collected.end, collected.is_fit);
                    run = Some(Run {
                        branch: collected.branch,
                        ..errand.run.clone()
                    });
                }
                None if is_last_try => (end, is_fit) = (collect::give_up(&session, end), false),
                None => return errand.returned(errand.run.clone(), end, None, true, cutoff),
            }
        }

        if let Some(shortage) = shortage.filter(|_| end.outcome == Outcome::Failed) {
            let detail = end
                .reason
                .map(|reason| format!(" ({reason})"))
                .unwrap_or_default();
            end.reason = Some(errand.describe(shortage) + &detail);
            end.is_transient = false;
        }
        let run = Run {
            end: Some(end),
            ..run.unwrap_or(errand.run.clone())
        };
        let has_checks = !errand.config.checks.is_empty() && run.ended(Outcome::Finished).is_some();
        if has_checks && let Err(error) = errand.save(&run) {
            errand.log.note(format!(
                "the run could not be saved before its checks: {error}"
            ));
        }
        errand
            .conclude(run, is_fit.then_some(session), cutoff)
            .await
    }

    async fn conclude(
        &self,
        run: Run,
        mut session: Option<Session>,
        cutoff: Option<Cutoff>,
    ) -> Event {
        let mut end = run.end.clone().unwrap_or_default();
        if let Some(head) = end.head.filter(|_| end.outcome == Outcome::Finished) {
            checks::run(self, &mut session, head, &mut end).await;
            let is_cut_short = *self.stop.borrow() == Some(Stop::Interrupted)
                && end.checks.iter().any(|check| check.passed.is_none());
            if is_cut_short && self.save(&run).is_ok() {
                self.log.note("the next `agentlab up` runs the checks");
                return self.returned(run, end, session, true, cutoff);
            }
        }
        self.log.note(
            end.reason
                .as_ref()
                .map_or(end.outcome.to_string(), |reason| {
                    format!("{}: {reason}", end.outcome)
                }),
        );
        self.returned(run, end, session, false, cutoff)
    }

    fn save(&self, run: &Run) -> Result<()> {
        let run = Run {
            end: self.log.mask.apply_to_record(&run.end)?,
            ..run.clone()
        };
        Ok(std::fs::write(&self.checkpoint, serde_json::to_vec(&run)?)?)
    }

    /// What the guest knows this run by. With the time in it, a ledger that was reset cannot reuse one.
    pub fn name(&self) -> String {
        format!(
            "{}-{}",
            self.task,
            self.run.started_at.strftime("%Y%m%d-%H%M%S%.3f")
        )
    }

    pub fn describe(&self, shortage: Shortage) -> String {
        let limits = &self.config.workspace;
        match shortage {
            Shortage::Memory => {
                format!("it ran out of memory; raise `workspace.memory` from {}m", limits.memory.0 >> 20)
            }
            Shortage::Pids => format!(
                "it ran out of pids (processes and threads); raise `workspace.pids` from {}",
                limits.pids
            ),
            Shortage::Disk => {
                format!(
                    "it wrote more than its disk allows; raise `workspace.disk` from {}m",
                    limits.disk.0 >> 20
                )
            }
            Shortage::FreeSpace => {
                "it was stopped short of `workspace.disk` because the disk is nearly full; make room there"
                    .into()
            }
        }
    }

    pub async fn told_to_stop(&self) -> Stop {
        let mut stop = self.stop.clone();
        stop.wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|why| *why)
            .unwrap_or(Stop::Interrupted)
    }

    pub fn session_by_hand(&self) -> Option<&lease::Session> {
        self.lease.as_ref().and_then(|(_, lease)| {
            if let Purpose::Work(session) = &lease.purpose {
                Some(session)
            } else {
                None
            }
        })
    }

    /// Adds what a broker saw to a run's end.
    pub fn note_reach(&self, end: &mut End, taken: &mut RunObservations) {
        end.reach.append(&mut taken.reach);
        let granted = self
            .config
            .agent(&self.run.agent)
            .into_iter()
            .flat_map(|agent| agent.egress.iter());
        let hosts: Vec<String> = granted
            .chain(&taken.wanted_egress)
            .map(|grant| format!("\"{grant}\""))
            .collect();
        let fix = || {
            format!(
                "to allow it, give {} `egress: [{}]` in the config",
                self.run.agent,
                hosts.join(", ")
            )
        };
        end.egress_fix = end
            .egress_fix
            .take()
            .or((!taken.wanted_egress.is_empty()).then(|| self.log.mask.apply(&fix())));
    }

    /// Returns where the guest put work that it found in the clone.
    pub async fn check_out(
        &self,
        guest: &Guest,
        start: Sha,
        is_scratch: bool,
    ) -> Result<Option<String>> {
        let run = &self.run;
        let sparse = if is_scratch {
            None
        } else {
            self.sparse_checkout(start).await?
        };
        let checkout = Checkout {
            // Under another name, so that what is done in a scratch clone is never collected as the run's.
            run: if is_scratch {
                "scratch".into()
            } else {
                self.name()
            },
            agent: run.agent.to_string(),
            trunk_name: self.trunk_name.clone(),
            trunk: run.trunk.to_string(),
            branch: run.branch.clone(),
            start: start.to_string(),
            is_scratch,
            author: self.session_by_hand().map(|session| session.author.clone()),
            sparse,
        };
        containers::check_out(guest, &self.repo, checkout).await
    }

    /// Returns what the checkout of a repo with very many tasks omits.
    async fn sparse_checkout(&self, start: Sha) -> Result<Option<SparseCheckout>> {
        let documents = self.run.receipt.iter();
        let needs = CheckoutNeeds {
            config: self.config.clone(),
            trunk: self.run.trunk,
            start,
            paths: documents.map(|document| document.path.clone()).collect(),
        };
        let repo = self.repo.clone();
        let choose = move || sparse_checkout::choose(&Repo::open(&repo)?, &needs);
        tokio::task::spawn_blocking(choose).await?
    }

    fn returned(
        &self,
        run: Run,
        end: End,
        session: Option<Session>,
        is_stranded: bool,
        cutoff: Option<Cutoff>,
    ) -> Event {
        let run = Run {
            end: Some(end),
            ..run
        };
        let mask = self.log.mask.clone();
        Event::Run(Box::new(Returned {
            task: self.task.clone(),
            run,
            session,
            is_stranded,
            cutoff,
            mask,
        }))
    }
}
