//! Runs what an approval names, at most once. It takes only an [`Approved`], and alone reads target secrets.
//!
//! The journal is written after the container is made and before it starts. So after a crash there are
//! three cases: no entry, and nothing ran; an entry and a container, which says what happened; an entry
//! and no container, which is `unknown` and waits for a person.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;

use crate::clock;
use crate::documents::config::{Target, User};
use crate::gate::Approved;
use crate::pipe::EXIT_TIMED_OUT;
use crate::pipe::message::Job;
use crate::problem::{one_line, refuse};
use crate::repo::{Gaps, Repo};
use crate::sandbox::{Engine, Engines, Fate, OneShot, Recipe};
use crate::store::log::{Kind, Lines, Log};
use crate::store::secrets::Secrets;
use crate::store::{Home, Progress, Stage, execution_id};

#[derive(Clone)]
pub struct Production {
    engines: Engines,
    home: Home,
    repo: PathBuf,
    secrets: Secrets,
    /// The containers that this process has made or followed, which are no leftovers.
    in_hand: Arc<Mutex<HashSet<String>>>,
}

impl Production {
    pub fn new(engines: Engines, home: Home, repo: PathBuf, secrets: Secrets) -> Self {
        Self { engines, home, repo, secrets, in_hand: Arc::default() }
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
            if let Some(gap) = Gaps::default().refusal(&repo, approval.tree, &approval.config)? {
                refuse!("{gap}", "give that approval `--skip {line} --rerun {line}`");
            }
            let target = &approval.config.targets[&work.target];
            (work, target, Recipe::of(&repo, approval, target.image.as_deref())?)
        };
        let secrets = read_secrets(target, &self.secrets)?;
        let (engine, container) = self.container(approval, line).await?;
        if target.machine().is_some() {
            self.sweep(&engine).await?;
        }
        if let Some(network) = target.network.as_ref().filter(|network| !network.contains(':'))
            && !engine.has_network(network).await?
        {
            refuse!(
                "the engine has no network `{network}`",
                "create it with `docker network create`, or approve another with `--skip` and then `--rerun`"
            );
        }

        let user = target.user.unwrap_or_else(daemon_user);
        let report = |progress: &str| tracing::info!("{line}: {progress}");
        let image = engine.ensure_image(&self.repo, &recipe, user, &report).await?;
        if container.fate().await? == Fate::Running {
            let name = &container.name;
            refuse!(
                "{name} is already running it, and this journal did not start that",
                "let it end, then skip it with `agentlab approve --trunk --skip {line}`"
            );
        }
        if let Err(error) = container.create(&self.repo, approval, target, image, user).await {
            let _ = container.remove().await;
            return Err(error.context("the target's container cannot be made"));
        }

        let mut env = recipe.env;
        env.extend(target.env.iter().map(|(name, value)| (name.to_string(), value.clone())));
        env.extend([
            ("AGENTLAB_APPROVAL".into(), approval.commit.to_string()),
            ("AGENTLAB_TARGET".into(), work.target.to_string()),
        ]);
        Ok(Prepared {
            container,
            job: Job { env, secrets, steps: work.steps, rollback: work.rollback, timeout: target.timeout.0 },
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
        if self.adopt(approval, line).await? == Fate::NeverStarted {
            started.context("the target's container did not start")?;
        }
        Ok(())
    }

    /// Follows an execution that the journal says is running, and writes down how it ended.
    pub async fn adopt(&self, approval: &Approved, line: &str) -> Result<Fate> {
        let (_, container) = self.container(approval, line).await?;
        let mut fate = container.fate().await?;
        if fate == Fate::NeverStarted {
            // The journal first: once it says pending, a leftover container is merely replaced.
            self.home.create_database()?.end_execution(
                approval.commit,
                line,
                &Progress::new(Stage::Pending, None),
            )?;
            container.remove().await?;
            return Ok(fate);
        }

        let path = self.home.execution_log(approval.commit, line);
        let mut last_line = String::new();
        if fate != Fate::Gone {
            // The engine replays from the first line.
            let _ = std::fs::remove_file(&path);
            let (log, mut lines) =
                (Log::append_to(&path, self.secrets.mask(&approval.config))?, Lines::default());
            let mut keep = |line: &str| {
                log.write(Kind::Output, line);
                line.clone_into(&mut last_line);
            };
            let followed = container.follow(|chunk| lines.push(chunk, &mut keep)).await;
            lines.finish(keep);
            fate = container.fate().await?;
            if fate == Fate::Running {
                return Err(followed
                    .err()
                    .unwrap_or_else(|| anyhow!("the engine stopped sending its output")));
            }
        }

        let end = Progress { ended_at: Some(clock::now()), ..conclude(fate, &last_line) };
        Log::append_to(&path, self.secrets.mask(&approval.config))?.note(
            end.reason.as_ref().map_or("succeeded".into(), |reason| format!("{}: {reason}", end.state)),
        );
        self.home.create_database()?.end_execution(approval.commit, line, &end)?;
        if let Err(error) = container.remove().await {
            tracing::warn!("{} is left over: {}", container.name, one_line(&error));
        }
        Ok(fate)
    }

    /// On the engine that the approval gives its target.
    async fn container(&self, approval: &Approved, line: &str) -> Result<(Engine, OneShot)> {
        let entries = approval.entries(&Repo::open(&self.repo)?)?;
        let target = entries
            .iter()
            .find(|entry| entry.line == line)
            .and_then(|entry| approval.config.targets.get(entry.target()?));
        let engine = self.engines.connect(target.and_then(Target::machine).as_ref()).await?;
        let container = OneShot::new(&engine, &execution_id(approval.commit, line));
        self.in_hand.lock().insert(container.name.clone());
        Ok((engine, container))
    }

    /// Removes what a crash left of executions that are not in progress.
    pub async fn sweep(&self, engine: &Engine) -> Result<()> {
        let (containers, volumes) =
            (engine.containers(OneShot::ROLE).await?, engine.volumes(OneShot::ROLE).await?);
        let journal = self.home.create_database()?.executions()?;
        let running = journal.iter().filter(|(_, progress)| progress.state == Stage::Running);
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
    target.secrets.iter().map(|name| Ok((name.to_string(), secrets.require(name)?.expose().into()))).collect()
}

/// So that a plan can write to a mounted folder exactly if the operator can.
fn daemon_user() -> User {
    User { uid: rustix::process::getuid().as_raw(), gid: rustix::process::getgid().as_raw() }
}

fn conclude(fate: Fate, last_line: &str) -> Progress {
    let Fate::Exited(code) = fate else {
        return Progress::new(
            Stage::Unknown,
            Some("its container is gone, so it may have run in part, in full or not at all".into()),
        );
    };
    // The guest's last line is its own unless the container was killed from outside.
    let verdict = last_line.rsplit_once("== ").map(|(_, verdict)| verdict).filter(|verdict| {
        verdict.contains("rolled back") || verdict.contains("failed") || verdict.contains("out of time")
    });
    let cause = if code == i64::from(EXIT_TIMED_OUT) {
        "it ran out of time".into()
    } else {
        format!("exit code {code}")
    };
    let (state, reason) = match (code, last_line.strip_prefix("agentlab-guest: "), verdict) {
        (0, ..) => (Stage::Succeeded, None),
        (_, Some(refusal), _) => (Stage::Failed, Some(crate::text::short(refusal, 200))),
        (.., Some(verdict @ ("rolled back" | "the rollback failed too"))) => {
            (Stage::Failed, Some(format!("{cause}, and {verdict}")))
        }
        (.., Some(_)) => (Stage::Failed, Some(cause)),
        (129.., ..) => {
            (Stage::Unknown, Some(format!("its container was killed part-way ({cause}), with no rollback")))
        }
        _ => (Stage::Failed, Some(cause)),
    };
    Progress { exit_code: Some(code), ..Progress::new(state, reason) }
}
