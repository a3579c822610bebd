//! Runs the agent's process and streams what it prints.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::Mutex;

use crate::cgroup::Counts;
use crate::disk::{self, Meter};
use crate::process::{self, Leader};
use crate::protocol::message::{Channel, Event, Exit, Launch};
use crate::protocol::mux::Stream;
use crate::protocol::{REPO_DIR, RUN_HOME, frame};
use crate::{files, login};

/// What the process writes is counted by the `meter`, and stops it at the disk limit.
pub async fn run(launch: Launch, meter: &mut Option<Meter>, stream: &mut Stream) -> Result<()> {
    let (mut from_host, to_host) = tokio::io::split(stream);
    let to_host = Mutex::new(to_host);
    let counts = Counts::read();
    let exit = supervise(launch, meter, &mut from_host, &to_host).await;
    let exit = exit.map_err(|error| format!("{error:#}"));
    let mut to_host = to_host.into_inner();
    if let Some(shortage) = disk::last_look(meter).await.or(counts.shortage_since()) {
        frame::send(&mut to_host, &Event::Starved(shortage)).await?;
    }
    Ok(frame::send(&mut to_host, &Event::Ended(exit)).await?)
}

async fn supervise(
    launch: Launch,
    meter: &mut Option<Meter>,
    from_host: &mut (impl AsyncRead + Unpin),
    to_host: &Mutex<impl AsyncWrite + Unpin>,
) -> Result<Exit> {
    for (folder, kept) in &launch.scrub {
        login::unseal(Path::new(folder), kept)?;
    }
    for (folder, kept) in &launch.scrub {
        files::scrub(Path::new(folder), kept)?;
    }
    for (path, file) in &launch.files {
        files::write(Path::new(path), BASE64_STANDARD.decode(&file.base64)?)?;
        fs::set_permissions(
            path,
            Permissions::from_mode(if file.is_executable { 0o755 } else { 0o644 }),
        )?;
    }
    let (program, arguments) = launch.argv.split_first().context("the command is empty")?;
    let (mut stdin, their_stdin) = pipe::pipe()?;
    let (their_stdout, stdout) = pipe::pipe()?;
    let (their_stderr, stderr) = pipe::pipe()?;
    let mut command = if login::confines_itself(&launch.argv) {
        Command::new(program)
    } else {
        login::command(program)
    };
    command
        .args(arguments)
        .current_dir(REPO_DIR)
        .env("HOME", RUN_HOME)
        .envs(&launch.env)
        .stdin(their_stdin.into_blocking_fd()?)
        .stdout(their_stdout.into_blocking_fd()?)
        .stderr(their_stderr.into_blocking_fd()?);
    let leader = Leader::spawn(command).with_context(|| format!("`{program}` could not start"))?;

    // A process is free to leave its input unread.
    tokio::spawn(async move { stdin.write_all(launch.stdin.as_bytes()).await });
    let end = async {
        let exit = tokio::select! {
            exit = leader.wait() => exit,
            _ = from_host.read_u8() => leader.stop().await,
            // It gets no time to end by itself, in which it could write much more.
            () = disk::until_passed(meter) => Ok(Exit::Signal(Signal::KILL.as_raw())),
        };
        // This also ends the two forwards, by killing whatever still holds the pipes.
        process::sweep().await;
        exit
    };
    let (exit, ..) = tokio::join!(
        end,
        forward(stdout, Channel::Stdout, to_host),
        forward(stderr, Channel::Stderr, to_host)
    );
    Ok(exit?)
}

async fn forward(
    mut output: pipe::Receiver,
    channel: Channel,
    to_host: &Mutex<impl AsyncWrite + Unpin>,
) -> io::Result<()> {
    let mut chunk = vec![0; 64 << 10];
    loop {
        let length = output.read(&mut chunk).await?;
        if length == 0 {
            return Ok(());
        }
        let mut to_host = to_host.lock().await;
        frame::send(&mut *to_host, &Event::Output(channel)).await?;
        frame::send_bytes(&mut *to_host, &chunk[..length]).await?;
    }
}
