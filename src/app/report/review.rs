//! A task with its work.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Serialize;

use super::targets::Preview;
use super::{Code, Task, VERSION};
use crate::app::control_repo::ControlRepo;
use crate::app::review::left_out::LeftBehind;
use crate::app::review::{self, OpinionOutcome, SecondOpinion, TaskReview};
use crate::git::FileDiff;
use crate::model::names::{Name, Sha};
use crate::model::reasons::ReasonCode;
use crate::model::records::{Reach, Received};

#[derive(Serialize, JsonSchema)]
pub struct Review {
    #[serde(flatten)]
    task: Task,
    version: u32,
    summary: Option<String>,
    opinion: Option<Opinion>,
    receipt: Option<Vec<Received>>,
    grants: Option<Vec<String>>,
    reach: Vec<Reach>,
    output: Option<Vec<String>>,
    left_out: Vec<LeftBehind>,
    commits: Vec<Commit>,
    files: Vec<FileDiff>,
    /// For a project's task, `commits` and `files` are the project's, and this has the handoff, the
    /// plan and the delivery file.
    control_files: Vec<FileDiff>,
    plans: Vec<Code>,
    previews: Vec<Preview>,
}

#[derive(Serialize, JsonSchema)]
struct Opinion {
    agent: Name,
    head: Sha,
    /// `approve` or `revise`.
    verdict: Option<&'static str>,
    summary: Option<String>,
    reason: Option<String>,
    reason_code: Option<ReasonCode>,
}

#[derive(Serialize, JsonSchema)]
struct Commit {
    id: Sha,
    subject: String,
}

impl Review {
    pub fn of(control: &ControlRepo, review: &TaskReview<'_>) -> Result<Self> {
        let work = &review.work;
        let mut code = work;
        let mut files = control.repo.diffs(&work.changes)?;
        let mut control_files = Vec::new();
        if let Some(project) = &review.project {
            code = &project.work;
            control_files = files;
            files = project.mirror.diffs(&code.changes)?;
        }
        let commits = code.commits.iter().map(|commit| Commit {
            id: commit.id,
            subject: commit.subject().into(),
        });
        let mut report = Self {
            task: Task {
                head: Some(work.head),
                findings: work.findings.clone(),
                conflicts: review.conflicts().into(),
                ..Task::of(control, review.task)
            },
            version: VERSION,
            summary: None,
            opinion: None,
            receipt: None,
            grants: None,
            reach: Vec::new(),
            output: None,
            left_out: Vec::new(),
            commits: commits.collect(),
            files,
            control_files,
            previews: review.previews.iter().map(Preview::of).collect(),
            plans: work.runs.iter().map(Code::of).collect(),
        };
        if let Some(evidence) = &review.evidence {
            report.task.checks = evidence.checks.into();
            report.summary = evidence.summary.map(String::from);
            if let SecondOpinion::Begun(opinion) = &evidence.second_opinion {
                report.opinion = Some(Opinion::of(opinion));
            }
            report.receipt = Some(evidence.run.receipt.clone());
            report.grants = Some(evidence.run.grants.clone());
            report.reach = evidence.reach.clone();
            report.output = Some(evidence.output.into());
            report.left_out = evidence.left_behind.clone();
        }
        Ok(report)
    }
}

impl Opinion {
    fn of(opinion: &review::Opinion<'_>) -> Self {
        let verdict = match opinion.outcome {
            OpinionOutcome::Approve => Some("approve"),
            OpinionOutcome::Revise => Some("revise"),
            _ => None,
        };
        let reason = match opinion.outcome {
            OpinionOutcome::StillReading => Some("it is still reading"),
            OpinionOutcome::Failed { cause } => Some(cause),
            _ => None,
        };
        let reason_code = match opinion.outcome {
            OpinionOutcome::StillReading => Some(ReasonCode::OpinionInProgress),
            OpinionOutcome::Failed { .. } => Some(ReasonCode::OpinionFailed),
            _ => None,
        };
        Self {
            agent: opinion.agent.clone(),
            head: opinion.head,
            verdict,
            summary: opinion.summary.map(String::from),
            reason: reason.map(String::from),
            reason_code,
        }
    }
}
