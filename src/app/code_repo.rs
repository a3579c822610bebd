//! The repo that a run has a clone of: the control repo, or a project's mirror.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::app::board::Trunk;
use crate::app::control_repo::ControlRepo;
use crate::app::projects;
use crate::git::{ApprovedSources, Repo};
use crate::model::config::Config;
use crate::model::names::Name;
use crate::model::records::Run;

pub struct CodeRepo {
    pub folder: PathBuf,
    pub git_dir: PathBuf,
    pub trunk_name: String,
    /// The config that the run sees.
    pub config: Arc<Config>,
    /// `None` if the repo has no submodule and no LFS file.
    pub sources: Option<ApprovedSources>,
}

impl CodeRepo {
    /// The repo of a project as it is now, or with none the control repo.
    pub fn current(control: &ControlRepo, trunk: &Trunk, project: Option<&Name>) -> Result<Self> {
        let Some(name) = project else {
            return Ok(Self {
                folder: control.repo.folder().into(),
                git_dir: control.repo.git_dir().into(),
                trunk_name: trunk.name.clone(),
                config: trunk.approved.config.clone(),
                sources: trunk.sources(&control.repo)?,
            });
        };
        let approved = &trunk.approved;
        let mirror = control.mirror(&approved.config, name)?;
        let config = approved
            .config
            .for_project(name)
            .context("the config has no such project")?;
        let mut sources = None;
        if mirror.has_external(mirror.tree_of(mirror.head)?)? {
            let environment = control.chain.environment_of(name, approved);
            sources = Some(projects::sources(&mirror, config, environment)?);
        }
        Ok(Self {
            folder: mirror.folder().into(),
            git_dir: mirror.git_dir().into(),
            trunk_name: mirror.branch.to_string(),
            config: config.clone(),
            sources,
        })
    }

    pub fn of(control: &ControlRepo, trunk: &Trunk, run: &Run) -> Result<Self> {
        let Some(project) = &run.project else {
            return Self::current(control, trunk, None);
        };
        let name = &project.id.name;
        // The work of a run whose project has since been removed is still collected.
        let its_approval = control.chain.approval(run.approval);
        let config = trunk.approved.config.for_project(name);
        let config = config.or_else(|| its_approval?.config.for_project(name));
        let config = config.context("no approval has the run's project")?;
        let settings = its_approval.and_then(|approval| approval.config.project(name));
        let settings = settings.or_else(|| trunk.approved.config.project(name));
        let settings = settings.context("no approval has the run's project")?;
        let mirror = Repo::open(&control.repo.mirror_folder(name, settings))?;
        let mut sources = None;
        if mirror.has_external(mirror.tree_of(project.head)?)? {
            sources = Some(projects::sources(&mirror, config, project.environment)?);
        }
        Ok(Self {
            folder: mirror.folder().into(),
            git_dir: mirror.git_dir().into(),
            trunk_name: project.branch.clone(),
            config: config.clone(),
            sources,
        })
    }
}
