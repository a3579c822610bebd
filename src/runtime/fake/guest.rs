//! A fake workspace's end of the pipe.

use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::clone::FakeClone;
use super::script::Step;
use super::{Call, FakeRuntime, Process};
use crate::protocol::frame;
use crate::protocol::message::{Channel, Checkout, Collected, Event, Exit, Launch, Reply, Request};
use crate::protocol::mux::{self, Stream};
use crate::protocol::supply::Stock;
use crate::runtime::Duplex;

const PIPE_BUFFER_BYTES: usize = 1 << 20;
const SIGTERM: i32 = 15;

pub struct FakeGuest {
    pub runtime: FakeRuntime,
    pub workspace: String,
    pub clone: Arc<Mutex<FakeClone>>,
    /// Cancelling it ends the guest at once, and so closes its pipe.
    pub kill: CancellationToken,
}

impl FakeGuest {
    /// Serves requests in a task of its own, and returns the host's end of the pipe.
    pub fn start(self) -> Duplex {
        let (host_end, guest_end) = tokio::io::duplex(PIPE_BUFFER_BYTES);
        let (reader, writer) = tokio::io::split(guest_end);
        let (opener, mut requests) = mux::start(reader, writer, mux::Mode::Server);
        tokio::spawn(async move {
            let answer_all = async {
                while let Some(mut stream) = requests.recv().await {
                    // The host sees a request that broke off as a stream that ends early.
                    let _ = self.answer(&mut stream).await;
                    let _ = stream.shutdown().await;
                }
            };
            tokio::select! {
                () = answer_all => {}
                () = opener.closed() => {}
                () = self.kill.cancelled() => {}
            }
        });
        let (reader, writer) = tokio::io::split(host_end);
        Duplex {
            reader: Box::new(reader),
            writer: Box::new(writer),
        }
    }

    async fn answer(&self, stream: &mut Stream) -> Result<()> {
        let request = frame::receive_request(stream).await?;
        let clone = &mut *self.clone.lock().await;
        match request {
            Request::Inventory => reply(stream, Ok(clone.commits.clone())).await,
            Request::Stock => reply(stream, Ok(Stock::default())).await,
            Request::Memory => reply(stream, Ok(String::new())).await,
            Request::Recall(_) => reply(stream, Ok(())).await,
            Request::Supply(_) => {
                tokio::io::copy(stream, &mut tokio::io::sink()).await?;
                reply(stream, Ok(())).await
            }
            Request::History { commit } => {
                let mut pack = Vec::new();
                stream.read_to_end(&mut pack).await?;
                reply(stream, clone.store_history(commit, &pack).await).await
            }
            Request::Prepare(checkout) => {
                let kept = self.check_out(clone, checkout, stream).await;
                reply(stream, kept).await
            }
            Request::Spawn(launch) => {
                let exit = self.spawn(clone, launch, stream).await;
                Ok(frame::send(stream, &Event::Ended(to_reply(exit))).await?)
            }
            Request::Collect {
                run,
                message,
                flatten,
            } => {
                if let Err(error) = self.runtime.record(Call::Collect) {
                    return reply::<()>(stream, Err(error)).await;
                }
                match &clone.checkout {
                    Some(checkout) if checkout.run == run => {
                        let head = clone.collect(&checkout.start, &message, flatten).await?;
                        send_work(clone, checkout, head, stream).await
                    }
                    _ => reply(stream, Ok(None::<Collected>)).await,
                }
            }
            Request::Output => send_output(clone, stream).await,
            Request::Session { .. } => Ok(frame::send(stream, &None::<()>).await?),
            Request::MakeRoom { .. } => {
                let allowed = self.runtime.record(Call::MakeRoom);
                reply(stream, allowed.map(|()| Vec::<String>::new())).await
            }
            Request::Finish { keep } => {
                let allowed = self.runtime.record(Call::Finish);
                reply(stream, allowed.map(|()| clone.finish(keep))).await
            }
        }
    }

    async fn check_out(
        &self,
        clone: &mut FakeClone,
        checkout: Checkout,
        stream: &mut Stream,
    ) -> Result<Option<String>> {
        let mut pack = Vec::new();
        stream.read_to_end(&mut pack).await?;
        self.runtime.record(Call::CheckOut)?;
        clone.check_out(checkout, &pack).await
    }

    async fn spawn(
        &self,
        clone: &mut FakeClone,
        launch: Launch,
        stream: &mut Stream,
    ) -> Result<Exit> {
        self.runtime.record(Call::Spawn)?;
        let script = self.runtime.script_for(&Process {
            workspace: self.workspace.clone(),
            clone: clone.path(),
            checkout: clone.checkout.clone(),
            launch: Arc::new(launch),
        });
        for step in script.steps {
            match step {
                Step::Write { path, contents } => clone.write(&path, &contents)?,
                Step::WriteOutput { name, contents } => {
                    clone.output.insert(name, contents);
                }
                Step::Remove { path } => std::fs::remove_file(clone.path().join(path))?,
                Step::Commit { message } => clone.commit_all(&message).await?,
                Step::Print { line } => {
                    frame::send(stream, &Event::Output(Channel::Stdout)).await?;
                    frame::send_bytes(stream, format!("{line}\n").as_bytes()).await?;
                }
                Step::RunShortOf(limit) => frame::send(stream, &Event::Starved(limit)).await?,
                Step::WaitFor(gate) => tokio::select! {
                    () = gate.opened() => {}
                    // The host stops a process by closing its half of the stream.
                    _ = stream.read_u8() => return Ok(Exit::Signal(SIGTERM)),
                },
                Step::BreakPipe => {
                    self.kill.cancel();
                    std::future::pending::<()>().await;
                }
            }
        }
        Ok(Exit::Code(script.exit_code))
    }
}

async fn send_work(
    clone: &FakeClone,
    checkout: &Checkout,
    head: String,
    stream: &mut Stream,
) -> Result<()> {
    let pack = clone.pack(checkout, &head).await?;
    let collected = Collected {
        head,
        leftovers: Vec::new(),
        unnamed: 0,
    };
    reply(stream, Ok(Some(collected))).await?;
    Ok(stream.write_all(&pack).await?)
}

async fn send_output(clone: &FakeClone, stream: &mut Stream) -> Result<()> {
    for (name, contents) in &clone.output {
        frame::send(stream, &Some((name, contents.len()))).await?;
        stream.write_all(contents.as_bytes()).await?;
    }
    Ok(frame::send(stream, &None::<()>).await?)
}

async fn reply<T: Serialize>(stream: &mut Stream, result: Result<T>) -> Result<()> {
    Ok(frame::send(stream, &to_reply(result)).await?)
}

fn to_reply<T>(result: Result<T>) -> Reply<T> {
    result.map_err(|error| format!("{error:#}"))
}
