//! Gets a run's work out of its workspace and onto its branch, however the run ended.
//!
//! The clone is wiped only once the branch holds everything in it. Otherwise it is kept in the workspace.

use std::sync::Arc;

use anyhow::{Result, anyhow};

use super::kept;
use super::place::place;
use super::run::RunContext;
use super::workspaces::Session;
use crate::base::problem::one_line;
use crate::base::text;
use crate::gate::vet_agent_message;
use crate::git::{IncomingWork, MAX_PACK, Quarantine, Repo};
use crate::model::names::Sha;
use crate::model::records::{End, LeftOut, Outcome};
use crate::protocol::message::{Leftover, LeftoverKind, MAX_LEFTOVERS_OF_A_KIND};
use crate::protocol::{KEPT_DIR, REPO_DIR};
use crate::runtime::Lost;

/// How many paths a run's record lists, of its changes and of its output.
pub const MAX_PATHS: usize = 100;
/// More than an honest guest ever names.
const MAX_LEFTOVERS: usize = 20 * MAX_LEFTOVERS_OF_A_KIND;

pub struct Collected {
    pub branch: String,
    pub end: End,
    /// The workspace can take another run.
    pub is_fit: bool,
}

/// `None`: the pipe was lost. With `was_starved`, the run hit one of its workspace's limits.
pub async fn collect(
    errand: &Arc<RunContext>,
    session: &Session,
    mut end: End,
    was_starved: bool,
) -> Option<Collected> {
    let mut branch = errand.run.branch.clone();
    let imported = match import(errand, session).await {
        Err(error) if error.is::<Lost>() => return None,
        imported => imported,
    };
    // A clone that is not this run's is left as it is.
    let is_own_clone = !matches!(imported, Ok(None));
    if !is_own_clone {
        kept::find_what_was_kept(errand, session, &mut end).await;
    }
    let mut head = None;
    if let Ok(Some(imported)) = &imported {
        head = Some(imported.head);
        end.left_out.clone_from(&imported.left_out);
        match session.guest.output(&errand.output).await {
            Ok(paths) => {
                end.output = paths
                    .iter()
                    .take(MAX_PATHS)
                    .map(ToString::to_string)
                    .collect()
            }
            Err(error) if error.is::<Lost>() => return None,
            Err(error) => {
                end.left_out.items.push(Leftover {
                    kind: LeftoverKind::Output,
                    name: String::new(),
                });
                errand.log.note(format!(
                    "its output could not all be fetched: {}",
                    one_line(&error)
                ));
            }
        }
    }

    let shared = errand.clone();
    let mut trial = end.clone();
    let placed =
        blocking(move || Ok((place(&shared, head, was_starved, &mut trial)?, trial))).await;
    let failure = match placed {
        Ok((placed_on, judged)) => {
            branch = placed_on;
            end = judged;
            imported.err()
        }
        // If the import failed too, that is the cause.
        Err(error) => Some(imported.err().unwrap_or(error)),
    };
    if let Some(error) = failure {
        end.left_out.items.insert(
            0,
            Leftover {
                kind: LeftoverKind::AllWork,
                name: String::new(),
            },
        );
        end.is_transient = false;
        end.outcome = Outcome::Failed;
        end.reason = Some(format!(
            "its work could not be imported: {}",
            one_line(&error)
        ));
    }
    let is_fit = !is_own_clone || kept::clear(errand, session, head, &mut end).await.is_ok();
    Some(Collected {
        branch,
        end,
        is_fit,
    })
}

/// Ends a run whose workspace dies each time that its work is collected.
pub fn give_up(session: &Session, end: End) -> End {
    let reason = format!(
        "its work could not be collected; it is in {}:{REPO_DIR}, and the next run moves it to {KEPT_DIR}",
        session.workspace.name
    );
    End {
        outcome: Outcome::Failed,
        reason: Some(reason),
        is_transient: false,
        ..end
    }
}

/// A head that is now in the repo, and what else the clone holds.
struct Imported {
    head: Sha,
    left_out: LeftOut,
}

async fn import(errand: &Arc<RunContext>, session: &Session) -> Result<Option<Imported>> {
    let message = format!(
        "{}\n\nWhat run {} left uncommitted.\n",
        text::short(&errand.title, 100),
        errand.run.number
    );
    let message = if vet_agent_message(&message).is_ok() {
        message
    } else {
        "Keep uncommitted work\n".into()
    };
    let try_import = async |flatten| {
        let quarantine = Quarantine::new(&errand.git_dir)?;
        let Some(collected) = session
            .guest
            .collect(
                &errand.name(),
                &message,
                flatten,
                &quarantine.inbox(),
                MAX_PACK,
            )
            .await?
        else {
            return Ok(None);
        };
        let head: Sha = collected
            .head
            .parse()
            .map_err(|_| anyhow!("the guest named no commit"))?;
        let shared = errand.clone();
        let head = blocking(move || {
            let work = IncomingWork {
                start: shared.run.start,
                trunk: shared.run.trunk,
                head,
                check_message: vet_agent_message,
                redact: &|text| shared.log.mask.apply(text),
            };
            Repo::open(&shared.repo)?.import(&quarantine, &work)
        })
        .await?;
        let mut items = collected.leftovers;
        let unnamed = collected
            .unnamed
            .saturating_add(items.len().saturating_sub(MAX_LEFTOVERS));
        items.truncate(MAX_LEFTOVERS);
        for item in &mut items {
            item.name = text::short(&errand.log.mask.apply(&item.name), 200);
        }
        anyhow::Ok(Some(Imported {
            head,
            left_out: LeftOut {
                items,
                unnamed,
                ..LeftOut::default()
            },
        }))
    };
    match try_import(false).await {
        // The files may be fine although the commits are not.
        Err(error) if !error.is::<Lost>() => {
            errand.log.note(format!(
                "the commits were refused ({}), so the files go into one new commit",
                one_line(&error)
            ));
            try_import(true).await
        }
        imported => imported,
    }
}

/// Git work on a large pack must not stall the model streams of other runs.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
