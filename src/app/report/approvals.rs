//! The chain of approvals, and an approval that could be made.

use anyhow::Result;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Code, Execution, Trunk, VERSION};
use crate::app::approve::ApprovalPreview;
use crate::app::board;
use crate::gate::signers::fingerprint;
use crate::gate::{self, Approved, Chain, ProjectLines};
use crate::git::{FileDiff, Repo};
use crate::model::names::{RepoPath, Sha};
use crate::model::reasons::ReasonCode;
use crate::model::records::Finding;

#[derive(Serialize, JsonSchema)]
pub struct Verification {
    version: u32,
    ok: bool,
    root: Sha,
    trunk: Trunk,
    unapproved: Vec<RepoPath>,
    approvals: Vec<Link>,
    rejected: Vec<Rejection>,
}

/// A commit that has an approval's trailers and is not one.
#[derive(Serialize, JsonSchema)]
struct Rejection {
    commit: Sha,
    reason: String,
    reason_code: ReasonCode,
}

/// One approval in the chain.
#[derive(Serialize, JsonSchema)]
struct Link {
    #[serde(flatten)]
    signed: Signed,
    since: Vec<Sha>,
    runs: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Signed {
    pub commit: Sha,
    pub signer: String,
    pub key: String,
    /// Who has added their signature to it.
    pub endorsers: Vec<String>,
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub skips: Vec<String>,
    #[serde(flatten)]
    pub projects: ProjectLines,
}

/// All that a signature would cover.
#[derive(Serialize, JsonSchema)]
pub struct Offered {
    /// Names exactly this offer. It is `null` if there is nothing to approve.
    offer: Option<String>,
    tree: Sha,
    parents: Vec<Sha>,
    message: String,
    files: Vec<FileDiff>,
    /// What changes in projects and in their dev containers, and what else a target would get.
    project_files: Vec<ProjectFiles>,
    task_files: Vec<RepoPath>,
    findings: Vec<Finding>,
    warnings: Vec<String>,
    /// What earlier approvals have left unsettled.
    open: Vec<Execution>,
    plans: Vec<Code>,
}

#[derive(Serialize, JsonSchema)]
struct ProjectFiles {
    heading: String,
    files: Vec<FileDiff>,
}

impl Verification {
    pub fn of(chain: &Chain, trunk: &board::Trunk) -> Self {
        let links = chain.approvals().iter().map(|approval| Link {
            signed: Signed::of(chain, approval),
            since: approval.since.clone(),
            runs: approval.runs.clone(),
        });
        Self {
            version: VERSION,
            ok: trunk.reason().is_none(),
            root: chain.root().commit,
            trunk: Trunk::of(trunk),
            unapproved: trunk.unapproved.clone(),
            approvals: links.collect(),
            rejected: chain.rejections.iter().map(Rejection::of).collect(),
        }
    }
}

impl Rejection {
    fn of(rejection: &gate::Rejection) -> Self {
        Self {
            commit: rejection.commit,
            reason: rejection.reason.to_string(),
            reason_code: ReasonCode::NotAnApproval,
        }
    }
}

impl Signed {
    pub(super) fn of(chain: &Chain, approval: &Approved) -> Self {
        let endorsers = chain.endorsers(approval.commit).iter();
        Self {
            endorsers: endorsers.map(|signer| signer.principal.clone()).collect(),
            commit: approval.commit,
            signer: approval.signer.principal.clone(),
            key: fingerprint(&approval.signer.key),
            at: approval.at,
            skips: approval.skips.clone(),
            projects: approval.projects.clone(),
        }
    }
}

impl Offered {
    pub fn of(repo: &Repo, preview: ApprovalPreview<'_>) -> Result<Self> {
        let id = if preview.is_empty() {
            None
        } else {
            Some(preview.id())
        };
        let files = repo.diffs(&preview.changes())?;
        let mut project_files = Vec::new();
        for diff in preview.other_diffs(repo) {
            project_files.push(ProjectFiles {
                files: diff.repo.diffs(diff.changes)?,
                heading: diff.heading,
            });
        }
        let task_files = preview.draft.task_files.into_iter();
        Ok(Self {
            offer: id,
            tree: preview.draft.tree,
            parents: preview.parents,
            message: preview.message,
            files,
            project_files,
            task_files: task_files.map(|change| change.path).collect(),
            findings: preview.findings,
            warnings: preview.warnings,
            open: preview.unsettled.into_iter().map(Execution::of).collect(),
            plans: preview.draft.runs.iter().map(Code::of).collect(),
        })
    }
}
