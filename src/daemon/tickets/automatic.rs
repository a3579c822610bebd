//! Accepts the tickets of listed authors, through the inbox.
//!
//! The ledger may never authorise. So that a ticket is to be accepted is noted in the database, with
//! a digest of the ticket, before the ledger has it.

use anyhow::Result;
use jiff::Timestamp;

use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::submit::requests::{Relayed, Request};
use crate::daemon::database_of;
use crate::model::records::Ticket;
use crate::model::ticket::Source;
use crate::store::Database;

const INTENT_NOTES: &str = "ticket to accept";

pub fn note_intent(database: &Database, ticket: &Ticket) -> Result<()> {
    if ticket.is_automatic {
        database.note(INTENT_NOTES, &inbox_key(ticket), &ticket.seen())?;
    }
    Ok(())
}

/// Puts a request in the inbox for each noted ticket that the board now has.
pub fn request_tasks(control: &ControlRepo, board: &Board, now: Timestamp) -> Result<()> {
    for ticket in board.tickets.iter().filter(|ticket| ticket.is_automatic) {
        let database = database_of(control)?;
        let key = inbox_key(ticket);
        let Some(seen) = database.find_note(INTENT_NOTES, &key)? else {
            continue;
        };
        let relayed = Relayed {
            request: Request::Accept {
                id: ticket.id.to_string(),
                project: None,
            },
            by: ticket.origin.describe(),
            reply_to: None,
            seen: Some(seen),
        };
        database.receive(&key, &relayed, now)?;
        database.forget(INTENT_NOTES, &key)?;
    }
    Ok(())
}

/// How many of the source's tickets have been accepted in this way since a time.
pub fn count_since(database: &Database, source: &Source, since: Timestamp) -> Result<usize> {
    let pattern = format!("ticket {source} *");
    Ok(database.received(&pattern, since)?.len())
}

fn inbox_key(ticket: &Ticket) -> String {
    let origin = &ticket.origin;
    format!("ticket {} {}", origin.source(), origin.key())
}
