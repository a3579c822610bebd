//! Turns whatever a run left in the clone into commits on top of where it started.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::leftovers::{Leftovers, REWRITTEN_REF};
use crate::packs::Packs;
use crate::pipe::message::{Checkout, Collected};
use crate::pipe::{OUTPUT_DIR, REPO_DIR, frame};
use crate::stage::{self, in_clone};
use crate::{files, git, tidy};

/// With `flatten`, or if the agent rewrote what it was given, its files become one commit on the start.
///
/// Also returns the ignored files that are to be kept.
pub async fn commit_all(
    checkout: &Checkout,
    message: &str,
    flatten: bool,
) -> Result<(Collected, Vec<PathBuf>)> {
    tidy::git_dir(&in_clone(".git"));
    git::configure(Some(checkout))?;
    Packs::link_into_clone()?;
    let found = tidy::work_tree(Path::new(REPO_DIR));
    if in_clone(".git/worktrees").exists() {
        commit_in_other_worktrees(message).await;
    }
    let staged = stage::stage_all(checkout).await?;
    let head = commit(checkout, message, flatten).await?;

    let mut leftovers = Leftovers::default();
    leftovers.find_files(&staged, &found);
    leftovers.find_output();
    leftovers.find_commits(checkout, &head).await;
    let (named, unnamed) = leftovers.summary();
    Ok((Collected { head, leftovers: named, unnamed }, leftovers.ignored_files))
}

/// Commits the index, and returns the head for the task's branch.
///
/// The clone's refs are moved too, so that collecting again after the host has crashed yields the same commit.
async fn commit(checkout: &Checkout, message: &str, flatten: bool) -> Result<String> {
    let branch = format!("refs/heads/{}", checkout.branch);
    let mut tree = git::run(&["write-tree"]).await?;
    let last = git::run(&["rev-parse", "HEAD", "HEAD^{tree}"]).await.unwrap_or_default();
    let (last, last_tree) = last.split_once('\n').unwrap_or_default();
    let has_merge = in_clone(".git/MERGE_HEAD").exists();
    let is_on_branch = git::read_file("HEAD").trim().strip_prefix("ref: ") == Some(&branch);

    let mut tip = last.to_owned();
    let trunk = if has_merge { trunk_taken_in(checkout, "MERGE_HEAD", last).await } else { None };
    if tree != last_tree || trunk.is_some() {
        tip = commit_tree(&tree, [last, trunk.as_deref().unwrap_or_default()], message).await?;
        git::run(&["update-ref", "HEAD", &tip]).await?;
    }
    if !is_on_branch {
        tip = bring_to_branch(checkout, &branch, tip).await?;
        tree = format!("{tip}^{{tree}}");
        git::run(&["update-ref", &branch, &tip]).await?;
    }
    let has_own_commits = last != checkout.start || !is_on_branch;
    if !has_own_commits || !flatten && is_ancestor(&checkout.start, &tip).await {
        return Ok(tip);
    }

    // The agent only moved its branch back to trunk. As a commit, that would delete the earlier runs' work.
    if tip == checkout.trunk {
        return Ok(checkout.start.clone());
    }
    let trunk = trunk_taken_in(checkout, &tip, &checkout.start).await;
    let is_unchanged = git::run(&["diff-tree", "--quiet", &checkout.start, &tree]).await.is_ok();
    let head = match trunk {
        None if is_unchanged => checkout.start.clone(),
        trunk => commit_tree(&tree, [&checkout.start, trunk.as_deref().unwrap_or_default()], message).await?,
    };
    git::run(&["update-ref", REWRITTEN_REF, &tip]).await?;
    git::run(&["update-ref", &branch, &head]).await?;
    Ok(head)
}

/// The task's branch, with the work that is `elsewhere`, where the agent ended, if git can merge the two.
///
/// If it cannot, the branch stays as the agent left it, and the other commits are found as leftovers.
async fn bring_to_branch(checkout: &Checkout, branch: &str, elsewhere: String) -> Result<String> {
    let own = match git::run(&["rev-parse", "--verify", branch]).await {
        Ok(own) => own,
        // The agent removed `.git` or made a new one, so the files are all that there is.
        Err(_) if git::run(&["merge-base", &checkout.start, &elsewhere]).await.is_err() => {
            return Ok(elsewhere);
        }
        Err(_) => checkout.start.clone(),
    };
    if is_ancestor(&own, &elsewhere).await {
        return Ok(elsewhere);
    }
    if is_ancestor(&elsewhere, &own).await || is_ancestor(&elsewhere, &checkout.trunk).await {
        return Ok(own);
    }
    match git::run(&["merge-tree", "--write-tree", &own, &elsewhere]).await {
        Ok(tree) => commit_tree(&tree, [&own, &elsewhere], "Merge the work that was on another branch").await,
        Err(_) => Ok(own),
    }
}

/// An empty name stands for no parent.
async fn commit_tree(tree: &str, parents: [&str; 2], message: &str) -> Result<String> {
    let mut arguments = vec!["commit-tree", tree, "-m", message];
    for parent in parents.into_iter().filter(|parent| !parent.is_empty()) {
        arguments.extend(["-p", parent]);
    }
    git::run(&arguments).await
}

async fn is_ancestor(ancestor: &str, commit: &str) -> bool {
    git::run(&["merge-base", "--is-ancestor", ancestor, commit]).await.is_ok()
}

/// Their folders may be in `/tmp`, which is wiped. Their commits are in the clone, which is then kept.
async fn commit_in_other_worktrees(message: &str) {
    let listing = git::run(&["worktree", "list", "--porcelain"]).await.unwrap_or_default();
    for folder in listing.lines().filter_map(|line| line.strip_prefix("worktree ")).skip(1) {
        tidy::work_tree(Path::new(folder));
        let _ = git::run(&["-C", folder, "add", "--all", "--ignore-errors"]).await;
        let _ = git::run(&["-C", folder, "commit", "--quiet", "--message", message]).await;
    }
}

/// The part of trunk that `merged` has and `parent` lacks, after a rebase or a merge left uncommitted.
async fn trunk_taken_in(checkout: &Checkout, merged: &str, parent: &str) -> Option<String> {
    let taken = git::run(&["merge-base", &checkout.trunk, merged]).await.ok()?;
    if is_ancestor(&taken, parent).await { None } else { Some(taken) }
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
    let output = Path::new(OUTPUT_DIR);
    let paths = if files::is_folder(output) { files::walk(output) } else { Vec::new() };
    for path in paths {
        files::make_readable(&path);
        let mut file = tokio::fs::File::open(&path).await?;
        let name = path.strip_prefix(OUTPUT_DIR)?.to_string_lossy();
        frame::send(to_host, &Some((name, file.metadata().await?.len()))).await?;
        tokio::io::copy(&mut file, to_host).await?;
    }
    Ok(frame::send(to_host, &None::<()>).await?)
}
