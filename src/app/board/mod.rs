//! The state of every task and execution, as the commands show it and the daemon acts on it.
//!
//! `control`, `sources` and `landings` gather the facts; `cards` and `executions` judge them without any I/O.

pub mod executions;
pub mod landings;
pub mod lost_approvals;
pub mod namesakes;
pub mod notices;
pub mod outline;
pub mod task_files;
pub mod unrecorded;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
pub use executions::Execution;

use crate::app::briefing::reading;
use crate::base::problem::refuse;
use crate::base::text;
use crate::gate::Approved;
use crate::model::halt::Halt;
use crate::model::names::{RepoPath, Sha, TaskId, slug};
use crate::model::records::{ExecutionRecord, Proposed};
use crate::model::task_status::{State, TaskStatus};
use crate::planner::roster::Roster;

pub struct Board {
    pub trunk: Trunk,
    pub cards: Vec<TaskStatus>,
    pub agents: Roster,
    pub executions: Vec<Execution>,
    /// What the ledger shows to have begun under approvals that trunk no longer has.
    pub lost_executions: Vec<ExecutionRecord>,
}

pub struct Trunk {
    pub name: String,
    pub head: Sha,
    pub tree: Sha,
    pub approved: Arc<Approved>,
    /// While there is one, nothing starts.
    pub halt: Option<Halt>,
    /// The paths, task files apart, in which the head differs from the approval.
    pub unapproved: Vec<RepoPath>,
}

impl Board {
    /// A task whose file is gone is no longer listed, once its run has stopped.
    pub fn listed(&self) -> impl Iterator<Item = &TaskStatus> {
        self.cards
            .iter()
            .filter(|card| card.facts.path.is_some() || card.state == State::Running)
    }

    /// What agents have proposed and nobody has yet accepted or declined, each with the task that it came from.
    pub fn proposals(&self) -> Vec<(&TaskStatus, Proposed)> {
        let mut open = BTreeMap::new();
        for card in self.listed().filter(|card| card.state != State::Cancelled) {
            for proposed in card
                .facts
                .runs()
                .iter()
                .flat_map(|run| &run.end)
                .flat_map(|end| &end.proposals)
            {
                let id = self.free_id(&proposed.id, &card.facts.id);
                open.extend(id.map(|id| {
                    (
                        id.clone(),
                        (
                            card,
                            Proposed {
                                id,
                                ..proposed.clone()
                            },
                        ),
                    )
                }));
            }
        }
        open.into_values().collect()
    }

    /// An id for a proposal that no other task has. `None`: a task has been made of it.
    fn free_id(&self, stem: &TaskId, from: &TaskId) -> Option<TaskId> {
        let mut ids = std::iter::once(stem.clone())
            .chain((2..).filter_map(|number| format!("{stem}-{number}").parse().ok()));
        ids.find_map(
            |id| match self.cards.iter().find(|card| card.facts.id == id) {
                None => Some(Some(id)),
                Some(card) => card
                    .facts
                    .task
                    .as_ref()
                    .map_or(true, |task| task.proposed_by.as_deref() == Some(from))
                    .then_some(None),
            },
        )?
    }

    pub fn find_proposal(&self, words: &str) -> Result<(&TaskStatus, Proposed)> {
        let (wanted, mut matches) = (slug(words), self.proposals());
        // The whole id of one that is settled or withdrawn is never taken for the start of another's.
        let is_whole = self.cards.iter().any(|card| {
            let mut proposed = card
                .facts
                .runs()
                .iter()
                .flat_map(|run| &run.end)
                .flat_map(|end| &end.proposals);
            *card.facts.id == *wanted || proposed.any(|proposed| *proposed.id == *wanted)
        });
        if is_whole {
            matches.retain(|(_, proposed)| *proposed.id == *wanted);
        } else {
            matches.retain(|(_, proposed)| !wanted.is_empty() && proposed.id.starts_with(&wanted));
        }
        match &matches[..] {
            [] => refuse!(
                "no open proposal has the id `{words}`",
                "`agentlab status` lists them"
            ),
            [first, ..] if matches.len() == 1 || *first.1.id == *wanted => Ok(first.clone()),
            _ => {
                let ids = text::some_of(matches.iter().map(|(_, proposed)| &*proposed.id));
                refuse!("`{words}` could be {ids}", "type more of the id")
            }
        }
    }

    /// The task with this id, or the only one whose id starts so.
    pub fn find(&self, words: &str) -> Result<&TaskStatus> {
        let wanted = slug(words);
        let on_trunk = || self.cards.iter().filter(|card| card.facts.path.is_some());
        let exact = self
            .cards
            .iter()
            .find(|card| *card.facts.id == *wanted || card.facts.path.as_deref() == Some(words));
        let matches: Vec<&TaskStatus> = on_trunk()
            .filter(|card| !wanted.is_empty() && card.facts.id.starts_with(&wanted))
            .collect();
        match (exact, &matches[..]) {
            (Some(card), _) | (None, &[card]) => Ok(card),
            (None, []) => {
                let trunk = &self.trunk.name;
                match text::nearest(&wanted, on_trunk().map(|card| &*card.facts.id)) {
                    Some(nearest) => {
                        refuse!(
                            "there is no task `{words}` on {trunk}",
                            "did you mean {nearest}?"
                        )
                    }
                    None => refuse!(
                        "there is no task `{words}` on {trunk}",
                        "only committed tasks count; `agentlab status` lists them"
                    ),
                }
            }
            (None, several) => {
                let ids = text::some_of(several.iter().map(|card| &*card.facts.id));
                refuse!("`{words}` could be {ids}", "type more of the id")
            }
        }
    }
}

impl Trunk {
    pub fn shelf(&self) -> reading::ReadingSource<'_> {
        reading::ReadingSource {
            name: &self.name,
            tree: self.tree,
            config: &self.approved.config,
        }
    }

    pub fn reason(&self) -> Option<String> {
        let unapproved = || {
            let paths = text::some_of(self.unapproved.iter().map(|path| &**path));
            format!(
                "{} has unapproved changes to {paths}; `agentlab approve --trunk` shows them",
                self.name
            )
        };
        self.halt
            .as_ref()
            .map(Halt::to_string)
            .or_else(|| (!self.unapproved.is_empty()).then(unapproved))
    }
}
