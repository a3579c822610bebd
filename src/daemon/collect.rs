//! Gets a run's work out of its workspace and onto its branch, however the run ended.
//!
//! The clone is wiped only once the branch holds everything in it. Otherwise it is kept in the workspace.

use std::sync::Arc;

use anyhow::{Result, anyhow};

use super::handoff;
use super::run::Errand;
use super::workspaces::Session;
use crate::documents::layout;
use crate::documents::names::Sha;
use crate::documents::task::Mode;
use crate::gate::policy::Contribution;
use crate::gate::vet_agent_message;
use crate::pipe::{KEPT_DIR, REPO_DIR};
use crate::problem::one_line;
use crate::repo::records::{Cause, End, Outcome};
use crate::repo::{Change, Merge, Quarantine, Repo};
use crate::sandbox::Lost;
use crate::text;

const MOST_PATHS: usize = 100;

pub struct Collected {
    pub branch: String,
    pub end: End,
    /// The workspace can take another run.
    pub is_fit: bool,
}

/// `None`: the pipe was lost.
pub async fn collect(errand: &Arc<Errand>, session: &Session, mut end: End) -> Option<Collected> {
    let mut branch = errand.run.branch.clone();
    let imported = match import(errand, session).await {
        Err(error) if error.is::<Lost>() => return None,
        imported => imported,
    };
    // `None`: the clone is not this run's, and is left as it is.
    let mut keep =
        imported.as_ref().map_or(Some(true), |imported| imported.map(|imported| imported.has_leftovers));
    let found = imported.as_ref().ok().copied().flatten();
    let head = found.map(|imported| imported.head);

    if found.is_some() {
        match session.guest.output(&errand.output).await {
            Ok(paths) => end.output = paths.iter().take(MOST_PATHS).map(ToString::to_string).collect(),
            Err(error) if error.is::<Lost>() => return None,
            Err(error) => {
                keep = Some(true);
                errand.log.note(format!("its output could not all be fetched: {}", one_line(&error)));
            }
        }
    }

    let (shared, mut trial) = (errand.clone(), end.clone());
    let placed = blocking(move || Ok((place(&shared, head, &mut trial)?, trial))).await;
    let placed = placed.map(|placed| (branch, end) = placed);
    if let Err(error) = imported.map(drop).and(placed) {
        keep = keep.map(|_| true);
        end.is_transient = false;
        (end.outcome, end.reason) =
            (Outcome::Failed, Some(format!("its work could not be imported: {}", one_line(&error))));
    }

    // With nothing else to show, what it wrote to ignored paths may be the work.
    let has_only_ignored =
        found.is_some_and(|found| found.has_ignored_files && found.head == errand.run.start);
    let is_a_persons =
        errand.run.cause == Cause::ByHand && found.is_some_and(|found| found.has_ignored_files);
    let finished = match keep.map(|keep| {
        keep || is_a_persons || has_only_ignored && end.outcome == Outcome::Failed && !end.is_transient
    }) {
        Some(keep) => session.guest.finish(keep).await,
        None => Ok(None),
    };
    if let Ok(Some(folder)) = &finished {
        let folder = text::short(folder, 200);
        let news = format!("the whole clone is kept in {}:{folder}", session.workspace.name);
        errand.log.note(&news);
        end.reason = end.reason.map(|reason| format!("{reason}; {news}"));
        end.kept.push(folder);
    }
    Some(Collected { branch, end, is_fit: finished.is_ok() })
}

/// Ends a run whose workspace dies each time that its work is collected.
pub fn give_up(session: &Session, end: End) -> End {
    let reason = format!(
        "its work could not be collected; it is in {}:{REPO_DIR}, and the next run moves it to {KEPT_DIR}",
        session.workspace.name
    );
    End { outcome: Outcome::Failed, reason: Some(reason), is_transient: false, ..end }
}

/// A head that is now in the repo, and what else the clone holds.
#[derive(Clone, Copy)]
struct Imported {
    head: Sha,
    has_leftovers: bool,
    has_ignored_files: bool,
}

async fn import(errand: &Arc<Errand>, session: &Session) -> Result<Option<Imported>> {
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
        let head = blocking(move || {
            Repo::open(&shared.repo)?.import(
                &quarantine,
                shared.run.start,
                shared.run.trunk,
                head,
                vet_agent_message,
                &shared.log.mask,
            )
        })
        .await?;
        anyhow::Ok(Some(Imported {
            head,
            has_leftovers: collected.leftovers,
            has_ignored_files: collected.has_ignored_files,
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

/// Moves the branch, and judges the run by what is on it. Returns the branch.
fn place(errand: &Errand, head: Option<Sha>, end: &mut End) -> Result<String> {
    let (repo, run) = (Repo::open(&errand.repo)?, &errand.run);
    if run.cause == Cause::ByHand && head.is_none_or(|head| head == run.start) && end.output.is_empty() {
        (end.outcome, end.reason) = (Outcome::Cancelled, Some("nothing was changed".into()));
        return Ok(run.branch.clone());
    }
    let current = repo.branch(&run.branch);
    let unlanded = |head: Sha| {
        Ok::<_, anyhow::Error>(
            (Some(head) != errand.landed && !repo.contains(run.trunk, head)?).then_some(head),
        )
    };
    let theirs = current.map(unlanded).transpose()?.flatten();
    let Some(mut head) = unlanded(head.or(theirs).unwrap_or(run.start))? else {
        judge(errand, &[], false, end);
        return Ok(run.branch.clone());
    };
    let contribution = |tip| {
        Contribution::new(&repo, (&errand.config, &errand.log.mask), &run.agent, &errand.task, run.trunk, tip)
    };
    let has_moved = head != run.start;
    judge(errand, &contribution(head)?.changes, has_moved, end);
    if has_moved && end.outcome != Outcome::Answered {
        head = handoff::ensure(&repo, errand, head, end)?;
    }

    let is_checked_out = repo.checkouts()?.iter().any(|(branch, _)| *branch == run.branch);
    let (branch, tip) =
        match join(&repo, theirs, head)?.filter(|tip| !is_checked_out || Some(*tip) == current) {
            Some(tip) => {
                let _effect = crate::crash::around("branch move");
                repo.move_branch(&run.branch, current, tip)?;
                (run.branch.clone(), tip)
            }
            None => {
                let aside = format!("{}--run-{}", run.branch, run.number);
                repo.move_branch(&aside, repo.branch(&aside), head)?;
                errand
                    .log
                    .note(format!("a person is working on {}, so this run's work is on {aside}", run.branch));
                (aside, head)
            }
        };
    errand
        .predecessor
        .iter()
        .filter(|old| **old != branch)
        .try_for_each(|old| repo.retire_branch(old, tip))?;
    let work = contribution(tip)?;
    end.paths = work.changes.into_iter().map(|change| change.path).take(MOST_PATHS).collect();
    (end.head, end.findings) = (Some(tip), work.findings);
    Ok(branch)
}

/// An agent that says it has finished has done so only if it has something to show.
fn judge(errand: &Errand, changes: &[Change], has_moved: bool, end: &mut End) {
    if end.outcome != Outcome::Finished {
        return;
    }
    let is_substantial = changes.iter().any(|change| change.path != layout::handoff(&errand.task));
    let failure = match errand.mode {
        _ if is_substantial && errand.is_revision && !has_moved => {
            Some("the agent changed nothing this time")
        }
        _ if is_substantial || !end.output.is_empty() => None,
        Mode::Answer if end.summary.is_some() => None,
        Mode::Answer => Some("the agent gave no answer"),
        Mode::Change if changes.is_empty() => Some("the agent changed nothing"),
        Mode::Change => Some("the agent changed nothing but its handoff"),
    };
    (end.outcome, end.reason) = match failure {
        Some(reason) => (Outcome::Failed, Some(reason.into())),
        None => (if is_substantial { Outcome::Finished } else { Outcome::Answered }, None),
    };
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
