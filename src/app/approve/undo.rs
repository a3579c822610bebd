//! An approval that takes a task back: it reverts the files, and runs the plans' rollbacks.

use std::collections::BTreeSet;

use anyhow::Result;

use super::action::Additions;
use crate::app::board::landings::own_base_of;
use crate::app::board::{Board, Execution};
use crate::app::control_repo::ControlRepo;
use crate::app::submit::task_text;
use crate::base::problem::refuse;
use crate::base::text;
use crate::gate::{Adjustments, ApprovalDraft, on_change_line, undo_line};
use crate::git::{Merge, Repo, TreeEdits};
use crate::model::config::Promote;
use crate::model::layout;
use crate::model::names::{RepoPath, Sha};
use crate::model::progress::Stage;
use crate::model::records::Landing;
use crate::model::task::Task;
use crate::model::task_facts::TaskFacts;
use crate::model::task_status::{State, TaskStatus};

/// The commits between which a landing's own changes lie.
#[derive(Clone, Copy)]
struct Landed {
    before: Sha,
    after: Sha,
}

struct Undo<'a> {
    control: &'a ControlRepo,
    board: &'a Board,
    status: &'a TaskStatus,
    task: &'a Task,
    additions: &'a mut Additions,
}

pub(super) fn add(
    control: &ControlRepo,
    board: &Board,
    status: &TaskStatus,
    additions: &mut Additions,
) -> Result<()> {
    let facts = &status.facts;
    let id = &facts.id;
    let state = status.state;
    if matches!(state, State::Reverted | State::Running) {
        refuse!(
            "{id} cannot be undone while its state is {state}",
            "see `agentlab show {id}`"
        );
    }
    let (Some(latest), None) = (&facts.landing, facts.awaited_delivery()) else {
        refuse!(
            "nothing of {id} has landed, so there is nothing to undo",
            "`agentlab cancel {id}` stops it"
        );
    };
    let task = match &facts.task {
        Ok(task) => task,
        Err(cause) => refuse!(
            "{cause}",
            "the undo is written in that file, so mend it first"
        ),
    };
    additions.subject = format!("Undo {id}: {}", facts.title());
    let mut undo = Undo {
        control,
        board,
        status,
        task,
        additions,
    };

    // Each slot of a task that repeats is a piece of work of its own.
    let mut landings = vec![latest];
    while let Some(previous) = landings.last().and_then(|last| last.previous.as_deref())
        && !facts.repeats()
    {
        landings.push(previous);
    }
    for landing in &landings {
        undo.revert_files(landing)?;
    }
    undo.roll_back_plans(&landings)?;
    undo.replace_deploys(landings[landings.len() - 1])?;
    undo.mark_reverted()?;
    undo.warn_of_what_stays(landings[landings.len() - 1])
}

impl Undo<'_> {
    fn revert_files(&mut self, landing: &Landing) -> Result<()> {
        let repo = &self.control.repo;
        let id = &self.task.id;
        let Landed { before, after } = landed(repo, &self.status.facts, landing)?;
        let after_tree = repo.tree_of(after)?;
        // The record of what was done stays.
        let records = [
            self.task.path.clone(),
            layout::handoff(id),
            layout::delivery(id),
        ];
        let mut kept = TreeEdits::new();
        for change in repo.changes(repo.tree_of(before)?, after_tree)? {
            if records.contains(&change.path) {
                let content = change.new.map(|entry| repo.blob(entry.id)).transpose()?;
                kept.insert(change.path.to_string(), content);
            } else {
                self.additions.reverted.push(change.path);
            }
        }
        let restored = repo.edit_tree(Some(repo.tree_of(before)?), &kept)?;
        let restored = repo.commit_as_daemon(restored, &[], "Before the task\n")?;
        let onto = repo.commit_as_daemon(self.additions.tree, &[], "Trunk\n")?;
        match repo.apply(after, restored, onto)? {
            Merge::Tree(tree) => self.additions.tree = tree,
            Merge::Conflicts(paths) => {
                let paths = text::some_of(paths.iter().map(String::as_str));
                let later = text::some_of(self.later_work(landing)?.iter().map(String::as_str));
                let mut hint = format!("undo {later} first");
                if later.is_empty() {
                    hint = "no task made those changes, so revert them with git first".into();
                }
                refuse!(
                    "later work has changed {paths} too, so {id} cannot be reverted by itself",
                    "{hint}"
                );
            }
        }
        Ok(())
    }

    fn roll_back_plans(&mut self, landings: &[&Landing]) -> Result<()> {
        let repo = &self.control.repo;
        let mut have_run = Vec::new();
        for landing in landings {
            for line in landing
                .brings
                .iter()
                .filter(|line| layout::is_within(line, layout::PLANS))
            {
                let mut executions = Vec::new();
                for execution in self
                    .board
                    .executions
                    .iter()
                    .filter(|one| one.entry.line == *line)
                {
                    if repo.contains(execution.approval.commit, landing.commit)? {
                        executions.push(execution);
                    }
                }
                for execution in executions.iter().filter(|one| !one.is_settled()) {
                    self.stop(execution)?;
                }
                have_run.extend(executions.into_iter().find(|one| has_succeeded(one)));
            }
        }
        have_run.sort_by_key(|execution| {
            execution
                .progress
                .started_at
                .unwrap_or(execution.approval.at)
        });
        for execution in have_run.into_iter().rev() {
            let line = &execution.entry.line;
            let undoing = undo_line(execution.approval.commit, line);
            let is_undone = self
                .board
                .executions
                .iter()
                .any(|one| one.entry.line == undoing);
            if execution
                .entry
                .as_written()
                .is_none_or(|plan| plan.rollback.is_empty())
            {
                self.warn(format!(
                    "This cannot undo what {line} did: it has no rollback."
                ));
            } else if !is_undone && !self.additions.rerun.contains(&undoing) {
                self.additions.rerun.push(undoing);
            }
        }
        Ok(())
    }

    /// Keeps a plan that has not succeeded from starting, and from holding its target.
    fn stop(&mut self, execution: &Execution) -> Result<()> {
        let line = &execution.entry.line;
        match execution.progress.state {
            Stage::Running => refuse!(
                "{line} is running",
                "wait for it with `agentlab logs {line} -f`"
            ),
            Stage::Pending => {}
            _ => self.warn(format!(
                "This cannot undo what {line} did before it stopped, and does not run its rollback \
                 again. `agentlab logs {line}` shows how far it got."
            )),
        }
        self.additions.skip.push(line.clone());
        Ok(())
    }

    /// Stops the deploys of the work that are waiting. A target that waits for promotions is then
    /// deployed to only if it has the work, and that ships nothing else.
    fn replace_deploys(&mut self, landing: &Landing) -> Result<()> {
        let repo = &self.control.repo;
        let approved = &self.board.trunk.approved;
        for (name, target) in &approved.config.targets {
            let mut reverted = self.additions.reverted.iter();
            let on_change = target.on_change.as_ref();
            if !on_change.is_some_and(|deploy| reverted.any(|path| deploy.paths.matches(path))) {
                continue;
            }
            let line = on_change_line(name);
            let history = self.board.history_of(name);
            let mut has_work = repo.contains(history.base(), landing.commit)?;
            for deploy in history.deploys().filter(|one| !one.is_settled()) {
                if !repo.contains(deploy.files(), landing.commit)? {
                    continue;
                }
                if deploy.progress.state != Stage::Pending {
                    has_work = true;
                } else if !self.additions.skip.contains(&line) {
                    self.additions.skip.push(line.clone());
                }
            }
            let mut lacks_nothing = true;
            for base in history.possible_bases() {
                lacks_nothing &= history.changes(repo, base, approved.commit)?.is_empty();
            }
            if target.promote == Promote::Auto || (has_work && lacks_nothing) {
                self.additions.rerun.push(line);
            } else if has_work {
                self.warn(format!(
                    "{name} may keep this work until `agentlab promote {name}`, which ships other \
                     changes too."
                ));
            }
        }
        Ok(())
    }

    fn mark_reverted(&mut self) -> Result<()> {
        let repo = &self.control.repo;
        let tree = self.additions.tree;
        let marked = task_text::rewrite(repo, tree, self.task, |text| {
            task_text::with_field(&text, "status", "reverted")
        })?;
        self.additions.tree = repo.tree_with(Some(tree), &[(&*self.task.path, marked)].into())?;
        Ok(())
    }

    fn warn_of_what_stays(&mut self, oldest: &Landing) -> Result<()> {
        let repo = &self.control.repo;
        let facts = &self.status.facts;
        if let Some(project) = &facts.project {
            self.warn(format!(
                "This cannot undo its commit in {}. Give that project a task to revert it.",
                project.name
            ));
        }
        let before = landed(repo, facts, oldest)?.before;
        for run in facts.runs().iter().rev() {
            if let Some(head) = run.end.as_ref().and_then(|end| end.head)
                && head != run.start
                && repo.has_commit(head)
                && repo.contains(before, head)?
            {
                self.warn(format!(
                    "This does not undo what landed up to its run {}.",
                    run.number
                ));
                break;
            }
        }
        let later = self.later_work(oldest)?;
        if !later.is_empty() {
            self.warn(format!(
                "Later work depends on it, and stays as it is: {}.",
                later.join(", ")
            ));
        }
        Ok(())
    }

    /// The tasks that come `after` this one, or that have since changed the same files.
    fn later_work(&self, landing: &Landing) -> Result<Vec<String>> {
        let repo = &self.control.repo;
        let reverted: BTreeSet<&RepoPath> = self.additions.reverted.iter().collect();
        let mut ids = Vec::new();
        for other in self.board.all_tasks()? {
            let facts = &other.facts;
            if facts.id == self.task.id || matches!(other.state, State::Cancelled | State::Reverted)
            {
                continue;
            }
            let mut depends = matches!(&facts.task, Ok(task) if task.after.contains(&self.task.id));
            if let Some(theirs) = &facts.landing
                && theirs.at >= landing.at
                && repo.contains(theirs.commit, landing.commit)?
            {
                let Landed { before, after } = landed(repo, facts, theirs)?;
                let changes = repo.changes(repo.tree_of(before)?, repo.tree_of(after)?)?;
                depends |= changes.iter().any(|change| reverted.contains(&change.path));
            }
            if depends {
                ids.push(facts.id.to_string());
            }
        }
        Ok(ids)
    }

    fn warn(&mut self, warning: String) {
        self.additions.warnings.push(warning);
    }
}

/// A plan that repeats counts while its next slot is due.
fn has_succeeded(execution: &Execution) -> bool {
    let mut known = [&execution.progress].into_iter().chain(&execution.recorded);
    known.any(|progress| progress.state == Stage::Succeeded)
}

fn landed(repo: &Repo, facts: &TaskFacts, landing: &Landing) -> Result<Landed> {
    let run = facts.runs().iter().find(|run| run.number == landing.run);
    if let Some(run) = run
        && repo.has_commit(landing.head)
        && let Some(before) = repo.merge_base(own_base_of(repo, run), landing.head)?
    {
        return Ok(Landed {
            before,
            after: landing.head,
        });
    }
    // After a squash this clone may never have had the branch. The commit that landed has the same
    // changes.
    let after = landing.commit;
    let before = repo
        .commit(after)?
        .parents
        .first()
        .copied()
        .unwrap_or(after);
    Ok(Landed { before, after })
}

/// Skips each plan that an undo puts back to an earlier version, which has had its run.
///
/// Returns a warning for each.
pub(super) fn skip_restored_plans(
    reverted: &[RepoPath],
    draft: &ApprovalDraft,
    adjustments: &mut Adjustments,
) -> Vec<String> {
    let mut warnings = Vec::new();
    for line in draft.runs.iter().map(|entry| &entry.line) {
        if reverted.iter().any(|path| **path == **line)
            && !adjustments.asks_to_rerun(line, &draft.config)
        {
            warnings.push(format!(
                "{line} goes back to its earlier version, which is not run again."
            ));
            adjustments.skip.push(line.clone());
        }
    }
    warnings
}
