//! The approvals that have been made, and one that could be.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::production::Blocks;
use super::{Code, Execution, Trunk, VERSION};
use crate::app::approve::ApprovalPreview;
use crate::app::board::{self, Board};
use crate::app::control_repo::ControlRepo;
use crate::gate::signers::fingerprint;
use crate::gate::{Approved, Chain, Rejection};
use crate::git::FileDiff;
use crate::model::names::{RepoPath, Sha, TaskId};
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

#[derive(Serialize, JsonSchema)]
pub struct Audit {
    version: u32,
    root: Sha,
    pub approvals: Vec<Audited>,
}

#[derive(Serialize, JsonSchema)]
pub struct Signed {
    pub commit: Sha,
    pub signer: String,
    pub key: String,
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub skips: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct Link {
    #[serde(flatten)]
    signed: Signed,
    since: Vec<Sha>,
    runs: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Audited {
    #[serde(flatten)]
    pub signed: Signed,
    pub subject: String,
    pub tasks: BTreeSet<TaskId>,
    executions: Vec<Ran>,
}

#[derive(Serialize, JsonSchema)]
struct Ran {
    #[serde(flatten)]
    execution: Execution,
    #[serde(flatten)]
    blocks: Blocks,
}

/// All that a signature would cover.
#[derive(Serialize, JsonSchema)]
pub struct Offered {
    /// Names exactly this offer. `null`: there is nothing to approve.
    offer: Option<String>,
    tree: Sha,
    parents: Vec<Sha>,
    message: String,
    files: Vec<FileDiff>,
    task_files: Vec<RepoPath>,
    findings: Vec<Finding>,
    warnings: Vec<String>,
    /// What earlier approvals have left unsettled.
    open: Vec<Execution>,
    plans: Vec<Code>,
}

impl Verification {
    pub fn of(chain: &Chain, trunk: &board::Trunk) -> Self {
        let link = |approval: &Approved| Link {
            signed: Signed::of(approval),
            since: approval.since.clone(),
            runs: approval.runs.clone(),
        };
        Self {
            version: VERSION,
            ok: trunk.reason().is_none(),
            root: chain.root().commit,
            trunk: Trunk::of(trunk),
            unapproved: trunk.unapproved.clone(),
            approvals: chain
                .approvals()
                .iter()
                .map(|approval| link(approval))
                .collect(),
            rejected: chain.rejections.clone(),
        }
    }
}

impl Audit {
    /// Of the approvals that `is_wanted` picks, by their place in the chain or by what they are.
    pub fn of(
        control: &ControlRepo,
        board: &Board,
        is_wanted: impl Fn(usize, &Approved) -> bool,
    ) -> Result<Self> {
        let mut landed = HashMap::<_, Vec<_>>::new();
        for source in board.cards.iter().map(|card| &card.facts) {
            // A task that repeats has landed more often than its record says.
            let heads = source
                .runs()
                .iter()
                .filter_map(|run| run.end.as_ref()?.head);
            for commit in heads.chain(source.landing.as_ref().map(|landing| landing.commit)) {
                landed.entry(commit).or_default().push(&source.id);
            }
        }
        let audited = |approval: &Approved| {
            let covered = match &approval.since[..] {
                [] => Vec::new(),
                since => control.repo.commits(approval.commit, since)?,
            };
            let ran = |execution| Ran {
                execution: Execution::of(execution),
                blocks: Blocks::of(&execution.entry),
            };
            Ok(Audited {
                signed: Signed::of(approval),
                subject: approval.subject.clone(),
                tasks: covered
                    .iter()
                    .filter_map(|commit| landed.get(commit))
                    .flatten()
                    .copied()
                    .cloned()
                    .collect(),
                executions: board.started_by(approval.commit).map(ran).collect(),
            })
        };
        let wanted = control
            .chain
            .approvals()
            .iter()
            .enumerate()
            .filter(|(position, approval)| is_wanted(*position, approval));
        let approvals = wanted
            .map(|(_, approval)| audited(approval))
            .collect::<Result<_>>()?;
        Ok(Self {
            version: VERSION,
            root: control.chain.root().commit,
            approvals,
        })
    }
}

impl Signed {
    fn of(approval: &Approved) -> Self {
        let Approved {
            commit,
            signer,
            at,
            skips,
            ..
        } = approval;
        Self {
            commit: *commit,
            signer: signer.principal.clone(),
            key: fingerprint(&signer.key),
            at: *at,
            skips: skips.clone(),
        }
    }
}

impl Offered {
    pub fn of(control: &ControlRepo, offer: ApprovalPreview<'_>) -> Result<Self> {
        let (id, proposal) = ((!offer.is_empty()).then(|| offer.id()), offer.proposal);
        Ok(Self {
            offer: id,
            tree: proposal.tree,
            parents: offer.parents,
            message: offer.message,
            files: control
                .repo
                .diffs(&[proposal.changes, offer.task_changes].concat())?,
            task_files: proposal
                .task_files
                .into_iter()
                .map(|change| change.path)
                .collect(),
            findings: offer.findings,
            warnings: offer.warnings,
            open: offer.open.into_iter().map(Execution::of).collect(),
            plans: proposal.runs.iter().map(Code::of).collect(),
        })
    }
}
