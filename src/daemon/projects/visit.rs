//! One visit to a project: a fetch, then each signed delivery, then a look at the unsigned work.
//!
//! It runs on a thread of its own, and blocks on git and on the forge.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;
use tokio::runtime::Handle;
use tracing::{info, warn};

use super::is_same_error;
use crate::app::projects::deliver::{self, Readiness};
use crate::app::projects::{self, Position, SignedDelivery};
use crate::base::http::DeliveryError;
use crate::base::problem::one_line;
use crate::base::{clock, text};
use crate::git::remote::Upstream;
use crate::git::{Merge, Mirror, Repo};
use crate::integrations::forge::{Cache, ProjectPulls, PullState};
use crate::model::config::{Config, Project};
use crate::model::delivery::DeliveryFile;
use crate::model::names::{Name, Sha, TaskId};
use crate::model::records::{Delivery, PushOutcome, Pushed, TaskRecord, WorkState};
use crate::model::task::Task;
use crate::store::StateDir;
use crate::store::secrets::Secrets;

pub struct Visit {
    pub control_repo: PathBuf,
    pub upstream: Option<Upstream>,
    pub state_dir: StateDir,
    pub secrets: Secrets,
    pub config: Arc<Config>,
    pub project: Name,
    /// The commit whose dev container is in force.
    pub environment: Option<Sha>,
    pub has_open_tasks: bool,
    pub deliveries: Vec<DeliveryJob>,
    pub work: Vec<WorkJob>,
    pub memory: VisitMemory,
    pub forge_not_before: Option<Timestamp>,
}

pub struct DeliveryJob {
    pub id: TaskId,
    pub task: Option<Arc<Task>>,
    pub signed: SignedDelivery,
    pub recorded: Option<Delivery>,
}

/// Work that awaits a signature.
pub struct WorkJob {
    pub id: TaskId,
    pub file: DeliveryFile,
    pub pushed: Option<Pushed>,
    pub recorded: Option<WorkState>,
}

/// What one visit leaves for the next, so that a project which has not moved costs only its fetch.
#[derive(Default)]
pub struct VisitMemory {
    forge_cache: Cache,
    /// For each pushed commit, the last head of the project that was found not to have it.
    not_taken_at: HashMap<Sha, Sha>,
    /// The head, and the approved dev container, whose submodules and LFS content are here.
    has_content_of: Option<(Sha, Option<Sha>)>,
}

pub struct VisitResult {
    pub project: Name,
    pub fetch_error: Option<String>,
    /// Whether the fetch, a push or a call to the forge has failed.
    pub has_failure: bool,
    /// How long the forge has asked to be left alone.
    pub wait: Option<Duration>,
    pub updates: Vec<Update>,
    pub memory: VisitMemory,
}

/// A change to one task's record.
pub struct Update {
    pub task: TaskId,
    pub generation: usize,
    finding: Found,
}

enum Found {
    Delivery(Delivery),
    Work(Option<WorkState>),
}

impl Update {
    /// Returns the message for the ledger.
    pub fn apply_to(&self, record: &mut TaskRecord) -> String {
        let task = &self.task;
        match &self.finding {
            Found::Delivery(delivery) => {
                record.delivery = Some(delivery.clone());
                format!("{task}: the delivery of {}", delivery.result.short())
            }
            Found::Work(state) => {
                record.work_state.clone_from(state);
                format!("{task}: compared with its project")
            }
        }
    }
}

/// A visit whose fetch has succeeded.
struct Fetched<'a> {
    control: &'a Repo,
    name: &'a Name,
    project: &'a Project,
    mirror: Mirror,
    /// `None` if the project has no forge. The error says why it cannot be called now.
    forge: Option<Result<ProjectPulls, DeliveryError>>,
    not_taken_at: &'a mut HashMap<Sha, Sha>,
    wait: Option<Duration>,
}

impl Visit {
    /// Changes whenever there is something new to do.
    pub fn stamp(&self) -> String {
        let mut parts = vec![format!("{:?} {}", self.environment, self.has_open_tasks)];
        for job in &self.deliveries {
            parts.push(format!(
                "{} {}",
                job.signed.commit.result, job.signed.approval.commit
            ));
        }
        parts.extend(self.work.iter().map(|job| job.file.work.to_string()));
        text::digest(parts)
    }

    pub fn perform(mut self) -> VisitResult {
        let mut result = VisitResult {
            project: self.project.clone(),
            fetch_error: None,
            has_failure: false,
            wait: None,
            updates: Vec::new(),
            memory: std::mem::take(&mut self.memory),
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
        let mirror = match Mirror::fetch(&control, &self.project, project) {
            Ok(mirror) => mirror,
            Err(error) => {
                self.hold_deliveries(&self.describe(&error), result);
                return Err(error);
            }
        };
        let memory = &mut result.memory;
        let mut fetched = Fetched {
            control: &control,
            name: &self.project,
            project,
            mirror,
            forge: self.forge(project, std::mem::take(&mut memory.forge_cache)),
            not_taken_at: &mut memory.not_taken_at,
            wait: None,
        };
        for job in &self.deliveries {
            let mut delivery = job.current();
            let error = fetched.deliver(job, &mut delivery).err();
            result.has_failure |= error.is_some();
            let error = error.map(|error| self.describe(&error));
            result.updates.extend(job.update(delivery, error));
        }
        for job in &self.work {
            result.updates.extend(fetched.compare(job));
        }
        result.wait = fetched.wait;
        let mirror = fetched.mirror;
        if let Some(Ok(forge)) = fetched.forge {
            memory.forge_cache = forge.into_cache();
        }

        let content = Some((mirror.head, self.environment));
        if self.has_open_tasks && memory.has_content_of != content {
            self.fetch_content(&mirror)?;
            memory.has_content_of = content;
        }
        Ok(())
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

    fn forge(
        &self,
        project: &Project,
        cache: Cache,
    ) -> Option<Result<ProjectPulls, DeliveryError>> {
        let forge = project.forge.as_ref()?;
        let now = clock::now();
        if let Some(time) = self.forge_not_before
            && time > now
        {
            let mut error = DeliveryError::new("its forge has asked agentlab to wait");
            error.wait = now.duration_until(time).try_into().ok();
            return Some(Err(error));
        }
        let token = self.secrets.require(&forge.secret);
        let pulls = token.map(|token| ProjectPulls::new(forge, token, cache, &self.state_dir));
        Some(pulls.map_err(DeliveryError::from))
    }

    /// Gives the cause to each delivery that is yet to be pushed.
    fn hold_deliveries(&self, cause: &str, result: &mut VisitResult) {
        for job in &self.deliveries {
            let delivery = job.current();
            if !delivery.is_outdated && !is_pushed(&delivery) {
                result
                    .updates
                    .extend(job.update(delivery, Some(cause.into())));
            }
        }
    }

    fn describe(&self, error: &anyhow::Error) -> String {
        self.secrets.mask(&self.config).apply(&one_line(error))
    }
}

fn is_pushed(delivery: &Delivery) -> bool {
    let pushed = delivery.pushed.as_ref();
    pushed.is_some_and(|pushed| pushed.commit == delivery.result)
}

impl DeliveryJob {
    /// The record for the commit that is now signed.
    fn current(&self) -> Delivery {
        let result = self.signed.commit.result;
        match &self.recorded {
            Some(recorded) if recorded.result == result => recorded.clone(),
            earlier => Delivery {
                result,
                is_outdated: false,
                error: None,
                pushed: earlier.as_ref().and_then(|earlier| earlier.pushed.clone()),
            },
        }
    }

    /// `None` if the ledger says so already.
    fn update(&self, mut delivery: Delivery, error: Option<String>) -> Option<Update> {
        match (&delivery.error, error) {
            (Some(known), Some(new)) if is_same_error(known, &new) => {}
            (_, Some(new)) => {
                warn!("{}: {new}; it is tried again", self.id);
                delivery.error = Some(new);
            }
            (_, None) => delivery.error = None,
        }
        if self.recorded.as_ref() == Some(&delivery) {
            return None;
        }
        Some(Update {
            task: self.id.clone(),
            generation: self.signed.file.generation,
            finding: Found::Delivery(delivery),
        })
    }
}

impl Fetched<'_> {
    /// Takes a delivery as far as it can go now. What was done before an error stays in `delivery`.
    fn deliver(&mut self, job: &DeliveryJob, delivery: &mut Delivery) -> Result<()> {
        let is_pushed_before = is_pushed(delivery);
        if let Some(pushed) = &mut delivery.pushed {
            match self.follow(job, pushed) {
                // Work that is with the client needs nobody just because the forge is down.
                Err(error) if is_pushed_before && pushed.pull_request.is_some() => {
                    tracing::debug!("{}: {}", job.id, one_line(&error));
                }
                result => result?,
            }
        }
        if !is_pushed_before {
            self.push(job, delivery)?;
        }
        if is_pushed(delivery)
            && let Some(pushed) = &mut delivery.pushed
            && pushed.outcome == PushOutcome::Open
            && pushed.pull_request.is_none()
            && self.forge.is_some()
        {
            let signed = &job.signed;
            let opened =
                self.call_forge(async |forge| forge.open(&signed.file, &signed.commit).await)?;
            info!("{} is at {}", job.id, text::line(&opened.url));
            pushed.pull_request = Some(opened);
        }
        Ok(())
    }

    fn push(&mut self, job: &DeliveryJob, delivery: &mut Delivery) -> Result<()> {
        let signed = &job.signed;
        let earlier = delivery.pushed.as_ref();
        let mut readiness = deliver::readiness(&self.mirror, signed, earlier)?;
        if readiness == Readiness::Ready {
            let pushed = deliver::push(self.control, &self.mirror, &job.id, signed);
            let fetched = Mirror::fetch(self.control, self.name, self.project);
            if let Ok(mirror) = fetched {
                self.mirror = mirror;
            }
            readiness = match pushed {
                Ok(outcome) => Readiness::Has(outcome),
                // The remote may have moved meanwhile, or taken the push and lost the reply.
                Err(error) => match deliver::readiness(&self.mirror, signed, earlier)? {
                    Readiness::Ready => return Err(error),
                    other => other,
                },
            };
        }
        let Readiness::Has(outcome) = readiness else {
            delivery.is_outdated = true;
            return Ok(());
        };
        let commit = &signed.commit;
        info!("{}: {} has {}", job.id, self.name, commit.result.short());
        let mut pull_request = None;
        if !commit.is_new_branch && !commit.is_merge() {
            pull_request = earlier.and_then(|earlier| earlier.pull_request.clone());
        }
        delivery.is_outdated = false;
        delivery.pushed = Some(Pushed {
            commit: commit.result,
            branch: commit.branch.to_string(),
            outcome,
            at: clock::now(),
            pull_request,
        });
        Ok(())
    }

    /// Finds out what the client has done with a commit that was pushed.
    fn follow(&mut self, job: &DeliveryJob, pushed: &mut Pushed) -> Result<()> {
        if pushed.outcome == PushOutcome::Merged {
            return Ok(());
        }
        let outcome = if self.is_taken(pushed.commit)? {
            PushOutcome::Merged
        } else if let Some(pull_request) = &pushed.pull_request
            && self.forge.is_some()
        {
            let number = pull_request.number;
            let task = job.task.as_deref();
            match self.call_forge(async |forge| forge.follow(number, task).await)? {
                PullState::Open => PushOutcome::Open,
                PullState::Closed => PushOutcome::Closed,
                // It was merged just before the commit was added to its branch.
                PullState::Merged { head: Some(head) }
                    if head != pushed.commit && self.mirror.contains(pushed.commit, head)? =>
                {
                    PushOutcome::Closed
                }
                PullState::Merged { .. } => PushOutcome::Merged,
            }
        } else if self.mirror.tip(&pushed.branch).is_some() {
            PushOutcome::Open
        } else {
            PushOutcome::Closed
        };
        if outcome != pushed.outcome {
            pushed.outcome = outcome;
            pushed.at = clock::now();
        }
        Ok(())
    }

    fn is_taken(&mut self, commit: Sha) -> Result<bool> {
        let head = self.mirror.head;
        let since = self.not_taken_at.remove(&commit).unwrap_or(commit);
        let is_taken = since != head && self.mirror.has_taken(commit, since)?;
        if !is_taken {
            self.not_taken_at.insert(commit, head);
        }
        Ok(is_taken)
    }

    fn call_forge<T>(
        &mut self,
        call: impl AsyncFnOnce(&mut ProjectPulls) -> Result<T, DeliveryError>,
    ) -> Result<T> {
        let error = match &mut self.forge {
            Some(Ok(forge)) => match Handle::current().block_on(call(forge)) {
                Ok(value) => return Ok(value),
                Err(error) => error,
            },
            Some(Err(error)) => {
                self.wait = self.wait.max(error.wait);
                bail!("{}", error.cause);
            }
            None => bail!("the project has no `forge`"),
        };
        self.wait = self.wait.max(error.wait);
        bail!("{}", error.cause)
    }

    /// Work that cannot be read here is left as it is recorded, and `review` says why.
    fn compare(&self, job: &WorkJob) -> Option<Update> {
        let state = self.state_of(job).ok()?;
        let is_clean = state.conflicts.is_empty() && !state.is_base_gone;
        let state = (!is_clean).then_some(state);
        if state == job.recorded {
            return None;
        }
        Some(Update {
            task: job.id.clone(),
            generation: job.file.generation,
            finding: Found::Work(state),
        })
    }

    fn state_of(&self, job: &WorkJob) -> Result<WorkState> {
        let mirror = &self.mirror;
        mirror.require_work(self.control, &job.id, job.file.work)?;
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
}
