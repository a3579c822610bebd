//! The host's end of the pipe to a workspace's guest.
//!
//! The pipe stays open between runs, so that a run does not wait for an exec.

use std::collections::BTreeMap;
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::Duplex;
use crate::base::{fail_points, text};
use crate::model::names::RepoPath;
use crate::protocol::frame;
use crate::protocol::message::{
    Channel, Checkout, Collected, Event, Exit, Launch, Reply, Request, SettledFolder, Shortage,
};
use crate::protocol::mux::{self, Incoming, Opener, Stream};
use crate::protocol::supply::{Stock, Supply};

/// The time for what involves no files: a greeting, or the exit of a process that was stopped.
const QUICK_TIMEOUT: Duration = Duration::from_secs(15);
/// The time for checking out, packing or clearing a large repo.
const FILE_WORK_TIMEOUT: Duration = Duration::from_secs(20 * 60);

const MAX_OUTPUT_BYTES: u64 = 1 << 30;
const MAX_OUTPUT_FILES: usize = 1000;
/// In Base64, and with an agent's skills, a session must fit in one request.
const MAX_SESSION_BYTES: u64 = 24 << 20;
const MAX_ERROR_CHARS: usize = 300;
const UPLOAD_CHUNK_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Guest(Opener);

/// The pipe broke, or the guest stopped answering. Any other error is the guest's own report.
#[derive(Debug)]
pub struct Lost;

impl std::fmt::Display for Lost {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("the workspace stopped answering")
    }
}

impl Guest {
    /// Also returns the connections that processes in the workspace make to the relay.
    pub(super) async fn connect(pipe: Duplex) -> Result<(Self, Incoming)> {
        let (opener, incoming) = mux::start(pipe.reader, pipe.writer, mux::Mode::Client);
        let guest = Self(opener);
        // Any answer shows that the guest is running.
        guest.inventory().await?;
        Ok((guest, incoming))
    }

    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    /// The commits that the guest says it has, oldest first. A lie only makes its checkout fail.
    pub async fn inventory(&self) -> Result<Vec<String>> {
        self.call(&Request::Inventory, QUICK_TIMEOUT).await
    }

    /// The tags, submodules and LFS content that the guest says it has.
    pub async fn stock(&self) -> Result<Stock> {
        self.call(&Request::Stock, FILE_WORK_TIMEOUT).await
    }

    /// What a later guest needs in order to trust the files that this one has stored.
    pub async fn memory(&self) -> Result<String> {
        self.call(&Request::Memory, QUICK_TIMEOUT).await
    }

    pub async fn recall(&self, memory: String) -> Result<()> {
        self.call(&Request::Recall(memory), FILE_WORK_TIMEOUT).await
    }

    /// Has the guest store something for the checkouts to come.
    pub async fn supply(&self, supply: Supply, bytes: impl AsyncRead + Unpin) -> Result<()> {
        self.upload(&Request::Supply(supply), bytes).await
    }

    /// Offers a pack of what the guest lacks of a commit's history, which it may decline.
    pub async fn offer_history(&self, commit: String, pack: impl AsyncRead + Unpin) -> Result<()> {
        self.upload(&Request::History { commit }, pack).await
    }

    /// Checks out a branch, given a pack of what the guest lacks for it.
    ///
    /// Returns the folder to which the guest moved work that it found in the clone.
    pub async fn check_out(
        &self,
        checkout: Checkout,
        pack: impl AsyncRead + Unpin,
    ) -> Result<Option<String>> {
        self.upload(&Request::Prepare(checkout), pack).await
    }

    /// Runs a process until it or `stop` ends. Its step says which other processes end with it.
    ///
    /// Also returns any limit of the container that it hit.
    pub async fn spawn(
        &self,
        launch: Launch,
        output: impl FnMut(Channel, &[u8]),
        stop: impl Future<Output = ()>,
    ) -> Result<(Exit, Option<Shortage>)> {
        let no_input = futures_util::stream::empty();
        self.converse(launch, no_input, output, stop).await
    }

    /// As [`Self::spawn`], for a process whose standard input is kept open and is given `input`.
    pub async fn converse(
        &self,
        launch: Launch,
        input: impl futures_util::Stream<Item = Vec<u8>> + Unpin,
        output: impl FnMut(Channel, &[u8]),
        stop: impl Future<Output = ()>,
    ) -> Result<(Exit, Option<Shortage>)> {
        let stream = self.send(&Request::Spawn(launch)).await?;
        let (events, mut control) = tokio::io::split(stream);
        let mut process = pin!(follow_process(events, output));
        tokio::select! {
            ended = send_input_during(&mut process, input, &mut control) => return ended,
            () = stop => {}
        }
        let stop_ignored = async {
            let deadline = tokio::time::Instant::now() + QUICK_TIMEOUT;
            // Closing this half tells the guest to stop the process.
            let _ = tokio::time::timeout_at(deadline, control.shutdown()).await;
            tokio::time::sleep_until(deadline).await;
        };
        tokio::select! {
            ended = process => ended,
            () = stop_ignored => Err(anyhow!(Lost)),
        }
    }

    /// Writes the run's work to the file `pack`, as far as one byte past `max_bytes`.
    ///
    /// Returns `None` if the clone is not this run's.
    pub async fn collect(
        &self,
        run: &str,
        message: &str,
        flatten: bool,
        pack: &Path,
        max_bytes: u64,
    ) -> Result<Option<Collected>> {
        let request = Request::Collect {
            run: run.into(),
            message: message.into(),
            flatten,
        };
        within(FILE_WORK_TIMEOUT, async {
            let mut stream = self.send(&request).await?;
            let collected = receive_reply(&mut stream).await?;
            let mut file = tokio::fs::File::create(pack).await?;
            tokio::io::copy(&mut stream.take(max_bytes + 1), &mut file).await?;
            Ok(collected)
        })
        .await
    }

    /// Copies the run's output, as plain files, to a folder that only the host writes.
    ///
    /// Returns the files' paths in that folder.
    pub async fn output(&self, folder: &Path) -> Result<Vec<RepoPath>> {
        within(FILE_WORK_TIMEOUT, async {
            let mut stream = self.send(&Request::Output).await?;
            receive_output(&mut stream, folder).await
        })
        .await
    }

    /// The files of a CLI's folder of sessions, by their paths in it.
    pub async fn session(&self, folder: String) -> Result<BTreeMap<RepoPath, Vec<u8>>> {
        within(FILE_WORK_TIMEOUT, async {
            let mut stream = self.send(&Request::Session { folder }).await?;
            let mut files = BTreeMap::new();
            let mut total_bytes = 0_u64;
            while let Some((name, size)) =
                frame::receive::<Option<(String, u64)>>(&mut stream).await?
            {
                total_bytes = total_bytes.saturating_add(size);
                ensure!(
                    total_bytes <= MAX_SESSION_BYTES && files.len() < MAX_OUTPUT_FILES,
                    "it is over {MAX_OUTPUT_FILES} files or {} MiB",
                    MAX_SESSION_BYTES >> 20
                );
                let mut bytes = vec![0; size as usize];
                stream.read_exact(&mut bytes).await?;
                files.insert(name.parse().map_err(anyhow::Error::msg)?, bytes);
            }
            Ok(files)
        })
        .await
    }

    /// Trims what outlasts runs to `workspace.disk`. Returns the kept folders that lost files.
    ///
    /// Of the kept folders, only the `settled` ones may lose files.
    pub async fn make_room(&self, settled: Vec<SettledFolder>) -> Result<Vec<String>> {
        let request = Request::MakeRoom { settled };
        self.call(&request, FILE_WORK_TIMEOUT).await
    }

    /// Clears the workspace.
    ///
    /// Returns the folder to which the clone was moved with `keep`, or its ignored files without.
    pub async fn finish(&self, keep: bool) -> Result<Option<String>> {
        let _effect = fail_points::around("wipe");
        let request = Request::Finish { keep };
        self.call(&request, FILE_WORK_TIMEOUT).await
    }

    /// Makes a request that is answered with one reply and nothing else.
    async fn call<T: DeserializeOwned>(&self, request: &Request, limit: Duration) -> Result<T> {
        within(limit, async {
            let mut stream = self.send(request).await?;
            receive_reply(&mut stream).await
        })
        .await
    }

    /// Makes a request that bytes follow, and that is answered with one reply.
    async fn upload<T: DeserializeOwned>(
        &self,
        request: &Request,
        bytes: impl AsyncRead + Unpin,
    ) -> Result<T> {
        within(FILE_WORK_TIMEOUT, async {
            let (mut from_guest, mut to_guest) = tokio::io::split(self.send(request).await?);
            let mut bytes = tokio::io::BufReader::with_capacity(UPLOAD_CHUNK_BYTES, bytes);
            let send_all = async {
                // If the bytes are cut short, the guest's reply says so.
                let _ = tokio::io::copy_buf(&mut bytes, &mut to_guest).await;
                let _ = to_guest.shutdown().await;
                std::future::pending().await
            };
            // A guest that declines or gives up replies at once, and never reads the rest.
            tokio::select! {
                reply = receive_reply(&mut from_guest) => reply,
                never = send_all => never,
            }
        })
        .await
    }

    async fn send(&self, request: &Request) -> Result<Stream> {
        let mut stream = self.0.open().await.context(Lost)?;
        frame::send_request(&mut stream, request)
            .await
            .context(Lost)?;
        Ok(stream)
    }
}

/// No output is read while input waits to be sent, so answers to a guest that does not read them
/// cannot pile up.
async fn send_input_during<T>(
    mut process: impl Future<Output = T> + Unpin,
    mut input: impl futures_util::Stream<Item = Vec<u8>> + Unpin,
    control: &mut (impl AsyncWrite + Unpin),
) -> T {
    loop {
        let bytes = tokio::select! {
            biased;
            Some(bytes) = input.next() => bytes,
            ended = &mut process => return ended,
        };
        for piece in bytes.chunks(frame::MAX_FRAME) {
            // This fails once the process has ended, and its events say how it did.
            let _ = frame::send_bytes(control, piece).await;
        }
    }
}

async fn follow_process(
    mut events: impl AsyncRead + Unpin,
    mut output: impl FnMut(Channel, &[u8]),
) -> Result<(Exit, Option<Shortage>)> {
    let mut shortage = None;
    loop {
        match frame::receive(&mut events).await.context(Lost)? {
            Event::Output(channel) => {
                let bytes = frame::receive_bytes(&mut events).await.context(Lost)?;
                output(channel, &bytes);
                // A flood of output must not starve whatever else this task is waiting for.
                tokio::task::coop::consume_budget().await;
            }
            Event::Starved(limit) => shortage = Some(limit),
            Event::Ended(reply) => return Ok((into_result(reply)?, shortage)),
        }
    }
}

async fn receive_output(stream: &mut Stream, folder: &Path) -> Result<Vec<RepoPath>> {
    let mut paths = Vec::new();
    let mut total_bytes = 0_u64;
    loop {
        let next: Option<(String, u64)> = frame::receive(stream)
            .await
            .context("a file cannot be read")?;
        let Some((name, size)) = next else {
            return Ok(paths);
        };
        total_bytes = total_bytes.saturating_add(size);
        ensure!(
            total_bytes <= MAX_OUTPUT_BYTES && paths.len() < MAX_OUTPUT_FILES,
            "it is over {MAX_OUTPUT_FILES} files or {} MiB",
            MAX_OUTPUT_BYTES >> 20
        );
        let path = safe_output_path(&name)?;
        tokio::fs::create_dir_all(folder.join(path.parent())).await?;
        let mut file = tokio::fs::File::create(folder.join(&*path)).await?;
        let copied = tokio::io::copy(&mut (&mut *stream).take(size), &mut file).await?;
        ensure!(copied == size, "a file was cut short");
        // The workspace's copy is about to be wiped.
        file.sync_all().await?;
        paths.push(path);
    }
}

/// Renames `.git` and `HEAD`, by which git recognises a repo. It would obey that repo's settings
/// if a person ran any git command in the folder.
fn safe_output_path(name: &str) -> Result<RepoPath> {
    let mut parts = Vec::new();
    for part in name.split('/') {
        parts.push(match part.to_lowercase().as_str() {
            ".git" | "head" => format!("_{}", part.trim_start_matches('.')),
            _ => text::line(part),
        });
    }
    let path = parts.join("/").parse();
    path.map_err(|_| anyhow!("a path leads out of it"))
}

async fn receive_reply<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin)) -> Result<T> {
    into_result(frame::receive(stream).await.context(Lost)?)
}

fn into_result<T>(reply: Reply<T>) -> Result<T> {
    reply.map_err(|cause| anyhow!("{}", text::short(&cause, MAX_ERROR_CHARS)))
}

async fn within<T>(limit: Duration, exchange: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(limit, exchange).await.context(Lost)?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_upload_ends_when_the_guest_replies_without_reading_it() {
        let (host_end, guest_end) = tokio::io::duplex(UPLOAD_CHUNK_BYTES);
        let (reader, writer) = tokio::io::split(host_end);
        let (opener, _connections) = mux::start(reader, writer, mux::Mode::Client);
        let (reader, writer) = tokio::io::split(guest_end);
        let (_opener, mut requests) = mux::start(reader, writer, mux::Mode::Server);
        let decline = async {
            let mut stream = requests.recv().await.unwrap();
            frame::receive_request(&mut stream).await.unwrap();
            let reply: Reply<()> = Err("no room".into());
            frame::send(&mut stream, &reply).await.unwrap();
            stream.shutdown().await.unwrap();
        };

        let guest = Guest(opener);
        let endless_pack = tokio::io::repeat(0);
        let offer = timeout(QUICK_TIMEOUT, guest.offer_history("a".into(), endless_pack));
        let (offered, ()) = tokio::join!(offer, decline);

        assert_eq!(offered.unwrap().unwrap_err().to_string(), "no room");
    }
}
