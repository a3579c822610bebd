//! Packs objects, for the repo's own store and for workspaces.

use std::process::Child;

use anyhow::Result;

use super::Repo;
use super::program::{git, run, start};
use crate::model::names::Sha;

impl Repo {
    /// libgit2 never packs, and each record in the ledger is several loose objects.
    pub fn repack(&self) -> Result<()> {
        let mut command = git(&self.folder);
        command.args(["-c", "gc.auto=1000", "-c", "gc.autoDetach=false"]);
        // The repo's own setting might prune objects that are written but not yet on a branch.
        command.args(["-c", "gc.pruneExpire=2.weeks.ago"]);
        run(command.args(["gc", "--auto", "--quiet"]))?;
        Ok(())
    }

    /// Starts a process that prints a pack of everything that `wanted` needs and `known` lacks.
    pub fn pack(&self, wanted: &[Sha], known: &[Sha]) -> Result<Child> {
        let mut revisions = String::new();
        for commit in wanted {
            revisions += &format!("{commit}\n");
        }
        for commit in known {
            if self.has_commit(*commit) {
                revisions += &format!("^{commit}\n");
            }
        }
        let mut command = git(&self.folder);
        command.args(["pack-objects", "--quiet", "--revs"]);
        // Only loose objects are compressed here, and for those the time counts more than the size.
        command.args(["--delta-base-offset", "--compression=1", "--stdout"]);
        start(&mut command, &revisions)
    }
}
