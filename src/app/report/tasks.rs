//! One task: as the board lists it, with its history, with its work, or with its briefing.

use std::num::NonZeroUsize;

use anyhow::Result;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Code, Execution, VERSION};
use crate::app::board::Board;
use crate::app::briefing;
use crate::app::control_repo::ControlRepo;
use crate::app::review::left_out::LeftBehind;
use crate::base::problem::{problem, refuse};
use crate::gate::policy::BranchReview;
use crate::git::FileDiff;
use crate::model::money::Usd;
use crate::model::names::{Name, RepoPath, Sha, TaskId};
use crate::model::records::{Check, Finding, Landing, Outcome, Reach, Received, Run};
use crate::model::task_status::{State, TaskStatus};
use crate::store::secrets::Secrets;

#[derive(Serialize, JsonSchema)]
pub struct Task {
    id: TaskId,
    title: String,
    path: Option<RepoPath>,
    state: State,
    reason: Option<String>,
    agent: Option<Name>,
    branch: Option<String>,
    head: Option<Sha>,
    runs: usize,
    cost_usd: Option<Usd>,
    unpriced_requests: u64,
    findings: Vec<Finding>,
    warnings: Vec<String>,
    routing: Option<String>,
    conflicts: Vec<String>,
    checks: Vec<Check>,
    question: Option<String>,
    question_number: Option<usize>,
    /// Send it with a request about the task, which is then refused if the task has changed or run again.
    seen: String,
    denied: Vec<Reach>,
    egress_fix: Option<String>,
    #[schemars(with = "Option<String>")]
    wakes_at: Option<Timestamp>,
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
    executions: Vec<Execution>,
}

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
    plans: Vec<Code>,
}

#[derive(Serialize, JsonSchema)]
struct Opinion {
    agent: Name,
    head: Sha,
    /// `approve` or `revise`.
    verdict: Option<&'static str>,
    summary: Option<String>,
    reason: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Commit {
    id: Sha,
    subject: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Brief {
    version: u32,
    id: TaskId,
    agent: Name,
    run: Option<usize>,
    receipt: Vec<Received>,
    pub briefing: String,
}

impl Task {
    pub fn of(control: &ControlRepo, card: &TaskStatus) -> Self {
        let (source, usage) = (&card.facts, control.usage_of_task(&card.facts));
        let end = card.last_ended().map(|(_, end)| end);
        let (branch, head) = source.work.clone().unzip();
        let head = head.or(source.landing.as_ref().map(|landing| landing.head));
        let last = source
            .runs()
            .last()
            .filter(|run| head.is_some() || run.end.is_none());
        Self {
            id: source.id.clone(),
            title: source.title().into(),
            path: source.path.clone(),
            state: card.state,
            reason: card.reason.clone(),
            agent: card.agent.clone(),
            branch: branch.or(last.map(|run| run.branch.clone())),
            head,
            runs: source.runs().len(),
            cost_usd: usage.cost(),
            unpriced_requests: usage.unpriced + usage.unreported,
            findings: end.map(|end| end.findings.clone()).unwrap_or_default(),
            warnings: source.warnings(),
            routing: card.routing.clone(),
            conflicts: source.conflicts.clone(),
            checks: end.map(|end| end.checks.clone()).unwrap_or_default(),
            question: end
                .filter(|_| card.state == State::Asking)
                .and_then(|end| end.question.clone()),
            question_number: card.open_question().map(|question| question.number),
            seen: card.seen(),
            denied: end
                .iter()
                .flat_map(|end| &end.reach)
                .filter(|reach| !reach.is_allowed)
                .cloned()
                .collect(),
            egress_fix: end.and_then(|end| end.egress_fix.clone()),
            wakes_at: card.wakes_at,
        }
    }
}

impl Detail {
    pub fn of(control: &ControlRepo, board: &Board, card: &TaskStatus) -> Self {
        let source = &card.facts;
        let (task, last) = (source.task.as_ref().ok(), source.runs().last());
        Self {
            task: Task::of(control, card),
            version: VERSION,
            body: task.map(|task| task.body.clone()),
            summary: last.and_then(|run| run.end.as_ref()?.summary.clone()),
            history: source.runs().into(),
            alert_resolved: task.and_then(|task| task.alert_resolved.clone()),
            answer: last.and_then(|run| run.ended(Outcome::Answered)?.summary.clone()),
            opinions: source
                .record
                .as_ref()
                .map(|record| record.opinions.clone())
                .unwrap_or_default(),
            left_out: source.runs().iter().filter_map(LeftBehind::of).collect(),
            landing: source.landing.clone(),
            executions: board
                .executions_of(card)
                .into_iter()
                .map(Execution::of)
                .collect(),
        }
    }
}

impl Review {
    pub fn of(control: &ControlRepo, card: &TaskStatus, work: &BranchReview) -> Result<Self> {
        let (run, end) = card.last_ended().unzip();
        let opinion = |run: &Run| {
            let end = run.end.as_ref();
            Opinion {
                agent: run.agent.clone(),
                head: run.start,
                verdict: end
                    .and_then(|end| end.verdict())
                    .map(|approves| if approves { "approve" } else { "revise" }),
                summary: end.and_then(|end| end.summary.clone()),
                reason: end.map_or(Some("it is still reading".into()), |end| end.reason.clone()),
            }
        };
        let (head, findings, conflicts) = (
            Some(work.head),
            work.findings.clone(),
            super::conflicts(work).into(),
        );
        Ok(Self {
            task: Task {
                head,
                findings,
                conflicts,
                ..Task::of(control, card)
            },
            version: VERSION,
            summary: end.and_then(|end| end.summary.clone()),
            opinion: card.facts.opinion().map(opinion),
            receipt: run.map(|run| run.receipt.clone()),
            grants: run.map(|run| run.grants.clone()),
            reach: card.reach(),
            output: end.map(|end| end.output.clone()),
            left_out: card.facts.left_behind(),
            commits: work
                .commits
                .iter()
                .map(|commit| Commit {
                    id: commit.id,
                    subject: commit.subject().into(),
                })
                .collect(),
            files: control.repo.diffs(&work.changes)?,
            plans: work.runs.iter().map(Code::of).collect(),
        })
    }
}

impl Brief {
    /// Of that run; or else of the latest, or the next if it is waiting for one.
    pub fn of(
        control: &ControlRepo,
        board: &Board,
        card: &TaskStatus,
        run: Option<NonZeroUsize>,
    ) -> Result<Self> {
        let (source, id) = (&card.facts, &card.facts.id);
        let past = match run {
            Some(number) => Some(source.runs().get(number.get() - 1).ok_or_else(|| {
                problem(
                    format!("{id} has no run {number}"),
                    format!("`agentlab show {id}` lists its runs"),
                )
            })?),
            None => source
                .runs()
                .last()
                .filter(|_| !matches!(card.state, State::Queued | State::Waiting)),
        };
        let (agent, text, receipt) = match (past, &source.task, &card.agent) {
            (Some(run), ..) => {
                let Ok(text) = std::fs::read_to_string(control.briefing_of(id, run)) else {
                    refuse!(
                        "the briefing of that run is on the machine that ran it",
                        "`agentlab show {id}` lists each document that it held"
                    );
                };
                (&run.agent, text, run.receipt.clone())
            }
            (None, Ok(task), Some(agent)) => {
                let secrets = Secrets::default();
                secrets.refresh(&control.home)?;
                let mask = secrets.mask(&board.trunk.approved.config);
                let briefing = briefing::compose(&control.repo, board, card, task, agent, &mask)?;
                (agent, briefing.text, briefing.receipt)
            }
            _ => {
                let reason = card.reason.as_deref().unwrap_or("it is done");
                refuse!("{id} has no briefing", "{reason}");
            }
        };
        Ok(Self {
            version: VERSION,
            id: id.clone(),
            agent: agent.clone(),
            run: past.map(|run| run.number),
            receipt,
            briefing: text,
        })
    }
}
