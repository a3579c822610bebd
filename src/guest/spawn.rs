//! Runs the agent's process and streams what it prints.

use std::convert::Infallible;
use std::io;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::process::Signal;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::{Mutex, mpsc};
use tokio_util::sync::CancellationToken;

use crate::cgroup::LimitHits;
use crate::disk::DiskMeter;
use crate::login::pause::{self, Pause};
use crate::process::{self, ProcessGroup, Survivors};
use crate::protocol::message::{Channel, Event, Exit, Launch, Step};
use crate::protocol::mux::Stream;
use crate::protocol::{REPO_DIR, frame};
use crate::{files, home, login, npm};

const CHUNK_SIZE: usize = 64 << 10;

/// The `meter` counts what the process writes, and stops it at the disk limit.
pub async fn run(launch: Launch, meter: &mut DiskMeter, stream: &mut Stream) -> Result<()> {
    let (mut from_host, to_host) = tokio::io::split(stream);
    let to_host = Mutex::new(to_host);
    let limit_hits = LimitHits::read();
    let exit = supervise(launch, meter, &mut from_host, &to_host).await;

    let mut to_host = to_host.into_inner();
    let disk_shortage = meter.final_check().await;
    if let Some(shortage) = disk_shortage.or_else(|| limit_hits.shortage_since()) {
        frame::send(&mut to_host, &Event::Starved(shortage)).await?;
    }
    let exit = exit.map_err(|error| format!("{error:#}"));
    frame::send(&mut to_host, &Event::Ended(exit)).await?;
    Ok(())
}

async fn supervise(
    mut launch: Launch,
    meter: &mut DiskMeter,
    from_host: &mut (impl AsyncRead + Unpin),
    to_host: &Mutex<impl AsyncWrite + Unpin>,
) -> Result<Exit> {
    launch.env = environment(&launch).await?;
    let from_setup = Survivors::now();
    let credential = login::credential_in(&launch.argv);
    let mut pause = None;
    if credential.is_some() {
        pause = pause_setup(to_host).await?;
    }
    prepare_files(&launch)?;
    let step = launch.step;
    let has_ended = CancellationToken::new();
    let (to_stdin, later_input) = mpsc::unbounded_channel();
    let started = start(launch, later_input)?;
    let wait_for_exit = async {
        let exit = tokio::select! {
            exit = started.group.wait() => exit,
            never = resume_once_sealed(&mut pause, credential.as_deref()) => match never {},
            () = receive_input(from_host, to_stdin) => started.group.stop().await,
            // It gets no time to end by itself, in which it could write much more.
            () = meter.until_exceeded() => Ok(Exit::Signal(Signal::KILL.as_raw())),
        };
        match (step, &exit) {
            (Step::Setup, Ok(Exit::Code(0))) => {}
            (Step::Check, _) => process::kill_descendants_except(&from_setup).await,
            _ => process::kill_descendants().await,
        }
        has_ended.cancel();
        exit
    };
    let (exit, ..) = tokio::join!(
        wait_for_exit,
        forward(started.stdout, Channel::Stdout, to_host, &has_ended),
        forward(started.stderr, Channel::Stderr, to_host, &has_ended)
    );
    Ok(exit?)
}

async fn environment(launch: &Launch) -> Result<home::Variables> {
    let mut variables = home::prepare(&launch.env).await;
    // A CLI with a login must never start a program that its agent could have written.
    if login::credential_in(&launch.argv).is_none() {
        home::add_own_programs(&mut variables);
    }
    if launch.step == Step::Setup {
        npm::add_stand_in(&mut variables)?;
    }
    Ok(variables)
}

/// Pauses what the setup left running, and says if any of it had to be killed instead.
async fn pause_setup(to_host: &Mutex<impl AsyncWrite + Unpin>) -> Result<Option<Pause>> {
    let paused = pause::pause_descendants().await;
    for name in &paused.killed {
        let note = format!(
            "agentlab: `{name}`, which the setup left running, was ended, since it could not be \
             paused while the CLI has its login\n"
        );
        send_output(to_host, Channel::Stderr, note.as_bytes()).await?;
    }
    Ok(paused.pause)
}

/// If the CLI ends without a tool call, the paused processes are killed as they are.
async fn resume_once_sealed(pause: &mut Option<Pause>, credential: Option<&Path>) -> Infallible {
    if pause.is_some()
        && let Some(credential) = credential
    {
        login::seal::until_sealed(credential).await;
        *pause = None;
    }
    std::future::pending().await
}

/// Returns when the host closes its half of the stream. It never waits for the process to read,
/// or a process that does not could keep that from being seen.
async fn receive_input(
    from_host: &mut (impl AsyncRead + Unpin),
    to_stdin: mpsc::UnboundedSender<Vec<u8>>,
) {
    while let Ok(bytes) = frame::receive_bytes(from_host).await {
        let _ = to_stdin.send(bytes);
    }
}

fn prepare_files(launch: &Launch) -> Result<()> {
    // One of the folders may hold another's sealed login, so all are unsealed before any is
    // cleared.
    for (folder, kept_names) in &launch.scrub {
        login::seal::undo(Path::new(folder), kept_names)?;
    }
    for (folder, kept_names) in &launch.scrub {
        files::remove_all_except(Path::new(folder), kept_names)?;
    }
    for (path, file) in &launch.files {
        files::write_from_host(Path::new(path), file)?;
    }
    Ok(())
}

struct StartedProcess {
    group: ProcessGroup,
    stdout: pipe::Receiver,
    stderr: pipe::Receiver,
}

fn start(
    launch: Launch,
    mut later_input: mpsc::UnboundedReceiver<Vec<u8>>,
) -> Result<StartedProcess> {
    let (program, arguments) = launch.argv.split_first().context("the command is empty")?;
    let (mut stdin, child_stdin) = pipe::pipe()?;
    let (child_stdout, stdout) = pipe::pipe()?;
    let (child_stderr, stderr) = pipe::pipe()?;
    let mut command = if login::confines_itself(&launch.argv) {
        Command::new(program)
    } else {
        login::command_without_login(program)
    };
    command
        .args(arguments)
        .current_dir(REPO_DIR)
        .envs(&launch.env)
        .stdin(child_stdin.into_blocking_fd()?)
        .stdout(child_stdout.into_blocking_fd()?)
        .stderr(child_stderr.into_blocking_fd()?);
    let group =
        ProcessGroup::spawn(command).with_context(|| format!("`{program}` could not start"))?;

    // A process is free to leave its input unread.
    tokio::spawn(async move {
        stdin.write_all(launch.stdin.as_bytes()).await?;
        if launch.keeps_stdin_open {
            while let Some(bytes) = later_input.recv().await {
                stdin.write_all(&bytes).await?;
            }
        }
        io::Result::Ok(())
    });
    Ok(StartedProcess {
        group,
        stdout,
        stderr,
    })
}

/// Sends all that was printed before the process ended, and discards what is printed later.
async fn forward(
    mut output: pipe::Receiver,
    channel: Channel,
    to_host: &Mutex<impl AsyncWrite + Unpin>,
    has_ended: &CancellationToken,
) -> io::Result<()> {
    let mut chunk = vec![0; CHUNK_SIZE];
    while let Some(length) = has_ended.run_until_cancelled(output.read(&mut chunk)).await {
        match length? {
            0 => return Ok(()),
            length => send_output(to_host, channel, &chunk[..length]).await?,
        }
    }
    let unread_bytes = rustix::io::ioctl_fionread(&output)?;
    let mut unread = (&mut output).take(unread_bytes);
    while let length @ 1.. = unread.read(&mut chunk).await? {
        send_output(to_host, channel, &chunk[..length]).await?;
    }
    // A server that the setup started would block on a full pipe, and be killed by a closed one.
    tokio::spawn(async move { tokio::io::copy(&mut output, &mut tokio::io::sink()).await });
    Ok(())
}

async fn send_output(
    to_host: &Mutex<impl AsyncWrite + Unpin>,
    channel: Channel,
    bytes: &[u8],
) -> io::Result<()> {
    let mut to_host = to_host.lock().await;
    frame::send(&mut *to_host, &Event::Output(channel)).await?;
    frame::send_bytes(&mut *to_host, bytes).await
}
