//! Validates a commit's documents, and holds an agent's branch to the policy.

use std::collections::BTreeSet;

use anyhow::Result;

use super::control_repo::ControlRepo;
use super::lint::{self, Diagnostic};
use crate::base::problem::refuse;
use crate::gate::policy::{BranchReview, Policy};
use crate::git::Repo;
use crate::model::names::{Name, Sha, TaskId};
use crate::store::secrets::Secrets;

/// The agent and the task that a branch `agent/AGENT/TASK` belongs to.
pub struct BranchOwner {
    pub agent: Name,
    task: TaskId,
}

impl BranchOwner {
    /// Returns `None` if the branch is not an agent's.
    pub fn of_branch(name: &str) -> Result<Option<Self>> {
        // The name may begin with a remote's, as in `origin/agent/claude/fix`.
        let with_slash = format!("/{name}");
        let Some((_, agent_and_task)) = with_slash.split_once("/agent/") else {
            return Ok(None);
        };
        let Some(owner) = Self::parse(agent_and_task) else {
            refuse!(
                "{name} looks like an agent's branch, but is not agent/AGENT/TASK",
                "rename it, or say whose it is with --branch"
            );
        };
        Ok(Some(owner))
    }

    fn parse(agent_and_task: &str) -> Option<Self> {
        let (agent, task) = agent_and_task.split_once('/')?;
        // Work that could not go on the task's own branch is on `TASK--run-N`.
        let task = task.split("--run-").next()?;
        Some(Self {
            agent: agent.parse().ok()?,
            task: task.parse().ok()?,
        })
    }
}

/// The diagnostics in what is staged that HEAD does not have.
pub fn staged(repo: &Repo) -> Result<BTreeSet<Diagnostic>> {
    // Before the first commit there is no HEAD.
    let before = match repo.resolve("HEAD") {
        Ok(head) => Some(repo.tree_of(head)?),
        Err(_) => None,
    };
    lint::diagnostics(repo, repo.staged_tree()?, before)
}

/// The diagnostics at `head` that were not there when it left `base`.
pub fn documents(repo: &Repo, base: Option<Sha>, head: Sha) -> Result<BTreeSet<Diagnostic>> {
    let before = match base {
        Some(base) => Some(repo.tree_of(repo.merge_base(base, head)?.unwrap_or(base))?),
        None => None,
    };
    lint::diagnostics(repo, repo.tree_of(head)?, before)
}

/// The diagnostics in its documents, and its findings under the policy last approved on the base.
pub fn agent_branch(
    control: &mut ControlRepo,
    owner: &BranchOwner,
    base: Option<Sha>,
    head: Sha,
) -> Result<BTreeSet<Diagnostic>> {
    let base = match base {
        Some(base) => base,
        None => control.trunk()?.head,
    };
    let repo = &control.repo;
    if !control.chain.advance(repo, base)? {
        let base = base.short();
        refuse!(
            "the base {base} does not descend from the root of trust",
            "pass trunk to --base, and check the root"
        );
    }
    let config = &control.chain.current().config;
    let secrets = Secrets::default();
    secrets.refresh(&control.state_dir)?;
    let mask = secrets.mask(config);
    let policy = Policy {
        config,
        mask: &mask,
        agent: &owner.agent,
        task: &owner.task,
    };
    let work = BranchReview::of(repo, policy, base, head)?;
    let mut diagnostics = documents(repo, Some(base), head)?;
    diagnostics.extend(lint::policy_diagnostics(&work, &mask));
    Ok(diagnostics)
}
