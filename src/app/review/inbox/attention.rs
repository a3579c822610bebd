//! Which work needs a closer look, and so comes first.

use std::collections::HashMap;

use crate::app::approve::bottom_first;
use crate::app::board::Board;
use crate::model::config::Config;
use crate::model::layout;
use crate::model::names::{RepoPath, TaskId};
use crate::model::task_status::{State, TaskStatus};

const MUCH_CODE_LINES: usize = 400;
const MUCH_CODE_FILES: usize = 20;

/// The most pressing comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Attention {
    #[strum(to_string = "touches production")]
    Production,
    #[strum(to_string = "protected paths")]
    ProtectedPaths,
    #[strum(to_string = "much code")]
    MuchCode,
}

impl Attention {
    /// By what the ledger says of the work. Its review and its approval are worked out from git.
    pub fn of(config: &Config, task: &TaskStatus) -> Vec<Self> {
        let mut marks = Vec::new();
        let Some((_, end)) = task.facts.work_so_far() else {
            return marks;
        };
        let is_deployed = |path: &RepoPath| {
            let mut deploys = config
                .targets
                .values()
                .filter_map(|target| target.on_change.as_ref());
            task.facts.project.is_none() && deploys.any(|deploy| deploy.paths.matches(path))
        };
        if end
            .paths
            .iter()
            .any(|path| layout::is_plan(path) || is_deployed(path))
        {
            marks.push(Self::Production);
        }
        let own_config = task.facts.config_of_runs(config).unwrap_or(config);
        if end.paths.iter().any(|path| own_config.is_protected(path)) {
            marks.push(Self::ProtectedPaths);
        }
        if end.changed_lines >= MUCH_CODE_LINES || end.paths.len() >= MUCH_CODE_FILES {
            marks.push(Self::MuchCode);
        }
        marks
    }
}

/// The tasks in review. A stack stays together, from the bottom up, at its most pressing task's place.
pub fn in_order(board: &Board) -> Vec<&TaskStatus> {
    let config = &board.trunk.approved.config;
    let in_review: Vec<&TaskStatus> = board
        .listed()
        .filter(|task| task.state == State::Review)
        .collect();
    let mut tasks = bottom_first(&in_review);
    let mut bottoms = HashMap::<&TaskId, &TaskId>::new();
    let mut most_pressing = HashMap::<&TaskId, Attention>::new();
    for task in &tasks {
        let id = &task.facts.id;
        let mut below = task.facts.stacked_on().iter();
        let bottom = below
            .find_map(|work| bottoms.get(&work.task).copied())
            .unwrap_or(id);
        bottoms.insert(id, bottom);
        if let Some(&mark) = Attention::of(config, task).first() {
            let known = most_pressing.entry(bottom).or_insert(mark);
            *known = mark.min(*known);
        }
    }
    tasks.sort_by_key(|task| {
        let bottom = bottoms[&task.facts.id];
        let mark = most_pressing.get(bottom);
        (mark.is_none(), mark, bottom)
    });
    bottom_first(&tasks)
}
