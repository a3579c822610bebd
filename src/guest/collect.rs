//! Turns whatever a run left in the clone into commits on top of where it started.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::leftovers::{Leftovers, REWRITTEN_REF};
use crate::packs::Packs;
use crate::protocol::message::{Checkout, Collected};
use crate::protocol::{OUTPUT_DIR, frame};
use crate::stage::{self, in_clone};
use crate::{files, git, tidy, worktrees};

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
    let found = tidy::clone_without_caches().await;
    let mut leftovers = Leftovers::default();
    if in_clone(".git/worktrees").exists() {
        worktrees::save_all(message, &mut leftovers).await?;
    }
    let staged = stage::stage_all(checkout, &found.skipped_caches).await?;
    let head = commit(checkout, message, flatten).await?;

    leftovers.find_files(&staged, &found);
    let is_by_hand = checkout.author.is_some();
    leftovers.find_skipped_caches(&found.skipped_caches, is_by_hand || head == checkout.start);
    leftovers.find_submodule_files(&staged.listing.submodules);
    leftovers.find_tags().await;
    leftovers.find_output();
    leftovers.find_commits(checkout, &head).await;
    let (named, unnamed) = leftovers.summary();
    Ok((
        Collected {
            head,
            leftovers: named,
            unnamed,
        },
        leftovers.ignored_files,
    ))
}

/// Commits the index, and returns the head for the task's branch.
///
/// The clone's refs are moved too, so that collecting again after the host has crashed yields the same commit.
async fn commit(checkout: &Checkout, message: &str, flatten: bool) -> Result<String> {
    let branch = format!("refs/heads/{}", checkout.branch);
    let is_on_branch = git::read_file("HEAD").trim().strip_prefix("ref: ") == Some(&branch);
    let agents_head = read_head().await;
    let mut tip = commit_index(checkout, agents_head.as_ref(), message).await?;
    if !is_on_branch {
        tip = bring_to_branch(checkout, &branch, tip).await?;
        git::run(&["update-ref", &branch, &tip]).await?;
    }
    let head_is_where_it_started =
        is_on_branch && agents_head.is_some_and(|head| head.commit == checkout.start);
    if head_is_where_it_started {
        return Ok(tip);
    }
    if !flatten && is_ancestor(&checkout.start, &tip).await {
        return Ok(tip);
    }

    // The agent only moved its branch back to trunk. As a commit, that would delete the earlier runs' work.
    if tip == checkout.trunk {
        return Ok(checkout.start.clone());
    }
    let tip_tree = format!("{tip}^{{tree}}");
    let trunk = trunk_taken_in(checkout, &tip, &checkout.start).await;
    let is_unchanged = git::run(&["diff-tree", "--quiet", &checkout.start, &tip_tree])
        .await
        .is_ok();
    let head = match trunk {
        Some(trunk) => commit_tree(&tip_tree, &[&checkout.start, &trunk], message).await?,
        None if is_unchanged => checkout.start.clone(),
        None => commit_tree(&tip_tree, &[&checkout.start], message).await?,
    };
    git::run(&["update-ref", REWRITTEN_REF, &tip]).await?;
    git::run(&["update-ref", &branch, &head]).await?;
    Ok(head)
}

struct Head {
    commit: String,
    tree: String,
}

/// `None`: `HEAD` is on a branch that has no commit yet.
async fn read_head() -> Option<Head> {
    let names = git::run(&["rev-parse", "HEAD", "HEAD^{tree}"]).await.ok()?;
    let (commit, tree) = names.split_once('\n')?;
    Some(Head {
        commit: commit.into(),
        tree: tree.into(),
    })
}

/// Returns the commit that has the index's files, which is `head` itself if nothing was left uncommitted.
async fn commit_index(checkout: &Checkout, head: Option<&Head>, message: &str) -> Result<String> {
    let tree = git::run(&["write-tree"]).await?;
    let mut parents = Vec::new();
    if let Some(head) = head {
        parents.push(head.commit.clone());
        if in_clone(".git/MERGE_HEAD").exists() {
            parents.extend(trunk_taken_in(checkout, "MERGE_HEAD", &head.commit).await);
        }
        if tree == head.tree && parents.len() == 1 {
            return Ok(head.commit.clone());
        }
    }
    let parents: Vec<&str> = parents.iter().map(String::as_str).collect();
    let commit = commit_tree(&tree, &parents, message).await?;
    git::run(&["update-ref", "HEAD", &commit]).await?;
    Ok(commit)
}

/// The task's branch, with the work that is `elsewhere`, where the agent ended, if git can merge the two.
///
/// If it cannot, the branch stays as the agent left it, and the other commits are found as leftovers.
async fn bring_to_branch(checkout: &Checkout, branch: &str, elsewhere: String) -> Result<String> {
    let own = match git::run(&["rev-parse", "--verify", branch]).await {
        Ok(own) => own,
        // The agent removed `.git` or made a new one, so the files are all that there is.
        Err(_)
            if git::run(&["merge-base", &checkout.start, &elsewhere])
                .await
                .is_err() =>
        {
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
        Ok(tree) => {
            commit_tree(
                &tree,
                &[&own, &elsewhere],
                "Merge the work that was on another branch",
            )
            .await
        }
        Err(_) => Ok(own),
    }
}

async fn commit_tree(tree: &str, parents: &[&str], message: &str) -> Result<String> {
    let mut arguments = vec!["commit-tree", tree, "-m", message];
    for parent in parents {
        arguments.extend(["-p", parent]);
    }
    git::run(&arguments).await
}

async fn is_ancestor(ancestor: &str, commit: &str) -> bool {
    git::run(&["merge-base", "--is-ancestor", ancestor, commit])
        .await
        .is_ok()
}

/// The part of trunk that `merged` has and `parent` lacks, after a rebase or a merge left uncommitted.
async fn trunk_taken_in(checkout: &Checkout, merged: &str, parent: &str) -> Option<String> {
    let taken = git::run(&["merge-base", &checkout.trunk, merged])
        .await
        .ok()?;
    if is_ancestor(&taken, parent).await {
        None
    } else {
        Some(taken)
    }
}

pub async fn send_pack(
    checkout: &Checkout,
    head: &str,
    to_host: &mut (impl AsyncWrite + Unpin),
) -> Result<()> {
    let mut pack = git::start(&[
        "pack-objects",
        "--quiet",
        "--revs",
        "--delta-base-offset",
        "--stdout",
    ])?;
    let revisions = format!("{head}\n^{}\n^{}\n", checkout.start, checkout.trunk);
    pack.stdin
        .take()
        .context("git has no stdin")?
        .write_all(revisions.as_bytes())
        .await?;
    let sent = tokio::io::copy(
        &mut pack.stdout.take().context("git has no stdout")?,
        to_host,
    )
    .await;
    git::finish(pack, "pack-objects").await?;
    Ok(sent.map(drop)?)
}

pub async fn send_output(to_host: &mut (impl AsyncWrite + Unpin)) -> Result<()> {
    let output = Path::new(OUTPUT_DIR);
    let paths = if files::is_folder(output) {
        files::walk(output)
    } else {
        Vec::new()
    };
    for path in paths {
        files::make_readable(&path);
        let mut file = tokio::fs::File::open(&path).await?;
        let name = path.strip_prefix(OUTPUT_DIR)?.to_string_lossy();
        frame::send(to_host, &Some((name, file.metadata().await?.len()))).await?;
        tokio::io::copy(&mut file, to_host).await?;
    }
    Ok(frame::send(to_host, &None::<()>).await?)
}
