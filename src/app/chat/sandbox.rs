//! Runs accepted blocks in a chat's own workspace. It is as hardened as an agent's, and has no
//! broker at the other end of its pipe.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Chat;
use super::output::Output;
use crate::base::clock;
use crate::model::names::Name;
use crate::protocol::USER_HOME;
use crate::protocol::message::{Block, Channel, Exit, Launch, Shortage};
use crate::runtime::{Engine, Guest, Role, Workspace};
use crate::store::StateDir;
use crate::store::log::Kind;

const BLOCK_PATH: &str = "/tmp/agentlab-block";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(120);
const IDLE_AFTER: Duration = Duration::from_hours(1);

impl Chat {
    /// Runs the accepted blocks in order, up to the first that fails. Returns whether none did.
    pub(super) async fn run_accepted(
        &self,
        output: &Output,
        stop: &CancellationToken,
    ) -> Result<bool> {
        let Some(opened) = stop.run_until_cancelled(self.open_sandbox(output)).await else {
            bail!("it was stopped before it began");
        };
        let guest = opened?;
        for (block, number) in self.accepted.iter().zip(1..) {
            if let Some(failure) = self.run_block(&guest, block, output, stop).await? {
                output.write(Kind::Error, &format!("block {number} {failure}"));
                return Ok(false);
            }
            output.write(Kind::Note, &format!("block {number} succeeded"));
        }
        Ok(true)
    }

    /// Returns how the block failed, or `None` if it succeeded.
    async fn run_block(
        &self,
        guest: &Guest,
        block: &Block,
        output: &Output,
        stop: &CancellationToken,
    ) -> Result<Option<String>> {
        let mut argv = block.language.interpreter().to_vec();
        argv.push(BLOCK_PATH);
        let launch = launch_script(&argv, BLOCK_PATH, &block.code);

        let write_line = |line: &str| output.write(Kind::Output, line);
        let mut stdout = output.lines();
        let mut stderr = output.lines();
        let on_output = |channel, chunk: &[u8]| match channel {
            Channel::Stdout => stdout.push(chunk, write_line),
            Channel::Stderr => stderr.push(chunk, write_line),
        };
        let limit = self.approved.config.chat.timeout;
        let mut timed_out = false;
        let time_to_stop = async {
            timed_out = timeout(limit.0, stop.cancelled()).await.is_err();
        };
        let (exit, shortage) = guest.spawn(launch, on_output, time_to_stop).await?;
        stdout.finish(write_line);
        stderr.finish(write_line);

        if timed_out {
            return Ok(Some(format!(
                "was stopped after {limit}, its `chat.timeout`"
            )));
        }
        if stop.is_cancelled() {
            return Ok(Some("was stopped by the operator".into()));
        }
        Ok(describe_failure(exit, shortage))
    }

    async fn open_sandbox(&self, output: &Output) -> Result<Guest> {
        let workspace = self.workspace().await?;
        let on_progress = |line: &str| output.write(Kind::Thought, line);
        workspace.ensure(&self.workspace_spec, &on_progress).await?;
        let (guest, _) = timeout(CONNECT_TIMEOUT, workspace.connect(false)).await??;
        self.update_repo_copy(&workspace, &guest, output).await?;
        Ok(guest)
    }

    pub(super) async fn remove_sandbox(&self) -> Result<()> {
        self.workspace().await?.remove().await
    }

    async fn workspace(&self) -> Result<Workspace> {
        let engine = Engine::connect(&self.state_dir.repo_id).await?;
        Ok(sandbox_of(&engine, &self.session))
    }
}

/// Removes the containers of sessions that nobody is using, and returns their names. Their files
/// stay, for the next block that is accepted.
pub async fn close_idle_sandboxes(
    engine: &Engine,
    state_dir: &StateDir,
    is_dry_run: bool,
) -> Result<Vec<String>> {
    let containers = engine.runtime.containers(Role::Workspace).await?;
    let sessions = state_dir.create_database()?.chats()?;
    let mut closed = Vec::new();
    for (session, last_used_at) in sessions {
        let sandbox = sandbox_of(engine, &session);
        let exists = containers
            .iter()
            .any(|container| container.name == sandbox.name);
        if !exists || clock::now() < last_used_at + IDLE_AFTER {
            continue;
        }
        let Ok(_lock) = state_dir.lock_chat(&session) else {
            continue;
        };
        if !is_dry_run {
            sandbox.close().await?;
        }
        closed.push(sandbox.name);
    }
    Ok(closed)
}

fn sandbox_of(engine: &Engine, session: &Name) -> Workspace {
    // No agent's name has a dot, so the sweep does not take it for a removed agent's.
    Workspace::new(engine, &format!("chat.{session}"), 0)
}

/// Describes a process that runs `argv` after `script` has been written to `path`.
pub(super) fn launch_script(argv: &[&str], path: &str, script: &str) -> Launch {
    Launch {
        argv: argv.iter().map(ToString::to_string).collect(),
        env: [("HOME".into(), USER_HOME.into())].into(),
        files: [(path.into(), (&script.to_owned()).into())].into(),
        ..Launch::default()
    }
}

fn describe_failure(exit: Exit, shortage: Option<Shortage>) -> Option<String> {
    Some(match (exit, shortage) {
        (Exit::Code(0), _) => return None,
        (_, Some(Shortage::Memory)) => "ran out of memory".into(),
        (_, Some(Shortage::Pids)) => "ran out of processes".into(),
        (_, Some(Shortage::Disk | Shortage::FreeSpace)) => {
            "ran out of disk (`workspace.disk`)".into()
        }
        (Exit::Code(code), None) => format!("failed with exit code {code}"),
        (Exit::Signal(signal), None) => format!("was killed by signal {signal}"),
    })
}
