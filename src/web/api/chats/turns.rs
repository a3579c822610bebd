//! Runs the turns of chats in the background, where they outlast the requests that began them.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

use crate::app::chat::{Chat, Model};
use crate::base::problem::{one_line, refuse};
use crate::model::names::Name;

#[derive(Default)]
pub struct ChatTurns {
    /// What stops each session's latest turn. A turn cancels its own token when it ends.
    stop_tokens: Mutex<HashMap<Name, CancellationToken>>,
}

impl ChatTurns {
    /// Finishes a turn that has been begun.
    pub fn spawn(&self, session: Name, chat: Chat, model: Model) {
        let stop = CancellationToken::new();
        let mut stop_tokens = self.stop_tokens.lock();
        stop_tokens.insert(session.clone(), stop.clone());
        tokio::spawn(async move {
            // The console reads a turn's output from its log, so nothing is printed.
            let turn = chat.finish_turn(&model, |_kind, _text| (), &stop);
            if let Err(error) = allow_blocking(turn).await {
                tracing::warn!("the chat {session}: {}", one_line(&error));
            }
            stop.cancel();
        });
    }

    pub fn stop(&self, session: &Name) -> Result<()> {
        let stop = self.stop_tokens.lock().remove(session);
        match stop {
            Some(stop) if !stop.is_cancelled() => {
                stop.cancel();
                Ok(())
            }
            _ => refuse!(
                Conflict,
                "the console has no turn of that chat in progress",
                "in a terminal, Ctrl-C stops one"
            ),
        }
    }
}

/// A turn uses git and the database between its waits. So whenever it is polled, the worker's other
/// tasks move to another thread. Unlike work on a blocking thread, it is still dropped at shutdown.
async fn allow_blocking<T>(work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    poll_fn(|task| block_in_place(|| work.as_mut().poll(task))).await
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn work_that_blocks_holds_up_no_other_task() {
        let blocked = tokio::spawn(allow_blocking(async {
            let (sender, receiver) = mpsc::channel();
            tokio::spawn(async move { sender.send(()) });
            receiver.recv_timeout(Duration::from_secs(60))
        }));
        assert_eq!(blocked.await.unwrap(), Ok(()));
    }
}
