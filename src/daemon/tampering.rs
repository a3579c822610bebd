//! Puts each change that somebody else has made to the ledger into the audit trail.
//!
//! It is noted in the database first, so it is written again if it is taken out of the ledger.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use tracing::warn;

use super::database_of;
use super::ownership::Ownership;
use crate::app::control_repo::ControlRepo;
use crate::git::ledger::{self, Record, tampering};
use crate::model::records::Tampering;

/// The kind of the database's notes.
const NOTES: &str = "tampering";

pub struct TamperingWatch {
    /// By the commit that was found.
    noted: BTreeMap<String, Tampering>,
}

impl TamperingWatch {
    pub fn load(control: &ControlRepo) -> Result<Self> {
        let noted = database_of(control)?.notes(NOTES)?;
        Ok(Self { noted })
    }

    pub fn check_remote(
        &mut self,
        control: &ControlRepo,
        process: Option<&str>,
        now: Timestamp,
    ) -> Result<()> {
        // A push or a fetch that the network has delayed sets the ref to what the remote had then.
        if tampering::has_remote_gone_back(&control.repo)? {
            control.repo.fetch()?;
        }
        if let Some(found) = tampering::find_on_remote(&control.repo, process, now)? {
            self.note(control, found)?;
        }
        tampering::mark_remote_as_checked(&control.repo)
    }

    /// Call this before the ledger's spare ref is moved.
    pub fn check_here(&mut self, control: &ControlRepo, now: Timestamp) -> Result<()> {
        if let Some(head) = control.repo.local_branch(ledger::BRANCH)
            && let Some(found) = tampering::find_here(&control.repo, head, now)?
        {
            self.note(control, found)?;
        }
        Ok(())
    }

    fn note(&mut self, control: &ControlRepo, found: Tampering) -> Result<()> {
        let key = found.commit.to_string();
        if self.noted.contains_key(&key) || control.ledger.tampering.contains_key(&key) {
            return Ok(());
        }
        warn!("{}; `agentlab audit` shows it", found.describe());
        database_of(control)?.note(NOTES, &key, &found)?;
        self.noted.insert(key, found);
        Ok(())
    }

    /// Writes to the ledger each note that it does not have.
    pub fn record(&self, control: &mut ControlRepo, ownership: &mut Ownership) -> Result<()> {
        for (key, noted) in &self.noted {
            if control.ledger.tampering.contains_key(key) {
                continue;
            }
            ownership.announce(control)?;
            let record = Record::Tampering(noted.clone());
            let message = noted.describe();
            control.ledger.append(&control.repo, &message, &record)?;
        }
        Ok(())
    }
}
