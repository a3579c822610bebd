//! Trunk's head, and the approval that is in force there.

use std::sync::Arc;

use anyhow::Result;

use crate::app::briefing::reading::ReadingSource;
use crate::gate::Approved;
use crate::git::{ApprovedSources, Repo};
use crate::model::halt::Halt;
use crate::model::names::{RepoPath, Sha};
use crate::model::reasons::Shortfall;
use crate::model::reasons::TrunkReason;

#[derive(Clone)]
pub struct Trunk {
    pub name: String,
    pub head: Sha,
    pub tree: Sha,
    pub approved: Arc<Approved>,
    /// While there is one, nothing starts.
    pub halt: Option<Halt>,
    /// The paths, task files apart, in which the head differs from the approval.
    pub unapproved: Vec<RepoPath>,
    /// The approval that covers those paths and lacks a quorum, if there is one.
    pub unendorsed: Option<(Sha, Shortfall)>,
    /// The approvals that lack a quorum for a config and signers which trunk still has.
    pub waiting_changes: Vec<Arc<Approved>>,
}

impl Trunk {
    pub fn reading_source(&self) -> ReadingSource<'_> {
        ReadingSource {
            name: &self.name,
            tree: self.tree,
            config: &self.approved.config,
        }
    }

    /// Where its submodules and LFS content come from, if it has any.
    pub fn sources(&self, repo: &Repo) -> Result<Option<ApprovedSources>> {
        let has_external = repo.has_external(self.tree)?;
        Ok(has_external.then(|| self.approved.sources()))
    }

    /// Why trunk awaits an approval, if it does.
    pub fn reason(&self) -> Option<TrunkReason> {
        if let Some(halt) = &self.halt {
            return Some(TrunkReason::Halted(halt.clone()));
        }
        if self.unapproved.is_empty() {
            return None;
        }
        if let Some((approval, shortfall)) = self.unendorsed.clone() {
            return Some(TrunkReason::AwaitsEndorsement {
                approval,
                shortfall,
            });
        }
        Some(TrunkReason::UnapprovedChanges {
            trunk: self.name.clone(),
            paths: self.unapproved.clone(),
        })
    }
}
