//! The folders that a workspace keeps for what no branch holds: when one is made, and when it may go.

use anyhow::Result;

use super::run::RunContext;
use super::workspaces::Session;
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::index::kept_folders;
use crate::base::text;
use crate::git::ledger::Record;
use crate::model::names::Sha;
use crate::model::records::{Cause, End, Outcome, Run, RunId};
use crate::model::task_status::{State, TaskStatus};
use crate::protocol::KEPT_DIR;
use crate::protocol::message::{Leftover, LeftoverKind, SettledFolder};
use crate::store::index::Selection;

/// A daemon that died after the wipe took with it the list of what was kept.
pub async fn find_what_was_kept(errand: &RunContext, session: &Session, end: &mut End) {
    let folder = format!("{KEPT_DIR}/{}", errand.name());
    if let Ok(Some(_)) = session
        .workspace
        .ask(&["sh", "-c", r#"test -d "$0""#, &folder])
        .await
    {
        end.left_out.items.push(Leftover {
            kind: LeftoverKind::Unlisted,
            name: String::new(),
        });
        end.left_out.folder = Some(folder.clone());
        end.kept.push(folder);
    }
}

/// Wipes the workspace, but for what the branch does not hold.
pub async fn clear(
    errand: &RunContext,
    session: &Session,
    head: Option<Sha>,
    end: &mut End,
) -> Result<()> {
    let items = &end.left_out.items;
    let has_ignored = items
        .iter()
        .any(|item| matches!(item.kind, LeftoverKind::Ignored | LeftoverKind::Cache));
    // With nothing else to show, even what looks like a cache may be the work.
    let has_nothing_else =
        head == Some(errand.run.start) && end.outcome == Outcome::Failed && !end.is_transient;
    let keeps_clone = end.left_out.needs_clone()
        || has_ignored && (has_nothing_else || errand.run.cause == Cause::ByHand);

    if let Some(folder) = session.guest.finish(keeps_clone).await? {
        let folder = text::short(&folder, 200);
        let what = if keeps_clone {
            "the whole clone is"
        } else {
            "its ignored files are"
        };
        let mut news = format!("{what} kept in {}:{folder}", session.workspace.name);
        let names: Vec<&str> = end
            .left_out
            .work()
            .map(|item| &*item.name)
            .filter(|name| !name.is_empty())
            .collect();
        if !names.is_empty() {
            news += &format!(", for {}", text::some_of(names));
        }
        errand.log.note(&news);
        end.reason = end.reason.take().map(|reason| format!("{reason}; {news}"));
        end.left_out.folder = Some(folder.clone());
        end.left_out.is_whole_clone = keeps_clone;
        end.kept.push(folder);
    }
    make_room(errand, session, end).await
}

async fn make_room(errand: &RunContext, session: &Session, end: &mut End) -> Result<()> {
    let folders = errand
        .settled
        .iter()
        .map(|settled| settled.folder.clone())
        .collect();
    let removed = session.guest.make_room(folders).await?;
    for settled in errand
        .settled
        .iter()
        .filter(|settled| removed.contains(&settled.folder.path))
    {
        let news = format!(
            "removed {} from {}, but for any commits, to stay within `workspace.disk`",
            settled.folder.path, session.workspace.name
        );
        tracing::warn!("{}: {news}", errand.run.agent);
        errand.log.note(news);
        end.left_out.displaced.push(settled.run.clone());
    }
    Ok(())
}

pub struct Settled {
    run: RunId,
    folder: SettledFolder,
}

/// The folders in a run's workspace that may be removed to make room.
pub fn settled_folders(board: &Board, next: &Run) -> Result<Vec<Settled>> {
    let of_finished_tasks = board.archive.pick(Selection::WithKeptFolders, |row| {
        Some(row.finished?.kept_folders)
    })?;
    let mut folders = of_finished_tasks.concat();
    for task in &board.tasks {
        for folder in kept_folders(&task.facts) {
            let mut runs = task.facts.runs().iter();
            let run = runs.rfind(|run| run.number == folder.run.number);
            if run.is_some_and(|run| is_settled(task, run)) {
                folders.push(folder);
            }
        }
    }
    folders.retain(|folder| folder.agent == next.agent && folder.workspace == next.seat);
    let settled = folders.into_iter().map(|folder| Settled {
        run: folder.run,
        folder: SettledFolder {
            path: folder.path,
            has_commits: folder.may_have_commits,
        },
    });
    Ok(settled.collect())
}

/// Whether nobody has to decide about the run's work any more.
fn is_settled(card: &TaskStatus, run: &Run) -> bool {
    let last_landed = card.facts.landing.as_ref().map_or(0, |landing| landing.run);
    if run.number <= last_landed || matches!(card.state, State::Done | State::Cancelled) {
        return true;
    }
    is_of_an_earlier_quiet_slot(card.facts.runs(), run)
}

/// A slot that ended in any other way than with nothing to merge has landed, or has failed.
fn is_of_an_earlier_quiet_slot(runs: &[Run], run: &Run) -> bool {
    let is_earlier = runs.last().is_some_and(|last| run.slot < last.slot);
    if !is_earlier || run.ended(Outcome::Failed).is_some() {
        return false;
    }
    let last_of_slot = runs.iter().rfind(|other| other.slot == run.slot);
    last_of_slot.is_some_and(|last| last.ended(Outcome::Answered).is_some())
}

/// Notes in the ledger that a run's folder is gone, so that nobody is told to fetch from it.
pub fn record_removal(control: &mut ControlRepo, id: &RunId) -> Result<()> {
    let Some(mut record) = control
        .ledger
        .readable_task(&control.repo, &id.task)?
        .map(|record| (*record).clone())
    else {
        return Ok(());
    };
    let run = record.runs.iter_mut().find(|run| run.number == id.number);
    let Some(end) = run.and_then(|run| run.end.as_mut()) else {
        return Ok(());
    };
    if !end.left_out.is_removed {
        end.left_out.is_removed = true;
        if !end.left_out.may_have_commits() {
            end.kept
                .retain(|folder| Some(folder) != end.left_out.folder.as_ref());
        }
        let message = format!("{}: what was kept of run {} is removed", id.task, id.number);
        control
            .ledger
            .append(&control.repo, &message, &Record::Task(record))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::model::task_facts::TaskFacts;
    use crate::planner::decide::fixture::{begin, finish};

    #[test]
    fn only_earlier_slots_that_did_not_fail_are_settled() {
        let history = [
            (1, Outcome::Answered, true),
            (2, Outcome::Interrupted, false),
            (2, Outcome::Failed, false),
            (3, Outcome::Failed, false),
            (3, Outcome::Interrupted, true),
            (3, Outcome::Answered, true),
            (4, Outcome::Limited, false),
            (5, Outcome::Answered, false),
        ];
        let mut source = TaskFacts::new("nightly".parse().unwrap(), None, Err(String::new()), None);
        for (slot, outcome, _) in history {
            let slot = Timestamp::from_second(slot).unwrap();
            begin(
                &mut source,
                &"script".parse().unwrap(),
                Cause::Schedule,
                slot,
            )
            .slot = Some(slot);
            finish(&mut source, End::new(outcome, ""), false);
        }
        for (run, (.., is_settled)) in source.runs().iter().zip(history) {
            assert_eq!(
                is_of_an_earlier_quiet_slot(source.runs(), run),
                is_settled,
                "run {}",
                run.number
            );
        }
    }
}
