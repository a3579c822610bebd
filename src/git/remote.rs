//! Fetching and pushing, through the git program and so with the operator's own credentials.
//!
//! A ref on the remote is only ever added, fast-forwarded, or replaced or deleted by naming its present value.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use super::program::{NoAnswer, complaint, git, run_within};
use super::{Merge, Repo, oid};
use crate::base::problem::{problem, refuse};
use crate::base::process_group::Group;
use crate::model::names::Sha;

/// Each agent branch as the remote had it when the daemon last took it in, which tells who has moved it since.
const SYNCED: &str = "refs/agentlab/synced";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, PartialEq)]
pub struct Upstream {
    pub remote: String,
    pub trunk: String,
    /// The daemon is another machine's, so the ledger and the agents' branches are the remote's too.
    pub is_everything: bool,
}

/// Trunk moved on the remote, so a commit that was made for it went nowhere.
#[derive(Debug)]
pub struct Moved;

pub enum Push {
    To(Sha),
    /// Only if the remote still has it at `from`.
    Replace {
        from: Sha,
        to: Sha,
    },
    /// Only if the remote still has it at this commit.
    Delete(Sha),
}

impl Repo {
    pub fn has_remote(&self, name: &str) -> bool {
        self.git.find_remote(name).is_ok()
    }

    /// As last fetched.
    pub fn remote_branch(&self, name: &str) -> Option<Sha> {
        self.reference(&self.tracking(name)?)
    }

    /// Where the remote had an agent's branch when that was last taken in.
    pub fn synced_branch(&self, name: &str) -> Option<Sha> {
        self.reference(&format!("{SYNCED}/{name}"))
    }

    /// How long a fetch or a push may take. It depends on this machine's link, so it is a git setting.
    pub fn remote_timeout(&self) -> Duration {
        let seconds = self
            .git
            .config()
            .and_then(|config| config.get_i64("agentlab.remoteTimeout"));
        seconds.map_or(DEFAULT_TIMEOUT, |seconds| {
            Duration::from_secs(seconds.clamp(1, 86_400).unsigned_abs())
        })
    }

    pub fn fetch_command(&self) -> Result<Command> {
        let Upstream { remote, trunk, .. } =
            self.upstream.as_ref().context("no remote is pinned")?;
        let mut command = git(&self.folder);
        command.args([
            "fetch",
            "--quiet",
            "--prune",
            "--no-tags",
            "--no-write-fetch-head",
            "--no-recurse-submodules",
        ]);
        command.args(["--no-auto-gc", "--refmap=", "--", remote]);
        command.args(
            [trunk, "agent/*", "agentlab/*"]
                .map(|name| format!("+refs/heads/{name}:refs/remotes/{remote}/{name}")),
        );
        Ok(command)
    }

    pub fn push_command(&self, pushes: &[(String, Push)]) -> Result<Command> {
        let Upstream { remote, .. } = self.upstream.as_ref().context("no remote is pinned")?;
        let mut command = git(&self.folder);
        // A mirror's own setting would force every ref.
        command.args([
            "-c",
            &format!("remote.{remote}.mirror=false"),
            "push",
            "--no-follow-tags",
            "--recurse-submodules=no",
        ]);
        for (branch, push) in pushes {
            if let Push::Delete(tip) | Push::Replace { from: tip, .. } = push {
                command.arg(format!("--force-with-lease=refs/heads/{branch}:{tip}"));
            }
        }
        command
            .args(["--quiet", "--", remote])
            .args(pushes.iter().map(|(branch, push)| match push {
                Push::To(commit) | Push::Replace { to: commit, .. } => {
                    format!("{commit}:refs/heads/{branch}")
                }
                Push::Delete(_) => format!(":refs/heads/{branch}"),
            }));
        Ok(command)
    }

    pub fn fetch(&self) -> Result<()> {
        // The fetch removes the tracking ref if the remote has lost the ledger.
        super::ledger::keep_remotes_as_spare(self)?;
        let fetched = run_within(&mut self.fetch_command()?, self.remote_timeout());
        fetched.map_err(|error| self.unreachable(&error.to_string()))
    }

    pub fn push(&self, branch: &str, push: Push) -> Result<()> {
        run_within(
            &mut self.push_command(&[(branch.into(), push)])?,
            self.remote_timeout(),
        )
    }

    /// Moves trunk to a commit that was made on `from`: on the remote, if there is one.
    pub fn publish(&self, trunk: &str, from: Sha, to: Sha) -> Result<()> {
        let Some(tracking) = self.tracking(trunk) else {
            return self.fast_forward(trunk, Some(from), to);
        };
        let pushed = self.push(trunk, Push::To(to));
        if pushed.is_err() || self.may_push_elsewhere() {
            let may_have_arrived = pushed
                .as_ref()
                .map_or_else(|error| error.is::<NoAnswer>(), |()| true);
            let unknown = "the commit may have arrived, so look before you try again";
            self.fetch().context(if may_have_arrived {
                unknown
            } else {
                "nothing was committed"
            })?;
            match (self.remote_branch(trunk), pushed) {
                // It arrived, even if the reply was lost.
                (Some(now), _) if self.contains(now, to)? => {}
                (now, Err(_)) if now != Some(from) => return Err(anyhow::anyhow!(Moved)),
                (_, Err(error)) if error.is::<NoAnswer>() => refuse!(
                    "the remote has not taken the commit: {error}",
                    "it may still do so, so look at `agentlab status` before you try again"
                ),
                (_, Err(error)) => refuse!(
                    "the remote refused the commit: {error}",
                    "you need the right to push to {trunk} itself"
                ),
                (_, Ok(())) => refuse!(
                    "the commit was pushed, but the {trunk} that is fetched does not have it",
                    "`git remote -v` must show one repo for both fetch and push"
                ),
            }
        }
        // The daemon's fetch may have been quicker.
        let _ = self
            .git
            .reference_matching(&tracking, oid(to), true, oid(from), "agentlab");
        if let Some(local) = self
            .local_branch(trunk)
            .filter(|local| self.contains(to, *local).unwrap_or(false))
        {
            // A courtesy: it is on the remote, whatever the working tree allows.
            let _ = self.fast_forward(trunk, Some(local), to);
        }
        Ok(())
    }

    fn may_push_elsewhere(&self) -> bool {
        let Ok(config) = self.git.config() else {
            return true;
        };
        let settings = config.entries(Some(r"^(remote\..*\.pushurl|url\..*\.pushinsteadof)$"));
        settings.map_or(true, |mut settings| settings.next().is_some())
    }

    /// Takes the commits that people have pushed to the agents' branches into this repo's own.
    ///
    /// A branch that the remote lacks, or has at an earlier commit, stays as it is: the remote may be new, or
    /// restored from a backup. Returns the branches in which people's commits conflict with a run's.
    pub fn take_in_branches(&self) -> Result<Vec<String>> {
        let mut names = BTreeSet::new();
        for folder in self.tracking("").into_iter().chain([format!("{SYNCED}/")]) {
            let mut found = self.git.references_glob(&format!("{folder}agent/*"))?;
            names.extend(
                found
                    .names()
                    .flatten()
                    .map(|name| name[folder.len()..].to_owned()),
            );
        }
        for (checked_out, _) in self.checkouts()? {
            names.remove(&checked_out);
        }
        let mut conflicting = Vec::new();
        for name in names {
            let theirs = self.remote_branch(&name);
            if theirs == self.synced_branch(&name) {
                continue;
            }
            if let Some(theirs) = theirs {
                let ours = self.local_branch(&name);
                let Some(wanted) = self.with_pushed_commits(&name, ours, theirs)? else {
                    conflicting.push(name);
                    continue;
                };
                if Some(wanted) != ours {
                    self.move_branch(&name, ours, wanted)?;
                }
            }
            self.set_reference(&format!("{SYNCED}/{name}"), theirs)?;
        }
        Ok(conflicting)
    }

    /// What a branch should be now that the remote has it at `theirs`. `None`: the two conflict.
    fn with_pushed_commits(
        &self,
        name: &str,
        ours: Option<Sha>,
        theirs: Sha,
    ) -> Result<Option<Sha>> {
        let Some(ours) = ours else {
            return Ok(Some(theirs));
        };
        // An older remote can bring back what has been replaced here.
        if self.contains(ours, theirs)? || self.has_set_aside(name, theirs)? {
            return Ok(Some(ours));
        }
        // If only the remote has moved, a person has added to the branch or rewritten it.
        if self.contains(theirs, ours)? || self.synced_branch(name) == Some(ours) {
            return Ok(Some(theirs));
        }
        match self.merge(theirs, ours)? {
            Merge::Tree(tree) => {
                let message = "Merge a run's work with commits pushed meanwhile\n";
                self.commit_as_daemon(tree, &[theirs, ours], message)
                    .map(Some)
            }
            Merge::Conflicts(_) => Ok(None),
        }
    }

    fn unreachable(&self, cause: &str) -> anyhow::Error {
        let remote = self
            .upstream
            .as_ref()
            .map_or("", |upstream| &upstream.remote);
        if let Some(Upstream { trunk, .. }) = &self.upstream
            && cause.contains("couldn't find remote ref")
        {
            return problem(
                format!(
                    "{remote} has no branch {trunk} (`git push {remote} {trunk}` gives it one)"
                ),
                "push it from a clone that has every approval",
            );
        }
        problem(
            format!("{remote} cannot be reached ({cause})"),
            format!("see whether `git fetch {remote}` works"),
        )
    }

    fn tracking(&self, branch: &str) -> Option<String> {
        Some(format!(
            "refs/remotes/{}/{branch}",
            self.upstream.as_ref()?.remote
        ))
    }
}

/// Runs a fetch or a push with nobody to type a password. At the limit, or if it is dropped, it is killed with its helpers.
pub async fn unattended(command: Command, limit: Duration) -> Result<()> {
    let mut command = tokio::process::Command::from(command);
    command
        .env("GIT_TERMINAL_PROMPT", "0")
        .process_group(0)
        .stdin(std::process::Stdio::null());
    let child = command
        .stdout(std::process::Stdio::null())
        .stderr(std::process::Stdio::piped())
        .spawn()?;
    let group = Group::led_by(&child, rustix::process::Signal::TERM);
    let output = tokio::time::timeout(limit, child.wait_with_output())
        .await
        .map_err(|_| NoAnswer(limit))??;
    group.spare();
    anyhow::ensure!(output.status.success(), "{}", complaint(&output.stderr));
    Ok(())
}

impl std::fmt::Display for Moved {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(
            "trunk keeps moving on the remote, so nothing was committed; run the command again",
        )
    }
}
