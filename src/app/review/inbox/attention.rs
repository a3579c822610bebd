//! Which work needs a closer look.

use crate::model::config::Config;
use crate::model::layout;
use crate::model::names::RepoPath;
use crate::model::task_status::TaskStatus;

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
