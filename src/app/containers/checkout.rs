//! Brings a workspace's clone to a commit of a repo on the host.

use std::path::Path;

use anyhow::{Context, Result};
use tokio::process::ChildStdout;

use crate::git::Repo;
use crate::model::names::Sha;
use crate::protocol::message::Checkout;
use crate::runtime::Guest;

/// Of the commits that a guest says it has, only this many of the newest are considered.
const MAX_KNOWN_COMMITS: usize = 200;

/// Sends the guest only what it lacks. Returns the folder to which it moved work that it found.
pub async fn check_out(guest: &Guest, repo: &Path, checkout: Checkout) -> Result<Option<String>> {
    let known = known_commits(guest).await?;
    let trunk: Sha = checkout.trunk.parse().map_err(anyhow::Error::msg)?;
    let start: Sha = checkout.start.parse().map_err(anyhow::Error::msg)?;

    let kept = if known.contains(&trunk) && known.contains(&start) {
        guest.check_out(checkout, tokio::io::empty()).await
    } else {
        let repo = repo.to_owned();
        let start_packing = move || Repo::open(&repo)?.pack(&[trunk, start], &known);
        let mut packer = tokio::task::spawn_blocking(start_packing).await??;
        let pack = packer.stdout.take().context("git has no stdout")?;
        let pack = ChildStdout::from_std(pack)?;
        let kept = guest.check_out(checkout, pack).await;
        // If git failed, the guest has reported a pack that was cut short.
        tokio::task::spawn_blocking(move || packer.wait());
        kept
    };
    kept.context("the clone could not be prepared")
}

async fn known_commits(guest: &Guest) -> Result<Vec<Sha>> {
    let inventory = guest.inventory().await?;
    let newest = inventory.iter().rev().take(MAX_KNOWN_COMMITS);
    Ok(newest.filter_map(|commit| commit.parse().ok()).collect())
}
