//! One visit to a source: it sends the answers that are due, and takes the tickets that fit.
//!
//! It runs on a thread of its own, and blocks on git and on the network.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::runtime::Handle;
use tracing::info;

use super::answers::send_once;
use super::room::{Place, Room};
use crate::app::tickets::answers::Answer;
use crate::app::tickets::queue::DeskQueue;
use crate::app::tickets::{Incoming, Intake, Template};
use crate::base::clock;
use crate::base::http::DeliveryError;
use crate::gate::Approved;
use crate::git::{Repo, ledger};
use crate::integrations::forge::Cache;
use crate::integrations::tickets::{Cursor, Issues, OpenMailbox, answer_mail, desk};
use crate::model::names::Name;
use crate::model::records::Ticket;
use crate::model::ticket::{Origin, Source};
use crate::store::mask::Mask;
use crate::store::secrets::Secrets;
use crate::store::{Database, StateDir};

/// The kind of the notes that hold each mailbox's [`Cursor`].
pub const MAILBOX_NOTES: &str = "mailbox";

/// No further failure of a visit is reported once the causes are this long.
const MAX_CAUSES_BYTES: usize = 2000;

const NOT_CONFIGURED: &str = "the config no longer has it";

pub struct Visit {
    pub source: Source,
    pub control_repo: PathBuf,
    pub state_dir: StateDir,
    pub secrets: Secrets,
    pub approved: Arc<Approved>,
    pub forge_cache: Cache,
    pub answers: Vec<Answer>,
    pub room: Room,
}

pub struct TicketVisitResult {
    pub source: Source,
    pub tickets: Vec<Ticket>,
    pub answered: Vec<Origin>,
    /// How many tickets found no room. `None` if the source could not be read.
    pub left_over: Option<usize>,
    /// What room is left.
    pub room: Room,
    /// It `is_particular` if it is about one ticket, and the source itself works.
    pub error: Option<DeliveryError>,
    pub forge_cache: Cache,
    /// How far a mailbox has been read, if that has changed.
    pub cursor: Option<Cursor>,
}

struct Visitor<'a> {
    visit: &'a Visit,
    repo: Repo,
    database: Database,
    mask: &'a Mask,
    result: &'a mut TicketVisitResult,
}

impl Visit {
    pub fn perform(mut self) -> TicketVisitResult {
        let mut result = TicketVisitResult {
            source: self.source.clone(),
            tickets: Vec::new(),
            answered: Vec::new(),
            left_over: None,
            room: self.room,
            error: None,
            forge_cache: std::mem::take(&mut self.forge_cache),
            cursor: None,
        };
        let mask = self.secrets.mask(&self.approved.config);
        if let Err(mut error) = self.try_to_perform(&mask, &mut result) {
            error.is_particular = false;
            result.error = Some(error);
        }
        if let Some(error) = &mut result.error {
            error.cause = mask.apply(&error.cause);
        }
        result
    }

    fn try_to_perform(
        &self,
        mask: &Mask,
        result: &mut TicketVisitResult,
    ) -> Result<(), DeliveryError> {
        let database = self.state_dir.database()?;
        let mut visitor = Visitor {
            visit: self,
            repo: Repo::open(&self.control_repo)?,
            database: database.context("the daemon has no database")?,
            mask,
            result,
        };
        match &self.source {
            Source::Issues(project) => visitor.visit_forge(project),
            Source::Desk(desk) => visitor.visit_desk(desk),
            Source::Mailbox(mailbox) => visitor.visit_mailbox(mailbox),
        }
    }
}

impl Visitor<'_> {
    fn visit_forge(&mut self, name: &Name) -> Result<(), DeliveryError> {
        let visit = self.visit;
        let project = visit.approved.config.require_project(name)?;
        let forge = project.forge.as_ref().context(NOT_CONFIGURED)?;
        let settings = project.tickets.as_ref().context(NOT_CONFIGURED)?;
        let token = visit.secrets.require(&forge.secret)?;
        let cache = std::mem::take(&mut self.result.forge_cache);
        let mut issues = Issues::new(name, forge, token, cache);
        for answer in &visit.answers {
            let sent = block_on(issues.answer(&answer.ticket, &answer.text));
            self.note_answer(answer, sent)?;
        }

        let mut left_over = 0;
        for issue in block_on(issues.labelled(settings))? {
            if self.is_taken(&issue.origin)? {
                continue;
            }
            if !self.result.room.has(Place::of(issue.is_author_listed)) {
                left_over += 1;
                continue;
            }
            let what = issue.origin.describe();
            match block_on(issues.fetch(issue)) {
                Ok(incoming) => self.take(incoming)?,
                Err(error) => self.note_failure(&format!("{what} is not taken yet"), error)?,
            }
        }
        self.result.left_over = Some(left_over);
        self.result.forge_cache = issues.into_cache();
        Ok(())
    }

    fn visit_desk(&mut self, name: &Name) -> Result<(), DeliveryError> {
        let visit = self.visit;
        let queue = DeskQueue::of(&self.database, name);
        let mut left_over = 0;
        for ticket in queue.tickets()? {
            if self.is_taken(&ticket.origin)? {
                queue.remove(&ticket.origin)?;
            } else if self.result.room.has(Place::of(ticket.is_automatic)) {
                self.result.room.fill(Place::of(ticket.is_automatic));
                self.result.tickets.push(ticket);
            } else {
                left_over += 1;
            }
        }
        self.result.left_over = Some(left_over);

        let settings = visit.approved.config.desk(name).context(NOT_CONFIGURED)?;
        let secret = visit.secrets.require(&settings.secret)?;
        for answer in &visit.answers {
            let url = settings.reply_url.as_ref().context(NOT_CONFIGURED)?;
            let send = || block_on(desk::answer(&url.0, &secret, answer));
            let sent = send_once(&self.database, answer, send);
            self.note_answer(answer, sent)?;
        }
        // Without a valid template the webhook refuses every ticket, and `status` must say so.
        if let Err(error) = Template::of_desk(&self.repo, &visit.approved, name) {
            self.note_failure("none can be taken", error.into())?;
        }
        Ok(())
    }

    fn visit_mailbox(&mut self, name: &Name) -> Result<(), DeliveryError> {
        let visit = self.visit;
        let config = &visit.approved.config;
        for answer in &visit.answers {
            let channel = config.reply_channel(name).context(NOT_CONFIGURED)?;
            let send = || block_on(answer_mail(channel, &visit.secrets, answer));
            let sent = send_once(&self.database, answer, send);
            self.note_answer(answer, sent)?;
        }

        let settings = config.mailbox(name).context(NOT_CONFIGURED)?;
        let password = visit.secrets.require(&settings.secret)?;
        let earlier: Option<Cursor> = self.database.find_note(MAILBOX_NOTES, name)?;
        let opening = OpenMailbox::open(name, settings, &password, earlier.clone());
        let mut mailbox = block_on(opening)?;
        let read = self.read_mail(&mut mailbox);
        if earlier.as_ref() != Some(&mailbox.cursor) {
            self.result.cursor = Some(mailbox.cursor.clone());
        }
        read?;
        block_on(mailbox.close());
        Ok(())
    }

    fn read_mail(&mut self, mailbox: &mut OpenMailbox<'_>) -> Result<()> {
        let waiting = block_on(mailbox.waiting())?;
        let mut left_over = waiting.len();
        for uid in waiting {
            if !self.result.room.has(Place::Proposal) {
                break;
            }
            let listed = block_on(mailbox.list(uid))?;
            if !self.is_taken(&listed.origin)? {
                self.take(block_on(mailbox.fetch(listed))?)?;
            }
            mailbox.cursor.move_past(uid);
            left_over -= 1;
        }
        self.result.left_over = Some(left_over);
        Ok(())
    }

    fn is_taken(&self, origin: &Origin) -> Result<bool> {
        let mut just_taken = self.result.tickets.iter();
        if just_taken.any(|ticket| ticket.origin == *origin) {
            return Ok(true);
        }
        Ok(ledger::taken_ticket(&self.repo, origin)?.is_some())
    }

    fn take(&mut self, incoming: Incoming) -> Result<()> {
        let intake = Intake {
            repo: &self.repo,
            config: &self.visit.approved.config,
            mask: self.mask,
            now: clock::now(),
        };
        let ticket = intake.take(incoming)?;
        self.result.room.fill(Place::of(ticket.is_automatic));
        self.result.tickets.push(ticket);
        Ok(())
    }

    fn note_answer(
        &mut self,
        answer: &Answer,
        sent: Result<(), DeliveryError>,
    ) -> Result<(), DeliveryError> {
        let ticket = answer.ticket.describe();
        if let Err(error) = sent {
            let task = &answer.task;
            let what = format!("the answer to {ticket} (cancelling {task} gives it up)");
            return self.note_failure(&what, error);
        }
        info!("{}: {ticket} is answered", answer.task);
        self.result.answered.push(answer.ticket.clone());
        Ok(())
    }

    /// One ticket's failure lets the visit go on, unless the source has asked to be left alone.
    fn note_failure(&mut self, what: &str, mut error: DeliveryError) -> Result<(), DeliveryError> {
        error.cause = format!("{what}: {}", error.cause);
        if error.wait.is_some() {
            return Err(error);
        }
        error.is_particular = true;
        match &mut self.result.error {
            None => self.result.error = Some(error),
            Some(first) if first.cause.len() < MAX_CAUSES_BYTES => {
                first.cause += &format!("; and {}", error.cause);
            }
            Some(_) => {}
        }
        Ok(())
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    Handle::current().block_on(future)
}
