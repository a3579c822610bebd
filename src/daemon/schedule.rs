//! Each item that the loop reconciles has its own timer, its own error and its own retry, so one
//! that keeps failing holds only itself.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use jiff::Timestamp;
use tracing::{info, warn};

use super::timers::Timers;
use crate::base::problem::one_line;
use crate::base::retry::RetryPolicy;
use crate::model::names::TaskId;
use crate::model::progress::ExecutionKey;

/// An item that has failed more often in a row is shown to the operator outside the log, and a
/// daemon that is about to exit no longer waits for it.
const MAX_QUIET_FAILURES: u32 = 3;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Item {
    /// Reading the board. Nothing else can be done without it.
    Board,
    Task(TaskId),
    Execution(ExecutionKey),
    Holds,
    SpareLedger,
    LocalTampering,
    RemoteTampering,
    TamperingRecords,
    Chats,
    Console,
    Inbox,
    FetchedBranches,
    Remote,
    Forge,
    Projects,
    ProjectRecords,
    Tickets,
    Probes,
    IdleWorkspaces,
    Notices,
    Outbox,
    Sweep,
}

#[derive(Default)]
pub struct Schedule {
    timers: Timers<Item>,
    failures: BTreeMap<Item, Failure>,
    failures_in_this_pass: usize,
    /// The latest pass to end left steps untried, because so many others had failed.
    pub was_cut_short: bool,
}

struct Failure {
    error: anyhow::Error,
    /// How many times in a row the item has failed.
    count: u32,
}

impl Item {
    fn retry_policy(&self) -> RetryPolicy {
        match self {
            Self::Sweep => RetryPolicy::SWEEP,
            _ => RetryPolicy::LOOP_STEP,
        }
    }

    /// Names the item's work, as the subject of a sentence.
    fn work(&self) -> String {
        let work = match self {
            Self::Task(id) => return format!("the daemon's step for {id}"),
            Self::Execution(key) => return format!("the daemon's step for {}", key.line),
            Self::Board => "reading the board",
            Self::Holds => "recording what holds the work",
            Self::SpareLedger => "moving the ledger's spare ref",
            Self::LocalTampering => "checking the ledger's history",
            Self::RemoteTampering => "checking the history of the remote's ledger",
            Self::TamperingRecords => "recording changes that others made to the ledger",
            Self::Chats => "closing interrupted chats",
            Self::Console => "updating the console",
            Self::Inbox => "committing requests",
            Self::FetchedBranches => "taking in the remote's branches",
            Self::Remote => "preparing to fetch and push",
            Self::Forge => "preparing pull requests",
            Self::Projects => "preparing to fetch the projects",
            Self::ProjectRecords => "recording deliveries",
            Self::Tickets => "recording tickets",
            Self::Probes => "looking at the targets",
            Self::IdleWorkspaces => "closing idle workspaces",
            Self::Notices => "writing notifications",
            Self::Outbox => "reading the outbox",
            Self::Sweep => "the sweep",
        };
        work.into()
    }

    fn describe_failure(&self, error: &anyhow::Error) -> String {
        match self {
            Self::Board => one_line(error),
            _ => format!("{} failed: {}", self.work(), one_line(error)),
        }
    }
}

impl Failure {
    fn is_lasting(&self) -> bool {
        self.count > MAX_QUIET_FAILURES
    }
}

impl Schedule {
    /// Timers expire only here, so an item that fails is not tried again within the same pass.
    pub fn begin_pass(&mut self, now: Timestamp) {
        self.timers.expire(now);
        self.failures_in_this_pass = 0;
    }

    /// Does an item's work unless the item is held. Returns whether it was done and succeeded.
    ///
    /// `work` returns when time alone will make more work for the item.
    pub fn reconcile(
        &mut self,
        item: Item,
        now: Timestamp,
        work: impl FnOnce() -> Result<Option<Timestamp>>,
    ) -> bool {
        if self.is_held(&item) {
            return false;
        }
        let result = work();
        let has_succeeded = result.is_ok();
        self.report(item, result, now);
        has_succeeded
    }

    /// As [`Self::reconcile`], for work that needs no timer.
    pub fn attempt(&mut self, item: Item, now: Timestamp, work: impl FnOnce() -> Result<()>) {
        self.reconcile(item, now, || work().map(|()| None));
    }

    /// Takes in what came of an item's work: when it is next due, or its error.
    pub fn report(&mut self, item: Item, result: Result<Option<Timestamp>>, now: Timestamp) {
        match result {
            Ok(due_at) => self.succeed(item, due_at),
            Err(error) => self.fail(item, error, now),
        }
    }

    pub fn succeed(&mut self, item: Item, due_at: Option<Timestamp>) {
        let failure = self.failures.remove(&item);
        if failure.is_some_and(|failure| failure.is_lasting()) {
            info!("{} works again", item.work());
        }
        match due_at {
            Some(time) => self.timers.set(item, time),
            None => self.timers.cancel(&item),
        }
    }

    /// The same error is logged only once in a row.
    pub fn fail(&mut self, item: Item, error: anyhow::Error, now: Timestamp) {
        let previous = self.failures.remove(&item);
        let previous_cause = previous.as_ref().map(|failure| one_line(&failure.error));
        if previous_cause != Some(one_line(&error)) {
            warn!("{}", item.describe_failure(&error));
        }
        let count = previous.map_or(0, |failure| failure.count) + 1;
        let retry_at = item.retry_policy().next_try(count, now);
        self.timers.set(item.clone(), retry_at);
        self.failures.insert(item, Failure { error, count });
        self.failures_in_this_pass += 1;
    }

    /// Whether the item has failed, and its retry is not yet due.
    pub fn is_held(&self, item: &Item) -> bool {
        self.failures.contains_key(item) && self.timers.is_set(item)
    }

    pub fn held_tasks(&self) -> HashSet<TaskId> {
        let mut held = HashSet::new();
        for item in self.failures.keys() {
            if let Item::Task(id) = item
                && self.timers.is_set(item)
            {
                held.insert(id.clone());
            }
        }
        held
    }

    pub fn tasks_that_keep_failing(&self) -> impl Iterator<Item = TaskId> {
        self.lasting_errors_of_tasks().into_keys()
    }

    pub fn has_timer(&self, item: &Item) -> bool {
        self.timers.is_set(item)
    }

    pub fn next_wake(&self) -> Option<Timestamp> {
        self.timers.earliest()
    }

    pub fn failures_in_this_pass(&self) -> usize {
        self.failures_in_this_pass
    }

    /// Forgets the failure of each item that is not held and has no work left, such as a task that
    /// has been cancelled.
    pub fn forget_failures_unless(&mut self, has_work: impl Fn(&Item) -> bool) {
        self.failures
            .retain(|item, _| self.timers.is_set(item) || has_work(item));
    }

    pub fn forget_all_failures(&mut self) {
        self.failures.clear();
    }

    /// Whether a failure is so recent that its retry is worth waiting for before the daemon exits.
    pub fn awaits_retry(&self) -> bool {
        let mut failures = self.failures.iter();
        failures.any(|(item, failure)| !failure.is_lasting() && self.timers.is_set(item))
    }

    /// The item's error, if it keeps failing.
    pub fn lasting_error(&self, item: &Item) -> Option<String> {
        let failure = self.failures.get(item)?;
        if failure.is_lasting() {
            Some(one_line(&failure.error))
        } else {
            None
        }
    }

    pub fn lasting_errors_of_tasks(&self) -> BTreeMap<TaskId, String> {
        let mut errors = BTreeMap::new();
        for (item, failure) in &self.failures {
            if let Item::Task(id) = item
                && failure.is_lasting()
            {
                errors.insert(id.clone(), one_line(&failure.error));
            }
        }
        errors
    }

    /// A sentence for each item but the board that keeps failing.
    pub fn lasting_failures(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        for (item, failure) in &self.failures {
            if failure.is_lasting() && *item != Item::Board {
                sentences.push(item.describe_failure(&failure.error));
            }
        }
        sentences
    }

    /// The error of the first item that is still failing, for the daemon to exit with.
    pub fn into_result(mut self) -> Result<()> {
        match self.failures.pop_first() {
            None => Ok(()),
            Some((Item::Board, failure)) => Err(failure.error),
            Some((item, failure)) => Err(failure.error.context(format!("{} failed", item.work()))),
        }
    }
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;

    const START: Timestamp = Timestamp::UNIX_EPOCH;

    fn fail_forge(schedule: &mut Schedule, now: Timestamp) {
        schedule.begin_pass(now);
        schedule.attempt(Item::Forge, now, || bail!("it is broken"));
    }

    #[test]
    fn an_item_that_fails_is_held_until_its_retry_and_no_other_is() {
        let mut schedule = Schedule::default();
        fail_forge(&mut schedule, START);

        assert!(!schedule.reconcile(Item::Forge, START, || Ok(None)));
        assert!(schedule.reconcile(Item::Outbox, START, || Ok(None)));

        let retry_at = RetryPolicy::LOOP_STEP.next_try(1, START);
        assert_eq!(schedule.next_wake(), Some(retry_at));
        schedule.begin_pass(retry_at);
        assert!(schedule.reconcile(Item::Forge, retry_at, || Ok(None)));
        assert!(schedule.into_result().is_ok());
    }

    #[test]
    fn an_item_that_keeps_failing_is_shown_and_is_not_waited_for() {
        let mut schedule = Schedule::default();
        let mut now = START;
        for count in 1..=MAX_QUIET_FAILURES {
            fail_forge(&mut schedule, now);
            assert!(schedule.awaits_retry());
            assert!(schedule.lasting_failures().is_empty());
            now = RetryPolicy::LOOP_STEP.next_try(count, now);
            assert_eq!(schedule.next_wake(), Some(now));
        }
        fail_forge(&mut schedule, now);

        assert!(!schedule.awaits_retry());
        let sentence = "preparing pull requests failed: it is broken";
        assert_eq!(schedule.lasting_failures(), [sentence]);
        assert_eq!(one_line(&schedule.into_result().unwrap_err()), sentence);
    }
}
