//! Commands in a pod's running container.

use anyhow::{Context, Result, bail};
use futures_util::{SinkExt, StreamExt, TryStreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::api::{AttachParams, AttachedProcess, TerminalSize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio_util::io::{ReaderStream, StreamReader};

use super::Cluster;
use super::errors::Explain;
use super::names::{MAIN, object_name};
use crate::protocol::GUEST;
use crate::runtime::terminal::{self, Printed, WindowSize};
use crate::runtime::{Archive, Duplex};

const BUFFER_BYTES: usize = 64 << 10;
/// How much is kept of each stream that a short command prints.
const MAX_OUTPUT_BYTES: u64 = 16 << 20;

const NO_STREAM: &str = "the command lacks a stream that was asked for";

pub(super) struct PodContainer<'a> {
    cluster: &'a Cluster,
    pod: String,
    container: String,
}

pub(super) struct Ended {
    pub code: i64,
    pub stdout: String,
    pub stderr: String,
}

/// Kubernetes gives a command no folder or variables of its own, so the guest does.
pub(super) fn in_folder<'a>(folder: &'a str, env: &[&'a str], argv: &[&'a str]) -> Vec<&'a str> {
    [&[GUEST, "pod", "start", folder], env, &["--"], argv].concat()
}

impl Cluster {
    pub(super) fn main_container(&self, pod: &str) -> PodContainer<'_> {
        self.container(pod, MAIN)
    }

    pub(super) fn container(&self, pod: &str, container: &str) -> PodContainer<'_> {
        PodContainer {
            cluster: self,
            pod: object_name(pod),
            container: container.into(),
        }
    }
}

impl PodContainer<'_> {
    pub async fn open(&self, argv: &[&str]) -> Result<Duplex> {
        let mut process = self.start(argv, streams().stdin(true)).await?;
        let writer = process.stdin().context(NO_STREAM)?;
        let stdout = process.stdout().context(NO_STREAM)?;
        // Dropping the process closes the connection, so the reader keeps it.
        let chunks = ReaderStream::with_capacity(stdout, BUFFER_BYTES).inspect(move |_| {
            let _connection = &process;
        });
        Ok(Duplex {
            reader: Box::new(StreamReader::new(chunks)),
            writer: Box::new(writer),
        })
    }

    pub async fn run(&self, argv: &[&str]) -> Result<Ended> {
        let process = self.start(argv, streams().stderr(true)).await?;
        self.finish(process).await
    }

    /// Fails unless the command exits with 0.
    pub async fn feed(&self, argv: &[&str], mut input: impl AsyncRead + Unpin) -> Result<()> {
        let mut process = self.start(argv, streams().stderr(true).stdin(true)).await?;
        let mut stdin = process.stdin().context(NO_STREAM)?;
        // A write to a command that has ended waits for ever, so only its end decides.
        let sending = async {
            tokio::io::copy(&mut input, &mut stdin).await?;
            stdin.shutdown().await?;
            std::future::pending().await
        };
        let ended = tokio::select! {
            ended = self.finish(process) => ended?,
            failed = sending => return failed,
        };
        if ended.code != 0 {
            bail!("{}", ended.stderr.trim());
        }
        Ok(())
    }

    /// `guest` is where this container has the guest.
    pub async fn unpack(&self, guest: &str, folder: &str, files: Archive) -> Result<()> {
        let file = tokio::fs::File::from_std(files.into_file()?);
        self.feed(&[guest, "pod", "unpack", folder], file).await
    }

    /// Runs a command on this process's own streams. Returns its exit code.
    pub async fn on_terminal(&self, argv: &[&str]) -> Result<i64> {
        let has_terminal = terminal::is_present();
        let options = streams()
            .stdin(true)
            .tty(has_terminal)
            .stderr(!has_terminal);
        let mut process = self.start(argv, options).await?;
        let status = process.take_status().context(NO_STREAM)?;
        let stdin = process.stdin().context(NO_STREAM)?;
        let stdout = ReaderStream::new(process.stdout().context(NO_STREAM)?);
        let stderr = stream::iter(process.stderr()).flat_map(ReaderStream::new);
        let output = stream::select(stdout.map_ok(Printed::Out), stderr.map_ok(Printed::Error));

        let sizes = process.terminal_size();
        let resize = |size: WindowSize| {
            let sizes = sizes.clone();
            async move {
                let size = TerminalSize {
                    height: size.rows,
                    width: size.columns,
                };
                if let Some(mut sizes) = sizes {
                    // This fails if the command has ended, and then the size is of no use.
                    let _ = sizes.send(size).await;
                }
            }
        };
        terminal::connect(stdin, output.err_into(), resize).await?;
        self.exit_code(status.await)
    }

    async fn start(&self, argv: &[&str], options: AttachParams) -> Result<AttachedProcess> {
        let options = options.container(&self.container);
        let started = self.cluster.pods.exec(&self.pod, argv.to_vec(), &options);
        started.await.explained(self.cluster)
    }

    async fn finish(&self, mut process: AttachedProcess) -> Result<Ended> {
        let status = process.take_status().context(NO_STREAM)?;
        let stdout = read_text(process.stdout().context(NO_STREAM)?);
        let stderr = read_text(process.stderr().context(NO_STREAM)?);
        let (stdout, stderr) = tokio::try_join!(stdout, stderr)?;
        Ok(Ended {
            code: self.exit_code(status.await)?,
            stdout,
            stderr,
        })
    }

    fn exit_code(&self, status: Option<Status>) -> Result<i64> {
        let pod = &self.pod;
        let status = status.with_context(|| format!("the connection to {pod} was lost"))?;
        if status.status.as_deref() == Some("Success") {
            return Ok(0);
        }
        let causes = status.details.and_then(|details| details.causes);
        for cause in causes.unwrap_or_default() {
            if cause.reason.as_deref() == Some("ExitCode") {
                return Ok(cause.message.unwrap_or_default().parse()?);
            }
        }
        let cause = status.message.unwrap_or_default();
        bail!("a command cannot start in {pod}: {cause}")
    }
}

fn streams() -> AttachParams {
    AttachParams::default()
        .stderr(false)
        .max_stdin_buf_size(BUFFER_BYTES)
        .max_stdout_buf_size(BUFFER_BYTES)
}

async fn read_text(mut stream: impl AsyncRead + Unpin) -> Result<String> {
    let mut bytes = Vec::new();
    let mut start = (&mut stream).take(MAX_OUTPUT_BYTES);
    start.read_to_end(&mut bytes).await?;
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
