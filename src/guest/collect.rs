//! Turns whatever a run left in the clone into commits on top of where it started.

use std::path::Path;

use anyhow::{Context, Result};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::packs::Packs;
use crate::pipe::REPO_DIR;
use crate::pipe::message::{Checkout, Collected};
use crate::{files, git};

/// With `flatten`, or if the agent rewrote what it was given, its files become one commit on the start.
pub async fn commit_all(checkout: &Checkout, message: &str, flatten: bool) -> Result<Collected> {
    git::configure(&checkout.agent)?;
    Packs::link_into_clone()?;
    // Every process of the run is dead, so a lock is stale.
    files::remove(&Path::new(REPO_DIR).join(".git/index.lock"))?;

    let added_all = git::run(&["add", "--all", "--ignore-errors"]).await.is_ok();
    let tree = git::run(&["write-tree"]).await?;
    let tip = git::run(&["rev-parse", "--verify", "HEAD"]).await.ok();
    let descends = git::run(&["merge-base", "--is-ancestor", &checkout.start, "HEAD"]).await.is_ok();
    let parent = tip.as_ref().filter(|_| descends && !flatten).unwrap_or(&checkout.start);
    let head = if git::run(&["rev-parse", &format!("{parent}^{{tree}}")]).await? == tree {
        parent.clone()
    } else {
        git::run(&["commit-tree", &tree, "-p", parent, "-m", message]).await?
    };

    // So that collecting again, after the host has crashed, yields the same commit.
    git::run(&["update-ref", "HEAD", &head]).await?;

    let elsewhere = git::run(&["rev-list", "-1", "--all", "--not", &head, &checkout.trunk]).await;
    let changes = git::run(&["diff-tree", "-r", &checkout.start, &head]).await?;
    let nests_a_repo = changes.lines().any(|change| change.split(' ').nth(1) == Some("160000"));
    let rewritten = tip.as_ref() != Some(parent);
    let leftovers =
        rewritten || !added_all || nests_a_repo || !elsewhere.is_ok_and(|commits| commits.is_empty());
    Ok(Collected { head, leftovers })
}

pub async fn send_pack(
    checkout: &Checkout,
    head: &str,
    to_host: &mut (impl AsyncWrite + Unpin),
) -> Result<()> {
    let mut pack = git::start(&["pack-objects", "--quiet", "--revs", "--delta-base-offset", "--stdout"])?;
    let revisions = format!("{head}\n^{}\n^{}\n", checkout.start, checkout.trunk);
    pack.stdin.take().context("git has no stdin")?.write_all(revisions.as_bytes()).await?;
    let sent = tokio::io::copy(&mut pack.stdout.take().context("git has no stdout")?, to_host).await;
    git::finish(pack, "pack-objects").await?;
    Ok(sent.map(drop)?)
}
