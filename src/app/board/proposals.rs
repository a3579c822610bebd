//! The tasks that agents have proposed, and that nobody has yet accepted or declined.

use std::collections::BTreeMap;

use anyhow::Result;

use super::Board;
use crate::base::problem::refuse;
use crate::base::text;
use crate::model::names::{TaskId, slug};
use crate::model::project::ProjectId;
use crate::model::records::Proposed;
use crate::model::task_status::{State, TaskStatus};

pub struct OpenProposal<'a> {
    /// The task during which an agent proposed it.
    pub proposer: &'a TaskStatus,
    pub proposed: Proposed,
}

impl OpenProposal<'_> {
    /// The project that its task would be in. `None` is the control repo.
    pub fn project(&self) -> Option<&ProjectId> {
        self.proposer.facts.project.as_ref()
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
                            proposer: task,
                            proposed,
                        },
                    );
                }
            }
        }
        open.into_values().collect()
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
