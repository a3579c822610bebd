//! Which of the ledger's proposed tickets have no task yet.

use std::collections::HashSet;

use anyhow::Result;

use crate::app::board::Board;
use crate::git::ledger::OpenTickets;
use crate::model::names::TaskId;
use crate::model::records::Ticket;

/// Each under an id that no task and no other of them has, oldest first.
pub fn open_tickets(board: &Board, recorded: &OpenTickets) -> Result<Vec<Ticket>> {
    let mut all: Vec<&Ticket> = recorded.proposed.values().map(|ticket| &**ticket).collect();
    all.sort_by_key(|ticket| ticket.at);
    let mut given_ids = HashSet::new();
    let mut open = Vec::new();
    for ticket in all {
        if let Some(id) = free_id(board, ticket, &given_ids)? {
            given_ids.insert(id.clone());
            open.push(Ticket {
                id,
                ..ticket.clone()
            });
        }
    }
    Ok(open)
}

/// `None` if a task has been made of the ticket.
fn free_id(board: &Board, ticket: &Ticket, given: &HashSet<TaskId>) -> Result<Option<TaskId>> {
    for id in ticket.id.numbered() {
        match board.get(&id)?.map(|status| &status.facts.task) {
            Some(Ok(task)) if task.ticket.as_deref() == Some(&ticket.origin) => break,
            None if !given.contains(&id) => return Ok(Some(id)),
            _ => {}
        }
    }
    Ok(None)
}
