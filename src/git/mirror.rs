//! This machine's copy of a project. It has objects of its own, apart from the control repo's and
//! from every other project's.
//!
//! The remote's branches are under `refs/remotes/origin/`. Nothing is ever pruned, so a rewritten
//! project loses no work.

mod code_branch;

use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

pub use self::code_branch::{code_branch, code_branches_of, is_code_branch};
use super::external::{download, init_repo, lock, own_folder};
use super::program::{git, run};
use super::remote::Upstream;
use super::tags::REMOTE_TAGS;
use super::{Merge, Repo};
use crate::base::fail_points;
use crate::base::problem::refuse;
use crate::base::text;
use crate::model::config::Project;
use crate::model::names::{Name, Sha};
use crate::model::project::BranchName;

const REMOTE: &str = "origin";
const REMOTE_BRANCHES: &str = "refs/remotes/origin/";

/// Where the remote's `HEAD` was at the last fetch.
const REMOTE_HEAD: &str = "refs/agentlab/remote-head";

/// The setting that holds the name of the branch which the remote's `HEAD` names.
const DEFAULT_BRANCH_SETTING: &str = "agentlab.defaultBranch";

/// The setting that holds the URL, once that has been fetched without an error.
const FETCHED_URL_SETTING: &str = "agentlab.fetchedUrl";

pub struct Mirror {
    repo: Repo,
    /// The project's own branch.
    pub branch: BranchName,
    /// Its head when the mirror was opened.
    pub head: Sha,
}

impl Deref for Mirror {
    type Target = Repo;

    fn deref(&self) -> &Repo {
        &self.repo
    }
}

impl Repo {
    /// Where this control repo keeps a project's mirror. Another URL under the same name may be
    /// another client's repo, so it gets a mirror of its own.
    pub fn mirror_folder(&self, name: &Name, project: &Project) -> PathBuf {
        let digest = text::digest([&project.url.0]);
        own_folder(self).join(format!("projects/{name}-{}", &digest[..8]))
    }
}

impl Mirror {
    /// Opens the mirror as it was last fetched.
    pub fn open(control: &Repo, name: &Name, project: &Project) -> Result<Self> {
        let folder = control.mirror_folder(name, project);
        let url = &project.url.0;
        let mut repo = None;
        if folder.join(".git/objects").is_dir() {
            repo = Some(init_repo(&folder)?);
        }
        match repo {
            Some(repo) if setting(&repo, FETCHED_URL_SETTING).as_ref() == Some(url) => {
                Self::at_branch(repo, project)
            }
            _ => refuse!(
                "{name} has not been fetched to this machine",
                "see whether `git ls-remote {url}` works here"
            ),
        }
    }

    /// Fetches the project's branches and tags, and opens the mirror.
    pub fn fetch(control: &Repo, name: &Name, project: &Project) -> Result<Self> {
        let _lock = lock(control, &format!("project-{name}"))?;
        let mut repo = init_repo(&control.mirror_folder(name, project))?;
        let url = &project.url.0;
        let is_first_fetch = setting(&repo, FETCHED_URL_SETTING).as_ref() != Some(url);
        if setting(&repo, "remote.origin.url").as_ref() != Some(url) {
            repo.set("remote.origin.url", url)?;
            repo.set("gc.pruneExpire", "never")?;
            repo.set("gc.autoDetach", "false")?;
        }
        if let Err(error) = fetch_refs(control, &repo, project) {
            // A git that was killed leaves its lock files, and only this lock's holder writes there.
            repo.upstream = Some(Upstream {
                remote: REMOTE.into(),
                trunk: String::new(),
                is_everything: true,
            });
            repo.break_stale_locks()?;
            refuse!(
                "it cannot be fetched ({error})",
                "see whether `git ls-remote {url}` works here, and mend its `url` if it has moved"
            );
        }
        if project.branch.is_none() {
            follow_default_branch(control, &repo, is_first_fetch)?;
        }
        if is_first_fetch {
            repo.set(FETCHED_URL_SETTING, url)?;
        }
        Self::at_branch(repo, project)
    }

    fn at_branch(repo: Repo, project: &Project) -> Result<Self> {
        let default = || setting(&repo, DEFAULT_BRANCH_SETTING)?.parse().ok();
        let branch = project.branch.clone().or_else(default);
        if let Some(branch) = &branch
            && let Some(head) = tip(&repo, branch)
        {
            let branch = branch.clone();
            return Ok(Self { repo, branch, head });
        }
        let pattern = format!("{REMOTE_BRANCHES}*");
        if repo.git.references_glob(&pattern)?.next().is_none() {
            refuse!("it is empty", "push a first commit to it");
        }
        match branch {
            Some(branch) => refuse!(
                "it has no branch {branch}",
                "give the project's `branch` the name of one that it has"
            ),
            None => refuse!(
                "its remote names no default branch",
                "give the project a `branch`"
            ),
        }
    }

    /// Where the remote had a branch at the last fetch.
    pub fn tip(&self, branch: &str) -> Option<Sha> {
        tip(&self.repo, branch)
    }

    /// Whether the remote has this branch, or others that would keep git from making it.
    pub fn is_name_taken(&self, branch: &str) -> Result<bool> {
        let pattern = format!("{REMOTE_BRANCHES}{branch}/*");
        let is_folder = self.repo.git.references_glob(&pattern)?.next().is_some();
        Ok(is_folder || self.tip(branch).is_some())
    }

    /// Moves a branch of the remote to `commit`, only if it is at `from` there. With no `from`, the
    /// remote must not have the branch.
    pub fn push_exactly(
        &self,
        control: &Repo,
        branch: &BranchName,
        from: Option<Sha>,
        commit: Sha,
    ) -> Result<()> {
        let expected = from.map(|tip| tip.to_string()).unwrap_or_default();
        let mut command = git(&self.repo.folder);
        command.args([
            "push",
            "--quiet",
            "--no-follow-tags",
            "--recurse-submodules=no",
        ]);
        command.arg(format!("--force-with-lease=refs/heads/{branch}:{expected}"));
        command.args(["--", REMOTE, &format!("{commit}:refs/heads/{branch}")]);
        let _fail_point = fail_points::around("project push");
        download(control, &mut command)
    }

    /// Asks the remote whether it would take a push from this machine, and sends it nothing.
    pub fn check_push_access(&self, control: &Repo) -> Result<()> {
        let mut command = git(&self.repo.folder);
        command.args(["push", "--dry-run", "--quiet", "--no-verify"]);
        let refspec = format!("{}:refs/heads/{}", self.head, self.branch);
        download(control, command.args(["--", REMOTE, &refspec]))
    }

    /// Whether the project has a commit's changes: by a merge, a squash or a rebase. `since` is a
    /// commit of the project that is known not to have them.
    pub fn has_taken(&self, commit: Sha, since: Sha) -> Result<bool> {
        if !self.has_commit(commit) {
            return Ok(false);
        }
        if self.contains(self.head, commit)? {
            return Ok(true);
        }
        if self.merge_base(self.head, commit)?.is_none() {
            return Ok(false);
        }
        let parent = self.commit(commit)?.parents.first().copied();
        for candidate in self.main_line(self.head, since)? {
            let tree = self.tree_of(candidate)?;
            if self.merge(candidate, commit)? != Merge::Tree(tree) {
                continue;
            }
            // A commit that only undoes part of its own branch changes nothing in a merge either.
            match self.apply(parent.unwrap_or(commit), commit, candidate)? {
                Merge::Tree(applied) if applied != tree => {}
                _ => return Ok(true),
            }
        }
        Ok(false)
    }
}

/// Reads one of agentlab's own settings, without starting git.
fn setting(repo: &Repo, key: &str) -> Option<String> {
    repo.git.config().ok()?.get_string(key).ok()
}

fn tip(repo: &Repo, branch: &str) -> Option<Sha> {
    repo.reference(&format!("{REMOTE_BRANCHES}{branch}"))
}

fn fetch_refs(control: &Repo, repo: &Repo, project: &Project) -> Result<()> {
    if project.branch.is_some() {
        return download(control, &mut fetch_command(repo));
    }
    let mut with_head = fetch_command(repo);
    with_head.arg(format!("+HEAD:{REMOTE_HEAD}"));
    match download(control, &mut with_head) {
        // Git has no exit code of its own for a `HEAD` that names no commit.
        Err(error) if error.to_string().contains("couldn't find remote ref") => {
            repo.set_reference(REMOTE_HEAD, None)?;
            download(control, &mut fetch_command(repo))
        }
        result => result,
    }
}

fn fetch_command(repo: &Repo) -> Command {
    let mut command = git(&repo.folder);
    command.env("LC_ALL", "C");
    command.args(["fetch", "--quiet", "--prune", "--no-tags"]);
    command.args(["--no-write-fetch-head", "--no-recurse-submodules"]);
    command.args(["--refmap=", "--", REMOTE]);
    command.arg(format!("+refs/heads/*:{REMOTE_BRANCHES}*"));
    command.arg(format!("+refs/tags/*:{REMOTE_TAGS}*"));
    command
}

/// Asks the remote for its default branch, unless its `HEAD` is where the known one is.
fn follow_default_branch(control: &Repo, repo: &Repo, is_first_fetch: bool) -> Result<()> {
    let Some(remote_head) = repo.reference(REMOTE_HEAD) else {
        return Ok(());
    };
    let known = setting(repo, DEFAULT_BRANCH_SETTING);
    if !is_first_fetch && known.and_then(|branch| tip(repo, &branch)) == Some(remote_head) {
        return Ok(());
    }
    let mut ask = git(&repo.folder);
    ask.args(["remote", "set-head", REMOTE, "--auto"]);
    download(control, &mut ask).context("its default branch cannot be found out")?;
    let pointer = format!("{REMOTE_BRANCHES}HEAD");
    let target = run(git(&repo.folder).args(["symbolic-ref", &pointer]))?;
    run(git(&repo.folder).args(["symbolic-ref", "--delete", &pointer]))?;
    let branch = target.trim_start_matches(REMOTE_BRANCHES);
    repo.set(DEFAULT_BRANCH_SETTING, branch)
}
