//! Prepares a run: its briefing, its record, its budget, and all else that it needs of the repo.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use tokio::sync::watch;
use tracing::info;

use super::kept_folders;
use super::run::Resumption;
use super::run::{Attempt, RunContext, Work};
use super::runs::StopSender;
use crate::agents;
use crate::app::attachments;
use crate::app::board::{Board, Trunk};
use crate::app::briefing::sparse_checkout::FoldersToOmit;
use crate::app::briefing::{self, Briefing, BriefingRequest, RunKind, grants, skills};
use crate::app::code_repo::CodeRepo;
use crate::app::control_repo::ControlRepo;
use crate::app::projects::ProjectStart;
use crate::broker::Goal;
use crate::broker::OperatorNotes;
use crate::broker::{Meter, Models};
use crate::git::Repo;
use crate::git::ledger::TaskUpdate;
use crate::model::config::{Agent, Config};
use crate::model::records::{Cause, Outcome, ProjectRun, Run, TaskRecord};
use crate::model::spend::Allowance;
use crate::model::task::{Mode, Task};
use crate::model::task_status::TaskStatus;
use crate::model::values::Span;
use crate::planner::decide::WorkspaceId;
use crate::store::lease::Lease;
use crate::store::log::Log;
use crate::store::mask::Mask;
use crate::store::secrets::Secrets;

const NO_PROJECT: &str = "the config no longer has its project";

pub struct StartRequest<'a> {
    pub board: &'a Board,
    pub status: &'a TaskStatus,
    pub workspace: &'a WorkspaceId,
    /// The lease of the person whose run it is, if it is by hand.
    pub lease: Option<&'a Lease>,
    pub secrets: &'a Secrets,
    pub now: Timestamp,
}

/// A run that lacks only its workspace.
pub struct PreparedRun {
    pub context: RunContext,
    pub work: Work,
    pub stop: StopSender,
}

/// What a run is for.
struct Assignment {
    cause: Cause,
    slot: Option<Timestamp>,
    branch: String,
    briefing: Briefing,
    project: Option<ProjectRun>,
}

/// The run must not begin before the ledger has the update.
pub fn prepare(
    control: &ControlRepo,
    request: &StartRequest<'_>,
) -> Result<(PreparedRun, TaskUpdate)> {
    let facts = &request.status.facts;
    let trunk = &request.board.trunk;
    let config = &trunk.approved.config;
    let agent_name = &request.workspace.agent;
    let task = facts.task.as_ref().map_err(|cause| anyhow!("{cause}"))?;
    // What is masked and what is sent stay the same for the whole run, even if a secret is rotated.
    let secrets = request.secrets.as_of_now();

    let assignment = assign(control, request, task, &secrets.mask(config))?;
    let own_config = facts.config_of_runs(config).context(NO_PROJECT)?;
    let agent = agent_for(own_config, request, assignment.cause)?;
    let mut record = match &facts.record {
        Some(record) => TaskRecord::clone(record),
        None => TaskRecord::new(task.id.clone()),
    };
    if record.runs.is_empty() {
        set_former_work_aside(&control.repo, &record)?;
    }
    let run = add_run(&mut record, request, task, &agent, &assignment);
    record.landing = facts.landing.clone();
    let update = TaskUpdate {
        message: format!("{}: {} started by {agent_name}", task.id, run.name()),
        record,
    };

    let budget_began = facts.budget_began(task, run.slot, request.now);
    let allowance = Allowance::new(config, agent.budget, task.budget, budget_began)
        .in_project(config, run.project_id());
    let meter = Meter::new(
        run.account(&task.id),
        allowance,
        control.spend.clone(),
        control.state_dir.clone(),
    );
    let mut goal = None;
    if task.mode == Mode::Plan {
        goal = Some(Goal {
            task: task.clone(),
            projects: own_config.projects_open_to(agent_name),
            own_project: run.project_id().map(|project| project.name.clone()),
        });
    }
    let attempt = Attempt {
        resumption: Resumption::find(control, config, facts, &run, &agent, &assignment.briefing),
        goal,
        models: models_for(config, &agent, &secrets, &meter),
        skills: skills::load(&control.repo, &trunk.approved, agent_name)?,
        attachments: attachments::for_run(&control.repo, task)?,
        briefing: assignment.briefing.text,
        linked: assignment.briefing.linked,
        secrets,
        agent,
        meter,
    };

    // A log or a checkpoint with this run's number was left by a ledger that is gone.
    let _ = fs::remove_file(control.log_of(&task.id, &run));
    let (mut context, stop) = context(control, trunk, request.status, run, &attempt.secrets)?;
    let _ = fs::remove_file(&context.checkpoint);
    context.folders_to_omit = assignment.briefing.folders_to_omit;
    context.removable_folders = kept_folders::removable_folders(request.board, &context.run)?;
    if let Some(lease) = request.lease {
        context.lease = Some((control.state_dir.clone(), lease.clone()));
    }
    fs::write(&context.briefing_file, &attempt.briefing)?;

    let prepared = PreparedRun {
        context,
        work: Work::Attempt(Box::new(attempt)),
        stop,
    };
    Ok((prepared, update))
}

/// A task with no pending run and no lease is started only for a second opinion.
fn assign(
    control: &ControlRepo,
    request: &StartRequest<'_>,
    task: &Task,
    mask: &Mask,
) -> Result<Assignment> {
    let status = request.status;
    let agent = &request.workspace.agent;
    let cause = match (request.lease, &status.pending_run) {
        (Some(_), _) => Cause::ByHand,
        (None, Some(pending)) => pending.cause,
        (None, None) => return assign_opinion(control, request, task, mask),
    };
    let slot = match &status.pending_run {
        Some(pending) => pending.slot,
        None => status.facts.runs().last().and_then(|run| run.slot),
    };
    let kind = match cause {
        Cause::ByHand => RunKind::ByHand,
        _ => RunKind::Unattended,
    };
    let project = ProjectStart::of(control, request.board, status)?;
    let to_brief = briefing_request(control, request, task, project.as_ref(), mask);
    let briefing = briefing::compose(to_brief, kind)?;
    Ok(Assignment {
        cause,
        slot,
        branch: TaskStatus::branch(agent, &task.id),
        briefing,
        project: project.map(|project| project.run),
    })
}

fn assign_opinion(
    control: &ControlRepo,
    request: &StartRequest<'_>,
    task: &Task,
    mask: &Mask,
) -> Result<Assignment> {
    const NO_WORK: &str = "there is no work to read";
    let (run, end) = request.status.facts.work_so_far().context(NO_WORK)?;
    let head = end.head.context(NO_WORK)?;
    let project = ProjectStart::at_work(control, &request.board.trunk, &request.status.facts)?;
    let to_brief = briefing_request(control, request, task, project.as_ref(), mask);
    Ok(Assignment {
        cause: Cause::Opinion,
        slot: run.slot,
        branch: run.branch.clone(),
        briefing: briefing::compose_opinion(to_brief, &run.agent, head)?,
        project: project.map(|project| project.run),
    })
}

fn briefing_request<'a>(
    control: &'a ControlRepo,
    request: &StartRequest<'a>,
    task: &'a Task,
    project: Option<&'a ProjectStart>,
    mask: &'a Mask,
) -> BriefingRequest<'a> {
    BriefingRequest {
        repo: &control.repo,
        board: request.board,
        status: request.status,
        task,
        agent: &request.workspace.agent,
        project,
        mask,
    }
}

/// A reviewer gets no grants. It may run what it reads, which an agent with other grants wrote.
fn agent_for(config: &Config, request: &StartRequest<'_>, cause: Cause) -> Result<Agent> {
    let configured = config.agent(&request.workspace.agent);
    let mut agent = configured.context("the agent is not configured")?.clone();
    if cause == Cause::Opinion {
        agent.egress = Default::default();
        agent.services = Default::default();
        agent.mcp = Default::default();
        agent.web = false;
    }
    Ok(agent)
}

/// Adds the new run to the record, and returns a copy of it.
fn add_run(
    record: &mut TaskRecord,
    request: &StartRequest<'_>,
    task: &Task,
    agent: &Agent,
    assignment: &Assignment,
) -> Run {
    let trunk = &request.board.trunk;
    let routing = match assignment.cause {
        Cause::Opinion | Cause::ByHand => None,
        _ => request.status.routing.clone(),
    };
    let run = Run {
        number: record.runs_for_cause(assignment.cause).len() + 1,
        generation: record.generation,
        key: task.key.clone(),
        slot: assignment.slot,
        cause: assignment.cause,
        agent: request.workspace.agent.clone(),
        routing,
        workspace: request.workspace.number,
        branch: assignment.branch.clone(),
        approval: trunk.approved.commit,
        trunk: trunk.head,
        rebased_onto: None,
        stack: assignment.briefing.stack.clone(),
        start: assignment.briefing.start,
        started_at: request.now,
        project: assignment.project.clone(),
        receipt: assignment.briefing.receipt.clone(),
        grants: grants::describe(&trunk.approved.config, agent),
        end: None,
    };
    record.runs_for_cause(assignment.cause).push(run.clone());
    run
}

/// `None` if the agent has no provider or its key is missing. Only a run by hand starts without it.
fn models_for(
    config: &Arc<Config>,
    agent: &Agent,
    secrets: &Secrets,
    meter: &Arc<Meter>,
) -> Option<Models> {
    let provider = config.provider_of(agent)?;
    let mut models = Models::new(config.clone(), provider, secrets, meter.clone()).ok()?;
    models.own_model = agents::model_of(agent);
    Some(models)
}

/// Frees the names of the branches that a deleted task with this id has left.
fn set_former_work_aside(repo: &Repo, record: &TaskRecord) -> Result<()> {
    for run in &record.former_runs {
        let branch = &run.branch;
        if branch.starts_with("agent/")
            && !repo.is_checked_out(branch)?
            && let Some(kept) = repo.set_branch_aside(branch)?
        {
            info!("{branch} held a deleted task's work, which is now at {kept}");
        }
    }
    Ok(())
}

/// Opens the run's log, and gathers what its steps need, for a new run or one that is recovered.
pub fn context(
    control: &ControlRepo,
    trunk: &Trunk,
    status: &TaskStatus,
    run: Run,
    secrets: &Secrets,
) -> Result<(RunContext, StopSender)> {
    let facts = &status.facts;
    let config = &trunk.approved.config;
    let task = facts.task.as_deref().ok();
    let log_path = control.log_of(&facts.id, &run);

    let agents_timeout = config.agent(&run.agent).map(|agent| agent.timeout);
    let tasks_timeout = task.and_then(|task| task.timeout);
    let timeout = agents_timeout.into_iter().chain(tasks_timeout).min();
    let predecessor = match &facts.work {
        Some(work) if work.name != run.branch => Some(work.name.clone()),
        _ => None,
    };
    let last_end = facts.runs().iter().rev().find_map(|run| run.end.as_ref());
    let was_in_review = last_end.is_some_and(|end| end.outcome == Outcome::Finished);

    let last_ended = facts.runs().iter().rfind(|run| run.end.is_some());
    let is_retry = task
        .zip(last_ended)
        .is_some_and(|(task, last)| task.is_retry_of(&last.key));
    let is_for_a_note = task
        .zip(last_ended)
        .is_some_and(|(task, last)| task.notes_since(&last.key).is_some());
    let code = CodeRepo::of(control, trunk, &run)?;
    let (sender, stop) = watch::channel(None);
    let context = RunContext {
        log: Log::append_to(&log_path, secrets.mask(config))?,
        checkpoint: log_path.with_extension("unchecked.json"),
        session_file: control.session_of(&facts.id, &run),
        briefing_file: control.briefing_of(&facts.id, &run),
        operator_notes: OperatorNotes::new(&run.key),
        output: control.output_of(&facts.id, &run),
        lease: None,
        folders_to_omit: FoldersToOmit::default(),
        removable_folders: Vec::new(),
        predecessor,
        control_repo: control.repo.folder().into(),
        repo: code.folder,
        git_dir: code.git_dir,
        config: code.config,
        whole_config: config.clone(),
        sources: code.sources,
        trunk_name: code.trunk_name,
        task: facts.id.clone(),
        title: facts.title().into(),
        mode: task.map_or(Mode::Change, |task| task.mode),
        timeout: timeout.unwrap_or(Span(Duration::ZERO)),
        stop,
        services_shortage: watch::Sender::new(None),
        landed: facts.landing.as_ref().map(|landing| landing.head),
        is_scheduled: task.is_some_and(|task| task.schedule.is_some()),
        is_revision: run.cause == Cause::Request && was_in_review && !is_retry && !is_for_a_note,
        run,
    };
    Ok((context, sender))
}
