//! What was approved, delivered and deployed for one client in one month.
//!
//! It is made to be sent to that client. So it is built from the `Lands:` and `Runs:` lines that
//! were for the client when they were signed, and takes nothing else from their approvals. Its only
//! free text is what was signed to go to the client's own repo.

mod changes;

use anyhow::Result;
use jiff::Timestamp;

pub use self::changes::{Change, ChangeState, SignedVersion};
use super::board::{Board, Execution};
use super::clients::require_known_client;
use super::control_repo::ControlRepo;
use super::report::Tables;
use super::usage::UsageQuery;
use crate::base::problem::refuse;
use crate::base::text;
use crate::model::calendar::{Month, TimeRange, Zone};
use crate::model::names::{Name, Sha};
use crate::model::progress::Stage;

pub struct ClientReportRequest {
    pub client: Name,
    pub month: Month,
    pub with_costs: bool,
    pub now: Timestamp,
}

pub struct ClientReport {
    pub client: Name,
    pub month: Month,
    pub zone: Zone,
    pub made_at: Timestamp,
    /// By project, and then in the order of their first approval.
    pub changes: Vec<Change>,
    /// In the order in which they ended.
    pub deployments: Vec<Deployment>,
    /// What the models cost, if the operator has chosen to show that.
    pub costs: Option<Tables>,
    /// For the operator, and not for the page: what it does not show, and why.
    pub left_out: Vec<String>,
}

/// A plan or an `on_change` that has succeeded.
pub struct Deployment {
    pub at: Timestamp,
    pub target: Name,
    /// The project whose files it ran from, and their commit.
    pub source: Option<(Name, Sha)>,
    /// The signed title of that commit, if it is one that agentlab delivered.
    pub title: Option<String>,
    pub approved_by: String,
}

impl ClientReport {
    pub fn of(control: &ControlRepo, board: &Board, request: ClientReportRequest) -> Result<Self> {
        let ClientReportRequest { client, month, .. } = request;
        require_known_client(&control.chain, &client)?;
        let zone = board.trunk.approved.config.timezone.clone();
        let period = zone.range_of(month.days());
        if request.now < period.start {
            let current = zone.month_of(request.now);
            refuse!(
                "{month} has not begun",
                "name {current} or an earlier month"
            );
        }

        let signed = changes::signed_for(control, &client)?;
        let mut left_out = Vec::new();
        let changes = changes::during(board, &signed, period, &mut left_out)?;
        let mut deployments = Vec::new();
        for execution in &board.executions {
            if !is_for(execution, &client) || !ended_during(execution, period) {
                continue;
            }
            match execution.progress.state {
                Stage::Succeeded => deployments.extend(Deployment::of(execution, &signed)),
                Stage::Skipped => {}
                state => {
                    let line = text::line(&execution.entry.line);
                    left_out.push(format!("{line}, whose state is {state}"));
                }
            }
        }
        deployments.sort_by_key(|deployment| deployment.at);

        let mut lost = board.lost_executions.iter();
        if lost.any(|lost| lost.progress.ended_at.is_some_and(|at| period.contains(at))) {
            left_out.push(
                "what ran under approvals that are not in the chain, such as those before its root"
                    .into(),
            );
        }

        let mut costs = None;
        if request.with_costs {
            let query = UsageQuery {
                days: month.days(),
                client: Some(client.clone()),
                with_labels: false,
            };
            costs = Some(Tables::of_query(control, board, &query)?);
        }
        Ok(Self {
            client,
            month,
            zone,
            made_at: request.now,
            changes,
            deployments,
            costs,
            left_out,
        })
    }

    pub fn period(&self) -> TimeRange {
        self.zone.range_of(self.month.days())
    }
}

/// Whether it ran from the client's project or, with no project, on the client's own target.
fn is_for(execution: &Execution, client: &Name) -> bool {
    let config = &execution.approval.config;
    let Some(plan) = execution.entry.as_written() else {
        return false;
    };
    let owner = match &plan.project {
        Some(name) => config.project(name).map(|project| &project.client),
        None => config
            .targets
            .get(&plan.target)
            .map(|target| &target.client),
    };
    owner.is_some_and(|owner| owner.as_ref() == Some(client))
}

fn ended_during(execution: &Execution, period: TimeRange) -> bool {
    let progress = &execution.progress;
    // One whose end is unknown has only its start.
    let at = progress.ended_at.or(progress.started_at);
    at.is_some_and(|at| period.contains(at))
}

impl Deployment {
    fn of(execution: &Execution, signed: &[SignedVersion]) -> Option<Self> {
        let approval = &execution.approval;
        let mut source = None;
        let mut title = None;
        if let Some(project) = execution.entry.project()
            && let Some(commit) = approval.projects.deployed(project)
        {
            source = Some((project.clone(), commit));
            let mut versions = signed.iter();
            let version = versions.rfind(|version| version.commit.result == commit);
            title = version.map(|version| version.title.clone());
        }
        Some(Self {
            at: execution.progress.ended_at?,
            target: execution.entry.target()?.clone(),
            source,
            title,
            approved_by: approval.signer.principal.clone(),
        })
    }
}
