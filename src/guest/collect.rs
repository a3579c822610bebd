//! Turns whatever a run left in the clone into commits on top of where it started.

use std::path::Path;

use anyhow::{Context, Result};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::packs::Packs;
use crate::pipe::message::{Checkout, Collected};
use crate::pipe::{OUTPUT_DIR, REPO_DIR, frame};
use crate::{files, git};

const SETUP_INDEX: &str = ".git/setup-index";

/// With `flatten`, or if the agent rewrote what it was given, its files become one commit on the start.
pub async fn commit_all(checkout: &Checkout, message: &str, flatten: bool) -> Result<Collected> {
    git::configure(Some(checkout))?;
    Packs::link_into_clone()?;
    // Every process of the run is dead, so a lock is stale.
    let git_dir = Path::new(REPO_DIR).join(".git");
    let text_of =
        |name| String::from_utf8_lossy(&std::fs::read(git_dir.join(name)).unwrap_or_default()).into_owned();
    for locked in ["index", "HEAD", text_of("HEAD").trim().strip_prefix("ref: ").unwrap_or("HEAD")] {
        files::remove(&git_dir.join(format!("{locked}.lock")))?;
    }
    if git_dir.join("worktrees").exists() {
        commit_in_other_worktrees(message).await;
    }

    let added_all = add_changes_since_setup().await.is_ok()
        & git::run(&["add", "--all", "--ignore-errors"]).await.is_ok();
    let tree = git::run(&["write-tree"]).await?;
    let tip = git::run(&["rev-parse", "HEAD", "HEAD^{tree}"]).await.unwrap_or_default();
    let (tip, tip_tree) = tip.split_once('\n').unwrap_or_default();
    let is_built_on = tip == checkout.start
        || !flatten && git::run(&["merge-base", "--is-ancestor", &checkout.start, "HEAD"]).await.is_ok();
    let (parent, parent_tree) = match is_built_on {
        true => (tip, tip_tree.to_owned()),
        false => (&*checkout.start, git::run(&["rev-parse", &format!("{}^{{tree}}", checkout.start)]).await?),
    };
    let merged = if git_dir.join("MERGE_HEAD").exists() {
        Some("MERGE_HEAD")
    } else {
        (!is_built_on).then_some("HEAD")
    };
    let head = match trunk_taken_in(checkout, merged, parent).await {
        Some(trunk) => git::run(&["commit-tree", &tree, "-p", parent, "-p", &trunk, "-m", message]).await?,
        None if parent_tree == tree => parent.into(),
        None => git::run(&["commit-tree", &tree, "-p", parent, "-m", message]).await?,
    };
    if head != tip {
        // So that collecting again, after the host has crashed, yields the same commit.
        git::run(&["update-ref", "HEAD", &head]).await?;
    }

    // No ref holds commits that were made on a detached HEAD and then left.
    let moves = text_of("logs/HEAD");
    let left =
        moves.lines().filter_map(|line| line.split_once("\tcheckout: moving from ")?.1.split(' ').next());
    let left: Vec<&str> =
        left.filter(|name| name.len() == 40 && name.bytes().all(|byte| byte.is_ascii_hexdigit())).collect();
    let elsewhere =
        git::run(&[&["rev-list", "-1", "--all"], &left[..], &["--not", &head, &checkout.trunk]].concat())
            .await;
    let ignored = git::run(&["ls-files", "-z", "--others"]).await.unwrap_or_default();
    let written =
        |path: &str| Path::new(REPO_DIR).join(path).symlink_metadata().and_then(|file| file.modified()).ok();
    let set_up_at = written(SETUP_INDEX);
    let has_ignored_files = ignored.split_terminator('\0').any(|path| written(path) > set_up_at);
    let changes = git::run(&["diff-tree", "-r", &checkout.start, &head]).await?;
    let nests_a_repo = changes.lines().any(|change| change.split(' ').nth(1) == Some("160000"));
    let leftovers =
        !is_built_on || !added_all || nests_a_repo || !elsewhere.is_ok_and(|commits| commits.is_empty());
    Ok(Collected { head, leftovers, has_ignored_files })
}

/// Git was told to overlook all that `workspace.setup` wrote, and whole folders with it.
async fn add_changes_since_setup() -> Result<()> {
    if !Path::new(REPO_DIR).join(SETUP_INDEX).exists() {
        return Ok(());
    }
    let mut list =
        git::command(&["ls-files", "-z", "--modified", "--others", "--exclude-per-directory=.gitignore"]);
    let paths = list.env("GIT_INDEX_FILE", SETUP_INDEX).output().await?.stdout;
    // Removing an entry is what clears its mark.
    for options in [&["--force-remove"][..], &["--add", "--remove"]] {
        let mut update = git::start(&[&["update-index", "-z"], options, &["--stdin"]].concat())?;
        update.stdin.take().context("git has no stdin")?.write_all(&paths).await?;
        git::finish(update, "update-index").await?;
    }
    Ok(())
}

/// Their folders may be in `/tmp`, which is wiped. Their commits are in the clone, which is then kept.
async fn commit_in_other_worktrees(message: &str) {
    let listing = git::run(&["worktree", "list", "--porcelain"]).await.unwrap_or_default();
    for folder in listing.lines().filter_map(|line| line.strip_prefix("worktree ")).skip(1) {
        let _ = git::run(&["-C", folder, "add", "--all", "--ignore-errors"]).await;
        let _ = git::run(&["-C", folder, "commit", "--quiet", "--message", message]).await;
    }
}

/// The part of trunk that `merged` has and `parent` lacks, after a rebase or a merge left uncommitted.
async fn trunk_taken_in(checkout: &Checkout, merged: Option<&str>, parent: &str) -> Option<String> {
    let taken = git::run(&["merge-base", &checkout.trunk, merged?]).await.ok()?;
    git::run(&["merge-base", "--is-ancestor", &taken, parent]).await.is_err().then_some(taken)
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

pub async fn send_output(to_host: &mut (impl AsyncWrite + Unpin)) -> Result<()> {
    for path in files::walk(Path::new(OUTPUT_DIR)) {
        let mut file = tokio::fs::File::open(&path).await?;
        let name = path.strip_prefix(OUTPUT_DIR)?.to_string_lossy();
        frame::send(to_host, &Some((name, file.metadata().await?.len()))).await?;
        tokio::io::copy(&mut file, to_host).await?;
    }
    Ok(frame::send(to_host, &None::<()>).await?)
}
