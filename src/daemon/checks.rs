//! The config's `checks`, on a fresh checkout of what the run committed.
//!
//! They run where the agent has been, so they are evidence for a person and never a gate.

use anyhow::{Result, bail};
use tokio::time::Instant;

use super::run::RunContext;
use super::setup::{self, Ran};
use super::workspaces::Session;
use crate::base::problem::one_line;
use crate::model::names::{Name, Sha};
use crate::model::records::{Check, End};
use crate::store::log;

/// Takes the session away if it is no longer fit for another run.
pub async fn run(errand: &RunContext, session: &mut Option<Session>, head: Sha, end: &mut End) {
    end.checks = run_on(
        errand,
        session,
        head,
        errand.config.checks.keys().cloned().collect(),
        end,
    )
    .await;
    let failed: Vec<Name> = end
        .failed_checks()
        .map(|check| check.name.clone())
        .collect();
    if failed.is_empty() || is_stopped(errand) {
        return;
    }

    errand
        .log
        .note(format!("trying what failed on {} too", errand.trunk_name));
    let on_trunk = run_on(errand, session, errand.run.trunk, failed.clone(), end).await;
    for check in end
        .checks
        .iter_mut()
        .filter(|check| failed.contains(&check.name))
    {
        let passed_there = on_trunk
            .iter()
            .find(|other| other.name == check.name)
            .and_then(|other| other.passed);
        check.fails_on_trunk = passed_there == Some(false);
        // Whose fault it is remains unknown, so it counts as not run, and the next daemon runs it again.
        if passed_there.is_none() && is_stopped(errand) {
            check.passed = None;
        }
    }
}

async fn run_on(
    errand: &RunContext,
    session: &mut Option<Session>,
    commit: Sha,
    mut names: Vec<Name>,
    end: &mut End,
) -> Vec<Check> {
    if names.is_empty() {
        return Vec::new();
    }
    // A failed `workspace.setup` is listed with the checks, and is run anyway.
    names.retain(|name| errand.config.checks.contains_key(name));
    let unrun = |name| Check {
        name,
        passed: None,
        output: String::new(),
        fails_on_trunk: false,
    };
    let mut checks: Vec<Check> = names.into_iter().map(unrun).collect();
    let Some(open) = session else { return checks };
    if let Err(error) = errand.check_out(&open.guest, commit, true).await {
        errand
            .log
            .note(format!("the checks could not run: {}", one_line(&error)));
        *session = None;
        return checks;
    }
    if let Err(error) = run_each(errand, open, &mut checks, end).await {
        errand
            .log
            .note(format!("the checks could not run: {}", one_line(&error)));
    }
    if open.guest.finish(false).await.is_err() {
        *session = None;
    }
    checks
}

async fn run_each(
    errand: &RunContext,
    session: &mut Session,
    checks: &mut Vec<Check>,
    end: &mut End,
) -> Result<()> {
    if let Some(Ran {
        passed: false,
        output,
    }) = setup::set_up(errand, session, end).await?
        && !is_stopped(errand)
    {
        // The work itself may have broken it.
        checks.push(Check {
            name: "setup".parse().map_err(anyhow::Error::msg)?,
            passed: Some(false),
            output,
            fails_on_trunk: false,
        });
        bail!("`workspace.setup` failed");
    }
    let deadline = Instant::now() + errand.timeout.0;
    for check in checks {
        let name = &check.name;
        let line = &errand.config.checks[name];
        errand.log.write(
            log::Kind::Tool,
            format!("check {name}: {}", line.trim_end()),
        );
        let Ran { passed, output } =
            setup::shell(errand, session, &["sh", "-ec", line], None, deadline, end).await?;
        if is_stopped(errand) {
            break;
        }
        errand.log.note(format!(
            "check {name} {}",
            if passed { "passed" } else { "failed" }
        ));
        check.passed = Some(passed);
        check.output = output;
        if Instant::now() >= deadline {
            break;
        }
    }
    Ok(())
}

fn is_stopped(errand: &RunContext) -> bool {
    errand.stop.borrow().is_some()
}
