//! The ledger's records of tickets. Only those with something still to happen are held in memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;

use super::{BRANCH, Ledger, MAX_SUBJECT_LENGTH, format};
use crate::base::text;
use crate::git::{Repo, TreeEdits};
use crate::model::names::{Sha, TaskId};
use crate::model::records::{TakenTicket, Ticket};
use crate::model::ticket::Origin;

const PROPOSED_FOLDER: &str = "tickets/proposed";
const UNANSWERED_FOLDER: &str = "tickets/unanswered";
const TAKEN_FOLDER: &str = "tickets/taken";

/// Both maps are by [`Origin::key`].
#[derive(Default)]
pub struct OpenTickets {
    /// The tickets that had no task when the daemon last looked.
    pub proposed: BTreeMap<String, Arc<Ticket>>,
    /// The tasks whose signed words are yet to reach their tickets.
    pub unanswered: BTreeMap<String, TaskId>,
}

pub enum TicketChange {
    Taken(Box<Ticket>),
    /// The proposal with this key has a task, which may be a cancelled one.
    Settled(String),
    AnswerSigned {
        key: String,
        task: TaskId,
    },
    /// The answer with this key is no longer to be sent.
    AnswerWithdrawn(String),
    Answered(Origin),
}

impl OpenTickets {
    pub(super) fn follow(&mut self, repo: &Repo, old_tree: Option<Sha>, tree: Sha) -> Result<()> {
        format::follow_folder(&mut self.proposed, repo, PROPOSED_FOLDER, old_tree, tree)?;
        format::follow_folder(
            &mut self.unanswered,
            repo,
            UNANSWERED_FOLDER,
            old_tree,
            tree,
        )
    }
}

/// The record of a ticket on the ledger's branch as it now is, if it has ever been taken.
pub fn taken_ticket(repo: &Repo, origin: &Origin) -> Result<Option<TakenTicket>> {
    let Some(head) = repo.branch(BRANCH) else {
        return Ok(None);
    };
    let path = taken_path(origin);
    let entry = repo.entry(repo.tree_of(head)?, &path)?;
    let record = format::read_json(repo, &path, entry)?;
    record.transpose().map_err(anyhow::Error::msg)
}

impl Ledger {
    /// Writes the changes as one commit.
    pub fn append_tickets(&mut self, repo: &Repo, changes: &[TicketChange]) -> Result<()> {
        self.migrate(repo)?;
        let mut edits = TreeEdits::new();
        let mut lines = Vec::new();
        for change in changes {
            let line = self.add_edits(change, &mut edits)?;
            lines.push(text::short(&line, MAX_SUBJECT_LENGTH));
        }
        let message = format!("Note the state of tickets\n\n{}", lines.join("\n"));
        self.commit(repo, &message, edits)?;
        Ok(())
    }

    /// Returns a line for the commit's message.
    fn add_edits(&self, change: &TicketChange, edits: &mut TreeEdits) -> Result<String> {
        let proposed_path = |key: &str| format!("{PROPOSED_FOLDER}/{key}.json");
        let unanswered_path = |key: &str| format!("{UNANSWERED_FOLDER}/{key}.json");
        match change {
            TicketChange::Taken(ticket) => {
                let origin = &ticket.origin;
                edits.insert(proposed_path(&origin.key()), Some(format::to_json(ticket)?));
                edits.insert(taken_path(origin), Some(taken_record(origin, false)?));
                Ok(format!("{}: taken", origin.key()))
            }
            TicketChange::Settled(key) => {
                edits.insert(proposed_path(key), None);
                Ok(format!("{key}: has its task"))
            }
            TicketChange::AnswerSigned { key, task } => {
                edits.insert(unanswered_path(key), Some(format::to_json(task)?));
                Ok(format!("{key}: awaits the delivery of {task}"))
            }
            TicketChange::AnswerWithdrawn(key) => {
                edits.insert(unanswered_path(key), None);
                Ok(format!("{key}: gets no answer"))
            }
            TicketChange::Answered(origin) => {
                let key = origin.key();
                if self.tickets.unanswered.contains_key(&key) {
                    edits.insert(unanswered_path(&key), None);
                }
                edits.insert(taken_path(origin), Some(taken_record(origin, true)?));
                Ok(format!("{key}: answered"))
            }
        }
    }
}

fn taken_record(origin: &Origin, is_answered: bool) -> Result<Vec<u8>> {
    format::to_json(&TakenTicket {
        origin: origin.clone(),
        is_answered,
    })
}

fn taken_path(origin: &Origin) -> String {
    let key = origin.key();
    format!("{TAKEN_FOLDER}/{}/{key}.json", format::shard(&key))
}
