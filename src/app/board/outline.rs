//! How the board is laid out for a person, in the terminal and in the console.

use std::cmp::Reverse;

use indexmap::IndexMap;
use jiff::Timestamp;

use super::{Board, Execution};
use crate::base::text;
use crate::model::layout;
use crate::model::names::Sha;
use crate::model::reasons::TaskReason;
use crate::model::records::{End, Reach, Run};
use crate::model::task_status::{State, TaskStatus};
use crate::model::values::keywords;

keywords!(
    Section {
        NeedsYou = "needs you",
        UnderWay = "under way",
        Next = "next",
        Waiting = "waiting",
        Finished = "finished",
    }
);

impl Section {
    pub fn title(self) -> String {
        let (initial, rest) = self.word().split_at(1);
        initial.to_uppercase() + rest
    }
}

impl Board {
    /// The tasks that are not finished. What needs a person comes first, and then what is newest.
    pub fn in_order(&self) -> Vec<&TaskStatus> {
        let mut tasks: Vec<&TaskStatus> = self.listed().collect();
        tasks.retain(|task| !task.state.is_finished());
        tasks
            .sort_by_cached_key(|task| (task.listed_with(), task.state, Reverse(task.last_news())));
        tasks
    }

    /// The executions of one approval.
    pub fn started_by(&self, approval: Sha) -> impl Iterator<Item = &Execution> {
        self.executions
            .iter()
            .filter(move |execution| execution.approval.commit == approval)
    }

    /// The executions that a task's landed work has brought about.
    pub fn executions_of(&self, task: &TaskStatus) -> Vec<&Execution> {
        let Some(landing) = &task.facts.landing else {
            return Vec::new();
        };
        // A target's `on_change` runs for many tasks, so what was approved before this one began
        // is left out. A commit's time has only whole seconds.
        let first_run = task.facts.runs().first();
        let began = first_run.map_or(i64::MIN, |run| run.started_at.as_second());
        self.executions
            .iter()
            .filter(|execution| landing.brings.contains(&execution.entry.line))
            .filter(|execution| execution.approval.at.as_second() >= began)
            .collect()
    }
}

impl TaskStatus {
    pub fn section(&self) -> Section {
        match self.listed_with() {
            State::Asking | State::Review | State::Failed | State::Invalid => Section::NeedsYou,
            State::Merged | State::Delivered | State::Running => Section::UnderWay,
            State::Queued => Section::Next,
            State::Waiting => Section::Waiting,
            State::Cancelled | State::Reverted | State::Done => Section::Finished,
        }
    }

    /// Whether the reason adds nothing to the state, so that a list can leave it out.
    pub fn reason_is_obvious(&self) -> bool {
        if matches!(self.reason, Some(TaskReason::AwaitsWorkspace { .. })) {
            return false;
        }
        if matches!(
            self.listed_with(),
            State::Queued | State::Running | State::Cancelled
        ) {
            return true;
        }
        self.reason
            .as_ref()
            .is_some_and(TaskReason::is_simply_ready)
    }

    /// The latest run that has ended.
    pub fn last_ended(&self) -> Option<(&Run, &End)> {
        let mut latest_first = self.facts.runs().iter().rev();
        latest_first.find_map(|run| Some((run, run.end.as_ref()?)))
    }

    /// How much there is to review, as in "3 files, with a plan".
    pub fn size(&self) -> Option<String> {
        if self.state != State::Review {
            return None;
        }
        let (_, end) = self.last_ended()?;
        let paths = end.paths.iter();
        let files = paths.filter(|path| !layout::is_within(path, layout::HANDOFFS));
        let mut size = text::count(files.count(), "file");
        if end.paths.iter().any(layout::is_plan) {
            size += ", with a plan";
        }
        Some(size)
    }

    /// When a run last started or ended, or its work landed.
    pub fn last_news(&self) -> Option<Timestamp> {
        let run = self.facts.runs().last()?;
        let run_news = run.end.as_ref().map_or(run.started_at, |end| end.at);
        match &self.facts.landing {
            Some(landing) => Some(run_news.max(landing.at)),
            None => Some(run_news),
        }
    }

    /// What it asked for beyond its workspace, added up over all of its runs and opinions.
    pub fn reach(&self) -> Vec<Reach> {
        let Some(record) = &self.facts.record else {
            return Vec::new();
        };
        let mut totals = IndexMap::new();
        let ends = record.all_runs().filter_map(|run| run.end.as_ref());
        for reach in ends.flat_map(|end| &end.reach) {
            let key = (reach.way.word(), &reach.what, reach.is_allowed);
            let total = totals.entry(key).or_insert_with(|| Reach {
                times: 0,
                ..reach.clone()
            });
            total.times = total.times.saturating_add(reach.times);
        }
        totals.into_values().collect()
    }

    /// The state among whose tasks it is listed. One that cannot go on without a person is listed
    /// with the invalid ones.
    fn listed_with(&self) -> State {
        match &self.reason {
            Some(TaskReason::Waiting(hold)) if hold.is_stuck() => State::Invalid,
            Some(TaskReason::CannotStart { .. }) => State::Invalid,
            Some(TaskReason::Merged(awaiting))
                if self.state == State::Merged && !awaiting.is_under_way() =>
            {
                State::Invalid
            }
            _ => self.state,
        }
    }
}
