//! Which ticket a delivery answers, and with what. Both come from the approval that lands it.

use anyhow::Result;

use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::projects::SignedDelivery;
use crate::git::{Repo, ledger};
use crate::model::config::Config;
use crate::model::names::TaskId;
use crate::model::records::PushOutcome;
use crate::model::task_facts::TaskFacts;
use crate::model::task_status::TaskStatus;
use crate::model::ticket::Origin;

/// Signed words, for a ticket whose work has been delivered.
#[derive(Clone)]
pub struct Answer {
    pub ticket: Origin,
    pub task: TaskId,
    pub title: String,
    /// The signed message, and then the address of the pull request if there is one.
    pub text: String,
}

pub enum AnswerState {
    /// None is signed, or it is sent already.
    NotToSend,
    AwaitsDelivery,
    Due(Answer),
}

/// The ticket that a signature for this task's work would answer.
pub fn ticket_to_answer(repo: &Repo, config: &Config, facts: &TaskFacts) -> Result<Option<Origin>> {
    let (Ok(task), Some(project)) = (&facts.task, &facts.project) else {
        return Ok(None);
    };
    let Some(ticket) = task.ticket.as_deref() else {
        return Ok(None);
    };
    let is_answered = ledger::taken_ticket(repo, ticket)?.is_some_and(|taken| taken.is_answered);
    if is_answered || !config.can_answer(ticket, &project.name) {
        return Ok(None);
    }
    Ok(Some(ticket.clone()))
}

impl AnswerState {
    pub fn of(control: &ControlRepo, board: &Board, status: &TaskStatus) -> Result<Self> {
        let facts = &status.facts;
        let trunk = &board.trunk;
        if facts.landing.is_none() {
            return Ok(Self::NotToSend);
        }
        let Some(ticket) = ticket_to_answer(&control.repo, &trunk.approved.config, facts)? else {
            return Ok(Self::NotToSend);
        };
        let signed = SignedDelivery::find(&control.repo, &control.chain, trunk, facts)?;
        let Some(SignedDelivery { file, commit, .. }) = signed else {
            return Ok(Self::NotToSend);
        };
        if file.ticket.as_ref() != Some(&ticket) || status.is_withdrawn() {
            return Ok(Self::NotToSend);
        }

        let pushed = facts
            .pushed()
            .filter(|pushed| pushed.commit == commit.result);
        let Some(pushed) = pushed else {
            if status.state.is_finished() {
                return Ok(Self::NotToSend);
            }
            return Ok(Self::AwaitsDelivery);
        };
        let project = trunk.approved.config.project(&file.project);
        let has_forge = project.is_some_and(|project| project.forge.is_some());
        let is_delivered = match pushed.outcome {
            PushOutcome::Merged => true,
            PushOutcome::Open => pushed.pull_request.is_some() || !has_forge,
            PushOutcome::Closed => false,
        };
        if !is_delivered || trunk.halt.is_some() {
            return Ok(Self::AwaitsDelivery);
        }
        let mut text = file.message().trim_end().to_owned();
        if let Some(pull_request) = &pushed.pull_request {
            text += &format!("\n\n{}", crate::base::text::line(&pull_request.url));
        }
        Ok(Self::Due(Answer {
            ticket,
            task: facts.id.clone(),
            title: file.title,
            text,
        }))
    }
}
