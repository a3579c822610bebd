//! Which daemon the ledger belongs to.
//!
//! A machine is known by its database, and a copy of that looks like the same machine. So each process also has
//! an id of its own. It writes that in the ledger before it does anything, and stops when it finds another there.

use anyhow::{Context, Result};
use tracing::{info, warn};

use crate::app::board::Trunk;
use crate::app::control_repo::ControlRepo;
use crate::base::problem::refuse;
use crate::base::text;
use crate::git::ledger::{self, Record};
use crate::model::records::{DaemonRecord, Holds};

/// The kind of the database's notes on the ledger.
const NOTES: &str = "ledger";
/// This machine has had a ledger.
const WRITTEN: &str = "written";
/// That ledger was found to be gone, and the journal has yet to be started again.
const LOST: &str = "lost";

pub struct Ownership {
    host: String,
    host_name: String,
    pub process: String,
    /// The process that the ledger named when this one started.
    predecessor: Option<String>,
    /// This process has written its own id in the ledger.
    has_announced: bool,
    must_restart_journal: bool,
}

impl Ownership {
    /// Makes this machine the ledger's owner, and gives it a journal if it has none.
    pub fn take(control: &mut ControlRepo, take_over: bool) -> Result<Self> {
        if let Some(cause) = control.repo.branch_in_the_way(ledger::FOLDER) {
            anyhow::bail!("{cause}");
        }
        control.database = Some(control.home.create_database()?);
        control.trunk()?;
        control.ledger.refresh(&control.repo)?;
        let database = control.home.create_database()?;
        let owner = control.ledger.daemon.clone();
        let notes = database.notes::<()>(NOTES)?;
        let has_lost_ledger =
            notes.contains_key(LOST) || notes.contains_key(WRITTEN) && !control.ledger.exists();
        let mut ownership = Self {
            host: database.host_id()?,
            host_name: rustix::system::uname()
                .nodename()
                .to_string_lossy()
                .into_owned(),
            process: text::random_hex(8)?,
            predecessor: owner.process.clone(),
            has_announced: false,
            must_restart_journal: has_lost_ledger,
        };
        let is_foreign = !owner.host.is_empty() && owner.host != ownership.host;
        if is_foreign && !take_over {
            let branch = ledger::BRANCH;
            let other = &owner.host_name;
            refuse!(
                "{branch} belongs to another daemon, last run on {other}",
                "make sure that it has stopped for good, then pass --take-over"
            );
        }

        if has_lost_ledger {
            database.note(NOTES, LOST, &())?;
        }
        if control.journal()?.is_none() {
            database.start_journal(control.chain.root().commit, control.chain.last().commit)?;
            info!("this machine's journal starts now: nothing approved so far will run here");
        }
        if is_foreign {
            ownership.write(
                control,
                Holds::default(),
                &format!("Take over from {}", owner.host_name),
            )?;
        }
        Ok(ownership)
    }

    /// The journal may come from a backup, and only the ledger could show what has run since.
    ///
    /// While trunk is halted nothing runs, and the chain of approvals may be incomplete, so this waits.
    pub fn restart_journal_if_ledger_was_lost(
        &mut self,
        control: &ControlRepo,
        trunk: &Trunk,
    ) -> Result<()> {
        if !self.must_restart_journal || trunk.halt.is_some() {
            return Ok(());
        }
        let database = control
            .database
            .as_ref()
            .context("the daemon has no database")?;
        database.start_journal(control.chain.root().commit, control.chain.last().commit)?;
        database.forget(NOTES, LOST)?;
        self.must_restart_journal = false;
        warn!("the ledger is gone, so a plan that was waiting runs only if an approval reruns it");
        Ok(())
    }

    /// Whether another daemon has written the ledger since this one started.
    pub fn is_lost(&self, control: &ControlRepo) -> bool {
        let owner = &control.ledger.daemon;
        let is_this_process = owner.process.as_ref() == Some(&self.process);
        let is_as_found = !self.has_announced && owner.process == self.predecessor;
        !owner.host.is_empty() && (owner.host != self.host || !(is_this_process || is_as_found))
    }

    /// Writes what holds this machine's agents and targets to the ledger, if that has changed.
    pub fn note_holds(&mut self, control: &mut ControlRepo, holds: &Holds) -> Result<()> {
        let recorded = &control.ledger.daemon;
        let current = DaemonRecord {
            process: recorded.process.clone(),
            ..self.record(control, holds.clone())?
        };
        if current != *recorded {
            self.write(
                control,
                holds.clone(),
                &format!("Note the state of {}", self.host_name),
            )?;
        }
        Ok(())
    }

    /// Comes before any other write. A daemon that finds nothing to do adds nothing to the ledger.
    pub fn announce(&mut self, control: &mut ControlRepo) -> Result<()> {
        if control.ledger.daemon.process.as_ref() != Some(&self.process) {
            let holds = control.ledger.daemon.holds.clone();
            self.write(
                control,
                holds,
                &format!("Start a daemon on {}", self.host_name),
            )?;
        }
        Ok(())
    }

    fn record(&self, control: &ControlRepo, holds: Holds) -> Result<DaemonRecord> {
        Ok(DaemonRecord {
            host: self.host.clone(),
            host_name: self.host_name.clone(),
            process: Some(self.process.clone()),
            journal_start: control.journal()?.map(|journal| journal.start),
            holds,
        })
    }

    fn write(&mut self, control: &mut ControlRepo, holds: Holds, message: &str) -> Result<()> {
        let record = Record::Daemon(self.record(control, holds)?);
        control.ledger.append(&control.repo, message, &record)?;
        if !self.has_announced {
            self.has_announced = true;
            control
                .database
                .as_ref()
                .context("the daemon has no database")?
                .note(NOTES, WRITTEN, &())?;
        }
        Ok(())
    }
}
