//! Holds what a desk has sent until the daemon has room for it. A desk may never send it again.

use anyhow::Result;
use serde::de::IgnoredAny;

use crate::model::names::Name;
use crate::model::records::Ticket;
use crate::model::ticket::Origin;
use crate::store::Database;

pub const MAX_QUEUED: usize = 200;

pub struct DeskQueue<'a> {
    database: &'a Database,
    /// The kind of its notes in the database.
    kind: String,
}

impl<'a> DeskQueue<'a> {
    pub fn of(database: &'a Database, desk: &Name) -> Self {
        Self {
            database,
            kind: format!("ticket queued at {desk}"),
        }
    }

    pub fn has(&self, origin: &Origin) -> Result<bool> {
        let note: Option<IgnoredAny> = self.database.find_note(&self.kind, &origin.key())?;
        Ok(note.is_some())
    }

    pub fn count(&self) -> Result<usize> {
        self.database.count_notes(&self.kind)
    }

    /// Oldest first.
    pub fn tickets(&self) -> Result<Vec<Ticket>> {
        let mut tickets: Vec<Ticket> = self.database.notes(&self.kind)?.into_values().collect();
        tickets.sort_by_key(|ticket| ticket.at);
        Ok(tickets)
    }

    pub fn add(&self, ticket: &Ticket) -> Result<()> {
        self.database.note(&self.kind, &ticket.origin.key(), ticket)
    }

    pub fn remove(&self, origin: &Origin) -> Result<()> {
        self.database.forget(&self.kind, &origin.key())
    }
}
