//! Runs what an approval names, at most once.
//!
//! It takes only an [`Approved`], and it alone reads the secrets of targets.
//!
//! The journal is written after the container is made and before it starts. So after a crash
//! there are three cases:
//!
//! - There is no entry, and nothing ran.
//! - There is an entry and a container, whose verdict says what happened, or that nothing began.
//! - There is an entry and no container. The execution is `unknown`, and waits for a person.

mod job;
mod outcome;
mod probe;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use parking_lot::Mutex;

use self::job::ApprovedJob;
use crate::base::clock;
use crate::base::problem::{one_line, refuse};
use crate::gate::Approved;
use crate::git::Repo;
use crate::model::config::{Target, User};
use crate::model::progress::{Progress, Stage, execution_id};
use crate::protocol::message::Job;
use crate::runtime::{BindMount, Engine, Engines, JobContainer, JobSpec, JobState, Role};
use crate::store::log::{Kind, Lines, Log};
use crate::store::secrets::Secrets;
use crate::store::{Database, StateDir};

pub use self::job::check_secrets;
pub use self::probe::{Probe, ProbeKind};

#[derive(Clone)]
pub struct Production {
    engines: Engines,
    state_dir: StateDir,
    repo: PathBuf,
    secrets: Secrets,
    /// The containers that this process has made or followed. A sweep must not remove them.
    own_containers: Arc<Mutex<HashSet<String>>>,
}

/// What the ledger has on how an execution ended.
pub enum RecordedEnd {
    Is(Progress),
    Absent,
    /// The local ledger has no end, and the remote's, which may be newer, cannot be fetched.
    OutOfReach,
}

/// A container that holds the approved files and has not been started.
pub struct Prepared {
    container: JobContainer,
    job: Job,
}

impl Production {
    pub fn new(engines: Engines, state_dir: StateDir, repo: PathBuf, secrets: Secrets) -> Self {
        Self {
            engines,
            state_dir,
            repo,
            secrets,
            own_containers: Arc::default(),
        }
    }

    /// Does all that can be done without running anything. An error leaves the execution pending.
    pub async fn prepare(
        &self,
        approval: &Arc<Approved>,
        line: &str,
        earlier: Option<Arc<Approved>>,
    ) -> Result<Prepared> {
        let secrets = self.secrets.clone();
        let reading = self.read(approval, line, move |repo, approval, line| {
            ApprovedJob::read(repo, approval, line, earlier.as_deref(), &secrets)
        });
        let approved = reading.await?;
        let engine = self
            .engines
            .connect(approved.target.machine().as_ref())
            .await?;
        let container = self.own_container(&engine, approval, line);
        if container.state().await? == JobState::Running {
            let name = &container.name;
            refuse!(
                "{name} is already running it, and this journal did not start that",
                "let it end, then skip it with `agentlab approve --trunk --skip {line}`"
            );
        }
        self.create(&engine, container, approved, line).await
    }

    /// `label` begins its lines in the daemon's log.
    async fn create(
        &self,
        engine: &Engine,
        container: JobContainer,
        approved: ApprovedJob,
        label: &str,
    ) -> Result<Prepared> {
        let ApprovedJob {
            target,
            image,
            limits,
            job,
            files,
            other_files,
        } = approved;
        // This machine's own engine was swept when the daemon started.
        if target.machine().is_some() {
            self.sweep(engine).await?;
        }
        require_network(engine, &target).await?;

        let user = match target.user {
            Some(user) => user,
            None => daemon_user(engine).await?,
        };
        let log_progress = |progress: &str| tracing::info!("{label}: {progress}");
        let image = engine.images.ensure(&image, user, &log_progress).await?;
        let spec = JobSpec {
            image,
            user,
            limits,
            mounts: mounts_of(&target),
            network: target.network.clone(),
            files,
            other_files,
        };
        if let Err(error) = container.create(spec).await {
            // If this fails too, the next attempt or sweep removes what is left.
            let _ = container.remove().await;
            return Err(error.context("the target's container cannot be made"));
        }
        Ok(Prepared { container, job })
    }

    /// Runs it to its end. The caller has written its beginning in the journal.
    pub async fn run(
        &self,
        approval: &Arc<Approved>,
        line: &str,
        prepared: Prepared,
    ) -> Result<()> {
        let started = prepared.container.start(&prepared.job).await;
        // Whatever the start reported, only the container knows whether anything ran.
        let stage = self.adopt(approval, line, RecordedEnd::Absent).await?;
        if stage != Stage::Pending {
            return Ok(());
        }
        self.remove_container(approval, line).await;
        let cause = match started {
            Ok(()) => anyhow!("it ended before its job arrived"),
            Err(error) => error,
        };
        Err(cause.context("the target's container did not start"))
    }

    /// Follows an execution that the journal says is running, and writes down how it ended. Its
    /// container stays until [`Self::remove_container`].
    ///
    /// The ledger's record stands in if the container is gone, as it is when the journal comes
    /// from a backup.
    pub async fn adopt(
        &self,
        approval: &Arc<Approved>,
        line: &str,
        recorded: RecordedEnd,
    ) -> Result<Stage> {
        let container = self.find_container(approval, line).await?;
        let log_path = self.state_dir.execution_log(approval.commit, line);

        let mut state = container.state().await?;
        if state == JobState::NeverStarted && !container.forbid_start().await? {
            state = container.state().await?;
        }
        if matches!(state, JobState::Running | JobState::Exited(_)) {
            // The engine replays the output from its first line.
            let _ = std::fs::remove_file(&log_path);
            let log = self.open_log(&log_path, approval)?;
            state = follow(&container, &log).await?;
        }
        let end = match state {
            JobState::NeverStarted => Progress::new(Stage::Pending, None),
            JobState::Exited(exit_code) => {
                outcome::of_exited_container(container.verdict().await?, exit_code)
            }
            JobState::Gone | JobState::Running => end_without_container(recorded)?,
        };

        if end.state == Stage::Pending {
            let _ = std::fs::remove_file(&log_path);
        } else {
            let summary = match &end.reason {
                Some(reason) => format!("{}: {reason}", end.state),
                None => "succeeded".into(),
            };
            self.open_log(&log_path, approval)?.note(summary);
        }
        let stage = end.state;
        let commit = approval.commit;
        let line = line.to_owned();
        self.state_dir
            .with_database(move |database| database.end_execution(commit, &line, &end))
            .await?;
        Ok(stage)
    }

    /// For an execution that the journal does not show as running. A container that cannot be removed
    /// is replaced by the next of its name, or swept by the next daemon.
    pub async fn remove_container(&self, approval: &Arc<Approved>, line: &str) {
        let removing = async { self.find_container(approval, line).await?.remove().await };
        if let Err(error) = removing.await {
            tracing::warn!("the container of {line} is left over: {}", one_line(&error));
        }
    }

    async fn find_container(&self, approval: &Arc<Approved>, line: &str) -> Result<JobContainer> {
        let machine = self.read(approval, line, job::machine_of).await?;
        let engine = self.engines.connect(machine.as_ref()).await?;
        Ok(self.own_container(&engine, approval, line))
    }

    /// Removes what a crash left of executions that are not in progress.
    pub async fn sweep(&self, engine: &Engine) -> Result<()> {
        // These are listed before the journal is read, so nothing that starts meanwhile is in them.
        let containers = engine.runtime.containers(Role::Job).await?;
        let volumes = engine.runtime.volumes(Role::Job).await?;

        let mut in_use = self.containers_in_use(engine).await?;
        for container in containers {
            if container.is_running {
                in_use.insert(container.name);
            } else if !in_use.contains(&container.name) {
                engine.runtime.remove_container(&container.name).await?;
            }
        }
        for volume in volumes {
            if !in_use.contains(&volume) {
                engine.runtime.remove_volume(&volume).await?;
            }
        }
        Ok(())
    }

    async fn containers_in_use(&self, engine: &Engine) -> Result<HashSet<String>> {
        let journal = self.state_dir.with_database(Database::executions).await?;
        let mut names = self.own_containers.lock().clone();
        for ((approval, line), progress) in &journal {
            if progress.state == Stage::Running {
                names.insert(JobContainer::new(engine, &execution_id(*approval, line)).name);
            }
        }
        Ok(names)
    }

    /// Reads what the approval says of a line, on a thread where git stalls no model stream.
    async fn read<T: Send + 'static>(
        &self,
        approval: &Arc<Approved>,
        line: &str,
        reader: impl FnOnce(&Repo, &Approved, &str) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let folder = self.repo.clone();
        let approval = approval.clone();
        let line = line.to_owned();
        tokio::task::spawn_blocking(move || reader(&Repo::open(&folder)?, &approval, &line)).await?
    }

    /// Names the execution's container, and protects it from this process's sweeps.
    fn own_container(&self, engine: &Engine, approval: &Approved, line: &str) -> JobContainer {
        let container = JobContainer::new(engine, &execution_id(approval.commit, line));
        self.own_containers.lock().insert(container.name.clone());
        container
    }

    fn open_log(&self, path: &Path, approval: &Approved) -> Result<Log> {
        Log::append_to(path, self.secrets.mask(&approval.config))
    }
}

async fn require_network(engine: &Engine, target: &Target) -> Result<()> {
    let Some(network) = &target.network else {
        return Ok(());
    };
    // A value such as `container:NAME` is a mode, which the engine does not list as a network.
    if !network.contains(':') && !engine.runtime.has_network(network).await? {
        refuse!(
            "the engine has no network `{network}`",
            "create it with `docker network create`, or approve another with `--skip` and then \
             `--rerun`"
        );
    }
    Ok(())
}

fn mounts_of(target: &Target) -> Vec<BindMount> {
    let mounts = target.mounts.iter().map(|mount| BindMount {
        source: mount.host.clone(),
        target: mount.container.clone(),
        read_only: mount.read_only,
    });
    mounts.collect()
}

/// As this user, a plan can write to a mounted folder exactly if the operator can.
async fn daemon_user(engine: &Engine) -> Result<User> {
    if engine.runtime.is_rootless().await? {
        // In its containers, root stands for the account that runs the engine.
        return Ok(User { uid: 0, gid: 0 });
    }
    Ok(User {
        uid: rustix::process::getuid().as_raw(),
        gid: rustix::process::getgid().as_raw(),
    })
}

/// Copies a container's output to the log until the container has ended. Returns its state then.
async fn follow(container: &JobContainer, log: &Log) -> Result<JobState> {
    let mut lines = Lines::redacted(&log.mask);
    let mut last_printed_at = clock::now();
    let write_chunk = |printed_at, chunk: &[u8]| {
        last_printed_at = printed_at;
        lines.push(chunk, |line| log.write_at(printed_at, Kind::Output, line));
    };
    let followed = container.follow(write_chunk).await;
    lines.finish(|line| log.write_at(last_printed_at, Kind::Output, line));

    let state = container.state().await?;
    if state != JobState::Running {
        return Ok(state);
    }
    followed?;
    Err(anyhow!("the engine stopped sending its output"))
}

fn end_without_container(recorded: RecordedEnd) -> Result<Progress> {
    match recorded {
        RecordedEnd::Is(end) => Ok(end),
        RecordedEnd::Absent => Ok(outcome::of_lost_container()),
        RecordedEnd::OutOfReach => refuse!(
            "its container is gone, and only the remote's ledger can say how it ended",
            "see whether `git fetch` works"
        ),
    }
}
