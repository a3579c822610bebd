//! Moves a task's branch onto trunk after the commit that it was built on is amended or dropped.

use anyhow::{Context, Result};
use tracing::info;

use crate::app::board::Trunk;
use crate::app::control_repo::ControlRepo;
use crate::gate::policy::{BranchReview, Policy};
use crate::git::ledger::Record;
use crate::model::records::{End, Finding, Rule, TaskRecord};
use crate::model::task_status::TaskStatus;
use crate::store::mask::Mask;
use crate::store::secrets::Secrets;

const CONFLICT_MESSAGE: &str =
    "was changed on the rewritten trunk too, and this branch overrides that";

pub fn rebase(
    control: &mut ControlRepo,
    trunk: &Trunk,
    status: &TaskStatus,
    secrets: &Secrets,
) -> Result<()> {
    let facts = &status.facts;
    let work = facts.work.as_ref().context("there is no work to move")?;
    let branch = &work.name;
    let old_base = facts.stale_base.context("its base is on trunk")?;
    let mut record = TaskRecord::clone(facts.record.as_ref().context("it has no record")?);
    let run = record.unlanded_mut().context("no run left that work")?;

    let repo = &control.repo;
    let rebased = repo.rebase(work.head, old_base, trunk.head)?;
    let config = &trunk.approved.config;
    let mask = secrets.mask(config);
    let policy = Policy {
        config,
        mask: &mask,
        agent: &run.agent,
        task: &facts.id,
    };
    let review = BranchReview::of(repo, policy, trunk.head, rebased.head)?;
    run.rebased_onto = Some(trunk.head);
    if let Some(end) = &mut run.end {
        end.head = Some(rebased.head);
        // The findings in a project's code are as they were, since that has not moved.
        if end.project_head.is_none() {
            end.findings = review.findings;
        }
        add_conflicts(end, &rebased.conflicts, &mask);
        forget_passed_checks(end);
    }

    repo.move_branch(branch, Some(work.head), rebased.head)?;
    let message = format!("{}: moved onto {}", facts.id, trunk.head.short());
    let ledger = &mut control.ledger;
    ledger.append(repo, &message, &Record::Task(record))?;
    info!(
        "{branch} was built on {}, which is no longer on {}, and has been moved",
        old_base.short(),
        trunk.name
    );
    Ok(())
}

/// As findings, the conflicts go back to the agent.
fn add_conflicts(end: &mut End, paths: &[String], mask: &Mask) {
    for path in paths {
        let conflict = Finding {
            rule: Rule::Conflict,
            path: mask.apply(path),
            message: CONFLICT_MESSAGE.into(),
        };
        let is_same = |known: &Finding| known.rule == conflict.rule && known.path == conflict.path;
        if !end.findings.iter().any(is_same) {
            end.findings.push(conflict);
        }
    }
}

/// The checks ran on other files. One that failed stays, so that it still goes back to the agent.
fn forget_passed_checks(end: &mut End) {
    for check in &mut end.checks {
        if check.passed == Some(true) {
            check.passed = None;
        }
    }
}
