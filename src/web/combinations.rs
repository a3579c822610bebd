//! Runs the checks on a combination of tasks in the background, for one review at a time.

use anyhow::Result;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::context::RequestContext;
use crate::app::approve::combination::{self, Combination};
use crate::base::problem::one_line;

#[derive(Default)]
pub struct Combinations {
    /// The id of the latest preview to be checked. Its token is cancelled when that has ended.
    latest: Mutex<Option<(String, CancellationToken)>>,
}

impl Combinations {
    /// It does nothing if these checks are running or have run, and stops those of any other review.
    pub fn start(
        &self,
        context: &RequestContext,
        preview_id: String,
        combinations: Vec<Combination>,
    ) -> Result<()> {
        let recorded = combination::recorded(context.database()?, &preview_id)?;
        let has_run =
            recorded.is_some_and(|results| results.iter().all(|one| one.obstacle.is_none()));
        if has_run || self.is_running(&preview_id) {
            return Ok(());
        }
        let stop = CancellationToken::new();
        if let Some((_, earlier)) = self
            .latest
            .lock()
            .replace((preview_id.clone(), stop.clone()))
        {
            earlier.cancel();
        }
        let state_dir = context.state.state_dir.clone();
        tokio::spawn(async move {
            let results = combination::run(combinations, &stop, &|_| ()).await;
            let recording = spawn_blocking(move || {
                let guard = stop.drop_guard();
                combination::record(&state_dir.create_database()?, &preview_id, &results)?;
                drop(guard);
                // A new board makes the open review load the results.
                state_dir.wake_daemon()
            });
            if let Ok(Err(error)) = recording.await {
                tracing::warn!(
                    "the checks on a combination were not recorded: {}",
                    one_line(&error)
                );
            }
        });
        Ok(())
    }

    pub fn is_running(&self, preview_id: &str) -> bool {
        let latest = self.latest.lock();
        latest
            .as_ref()
            .is_some_and(|(id, ended)| id == preview_id && !ended.is_cancelled())
    }
}
