//! A person's shell in a workspace, on their terminal.

use std::io::{self, IsTerminal, Read};

use anyhow::{Result, bail};
use bollard::container::{AttachContainerResults, LogOutput};
use bollard::exec::{CreateExecOptions, ResizeExecOptions, StartExecResults};
use futures_util::TryStreamExt;
use rustix::termios::{self, OptionalActions, Termios};
use tokio::io::AsyncWriteExt;
use tokio::signal::unix::{SignalKind, signal};

use super::Workspace;

/// Who a person is in a workspace.
#[derive(Clone, Copy, PartialEq)]
pub enum Visitor {
    Agent,
    /// A user who can read the clone and change nothing in it.
    Onlooker,
}

impl Workspace {
    /// Returns the command's exit code.
    pub async fn attach(&self, command: &[impl ToString], visitor: Visitor) -> Result<i64> {
        let mut env: Vec<String> = std::env::var("TERM")
            .iter()
            .map(|term| format!("TERM={term}"))
            .collect();
        if visitor == Visitor::Onlooker {
            // Git takes this setting from nowhere but a file of the user's own or the environment.
            env.extend(
                [
                    "GIT_CONFIG_COUNT=1",
                    "GIT_CONFIG_KEY_0=safe.directory",
                    "GIT_CONFIG_VALUE_0=*",
                    "HOME=/",
                ]
                .map(String::from),
            );
        }
        let options = CreateExecOptions {
            cmd: Some(command.iter().map(ToString::to_string).collect()),
            env: Some(env),
            user: (visitor == Visitor::Onlooker).then(|| "65534:65534".into()),
            tty: Some(has_terminal()),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..Default::default()
        };
        let docker = &self.engine.docker;
        let exec = docker.create_exec(&self.name, options).await?.id;
        let StartExecResults::Attached { output, input } = docker.start_exec(&exec, None).await?
        else {
            bail!("the engine did not attach to {}", self.name);
        };
        let resize = async |height, width| {
            drop(
                docker
                    .resize_exec(&exec, ResizeExecOptions { height, width })
                    .await,
            )
        };
        converse(AttachContainerResults { output, input }, resize).await?;
        Ok(docker.inspect_exec(&exec).await?.exit_code.unwrap_or(1))
    }
}

pub(super) fn has_terminal() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal()
}

/// Joins this process's own streams to a container's, until its output ends.
pub(super) async fn converse(
    AttachContainerResults {
        mut output,
        mut input,
    }: AttachContainerResults,
    resize: impl AsyncFn(u16, u16),
) -> Result<()> {
    let _raw = has_terminal().then(RawMode::enter).transpose()?;
    let show = async {
        let (mut stdout, mut stderr) = (tokio::io::stdout(), tokio::io::stderr());
        while let Some(chunk) = output.try_next().await? {
            match chunk {
                LogOutput::StdErr { message } => {
                    stderr.write_all(&message).await.and(stderr.flush().await)?
                }
                other => stdout
                    .write_all(&other.into_bytes())
                    .await
                    .and(stdout.flush().await)?,
            }
        }
        anyhow::Ok(())
    };
    let type_in = async {
        let mut keys = read_stdin();
        while let Some(chunk) = keys.recv().await {
            input.write_all(&chunk).await.and(input.flush().await)?;
        }
        input.shutdown().await
    };
    let resize = async {
        let mut resized = signal(SignalKind::window_change())?;
        while let Ok(size) = termios::tcgetwinsize(io::stdout()) {
            resize(size.ws_row, size.ws_col).await;
            resized.recv().await;
        }
        io::Result::Ok(())
    };
    tokio::select! {
            shown = show => shown,
        (_, never) = async { (tokio::join!(type_in, resize), std::future::pending().await) } => never,
    }
}

/// On a thread of its own: a read of the terminal cannot be cancelled, and must not delay the exit.
fn read_stdin() -> tokio::sync::mpsc::Receiver<Vec<u8>> {
    let (sender, receiver) = tokio::sync::mpsc::channel(1);
    std::thread::spawn(move || {
        let mut chunk = [0; 16 << 10];
        while let Ok(length @ 1..) = io::stdin().read(&mut chunk) {
            if sender.blocking_send(chunk[..length].to_vec()).is_err() {
                break;
            }
        }
    });
    receiver
}

/// Puts the terminal back when dropped.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> Result<Self> {
        let before = termios::tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}
