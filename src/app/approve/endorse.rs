//! Adding one's signature to an approval that needs a quorum.

use std::collections::HashMap;

use anyhow::{Context, Result};
use ssh_key::PublicKey;

use super::projects::ProjectsPreview;
use super::{Action, ApprovalPreview, unseen_changes};
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::review::previews;
use crate::app::review::unseen::NamedChanges;
use crate::base::problem::refuse;
use crate::base::text;
use crate::gate::signers::fingerprint;
use crate::gate::{ApprovalDraft, Approved, Chain, ENDORSES};
use crate::git::Repo;
use crate::model::names::Sha;
use crate::model::reasons::Shortfall;

const MIN_DIGITS: usize = 7;
const MAX_SUBJECT_CHARS: usize = 150;

impl Action<'_> {
    /// `id` is the start of an approval's id. A name could move between the reading and the signing.
    pub fn endorse(control: &ControlRepo, id: &str) -> Result<Self> {
        let digits = id.trim().to_lowercase();
        if let Ok(commit) = control.repo.resolve(&digits)
            && digits.len() >= MIN_DIGITS
            && commit.to_string().starts_with(&digits)
            && control.chain.signed_approval(commit).is_some()
        {
            return Ok(Self::Endorse(commit));
        }
        refuse!(
            NotFound,
            "`{id}` is not the id of an approval",
            "`agentlab status` lists those that need signatures"
        )
    }
}

impl<'a> ApprovalPreview<'a> {
    /// It shows what the approval covers and runs. Its own commit changes no file.
    pub(super) fn of_endorsement(
        control: &ControlRepo,
        board: &'a Board,
        commit: Sha,
    ) -> Result<Self> {
        let repo = &control.repo;
        let short = commit.short();
        let mut all_awaited = board.awaited_endorsements().into_iter();
        let Some(awaited) = all_awaited.find(|one| one.approval.commit == commit) else {
            refuse!(
                Conflict,
                "nothing of the approval {short} waits for a signature",
                "it has its quorum, or has been withdrawn or replaced"
            );
        };
        let approval = awaited.approval;
        let mut sides = Vec::new();
        for side in &approval.since {
            sides.push(
                control
                    .chain
                    .approval(*side)
                    .context("it follows no approval")?,
            );
        }
        let previous = *sides.first().context("it follows no approval")?;
        let mut draft = ApprovalDraft::of_signed(repo, previous, approval)?;
        let mut other_changes = previewed_work(repo, approval)?;
        for side in &sides[1..] {
            other_changes.push(NamedChanges {
                heading: format!("What changes from {}, which it joins", side.commit.short()),
                changes: ApprovalDraft::of_signed(repo, side, approval)?.changes,
            });
        }
        for side in sides {
            other_changes.extend(unseen_changes(control, board, &draft, side)?);
        }
        draft.tree = board.trunk.tree;

        let subject = text::short(&approval.subject, MAX_SUBJECT_CHARS);
        let signer = text::line(&approval.signer.principal);
        let state = format!(
            "{signer} signed {short}, \"{subject}\"; {}.",
            awaited.describe()
        );
        Ok(Self {
            trunk: &board.trunk,
            action: Action::Endorse(commit),
            tasks: Vec::new(),
            tasks_with_findings: Vec::new(),
            combined: board.trunk.head,
            combined_code: HashMap::new(),
            content: String::new(),
            parents: vec![board.trunk.head],
            message: format!("Endorse {short}: {subject}\n\n{ENDORSES}: {commit}\n"),
            run_lines: approval.runs.iter().cloned().collect(),
            draft,
            task_changes: Vec::new(),
            projects: ProjectsPreview::default(),
            other_changes,
            previews: Vec::new(),
            endorsed_targets: awaited.targets,
            findings: Vec::new(),
            warnings: vec![state],
            unsettled: Vec::new(),
        })
    }

    /// Refuses, before anybody reads it, an endorsement that would not count with this key.
    pub fn check_endorsing_key(&self, control: &ControlRepo, key: &PublicKey) -> Result<()> {
        let chain = &control.chain;
        let signature = format!("a signature with your key ({})", fingerprint(key));
        self.require_fewer_shortfalls(chain, &signature, |approval| {
            Ok(chain.shortfalls_after(key, approval, &self.endorsed_targets))
        })
    }

    /// Refuses an endorsement that brings no quorum any nearer.
    pub(super) fn check_endorsement_counts(
        &self,
        control: &ControlRepo,
        signed: Sha,
    ) -> Result<()> {
        self.require_fewer_shortfalls(&control.chain, "this signature", |approval| {
            let mut with_it = control.chain.clone();
            with_it.advance(&control.repo, signed)?;
            Ok(with_it.shortfalls(approval, &self.endorsed_targets))
        })
    }

    fn require_fewer_shortfalls(
        &self,
        chain: &Chain,
        signature: &str,
        shortfalls_after: impl FnOnce(&Approved) -> Result<Vec<Shortfall>>,
    ) -> Result<()> {
        let Action::Endorse(commit) = self.action else {
            return Ok(());
        };
        let approval = chain.signed_approval(commit).context("it is no approval")?;
        let before = chain.shortfalls(approval, &self.endorsed_targets);
        if let Some(shortfall) = before.first()
            && shortfalls_after(approval)? == before
        {
            refuse!(
                Forbidden,
                "{signature} would not count: you have signed already, or are no approver",
                "{shortfall}"
            );
        }
        Ok(())
    }
}

fn previewed_work(repo: &Repo, approval: &Approved) -> Result<Vec<NamedChanges>> {
    let mut heads: Vec<Sha> = approval
        .targets
        .previews
        .iter()
        .map(|line| line.commit)
        .collect();
    heads.dedup();
    let mut all = Vec::new();
    for head in heads {
        let short = head.short();
        if !repo.has_commit(head) {
            refuse!(
                "this machine lacks {short}, which is to be previewed",
                "fetch its branch"
            );
        }
        if let Some((_, changes)) = previews::candidate(repo, approval, head)? {
            let heading = format!("The work at {short}. The preview may run code from it");
            all.push(NamedChanges { heading, changes });
        }
    }
    Ok(all)
}
