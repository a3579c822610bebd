//! The runs that the daemon has in hand, and their records in the ledger.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use tokio::sync::watch;

use super::attempt::Attempt;
use super::kept;
use super::run::{Returned, RunContext, Work};
use super::setbacks::ProviderBackoff;
use super::workspaces::Session;
use crate::app::board::{Board, Trunk};
use crate::app::briefing;
use crate::app::briefing::{grants, skills};
use crate::app::control_repo::ControlRepo;
use crate::broker::{Meter, Models};
use crate::git::Repo;
use crate::git::ledger::Record;
use crate::model::names::TaskId;
use crate::model::records::{Cause, End, Outcome, Run, TaskRecord};
use crate::model::spend::{Allowance, Usage};
use crate::model::task::Mode;
use crate::model::task_status::TaskStatus;
use crate::model::values::Span;
use crate::planner::decide::{Activity, Stop, WorkspaceId};
use crate::store::lease::Lease;
use crate::store::log::Log;
use crate::store::secrets::Secrets;

#[derive(Default)]
pub struct Runs {
    live: HashMap<TaskId, watch::Sender<Option<Stop>>>,
    /// Runs whose workspace was lost before their work was collected.
    stranded: HashMap<TaskId, End>,
    /// Runs that have ended, and are not yet so in the ledger.
    unrecorded: Vec<(TaskId, Run)>,
    pub setbacks: ProviderBackoff,
}

impl Runs {
    pub fn any(&self) -> bool {
        !self.live.is_empty()
    }

    pub fn activities(&self) -> HashMap<TaskId, Activity> {
        let activity = |stop: Option<Stop>| stop.map_or(Activity::Working, |_| Activity::Stopping);
        self.live
            .iter()
            .map(|(task, stop)| (task.clone(), activity(*stop.borrow())))
            .collect()
    }

    pub fn start(
        &mut self,
        control: &mut ControlRepo,
        (board, card): (&Board, &TaskStatus),
        (
            WorkspaceId {
                agent: name,
                number: seat,
            },
            lease,
        ): (&WorkspaceId, Option<&Lease>),
        secrets: &Secrets,
        now: Timestamp,
    ) -> Result<(RunContext, Work)> {
        let (source, trunk) = (&card.facts, &board.trunk);
        let config = &trunk.approved.config;
        let task = source.task.as_ref().map_err(|cause| anyhow!("{cause}"))?;
        let mut agent = config
            .agent(name)
            .context("the agent is not configured")?
            .clone();
        // What is masked and what is sent must be the same for the whole run, whatever is rotated meanwhile.
        let secrets = &secrets.as_of_now();
        let mask = secrets.mask(config);
        let want = card
            .pending_run
            .as_ref()
            .map(|want| (want.cause, want.slot));
        let by_hand = lease.map(|_| {
            (
                Cause::ByHand,
                want.map_or_else(|| source.runs().last()?.slot, |(_, slot)| slot),
            )
        });
        let (cause, slot, branch, briefing) = match (by_hand.or(want), source.work_so_far()) {
            (Some((cause, slot)), _) => {
                let mut briefing =
                    briefing::compose(&control.repo, board, card, task, name, &mask)?;
                briefing.text += lease.map_or("", |_| briefing::BY_HAND);
                (cause, slot, TaskStatus::branch(name, &task.id), briefing)
            }
            (None, work) => {
                let (run, head) = work
                    .and_then(|(run, end)| Some((run, end.head?)))
                    .context("there is no work to read")?;
                let briefing = briefing::compose_opinion(
                    &control.repo,
                    trunk,
                    task,
                    &run.agent,
                    name,
                    head,
                    &mask,
                )?;
                (Cause::Opinion, run.slot, run.branch.clone(), briefing)
            }
        };
        if cause == Cause::Opinion {
            // It may run what it reads, and that was written by an agent with other grants.
            (agent.egress, agent.services, agent.mcp) = Default::default();
            agent.web = false;
        }
        let mut record = source
            .record
            .as_deref()
            .cloned()
            .unwrap_or_else(|| TaskRecord::new(task.id.clone()));
        if record.runs.is_empty() {
            set_former_work_aside(&control.repo, &record)?;
        }
        let run = Run {
            number: record.list(cause).len() + 1,
            generation: record.generation,
            key: task.key.clone(),
            slot,
            cause,
            agent: name.clone(),
            routing: card
                .routing
                .clone()
                .filter(|_| !matches!(cause, Cause::Opinion | Cause::ByHand)),
            seat: *seat,
            branch,
            approval: trunk.approved.commit,
            trunk: trunk.head,
            rebased_onto: None,
            start: briefing.start,
            started_at: now,
            receipt: briefing.receipt,
            grants: grants::describe(config, &agent),
            end: None,
        };
        let allowance = Allowance::new(
            config,
            agent.budget,
            task.budget,
            source.budget_began(task, slot, now),
        );
        let meter = Meter::new(
            run.account(&task.id),
            allowance,
            control.spend.clone(),
            control.home.clone(),
        );
        // A person can work without the key. An agent that lacks it is never started.
        let models = config.provider_of(&agent).and_then(|provider| {
            let key = provider
                .key
                .as_ref()
                .map(|key| secrets.require(key))
                .transpose()
                .ok()?;
            Some(Models {
                config: config.clone(),
                provider,
                key,
                meter: meter.clone(),
            })
        });
        let skills = skills::load(&control.repo, &trunk.approved, name)?;

        // A log of this number belongs to a ledger that is gone.
        let _ = std::fs::remove_file(control.log_of(&task.id, &run));
        let (mut errand, stop) = errand(control, trunk, card, run.clone(), secrets)?;
        let _ = std::fs::remove_file(&errand.checkpoint);
        errand.settled = kept::settled_folders(board, &run)?;
        errand.lease = lease.cloned().map(|lease| (control.home.clone(), lease));
        std::fs::write(control.briefing_of(&task.id, &run), &briefing.text)?;
        let message = format!("{}: {} started by {name}", task.id, run.name());
        record.list(cause).push(run);
        record.landing = source.landing.clone();
        control
            .ledger
            .append(&control.repo, &message, &Record::Task(record))?;

        self.live.insert(task.id.clone(), stop);
        Ok((
            errand,
            Work::Attempt(Box::new(Attempt {
                agent,
                models,
                meter,
                skills,
                secrets: secrets.clone(),
                briefing: briefing.text,
            })),
        ))
    }

    pub fn recover(
        &mut self,
        control: &ControlRepo,
        trunk: &Trunk,
        card: &TaskStatus,
        secrets: &Secrets,
    ) -> Result<(RunContext, Work)> {
        let run = card.facts.in_progress().context("the run has ended")?;
        let (errand, stop) = errand(control, trunk, card, run.clone(), secrets)?;
        self.live.insert(card.facts.id.clone(), stop);
        let checkpoint = std::fs::read(&errand.checkpoint)
            .ok()
            .and_then(|bytes| serde_json::from_slice::<Run>(&bytes).ok());
        if let Some(run) = checkpoint.filter(|saved| saved.started_at == run.started_at) {
            // Once: a check that kills the daemon must not do so for ever.
            std::fs::remove_file(&errand.checkpoint)?;
            return Ok((errand, Work::Check(Box::new(run))));
        }
        let stranded = self.stranded.remove(&card.facts.id);
        let is_last_try = stranded.is_some();
        let end = stranded
            .unwrap_or_else(|| End::new(Outcome::Interrupted, "the daemon died during the run"));
        Ok((
            errand,
            Work::Collect {
                end: Box::new(end),
                is_last_try,
            },
        ))
    }

    pub fn stop(&mut self, task: &TaskId, why: Stop) {
        self.live
            .get(task)
            .iter()
            .for_each(|stop| _ = stop.send_replace(Some(why)));
    }

    pub fn returned(
        &mut self,
        returned: Returned,
        control: &ControlRepo,
        now: Timestamp,
    ) -> (WorkspaceId, Option<Session>) {
        let Returned {
            task,
            mut run,
            session,
            is_stranded,
            cutoff,
            mask,
        } = returned;
        self.live.remove(&task);
        let seat = WorkspaceId::new(&run.agent, run.seat);
        let mut end = run.end.take().unwrap_or_default();
        end.resets_at = end
            .resets_at
            .or(self.setbacks.note(&run.agent, cutoff, now));
        if is_stranded {
            self.stranded.insert(task, end);
        } else {
            let usage = control.spend.lock().by_model(&run.account(&task));
            let cost_usd = usage.values().copied().sum::<Usage>().cost();
            let end = End {
                at: now,
                usage,
                cost_usd,
                ..end
            };
            // This is the only way from a run into the ledger, and so to a forge, a channel or a briefing.
            let end = mask.apply_to_record(&end).unwrap_or_else(|_| End {
                at: now,
                head: end.head,
                ..End::new(
                    Outcome::Failed,
                    "its record could not be redacted; its log has the rest",
                )
            });
            self.unrecorded.push((
                task,
                Run {
                    end: Some(end),
                    ..run
                },
            ));
        }
        (seat, session)
    }

    pub fn record_ends(&mut self, control: &mut ControlRepo) -> Result<()> {
        while let Some((task, run)) = self.unrecorded.last() {
            for displaced in run.end.iter().flat_map(|end| &end.left_out.displaced) {
                kept::record_removal(control, displaced)?;
            }
            let mut record = control
                .ledger
                .readable_task(&control.repo, task)?
                .map_or_else(|| TaskRecord::new(task.clone()), |record| (*record).clone());
            let runs = record.list(run.cause);
            runs.pop_if(|last| last.end.is_none());
            // A visit by hand that changed nothing leaves the task as it was. The ledger's history has it.
            if run.cause != Cause::ByHand || run.ended(Outcome::Cancelled).is_none() {
                runs.push(Run {
                    number: runs.len() + 1,
                    ..run.clone()
                });
            }
            let message = format!(
                "{task}: {} {}",
                run.name(),
                run.end.as_ref().map_or(Outcome::Failed, |end| end.outcome)
            );
            control
                .ledger
                .append(&control.repo, &message, &Record::Task(record))?;
            self.unrecorded.pop();
        }
        Ok(())
    }
}

/// Frees the names of the branches that a deleted task with this id has left.
fn set_former_work_aside(repo: &Repo, record: &TaskRecord) -> Result<()> {
    for run in &record.former_runs {
        if run.branch.starts_with("agent/")
            && !repo.is_checked_out(&run.branch)?
            && let Some(kept) = repo.set_branch_aside(&run.branch)?
        {
            tracing::info!(
                "{} held a deleted task's work, which is now at {kept}",
                run.branch
            );
        }
    }
    Ok(())
}

fn errand(
    control: &ControlRepo,
    trunk: &Trunk,
    card: &TaskStatus,
    run: Run,
    secrets: &Secrets,
) -> Result<(RunContext, watch::Sender<Option<Stop>>)> {
    let (source, config) = (&card.facts, &trunk.approved.config);
    let task = source.task.as_ref().ok();
    let limits = [
        config.agent(&run.agent).map(|agent| agent.timeout),
        task.and_then(|task| task.timeout),
    ];
    let last_end = source.runs().iter().rev().find_map(|run| run.end.as_ref());
    let (sender, stop) = watch::channel(None);
    let errand = RunContext {
        log: Log::append_to(&control.log_of(&source.id, &run), secrets.mask(config))?,
        checkpoint: control
            .log_of(&source.id, &run)
            .with_extension("unchecked.json"),
        output: control.output_of(&source.id, &run),
        lease: None,
        settled: Vec::new(),
        predecessor: source
            .work
            .as_ref()
            .map(|(branch, _)| branch.clone())
            .filter(|branch| *branch != run.branch),
        repo: control.repo.folder().into(),
        git_dir: control.repo.git_dir().into(),
        config: config.clone(),
        trunk_name: trunk.name.clone(),
        task: source.id.clone(),
        title: source.title().into(),
        mode: task.map_or(Mode::Change, |task| task.mode),
        timeout: limits
            .into_iter()
            .flatten()
            .min()
            .unwrap_or(Span(Duration::ZERO)),
        stop,
        landed: source.landing.as_ref().map(|landing| landing.head),
        is_scheduled: task.is_some_and(|task| task.schedule.is_some()),
        is_revision: run.cause == Cause::Request
            && last_end.is_some_and(|end| end.outcome == Outcome::Finished),
        run,
    };
    Ok((errand, sender))
}
