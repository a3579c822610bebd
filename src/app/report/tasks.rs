//! One task: as the board lists it, and with its history.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Execution, VERSION};
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::review::left_out::LeftBehind;
use crate::model::money::Usd;
use crate::model::names::{Name, RepoPath, Sha, TaskId};
use crate::model::reasons::{ReasonCode, TaskReason};
use crate::model::records::{Check, Delivery, Finding, Landing, Outcome, Reach, Run};
use crate::model::task_facts::TaskFacts;
use crate::model::task_status::{State, TaskStatus};

#[derive(Serialize, JsonSchema)]
pub struct Task {
    pub id: TaskId,
    pub title: String,
    pub path: Option<RepoPath>,
    pub project: Option<Name>,
    pub client: Option<Name>,
    pub state: State,
    pub reason: Option<String>,
    pub reason_code: Option<ReasonCode>,
    pub agent: Option<Name>,
    pub branch: Option<String>,
    pub head: Option<Sha>,
    pub runs: usize,
    pub cost_usd: Option<Usd>,
    pub unpriced_requests: u64,
    pub findings: Vec<Finding>,
    pub warnings: Vec<String>,
    pub routing: Option<String>,
    pub conflicts: Vec<String>,
    pub checks: Vec<Check>,
    pub question: Option<String>,
    pub question_number: Option<usize>,
    /// Send it with a request about the task, which is then refused if the task has changed or run
    /// again.
    pub seen: String,
    pub denied: Vec<Reach>,
    pub egress_fix: Option<String>,
    #[schemars(with = "Option<String>")]
    pub wakes_at: Option<Timestamp>,
}

#[derive(Serialize, JsonSchema)]
pub struct Detail {
    #[serde(flatten)]
    task: Task,
    version: u32,
    body: Option<String>,
    summary: Option<String>,
    history: Vec<Run>,
    alert_resolved: Option<String>,
    answer: Option<String>,
    opinions: Vec<Run>,
    left_out: Vec<LeftBehind>,
    landing: Option<Landing>,
    /// How far its latest signed commit has got, if it is a project's.
    delivery: Option<Delivery>,
    executions: Vec<Execution>,
}

impl Task {
    pub fn of(control: &ControlRepo, task: &TaskStatus) -> Self {
        let facts = &task.facts;
        let usage = control.usage_of_task(facts);
        let mut report = Self {
            id: facts.id.clone(),
            title: facts.title().into(),
            path: facts.path.clone(),
            project: facts.project.as_ref().map(|id| id.name.clone()),
            client: facts.project.as_ref().and_then(|id| id.client.clone()),
            state: task.state,
            reason: task.reason.as_ref().map(TaskReason::to_string),
            reason_code: task.reason.as_ref().map(TaskReason::code),
            agent: task.agent.clone(),
            branch: branch_of(facts).map(String::from),
            head: head_of(facts),
            runs: facts.runs().len(),
            cost_usd: usage.cost(),
            unpriced_requests: usage.unpriced + usage.unreported,
            findings: Vec::new(),
            warnings: facts.warnings(),
            routing: task.routing.clone(),
            conflicts: facts.conflicts.clone(),
            checks: Vec::new(),
            question: None,
            question_number: task.open_question().map(|question| question.number),
            seen: task.seen(),
            denied: Vec::new(),
            egress_fix: None,
            wakes_at: task.wakes_at,
        };
        if let Some((_, end)) = task.last_ended() {
            report.findings = end.findings.clone();
            report.checks = end.checks.clone();
            if task.state == State::Asking {
                report.question = end.question.clone();
            }
            let denied = end.reach.iter().filter(|reach| !reach.is_allowed);
            report.denied = denied.cloned().collect();
            report.egress_fix = end.egress_fix.clone();
        }
        report
    }
}

/// The head of the task's work, whether or not that has landed.
fn head_of(facts: &TaskFacts) -> Option<Sha> {
    match &facts.work {
        Some(work) => Some(work.head),
        None => facts.landing.as_ref().map(|landing| landing.head),
    }
}

/// The branch that holds the task's work, that held it until it landed, or that a run is using.
fn branch_of(facts: &TaskFacts) -> Option<&str> {
    if let Some(work) = &facts.work {
        return Some(&work.name);
    }
    let run = facts.runs().last()?;
    if facts.landing.is_some() || run.end.is_none() {
        Some(&run.branch)
    } else {
        None
    }
}

impl Detail {
    pub fn of(control: &ControlRepo, board: &Board, status: &TaskStatus) -> Self {
        let facts = &status.facts;
        let task = facts.task.as_ref().ok();
        let last_run = facts.runs().last();
        let opinions = facts.record.as_ref().map(|record| record.opinions.clone());
        let executions = board.executions_of(status);
        Self {
            task: Task::of(control, status),
            version: VERSION,
            body: task.map(|task| task.body.clone()),
            summary: last_run.and_then(|run| run.end.as_ref()?.summary.clone()),
            history: facts.runs().into(),
            alert_resolved: task.and_then(|task| task.alert_resolved.clone()),
            answer: last_run.and_then(|run| run.ended(Outcome::Answered)?.summary.clone()),
            opinions: opinions.unwrap_or_default(),
            left_out: facts.runs().iter().filter_map(LeftBehind::of).collect(),
            landing: facts.landing.clone(),
            delivery: facts.delivery().cloned(),
            executions: executions.into_iter().map(Execution::of).collect(),
        }
    }
}
