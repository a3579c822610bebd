//! What an approval is for, and what that adds to the changes which it covers.

use anyhow::{Context, Result};

use super::{ApprovalRequest, undo};
use crate::app::board::{Board, Execution};
use crate::app::control_repo::ControlRepo;
use crate::app::review::previews;
use crate::app::review::unseen::NamedChanges;
use crate::base::problem::refuse;
use crate::base::text;
use crate::gate::{ApprovalDraft, TargetCommit, on_change_line};
use crate::model::names::{Name, RepoPath, Sha};
use crate::model::progress::Stage;
use crate::model::records::{Finding, ProbeOutcome};
use crate::model::task_status::TaskStatus;

#[derive(Clone, Copy)]
pub enum Action<'a> {
    /// Of a task's work, or of trunk as it is.
    Approve,
    Undo(&'a TaskStatus),
    /// Deploys to this target what the stage before it has.
    Promote(&'a Name),
    /// Runs the previews of a task's work, and lands nothing.
    Preview(&'a TaskStatus),
    /// Adds a signature to this approval.
    Endorse(Sha),
}

impl<'a> Action<'a> {
    pub fn promote(board: &'a Board, target: &str) -> Result<Self> {
        let targets = &board.trunk.approved.config.targets;
        match targets
            .keys()
            .find(|name| name.eq_ignore_ascii_case(target))
        {
            Some(name) => Ok(Self::Promote(name)),
            None => {
                let names = text::some_of(targets.keys().map(|name| &**name));
                refuse!(
                    NotFound,
                    "the approved config has no target `{target}`",
                    "it has: {names}"
                )
            }
        }
    }

    /// What follows `agentlab` to ask for it. `None` for a plain approval.
    pub fn command(self) -> Option<[String; 2]> {
        let (name, argument) = match self {
            Self::Approve => return None,
            Self::Undo(task) => ("undo", task.facts.id.to_string()),
            Self::Promote(target) => ("promote", target.to_string()),
            Self::Preview(task) => ("preview", task.facts.id.to_string()),
            Self::Endorse(approval) => ("endorse", approval.short()),
        };
        Some([name.into(), argument])
    }
}

pub(super) struct Additions {
    pub subject: String,
    pub tree: Sha,
    pub rerun: Vec<String>,
    pub skip: Vec<String>,
    /// The paths that an undo puts back.
    pub reverted: Vec<RepoPath>,
    pub other_changes: Vec<NamedChanges>,
    pub findings: Vec<Finding>,
    pub warnings: Vec<String>,
    promotes: Vec<TargetCommit>,
    previews: Vec<TargetCommit>,
}

impl Additions {
    /// `tree` is what a plain approval would have.
    pub fn of(
        control: &ControlRepo,
        board: &Board,
        request: &ApprovalRequest<'_, '_>,
        tree: Sha,
    ) -> Result<Self> {
        let subject = match &request.tasks[..] {
            [] => format!("Approve {}", board.trunk.name),
            [task] => format!("Approve {}: {}", task.facts.id, task.facts.title()),
            tasks => {
                let ids = text::some_of(tasks.iter().map(|task| &*task.facts.id));
                format!("Approve {} tasks: {ids}", tasks.len())
            }
        };
        let mut additions = Self {
            subject,
            tree,
            rerun: Vec::new(),
            skip: Vec::new(),
            reverted: Vec::new(),
            other_changes: Vec::new(),
            findings: Vec::new(),
            warnings: Vec::new(),
            promotes: Vec::new(),
            previews: Vec::new(),
        };
        match request.action {
            Action::Approve | Action::Endorse(_) => {}
            Action::Undo(task) => undo::add(control, board, task, &mut additions)?,
            Action::Promote(target) => additions.add_promotion(control, board, target, request)?,
            Action::Preview(task) => additions.add_previews(control, board, task)?,
        }
        Ok(additions)
    }

    fn add_promotion(
        &mut self,
        control: &ControlRepo,
        board: &Board,
        name: &Name,
        request: &ApprovalRequest<'_, '_>,
    ) -> Result<()> {
        require_approved_trunk(board)?;
        let chain = &control.chain;
        let config = &board.trunk.approved.config;
        let target = &config.targets[name];
        let mut stages = target.after.to_vec();
        stages.retain(|stage| config.targets[stage].on_change.is_some());
        if target.on_change.is_none() || stages.is_empty() {
            refuse!(
                "{name} has nothing to be promoted from",
                "give it an `on_change`, and name a stage that has one under its `after`"
            );
        }
        let mut versions = Vec::new();
        for stage in &stages {
            let Some(deploy) = board.history_of(stage).last_success() else {
                refuse!(
                    "no deploy has succeeded on {stage}, so there is nothing to promote",
                    "`agentlab status` shows what it waits for"
                );
            };
            versions.push(deploy.files());
        }
        versions.sort_by_key(|version| chain.position(*version));
        let commit = versions[0];

        let history = board.history_of(name);
        let base = history.base();
        let has_it = history.last_success().is_some()
            && (chain.position(commit) <= chain.position(base)
                || history.changes(&control.repo, base, commit)?.is_empty());
        let is_settled = history.deploys().all(Execution::is_settled);
        let drift = board
            .record_of(name)
            .and_then(|record| record.drift.as_ref());
        let has_drifted = history
            .if_current(drift)
            .is_some_and(|found| found.outcome == ProbeOutcome::Failed);
        if has_it && is_settled && !has_drifted {
            return Ok(());
        }
        if history.will_have(&control.repo, commit)? {
            if request.opens_windows {
                return Ok(());
            }
            refuse!(
                "that is signed for {name} already, and has yet to get there",
                "`agentlab status` shows what it waits for"
            );
        }
        self.subject = format!("Promote {} to {name}", commit.short());
        self.rerun.push(on_change_line(name));
        let target = name.clone();
        self.promotes.push(TargetCommit { target, commit });
        Ok(())
    }

    fn add_previews(
        &mut self,
        control: &ControlRepo,
        board: &Board,
        task: &TaskStatus,
    ) -> Result<()> {
        require_approved_trunk(board)?;
        let id = &task.facts.id;
        let work = control.branch_review(board, task)?;
        for preview in previews::of_task(control, board, task)? {
            if preview.needs_signature {
                self.previews.push(TargetCommit {
                    target: preview.target,
                    commit: work.head,
                });
            }
        }
        // Work that conflicts has no previews at all.
        if self.previews.is_empty() {
            refuse!(
                "no preview of {id} needs a signature",
                "`agentlab review {id}` shows those that it has, and any conflict"
            );
        }
        let candidate = previews::candidate(&control.repo, &board.trunk.approved, work.head)?;
        let (_, changes) = candidate.context("the work conflicts with the approved files")?;
        self.subject = format!("Preview {id}: {}", task.facts.title());
        self.findings = work.findings;
        let heading =
            format!("The work of {id}. It does not land, and the preview may run code from it");
        self.other_changes.push(NamedChanges { heading, changes });
        Ok(())
    }

    /// Gives the draft its `Promotes:`, `Previews:` and `Opens:` lines.
    pub fn complete(
        &self,
        draft: &mut ApprovalDraft,
        opens_windows: bool,
        unsettled: &[&Execution],
    ) -> Result<()> {
        draft.targets.promotes.clone_from(&self.promotes);
        draft.targets.previews.clone_from(&self.previews);
        for entry in &mut draft.runs {
            draft.targets.apply_to(entry);
        }
        if !opens_windows {
            return Ok(());
        }
        let waiting = unsettled
            .iter()
            .filter(|one| one.progress.state == Stage::Pending);
        let entries: Vec<_> = waiting.map(|one| &one.entry).chain(&draft.runs).collect();
        for (name, target) in &draft.config.targets {
            if !target.window.is_empty() && entries.iter().any(|entry| entry.target() == Some(name))
            {
                draft.targets.opens.push(name.clone());
            }
        }
        if draft.targets.opens.is_empty() {
            refuse!("nothing would wait for a window", "leave out --now");
        }
        Ok(())
    }
}

/// An approval covers all of trunk, and these are not meant to cover anything new.
fn require_approved_trunk(board: &Board) -> Result<()> {
    if let Some(reason) = board.trunk.reason() {
        refuse!("{reason}", "settle that first");
    }
    Ok(())
}
