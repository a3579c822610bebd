//! What each target has, and what is to come on it.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use crate::app::board::targets::{Drift, Health, TargetStatus};
use crate::app::board::{endorsements, standing_plans};
use crate::app::review::previews::TargetPreview;
use crate::model::names::{Name, RepoPath, Sha};
use crate::model::records::Probed;

#[derive(Serialize, JsonSchema)]
pub struct Target {
    name: Name,
    /// The approval whose files it last got with success.
    deployed: Option<Sha>,
    /// How many approvals since then have changed what it deploys.
    behind: usize,
    /// It is `null` if the target has no `verify`.
    health: Option<Health>,
    /// It is `null` if the target has no `drift`.
    drift: Option<Drift>,
    health_output: Option<String>,
    drift_output: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct StandingPlan {
    runs: String,
    approval: Sha,
    schedule: Option<String>,
    #[schemars(with = "Option<String>")]
    next_slot: Option<Timestamp>,
    /// What it uses that trunk has another version of.
    changed_paths: Vec<RepoPath>,
}

#[derive(Serialize, JsonSchema)]
pub struct AwaitedEndorsement {
    approval: Sha,
    reason: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Preview {
    target: Name,
    /// `pending`, `passed`, `failed`, `broken` or `stale`.
    state: &'static str,
    /// The commit that it ran on.
    head: Option<Sha>,
    needs_signature: bool,
    remark: String,
    output: String,
}

impl Target {
    pub fn of(status: &TargetStatus<'_>) -> Self {
        let output = |found: &Probed| found.output.clone();
        Self {
            name: status.history.name.clone(),
            deployed: status.deployed,
            behind: status.behind,
            health: status.health,
            drift: status.drift,
            health_output: status.health_found.map(output),
            drift_output: status.drift_found.map(output),
        }
    }
}

impl StandingPlan {
    pub fn of(plan: standing_plans::StandingPlan<'_>) -> Self {
        Self {
            runs: plan.execution.entry.line.clone(),
            approval: plan.execution.approval.commit,
            schedule: plan.timing.schedule.clone(),
            next_slot: plan.next_slot,
            changed_paths: plan.changed_paths,
        }
    }
}

impl AwaitedEndorsement {
    pub fn of(awaited: &endorsements::AwaitedEndorsement<'_>) -> Self {
        Self {
            approval: awaited.approval.commit,
            reason: awaited.describe(),
        }
    }
}

impl Preview {
    pub fn of(preview: &TargetPreview) -> Self {
        Self {
            target: preview.target.clone(),
            state: preview.word(),
            head: preview.last.as_ref().map(|last| last.head),
            needs_signature: preview.awaits_signature(),
            remark: preview.remark(),
            output: preview.output().into(),
        }
    }
}
