//! Work in review: what to say of it, who gives a second opinion, and the limit on the queue.

use std::sync::Arc;

use super::assess::Conditions;
use super::roster::Roster;
use crate::model::config::Config;
use crate::model::names::{Name, TaskId};
use crate::model::reasons::{DeniedHosts, HoldReason, ReviewConcern, TaskReason};
use crate::model::records::{End, Outcome};
use crate::model::task::Mode;
use crate::model::task_facts::TaskFacts;
use crate::model::task_status::{State, TaskStatus};

/// What a reviewer should know of the work that a run left.
pub fn concerns(facts: &TaskFacts, end: &End) -> Vec<ReviewConcern> {
    let mut broken = Vec::new();
    let mut failing_on_trunk = Vec::new();
    for check in end.failed_checks() {
        if check.fails_on_trunk {
            failing_on_trunk.push(check.name.clone());
        } else {
            broken.push(check.name.clone());
        }
    }

    let mut concerns = Vec::new();
    if !broken.is_empty() {
        concerns.push(ReviewConcern::BrokenChecks(broken));
    }
    if !failing_on_trunk.is_empty() {
        concerns.push(ReviewConcern::ChecksFailOnTrunk(failing_on_trunk));
    }
    if facts.has_work_off_branch() {
        concerns.push(ReviewConcern::WorkOffBranch);
    }
    if end.checks.iter().any(|check| check.passed.is_none()) {
        concerns.push(ReviewConcern::ChecksNotRun);
    }
    if let Some(hosts) = DeniedHosts::of(end) {
        concerns.push(ReviewConcern::Denied(hosts));
    }
    if !end.findings.is_empty() {
        concerns.push(ReviewConcern::PolicyFindings(end.findings.len()));
    }
    if facts
        .project_work_state()
        .is_some_and(|state| state.is_base_gone)
    {
        concerns.push(ReviewConcern::BaseGone);
    }
    if !facts.conflicts.is_empty() {
        concerns.push(ReviewConcern::Conflicts(facts.conflicts.clone()));
    } else if facts.repeats() {
        concerns.push(ReviewConcern::SlotsSkipped);
    }
    concerns
}

/// Who should give a second opinion now: not the author, and if possible not of the same vendor.
pub fn choose_reviewer(
    status: &TaskStatus,
    conditions: &Conditions<'_>,
    agents: &Roster,
) -> Option<Name> {
    let config = status.facts.config_of_runs(conditions.config)?;
    let listed = &config.review.by.as_ref()?.value;
    if conditions.halt.is_some() || !needs_opinion(status) {
        return None;
    }
    let facts = &status.facts;
    let task = facts.task.as_ref().ok()?;
    let run = facts.runs().last()?;
    let can_review = |name: &Name| {
        *name != run.agent
            && agents[name].hold_under(config).is_none()
            && conditions.repo_hold(facts, name).is_none()
            && conditions
                .spent_budget(facts, task, name, run.slot)
                .is_none()
    };
    let candidates = listed.iter().filter(|name| can_review(name));
    let reviewer = candidates.min_by_key(|name| have_same_vendor(config, name, &run.agent));
    reviewer.cloned()
}

fn needs_opinion(status: &TaskStatus) -> bool {
    let facts = &status.facts;
    if status.state != State::Review || status.is_withdrawn() || facts.stale_base.is_some() {
        return false;
    }
    // Work that is back in review because its project has moved has had its opinion.
    if facts.work.is_none() {
        return false;
    }
    let Some(opinion) = facts.opinion() else {
        return true;
    };
    // An opinion that was cut short is asked for again. One that failed is not.
    match &opinion.end {
        Some(end) => !matches!(end.outcome, Outcome::Answered | Outcome::Failed),
        None => false,
    }
}

fn have_same_vendor(config: &Config, one: &Name, other: &Name) -> bool {
    let vendor = |name: &Name| {
        let agent = config.agent(name)?;
        Some(config.provider_of(agent)?.name)
    };
    vendor(one) == vendor(other)
}

/// Holds the queued tasks that would add new work to review, if `limit` places are taken.
pub fn hold_while_queue_is_full(tasks: &mut [TaskStatus], limit: usize) {
    let holders: Arc<[TaskId]> = tasks
        .iter()
        .filter(|status| takes_a_place(status))
        .map(|status| status.facts.id.clone())
        .collect();
    if holders.len() < limit {
        return;
    }
    for status in tasks {
        let is_new_work = status.facts.work.is_none() && makes_changes(&status.facts);
        if status.state == State::Queued && is_new_work {
            let holders = holders.clone();
            let hold = HoldReason::ReviewQueueFull { holders, limit };
            status.set_reason(TaskReason::Waiting(hold));
        }
    }
}

/// Work that will reach review without anybody's help counts too, or the queue would overfill.
fn takes_a_place(status: &TaskStatus) -> bool {
    let has_work = status.facts.work.is_some();
    match status.state {
        State::Review => true,
        State::Running => makes_changes(&status.facts),
        State::Queued => has_work,
        State::Waiting => match status.hold() {
            // One client's spent budget must not keep the others' tasks from starting.
            Some(HoldReason::Agent(hold)) if hold.is_of_client_or_project() => false,
            _ => has_work && status.wakes_at.is_some(),
        },
        _ => false,
    }
}

fn makes_changes(facts: &TaskFacts) -> bool {
    matches!(&facts.task, Ok(task) if task.mode == Mode::Change)
}
