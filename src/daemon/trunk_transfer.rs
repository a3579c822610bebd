//! Sends trunk's new commits to a workspace while its run is still being written to the ledger.
//!
//! This only saves time. Whatever does not arrive here is sent with the checkout.

use std::path::Path;

use anyhow::Result;
use tokio::task::JoinHandle;
use tracing::debug;

use crate::app::containers;
use crate::model::names::Sha;
use crate::runtime::Guest;

#[derive(Default)]
pub struct TrunkTransfer {
    last_sent: Option<Sha>,
    in_progress: Option<JoinHandle<Result<()>>>,
}

impl TrunkTransfer {
    pub fn start(&mut self, guest: &Guest, repo: &Path, trunk: Sha) {
        if self.last_sent == Some(trunk) || self.in_progress.is_some() {
            return;
        }
        self.last_sent = Some(trunk);
        let guest = guest.clone();
        let repo = repo.to_owned();
        let transfer = async move { containers::send_history(&guest, &repo, trunk).await };
        self.in_progress = Some(tokio::spawn(transfer));
    }

    /// A run waits for this before it asks anything else of the guest.
    pub async fn finish(&mut self) {
        if let Some(transfer) = self.in_progress.take()
            && let Ok(Err(error)) = transfer.await
        {
            debug!("trunk was not sent ahead of the checkout: {error:#}");
        }
    }
}

impl Drop for TrunkTransfer {
    /// The transfer would keep the pipe of a closed session open.
    fn drop(&mut self) {
        if let Some(transfer) = &self.in_progress {
            transfer.abort();
        }
    }
}
