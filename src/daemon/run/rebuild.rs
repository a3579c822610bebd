//! A second chance for a create command that the image's build put off.
//!
//! A build cannot tell a command that needs a service from one whose registry is down. If the
//! command also fails beside the services, it is tried in a build again.

use std::sync::Arc;

use anyhow::Result;

use super::RunContext;
use super::shell::{self, ShellResult};
use crate::base::problem::one_line;
use crate::daemon::workspaces::Session;
use crate::model::records::End;
use crate::protocol::devcontainer::EXIT_DEFERRED_FAILED;
use crate::protocol::message::Exit;

/// As [`shell::set_up`], but it may replace the workspace's image and begin again. So the clone
/// must hold no work yet.
pub async fn set_up(
    context: &Arc<RunContext>,
    session: &mut Session,
    end: &mut End,
) -> Result<Option<ShellResult>> {
    let failure = shell::set_up(context, session, end).await?;
    let exit = failure.as_ref().map(|result| result.exit);
    let is_deferred_failure = exit == Some(Exit::Code(EXIT_DEFERRED_FAILED.into()));
    // A person's terminal is waiting for this very container.
    let is_by_hand = context.session_by_hand().is_some();
    if !is_deferred_failure || is_by_hand || !build_again(context, session).await {
        return Ok(failure);
    }

    session.guest.finish(false).await?;
    let workspace = &session.workspace;
    workspace.services().remove().await?;
    workspace.ensure(&session.spec, &log_progress).await?;
    (session.guest, session.connections) = workspace.connect(false).await?;
    context.check_out(&session.guest).await?;
    // The hosts that the command was denied are no longer needed.
    end.egress_fix = None;
    shell::set_up(context, session, end).await
}

/// Returns whether the command has passed in a new image.
async fn build_again(context: &RunContext, session: &Session) -> bool {
    let workspace = &session.workspace;
    let Ok(Some(command)) = workspace.deferred_command().await else {
        return false;
    };
    let log = &context.log;
    log.note("that command failed when the image was built too, so it is tried in a new build");
    let result = tokio::select! {
        result = workspace.retry_in_build(&command, &session.spec, &log_progress) => result,
        _ = context.stop_requested() => return false,
    };
    match &result {
        Ok(()) => log.note("it passed in the build, so the run starts again in the new image"),
        Err(error) => log.note(one_line(error)),
    }
    result.is_ok()
}

fn log_progress(line: &str) {
    tracing::info!("image: {line}");
}
