//! Finds the approval that lets a task's work reach its project, and says what is left to happen.
//!
//! The ledger says only how far a delivery has got. What may be pushed comes from the chain.

use std::sync::Arc;

use anyhow::Result;

use super::read_delivery_file;
use crate::app::board::Trunk;
use crate::app::control_repo::ControlRepo;
use crate::base::text;
use crate::gate::{Approved, Chain, Lands};
use crate::git::Repo;
use crate::model::delivery::{DeliveryFile, SignedCommit};
use crate::model::layout;
use crate::model::names::{Name, Sha, TaskId};
use crate::model::reasons::{DeliveryStep, DeliveryWait};
use crate::model::records::{Delivery, PushOutcome};
use crate::model::task::Status;
use crate::model::task_facts::TaskFacts;

/// A delivery file as an approval has it, together with that approval's `Lands:` line.
#[derive(Clone)]
pub struct SignedDelivery {
    pub approval: Arc<Approved>,
    pub file: DeliveryFile,
    pub commit: SignedCommit,
}

impl SignedDelivery {
    /// The delivery that trunk's file for this task stands for, if that is signed.
    pub fn find(
        repo: &Repo,
        chain: &Chain,
        trunk: &Trunk,
        facts: &TaskFacts,
    ) -> Result<Option<Self>> {
        match read_delivery_file(repo, trunk.tree, &facts.id, facts.generation())? {
            Some(Ok(on_trunk)) => Self::of_file(repo, chain, facts, &on_trunk),
            _ => Ok(None),
        }
    }

    fn of_file(
        repo: &Repo,
        chain: &Chain,
        facts: &TaskFacts,
        on_trunk: &DeliveryFile,
    ) -> Result<Option<Self>> {
        let (Some(commit), Some(project)) = (&on_trunk.signed, &facts.project) else {
            return Ok(None);
        };
        let line = Lands {
            project: project.name.clone(),
            base: commit.onto,
            result: commit.result,
        };
        let Some(approval) = chain.approval_that_lands(&line) else {
            return Ok(None);
        };
        let file = read_delivery_file(repo, approval.tree, &facts.id, facts.generation())?;
        let Some(Ok(file)) = file else {
            return Ok(None);
        };
        let is_pushed = facts.pushed().map(|pushed| pushed.commit) == Some(commit.result);
        let current = chain.current();
        // A commit that is yet to be pushed was signed for one address, by a key that was trusted.
        let still_holds = current
            .config
            .has_same_project(&approval.config, &project.name)
            && current.signers.lists(&approval.signer.key);
        if file.signed != on_trunk.signed || !(is_pushed || still_holds) {
            return Ok(None);
        }
        Ok(Some(Self {
            approval: approval.clone(),
            commit: commit.clone(),
            file,
        }))
    }
}

/// The task and the delivery file for which an approval lands this commit.
pub fn landed_file(
    control: &ControlRepo,
    approval: &Approved,
    project: &Name,
    result: Sha,
) -> Result<Option<(TaskId, DeliveryFile)>> {
    let repo = &control.repo;
    let previous = approval.since.first();
    let previous = previous.and_then(|commit| control.chain.approval(*commit));
    // The file is nearly always among those that this approval changes.
    for old_tree in [previous.map(|previous| previous.tree), None] {
        for change in repo.changes_under(layout::DELIVERIES, old_tree, approval.tree)? {
            if let Some(entry) = change.new.filter(|entry| entry.is_regular())
                && let Ok(file) = repo.parse(entry.id, DeliveryFile::parse)?
                && file.project == *project
                && file
                    .signed
                    .as_ref()
                    .is_some_and(|signed| signed.result == result)
                && let Ok(task) = change.path.stem().parse()
            {
                return Ok(Some((task, file)));
            }
        }
    }
    Ok(None)
}

/// Why a task whose branch has landed is not in its project yet, if it is not.
pub fn delivery_wait(
    repo: &Repo,
    chain: &Chain,
    trunk: &Trunk,
    facts: &TaskFacts,
) -> Result<Option<DeliveryWait>> {
    let Some(project) = &facts.project else {
        return Ok(None);
    };
    // That is how the operator says that the project has it in a form which cannot be recognised.
    if matches!(&facts.task, Ok(task) if task.status == Status::Done) {
        return Ok(None);
    }
    let settings = trunk.approved.config.project(&project.name);
    let has_forge = settings.is_some_and(|settings| settings.forge.is_some());
    let step = match read_delivery_file(repo, trunk.tree, &facts.id, facts.generation())? {
        None if has_undelivered_code(facts) => Some(DeliveryStep::Unreadable(format!(
            "{} is gone, so its work cannot be delivered; restore that file",
            layout::delivery(&facts.id)
        ))),
        None => None,
        Some(Err(fault)) => Some(DeliveryStep::Unreadable(fault)),
        Some(Ok(file)) => match SignedDelivery::of_file(repo, chain, facts, &file)? {
            Some(signed) => step_of(signed.commit.result, facts.delivery(), has_forge),
            None => Some(DeliveryStep::Unsigned),
        },
    };
    Ok(step.map(|step| DeliveryWait {
        task: facts.id.clone(),
        project: project.name.clone(),
        step,
    }))
}

/// Whether the run that landed left code, which the project is not known to have merged.
fn has_undelivered_code(facts: &TaskFacts) -> bool {
    let landed = facts.landing.as_ref().map(|landing| landing.run);
    let run = facts.runs().iter().find(|run| Some(run.number) == landed);
    let Some(work) = run.and_then(|run| run.end.as_ref()?.project_head) else {
        return false;
    };
    let pushed = facts.pushed();
    !pushed.is_some_and(|pushed| pushed.work == work && pushed.outcome == PushOutcome::Merged)
}

fn step_of(result: Sha, recorded: Option<&Delivery>, has_forge: bool) -> Option<DeliveryStep> {
    let Some(delivery) = recorded.filter(|delivery| delivery.result == result) else {
        return Some(DeliveryStep::Pushing {
            result,
            error: None,
        });
    };
    let error = delivery.error.clone();
    let Some(pushed) = delivery
        .pushed
        .as_ref()
        .filter(|pushed| pushed.commit == result)
    else {
        if delivery.is_outdated {
            return Some(DeliveryStep::Outdated { result });
        }
        return Some(DeliveryStep::Pushing { result, error });
    };
    let place = match &pushed.pull_request {
        Some(pull_request) => text::line(&pull_request.url),
        None => format!("the branch {}", text::line(&pushed.branch)),
    };
    match (pushed.outcome, error) {
        (PushOutcome::Merged, _) => None,
        (PushOutcome::Closed, _) => Some(DeliveryStep::Closed { place }),
        (PushOutcome::Open, error) if has_forge && pushed.pull_request.is_none() => {
            Some(DeliveryStep::NoPullRequest { error })
        }
        (PushOutcome::Open, Some(error)) => Some(DeliveryStep::Unfollowed { place, error }),
        (PushOutcome::Open, None) => Some(DeliveryStep::Open { place }),
    }
}
