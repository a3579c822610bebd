//! Runs what an approval names, at most once. It takes only an [`Approved`], and alone reads target secrets.
//!
//! The journal is written after the container is made and before it starts. So after a crash there are
//! three cases: no entry, and nothing ran; an entry and a container, whose verdict says what happened, or
//! that nothing began; an entry and no container, which is `unknown` and waits for a person.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;

use crate::base::clock;
use crate::base::problem::{one_line, refuse};
use crate::gate::Approved;
use crate::git::{Repo, UnfetchedPaths};
use crate::model::config::{Target, User};
use crate::model::progress::{Progress, Stage, execution_id};
use crate::protocol::message::Job;
use crate::protocol::verdict::{Failure, Rollback, Verdict};
use crate::runtime::{Engine, Engines, ImageSpec, JobState, OneShot};
use crate::store::StateDir;
use crate::store::log::{Kind, Lines, Log};
use crate::store::secrets::Secrets;

#[derive(Clone)]
pub struct Production {
    engines: Engines,
    home: StateDir,
    repo: PathBuf,
    secrets: Secrets,
    /// The containers that this process has made or followed, which are no leftovers.
    in_hand: Arc<Mutex<HashSet<String>>>,
}

/// What the ledger has on how an execution ended.
pub enum RecordedEnd {
    Is(Progress),
    Absent,
    /// It has no end here, and the remote's may be newer.
    OutOfReach,
}

impl Production {
    pub fn new(engines: Engines, home: StateDir, repo: PathBuf, secrets: Secrets) -> Self {
        Self {
            engines,
            home,
            repo,
            secrets,
            in_hand: Arc::default(),
        }
    }

    /// Does all that can be done without running anything. An error leaves the execution pending.
    pub async fn prepare(&self, approval: &Approved, line: &str) -> Result<Prepared> {
        let (work, target, recipe) = {
            let repo = Repo::open(&self.repo)?;
            let entry = approval
                .entries(&repo)?
                .iter()
                .find(|entry| entry.line == line)
                .context("the approval does not name it")?;
            let work = entry.work.clone().map_err(|cause| anyhow!(cause))?;
            if let Some(gap) =
                UnfetchedPaths::default().refusal(&repo, approval.tree, &approval.config)?
            {
                refuse!("{gap}", "give that approval `--skip {line} --rerun {line}`");
            }
            let target = &approval.config.targets[&work.target];
            (
                work,
                target,
                ImageSpec::of(&repo, approval, target.image.as_deref())?,
            )
        };
        let secrets = read_secrets(target, &self.secrets)?;
        let (engine, container) = self.container(approval, line).await?;
        if target.machine().is_some() {
            self.sweep(&engine).await?;
        }
        if let Some(network) = target
            .network
            .as_ref()
            .filter(|network| !network.contains(':'))
            && !engine.has_network(network).await?
        {
            refuse!(
                "the engine has no network `{network}`",
                "create it with `docker network create`, or approve another with `--skip` and then `--rerun`"
            );
        }

        let user = target.user.unwrap_or_else(daemon_user);
        let report = |progress: &str| tracing::info!("{line}: {progress}");
        let image = engine
            .ensure_image(&self.repo, &recipe, user, &report)
            .await?;
        if container.fate().await? == JobState::Running {
            let name = &container.name;
            refuse!(
                "{name} is already running it, and this journal did not start that",
                "let it end, then skip it with `agentlab approve --trunk --skip {line}`"
            );
        }
        if let Err(error) = container
            .create(&self.repo, approval, target, image, user)
            .await
        {
            let _ = container.remove().await;
            return Err(error.context("the target's container cannot be made"));
        }

        let mut env = recipe.env;
        env.extend(
            target
                .env
                .iter()
                .map(|(name, value)| (name.to_string(), value.clone())),
        );
        env.extend([
            ("AGENTLAB_APPROVAL".into(), approval.commit.to_string()),
            ("AGENTLAB_TARGET".into(), work.target.to_string()),
        ]);
        Ok(Prepared {
            container,
            job: Job {
                env,
                secrets,
                steps: work.steps,
                rollback: work.rollback,
                timeout: target.timeout.0,
            },
        })
    }

    /// Runs it to its end. The caller has written its beginning in the journal.
    pub async fn run(
        &self,
        approval: &Approved,
        line: &str,
        Prepared { container, job }: Prepared,
    ) -> Result<()> {
        let started = container.start(&job).await;
        // Whatever the start reported, only the container knows whether anything ran.
        if self.adopt(approval, line, RecordedEnd::Absent).await? == Stage::Pending {
            let cause = started
                .err()
                .unwrap_or_else(|| anyhow!("it ended before its job arrived"));
            return Err(cause.context("the target's container did not start"));
        }
        Ok(())
    }

    /// Follows an execution that the journal says is running, and writes down how it ended.
    ///
    /// The ledger's record stands in if the container is gone, as it is when the journal comes from a backup.
    pub async fn adopt(
        &self,
        approval: &Approved,
        line: &str,
        ledger: RecordedEnd,
    ) -> Result<Stage> {
        let (_, container) = self.container(approval, line).await?;
        let path = self.home.execution_log(approval.commit, line);
        let mut fate = container.fate().await?;
        if matches!(fate, JobState::Running | JobState::Exited(_)) {
            // The engine replays from the first line.
            let _ = std::fs::remove_file(&path);
            let log = Log::append_to(&path, self.secrets.mask(&approval.config))?;
            fate = follow(&container, &log).await?;
        }
        let end = match fate {
            JobState::NeverStarted => Progress::new(Stage::Pending, None),
            JobState::Exited(code) => conclude(container.verdict().await?, code),
            JobState::Gone | JobState::Running => match ledger {
                RecordedEnd::Is(end) => end,
                RecordedEnd::Absent => ended(
                    Stage::Unknown,
                    "its container is gone, so it may have run in part, in full or not at all",
                ),
                RecordedEnd::OutOfReach => refuse!(
                    "its container is gone, and only the remote's ledger can say how it ended",
                    "see whether `git fetch` works"
                ),
            },
        };
        if end.state == Stage::Pending {
            let _ = std::fs::remove_file(&path);
        } else {
            Log::append_to(&path, self.secrets.mask(&approval.config))?.note(
                end.reason.as_ref().map_or("succeeded".into(), |reason| {
                    format!("{}: {reason}", end.state)
                }),
            );
        }
        // The journal first: once it has the end, a container that is left over is merely removed or replaced.
        self.home
            .create_database()?
            .end_execution(approval.commit, line, &end)?;
        if let Err(error) = container.remove().await {
            tracing::warn!("{} is left over: {}", container.name, one_line(&error));
        }
        Ok(end.state)
    }

    /// On the engine that the approval gives its target.
    async fn container(&self, approval: &Approved, line: &str) -> Result<(Engine, OneShot)> {
        let entries = approval.entries(&Repo::open(&self.repo)?)?;
        let target = entries
            .iter()
            .find(|entry| entry.line == line)
            .and_then(|entry| approval.config.targets.get(entry.target()?));
        let engine = self
            .engines
            .connect(target.and_then(Target::machine).as_ref())
            .await?;
        let container = OneShot::new(&engine, &execution_id(approval.commit, line));
        self.in_hand.lock().insert(container.name.clone());
        Ok((engine, container))
    }

    /// Removes what a crash left of executions that are not in progress.
    pub async fn sweep(&self, engine: &Engine) -> Result<()> {
        let (containers, volumes) = (
            engine.containers(OneShot::ROLE).await?,
            engine.volumes(OneShot::ROLE).await?,
        );
        let journal = self.home.create_database()?.executions()?;
        let running = journal
            .iter()
            .filter(|(_, progress)| progress.state == Stage::Running);
        let mut spared: Vec<String> = running
            .map(|((approval, line), _)| OneShot::new(engine, &execution_id(*approval, line)).name)
            .collect();
        spared.extend(self.in_hand.lock().iter().cloned());
        for (name, is_running) in containers {
            if is_running {
                spared.push(name);
            } else if !spared.contains(&name) {
                engine.remove_container(&name).await?;
            }
        }
        for volume in volumes.iter().filter(|volume| !spared.contains(volume)) {
            engine.remove_volume(volume).await?;
        }
        Ok(())
    }
}

/// A container that holds the approved files and has not been started.
pub struct Prepared {
    container: OneShot,
    job: Job,
}

impl Prepared {
    pub async fn discard(self) -> Result<()> {
        self.container.remove().await
    }
}

/// Fails if one of a target's secrets is not set.
pub fn check_secrets(target: &Target, secrets: &Secrets) -> Result<()> {
    read_secrets(target, secrets).map(drop)
}

fn read_secrets(target: &Target, secrets: &Secrets) -> Result<BTreeMap<String, String>> {
    target
        .secrets
        .iter()
        .map(|name| Ok((name.to_string(), secrets.require(name)?.expose().into())))
        .collect()
}

/// So that a plan can write to a mounted folder exactly if the operator can.
fn daemon_user() -> User {
    User {
        uid: rustix::process::getuid().as_raw(),
        gid: rustix::process::getgid().as_raw(),
    }
}

/// Copies a container's output to the log until the container has ended.
async fn follow(container: &OneShot, log: &Log) -> Result<JobState> {
    let mut lines = Lines::redacted(&log.mask);
    let keep = |line: &str| log.write(Kind::Output, line);
    let followed = container.follow(|chunk| lines.push(chunk, keep)).await;
    lines.finish(keep);
    match container.fate().await? {
        JobState::Running => Err(followed
            .err()
            .unwrap_or_else(|| anyhow!("the engine stopped sending its output"))),
        fate => Ok(fate),
    }
}

/// How an execution ended, given what its guest recorded and the container's exit code.
fn conclude(verdict: Option<Verdict>, container_code: i64) -> Progress {
    let succeeded = Progress {
        exit_code: Some(0),
        ended_at: Some(clock::now()),
        ..Progress::new(Stage::Succeeded, None)
    };
    match verdict {
        Some(Verdict::NotBegun) => Progress::new(Stage::Pending, None),
        Some(Verdict::MissingProgram(program)) => {
            let reason = format!(
                "the target's image has no {}, so nothing ran",
                crate::base::text::short(&program, 20)
            );
            Progress {
                exit_code: Some(container_code),
                ..ended(Stage::Failed, &reason)
            }
        }
        Some(Verdict::Succeeded) => succeeded,
        Some(Verdict::Failed { cause, rollback }) => {
            let step = match cause {
                Failure::ExitCode(code) => format!("exit code {code}"),
                Failure::TimedOut => "it ran out of time".into(),
            };
            let reason = match rollback {
                Rollback::Absent => step,
                Rollback::Succeeded => format!("{step}, and rolled back"),
                Rollback::Failed => format!("{step}, and the rollback failed too"),
            };
            Progress {
                exit_code: Some(cause.exit_code().into()),
                ..ended(Stage::Failed, &reason)
            }
        }
        // The guest exits with 0 only after the last step, even if a full disk kept it from recording that.
        Some(Verdict::Begun) | None if container_code == 0 => succeeded,
        Some(Verdict::Begun) | None => {
            let reason = format!(
                "its container ended part-way (exit code {container_code}), so its steps or its rollback may have run in part"
            );
            Progress {
                exit_code: Some(container_code),
                ..ended(Stage::Unknown, &reason)
            }
        }
    }
}

fn ended(state: Stage, reason: &str) -> Progress {
    Progress {
        ended_at: Some(clock::now()),
        ..Progress::new(state, Some(reason.into()))
    }
}
