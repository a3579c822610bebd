//! The config's `checks`, on a fresh checkout of what the run committed.
//!
//! They run where the agent has been, so they are evidence for a person and never a gate.

use anyhow::{Result, bail};
use tokio::time::Instant;

use super::run::Errand;
use super::setup::{self, Ran};
use super::workspaces::Session;
use crate::documents::names::Sha;
use crate::problem::one_line;
use crate::repo::records::{Check, End};
use crate::store::log;

/// Takes the session away if it is no longer fit for another run.
pub async fn run(errand: &Errand, session: &mut Option<Session>, head: Sha, end: &mut End) {
    let unrun = |name| Check { name, passed: None, output: String::new() };
    end.checks = errand.config.checks.keys().cloned().map(unrun).collect();
    let Some(open) = session.as_mut().filter(|_| !end.checks.is_empty()) else { return };
    if let Err(error) = errand.check_out(&open.guest, head, true).await {
        errand.log.note(format!("the checks could not run: {}", one_line(&error)));
        return *session = None;
    }
    if let Err(error) = run_each(errand, open, end).await {
        errand.log.note(format!("the checks could not run: {}", one_line(&error)));
    }
    if open.guest.finish(false).await.is_err() {
        *session = None;
    }
}

async fn run_each(errand: &Errand, session: &mut Session, end: &mut End) -> Result<()> {
    let is_stopped = || errand.stop.borrow().is_some();
    if let Some(Ran { passed: false, output }) =
        setup::set_up(errand, session, end).await?.filter(|_| !is_stopped())
    {
        // The work itself may have broken it.
        end.checks.push(Check {
            name: "setup".parse().map_err(anyhow::Error::msg)?,
            passed: Some(false),
            output,
        });
        bail!("`workspace.setup` failed");
    }
    let deadline = Instant::now() + errand.timeout.0;
    for (index, (name, line)) in errand.config.checks.iter().enumerate() {
        errand.log.write(log::Kind::Tool, format!("check {name}: {}", line.trim_end()));
        let Ran { passed, output } =
            setup::shell(errand, session, &["sh", "-ec", line], None, deadline, end).await?;
        if is_stopped() {
            break;
        }
        (end.checks[index].passed, end.checks[index].output) = (Some(passed), output);
        errand.log.note(format!("check {name} {}", if passed { "passed" } else { "failed" }));
        if Instant::now() >= deadline {
            break;
        }
    }
    Ok(())
}
