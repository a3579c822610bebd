//! The commit of a project that a task's next run begins on.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::stack;
use super::{Position, current_file, open_tip, signed_push};
use crate::app::board::Board;
use crate::app::board::Trunk;
use crate::app::control_repo::ControlRepo;
use crate::gate::policy::ProjectRange;
use crate::git::Mirror;
use crate::model::config::Config;
use crate::model::delivery::DeliveryFile;
use crate::model::names::Sha;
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
}

impl ProjectStart {
    /// `None` for a task of the control repo.
    pub fn of(control: &ControlRepo, board: &Board, status: &TaskStatus) -> Result<Option<Self>> {
        let Some(mut start) = Self::without_stack(control, &board.trunk, &status.facts)? else {
            return Ok(None);
        };
        let Self {
            mirror, run, file, ..
        } = &mut start;
        if run.continues.is_none() {
            run.stack = stack::for_next_run(&control.repo, board, status, mirror)?;
        }
        if let Some(code) = run.stack {
            run.start = stack::moved_onto(mirror, code, run.start, file.as_ref())?;
        }
        Ok(Some(start))
    }

    fn without_stack(
        control: &ControlRepo,
        trunk: &Trunk,
        facts: &TaskFacts,
    ) -> Result<Option<Self>> {
        let Some(mut start) = Self::at_head(control, trunk, facts)? else {
            return Ok(None);
        };
        let pushed = signed_push(&control.chain, facts);
        start.run.continues = open_tip(&start.mirror, pushed);
        let Some(file) = &start.file else {
            return Ok(Some(start));
        };
        let result = file.signed.as_ref().map(|signed| signed.result);
        let as_pushed = pushed.filter(|pushed| Some(pushed.commit) == result);
        start.run.start = match (as_pushed, start.run.continues) {
            (Some(pushed), _) if pushed.outcome == PushOutcome::Merged => start.mirror.head,
            // The client has turned the last slot's work down.
            (Some(_), None) if is_for_a_new_slot(facts) => start.mirror.head,
            // The client may have added to the branch.
            (Some(_), Some(tip)) => tip,
            _ => {
                let mirror = &start.mirror;
                mirror.require_work(&control.repo, &facts.id, file.work)?;
                up_to_date_work(mirror, Position::of(mirror, file, pushed)?)?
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
        }))
    }
}

const NO_PROJECT: &str = "the config does not have the task's project";

/// Whether the task repeats, and nobody has revised it since its last run.
fn is_for_a_new_slot(facts: &TaskFacts) -> bool {
    let last_key = facts.runs().last().map(|run| &run.key);
    matches!(&facts.task, Ok(task) if task.schedule.is_some() && last_key == Some(&task.key))
}

/// The work, moved if what it was built on has been rewritten. Conflicts are left as marks.
fn up_to_date_work(mirror: &Mirror, position: Position) -> Result<Sha> {
    let ProjectRange {
        base, work, onto, ..
    } = position.range;
    let can_stay = if position.is_follow_up {
        mirror.contains(work, onto)?
    } else {
        mirror.contains(onto, base)?
    };
    if can_stay {
        return Ok(work);
    }
    Ok(mirror.rebase(work, base, onto)?.head)
}
