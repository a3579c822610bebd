//! Sends work in review back to its agent when what it was built on has moved: trunk conflicts with
//! it, or the work that it is stacked on has changed.

use std::collections::{HashMap, HashSet};

use super::assess::Conditions;
use crate::model::names::TaskId;
use crate::model::records::StackedWork;
use crate::model::records::{Cause, Run};
use crate::model::task::{Status, Task};
use crate::model::task_facts::TaskFacts;
use crate::model::task_status::{PendingRun, State, TaskStatus};

struct Planner<'a> {
    tasks: HashMap<&'a TaskId, &'a TaskStatus>,
    conditions: &'a Conditions<'a>,
}

/// Gives each task that is to be updated now its pending run.
pub fn request(tasks: &mut [TaskStatus], conditions: &Conditions<'_>) {
    let with_work = tasks.iter().filter(|task| task.facts.work.is_some());
    let planner = Planner {
        tasks: with_work.map(|task| (&task.facts.id, task)).collect(),
        conditions,
    };
    let mut due = HashSet::new();
    for (&id, task) in &planner.tasks {
        if planner.needs_update(task) && planner.has_settled_base(task) {
            due.insert(id.clone());
        }
    }
    for task in tasks.iter_mut().filter(|task| due.contains(&task.facts.id)) {
        task.state = State::Waiting;
        task.reason = None;
        task.pending_run = Some(PendingRun {
            cause: Cause::Update,
            slot: task.facts.runs().last().and_then(|run| run.slot),
            delay: None,
        });
    }
}

impl Planner<'_> {
    fn needs_update(&self, status: &TaskStatus) -> bool {
        let facts = &status.facts;
        let (Ok(task), Some(run), Some(work)) = (&facts.task, facts.runs().last(), &facts.work)
        else {
            return false;
        };
        if status.state != State::Review || task.status != Status::Open {
            return false;
        }
        let is_behind = run.below().iter().any(|below| self.has_moved(below));
        if !is_behind && !self.has_conflicts_to_mend(facts, task, run) {
            return false;
        }
        let conditions = self.conditions;
        let is_a_persons = run.cause == Cause::ByHand
            || run.end.as_ref().and_then(|end| end.head) != Some(work.head)
            || conditions.checkouts.contains(&work.name);
        let spent = conditions.spent_budget(facts, task, &run.agent, run.slot);
        !is_a_persons && spent.is_none()
    }

    fn has_conflicts_to_mend(&self, facts: &TaskFacts, task: &Task, last: &Run) -> bool {
        if facts.conflicts.is_empty() {
            return false;
        }
        let streak = facts.streak(task).iter();
        let updates = streak.filter(|run| run.cause == Cause::Update).count();
        let has_given_up = last.cause == Cause::Update
            && last
                .end
                .as_ref()
                .is_some_and(|end| end.has_left_conflicts || end.head == Some(last.start));
        updates < self.conditions.config.review.updates && !has_given_up
    }

    fn has_moved(&self, below: &StackedWork) -> bool {
        let task = self.tasks.get(&below.task);
        let work = task.and_then(|task| task.facts.work.as_ref());
        work.is_some_and(|work| work.head != below.head)
    }

    /// Whether all the work below it is in review as it is, so that one update will do.
    fn has_settled_base(&self, top: &TaskStatus) -> bool {
        let mut visited = HashSet::new();
        let mut pending = vec![top];
        while let Some(task) = pending.pop() {
            for below in task.facts.stacked_on() {
                let Some(&other) = self.tasks.get(&below.task) else {
                    continue;
                };
                if !other.can_be_base_of(task) || self.needs_update(other) {
                    return false;
                }
                if visited.insert(&below.task) {
                    pending.push(other);
                }
            }
        }
        true
    }
}
