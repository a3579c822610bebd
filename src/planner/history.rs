//! What a task's runs so far come to: a state, or the wish for another run. No I/O.

use jiff::{SignedDuration, Timestamp};

use super::assess::Facts;
use crate::base::retry::RetryPolicy;
use crate::base::text;
use crate::model::records::{Cause, End, Outcome, Run, Way};
use crate::model::task::{Status, Task};
use crate::model::task_facts::TaskFacts;
use crate::model::task_status::{PendingRun, State};

const MAX_IN_VAIN: usize = 3;

pub enum HistoryOutcome {
    /// With its reason, and when time alone will change it.
    Is(State, String, Option<Timestamp>),
    Wants(PendingRun),
}

pub fn past(source: &TaskFacts, facts: &Facts<'_>, now: Timestamp) -> HistoryOutcome {
    let id = &source.id;
    if let Some(run) = source.open_run() {
        let reason = match facts.holds.agents.get(&run.agent) {
            Some(hold) => format!("its work cannot be collected yet: {hold}"),
            None if run.cause == Cause::ByHand => {
                format!(
                    "somebody is working on it by hand, in {}'s workspace",
                    run.agent
                )
            }
            None => format!(
                "{} is at work; watch with `agentlab logs {id} -f`",
                run.agent
            ),
        };
        return is(State::Running, reason);
    }
    let task = match &source.task {
        Ok(task) => task,
        Err(_) if source.path.is_none() && source.has_landed() => return landed(source),
        Err(cause) if source.path.is_none() => return is(State::Cancelled, cause.clone()),
        Err(cause) => return is(State::Invalid, cause.clone()),
    };
    match task.status {
        Status::Done => landed(source),
        // Calling off more work on something that has landed does not undo it.
        Status::Cancelled if task.schedule.is_none() && source.landing.is_some() => landed(source),
        Status::Cancelled => is(
            State::Cancelled,
            format!("its file says so; `agentlab retry {id}` brings it back"),
        ),
        Status::Open | Status::Other(_) | Status::InText(_) => {
            on_schedule(source, task, outcome(source, task, facts, now), facts, now)
        }
    }
}

fn outcome(source: &TaskFacts, task: &Task, facts: &Facts<'_>, now: Timestamp) -> HistoryOutcome {
    let (id, streak) = (&source.id, source.streak(task));
    let slot = source
        .runs()
        .last()
        .and_then(|run| run.slot)
        .filter(|_| task.schedule.is_some());
    let again = |cause, delay| HistoryOutcome::Wants(PendingRun { cause, slot, delay });
    let Some((run, end)) = streak.last().and_then(|run| Some((run, run.end.as_ref()?))) else {
        return if source.runs().is_empty() && source.has_landed() {
            landed(source)
        } else {
            again(Cause::Request, None)
        };
    };
    let so_far = |outcome| {
        streak
            .iter()
            .filter(|run| run.ended(outcome).is_some())
            .count()
    };
    match end.outcome {
        _ if source.has_landed() => landed(source),
        Outcome::Interrupted | Outcome::Failed if run.cause == Cause::ByHand => {
            let agent = &run.agent;
            is(
                State::Failed,
                format!(
                    "the work by hand was cut short, and is kept; go on with `agentlab attach {agent} --task {id}`, or `agentlab retry {id}`"
                ),
            )
        }
        Outcome::Limited
            if streak.iter().rev().take_while(|run| is_paid_for_nothing(run)).count() >= MAX_IN_VAIN =>
        {
            let cause = end.reason.as_deref().unwrap_or_default();
            is(
                State::Failed,
                format!(
                    "{MAX_IN_VAIN} paid runs in a row met a limit before changing anything ({cause}); see `agentlab logs {id}`, then `agentlab retry {id}`"
                ),
            )
        }
        Outcome::Interrupted | Outcome::Cancelled | Outcome::Limited => again(Cause::Resumption, None),
        Outcome::Answered => landed(source),
        Outcome::Asked => {
            let question = text::short(end.question.as_deref().unwrap_or_default(), 200);
            is(
                State::Asking,
                format!("{} asks \"{question}\"; reply with `agentlab answer {id} TEXT`", run.agent),
            )
        }
        Outcome::Finished if facts.is_remote && !end.findings.is_empty() => {
            let findings = text::count(end.findings.len(), "policy finding");
            is(
                State::Review,
                format!(
                    "it has {findings}, so it was not pushed; `agentlab show {id}` lists them, and `agentlab revise {id}` can have them mended"
                ),
            )
        }
        Outcome::Finished if source.work.is_none() && facts.is_remote => is(
            State::Failed,
            "the remote does not have its branch; the daemon pushes that again, and its machine says why if it cannot"
                .into(),
        ),
        Outcome::Finished if source.work.is_none() => {
            let restore = end.head.map(|head| format!("`git branch {} {}` brings it back, or ", run.branch, head.short()));
            let restore = restore.unwrap_or_default();
            is(State::Failed, format!("its branch was deleted unmerged; {restore}`agentlab retry {id}` starts afresh"))
        }
        Outcome::Finished if let Some(cause) = source.stale_base_reason() => is(State::Review, cause),
        Outcome::Finished => {
            let has_rounds = so_far(Outcome::Finished) <= facts.config.review.rounds;
            match has_rounds && is_worth_sending_back(source, task, (run, end), facts, now) {
                true => again(Cause::SentBack, None),
                false => is(State::Review, review_reason(source, end)),
            }
        }
        Outcome::Failed => {
            let (retry, failures) = (&facts.config.retry, so_far(Outcome::Failed));
            let cause = end.reason.as_deref().unwrap_or("the run failed");
            let cause = denial(end).map_or(cause.into(), |denial| format!("{cause}; {denial}"));
            if end.is_transient && failures <= retry.times {
                let at = RetryPolicy::failed_run(retry.wait.0).next_try(failures as u32, end.at);
                let when = facts.config.timezone.describe(at, now);
                return again(
                    Cause::Retry,
                    Some((at, format!("{cause}; retry {failures} of {} is at {when}", retry.times))),
                );
            }
            let tries = if failures > 1 { format!(" ({failures} tries)") } else { String::new() };
            is(State::Failed, format!("{cause}{tries}; see `agentlab logs {id}`, then `agentlab retry {id}`"))
        }
    }
}

/// A request that is itself too large for a provider's limit meets that limit in every run.
fn is_paid_for_nothing(run: &Run) -> bool {
    run.ended(Outcome::Limited).is_some_and(|end| {
        end.resets_at.is_some() && end.is_paid() && end.head.is_none_or(|head| head == run.start)
    })
}

fn is_worth_sending_back(
    source: &TaskFacts,
    task: &Task,
    (run, end): (&Run, &End),
    facts: &Facts<'_>,
    now: Timestamp,
) -> bool {
    let has_faults = !end.findings.is_empty() || end.broken_checks().next().is_some();
    let made_progress = end.head != Some(run.start) && run.cause != Cause::ByHand;
    let is_left_alone = source.work.as_ref().map(|(_, head)| *head) == end.head;
    has_faults
        && made_progress
        && is_left_alone
        && facts
            .task_budget(source, task, &run.agent, run.slot, now)
            .is_none()
}

fn denial(end: &End) -> Option<String> {
    let denied = end
        .reach
        .iter()
        .filter(|reach| reach.way == Way::Egress && !reach.is_allowed);
    let fix = end.egress_fix.as_ref().map(|fix| format!(" ({fix})"))?;
    Some(format!(
        "it was denied {}{fix}",
        text::some_of(denied.map(|reach| reach.what.as_str()))
    ))
}

fn review_reason(source: &TaskFacts, end: &End) -> String {
    let id = &source.id;
    let failed: Vec<&str> = end.broken_checks().map(|check| &*check.name).collect();
    let mut faults = Vec::new();
    faults.extend((!failed.is_empty()).then(|| format!("it fails {}", text::some_of(failed))));
    let on_trunk: Vec<&str> = end
        .failed_checks()
        .filter(|check| check.fails_on_trunk)
        .map(|check| &*check.name)
        .collect();
    if !on_trunk.is_empty() {
        faults.push(format!(
            "it fails {}, as trunk does too",
            text::some_of(on_trunk)
        ));
    }
    if source.has_work_off_branch() {
        faults.push("not all that it made is on the branch".into());
    }
    faults.extend(
        end.checks
            .iter()
            .any(|check| check.passed.is_none())
            .then(|| "not all checks ran".into()),
    );
    faults.extend(denial(end));
    faults.extend(
        (!end.findings.is_empty()).then(|| text::count(end.findings.len(), "policy finding")),
    );
    if !source.conflicts.is_empty() {
        faults.push(format!(
            "conflicts in {}",
            text::some_of(source.conflicts.iter().map(String::as_str))
        ));
        return format!("{}: `agentlab revise {id} --update`", faults.join("; "));
    }
    faults.extend(
        source
            .task
            .as_ref()
            .is_ok_and(|task| task.schedule.is_some())
            .then(|| "its slots are skipped until this is merged".into()),
    );
    format!(
        "{}: `agentlab review {id}`",
        if faults.is_empty() {
            "ready".into()
        } else {
            faults.join("; ")
        }
    )
}

/// The next slot is the first after the last one's work was settled. So however many went by while that
/// was unmerged, none runs; and however many went by while the daemon was down, one does.
fn on_schedule(
    source: &TaskFacts,
    task: &Task,
    past: HistoryOutcome,
    facts: &Facts<'_>,
    now: Timestamp,
) -> HistoryOutcome {
    let Some(schedule) = &task.schedule else {
        return past;
    };
    let ended = source
        .runs()
        .last()
        .and_then(|run| run.end.as_ref())
        .map(|end| end.at);
    let spent = |want: &PendingRun| {
        facts.task_budget(source, task, &source.runs().last()?.agent, want.slot, now)
    };
    let past = match &past {
        HistoryOutcome::Wants(want) if let Some(spent) = spent(want) => {
            is(State::Failed, format!("{spent} for this slot"))
        }
        _ => past,
    };
    let settled = match &past {
        HistoryOutcome::Wants(_) if source.runs().is_empty() && task.attempt <= 1 => {
            source.arrived.or(Some(now))
        }
        HistoryOutcome::Is(State::Done | State::Failed, ..) => {
            ended.max(source.landing.as_ref().map(|landing| landing.at))
        }
        _ => None,
    };
    let Some(settled) = settled else { return past };
    let earliest = task
        .not_before
        .and_then(|moment| moment.0.checked_sub(SignedDuration::from_secs(1)).ok());
    let zone = &facts.config.timezone;
    let Some(slot) = schedule.next_after(
        earliest.map_or(settled, |earliest| earliest.max(settled)),
        zone,
    ) else {
        return is(State::Waiting, "its schedule has no more slots".into());
    };
    let next = format!(
        "its next run is at {}",
        schedule.zone.as_ref().unwrap_or(zone).describe(slot, now)
    );
    match past {
        HistoryOutcome::Is(State::Failed, reason, _) if slot > now => {
            HistoryOutcome::Is(State::Failed, format!("{reason}; {next}"), Some(slot))
        }
        _ => HistoryOutcome::Wants(PendingRun {
            cause: Cause::Schedule,
            slot: Some(slot),
            delay: Some((slot, next)),
        }),
    }
}

/// `done`, unless work that has landed is still waiting for a plan.
fn landed(source: &TaskFacts) -> HistoryOutcome {
    source
        .awaiting
        .clone()
        .map_or(is(State::Done, String::new()), |reason| {
            is(State::Merged, reason)
        })
}

fn is(state: State, reason: String) -> HistoryOutcome {
    HistoryOutcome::Is(state, reason, None)
}
