//! One visit to a project: a fetch, then each signed delivery, then a look at the unsigned work.
//!
//! It runs on a thread of its own, and blocks on git and on the forge.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use super::delivery::Deliverer;
use super::forge::{ForgeMemory, ProjectForge};
use super::jobs::{Jobs, WorkJob};
use super::updates::Update;
use crate::app::projects::{self, Position};
use crate::base::problem::one_line;
use crate::daemon::integrations::PassContext;
use crate::git::remote::Upstream;
use crate::git::{Merge, Mirror, Repo};
use crate::model::config::{Config, Project};
use crate::model::names::{Name, Sha};
use crate::model::records::WorkState;
use crate::model::task_status::TaskStatus;
use crate::store::StateDir;
use crate::store::secrets::Secrets;

pub struct Visit {
    control_repo: PathBuf,
    upstream: Option<Upstream>,
    state_dir: StateDir,
    secrets: Secrets,
    pub config: Arc<Config>,
    pub project: Name,
    /// The commit whose dev container is in force.
    environment: Option<Sha>,
    has_open_tasks: bool,
    jobs: Jobs,
}

/// What one visit leaves for the next, so that a project which has not moved costs only its fetch.
#[derive(Default)]
pub struct VisitMemory {
    forge: ForgeMemory,
    not_taken_at: HashMap<Sha, Sha>,
    /// The head, and the approved dev container, whose submodules and LFS content are here.
    has_content_of: Option<(Sha, Option<Sha>)>,
}

pub struct VisitResult {
    pub project: Name,
    pub fetch_error: Option<String>,
    /// Whether the fetch, a push or a call to the forge has failed.
    pub has_failure: bool,
    pub updates: Vec<Update>,
    pub memory: VisitMemory,
}

impl Visit {
    /// `tasks` are the project's open tasks.
    pub fn plan(context: &PassContext<'_>, name: &Name, tasks: &[&TaskStatus]) -> Result<Self> {
        let control = context.control;
        let approved = &context.board.trunk.approved;
        Ok(Self {
            control_repo: control.repo.folder().into(),
            upstream: control.repo.upstream.clone(),
            state_dir: control.state_dir.clone(),
            secrets: context.secrets.clone(),
            config: approved.config.clone(),
            project: name.clone(),
            environment: control.chain.environment_of(name, approved),
            has_open_tasks: !tasks.is_empty(),
            jobs: Jobs::of(context, tasks)?,
        })
    }

    /// Changes whenever there is something new to do.
    pub fn stamp(&self) -> String {
        let jobs = self.jobs.stamp();
        format!("{:?} {} {jobs}", self.environment, self.has_open_tasks)
    }

    pub fn perform(self, memory: VisitMemory) -> VisitResult {
        let mut result = VisitResult {
            project: self.project.clone(),
            fetch_error: None,
            has_failure: false,
            updates: Vec::new(),
            memory,
        };
        if let Err(error) = self.try_to_perform(&mut result) {
            result.fetch_error = Some(self.describe(&error));
            result.has_failure = true;
        }
        result
    }

    fn try_to_perform(&self, result: &mut VisitResult) -> Result<()> {
        let mut control = Repo::open(&self.control_repo)?;
        control.upstream.clone_from(&self.upstream);
        let project = self.config.require_project(&self.project)?;
        let mut mirror = match Mirror::fetch(&control, &self.project, project) {
            Ok(mirror) => mirror,
            Err(error) => {
                self.hold_deliveries(&self.describe(&error), result);
                return Err(error);
            }
        };
        if !self.jobs.deliveries.is_empty() {
            self.deliver(&control, project, &mut mirror, result);
        }
        for job in &self.jobs.work {
            // Work that cannot be read here is left as it is recorded, and `review` says why.
            if let Ok(state) = compare(&control, &mirror, job) {
                result.updates.extend(Update::of_work(job, state));
            }
        }

        let content = Some((mirror.head, self.environment));
        if self.has_open_tasks && result.memory.has_content_of != content {
            self.fetch_content(&mirror)?;
            result.memory.has_content_of = content;
        }
        Ok(())
    }

    /// A delivery that fails holds no other.
    fn deliver(
        &self,
        control: &Repo,
        project: &Project,
        mirror: &mut Mirror,
        result: &mut VisitResult,
    ) {
        let name = &self.project;
        let forge_memory = &mut result.memory.forge;
        let forge = project.forge.as_ref();
        let mut deliverer = Deliverer {
            control,
            state_dir: &self.state_dir,
            name,
            project,
            mirror,
            fetch_error: None,
            forge: forge.map(|forge| ProjectForge::new(name, forge, &self.secrets, forge_memory)),
            not_taken_at: &mut result.memory.not_taken_at,
        };
        // The signed commits that may yet be pushed. One that follows such a commit waits for it.
        let mut held = HashSet::new();
        for job in self.jobs.deliveries_in_order() {
            let commit = &job.signed.commit;
            if held.contains(&commit.onto) {
                held.insert(commit.result);
                continue;
            }
            let mut delivery = job.current();
            let error = deliverer.advance(job, &mut delivery).err();
            if !delivery.is_pushed() && !delivery.is_outdated {
                held.insert(commit.result);
            }
            result.has_failure |= error.is_some();
            let error = error.map(|error| self.describe(&error));
            let update = Update::of_delivery(job, delivery, error);
            result.updates.extend(update);
        }
        if let Some(forge) = deliverer.forge {
            forge.finish();
        }
    }

    /// Gives each delivery the cause of a fetch that has failed.
    fn hold_deliveries(&self, cause: &str, result: &mut VisitResult) {
        for job in &self.jobs.deliveries {
            let delivery = job.current();
            if !delivery.is_outdated {
                let update = Update::of_delivery(job, delivery, Some(cause.into()));
                result.updates.extend(update);
            }
        }
    }

    /// Brings the submodules and LFS content here, so that a failure costs no task an attempt.
    fn fetch_content(&self, mirror: &Mirror) -> Result<()> {
        let tree = mirror.tree_of(mirror.head)?;
        if let Some(config) = self.config.for_project(&self.project)
            && mirror.has_external(tree)?
        {
            let sources = projects::sources(mirror, config, self.environment)?;
            let content = mirror.fetch_external(tree, Path::new(""), &sources)?;
            content.require_all()?;
        }
        Ok(())
    }

    fn describe(&self, error: &anyhow::Error) -> String {
        self.secrets.mask(&self.config).apply(&one_line(error))
    }
}

/// Whether unsigned work still applies to its project.
fn compare(control: &Repo, mirror: &Mirror, job: &WorkJob) -> Result<WorkState> {
    mirror.require_work(control, &job.id, job.file.work)?;
    let position = Position::of(mirror, &job.file, job.pushed.as_ref())?;
    let range = position.range;
    let conflicts = match mirror.apply(range.base, range.work, range.onto)? {
        Merge::Conflicts(paths) => paths,
        Merge::Tree(_) => Vec::new(),
    };
    Ok(WorkState {
        work: range.work,
        conflicts,
        is_base_gone: position.is_base_gone,
    })
}
