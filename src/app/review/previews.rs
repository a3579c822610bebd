//! What a task's work would do on each target, as that target's `preview` command has found.

use std::sync::Arc;

use anyhow::Result;

use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::gate::{Approved, TargetCommit, proposed_runs};
use crate::git::{Change, Merge, Repo};
use crate::model::names::{Name, Sha, TaskId};
use crate::model::reasons::Shortfall;
use crate::model::records::{Previewed, ProbeOutcome};
use crate::model::task_status::{State, TaskStatus};

pub struct TargetPreview {
    pub task: TaskId,
    pub target: Name,
    pub last: Option<Previewed>,
    /// Why `last` may no longer be true.
    pub stale: Option<&'static str>,
    pub needs_signature: bool,
    /// The approval that signs for its next run, and what that lacks of a quorum.
    pub signature: Option<(Arc<Approved>, Option<Shortfall>)>,
    /// The approval whose command and scripts the next one would run.
    pub trusted: Arc<Approved>,
}

impl TargetPreview {
    pub fn current(&self) -> Option<&Previewed> {
        if self.stale.is_some() {
            return None;
        }
        self.last.as_ref()
    }

    /// `pending`, `stale`, or its outcome.
    pub fn word(&self) -> &'static str {
        match &self.last {
            None => "pending",
            Some(_) if self.stale.is_some() => "stale",
            Some(last) => last.found.outcome.word(),
        }
    }

    pub fn awaits_signature(&self) -> bool {
        let has_answer = self
            .current()
            .is_some_and(|last| last.found.outcome != ProbeOutcome::Broken);
        self.needs_signature && !has_answer && self.signature.is_none()
    }

    /// What there is to say beside its word and its output.
    pub fn remark(&self) -> String {
        let mut parts = Vec::new();
        parts.extend(self.stale.map(String::from));
        if let Some(last) = &self.last {
            parts.extend(last.found.reason.clone());
        }
        if let Some((approval, Some(shortfall))) = &self.signature {
            parts.push(format!(
                "{shortfall}: `agentlab endorse {}`",
                approval.commit.short()
            ));
        } else if self.awaits_signature() {
            parts.push(format!(
                "it has a network or a secret, so each run needs a signature: `agentlab preview {}`",
                self.task
            ));
        } else if self.current().is_none() || self.signature.is_some() {
            parts.push("the daemon is to run it".into());
        }
        parts.join("; ")
    }

    pub fn output(&self) -> &str {
        self.last.as_ref().map_or("", |last| &last.found.output)
    }
}

/// There are none unless the task has work on a branch, and no run is adding to that.
pub fn of_task(
    control: &ControlRepo,
    board: &Board,
    task: &TaskStatus,
) -> Result<Vec<TargetPreview>> {
    match &task.facts.work {
        Some(work) if task.state != State::Running && task.facts.project.is_none() => {
            let targets = reached_targets(&control.repo, &board.trunk.approved, work.head)?;
            on_targets(control, board, &task.facts.id, work.head, &targets)
        }
        _ => Ok(Vec::new()),
    }
}

/// The targets with a `preview` whose files the work changes, or for which it has a plan.
pub fn reached_targets(repo: &Repo, approved: &Approved, head: Sha) -> Result<Vec<Name>> {
    let config = &approved.config;
    let mut names = Vec::new();
    if config
        .targets
        .values()
        .all(|target| target.preview.is_none())
    {
        return Ok(names);
    }
    let Some((tree, changes)) = candidate(repo, approved, head)? else {
        return Ok(names);
    };
    let runs = proposed_runs(repo, config, tree, &changes)?;
    for (name, target) in config
        .targets
        .iter()
        .filter(|(_, one)| one.preview.is_some())
    {
        let has_plan = runs.iter().any(|entry| entry.target() == Some(name));
        let changes_its_files = target.on_change.as_ref().is_some_and(|on_change| {
            changes
                .iter()
                .any(|change| on_change.paths.matches(&change.path))
        });
        if has_plan || changes_its_files {
            names.push(name.clone());
        }
    }
    Ok(names)
}

/// The tree that a preview is given, with how it differs from the approval's. There is none if the
/// two conflict.
pub fn candidate(
    repo: &Repo,
    approved: &Approved,
    head: Sha,
) -> Result<Option<(Sha, Vec<Change>)>> {
    match repo.merge(approved.commit, head)? {
        Merge::Tree(tree) => Ok(Some((tree, repo.changes(approved.tree, tree)?))),
        Merge::Conflicts(_) => Ok(None),
    }
}

pub fn on_targets(
    control: &ControlRepo,
    board: &Board,
    task: &TaskId,
    head: Sha,
    targets: &[Name],
) -> Result<Vec<TargetPreview>> {
    let approved = &board.trunk.approved;
    let mut previews = Vec::new();
    for target in targets {
        let trusted = control
            .chain
            .last_trusted(&control.repo, target, approved)?;
        let last = board
            .record_of(target)
            .and_then(|record| record.previews.get(task));
        let stale = match last {
            None => None,
            Some(last) if last.head != head => Some("the branch has moved since"),
            Some(last) if last.found.target_state != board.history_of(target).state() => {
                Some("something has run on the target since")
            }
            Some(last) => match control.chain.approval(last.approval) {
                Some(its_own) if its_own.covers(&control.repo, trusted.tree)? => None,
                _ => Some("other changes have been approved since"),
            },
        };
        let settings = approved.config.targets[target].preview.as_ref();
        let needs_signature = settings.is_some_and(|settings| settings.needs_signature());
        let mut signature = None;
        if needs_signature {
            let line = TargetCommit {
                target: target.clone(),
                commit: head,
            };
            signature = signature_for(control, &line)?;
            signature.take_if(|approval| last.is_some_and(|last| last.approval == approval.commit));
        }
        previews.push(TargetPreview {
            signature: signature.map(|approval| {
                (
                    approval.clone(),
                    control.chain.shortfall_on(approval, target),
                )
            }),
            task: task.clone(),
            target: target.clone(),
            last: last.cloned(),
            stale,
            needs_signature,
            trusted: trusted.clone(),
        });
    }
    Ok(previews)
}

/// The latest approval that signs for this preview, unless files have been approved after it.
fn signature_for<'a>(
    control: &'a ControlRepo,
    line: &TargetCommit,
) -> Result<Option<&'a Arc<Approved>>> {
    let chain = &control.chain;
    for approval in chain.approvals().iter().rev() {
        if !approval.covers(&control.repo, chain.current().tree)? {
            break;
        }
        if approval.targets.previews.contains(line) {
            return Ok(Some(approval));
        }
    }
    Ok(None)
}
