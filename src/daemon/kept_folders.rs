//! The folders that a workspace keeps for what no branch holds: when one is made, and when it may
//! be removed.

use anyhow::Result;
use tracing::warn;

use super::run::RunContext;
use super::task_records;
use super::workspaces::Session;
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::index::kept_folders;
use crate::base::text;
use crate::git::ledger::Record;
use crate::model::names::Sha;
use crate::model::records::{Cause, End, Outcome, Run, RunId};
use crate::model::task_status::TaskStatus;
use crate::protocol::KEPT_DIR;
use crate::protocol::message::{Leftover, LeftoverKind, SettledFolder};

/// The guest names the folder, and the host does not trust it to be brief.
const MAX_FOLDER_LENGTH: usize = 200;

/// A kept folder that nobody has to decide about any more.
pub struct RemovableFolder {
    run: RunId,
    folder: SettledFolder,
}

/// Looks for the run's kept folder. If the daemon died after the workspace was wiped, the list of
/// what was kept is lost, but the folder is still there.
pub async fn find_what_was_kept(context: &RunContext, session: &Session, end: &mut End) {
    let folder = format!("{KEPT_DIR}/{}", context.name());
    let command = ["sh", "-c", r#"test -d "$0""#, &folder];
    if let Ok(Some(_)) = session.workspace.ask(&command).await {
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
    context: &RunContext,
    session: &Session,
    head: Option<Sha>,
    end: &mut End,
) -> Result<()> {
    let keeps_clone = must_keep_clone(&context.run, head, end);
    if let Some(folder) = session.guest.finish(keeps_clone).await? {
        let folder = text::short(&folder, MAX_FOLDER_LENGTH);
        end.left_out.folder = Some(folder.clone());
        end.left_out.is_whole_clone = keeps_clone;
        let note = describe_kept(&format!("{}:{folder}", session.workspace.name), end);
        context.log.note(&note);
        if let Some(reason) = &mut end.reason {
            *reason = format!("{reason}; {note}");
        }
        end.kept.push(folder);
    }
    make_room(context, session, end).await
}

fn must_keep_clone(run: &Run, head: Option<Sha>, end: &End) -> bool {
    if end.left_out.needs_clone() {
        return true;
    }
    let mut items = end.left_out.items.iter();
    let has_ignored_files =
        items.any(|item| matches!(item.kind, LeftoverKind::Ignored | LeftoverKind::Cache));
    // With nothing else to show, even what looks like a cache may be the work.
    let has_nothing_else =
        head == Some(run.code_start()) && end.outcome == Outcome::Failed && !end.is_transient;
    has_ignored_files && (has_nothing_else || run.cause == Cause::ByHand)
}

fn describe_kept(place: &str, end: &End) -> String {
    let mut note = if end.left_out.is_whole_clone {
        format!("the whole clone is kept in {place}")
    } else {
        format!("its ignored files are kept in {place}")
    };
    let mut names: Vec<&str> = end.left_out.work().map(|item| &*item.name).collect();
    names.retain(|name| !name.is_empty());
    if !names.is_empty() {
        note += &format!(", for {}", text::some_of(names));
    }
    note
}

/// Has the guest remove as many removable folders as `workspace.disk` requires.
async fn make_room(context: &RunContext, session: &Session, end: &mut End) -> Result<()> {
    let removable = &context.removable_folders;
    let folders = removable.iter().map(|removable| removable.folder.clone());
    let removed = session.guest.make_room(folders.collect()).await?;
    for RemovableFolder { run, folder } in removable {
        if !removed.contains(&folder.path) {
            continue;
        }
        let note = format!(
            "removed {} from {}, but for any commits, to stay within `workspace.disk`",
            folder.path, session.workspace.name
        );
        warn!("{}: {note}", context.run.agent);
        context.log.note(note);
        end.left_out.displaced.push(run.clone());
    }
    Ok(())
}

/// The folders in a new run's workspace that may be removed to make room.
pub fn removable_folders(board: &Board, new_run: &Run) -> Result<Vec<RemovableFolder>> {
    let mut folders = board.archive.kept_folders()?;
    for task in &board.tasks {
        for folder in kept_folders(&task.facts) {
            let mut runs = task.facts.runs().iter();
            let run = runs.rfind(|run| run.number == folder.run.number);
            if run.is_some_and(|run| is_settled(task, run)) {
                folders.push(folder);
            }
        }
    }
    folders.retain(|folder| {
        folder.agent == new_run.agent
            && folder.workspace == new_run.workspace
            && folder.project.as_ref() == new_run.project_id()
    });
    let removable = folders.into_iter().map(|folder| RemovableFolder {
        run: folder.run,
        folder: SettledFolder {
            path: folder.path,
            has_commits: folder.may_have_commits,
        },
    });
    Ok(removable.collect())
}

/// Whether nobody has to decide about the run's work any more.
fn is_settled(task: &TaskStatus, run: &Run) -> bool {
    let last_landed_run = task.facts.landing.as_ref().map_or(0, |landing| landing.run);
    run.number <= last_landed_run
        || task.state.is_finished()
        || is_of_an_earlier_quiet_slot(task.facts.runs(), run)
}

/// A quiet slot of a schedule is one that ended with nothing to merge. Any other has landed, or
/// has failed.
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
    let mut record = task_records::current(control, &id.task)?;
    let run = record.runs.iter_mut().find(|run| run.number == id.number);
    let Some(end) = run.and_then(|run| run.end.as_mut()) else {
        return Ok(());
    };
    if end.left_out.is_removed {
        return Ok(());
    }
    end.left_out.is_removed = true;
    if !end.left_out.may_have_commits() {
        let removed = end.left_out.folder.as_ref();
        end.kept.retain(|folder| Some(folder) != removed);
    }
    let message = format!("{}: what was kept of run {} is removed", id.task, id.number);
    let record = Record::Task(record);
    control.ledger.append(&control.repo, &message, &record)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::planner::decide::fixture::{begin, finish, name, task};

    #[test]
    fn only_earlier_slots_that_did_not_fail_are_settled() {
        // Each run's slot, its outcome, and whether it is settled.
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
        let mut facts = task("nightly", "", "work");
        for (slot, outcome, _) in history {
            let slot = Timestamp::from_second(slot).unwrap();
            let run = begin(&mut facts, &name("script"), Cause::Schedule, slot);
            run.slot = Some(slot);
            finish(&mut facts, End::new(outcome, ""), false);
        }
        for (run, (_, _, expected)) in facts.runs().iter().zip(history) {
            let is_settled = is_of_an_earlier_quiet_slot(facts.runs(), run);
            assert_eq!(is_settled, expected, "run {}", run.number);
        }
    }
}
