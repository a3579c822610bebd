//! Hands each run to the background. Where there may be a standby, a run first waits until the remote
//! has its record, which the remote refuses from a daemon that has been replaced.

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::Daemon;
use super::ledger_lease::LedgerLease;
use super::run::{RunContext, Work};
use super::run_start::PreparedRun;
use super::workspaces::Session;
use crate::model::names::Sha;
use crate::planner::decide::WorkspaceId;

/// A run whose record the remote has yet to accept.
pub struct WaitingRun {
    /// The ledger's commit that has the record.
    commit: Sha,
    context: RunContext,
    work: Work,
    session: Session,
}

impl Daemon {
    pub(super) fn launch(&mut self, run: PreparedRun, workspace: &WorkspaceId) -> Result<()> {
        let commit = self.control.ledger.head().context("there is no ledger")?;
        let session = self.workspaces.take(workspace)?;
        self.runs.add(&run.context, run.stop);
        if LedgerLease::is_in_use(&self.control.repo) {
            self.waiting_runs.push(WaitingRun {
                commit,
                context: run.context,
                work: run.work,
                session,
            });
        } else {
            self.background
                .spawn(run.context.perform(run.work, session));
        }
        Ok(())
    }

    /// Call this just after the ledger has been found to be still this daemon's.
    pub(super) fn launch_accepted_runs(&mut self, now: Timestamp) -> Result<()> {
        let will_exit = self.is_draining || !self.is_resident();
        let gives_up = self.is_stopping || (will_exit && self.cannot_get_runs_accepted());
        for index in (0..self.waiting_runs.len()).rev() {
            if gives_up {
                // The next daemon finds the run open, as after a crash.
                let run = self.waiting_runs.remove(index);
                self.runs.forget(&run.context.task);
                let workspace = WorkspaceId::of_run(&run.context.run);
                self.workspaces.give_back(workspace, Some(run.session), now);
            } else if self.is_owner_as_of(self.waiting_runs[index].commit)? {
                let run = self.waiting_runs.remove(index);
                self.background
                    .spawn(run.context.perform(run.work, run.session));
            }
        }
        Ok(())
    }

    pub(super) fn cannot_get_runs_accepted(&self) -> bool {
        self.integrations.remote.is_ledger_stuck() && LedgerLease::is_in_use(&self.control.repo)
    }
}
