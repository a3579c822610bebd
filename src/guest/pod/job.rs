//! A job's pod is running before its job is sent, so its first process waits on a socket.
//!
//! It takes one connection. If that brings no job, nothing runs.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::{UnixListener, UnixStream};

use crate::job::{self, VerdictFiles};
use crate::paths::GUEST_DIR;
use crate::protocol::{REPO_DIR, frame};

const SOCKET: &str = "/workspace/.agentlab/job.socket";
/// The cluster keeps what is in this file when the container ends.
const TERMINATION_LOG: &str = "/dev/termination-log";

const MAX_POLLS: usize = 100;
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub async fn wait_and_run() -> Result<u8> {
    fs::create_dir_all(GUEST_DIR)?;
    fs::create_dir_all(REPO_DIR)?;
    let receive = async {
        let (mut connection, _) = UnixListener::bind(SOCKET)?.accept().await?;
        frame::receive(&mut connection).await
    };
    let files = VerdictFiles {
        copy: Some(TERMINATION_LOG),
    };
    job::run(receive, files).await
}

/// The whole job is read first, so that a host which falls silent holds nothing up.
pub async fn send() -> Result<()> {
    let job = frame::receive_bytes(&mut tokio::io::stdin()).await?;
    let mut connection = connect().await.context("it no longer waits for a job")?;
    Ok(frame::send_bytes(&mut connection, &job).await?)
}

/// This does nothing if the job has arrived.
pub async fn withdraw() {
    let _ = connect().await;
}

/// The first process may have only just started.
async fn connect() -> std::io::Result<UnixStream> {
    for _ in 0..MAX_POLLS {
        if Path::new(SOCKET).exists() {
            break;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    UnixStream::connect(SOCKET).await
}
