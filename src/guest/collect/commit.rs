//! Commits the index, and brings the result to the task's branch, on top of where the run started.

use anyhow::Result;

use crate::paths::in_git_dir;
use crate::protocol::message::Checkout;
use crate::{git, git_dir};

/// Holds the agent's own commits when the branch gets only their result.
pub const REWRITTEN_REF: &str = "refs/agentlab/rewritten";

#[derive(Clone, Copy)]
pub struct CommitOptions<'a> {
    /// The message for what the agent left uncommitted.
    pub message: &'a str,
    /// The files become one commit on the start. So they do if the agent rewrote what it was given.
    pub flatten: bool,
}

#[derive(Clone)]
struct Head {
    commit: String,
    tree: String,
}

/// Remembers the tree of the last run's start, since tasks that queue start from the same commit.
#[derive(Default)]
pub struct TreeCache {
    last_start: Option<Head>,
}

/// Returns the head for the task's branch.
///
/// The clone's refs are moved too, so that collecting again after the host has crashed yields the
/// same commit.
pub async fn commit_to_branch(
    checkout: &Checkout,
    options: CommitOptions<'_>,
    trees: &mut TreeCache,
) -> Result<String> {
    let is_on_branch = git_dir::is_on_branch(&checkout.branch);
    let agents_head = read_head(checkout, trees).await;
    let mut tip = commit_index(checkout, agents_head.as_ref(), options.message).await?;
    if !is_on_branch {
        tip = merge_into_branch(checkout, tip).await?;
        git::run(&["update-ref", &branch_ref(checkout), &tip]).await?;
    }
    if is_on_branch && agents_head.is_some_and(|head| head.commit == checkout.start) {
        return Ok(tip);
    }
    if !options.flatten && is_ancestor(&checkout.start, &tip).await {
        return Ok(tip);
    }
    // The agent only moved its branch back to trunk. As a commit, that would delete the work of the
    // earlier runs.
    if tip == checkout.trunk {
        return Ok(checkout.start.clone());
    }
    flatten(checkout, &tip, options.message).await
}

/// Puts the files of `tip` on the branch as one commit on the run's start.
async fn flatten(checkout: &Checkout, tip: &str, message: &str) -> Result<String> {
    let start = checkout.start.as_str();
    let tree = format!("{tip}^{{tree}}");
    let head = if let Some(trunk) = newly_merged_trunk(checkout, tip, start).await {
        commit_tree(&tree, &[start, &trunk], message).await?
    } else if git::succeeds(&["diff-tree", "--quiet", start, &tree]).await {
        start.to_owned()
    } else {
        commit_tree(&tree, &[start], message).await?
    };
    git::run(&["update-ref", REWRITTEN_REF, tip]).await?;
    git::run(&["update-ref", &branch_ref(checkout), &head]).await?;
    Ok(head)
}

/// Returns `None` if `HEAD` is on a branch that has no commit yet.
async fn read_head(checkout: &Checkout, trees: &mut TreeCache) -> Option<Head> {
    if let Some(known) = &trees.last_start
        && known.commit == checkout.start
        && is_head_at_start(checkout)
    {
        return Some(known.clone());
    }
    let ids = git::run(&["rev-parse", "HEAD", "HEAD^{tree}"]).await.ok()?;
    let (commit, tree) = ids.split_once('\n')?;
    let head = Head {
        commit: commit.into(),
        tree: tree.into(),
    };
    if head.commit == checkout.start {
        trees.last_start = Some(head.clone());
    }
    Some(head)
}

/// Whether the agent has neither committed nor left its branch. In any doubt this is false.
pub fn is_head_at_start(checkout: &Checkout) -> bool {
    git_dir::is_on_branch(&checkout.branch)
        && git_dir::branch_file_names(&checkout.branch, &checkout.start)
}

/// Returns the commit that has the index's files. That is `head` if nothing was left uncommitted.
async fn commit_index(checkout: &Checkout, head: Option<&Head>, message: &str) -> Result<String> {
    let tree = git::run(&["write-tree"]).await?;
    let mut parents = Vec::new();
    if let Some(head) = head {
        parents.push(head.commit.clone());
        if in_git_dir("MERGE_HEAD").exists() {
            parents.extend(newly_merged_trunk(checkout, "MERGE_HEAD", &head.commit).await);
        }
        if tree == head.tree && parents.len() == 1 {
            return Ok(head.commit.clone());
        }
    }
    let parents: Vec<&str> = parents.iter().map(String::as_str).collect();
    let commit = commit_tree(&tree, &parents, message).await?;
    if is_head_at_start(checkout) {
        git_dir::set_branch(&checkout.branch, &commit)?;
    } else {
        git::run(&["update-ref", "HEAD", &commit]).await?;
    }
    Ok(commit)
}

/// Merges the commit at which the agent ended, `elsewhere`, with the task's branch.
///
/// If git cannot merge the two, the branch stays as the agent left it, and the other commits are
/// found as leftovers.
async fn merge_into_branch(checkout: &Checkout, elsewhere: String) -> Result<String> {
    let own = if let Ok(own) = git::run(&["rev-parse", "--verify", &branch_ref(checkout)]).await {
        own
    } else if git::succeeds(&["merge-base", &checkout.start, &elsewhere]).await {
        checkout.start.clone()
    } else {
        // The agent removed `.git` or made a new one, so the files are all that there is.
        return Ok(elsewhere);
    };
    if is_ancestor(&own, &elsewhere).await {
        return Ok(elsewhere);
    }
    if is_ancestor(&elsewhere, &own).await || is_ancestor(&elsewhere, &checkout.trunk).await {
        return Ok(own);
    }
    let Ok(tree) = git::run(&["merge-tree", "--write-tree", &own, &elsewhere]).await else {
        return Ok(own);
    };
    let message = "Merge the work that was on another branch";
    commit_tree(&tree, &[&own, &elsewhere], message).await
}

async fn commit_tree(tree: &str, parents: &[&str], message: &str) -> Result<String> {
    let mut arguments = vec!["commit-tree", tree, "-m", message];
    for parent in parents {
        arguments.extend(["-p", parent]);
    }
    git::run(&arguments).await
}

/// Returns the latest commit of trunk that `merged` has and `parent` lacks. There is one after a
/// rebase, or after a merge that was left uncommitted.
async fn newly_merged_trunk(checkout: &Checkout, merged: &str, parent: &str) -> Option<String> {
    let merge_base = ["merge-base", &checkout.trunk, merged];
    let commit = git::run(&merge_base).await.ok()?;
    if is_ancestor(&commit, parent).await {
        return None;
    }
    Some(commit)
}

async fn is_ancestor(ancestor: &str, commit: &str) -> bool {
    git::succeeds(&["merge-base", "--is-ancestor", ancestor, commit]).await
}

fn branch_ref(checkout: &Checkout) -> String {
    format!("refs/heads/{}", checkout.branch)
}
