//! Gets a run's work out of its workspace and onto its branch, however the run ended.
//!
//! The clone is wiped only once the branch holds everything in it. Otherwise it is kept.

use std::sync::Arc;

use anyhow::Result;

use super::import::import;
use super::place::{RunWork, place};
use super::{RunContext, project};
use crate::base::problem::one_line;
use crate::daemon::kept_folders;
use crate::daemon::workspaces::Session;
use crate::model::records::{End, Outcome};
use crate::protocol::message::{Leftover, LeftoverKind};
use crate::protocol::{KEPT_DIR, REPO_DIR};
use crate::runtime::Lost;

/// How many paths a run's record lists, of its changes and of its output.
pub const MAX_PATHS: usize = 100;

pub struct Collected {
    pub branch: String,
    pub end: End,
    /// The workspace can take another run.
    pub is_workspace_usable: bool,
}

/// Returns `None` if the pipe was lost before the work was safe.
pub async fn collect(
    context: &Arc<RunContext>,
    session: &Session,
    mut end: End,
    hit_a_limit: bool,
) -> Option<Collected> {
    let mut head = None;
    let mut failure = None;
    let mut is_own_clone = true;
    match import(context, &session.guest).await {
        Ok(Some(imported)) => {
            head = Some(imported.head);
            end.left_out = imported.left_out;
            fetch_output(context, session, &mut end).await.ok()?;
        }
        Ok(None) => {
            is_own_clone = false;
            kept_folders::find_what_was_kept(context, session, &mut end).await;
        }
        Err(error) if error.is::<Lost>() => return None,
        Err(error) => failure = Some(error),
    }

    let mut branch = context.run.branch.clone();
    match place_on_branch(context, RunWork { head, hit_a_limit }, &mut end).await {
        Ok(placed_on) => branch = placed_on,
        // If the import failed too, that is the cause.
        Err(error) => failure = failure.or(Some(error)),
    }
    if let Some(error) = failure {
        record_import_failure(&error, &mut end);
    }

    // A clone that is not this run's is left as it is.
    let mut is_workspace_usable = true;
    if is_own_clone {
        let cleared = kept_folders::clear(context, session, head, &mut end).await;
        is_workspace_usable = cleared.is_ok();
    }
    Some(Collected {
        branch,
        end,
        is_workspace_usable,
    })
}

/// Ends a run whose workspace dies each time that its work is collected.
pub fn give_up(session: &Session, end: &mut End) {
    let workspace = &session.workspace.name;
    let reason = format!(
        "its work could not be collected; it is in {workspace}:{REPO_DIR}, and the next run moves \
         it to {KEPT_DIR}"
    );
    fail_for_good(end, reason);
}

/// Fails only if the pipe is lost. After any other error, the output is listed as left out.
async fn fetch_output(context: &RunContext, session: &Session, end: &mut End) -> Result<()> {
    match session.guest.output(&context.output).await {
        Ok(paths) => {
            let listed = paths.iter().take(MAX_PATHS);
            end.output = listed.map(ToString::to_string).collect();
        }
        Err(error) if error.is::<Lost>() => return Err(error),
        Err(error) => {
            end.left_out.items.push(unnamed(LeftoverKind::Output));
            let note = format!("its output could not all be fetched: {}", one_line(&error));
            context.log.note(note);
        }
    }
    Ok(())
}

/// Returns the branch. After an error, `end` is as it was.
async fn place_on_branch(
    context: &Arc<RunContext>,
    work: RunWork,
    end: &mut End,
) -> Result<String> {
    let mut judged = end.clone();
    let placing = context.in_control_repo(move |repo, context| {
        let branch = match &context.run.project {
            Some(run) => project::place(repo, context, run, work, &mut judged)?,
            None => place(repo, context, work, &mut judged)?,
        };
        Ok((branch, judged))
    });
    let (branch, judged) = placing.await?;
    *end = judged;
    Ok(branch)
}

fn record_import_failure(error: &anyhow::Error, end: &mut End) {
    end.left_out.items.insert(0, unnamed(LeftoverKind::AllWork));
    let reason = format!("its work could not be imported: {}", one_line(error));
    fail_for_good(end, reason);
}

fn fail_for_good(end: &mut End, reason: String) {
    end.outcome = Outcome::Failed;
    end.reason = Some(reason);
    end.is_transient = false;
}

fn unnamed(kind: LeftoverKind) -> Leftover {
    Leftover {
        kind,
        name: String::new(),
    }
}
