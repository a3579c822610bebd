//! Gets a run's work out of its workspace and onto its branch, however the run ended.
//!
//! The clone is wiped only once the branch holds everything in it. Otherwise it is kept in the workspace.

use std::sync::Arc;

use anyhow::{Result, anyhow};

use super::run::Errand;
use super::workspaces::Session;
use crate::documents::layout;
use crate::documents::names::Sha;
use crate::documents::task::Mode;
use crate::gate::policy::Contribution;
use crate::gate::vet_agent_message;
use crate::pipe::{KEPT_DIR, REPO_DIR};
use crate::problem::one_line;
use crate::repo::records::{End, Outcome};
use crate::repo::{Merge, Quarantine, Repo};
use crate::sandbox::Lost;
use crate::text;

/// How the agent's process ended, before its work has been looked at.
#[derive(Clone)]
pub struct Ending {
    pub outcome: Outcome,
    pub reason: Option<String>,
    pub summary: Option<String>,
    pub cost_usd: Option<f64>,
    pub kept: Vec<String>,
}

impl Ending {
    pub fn new(outcome: Outcome, reason: &str) -> Self {
        Self { outcome, reason: Some(reason.into()), summary: None, cost_usd: None, kept: Vec::new() }
    }

    fn into_end(self, errand: &Errand) -> End {
        let Self { outcome, reason, summary, cost_usd, kept } = self;
        End {
            at: errand.run.started_at,
            outcome,
            reason,
            head: None,
            summary,
            findings: Vec::new(),
            cost_usd,
            kept,
        }
    }
}

/// The branch and the run's end, and whether the workspace is fit for another run. `None`: the pipe was lost.
pub async fn collect(
    errand: &Arc<Errand>,
    session: &Session,
    ending: &Ending,
) -> Option<((String, End), bool)> {
    let mut end = ending.clone().into_end(errand);
    let mut branch = errand.run.branch.clone();
    let imported = match import(errand, session).await {
        Err(error) if error.is::<Lost>() => return None,
        imported => imported,
    };
    // `None`: the clone is not this run's, and is left as it is.
    let mut keep = imported.as_ref().map_or(Some(true), |imported| imported.map(|(_, leftovers)| leftovers));
    let head = imported.as_ref().ok().copied().flatten().map(|(head, _)| head);

    let (shared, mut trial) = (errand.clone(), end.clone());
    let placed = blocking(move || Ok((place(&shared, head, &mut trial)?, trial))).await;
    let placed = placed.map(|placed| (branch, end) = placed);
    if let Err(error) = imported.map(drop).and(placed) {
        keep = keep.map(|_| true);
        (end.outcome, end.reason) =
            (Outcome::Failed, Some(format!("its work could not be imported: {}", one_line(&error))));
    }

    let finished = match keep {
        Some(keep) => session.guest.finish(keep).await,
        None => Ok(None),
    };
    if let Ok(Some(folder)) = &finished {
        let folder = text::short(folder, 200);
        let news = format!("the whole clone is kept in {}:{folder}", session.container);
        errand.log.note(&news);
        end.reason = end.reason.map(|reason| format!("{reason}; {news}"));
        end.kept.push(folder);
    }
    errand.log.note(
        end.reason.as_ref().map_or(end.outcome.to_string(), |reason| format!("{}: {reason}", end.outcome)),
    );
    Some(((branch, end), finished.is_ok()))
}

/// Ends a run whose workspace dies each time that its work is collected.
pub fn give_up(errand: &Errand, session: &Session, ending: Ending) -> (String, End) {
    let reason = format!(
        "its work could not be collected; it is in {}:{REPO_DIR}, and the next run moves it to {KEPT_DIR}",
        session.container
    );
    errand.log.note(&reason);
    (
        errand.run.branch.clone(),
        End { outcome: Outcome::Failed, reason: Some(reason), ..ending.into_end(errand) },
    )
}

/// The new head, now in the repo, and whether the clone holds more than that.
async fn import(errand: &Arc<Errand>, session: &Session) -> Result<Option<(Sha, bool)>> {
    let message =
        format!("{}\n\nWhat run {} left uncommitted.\n", text::short(&errand.title, 100), errand.run.number);
    let message =
        if vet_agent_message(&message).is_ok() { message } else { "Keep uncommitted work\n".into() };
    let try_import = async |flatten| {
        let quarantine = Quarantine::new(&errand.git_dir)?;
        let Some(collected) =
            session.guest.collect(&errand.name(), &message, flatten, &quarantine.inbox()).await?
        else {
            return Ok(None);
        };
        let head: Sha = collected.head.parse().map_err(|_| anyhow!("the guest named no commit"))?;
        let shared = errand.clone();
        blocking(move || {
            Repo::open(&shared.repo)?.import(
                &quarantine,
                shared.run.start,
                shared.run.trunk,
                head,
                vet_agent_message,
            )
        })
        .await?;
        anyhow::Ok(Some((head, collected.leftovers)))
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

/// Moves the branch, and judges the run by what is on it. Returns the branch.
fn place(errand: &Errand, head: Option<Sha>, end: &mut End) -> Result<String> {
    let (repo, run) = (Repo::open(&errand.repo)?, &errand.run);
    let current = repo.branch(&run.branch);
    let unlanded = |head: Sha| {
        Ok::<_, anyhow::Error>(
            (Some(head) != errand.landed && !repo.contains(run.trunk, head)?).then_some(head),
        )
    };
    let theirs = current.map(unlanded).transpose()?.flatten();
    let (branch, tip) = match unlanded(head.or(theirs).unwrap_or(run.start))? {
        None => (run.branch.clone(), None),
        Some(head) => {
            let is_checked_out = repo.checkouts()?.iter().any(|(branch, _)| *branch == run.branch);
            match join(&repo, theirs, head)?.filter(|tip| !is_checked_out || Some(*tip) == current) {
                Some(tip) => {
                    repo.move_branch(&run.branch, current, tip)?;
                    (run.branch.clone(), Some(tip))
                }
                None => {
                    let aside = format!("{}--run-{}", run.branch, run.number);
                    repo.move_branch(&aside, repo.branch(&aside), head)?;
                    errand.log.note(format!(
                        "a person is working on {}, so this run's work is on {aside}",
                        run.branch
                    ));
                    (aside, Some(head))
                }
            }
        }
    };

    let work = tip
        .map(|tip| Contribution::new(&repo, &errand.config, &run.agent, &errand.task, run.trunk, tip))
        .transpose()?;
    let changed: Vec<_> = work.iter().flat_map(|work| &work.changes).map(|change| &change.path).collect();
    let is_substantial = changed.iter().any(|path| **path != layout::handoff(&errand.task));
    if end.outcome == Outcome::Finished {
        let failure = match errand.mode {
            _ if is_substantial && errand.was_in_review && head == Some(run.start) => {
                Some("the agent changed nothing this time")
            }
            _ if is_substantial => None,
            Mode::Answer if end.summary.is_some() => None,
            Mode::Answer => Some("the agent gave no answer"),
            Mode::Change if changed.is_empty() => Some("the agent changed nothing"),
            Mode::Change => Some("the agent changed nothing but its handoff"),
        };
        (end.outcome, end.reason) = match failure {
            Some(reason) => (Outcome::Failed, Some(reason.into())),
            None => (if is_substantial { Outcome::Finished } else { Outcome::Answered }, None),
        };
    }
    (end.head, end.findings) = (tip, work.map(|work| work.findings).unwrap_or_default());
    Ok(branch)
}

/// A commit that has both the run's work and whatever a person put on the branch meanwhile, unless they conflict.
fn join(repo: &Repo, theirs: Option<Sha>, ours: Sha) -> Result<Option<Sha>> {
    Ok(match theirs {
        Some(theirs) if repo.contains(theirs, ours)? => Some(theirs),
        Some(theirs) if !repo.contains(ours, theirs)? => match repo.merge(theirs, ours)? {
            Merge::Tree(tree) => Some(repo.commit_as_daemon(
                tree,
                &[theirs, ours],
                "Merge a run's work with commits made meanwhile\n",
            )?),
            Merge::Conflicts(_) => None,
        },
        _ => Some(ours),
    })
}

/// Git work on a large pack must not stall the model streams of other runs.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
