//! Takes tickets in, and answers them.
//!
//! Each source has one visit at a time, in the background, with its own timer and its own error.

mod answers;
mod automatic;
mod room;
mod visit;

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use tracing::info;

use self::answers::OwedAnswers;
use self::room::Room;
pub use self::visit::TicketVisitResult;
use self::visit::{MAILBOX_NOTES, Visit};
use super::delivery_backoff::DeliveryBackoff;
use super::projects::is_same_error;
use super::schedule::Item;
use super::{Daemon, Event, database_of};
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::tickets::answers::Answer;
use crate::app::tickets::queue::DeskQueue;
use crate::base::fail_points;
use crate::git::ledger::TicketChange;
use crate::integrations::forge::Cache;
use crate::model::config::Config;
use crate::model::names::Sha;
use crate::model::records::{Holds, TicketHold};
use crate::model::ticket::{Origin, Source};

/// `remote.poll` may be long, if a webhook reports pushes. No webhook reports a project's issues.
const MAX_POLL_INTERVAL: Duration = Duration::from_mins(1);
const MIN_POLL_INTERVAL: Duration = Duration::from_secs(1);
const MAX_VISITS: usize = 6;

#[derive(Default)]
pub struct Tickets {
    tracked: BTreeMap<Source, Tracked>,
    /// The visits whose findings the ledger does not have yet.
    unrecorded: Vec<TicketVisitResult>,
}

#[derive(Default)]
struct Tracked {
    backoff: DeliveryBackoff,
    /// When the last visit ended.
    visited_at: Option<Timestamp>,
    hold: TicketHold,
    forge_cache: Cache,
    /// What the last visit was made under: the approval, and the answers that it was to send.
    approval: Option<Sha>,
    answers: HashSet<String>,
    /// The room that the last visit left.
    room: Room,
}

impl Tickets {
    pub fn is_busy(&self) -> bool {
        self.tracked.values().any(|tracked| tracked.backoff.is_busy)
    }

    pub fn add_holds(&self, config: &Config, holds: &mut Holds) {
        if self.tracked.is_empty() {
            return;
        }
        for source in config.ticket_sources() {
            if let Some(tracked) = self.tracked.get(&source)
                && tracked.hold != TicketHold::default()
            {
                holds.tickets.insert(source, tracked.hold.clone());
            }
        }
    }

    pub fn finish_visit(&mut self, mut result: TicketVisitResult, now: Timestamp) {
        let tracked = self.tracked.entry(result.source.clone()).or_default();
        tracked.visited_at = Some(now);
        tracked.room = result.room;
        tracked.forge_cache = std::mem::take(&mut result.forge_cache);
        if let Some(left_over) = result.left_over {
            tracked.hold.left_over = left_over;
        }
        let error = result.error.take();
        match (&tracked.hold.error, &error) {
            (Some(known), Some(new)) if is_same_error(known, &new.cause) => {}
            _ => tracked.hold.error = error.as_ref().map(|error| error.cause.clone()),
        }
        let is_about_one_ticket = error.as_ref().is_some_and(|error| error.is_particular);
        let subject = format!("reading {}", result.source.describe());
        tracked
            .backoff
            .finish(&subject, error.map_or(Ok(()), Err), now);
        // A ticket that fails every time must not slow the others down.
        if is_about_one_ticket {
            tracked.backoff.retry_at = None;
        }
        self.unrecorded.push(result);
    }
}

impl Daemon {
    pub(super) fn reconcile_tickets(&mut self, board: &Board, now: Timestamp) {
        if self.schedule.is_held(&Item::Tickets) {
            return;
        }
        if self.may_start_work() {
            let result = self.try_to_reconcile_tickets(board, now);
            self.schedule.report(Item::Tickets, result, now);
        } else if self.is_draining && !self.may_have_been_replaced() {
            // A visit that began before the drain may have sent an answer.
            let result = self.record_ticket_visits();
            let next_due = result.map(|has_written| has_written.then_some(now));
            self.schedule.report(Item::Tickets, next_due, now);
        }
    }

    /// Returns when it is next due. After a write to the ledger, that is at once, with a new board.
    fn try_to_reconcile_tickets(
        &mut self,
        board: &Board,
        now: Timestamp,
    ) -> Result<Option<Timestamp>> {
        automatic::request_tasks(&self.control, board, now)?;
        let mut changes = settled_proposals(&self.control, board);
        let owed = OwedAnswers::find(&self.control, board);
        changes.extend(owed.changes);
        for (task, error) in owed.failures {
            let item = Item::Task(task);
            if !self.schedule.is_held(&item) {
                self.schedule.fail(item, error, now);
            }
        }
        if !changes.is_empty() {
            self.write_tickets(&changes)?;
            return Ok(Some(now));
        }
        if self.record_ticket_visits()? {
            return Ok(Some(now));
        }
        if self.is_stopping {
            return Ok(None);
        }
        self.start_ticket_visits(board, &owed.due, now)
    }

    /// Stores what the visits have found: first in the ledger, and then how far each source has been
    /// read. Returns whether it wrote to the ledger.
    fn record_ticket_visits(&mut self) -> Result<bool> {
        let mut changes = Vec::new();
        for result in &self.tickets.unrecorded {
            for ticket in &result.tickets {
                automatic::note_intent(database_of(&self.control)?, ticket)?;
                changes.push(TicketChange::Taken(Box::new(ticket.clone())));
            }
            changes.extend(result.answered.iter().cloned().map(TicketChange::Answered));
        }
        if !changes.is_empty() {
            self.write_tickets(&changes)?;
        }
        // If any of this is lost, the next visit finds the tickets in the ledger and skips them.
        for result in std::mem::take(&mut self.tickets.unrecorded) {
            let database = database_of(&self.control)?;
            for ticket in &result.tickets {
                info!("{} is taken, as {}", ticket.origin.describe(), ticket.id);
                if let Origin::Desk { desk, .. } = &ticket.origin {
                    DeskQueue::of(database, desk).remove(&ticket.origin)?;
                }
            }
            if let (Source::Mailbox(name), Some(cursor)) = (&result.source, &result.cursor) {
                database.note(MAILBOX_NOTES, name, cursor)?;
            }
        }
        Ok(!changes.is_empty())
    }

    fn write_tickets(&mut self, changes: &[TicketChange]) -> Result<()> {
        self.ownership.announce(&mut self.control)?;
        let _fail_point = fail_points::around("ticket record");
        let control = &mut self.control;
        control.ledger.append_tickets(&control.repo, changes)
    }

    fn start_ticket_visits(
        &mut self,
        board: &Board,
        due_answers: &[Answer],
        now: Timestamp,
    ) -> Result<Option<Timestamp>> {
        let is_resident = self.is_resident();
        let approved = &board.trunk.approved;
        let tracked = &mut self.tickets.tracked;
        let mut busy = tracked.values().filter(|one| one.backoff.is_busy).count();
        let mut sources = approved.config.ticket_sources();
        sources.sort_by_cached_key(|source| tracked.get(source).and_then(|one| one.visited_at));

        let mut next_due: Option<Timestamp> = None;
        for source in sources {
            let tracked = tracked.entry(source.clone()).or_default();
            if tracked.backoff.is_busy || busy >= MAX_VISITS {
                continue;
            }
            let mut answers = due_answers.to_vec();
            answers.retain(|answer| answer.ticket.source() == source);
            let due_at = if tracked.has_news(&self.control, board, &source, &answers, now)? {
                now
            } else if is_resident {
                tracked.next_poll(poll_interval(&approved.config, &source), now)
            } else {
                continue;
            };
            if due_at > now {
                next_due = Some(next_due.map_or(due_at, |known| known.min(due_at)));
                continue;
            }
            let room = Room::of(&self.control, board, &source, now)?;
            tracked.backoff.is_busy = true;
            tracked.approval = Some(approved.commit);
            tracked.answers = answers.iter().map(|answer| answer.ticket.key()).collect();
            busy += 1;
            let visit = Visit {
                control_repo: self.control.repo.folder().into(),
                state_dir: self.control.state_dir.clone(),
                secrets: self.options.secrets.clone(),
                approved: approved.clone(),
                forge_cache: std::mem::take(&mut tracked.forge_cache),
                source,
                answers,
                room,
            };
            let perform = move || Event::Tickets(Box::new(visit.perform()));
            self.background.spawn_blocking(perform);
        }
        Ok(next_due)
    }
}

impl Tracked {
    /// Whether a visit has something to do that the last one did not.
    fn has_news(
        &self,
        control: &ControlRepo,
        board: &Board,
        source: &Source,
        answers: &[Answer],
        now: Timestamp,
    ) -> Result<bool> {
        if self.approval != Some(board.trunk.approved.commit) {
            return Ok(true);
        }
        if self.backoff.retry_at.is_some() {
            // A new token or password is tried at once.
            return Ok(control.state_dir.credentials_changed_at() > self.visited_at);
        }
        let is_new = |answer: &Answer| !self.answers.contains(&answer.ticket.key());
        if answers.iter().any(is_new) {
            return Ok(true);
        }
        if let Source::Desk(desk) = source
            && DeskQueue::of(database_of(control)?, desk).count()? > self.hold.left_over
        {
            return Ok(true);
        }
        Ok(self.hold.left_over > 0 && Room::of(control, board, source, now)?.exceeds(self.room))
    }

    fn next_poll(&self, interval: Duration, now: Timestamp) -> Timestamp {
        let Some(visited_at) = self.visited_at else {
            return now;
        };
        let polled_at = visited_at.saturating_add(interval).unwrap_or(now);
        polled_at.max(self.backoff.retry_at.unwrap_or(polled_at))
    }
}

fn poll_interval(config: &Config, source: &Source) -> Duration {
    let mut interval = config.remote.poll.0.min(MAX_POLL_INTERVAL);
    if let Source::Mailbox(name) = source
        && let Some(mailbox) = config.mailbox(name)
    {
        interval = mailbox.poll.0;
    }
    interval.max(MIN_POLL_INTERVAL)
}

/// The ledger's proposals that the board no longer has, because each has a task.
fn settled_proposals(control: &ControlRepo, board: &Board) -> Vec<TicketChange> {
    let mut changes = Vec::new();
    for (key, recorded) in &control.ledger.tickets.proposed {
        let mut open = board.tickets.iter();
        if !open.any(|ticket| ticket.origin == recorded.origin) {
            changes.push(TicketChange::Settled(key.clone()));
        }
    }
    changes
}
