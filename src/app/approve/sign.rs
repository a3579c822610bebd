//! Signing an approval with an SSH key, and publishing one however it was signed.

use anyhow::Result;

use super::ApprovalPreview;
use crate::app::control_repo::ControlRepo;
use crate::base::problem::refuse;
use crate::base::text;
use crate::git::Repo;
use crate::model::names::Sha;

/// A preview that has no policy findings, or whose findings the signer has accepted.
pub struct ReadyToSign<'a> {
    pub(super) preview: ApprovalPreview<'a>,
}

impl<'a> ApprovalPreview<'a> {
    pub fn into_ready(self, overrides_findings: bool) -> Result<ReadyToSign<'a>> {
        if !self.findings.is_empty() && !overrides_findings {
            let mut count = text::count(self.findings.len(), "policy finding");
            if self.tasks.len() > 1 && !self.tasks_with_findings.is_empty() {
                let ids = text::some_of(self.tasks_with_findings.iter().map(|id| &**id));
                count += &format!(", in {ids}");
            }
            refuse!(
                "this has {count}, so nothing was signed",
                "have the work revised, or override the findings with `--override` if you accept \
                 it as it is"
            );
        }
        Ok(ReadyToSign { preview: self })
    }
}

impl ReadyToSign<'_> {
    /// The plans and `on_change` commands that the approval starts, in order.
    pub fn runs(&self) -> Vec<String> {
        let runs = &self.preview.draft.runs;
        runs.iter().map(|entry| entry.line.clone()).collect()
    }

    /// The projects that it lands a commit in.
    pub fn landed_projects(&self) -> Vec<&str> {
        let lands = &self.preview.draft.projects.lands;
        lands.iter().map(|line| &*line.project).collect()
    }

    /// Refuses if uncommitted work would keep trunk from moving to the approval.
    pub fn check_checkout(&self, repo: &Repo) -> Result<()> {
        let trunk = self.preview.trunk;
        let changes = repo.changes(trunk.tree, self.preview.draft.tree)?;
        let mut in_the_way = repo.uncommitted_paths_holding(&trunk.name)?;
        in_the_way.retain(|path| changes.iter().any(|change| *change.path == **path));
        if !in_the_way.is_empty() {
            let paths = text::some_of(in_the_way.iter().map(String::as_str));
            refuse!(
                Conflict,
                "the daemon's checkout has uncommitted changes to {paths}, so nothing was signed",
                "commit or discard them there, then try again"
            );
        }
        Ok(())
    }

    /// Has git sign with this key, and moves trunk to the approval.
    pub fn sign_with_key(&self, control: &ControlRepo, key: &str) -> Result<Sha> {
        let preview = &self.preview;
        let commit = control.repo.commit_as_person(
            preview.draft.tree,
            &preview.parents,
            &preview.message,
            Some(key),
        )?;
        // The lock is taken only now, since a passphrase or a security key can take minutes.
        let _write_lock = control.repo.take_turn()?;
        self.publish(control, commit)
    }

    /// Moves trunk to a signed commit, if the gate takes it. The caller holds the lock on trunk.
    pub(super) fn publish(&self, control: &ControlRepo, signed: Sha) -> Result<Sha> {
        let repo = &control.repo;
        let trunk = self.preview.trunk;
        let approval = control.chain.admit(repo, signed)?;
        self.preview.check_endorsement_counts(control, approval)?;
        self.preview.check_branch_unmoved(repo)?;
        repo.publish(&trunk.name, trunk.head, approval)?;
        Ok(approval)
    }
}
