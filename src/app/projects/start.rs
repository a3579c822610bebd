//! The commit of a project that a task's next run begins on.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::stack;
use super::{Position, current_file, open_tip, signed_push};
use crate::app::board::Board;
use crate::app::board::Trunk;
use crate::app::control_repo::ControlRepo;
use crate::gate::policy::ProjectRange;
use crate::git::{Mirror, Rebased};
use crate::model::config::Config;
use crate::model::delivery::DeliveryFile;
use crate::model::project::ProjectId;
use crate::model::records::{ProjectRun, PushOutcome};
use crate::model::task_facts::TaskFacts;
use crate::model::task_status::TaskStatus;

pub struct ProjectStart {
    pub mirror: Mirror,
    /// The config that the run sees.
    pub config: Arc<Config>,
    pub run: ProjectRun,
    /// What the task's earlier runs have left.
    pub file: Option<DeliveryFile>,
    /// The paths that conflicted when that was moved to the run's start.
    pub conflicts: Vec<String>,
}

impl ProjectStart {
    /// `None` for a task of the control repo.
    pub fn of(control: &ControlRepo, board: &Board, status: &TaskStatus) -> Result<Option<Self>> {
        let facts = &status.facts;
        let Some(mut start) = Self::at_head(control, &board.trunk, facts)? else {
            return Ok(None);
        };
        let mirror = &start.mirror;
        let run = &mut start.run;
        let pushed = signed_push(&control.chain, facts);
        run.continues = open_tip(mirror, pushed);
        if run.continues.is_none() {
            run.stack = stack::code_for_next_run(&control.repo, board, status, mirror)?;
        }
        let Some(file) = &start.file else {
            run.start = run.upstream();
            return Ok(Some(start));
        };
        let result = file.signed.as_ref().map(|signed| signed.result);
        let as_pushed = pushed.filter(|pushed| Some(pushed.commit) == result);
        run.start = match (as_pushed, run.continues) {
            (Some(pushed), _) if pushed.outcome == PushOutcome::Merged => run.upstream(),
            // The client has turned the last slot's work down.
            (Some(_), None) if is_for_a_new_slot(facts) => run.upstream(),
            // The client may have added to the branch.
            (Some(_), Some(tip)) => tip,
            _ => {
                mirror.require_work(&control.repo, &facts.id, file.work)?;
                let moved = up_to_date_work(mirror, run, Position::of(mirror, file, pushed)?)?;
                start.conflicts = moved.conflicts;
                moved.head
            }
        };
        Ok(Some(start))
    }

    /// As [`Self::of`], for a second opinion, which reads the work exactly as it is.
    pub fn at_work(
        control: &ControlRepo,
        trunk: &Trunk,
        facts: &TaskFacts,
    ) -> Result<Option<Self>> {
        let Some(mut start) = Self::at_head(control, trunk, facts)? else {
            return Ok(None);
        };
        if let Some(file) = &start.file {
            let mirror = &start.mirror;
            mirror.require_work(&control.repo, &facts.id, file.work)?;
            start.run.start = file.work;
        }
        Ok(Some(start))
    }

    fn at_head(control: &ControlRepo, trunk: &Trunk, facts: &TaskFacts) -> Result<Option<Self>> {
        let Some(ProjectId { name, .. }) = &facts.project else {
            return Ok(None);
        };
        let approved = &trunk.approved;
        let mirror = control.mirror(&approved.config, name)?;
        let config = approved.config.for_project(name).context(NO_PROJECT)?;
        let run = ProjectRun {
            id: approved.config.project_id(name).context(NO_PROJECT)?,
            branch: mirror.branch.to_string(),
            head: mirror.head,
            start: mirror.head,
            continues: None,
            stack: None,
            environment: control.chain.environment_of(name, approved),
        };
        Ok(Some(Self {
            file: current_file(&control.repo, trunk, facts)?,
            config: config.clone(),
            mirror,
            run,
            conflicts: Vec::new(),
        }))
    }
}

const NO_PROJECT: &str = "the config does not have the task's project";

/// Whether the task repeats, and nobody has revised it since its last run.
fn is_for_a_new_slot(facts: &TaskFacts) -> bool {
    let last_key = facts.runs().last().map(|run| &run.key);
    matches!(&facts.task, Ok(task) if task.schedule.is_some() && last_key == Some(&task.key))
}

/// The work on what the run is to build on, with nothing left of code that it is no longer stacked
/// on. Conflicts are left as marks.
fn up_to_date_work(mirror: &Mirror, run: &ProjectRun, position: Position) -> Result<Rebased> {
    let ProjectRange { base, work, .. } = position.range;
    let onto = run.continues.unwrap_or(run.upstream());
    let can_stay = if position.is_follow_up {
        mirror.contains(work, onto)?
    } else {
        mirror.contains(onto, base)?
    };
    if !can_stay {
        return mirror.rebase(work, base, onto);
    }
    let mut head = work;
    if let Some(stack) = run.stack
        && !mirror.contains(work, stack.below)?
    {
        // If this conflicts, the agent is asked to make the merge.
        head = mirror.combine(work, stack.base)?.unwrap_or(work);
    }
    Ok(Rebased {
        head,
        conflicts: Vec::new(),
    })
}
