//! How many more tickets may be taken from a source. The rest wait where they are.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

use super::automatic;
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::daemon::database_of;
use crate::model::ticket::Source;

/// How many of one source's proposals may await a decision.
const MAX_OPEN_PROPOSALS: usize = 20;

/// What a ticket takes up.
#[derive(Clone, Copy)]
pub enum Place {
    Task,
    Proposal,
}

impl Place {
    pub fn of(is_author_listed: bool) -> Self {
        if is_author_listed {
            Self::Task
        } else {
            Self::Proposal
        }
    }
}

/// Tasks and proposals are counted apart, so that a stranger's flood holds no listed author's ticket.
#[derive(Debug, Clone, Copy, Default)]
pub struct Room {
    tasks: usize,
    proposals: usize,
}

impl Room {
    pub fn of(
        control: &ControlRepo,
        board: &Board,
        source: &Source,
        now: Timestamp,
    ) -> Result<Self> {
        let config = &board.trunk.approved.config;
        let per_hour = match source {
            Source::Issues(project) => config.issue_tickets(project).map(|issues| issues.per_hour),
            Source::Desk(desk) => config.desk(desk).map(|desk| desk.per_hour),
            Source::Mailbox(_) => None,
        };
        let hour_ago = now - SignedDuration::from_hours(1);
        let recent_tasks = automatic::count_since(database_of(control)?, source, hour_ago)?;
        let mut open_proposals = 0;
        for ticket in &board.tickets {
            if !ticket.is_automatic && ticket.origin.source() == *source {
                open_proposals += 1;
            }
        }
        Ok(Self {
            tasks: (per_hour.unwrap_or(0) as usize).saturating_sub(recent_tasks),
            proposals: MAX_OPEN_PROPOSALS.saturating_sub(open_proposals),
        })
    }

    pub fn has(self, place: Place) -> bool {
        match place {
            Place::Task => self.tasks > 0,
            Place::Proposal => self.proposals > 0,
        }
    }

    pub fn fill(&mut self, place: Place) {
        match place {
            Place::Task => self.tasks -= 1,
            Place::Proposal => self.proposals -= 1,
        }
    }

    pub fn exceeds(self, other: Self) -> bool {
        self.tasks > other.tasks || self.proposals > other.proposals
    }
}
