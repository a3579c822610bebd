//! A person's shell in a workspace, on their terminal.

use std::io::{self, IsTerminal, Read};

use anyhow::{Result, bail};
use bollard::container::LogOutput;
use bollard::exec::{CreateExecOptions, ResizeExecOptions, StartExecResults};
use futures_util::TryStreamExt;
use rustix::termios::{self, OptionalActions, Termios};
use tokio::io::AsyncWriteExt;
use tokio::signal::unix::{SignalKind, signal};

use super::Workspace;

impl Workspace {
    /// Runs `command`, or a shell if it is empty, and returns its exit code.
    pub async fn attach(&self, command: &[String]) -> Result<i64> {
        let has_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
        let shell = ["sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"].map(String::from);
        let options = CreateExecOptions {
            cmd: Some(if command.is_empty() { shell.into() } else { command.into() }),
            env: std::env::var("TERM").ok().map(|term| vec![format!("TERM={term}")]),
            tty: Some(has_terminal),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..Default::default()
        };
        let docker = &self.engine.docker;
        let exec = docker.create_exec(&self.name, options).await?.id;
        let StartExecResults::Attached { mut output, mut input } = docker.start_exec(&exec, None).await?
        else {
            bail!("the engine did not attach to {}", self.name);
        };
        let _raw = has_terminal.then(RawMode::enter).transpose()?;

        let show = async {
            let (mut stdout, mut stderr) = (tokio::io::stdout(), tokio::io::stderr());
            while let Some(chunk) = output.try_next().await? {
                match chunk {
                    LogOutput::StdErr { message } => {
                        stderr.write_all(&message).await.and(stderr.flush().await)?
                    }
                    other => stdout.write_all(&other.into_bytes()).await.and(stdout.flush().await)?,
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
                let _ = docker
                    .resize_exec(&exec, ResizeExecOptions { height: size.ws_row, width: size.ws_col })
                    .await;
                resized.recv().await;
            }
            io::Result::Ok(())
        };
        tokio::select! {
            shown = show => shown?,
            _ = async { (tokio::join!(type_in, resize), std::future::pending::<()>().await) } => {}
        }
        Ok(docker.inspect_exec(&exec).await?.exit_code.unwrap_or(1))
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
