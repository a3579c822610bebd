//! How the board is laid out for a person, in the terminal and in the console. No I/O.

use jiff::Timestamp;

use super::{Board, Execution};
use crate::base::text;
use crate::model::layout;
use crate::model::names::Sha;
use crate::model::records::{End, Reach, Run};
use crate::model::task_status::{State, TaskStatus};
use crate::model::values::keywords;

keywords!(Section { NeedsYou = "needs you", UnderWay = "under way", Next = "next", Waiting = "waiting", Finished = "finished" });

impl Section {
    pub fn title(self) -> String {
        self.word()[..1].to_uppercase() + &self.word()[1..]
    }
}

impl Board {
    /// The tasks that are not finished. What needs a person comes first, and then what is newest.
    pub fn in_order(&self) -> Vec<&TaskStatus> {
        let mut cards: Vec<&TaskStatus> = self.listed().collect();
        cards.retain(|task| !task.state.is_finished());
        cards.sort_by_cached_key(|card| {
            (card.rank(), card.state, std::cmp::Reverse(card.last_news()))
        });
        cards
    }

    pub fn started_by(&self, approval: Sha) -> impl Iterator<Item = &Execution> {
        self.executions
            .iter()
            .filter(move |execution| execution.approval.commit == approval)
    }

    /// Those that a task's landed work has brought about.
    pub fn executions_of(&self, card: &TaskStatus) -> Vec<&Execution> {
        let began = card
            .facts
            .runs()
            .first()
            .map(|run| run.started_at.as_second());
        // A target's `on_change` runs for many tasks; those from before this one began are not its own.
        let is_its_own = |execution: &&Execution| {
            card.facts
                .landing
                .as_ref()
                .is_some_and(|landing| landing.brings.contains(&execution.entry.line))
                && began <= Some(execution.approval.at.as_second())
        };
        self.executions.iter().filter(is_its_own).collect()
    }
}

impl TaskStatus {
    pub fn section(&self) -> Section {
        match self.rank() {
            State::Asking | State::Review | State::Failed | State::Invalid => Section::NeedsYou,
            State::Merged | State::Running => Section::UnderWay,
            State::Queued => Section::Next,
            State::Waiting => Section::Waiting,
            State::Cancelled | State::Done => Section::Finished,
        }
    }

    /// The state says it all, and the reason would be the same on every row.
    pub fn is_plain(&self) -> bool {
        matches!(
            self.state,
            State::Queued | State::Running | State::Cancelled
        ) || self
            .reason
            .as_ref()
            .is_some_and(|reason| reason.starts_with("ready:"))
    }

    pub fn last_ended(&self) -> Option<(&Run, &End)> {
        self.facts
            .runs()
            .iter()
            .rev()
            .find_map(|run| Some((run, run.end.as_ref()?)))
    }

    /// What there is to review.
    pub fn size(&self) -> Option<String> {
        let (_, end) = self.last_ended().filter(|_| self.state == State::Review)?;
        let paths: Vec<_> = end
            .paths
            .iter()
            .filter(|path| !layout::is_within(path, layout::HANDOFFS))
            .collect();
        let plan = if paths.iter().any(|path| layout::is_plan(path)) {
            ", with a plan"
        } else {
            ""
        };
        Some(text::count(paths.len(), "file") + plan)
    }

    pub fn last_news(&self) -> Option<Timestamp> {
        let run = self.facts.runs().last()?;
        let landed = self.facts.landing.as_ref().map(|landing| landing.at);
        landed.max(Some(run.end.as_ref().map_or(run.started_at, |end| end.at)))
    }

    /// Over all of the task's runs and opinions.
    pub fn reach(&self) -> Vec<Reach> {
        let mut all = indexmap::IndexMap::<_, u64>::new();
        for reach in self
            .facts
            .record
            .iter()
            .flat_map(|record| record.all_runs())
            .flat_map(|run| &run.end)
            .flat_map(|end| &end.reach)
        {
            let times = all
                .entry((reach.way.word(), &reach.what, reach.is_allowed))
                .or_default();
            *times = times.saturating_add(reach.times);
        }
        all.into_iter()
            .filter_map(|((way, what, is_allowed), times)| {
                Some(Reach {
                    way: way.parse().ok()?,
                    what: what.clone(),
                    is_allowed,
                    times,
                })
            })
            .collect()
    }

    fn rank(&self) -> State {
        let awaits_a_signature = self.state == State::Merged
            && self
                .reason
                .as_ref()
                .is_some_and(|reason| reason.contains("`agentlab approve"));
        if self.is_stuck || awaits_a_signature {
            State::Invalid
        } else {
            self.state
        }
    }
}
