//! Which daemon the ledger belongs to.
//!
//! A machine is known by its database, and a copy of that looks like the same machine. So each
//! process also has an id of its own. It writes that in the ledger before it does anything, and
//! stops when it finds another there.

use anyhow::{Result, bail};
use tracing::{info, warn};

use super::{IfOwned, database_of};
use crate::app::board::Trunk;
use crate::app::control_repo::ControlRepo;
use crate::base::problem::refuse;
use crate::base::text;
use crate::git::ledger::{self, Record};
use crate::model::records::{DaemonRecord, Holds};
use crate::store::LEDGER_NOTES;

/// The note that this machine has had a ledger.
const WAS_WRITTEN: &str = "written";

pub struct Ownership {
    host_id: String,
    pub process: String,
    /// The process that the ledger named when this one started.
    previous_process: Option<String>,
    /// This process has written its own id in the ledger.
    has_announced: bool,
    must_restart_journal: bool,
}

impl Ownership {
    /// Makes this machine the ledger's owner, and gives it a journal if it has none.
    pub fn take(control: &mut ControlRepo, if_owned: IfOwned) -> Result<Self> {
        if let Some(cause) = control.repo.branch_in_the_way(ledger::FOLDER) {
            bail!("{cause}");
        }
        control.database = Some(control.state_dir.create_database()?);
        // Reading trunk brings the chain of approvals up to date.
        control.trunk()?;
        control.ledger.refresh(&control.repo)?;

        let database = database_of(control)?;
        let host_id = database.host_id()?;
        let owner = control.ledger.daemon.clone();
        let is_another_machines = owner.is_other_than(&host_id);
        // A standby has taken the remote's ledger by now, unless the remote had none.
        let may_take_over = match if_owned {
            IfOwned::Refuse => false,
            IfOwned::TakeOver => true,
            IfOwned::StandBy => control.repo.remote_branch(ledger::BRANCH).is_none(),
        };
        if is_another_machines && !may_take_over {
            let branch = ledger::BRANCH;
            let other = &owner.host_name;
            refuse!(
                "{branch} belongs to another daemon, last run on {other}",
                "make sure that it has stopped for good, then pass --take-over; or pass --standby"
            );
        }

        if has_had_ledger(control)? && !control.ledger.exists() {
            database.set_journal_must_restart(true)?;
        }
        let must_restart_journal = database.journal_must_restart()?;
        if control.journal()?.is_none() {
            start_journal(control)?;
            info!("this machine's journal starts now: nothing approved so far will run here");
        }

        let mut ownership = Self {
            host_id,
            process: text::random_hex(8)?,
            previous_process: owner.process,
            has_announced: false,
            must_restart_journal,
        };
        if is_another_machines {
            let message = format!("Take over from {}", owner.host_name);
            ownership.write(control, Holds::default(), &message)?;
        }
        Ok(ownership)
    }

    /// The journal may come from a backup, and only the ledger could show what has run since.
    ///
    /// This waits while trunk is halted: nothing runs then, and the chain may be incomplete.
    pub fn restart_journal_if_ledger_was_lost(
        &mut self,
        control: &ControlRepo,
        trunk: &Trunk,
    ) -> Result<()> {
        if !self.must_restart_journal || trunk.halt.is_some() {
            return Ok(());
        }
        start_journal(control)?;
        database_of(control)?.set_journal_must_restart(false)?;
        self.must_restart_journal = false;
        warn!("the ledger is gone, so a plan that was waiting runs only if an approval reruns it");
        Ok(())
    }

    /// Whether another daemon has written the ledger since this one started.
    pub fn is_lost(&self, control: &ControlRepo) -> bool {
        let owner = &control.ledger.daemon;
        if owner.host.is_empty() {
            return false;
        }
        if owner.host != self.host_id {
            return true;
        }
        let is_this_process = owner.process.as_ref() == Some(&self.process);
        let is_as_found = !self.has_announced && owner.process == self.previous_process;
        !is_this_process && !is_as_found
    }

    /// Fails if the ledger has been lost to another daemon.
    pub fn require(&self, control: &ControlRepo) -> Result<()> {
        if self.is_lost(control) {
            let other = &control.ledger.daemon.host_name;
            refuse!(
                "another daemon, on {other}, has taken over the ledger",
                "run one daemon per repo, and any other with --standby"
            );
        }
        Ok(())
    }

    /// Writes what holds this machine's work to the ledger, if that has changed.
    pub fn record_holds(&mut self, control: &mut ControlRepo, holds: &Holds) -> Result<()> {
        let recorded = &control.ledger.daemon;
        let mut current = record_of_this_machine(control, &self.process, holds.clone())?;
        // A new process alone is no reason to write.
        current.process.clone_from(&recorded.process);
        if current == *recorded {
            return Ok(());
        }
        let message = format!("Note the state of {}", host_name());
        self.write(control, holds.clone(), &message)
    }

    /// Call this before any step. A daemon that finds nothing to do adds nothing to the ledger.
    pub fn announce(&mut self, control: &mut ControlRepo) -> Result<()> {
        let recorded = &control.ledger.daemon;
        if recorded.process.as_ref() == Some(&self.process) {
            return Ok(());
        }
        let holds = recorded.holds.clone();
        let message = format!("Start a daemon on {}", host_name());
        self.write(control, holds, &message)
    }

    fn write(&mut self, control: &mut ControlRepo, holds: Holds, message: &str) -> Result<()> {
        let record = Record::Daemon(record_of_this_machine(control, &self.process, holds)?);
        control.ledger.append(&control.repo, message, &record)?;
        if !self.has_announced {
            self.has_announced = true;
            database_of(control)?.note(LEDGER_NOTES, WAS_WRITTEN, &())?;
        }
        Ok(())
    }
}

pub fn record_of_this_machine(
    control: &ControlRepo,
    process: &str,
    holds: Holds,
) -> Result<DaemonRecord> {
    Ok(DaemonRecord {
        host: database_of(control)?.host_id()?,
        host_name: host_name(),
        process: Some(process.into()),
        journal_start: control.journal()?.map(|journal| journal.start),
        holds,
    })
}

fn host_name() -> String {
    let system = rustix::system::uname();
    system.nodename().to_string_lossy().into_owned()
}

/// Brings the ledger's branch back if somebody has deleted it.
pub fn restore_ledger(control: &ControlRepo) -> Result<()> {
    // A new clone has a spare ref, and has never had the branch.
    if control.ledger.restore(&control.repo)? && has_had_ledger(control)? {
        let branch = ledger::BRANCH;
        warn!("the branch {branch} had been deleted, and is restored");
    }
    Ok(())
}

fn has_had_ledger(control: &ControlRepo) -> Result<bool> {
    let Some(database) = &control.database else {
        return Ok(false);
    };
    Ok(database
        .find_note::<()>(LEDGER_NOTES, WAS_WRITTEN)?
        .is_some())
}

/// Nothing that has been approved so far will run on this machine.
fn start_journal(control: &ControlRepo) -> Result<()> {
    let chain = &control.chain;
    database_of(control)?.start_journal(chain.root().commit, chain.last().commit)
}
