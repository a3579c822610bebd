//! Gets a run's work out of its workspace and onto its branch, however the run ended.
//!
//! The clone is wiped only once the branch holds everything in it. Otherwise it is kept in the workspace.

use std::sync::Arc;

use anyhow::{Result, anyhow};

use super::handoff;
use super::run::Errand;
use super::workspaces::Session;
use crate::board::reading;
use crate::documents::layout;
use crate::documents::names::Sha;
use crate::documents::task::Mode;
use crate::gate::policy::Contribution;
use crate::gate::vet_agent_message;
use crate::pipe::message::{Leftover, LeftoverKind, MAX_LEFTOVERS_OF_A_KIND};
use crate::pipe::{KEPT_DIR, REPO_DIR};
use crate::problem::one_line;
use crate::repo::records::{Cause, End, LeftOut, Outcome};
use crate::repo::{Change, Merge, Quarantine, Repo};
use crate::sandbox::Lost;
use crate::text;

const MOST_PATHS: usize = 100;
/// More than an honest guest ever names.
const MAX_LEFTOVERS: usize = 15 * MAX_LEFTOVERS_OF_A_KIND;
const MAX_HANDOFF_IN_SUMMARY: usize = 16 << 10;

pub struct Collected {
    pub branch: String,
    pub end: End,
    /// The workspace can take another run.
    pub is_fit: bool,
}

/// `None`: the pipe was lost. With `was_starved`, the run hit one of its workspace's limits.
pub async fn collect(
    errand: &Arc<Errand>,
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
        find_what_was_kept(errand, session, &mut end).await;
    }
    let mut head = None;
    if let Ok(Some(imported)) = &imported {
        head = Some(imported.head);
        end.left_out.clone_from(&imported.left_out);
        match session.guest.output(&errand.output).await {
            Ok(paths) => end.output = paths.iter().take(MOST_PATHS).map(ToString::to_string).collect(),
            Err(error) if error.is::<Lost>() => return None,
            Err(error) => {
                end.left_out.items.push(Leftover { kind: LeftoverKind::Output, name: String::new() });
                errand.log.note(format!("its output could not all be fetched: {}", one_line(&error)));
            }
        }
    }

    let shared = errand.clone();
    let mut trial = end.clone();
    let placed = blocking(move || Ok((place(&shared, head, was_starved, &mut trial)?, trial))).await;
    let placed = placed.map(|placed| (branch, end) = placed);
    if let Err(error) = imported.map(drop).and(placed) {
        end.left_out.items.insert(0, Leftover { kind: LeftoverKind::AllWork, name: String::new() });
        end.is_transient = false;
        end.outcome = Outcome::Failed;
        end.reason = Some(format!("its work could not be imported: {}", one_line(&error)));
    }
    let is_fit = !is_own_clone || clear(errand, session, head, &mut end).await.is_ok();
    Some(Collected { branch, end, is_fit })
}

/// A daemon that died after the wipe took with it the list of what was kept.
async fn find_what_was_kept(errand: &Errand, session: &Session, end: &mut End) {
    let folder = format!("{KEPT_DIR}/{}", errand.name());
    if let Ok(Some(_)) = session.workspace.ask(&["sh", "-c", r#"test -d "$0""#, &folder]).await {
        end.left_out.items.push(Leftover { kind: LeftoverKind::Unlisted, name: String::new() });
        end.left_out.folder = Some(folder.clone());
        end.kept.push(folder);
    }
}

/// Wipes the workspace, but for what the branch does not hold.
async fn clear(errand: &Errand, session: &Session, head: Option<Sha>, end: &mut End) -> Result<()> {
    let items = &end.left_out.items;
    let has_ignored =
        items.iter().any(|item| matches!(item.kind, LeftoverKind::Ignored | LeftoverKind::Cache));
    // With nothing else to show, even what looks like a cache may be the work.
    let has_nothing_else =
        head == Some(errand.run.start) && end.outcome == Outcome::Failed && !end.is_transient;
    let keeps_clone =
        end.left_out.needs_clone() || has_ignored && (has_nothing_else || errand.run.cause == Cause::ByHand);

    if let Some(folder) = session.guest.finish(keeps_clone).await? {
        let folder = text::short(&folder, 200);
        let what = if keeps_clone { "the whole clone is" } else { "its ignored files are" };
        let mut news = format!("{what} kept in {}:{folder}", session.workspace.name);
        let names: Vec<&str> =
            end.left_out.work().map(|item| &*item.name).filter(|name| !name.is_empty()).collect();
        if !names.is_empty() {
            news += &format!(", for {}", text::some_of(names));
        }
        errand.log.note(&news);
        end.reason = end.reason.take().map(|reason| format!("{reason}; {news}"));
        end.left_out.folder = Some(folder.clone());
        end.left_out.is_whole_clone = keeps_clone;
        end.kept.push(folder);
    }
    for path in session.guest.make_room(errand.settled_folders.clone()).await?.iter().take(MOST_PATHS) {
        let path = errand.log.mask.apply(&text::short(path, 200));
        let news = format!("removed {path} from {}, to stay within `workspace.disk`", session.workspace.name);
        tracing::warn!("{}: {news}", errand.run.agent);
        errand.log.note(news);
    }
    Ok(())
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
struct Imported {
    head: Sha,
    left_out: LeftOut,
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
        let mut items = collected.leftovers;
        let unnamed = collected.unnamed.saturating_add(items.len().saturating_sub(MAX_LEFTOVERS));
        items.truncate(MAX_LEFTOVERS);
        for item in &mut items {
            item.name = text::short(&errand.log.mask.apply(&item.name), 200);
        }
        anyhow::Ok(Some(Imported { head, left_out: LeftOut { items, unnamed, ..LeftOut::default() } }))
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
fn place(errand: &Errand, head: Option<Sha>, was_starved: bool, end: &mut End) -> Result<String> {
    let (repo, run) = (Repo::open(&errand.repo)?, &errand.run);
    let has_other_work = !end.output.is_empty() || end.left_out.needs_clone();
    if run.cause == Cause::ByHand && head.is_none_or(|head| head == run.start) && !has_other_work {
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
        judge(errand, &[], false, was_starved, end);
        return Ok(run.branch.clone());
    };
    let contribution = |tip| {
        Contribution::new(&repo, (&errand.config, &errand.log.mask), &run.agent, &errand.task, run.trunk, tip)
    };
    let has_moved = head != run.start;
    judge(errand, &contribution(head)?.changes, has_moved, was_starved, end);
    let had_nothing_to_do =
        end.outcome == Outcome::Answered && errand.mode == Mode::Change && end.output.is_empty();
    if had_nothing_to_do && theirs.is_none() && move_handoff_to_summary(&repo, errand, head, end)? {
        return Ok(run.branch.clone());
    }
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

/// A branch with only a handoff would never be merged, and a schedule's later runs would start from it and
/// not from trunk. False if the handoff cannot be a summary.
fn move_handoff_to_summary(repo: &Repo, errand: &Errand, head: Sha, end: &mut End) -> Result<bool> {
    let path = layout::handoff(&errand.task);
    let tree = repo.tree_of(head)?;
    if repo.entry(tree, &path)? == repo.entry(repo.tree_of(errand.run.start)?, &path)? {
        return Ok(true);
    }
    let Some(Ok(handoff)) = reading::load(repo, tree, path)? else { return Ok(false) };
    if handoff.text.len() > MAX_HANDOFF_IN_SUMMARY {
        return Ok(false);
    }
    let handoff = errand.log.mask.apply(handoff.text.trim());
    end.summary = Some(match end.summary.take() {
        Some(summary) => format!("{summary}\n\n{handoff}"),
        None => handoff,
    });
    Ok(true)
}

/// An agent that says it has finished has done so only if it has something to show, or had nothing to do.
fn judge(errand: &Errand, changes: &[Change], has_moved: bool, was_starved: bool, end: &mut End) {
    if end.outcome != Outcome::Finished {
        return;
    }
    let is_substantial = changes.iter().any(|change| change.path != layout::handoff(&errand.task));
    // A CLI that is starved exits with 0 having done nothing. And work that is only in the clone was meant for
    // the branch.
    let is_expected = errand.is_scheduled && !is_substantial || !end.proposals.is_empty();
    let may_change_nothing = is_expected && !was_starved && !end.left_out.needs_clone();
    let failure = match errand.mode {
        _ if may_change_nothing && (errand.mode == Mode::Change || !end.proposals.is_empty()) => None,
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
