//! A workspace's end of the pipe, which answers the host's requests one at a time.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use serde::Serialize;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio::net::unix::pipe::{Receiver, Sender};

use crate::clone::WorkspaceClone;
use crate::collect::{CommitOptions, send};
use crate::disk::DiskMeter;
use crate::protocol::message::{Collected, Launch, Reply, Request};
use crate::protocol::mux::{self, Incoming, Stream};
use crate::protocol::{RELAY_ADDRESS, frame};
use crate::session;
use crate::{process, relay, spawn};

/// Returns when the pipe has closed, and no process of a run is left.
pub async fn run() -> Result<()> {
    process::adopt_orphans()?;
    // The port doubles as a lock: it is free only once the previous guest and its processes are
    // gone.
    let listener = TcpListener::bind(RELAY_ADDRESS)
        .await
        .context("another guest is still running")?;
    let (opener, requests) = open_pipe()?;
    tokio::select! {
        () = answer_all(requests) => {}
        () = relay::run(&listener, &opener) => {}
        () = opener.closed() => {}
    }
    process::kill_descendants().await;
    Ok(())
}

/// Takes this process's standard input and output for the pipe to the host.
pub fn open_pipe() -> io::Result<(mux::Opener, Incoming)> {
    let from_host = Receiver::from_owned_fd_unchecked(non_blocking(io::stdin())?)?;
    let to_host = Sender::from_owned_fd_unchecked(non_blocking(io::stdout())?)?;
    Ok(mux::start(from_host, to_host, mux::Mode::Server))
}

fn non_blocking(stream: impl AsFd) -> io::Result<OwnedFd> {
    let descriptor = stream.as_fd().try_clone_to_owned()?;
    rustix::io::ioctl_fionbio(&descriptor, true)?;
    Ok(descriptor)
}

async fn answer_all(mut requests: Incoming) {
    let mut clone = WorkspaceClone::default();
    while let Some(mut stream) = requests.recv().await {
        // The host sees a request that broke off as a stream that ends early.
        let _ = answer(&mut clone, &mut stream).await;
        let _ = stream.shutdown().await;
    }
}

async fn answer(clone: &mut WorkspaceClone, stream: &mut Stream) -> Result<()> {
    let request = frame::receive_request(stream).await?;
    // What a setup left running ends before anything reads or changes the clone.
    if !matches!(request, Request::Spawn(_) | Request::Inventory) {
        process::kill_descendants().await;
    }
    match request {
        Request::Inventory => reply(stream, &Ok(clone.known_commits())).await,
        Request::Stock => reply(stream, &clone.stock()).await,
        Request::Memory => reply(stream, &clone.memory()).await,
        Request::Recall(memory) => reply(stream, &clone.recall(&memory)).await,
        Request::Supply(supply) => {
            let stored = clone.store(supply, stream).await;
            reply(stream, &stored).await
        }
        Request::History { commit } => {
            let stored = clone.store_history(&commit, stream).await;
            reply(stream, &stored).await
        }
        Request::Prepare(checkout) => {
            let kept_folder = clone.prepare(checkout, stream).await;
            reply(stream, &kept_folder).await
        }
        Request::Spawn(launch) => answer_spawn(clone, launch, stream).await,
        Request::Collect {
            run,
            message,
            flatten,
        } => {
            let options = CommitOptions {
                message: &message,
                flatten,
            };
            answer_collect(clone, &run, options, stream).await
        }
        Request::Output => send::output(stream).await,
        Request::Session { folder } => session::send(&folder, stream).await,
        Request::MakeRoom { settled } => {
            let removed = clone.make_room(&settled);
            reply(stream, &Ok(removed)).await
        }
        Request::Finish { keep } => {
            let kept_folder = clone.finish(keep).await;
            reply(stream, &kept_folder).await
        }
    }
}

async fn answer_spawn(
    clone: &mut WorkspaceClone,
    launch: Launch,
    stream: &mut Stream,
) -> Result<()> {
    let mut meter = DiskMeter::start(clone.writes_count_since());
    spawn::run(launch, &mut meter, stream).await
}

async fn answer_collect(
    clone: &mut WorkspaceClone,
    run: &str,
    options: CommitOptions<'_>,
    stream: &mut Stream,
) -> Result<()> {
    let Some(checkout) = clone.current_run().filter(|checkout| checkout.run == run) else {
        return reply(stream, &Ok(None::<Collected>)).await;
    };
    let collected = clone.collect(&checkout, options).await.map(Some);
    reply(stream, &collected).await?;
    if let Ok(Some(collected)) = collected {
        send::pack(&checkout, &collected.head, stream).await?;
    }
    Ok(())
}

async fn reply<T: Serialize>(stream: &mut Stream, result: &Result<T>) -> Result<()> {
    let reply: Reply<&T> = result.as_ref().map_err(|error| format!("{error:#}"));
    frame::send(stream, &reply).await?;
    Ok(())
}
