//! Where this machine keeps a run's log, briefing and output.

use std::path::{Path, PathBuf};

use super::control_repo::ControlRepo;
use crate::model::names::TaskId;
use crate::model::records::{Cause, Run};
use crate::store::task_folder;

impl ControlRepo {
    pub fn log_of(&self, task: &TaskId, run: &Run) -> PathBuf {
        let folder = task_folder(task, run.generation);
        let is_opinion = run.cause == Cause::Opinion;
        self.state_dir.run_log(&folder, run.number, is_opinion)
    }

    pub fn briefing_of(&self, task: &TaskId, run: &Run) -> PathBuf {
        self.log_of(task, run).with_extension("briefing.md")
    }

    /// Where the session of the task's latest run is kept.
    pub fn session_of(&self, task: &TaskId, run: &Run) -> PathBuf {
        self.log_of(task, run).with_file_name("session.json")
    }

    /// Where the files of a run's output folder go.
    pub fn output_of(&self, task: &TaskId, run: &Run) -> PathBuf {
        let task_folder = task_folder(task, run.generation);
        let folder = match self.configured_output(run) {
            Some(configured) => configured.join(&task_folder),
            None => self.state_dir.output(&task_folder),
        };
        folder.join(format!("run-{}", run.number))
    }

    /// The agent's `mounts.output` in the approval that the run was under.
    fn configured_output(&self, run: &Run) -> Option<&Path> {
        let mut config = &self.chain.approval(run.approval)?.config;
        if let Some(project) = run.project_id() {
            config = config.for_project(&project.name)?;
        }
        let agent = config.agent(&run.agent)?;
        let folder = agent.mounts.output.as_ref()?;
        Some(Path::new(&folder.0))
    }
}
