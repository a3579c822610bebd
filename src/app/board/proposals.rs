//! The tasks that agents and tickets have proposed, and that nobody has yet accepted or declined.

use std::collections::BTreeMap;

use anyhow::Result;

use super::Board;
use crate::base::problem::refuse;
use crate::base::text;
use crate::model::names::{TaskId, slug};
use crate::model::project::ProjectId;
use crate::model::records::{Proposed, Ticket};
use crate::model::task_status::{State, TaskStatus};
use crate::model::ticket::Origin;

pub struct OpenProposal<'a> {
    pub proposer: Proposer<'a>,
    pub proposed: Proposed,
}

#[derive(Clone, Copy)]
pub enum Proposer<'a> {
    /// An agent proposed it during this task.
    Agent(&'a TaskStatus),
    Ticket(&'a Ticket),
}

impl<'a> OpenProposal<'a> {
    /// The project that its task would be in. `None` is the control repo.
    pub fn project(&self) -> Option<&'a ProjectId> {
        match self.proposer {
            Proposer::Agent(task) => task.facts.project.as_ref(),
            Proposer::Ticket(ticket) => ticket.project.as_ref(),
        }
    }

    /// Where it came from, and which project it is for.
    pub fn origin(&self) -> String {
        let mut origin = match self.proposer {
            Proposer::Agent(task) => format!("from {}", task.facts.id),
            Proposer::Ticket(ticket) => ticket.origin.describe(),
        };
        match (self.project(), self.proposer) {
            (Some(project), _) => origin += &format!(", for {project}"),
            (None, Proposer::Ticket(_)) => origin += ", for the control repo",
            (None, Proposer::Agent(_)) => {}
        }
        origin
    }

    /// Whether whoever accepts it may say which project it is for. Only a mail's is a guess.
    pub fn takes_project(&self) -> bool {
        let Proposer::Ticket(ticket) = self.proposer else {
            return false;
        };
        ticket.project.is_none() || matches!(ticket.origin, Origin::Mail { .. })
    }

    /// A value that changes with anything that its task would be made from.
    pub fn seen(&self) -> String {
        let task = match self.proposer {
            Proposer::Agent(task) => task,
            Proposer::Ticket(ticket) => return ticket.seen(),
        };
        let proposed = &self.proposed;
        let digest = text::digest([
            &*task.facts.id,
            &*proposed.id,
            &proposed.title,
            &proposed.description,
        ]);
        digest[..16].into()
    }
}

impl Board {
    /// Each open proposal under an id that no task has.
    pub fn proposals(&self) -> Vec<OpenProposal<'_>> {
        let mut open = BTreeMap::new();
        for task in self.listed() {
            if task.state == State::Cancelled {
                continue;
            }
            for proposed in proposals_of(task) {
                if let Some(id) = self.free_id(&proposed.id, &task.facts.id) {
                    let mut proposed = proposed.clone();
                    proposed.id = id.clone();
                    open.insert(
                        id,
                        OpenProposal {
                            proposer: Proposer::Agent(task),
                            proposed,
                        },
                    );
                }
            }
        }
        for ticket in &self.tickets {
            let proposal = OpenProposal {
                proposer: Proposer::Ticket(ticket),
                proposed: Proposed {
                    id: ticket.id.clone(),
                    title: ticket.title.clone(),
                    description: ticket.description.clone(),
                    graph: Vec::new(),
                },
            };
            open.insert(ticket.id.clone(), proposal);
        }
        open.into_values().collect()
    }

    /// A sentence for each thing that keeps tickets from being taken or answered.
    pub fn describe_ticket_holds(&self) -> Vec<String> {
        let holds = self.holds.tickets.iter();
        holds
            .flat_map(|(source, hold)| hold.describe(source))
            .collect()
    }

    /// The open proposal with this id, or the only one whose id starts so.
    pub fn find_proposal(&self, words: &str) -> Result<OpenProposal<'_>> {
        let wanted = slug(words);
        let mut matches = self.proposals();
        matches.retain(|open| !wanted.is_empty() && open.proposed.id.starts_with(&wanted));
        let exact = matches.iter().position(|open| *open.proposed.id == *wanted);
        if let Some(position) = exact {
            return Ok(matches.swap_remove(position));
        }
        // The whole id of a settled or withdrawn proposal is never taken for the start of another.
        if matches.is_empty() || self.is_whole_id(&wanted)? {
            refuse!(
                NotFound,
                "no open proposal has the id `{words}`",
                "`agentlab status` lists them"
            );
        }
        if matches.len() > 1 {
            let ids = text::some_of(matches.iter().map(|open| &*open.proposed.id));
            refuse!("`{words}` could be {ids}", "type more of the id");
        }
        Ok(matches.swap_remove(0))
    }

    /// Whether a task or any proposal has this id.
    fn is_whole_id(&self, id: &str) -> Result<bool> {
        let mut proposals = self.tasks.iter().flat_map(proposals_of);
        Ok(proposals.any(|proposed| *proposed.id == *id) || self.get(id)?.is_some())
    }

    /// An id for a proposal that no task has. `None` if a task has been made of the proposal.
    fn free_id(&self, stem: &TaskId, proposer: &TaskId) -> Option<TaskId> {
        for id in stem.numbered() {
            let Some(other) = self.in_memory(&id) else {
                return Some(id);
            };
            let is_made_of_it = match &other.facts.task {
                Ok(task) => task.proposed_by.as_deref() == Some(proposer),
                Err(_) => true,
            };
            if is_made_of_it {
                break;
            }
        }
        None
    }
}

fn proposals_of(task: &TaskStatus) -> impl Iterator<Item = &Proposed> {
    let ends = task.facts.runs().iter().filter_map(|run| run.end.as_ref());
    ends.flat_map(|end| &end.proposals)
}
