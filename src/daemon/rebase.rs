//! Moves a task's branch onto trunk after the commit that it was built on has been amended or dropped.

use anyhow::{Context, Result};
use tracing::info;

use crate::app::board::Trunk;
use crate::app::control_repo::ControlRepo;
use crate::gate::policy::{BranchReview, Policy};
use crate::git::ledger::Record;
use crate::model::records::{Finding, Rule};
use crate::model::task_status::TaskStatus;
use crate::store::secrets::Secrets;

pub fn rebase(
    control: &mut ControlRepo,
    trunk: &Trunk,
    card: &TaskStatus,
    secrets: &Secrets,
) -> Result<()> {
    let source = &card.facts;
    let (branch, old_tip) = source.work.as_ref().context("there is no work to move")?;
    let old_base = source.stale_base.context("its base is on trunk")?;
    let mut record = source
        .record
        .as_deref()
        .context("it has no record")?
        .clone();
    let run = record.unlanded_mut().context("no run left that work")?;

    let repo = &control.repo;
    let rebased = repo.rebase(*old_tip, old_base, trunk.head)?;
    let tip = rebased.head;
    let config = &trunk.approved.config;
    let mask = secrets.mask(config);
    let policy = Policy {
        config,
        mask: &mask,
        agent: &run.agent,
        task: &source.id,
    };
    let work = BranchReview::of(repo, policy, trunk.head, tip)?;
    run.rebased_onto = Some(trunk.head);
    if let Some(end) = &mut run.end {
        end.head = Some(tip);
        // As findings, the conflicts go back to the agent.
        end.findings = work.findings;
        for path in rebased.conflicts {
            let path = mask.apply(&path);
            if !end
                .findings
                .iter()
                .any(|finding| finding.rule == Rule::Conflict && finding.path == path)
            {
                let message =
                    "was changed on the rewritten trunk too, and this branch overrides that".into();
                end.findings.push(Finding {
                    rule: Rule::Conflict,
                    path,
                    message,
                });
            }
        }
        // They ran on other files. One that failed still goes back to the agent.
        for check in end
            .checks
            .iter_mut()
            .filter(|check| check.passed == Some(true))
        {
            check.passed = None;
        }
    }
    repo.move_branch(branch, Some(*old_tip), tip)?;
    let message = format!("{}: moved onto {}", source.id, trunk.head.short());
    control
        .ledger
        .append(&control.repo, &message, &Record::Task(record))?;
    info!(
        "{branch} was built on {}, which is no longer on {}, and has been moved",
        old_base.short(),
        trunk.name
    );
    Ok(())
}
