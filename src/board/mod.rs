//! The state of every task and execution, as the commands show it and the daemon acts on it.
//!
//! `control`, `sources` and `landings` gather the facts; `cards` and `executions` judge them without any I/O.

pub mod briefing;
mod cards;
mod control;
mod dependencies;
mod executions;
mod history;
mod landings;
pub mod memory;
pub mod reading;
mod roster;
mod routing;
mod sources;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
pub use cards::{Card, Facts, State, assess};
pub use control::Control;
pub use executions::Execution;
pub use roster::Roster;
pub use sources::Source;

use crate::documents::names::{RepoPath, Sha, slug};
use crate::gate::Approved;
use crate::problem::refuse;
use crate::repo::records::Proposed;
use crate::text;

pub struct Board {
    pub trunk: Trunk,
    pub cards: Vec<Card>,
    pub agents: Roster,
    pub executions: Vec<Execution>,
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

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Halt {
    Fork(Vec<Sha>),
    Rewound(Sha),
}

impl Board {
    /// A task whose file is gone is no longer listed, once its run has stopped.
    pub fn listed(&self) -> impl Iterator<Item = &Card> {
        self.cards.iter().filter(|card| card.source.path.is_some() || card.state == State::Running)
    }

    /// What agents have proposed and nobody has yet accepted or declined, each with the task that it came from.
    pub fn proposals(&self) -> Vec<(&Card, &Proposed)> {
        let sources =
            self.cards.iter().filter(|card| card.source.path.is_some() && card.state != State::Cancelled);
        let all = sources.flat_map(|card| {
            let ends = card.source.runs().iter().filter_map(|run| run.end.as_ref());
            ends.flat_map(move |end| {
                end.proposals.iter().map(move |proposed| (&proposed.id, (card, proposed)))
            })
        });
        let mut open: BTreeMap<_, _> = all.collect();
        self.cards.iter().for_each(|card| _ = open.remove(&card.source.id));
        open.into_values().collect()
    }

    pub fn find_proposal(&self, words: &str) -> Result<(&Card, &Proposed)> {
        let (wanted, mut matches) = (slug(words), self.proposals());
        matches.retain(|(_, proposed)| !wanted.is_empty() && proposed.id.starts_with(&wanted));
        match matches[..] {
            [] => refuse!("no open proposal has the id `{words}`", "`agentlab status` lists them"),
            [first, ..] if matches.len() == 1 || *first.1.id == *wanted => Ok(first),
            _ => {
                let ids = text::some_of(matches.iter().map(|(_, proposed)| &*proposed.id));
                refuse!("`{words}` could be {ids}", "type more of the id")
            }
        }
    }

    /// The task with this id, or the only one whose id starts so.
    pub fn find(&self, words: &str) -> Result<&Card> {
        let wanted = slug(words);
        let on_trunk = || self.cards.iter().filter(|card| card.source.path.is_some());
        let exact = self
            .cards
            .iter()
            .find(|card| *card.source.id == *wanted || card.source.path.as_deref() == Some(words));
        let matches: Vec<&Card> =
            on_trunk().filter(|card| !wanted.is_empty() && card.source.id.starts_with(&wanted)).collect();
        match (exact, &matches[..]) {
            (Some(card), _) | (None, &[card]) => Ok(card),
            (None, []) => {
                let trunk = &self.trunk.name;
                match text::nearest(&wanted, on_trunk().map(|card| &*card.source.id)) {
                    Some(nearest) => {
                        refuse!("there is no task `{words}` on {trunk}", "did you mean {nearest}?")
                    }
                    None => refuse!(
                        "there is no task `{words}` on {trunk}",
                        "only committed tasks count; `agentlab status` lists them"
                    ),
                }
            }
            (None, several) => {
                let ids = text::some_of(several.iter().map(|card| &*card.source.id));
                refuse!("`{words}` could be {ids}", "type more of the id")
            }
        }
    }
}

impl Trunk {
    pub fn reason(&self) -> Option<String> {
        let unapproved = || {
            let paths = text::some_of(self.unapproved.iter().map(|path| &**path));
            format!("{} has unapproved changes to {paths}; `agentlab approve --trunk` shows them", self.name)
        };
        self.halt.as_ref().map(Halt::to_string).or_else(|| (!self.unapproved.is_empty()).then(unapproved))
    }
}

impl std::fmt::Display for Halt {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Fork(tips) => {
                let tips: Vec<String> = tips.iter().map(|tip| tip.short()).collect();
                write!(
                    formatter,
                    "the approvals {} fork the chain; nothing starts until `agentlab approve --trunk` joins them",
                    tips.join(" and ")
                )
            }
            Self::Rewound(lost) => {
                write!(
                    formatter,
                    "the approval {} is no longer on trunk; nothing starts until it is restored or you run `agentlab trust`",
                    lost.short()
                )
            }
        }
    }
}
