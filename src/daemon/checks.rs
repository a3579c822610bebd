//! The config's `checks`, on a fresh checkout of what the run committed.
//!
//! They run where the agent has been, so they are evidence for a person and never a gate.

use anyhow::Result;
use tokio::time::{Instant, sleep_until};

use super::run::Errand;
use super::workspaces::Session;
use crate::agents::{self, Transcript};
use crate::documents::config::Kind;
use crate::documents::names::Sha;
use crate::pipe::message::{Channel, Exit, Launch};
use crate::problem::one_line;
use crate::repo::records::Check;
use crate::store::log;

/// Also returns whether the workspace is fit for another run. `session` is `None` if it already is not.
pub async fn run(errand: &Errand, session: Option<&mut Session>, head: Sha) -> (Vec<Check>, bool) {
    let unrun = |name| Check { name, passed: None, output: String::new() };
    let mut checks: Vec<Check> = errand.config.checks.keys().cloned().map(unrun).collect();
    let Some(session) = session else { return (checks, false) };
    let result = if checks.is_empty() { Ok(()) } else { run_each(errand, session, head, &mut checks).await };
    if let Err(error) = &result {
        errand.log.note(format!("the checks could not run: {}", one_line(error)));
    }
    (checks, result.is_ok())
}

async fn run_each(errand: &Errand, session: &mut Session, head: Sha, checks: &mut [Check]) -> Result<()> {
    errand.check_out(&session.guest, head, true).await?;
    let deadline = Instant::now() + errand.timeout.0;
    for (check, line) in checks.iter_mut().zip(errand.config.checks.values()) {
        errand.log.write(log::Kind::Tool, format!("check {}: {}", check.name, line.trim_end()));
        let launch = Launch {
            argv: ["sh", "-ec", line].map(String::from).into(),
            env: agents::environment(&errand.run.agent, &errand.task),
            ..Launch::default()
        };
        let (mut transcript, mut is_late) = (Transcript::new(Kind::Command, errand.log.clone()), false);
        let watch = async {
            tokio::select! {
                _ = errand.told_to_stop() => {}
                () = sleep_until(deadline) => is_late = true,
            }
        };
        let refuse_connections = async {
            while session.connections.recv().await.is_some() {}
            std::future::pending().await
        };
        let (exit, shortage) = tokio::select! {
            ended = session.guest.spawn(launch, |_, chunk| transcript.push(Channel::Stdout, chunk), watch) => ended?,
            never = refuse_connections => never,
        };
        if errand.stop.borrow().is_some() {
            break;
        }
        let passed = exit == Exit::Code(0) && !is_late;
        let cause = match (is_late, shortage) {
            (true, _) => Some(format!("the checks timed out after {}", errand.timeout)),
            (_, shortage) => shortage.filter(|_| !passed).map(|shortage| errand.describe(shortage)),
        };
        let output: Vec<String> = transcript.finish(Some(exit)).summary.into_iter().chain(cause).collect();
        (check.passed, check.output) = (Some(passed), output.join("\n"));
        errand.log.note(format!("check {} {}", check.name, if passed { "passed" } else { "failed" }));
        if is_late {
            break;
        }
    }
    session.guest.finish(false).await.map(drop)
}
