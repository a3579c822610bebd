//! An approval, and the checks of its signature and its rule files.

use std::sync::{Arc, OnceLock};

use anyhow::Result;
use indexmap::IndexSet;
use jiff::Timestamp;

use super::candidates::Candidate;
use crate::gate::ProjectLines;
use crate::gate::TargetLines;
use crate::gate::rejection::RejectionReason;
use crate::gate::rule_files::UnusableFile;
use crate::gate::runs::{CannotRun, RunsEntry};
use crate::gate::signers::{Signer, Signers};
use crate::gate::trailers::{RUNS, SKIPS};
use crate::git::{ApprovedSources, Change, Commit, Repo};
use crate::model::config::Config;
use crate::model::console::Origin;
use crate::model::layout::SIGNERS;
use crate::model::names::Sha;

/// A commit that the chain accepted. Only the chain can make one.
#[derive(Debug)]
pub struct Approved {
    pub commit: Sha,
    pub tree: Sha,
    pub signer: Signer,
    pub at: Timestamp,
    pub subject: String,
    /// Its own config, or the previous approval's if its own cannot be read.
    pub config: Arc<Config>,
    /// Why this version cannot understand its config or its signers. It is an approval all the
    /// same, and starts nothing.
    pub unreadable: Option<UnusableFile>,
    /// Where a passkey may sign the next approval.
    console_url: Option<Origin>,
    pub signers: Arc<Signers>,
    pub since: Vec<Sha>,
    pub runs: Vec<String>,
    pub skips: Vec<String>,
    pub projects: ProjectLines,
    pub targets: TargetLines,
    /// It changes the config or the signers, or joins a fork.
    pub changes_rules: bool,
    entries: OnceLock<Vec<RunsEntry>>,
}

impl Approved {
    /// Where it says that submodules and LFS content come from.
    pub fn sources(&self) -> ApprovedSources {
        ApprovedSources {
            tree: self.tree,
            config: self.config.clone(),
        }
    }

    /// Judges a commit by its own signers. A root starts nothing, and this version must understand
    /// both of its rule files.
    pub(super) fn new_root(candidate: &Candidate) -> Result<Self, RejectionReason> {
        let commit = &candidate.commit;
        let files = &candidate.rule_files;
        let signature = candidate.require_signature()?;
        let signers = files.signers.clone()?;
        if let Some(cause) = check_usable_key(&signers, commit.committed_at)? {
            return Err(cause.into());
        }
        let config = files.config.clone()?;
        let console_url = files.console_url.as_ref();
        let signer = signers.verify(signature, commit.committed_at, console_url)?;
        Ok(Self::new(candidate, signer.clone(), config, signers))
    }

    /// Judges a commit by the signers of the approvals that it names.
    pub(super) fn after(
        candidate: &Candidate,
        previous: &[&Self],
    ) -> Result<Self, RejectionReason> {
        let [first, other_sides @ ..] = previous else {
            return Err(RejectionReason::NoPrevious);
        };
        let commit = &candidate.commit;
        let at = commit.committed_at;
        let signature = candidate.require_signature()?;
        let signers = candidate.rule_files.signers.clone()?;
        let mut unreadable = check_usable_key(&signers, at)?;
        let config = match &candidate.rule_files.config {
            Ok(config) => config.clone(),
            Err(cause) => {
                unreadable = Some(cause.clone());
                first.config.clone()
            }
        };
        let signer = first
            .signers
            .verify(signature, at, first.console_url.as_ref())?;
        // Every side of a fork must list the key, or a revoked key could fork its way back in.
        for side in other_sides {
            side.signers
                .verify(signature, at, side.console_url.as_ref())?;
        }
        // Each version of either file is parsed once, so the same file is the same value.
        let keeps_rules = other_sides.is_empty()
            && candidate.rule_files.config.is_ok()
            && Arc::ptr_eq(&config, &first.config)
            && Arc::ptr_eq(&signers, &first.signers);
        Ok(Self {
            unreadable,
            changes_rules: !keeps_rules,
            targets: TargetLines::of(commit),
            since: previous.iter().map(|approval| approval.commit).collect(),
            runs: distinct_trailers(commit, RUNS),
            skips: distinct_trailers(commit, SKIPS),
            projects: ProjectLines::of(commit),
            ..Self::new(candidate, signer.clone(), config, signers)
        })
    }

    fn new(
        candidate: &Candidate,
        signer: Signer,
        config: Arc<Config>,
        signers: Arc<Signers>,
    ) -> Self {
        let commit = &candidate.commit;
        Self {
            commit: commit.id,
            tree: commit.tree,
            signer,
            at: commit.committed_at,
            subject: commit.subject().into(),
            config,
            unreadable: None,
            console_url: candidate.rule_files.console_url.clone(),
            signers,
            since: Vec::new(),
            runs: Vec::new(),
            skips: Vec::new(),
            projects: ProjectLines::default(),
            targets: TargetLines::default(),
            changes_rules: true,
            entries: OnceLock::new(),
        }
    }

    /// Returns who signed an endorsement, if this approval lists their key.
    pub(super) fn endorser(&self, candidate: &Candidate) -> Result<&Signer, RejectionReason> {
        let signature = candidate.require_signature()?;
        let at = candidate.commit.committed_at;
        Ok(self
            .signers
            .verify(signature, at, self.console_url.as_ref())?)
    }

    /// How a tree differs from its own, apart from task files.
    pub fn changes_to(&self, repo: &Repo, tree: Sha) -> Result<Vec<Change>> {
        let mut changes = repo.changes(self.tree, tree)?;
        changes.retain(|change| !self.needs_no_approval(change));
        Ok(changes)
    }

    /// Whether a tree differs from its own in nothing but task files.
    pub fn covers(&self, repo: &Repo, tree: Sha) -> Result<bool> {
        Ok(self.changes_to(repo, tree)?.is_empty())
    }

    /// What each `Runs:` line means at this commit.
    pub fn entries(&self, repo: &Repo) -> Result<&[RunsEntry]> {
        if let Some(entries) = self.entries.get() {
            return Ok(entries);
        }
        let mut entries = match &self.unreadable {
            None => RunsEntry::resolve_all(repo, self.tree, &self.config, &self.runs)?,
            Some(cause) => {
                let cause = CannotRun::UnreadableApproval(cause.clone());
                let refuse = |line: &String| RunsEntry::refused(line, cause.clone());
                self.runs.iter().map(refuse).collect()
            }
        };
        for entry in &mut entries {
            entry.require_deployed_commit(&self.projects);
            self.targets.apply_to(entry);
        }
        Ok(self.entries.get_or_init(|| entries))
    }

    pub fn needs_no_approval(&self, change: &Change) -> bool {
        change.is_regular() && self.config.is_task_path(&change.path)
    }
}

/// Fails if no key could sign the next approval. If there is only a line that this version cannot
/// use, a later version may be able to, so it returns that line's fault and does not fail.
fn check_usable_key(
    signers: &Signers,
    at: Timestamp,
) -> Result<Option<UnusableFile>, RejectionReason> {
    if signers.usable.iter().any(|signer| signer.is_valid_at(at)) {
        return Ok(None);
    }
    let Some(fault) = signers.unusable.first() else {
        return Err(RejectionReason::NoUsableKey);
    };
    Ok(Some(UnusableFile::Invalid {
        path: SIGNERS,
        fault: fault.clone(),
    }))
}

fn distinct_trailers(commit: &Commit, key: &str) -> Vec<String> {
    let values: IndexSet<String> = commit.trailers(key).into_iter().collect();
    values.into_iter().collect()
}
