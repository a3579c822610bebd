//! The config's `checks`, on a fresh checkout of what the run committed.
//!
//! They run where the agent has been, so they are evidence for a person and never a gate.

use anyhow::{Result, bail};
use tokio::time::Instant;

use super::shell::{self, ShellCommand};
use super::{RunContext, services};
use crate::base::problem::one_line;
use crate::daemon::workspaces::Session;
use crate::model::names::{Name, Sha};
use crate::model::records::{Check, End};
use crate::protocol::message::Step;
use crate::store::log;

/// Records each check's result in `end`. Takes the session away if it can take no other run.
pub async fn run(context: &RunContext, session: &mut Option<Session>, head: Sha, end: &mut End) {
    if context.config.checks.is_empty() {
        return;
    }
    let all = context.config.checks.keys().cloned().collect();
    end.checks = run_on_commit(context, session, head, all, end).await;

    let failed = end.failed_checks().map(|check| check.name.clone());
    let failed: Vec<Name> = failed.collect();
    if !failed.is_empty() && !context.is_stopping() {
        compare_with_trunk(context, session, &failed, end).await;
    }
}

/// Finds out which of the failed checks also fail without the run's work.
async fn compare_with_trunk(
    context: &RunContext,
    session: &mut Option<Session>,
    failed: &[Name],
    end: &mut End,
) {
    let note = format!("trying what failed on {} too", context.trunk_name);
    context.log.note(note);
    // A failed `workspace.setup` is listed among the checks, and is run before them in any case.
    let mut names = failed.to_vec();
    names.retain(|name| context.config.checks.contains_key(name));
    let on_trunk = run_on_commit(context, session, context.run.code_trunk(), names, end).await;

    for check in &mut end.checks {
        if !failed.contains(&check.name) {
            continue;
        }
        let same_check = on_trunk.iter().find(|other| other.name == check.name);
        match same_check.and_then(|other| other.passed) {
            Some(passed) => check.fails_on_trunk = !passed,
            // The cause is still unknown, so it counts as not run, and the next daemon repeats it.
            None if context.is_stopping() => check.passed = None,
            None => {}
        }
    }
}

/// Returns a result for each name, including those that could not be run.
async fn run_on_commit(
    context: &RunContext,
    session: &mut Option<Session>,
    commit: Sha,
    names: Vec<Name>,
    end: &mut End,
) -> Vec<Check> {
    let mut checks: Vec<Check> = names.into_iter().map(not_yet_run).collect();
    let Some(open) = session else {
        return checks;
    };
    if let Err(error) = context.check_out_scratch(&open.guest, commit).await {
        note_obstacle(context, &error);
        *session = None;
        return checks;
    }
    let own_services = open.workspace.services();
    let spec = open.spec.clone();
    let steps = Box::pin(run_each(context, open, &mut checks, end));
    if let Err(error) = services::metered(context, &own_services, &spec, steps).await {
        note_obstacle(context, &error);
    }
    services::stop(context, &own_services, &spec).await;
    if open.guest.finish(false).await.is_err() {
        *session = None;
    }
    checks
}

async fn run_each(
    context: &RunContext,
    session: &mut Session,
    checks: &mut Vec<Check>,
    end: &mut End,
) -> Result<()> {
    if let Some(failure) = shell::set_up(context, session, end).await?
        && !context.is_stopping()
    {
        // The work itself may have broken the setup, so it is reported as a failed check.
        checks.push(Check {
            name: "setup".parse().map_err(anyhow::Error::msg)?,
            passed: Some(false),
            output: failure.output,
            fails_on_trunk: false,
        });
        bail!("`workspace.setup` failed");
    }

    let deadline = Instant::now() + context.timeout.0;
    for check in checks {
        let name = &check.name;
        let line = &context.config.checks[name];
        let announcement = format!("check {name}: {}", line.trim_end());
        context.log.write(log::Kind::Tool, announcement);
        let command = ShellCommand {
            argv: &["sh", "-ec", line],
            step: Step::Check,
            deadline,
        };
        let result = shell::run(context, session, command, end).await?;
        if context.is_stopping() {
            break;
        }
        let word = if result.passed { "passed" } else { "failed" };
        context.log.note(format!("check {name} {word}"));
        check.passed = Some(result.passed);
        check.output = result.output;
        if Instant::now() >= deadline {
            break;
        }
    }
    Ok(())
}

fn not_yet_run(name: Name) -> Check {
    Check {
        name,
        passed: None,
        output: String::new(),
        fails_on_trunk: false,
    }
}

fn note_obstacle(context: &RunContext, error: &anyhow::Error) {
    let note = format!("the checks could not run: {}", one_line(error));
    context.log.note(note);
}
