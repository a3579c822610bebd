//! The services that run beside the agent, and afresh beside the checks.

use anyhow::{Result, anyhow, bail};
use tokio_util::sync::CancellationToken;

use super::RunContext;
use crate::base::problem::one_line;
use crate::base::text;
use crate::daemon::workspaces::Session;
use crate::model::records::{End, Outcome};
use crate::protocol::message::Shortage;
use crate::runtime::WorkspaceSpec;
use crate::runtime::services::{ServiceFailure, Services, ServicesMeter, StartError};
use crate::store::log;

const MAX_LINE_CHARS: usize = 500;
const MAX_CAUSE_CHARS: usize = 200;

/// Starts the workspace's services, if it has any. It also returns when the run is asked to stop.
pub async fn start(context: &RunContext, session: &Session) -> Result<()> {
    let spec = &session.spec;
    if spec.services.services.is_empty() {
        return Ok(());
    }
    announce(context, spec);
    let services = session.workspace.services();
    let note_progress = |line: &str| context.log.note(line);
    let result = tokio::select! {
        biased;
        cause = until_over_disk(context) => Err(StartError::Engine(anyhow!(cause))),
        result = services.start(spec, &note_progress) => result,
        _ = context.stop_requested() => return Ok(()),
        () = tokio::time::sleep(context.timeout.0) => {
            bail!("the services were not ready after {}", context.timeout)
        }
    };
    let error = match result {
        Ok(()) => return Ok(()),
        Err(StartError::Engine(error)) => error,
        Err(StartError::Service(failure)) => {
            // It is reported here, and would be again when the run ends.
            let _ = services.remove().await;
            let cause = report(context, &failure);
            anyhow!("{cause}; mend it, or leave it out of the dev container's `runServices`")
        }
    };
    // A person may have come to find out why it fails.
    if context.session_by_hand().is_some() {
        context.log.note(one_line(&error));
        return Ok(());
    }
    Err(error)
}

/// Does some work during which services are started, and removes them if they write too much.
pub async fn metered<T>(
    context: &RunContext,
    services: &Services,
    spec: &WorkspaceSpec,
    work: impl Future<Output = T>,
) -> T {
    context.services_shortage.send_replace(None);
    let has_ended = CancellationToken::new();
    let work = async {
        let result = work.await;
        has_ended.cancel();
        result
    };
    let (result, ()) = tokio::join!(work, watch_disk(context, services, spec, &has_ended));
    result
}

/// A count that has begun is finished, so that it leaves no container behind.
async fn watch_disk(
    context: &RunContext,
    services: &Services,
    spec: &WorkspaceSpec,
    has_ended: &CancellationToken,
) {
    if spec.services.services.is_empty() {
        return;
    }
    let mut meter = ServicesMeter::new(services, spec);
    let mut has_noted_error = false;
    while let Some(()) = has_ended.run_until_cancelled(meter.until_due()).await {
        match meter.count().await {
            Ok(None) => {}
            Ok(Some(shortage)) => {
                context.log.note(describe_shortage(context, shortage));
                context.services_shortage.send_replace(Some(shortage));
                // If this fails, it is tried again when the run ends.
                let _ = services.remove().await;
                return;
            }
            Err(_) if has_noted_error => {}
            Err(error) => {
                has_noted_error = true;
                let note = format!("its services could not be measured: {}", one_line(&error));
                context.log.note(note);
            }
        }
    }
}

/// Waits until the services are removed for what they wrote, and returns the reason.
pub async fn until_over_disk(context: &RunContext) -> String {
    let mut changes = context.services_shortage.subscribe();
    loop {
        if let Some(shortage) = *changes.borrow_and_update() {
            return describe_shortage(context, shortage);
        }
        // This cannot fail while the context holds the sender.
        let _ = changes.changed().await;
    }
}

/// Fails a run whose services wrote too much. They would again, so the failure is not transient.
pub fn fail_if_over_disk(context: &RunContext, end: &mut End) {
    let Some(shortage) = *context.services_shortage.borrow() else {
        return;
    };
    let has_other_cause = !matches!(end.outcome, Outcome::Finished | Outcome::Failed);
    if has_other_cause || context.session_by_hand().is_some() {
        return;
    }
    end.outcome = Outcome::Failed;
    end.reason = Some(describe_shortage(context, shortage));
    end.is_transient = false;
}

fn describe_shortage(context: &RunContext, shortage: Shortage) -> String {
    if shortage == Shortage::FreeSpace {
        return "its services were removed because the disk is nearly full; make room there".into();
    }
    let mebibytes = context.config.workspace.disk.0 >> 20;
    format!(
        "its services wrote more than their disk allows, and were removed; raise \
         `workspace.disk` from {mebibytes}m"
    )
}

/// Says which services have failed meanwhile, and removes them all.
pub async fn stop(context: &RunContext, services: &Services, spec: &WorkspaceSpec) {
    if spec.services.services.is_empty() {
        return;
    }
    for failure in services.failures(spec).await.unwrap_or_default() {
        report(context, &failure);
    }
    // If this fails, they are removed before the next run starts its own.
    if let Err(error) = services.remove().await {
        let note = format!("its services could not be removed: {}", one_line(&error));
        context.log.note(note);
    }
}

fn announce(context: &RunContext, spec: &WorkspaceSpec) {
    let all = spec.services.services.iter();
    let names: Vec<&str> = all.map(|service| service.settings.name.as_str()).collect();
    let announcement = format!("services: {}", names.join(", "));
    context.log.write(log::Kind::Tool, announcement);
    if !spec.services.left_out.is_empty() {
        let left_out = spec.services.left_out.join(", ");
        let note = format!("left out of the Compose files: {left_out}");
        context.log.note(note);
    }
}

/// Writes the service's last lines to the run's log, and returns the failure in one line.
fn report(context: &RunContext, failure: &ServiceFailure) -> anyhow::Error {
    context.log.note(failure.to_string());
    let last_lines = context.log.mask.apply(&failure.last_lines);
    for line in last_lines.lines() {
        let line = text::short(line, MAX_LINE_CHARS);
        context.log.note(format!("{}: {line}", failure.service));
    }
    match last_lines.lines().last() {
        Some(line) => anyhow!("{failure}: {}", text::short(line, MAX_CAUSE_CHARS)),
        None => anyhow!("{failure}"),
    }
}
