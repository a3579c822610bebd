//! The signals that ask a command to stop.

use std::pin::pin;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::{EXIT_HUNG_UP, EXIT_INTERRUPTED, EXIT_TERMINATED};

/// Returns the code to exit with.
pub async fn wait_for_signal() -> Result<u8> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    tokio::select! {
        _ = interrupt.recv() => Ok(EXIT_INTERRUPTED),
        _ = terminate.recv() => Ok(EXIT_TERMINATED),
        _ = hang_up.recv() => Ok(EXIT_HUNG_UP),
    }
}

/// Does work that must clean up after itself. A signal only cancels `stop`, for the work to see.
pub async fn stopping_on_signal<T>(
    stop: &CancellationToken,
    work: impl Future<Output = T>,
) -> Result<T> {
    let mut work = pin!(work);
    tokio::select! {
        biased;
        signal = wait_for_signal() => signal?,
        result = &mut work => return Ok(result),
    };
    stop.cancel();
    Ok(work.await)
}
