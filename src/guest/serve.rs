//! A workspace's end of the pipe: answers the host's requests, and relays the agent's connections.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio::net::unix::pipe::{Receiver, Sender};

use crate::clone::WorkspaceClone;
use crate::disk::Meter;
use crate::protocol::message::{Reply, Request};
use crate::protocol::mux::{self, Opener, Stream};
use crate::protocol::{RELAY_ADDRESS, frame};
use crate::{collect, process, spawn};

pub async fn serve() -> Result<()> {
    process::adopt_orphans()?;
    // The port doubles as a lock: it is free only once the previous guest has swept and gone.
    let listener = TcpListener::bind(RELAY_ADDRESS)
        .await
        .context("another guest is still running")?;
    let (stdin, stdout) = (
        io::stdin().as_fd().try_clone_to_owned()?,
        io::stdout().as_fd().try_clone_to_owned()?,
    );
    rustix::io::ioctl_fionbio(&stdin, true)?;
    rustix::io::ioctl_fionbio(&stdout, true)?;
    let (opener, mut requests) = mux::start(
        Receiver::from_owned_fd_unchecked(stdin)?,
        Sender::from_owned_fd_unchecked(stdout)?,
        mux::Mode::Server,
    );

    let answer_all = async {
        let mut clone = WorkspaceClone::default();
        while let Some(mut stream) = requests.recv().await {
            // The host sees a request that broke off as a stream that ends early.
            let _ = answer(&mut clone, &mut stream).await;
            let _ = stream.shutdown().await;
        }
    };
    tokio::select! {
        () = answer_all => {}
        () = relay(&listener, &opener) => {}
        () = opener.closed() => {}
    }
    process::sweep().await;
    Ok(())
}

async fn answer(clone: &mut WorkspaceClone, stream: &mut Stream) -> Result<()> {
    match frame::receive(stream).await? {
        Request::Inventory => reply(stream, &Ok(clone.inventory())).await,
        Request::Prepare(checkout) => {
            let kept = clone.prepare(checkout, stream).await;
            reply(stream, &kept).await
        }
        Request::Spawn(launch) => {
            let mut meter = Meter::start(clone.counting_since());
            let result = spawn::run(launch, &mut meter, stream).await;
            clone.note_written(meter.map_or(0, |meter| meter.written_at_most()));
            result
        }
        Request::Collect {
            run,
            message,
            flatten,
        } => {
            let Some(checkout) = clone.current_run().filter(|checkout| checkout.run == run) else {
                return reply(stream, &Ok(None::<()>)).await;
            };
            let collected = clone.collect(&checkout, &message, flatten).await.map(Some);
            reply(stream, &collected).await?;
            match collected {
                Ok(Some(collected)) => collect::send_pack(&checkout, &collected.head, stream).await,
                _ => Ok(()),
            }
        }
        Request::Output => collect::send_output(stream).await,
        Request::MakeRoom { settled } => reply(stream, &Ok(clone.make_room(&settled))).await,
        Request::Finish { keep } => reply(stream, &clone.finish(keep).await).await,
    }
}

async fn reply<T: Serialize>(stream: &mut Stream, result: &Result<T>) -> Result<()> {
    let reply: Reply<&T> = result.as_ref().map_err(|error| format!("{error:#}"));
    Ok(frame::send(stream, &reply).await?)
}

async fn relay(listener: &TcpListener, opener: &Opener) {
    // Past the pipe's own limit on streams the whole pipe would close, so further connections queue.
    let room = std::sync::Arc::new(tokio::sync::Semaphore::new(120));
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((mut socket, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let Ok(mut stream) = opener.open().await else {
            return;
        };
        tokio::spawn(async move {
            let _ = socket.set_nodelay(true);
            let _ = tokio::io::copy_bidirectional_with_sizes(
                &mut socket,
                &mut stream,
                64 << 10,
                64 << 10,
            )
            .await;
            drop(place);
        });
    }
}
