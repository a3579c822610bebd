//! Joins this process's own streams, and its terminal if it has one, to a container's.

use std::io::{self, IsTerminal, Read};

use anyhow::Result;
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use rustix::termios::{self, OptionalActions, Termios};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

#[derive(Clone, Copy)]
pub(super) struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

/// A chunk of a container's standard output or standard error.
pub(super) enum Printed {
    Out(Bytes),
    Error(Bytes),
}

/// `TERM=…`, if this process has that variable.
pub(super) fn type_variable() -> Option<String> {
    let terminal_type = std::env::var("TERM").ok()?;
    Some(format!("TERM={terminal_type}"))
}

pub(super) fn is_present() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal()
}

/// Returns when the container's output ends.
pub(super) async fn connect<Resized: Future<Output = ()>>(
    input: impl AsyncWrite + Unpin,
    output: impl Stream<Item = Result<Printed>> + Unpin,
    resize: impl Fn(WindowSize) -> Resized,
) -> Result<()> {
    let _raw_mode = if is_present() {
        Some(RawMode::enter()?)
    } else {
        None
    };
    let forward_input = async {
        // The command may still print after its input has ended or broken.
        let _ = tokio::join!(forward_stdin(input), forward_resizes(resize));
        std::future::pending().await
    };
    tokio::select! {
        shown = show_output(output) => shown,
        never = forward_input => never,
    }
}

async fn show_output(mut output: impl Stream<Item = Result<Printed>> + Unpin) -> Result<()> {
    let mut stdout = tokio::io::stdout();
    let mut stderr = tokio::io::stderr();
    while let Some(chunk) = output.try_next().await? {
        match chunk {
            Printed::Error(bytes) => write_now(&mut stderr, &bytes).await?,
            Printed::Out(bytes) => write_now(&mut stdout, &bytes).await?,
        }
    }
    Ok(())
}

async fn forward_stdin(mut input: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut chunks = read_stdin();
    while let Some(chunk) = chunks.recv().await {
        write_now(&mut input, &chunk).await?;
    }
    input.shutdown().await
}

async fn forward_resizes<Resized: Future<Output = ()>>(
    resize: impl Fn(WindowSize) -> Resized,
) -> io::Result<()> {
    let mut window_changes = signal(SignalKind::window_change())?;
    while let Ok(size) = termios::tcgetwinsize(io::stdout()) {
        let size = WindowSize {
            rows: size.ws_row,
            columns: size.ws_col,
        };
        resize(size).await;
        window_changes.recv().await;
    }
    Ok(())
}

async fn write_now(writer: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    writer.write_all(bytes).await?;
    writer.flush().await
}

/// Reads on a thread of its own, because a read of the terminal cannot be cancelled and must not
/// delay the exit.
fn read_stdin() -> mpsc::Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel(1);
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

/// Restores the terminal's settings when it is dropped.
struct RawMode {
    original: Termios,
}

impl RawMode {
    fn enter() -> Result<Self> {
        let original = termios::tcgetattr(io::stdin())?;
        let mut raw = original.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self { original })
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.original);
    }
}
