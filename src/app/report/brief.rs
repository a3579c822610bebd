//! The briefing that a run was given, or that the next run will be.

use std::num::NonZeroUsize;

use anyhow::Result;
use schemars::JsonSchema;
use serde::Serialize;

use super::VERSION;
use crate::app::board::Board;
use crate::app::briefing;
use crate::app::briefing::BriefingRequest;
use crate::app::control_repo::ControlRepo;
use crate::app::projects::ProjectStart;
use crate::base::problem::refuse;
use crate::model::names::{Name, TaskId};
use crate::model::records::{Received, Run};
use crate::model::task_status::{State, TaskStatus};
use crate::store::secrets::Secrets;

#[derive(Serialize, JsonSchema)]
pub struct Brief {
    version: u32,
    id: TaskId,
    agent: Name,
    run: Option<usize>,
    receipt: Vec<Received>,
    pub briefing: String,
}

impl Brief {
    /// With no `number` it is the next run's if the task waits for one, and else the latest run's.
    pub fn of(
        control: &ControlRepo,
        board: &Board,
        task: &TaskStatus,
        number: Option<NonZeroUsize>,
    ) -> Result<Self> {
        let id = &task.facts.id;
        let runs = task.facts.runs();
        if let Some(number) = number {
            let Some(run) = runs.get(number.get() - 1) else {
                refuse!(
                    "{id} has no run {number}",
                    "`agentlab show {id}` lists its runs"
                );
            };
            return Self::of_past_run(control, id, run);
        }
        let awaits_run = matches!(task.state, State::Queued | State::Waiting);
        match runs.last() {
            Some(run) if !awaits_run => Self::of_past_run(control, id, run),
            _ => Self::of_next_run(control, board, task),
        }
    }

    fn of_past_run(control: &ControlRepo, id: &TaskId, run: &Run) -> Result<Self> {
        let Ok(briefing) = std::fs::read_to_string(control.briefing_of(id, run)) else {
            refuse!(
                "the briefing of that run is on the machine that ran it",
                "`agentlab show {id}` lists each document that it held"
            );
        };
        Ok(Self {
            version: VERSION,
            id: id.clone(),
            agent: run.agent.clone(),
            run: Some(run.number),
            receipt: run.receipt.clone(),
            briefing,
        })
    }

    fn of_next_run(control: &ControlRepo, board: &Board, status: &TaskStatus) -> Result<Self> {
        let id = &status.facts.id;
        let (Ok(task), Some(agent)) = (&status.facts.task, &status.agent) else {
            let reason = match &status.reason {
                Some(reason) => reason.to_string(),
                None => "it is done".into(),
            };
            refuse!("{id} has no briefing", "{reason}");
        };
        let secrets = Secrets::default();
        secrets.refresh(&control.state_dir)?;
        let mask = secrets.mask(&board.trunk.approved.config);
        let project = ProjectStart::of(control, board, status)?;
        let request = BriefingRequest {
            repo: &control.repo,
            board,
            status,
            task,
            agent,
            project: project.as_ref(),
            mask: &mask,
        };
        let briefing = briefing::compose(request, briefing::RunKind::Unattended)?;
        Ok(Self {
            version: VERSION,
            id: id.clone(),
            agent: agent.clone(),
            run: None,
            receipt: briefing.receipt,
            briefing: briefing.text,
        })
    }
}
