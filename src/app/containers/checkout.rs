//! Brings a workspace's clone to a commit of a repo on the host.

use std::path::Path;

use anyhow::{Context, Result};
use tokio::process::ChildStdout;
use tokio::task::spawn_blocking;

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
        let pack = start_packing(repo, vec![trunk, start], known).await?;
        guest.check_out(checkout, pack).await
    };
    kept.context("the clone could not be prepared")
}

/// Sends what the guest lacks of a commit's history, so that a later checkout need not.
pub async fn send_history(guest: &Guest, repo: &Path, commit: Sha) -> Result<()> {
    let known = known_commits(guest).await?;
    // A guest with no history has no clone to put it in yet.
    if known.is_empty() || known.contains(&commit) {
        return Ok(());
    }
    let pack = start_packing(repo, vec![commit], known).await?;
    guest.offer_history(commit.to_string(), pack).await
}

/// If git fails, the guest reports a pack that was cut short.
pub(super) async fn start_packing(
    repo: &Path,
    wanted: Vec<Sha>,
    known: Vec<Sha>,
) -> Result<ChildStdout> {
    let repo = repo.to_owned();
    let start = move || Repo::open(&repo)?.pack(&wanted, &known);
    let mut packer = spawn_blocking(start).await??;
    let pack = packer.stdout.take().context("git has no stdout")?;
    spawn_blocking(move || packer.wait());
    Ok(ChildStdout::from_std(pack)?)
}

async fn known_commits(guest: &Guest) -> Result<Vec<Sha>> {
    let inventory = guest.inventory().await?;
    let newest = inventory.iter().rev().take(MAX_KNOWN_COMMITS);
    Ok(newest.filter_map(|commit| commit.parse().ok()).collect())
}
