//! Which daemon the ledger belongs to.
//!
//! A machine is known by its database, and a copy of that looks like the same machine. So each process also has
//! an id of its own. It writes that in the ledger before it does anything, and stops when it finds another there.

use anyhow::{Context, Result};
use tracing::{info, warn};

use crate::board::Control;
use crate::problem::refuse;
use crate::repo::ledger::{self, Record};
use crate::repo::records::{DaemonRecord, Holds};
use crate::text;

/// The kind and the key of the database's note that this machine has had a ledger.
const HAS_HAD_LEDGER: (&str, &str) = ("ledger", "written");

pub struct Ownership {
    host: String,
    host_name: String,
    pub process: String,
    /// The process that the ledger named when this one started, until this one has written its own id.
    predecessor: Option<String>,
}

impl Ownership {
    /// Makes this machine the ledger's owner, and gives it a journal if it has none.
    pub fn take(control: &mut Control, take_over: bool) -> Result<Self> {
        if let Some(cause) = control.repo.branch_in_the_way(ledger::FOLDER) {
            anyhow::bail!("{cause}");
        }
        control.database = Some(control.home.create_database()?);
        let trunk = control.trunk()?;
        control.ledger.refresh(&control.repo)?;
        let database = control.home.create_database()?;
        let owner = control.ledger.daemon.clone();
        let mut ownership = Self {
            host: database.host_id()?,
            host_name: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            process: text::random_hex(8)?,
            predecessor: owner.process.clone(),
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

        let root = control.chain.root().commit;
        let has_lost_ledger = !control.ledger.exists() && !database.notes::<()>(HAS_HAD_LEDGER.0)?.is_empty();
        if control.journal()?.is_none() {
            database.start_journal(root, control.chain.last().commit)?;
            info!("this machine's journal starts now: nothing approved so far will run here");
        } else if has_lost_ledger && trunk.halt.is_none() {
            // The journal may come from a backup, and only the ledger could show what has run since.
            database.start_journal(root, control.chain.last().commit)?;
            warn!("the ledger is gone, so a plan that was waiting runs only if an approval reruns it");
        }
        if is_foreign {
            ownership.write(control, Holds::default(), &format!("Take over from {}", owner.host_name))?;
        }
        Ok(ownership)
    }

    pub fn is_lost(&self, control: &Control) -> bool {
        let owner = &control.ledger.daemon;
        let is_known_process =
            owner.process.as_ref() == Some(&self.process) || owner.process == self.predecessor;
        !owner.host.is_empty() && (owner.host != self.host || !is_known_process)
    }

    /// Brings the ledger's word on this machine up to date.
    pub fn note_holds(&mut self, control: &mut Control, holds: &Holds) -> Result<()> {
        let recorded = &control.ledger.daemon;
        let current =
            DaemonRecord { process: recorded.process.clone(), ..self.record(control, holds.clone())? };
        if current != *recorded {
            self.write(control, holds.clone(), &format!("Note the state of {}", self.host_name))?;
        }
        Ok(())
    }

    /// Comes before any other write. A daemon that finds nothing to do adds nothing to the ledger.
    pub fn announce(&mut self, control: &mut Control) -> Result<()> {
        if control.ledger.daemon.process.as_ref() != Some(&self.process) {
            let holds = control.ledger.daemon.holds.clone();
            self.write(control, holds, &format!("Start a daemon on {}", self.host_name))?;
        }
        Ok(())
    }

    fn record(&self, control: &Control, holds: Holds) -> Result<DaemonRecord> {
        Ok(DaemonRecord {
            host: self.host.clone(),
            host_name: self.host_name.clone(),
            process: Some(self.process.clone()),
            journal_start: control.journal()?.map(|journal| journal.start),
            holds,
        })
    }

    fn write(&mut self, control: &mut Control, holds: Holds, message: &str) -> Result<()> {
        let record = Record::Daemon(self.record(control, holds)?);
        control.ledger.append(&control.repo, message, &record)?;
        if self.predecessor.as_ref() != Some(&self.process) {
            self.predecessor = Some(self.process.clone());
            let database = control.database.as_ref().context("the daemon has no database")?;
            database.note(HAS_HAD_LEDGER.0, HAS_HAD_LEDGER.1, &())?;
        }
        Ok(())
    }
}
