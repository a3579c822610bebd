//! The host's end of the pipe. It stays open between runs, so a run does not wait for an exec.

use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bollard::container::LogOutput;
use bollard::exec::{CreateExecOptions, StartExecResults};
use futures_util::TryStreamExt;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::Workspace;
use crate::base::text;
use crate::git::{MAX_PACK, Repo};
use crate::model::names::{RepoPath, Sha};
use crate::protocol::message::{
    Channel, Checkout, Collected, Event, Exit, Launch, Reply, Request, SettledFolder, Shortage,
};
use crate::protocol::mux::{self, Incoming, Opener, Stream};
use crate::protocol::{GUEST, frame};

/// For what involves no files: a greeting, or a process that was told to stop.
const PROMPTLY: Duration = Duration::from_secs(15);
/// For checking out, packing or clearing a large repo.
const EVENTUALLY: Duration = Duration::from_secs(20 * 60);

const MAX_OUTPUT: u64 = 1 << 30;
const MAX_OUTPUT_FILES: usize = 1000;

pub struct Guest(Opener);

/// The pipe broke, or the guest stopped answering. Any other error is the guest's own report.
#[derive(Debug)]
pub struct Lost;

impl Guest {
    /// Also returns the connections that processes in the workspace make to the relay.
    pub(super) async fn connect(workspace: &Workspace) -> Result<(Self, Incoming)> {
        let options = CreateExecOptions {
            cmd: Some(vec![GUEST, "serve"]),
            working_dir: Some("/"),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            ..Default::default()
        };
        let docker = &workspace.engine.docker;
        let exec = docker.create_exec(&workspace.name, options).await?.id;
        let StartExecResults::Attached { output, input } = docker.start_exec(&exec, None).await?
        else {
            bail!("the engine did not attach to {}", workspace.name);
        };
        let output = tokio_util::io::StreamReader::new(
            output
                .map_ok(LogOutput::into_bytes)
                .map_err(io::Error::other),
        );
        let (opener, incoming) = mux::start(output, input, mux::Mode::Client);
        let guest = Self(opener);
        guest
            .inventory()
            .await
            .with_context(|| format!("the guest in {} does not answer", workspace.name))?;
        Ok((guest, incoming))
    }

    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    /// Commits that the guest says it has. If it lies, it only starves itself.
    async fn inventory(&self) -> Result<Vec<Sha>> {
        let commits: Vec<String> = within(PROMPTLY, async {
            reply(&mut self.ask(&Request::Inventory).await?).await
        })
        .await?;
        Ok(commits
            .iter()
            .rev()
            .take(200)
            .filter_map(|commit| commit.parse().ok())
            .collect())
    }

    /// Returns where the guest put work that it found in the clone.
    pub async fn check_out(&self, repo: &Path, checkout: Checkout) -> Result<Option<String>> {
        let known = self.inventory().await?;
        let wanted = [&checkout.trunk, &checkout.start]
            .map(|commit| commit.parse().map_err(anyhow::Error::msg));
        let wanted = wanted.into_iter().collect::<Result<Vec<Sha>>>()?;
        let kept = if wanted.iter().all(|commit| known.contains(commit)) {
            self.prepare(checkout, tokio::io::empty()).await
        } else {
            let mut packer = Repo::open(repo)?.pack(&wanted, &known)?;
            let pack = packer.stdout.take().context("git has no stdout")?;
            let kept = self
                .prepare(checkout, tokio::process::ChildStdout::from_std(pack)?)
                .await;
            tokio::task::spawn_blocking(move || packer.wait());
            kept
        };
        kept.context("the clone could not be prepared")
    }

    async fn prepare(
        &self,
        checkout: Checkout,
        mut pack: impl AsyncRead + Unpin,
    ) -> Result<Option<String>> {
        within(EVENTUALLY, async {
            let mut stream = self.ask(&Request::Prepare(checkout)).await?;
            // A guest that gives up stops reading, and its reply says why.
            let _ = tokio::io::copy(&mut pack, &mut stream).await;
            let _ = stream.shutdown().await;
            reply(&mut stream).await
        })
        .await
    }

    /// Runs a process until it ends or `stop` does. Nothing that it started is alive when this returns.
    ///
    /// Also returns any limit of the container that it hit.
    pub async fn spawn(
        &self,
        launch: Launch,
        mut output: impl FnMut(Channel, &[u8]),
        stop: impl Future<Output = ()>,
    ) -> Result<(Exit, Option<Shortage>)> {
        let (mut events, mut control) = tokio::io::split(self.ask(&Request::Spawn(launch)).await?);
        let follow = async {
            let mut shortage = None;
            loop {
                match frame::receive(&mut events).await.context(Lost)? {
                    Event::Output(channel) => output(
                        channel,
                        &frame::receive_bytes(&mut events).await.context(Lost)?,
                    ),
                    Event::Starved(of) => shortage = Some(of),
                    Event::Ended(exit) => {
                        return exit
                            .map(|exit| (exit, shortage))
                            .map_err(|cause| anyhow!("{}", text::short(&cause, 300)));
                    }
                }
            }
        };
        let insist = async {
            stop.await;
            let _ = timeout(PROMPTLY, async {
                (control.shutdown().await, std::future::pending::<()>().await)
            })
            .await;
        };
        tokio::select! {
            exit = follow => exit,
            () = insist => Err(anyhow!(Lost)),
        }
    }

    /// Writes the run's work to `pack`, as far as one byte past the limit. `None`: the clone is not this run's.
    pub async fn collect(
        &self,
        run: &str,
        message: &str,
        flatten: bool,
        pack: &Path,
    ) -> Result<Option<Collected>> {
        within(EVENTUALLY, async {
            let mut stream = self
                .ask(&Request::Collect {
                    run: run.into(),
                    message: message.into(),
                    flatten,
                })
                .await?;
            let collected = reply(&mut stream).await?;
            tokio::io::copy(
                &mut stream.take(MAX_PACK + 1),
                &mut tokio::fs::File::create(pack).await?,
            )
            .await?;
            Ok(collected)
        })
        .await
    }

    /// Copies the run's output folder, as plain files, to a folder that only the host writes. Returns their paths.
    pub async fn output(&self, to: &Path) -> Result<Vec<RepoPath>> {
        within(EVENTUALLY, async {
            let (mut stream, mut paths, mut total) =
                (self.ask(&Request::Output).await?, Vec::new(), 0_u64);
            while let Some((path, size)) = frame::receive::<Option<(String, u64)>>(&mut stream)
                .await
                .context("a file cannot be read")?
            {
                total = total.saturating_add(size);
                ensure!(
                    total <= MAX_OUTPUT && paths.len() < MAX_OUTPUT_FILES,
                    "it is over {MAX_OUTPUT_FILES} files or {} MiB",
                    MAX_OUTPUT >> 20
                );
                // Git would obey the settings of what it takes for a repo if a person so much as looked around there.
                let parts = path.split('/').map(|part| match &*part.to_lowercase() {
                    ".git" | "head" => format!("_{}", part.trim_start_matches('.')),
                    _ => text::line(part),
                });
                let path: RepoPath = parts
                    .collect::<Vec<_>>()
                    .join("/")
                    .parse()
                    .map_err(|_| anyhow!("a path leads out of it"))?;
                tokio::fs::create_dir_all(to.join(path.parent())).await?;
                let mut file = tokio::fs::File::create(to.join(&*path)).await?;
                ensure!(
                    tokio::io::copy(&mut (&mut stream).take(size), &mut file).await? == size,
                    "a file was cut short"
                );
                // The workspace's copy is about to be wiped.
                file.sync_all().await?;
                paths.push(path);
            }
            Ok(paths)
        })
        .await
    }

    /// Trims what outlasts runs to `workspace.disk`. Returns the kept files that were removed.
    ///
    /// Of the kept folders, only the `settled` ones may lose files.
    pub async fn make_room(&self, settled: Vec<SettledFolder>) -> Result<Vec<String>> {
        within(EVENTUALLY, async {
            reply(&mut self.ask(&Request::MakeRoom { settled }).await?).await
        })
        .await
    }

    /// Clears the workspace. Returns where the clone went with `keep`, or its ignored files without.
    pub async fn finish(&self, keep: bool) -> Result<Option<String>> {
        let _effect = crate::base::fail_points::around("wipe");
        within(EVENTUALLY, async {
            reply(&mut self.ask(&Request::Finish { keep }).await?).await
        })
        .await
    }

    async fn ask(&self, request: &Request) -> Result<Stream> {
        let mut stream = self.0.open().await.context(Lost)?;
        frame::send(&mut stream, request).await.context(Lost)?;
        Ok(stream)
    }
}

async fn reply<T: DeserializeOwned>(stream: &mut Stream) -> Result<T> {
    frame::receive::<Reply<T>>(stream)
        .await
        .context(Lost)?
        .map_err(|cause| anyhow!("{}", text::short(&cause, 300)))
}

async fn within<T>(limit: Duration, exchange: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(limit, exchange).await.context(Lost)?
}

impl std::fmt::Display for Lost {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("the workspace stopped answering")
    }
}
