//! What a task's runs so far come to: a state, or the need for another run.

use super::assess::Conditions;
use super::refusals::{RefusedRuns, Waste};
use super::{review, schedule};
use crate::base::retry::RetryPolicy;
use crate::model::reasons::{Failure, HoldReason, LocalTime, RunFailure, TaskReason};
use crate::model::records::{Cause, End, Outcome, Run};
use crate::model::task::{Status, Task};
use crate::model::task_facts::TaskFacts;
use crate::model::task_status::PendingRun;

pub enum HistoryOutcome {
    Done,
    /// It needs no run now, for this reason.
    Settled(TaskReason),
    NeedsRun(PendingRun),
}

impl HistoryOutcome {
    pub fn failed(facts: &TaskFacts, failure: Failure) -> Self {
        Self::Settled(TaskReason::Failed {
            task: facts.id.clone(),
            failure,
            next_slot: None,
        })
    }

    /// `done`, unless work that has landed is still waiting for a plan.
    fn landed(facts: &TaskFacts) -> Self {
        match &facts.awaiting {
            Some(awaiting) => Self::Settled(TaskReason::Merged(awaiting.clone())),
            None => Self::Done,
        }
    }
}

pub fn outcome(facts: &TaskFacts, conditions: &Conditions<'_>) -> HistoryOutcome {
    if let Some(run) = facts.open_run() {
        return HistoryOutcome::Settled(running_reason(facts, run, conditions));
    }
    let task = match &facts.task {
        Ok(task) => task,
        Err(fault) => return outcome_without_task(facts, fault),
    };
    match task.status {
        Status::Done => HistoryOutcome::landed(facts),
        Status::Reverted => HistoryOutcome::Settled(TaskReason::Reverted {
            project: facts.project.as_ref().map(|project| project.name.clone()),
        }),
        // Calling off more work on something that has landed does not undo it.
        Status::Cancelled
            if task.schedule.is_none()
                && facts.landing.is_some()
                && facts.awaited_delivery().is_none() =>
        {
            HistoryOutcome::landed(facts)
        }
        Status::Cancelled => HistoryOutcome::Settled(TaskReason::Cancelled {
            task: facts.id.clone(),
        }),
        Status::Open | Status::Other(_) | Status::InText(_) => {
            let open_task = OpenTask {
                facts,
                task,
                streak: facts.streak(task),
                conditions,
            };
            schedule::apply(facts, task, open_task.outcome(), conditions)
        }
    }
}

fn running_reason(facts: &TaskFacts, run: &Run, conditions: &Conditions<'_>) -> TaskReason {
    let holds = conditions.holds;
    let cause = match run.project_id() {
        Some(project) => {
            let held = holds.projects.get(&project.name);
            held.and_then(|held| held.workspaces.get(&run.agent))
        }
        None => holds.agents.get(&run.agent),
    };
    if let Some(cause) = cause {
        let cause = cause.clone();
        return TaskReason::CannotCollect { cause };
    }
    let agent = run.agent.clone();
    if run.cause == Cause::ByHand {
        return TaskReason::WorkedByHand { agent };
    }
    let task = facts.id.clone();
    TaskReason::AtWork { task, agent }
}

/// The outcome for a task whose file is invalid or gone.
fn outcome_without_task(facts: &TaskFacts, fault: &str) -> HistoryOutcome {
    if facts.path.is_some() {
        let fault = fault.into();
        return HistoryOutcome::Settled(TaskReason::InvalidFile { fault });
    }
    if facts.has_landed() && facts.awaited_delivery().is_none() {
        return HistoryOutcome::landed(facts);
    }
    let message = fault.into();
    HistoryOutcome::Settled(TaskReason::FileDeleted { message })
}

/// A valid task that is neither running, nor marked as done or cancelled.
struct OpenTask<'a> {
    facts: &'a TaskFacts,
    task: &'a Task,
    /// Its last runs, as far back as they are for the task as it now reads and for one slot.
    streak: &'a [Run],
    conditions: &'a Conditions<'a>,
}

impl OpenTask<'_> {
    fn outcome(&self) -> HistoryOutcome {
        let facts = self.facts;
        if let Some(run) = self.streak.last()
            && let Some(end) = &run.end
        {
            return self.after_run(run, end);
        }
        // Work can be on trunk although the ledger has no run for it.
        if facts.runs().is_empty() && facts.has_landed() {
            return HistoryOutcome::landed(facts);
        }
        self.needs_run(Cause::Request, None)
    }

    fn after_run(&self, run: &Run, end: &End) -> HistoryOutcome {
        let facts = self.facts;
        if facts.has_landed() {
            return HistoryOutcome::landed(facts);
        }
        match end.outcome {
            Outcome::Interrupted | Outcome::Failed if run.cause == Cause::ByHand => {
                let agent = run.agent.clone();
                HistoryOutcome::failed(facts, Failure::ByHandCutShort { agent })
            }
            Outcome::Limited => self.after_limited_run(end),
            Outcome::Interrupted | Outcome::Cancelled => self.needs_run(Cause::Resumption, None),
            Outcome::Answered => HistoryOutcome::landed(facts),
            Outcome::Asked => HistoryOutcome::Settled(TaskReason::Asked {
                task: facts.id.clone(),
                agent: run.agent.clone(),
                question: end.question.clone().unwrap_or_default(),
            }),
            Outcome::Finished => self.after_finished_run(run, end),
            Outcome::Failed => self.after_failed_run(end),
        }
    }

    fn after_limited_run(&self, end: &End) -> HistoryOutcome {
        let refused = RefusedRuns::of(self.streak);
        let waste = refused.excessive_waste();
        let message = end.reason.clone().unwrap_or_default();
        // A task that repeats gives up its slot, as it does at its budget, so that the next one runs.
        let gives_up_slot = waste.is_some() && self.task.schedule.is_some();
        if gives_up_slot || refused.is_singled_out() {
            let runs = refused.count();
            return HistoryOutcome::failed(self.facts, Failure::RepeatedLimit { runs, message });
        }
        let hold = waste.map(|Waste { runs, amount }| HoldReason::WastedSpending {
            task: self.facts.id.clone(),
            runs,
            amount,
            message,
        });
        self.needs_run(Cause::Resumption, hold)
    }

    fn after_finished_run(&self, run: &Run, end: &End) -> HistoryOutcome {
        let facts = self.facts;
        let task = facts.id.clone();
        let is_remote = self.conditions.is_remote;
        if is_remote && !end.findings.is_empty() {
            let findings = end.findings.len();
            return HistoryOutcome::Settled(TaskReason::NotPushed { task, findings });
        }
        if facts.work.is_none() {
            let failure = if is_remote {
                Failure::BranchNotOnRemote
            } else {
                Failure::BranchDeleted {
                    branch: run.branch.clone(),
                    head: end.head,
                }
            };
            return HistoryOutcome::failed(facts, failure);
        }
        if let Some(base) = facts.stale_base_reason() {
            return HistoryOutcome::Settled(TaskReason::AwaitsRebase(base));
        }
        if self.should_send_back(run, end) {
            return self.needs_run(Cause::SentBack, None);
        }
        let concerns = review::concerns(facts, end);
        HistoryOutcome::Settled(TaskReason::InReview { task, concerns })
    }

    /// Whether the agent should be asked to mend failed checks or findings before a person looks.
    fn should_send_back(&self, run: &Run, end: &End) -> bool {
        let conditions = self.conditions;
        let has_faults = !end.findings.is_empty() || end.broken_checks().next().is_some();
        let is_round =
            |run: &&Run| run.cause != Cause::Update && run.ended(Outcome::Finished).is_some();
        let rounds = self.streak.iter().filter(is_round).count();
        let has_rounds_left = rounds <= conditions.config.review.rounds;
        let made_progress = end.head != Some(run.start) && run.cause != Cause::ByHand;
        let branch_head = self.facts.work.as_ref().map(|work| work.head);
        let is_as_the_run_left_it = branch_head == end.head;
        has_faults
            && has_rounds_left
            && made_progress
            && is_as_the_run_left_it
            && conditions
                .spent_budget(self.facts, self.task, &run.agent, run.slot)
                .is_none()
    }

    fn after_failed_run(&self, end: &End) -> HistoryOutcome {
        let config = self.conditions.config;
        let failure = RunFailure::of(end);
        let tries = self.count(Outcome::Failed);
        if !end.is_transient || tries > config.retry.times {
            return HistoryOutcome::failed(self.facts, Failure::RunFailed { failure, tries });
        }
        let at = RetryPolicy::failed_run(config.retry.wait.0).next_try(tries as u32, end.at);
        let delay = HoldReason::Retry {
            failure,
            number: tries,
            allowed: config.retry.times,
            at: LocalTime::new(at, &config.timezone, self.conditions.now),
        };
        self.needs_run(Cause::Retry, Some(delay))
    }

    /// Another run, for the same slot as the last if the task repeats.
    fn needs_run(&self, cause: Cause, delay: Option<HoldReason>) -> HistoryOutcome {
        let slot = match self.facts.runs().last() {
            Some(run) if self.task.schedule.is_some() => run.slot,
            _ => None,
        };
        HistoryOutcome::NeedsRun(PendingRun { cause, slot, delay })
    }

    fn count(&self, outcome: Outcome) -> usize {
        let runs = self.streak.iter();
        runs.filter(|run| run.ended(outcome).is_some()).count()
    }
}
