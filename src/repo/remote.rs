//! Fetching and pushing, through the git program and so with the operator's own credentials.
//!
//! No push here is forced. The remote's refs are only ever added to, fast-forwarded, or deleted by name and value.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Context, Result};

use super::program::{complaint, git, run};
use super::{Merge, Repo, ledger, oid};
use crate::documents::names::Sha;
use crate::group::Group;
use crate::problem::{problem, refuse};

/// Each agent branch as the remote had it when the daemon last took it in, which tells who has moved it since.
const SYNCED: &str = "refs/agentlab/synced";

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

    pub fn fetch_command(&self) -> Result<Command> {
        let Upstream { remote, trunk, .. } = self.upstream.as_ref().context("no remote is pinned")?;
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
            if let Push::Delete(tip) = push {
                command.arg(format!("--force-with-lease=refs/heads/{branch}:{tip}"));
            }
        }
        command.args(["--quiet", "--", remote]).args(pushes.iter().map(|(branch, push)| match push {
            Push::To(commit) => format!("{commit}:refs/heads/{branch}"),
            Push::Delete(_) => format!(":refs/heads/{branch}"),
        }));
        Ok(command)
    }

    pub fn fetch(&self) -> Result<()> {
        run(&mut self.fetch_command()?, "").map(drop).map_err(|error| self.unreachable(&error.to_string()))
    }

    /// Moves trunk to a commit that was made on `from`: on the remote, if there is one.
    pub fn publish(&self, trunk: &str, from: Sha, to: Sha) -> Result<()> {
        let Some(tracking) = self.tracking(trunk) else { return self.fast_forward(trunk, Some(from), to) };
        if let Err(error) = run(&mut self.push_command(&[(trunk.into(), Push::To(to))])?, "") {
            self.fetch().context("nothing was committed")?;
            match self.remote_branch(trunk) {
                // It arrived, and only the reply was lost.
                Some(now) if self.contains(now, to)? => {}
                now if now != Some(from) => return Err(anyhow::anyhow!(Moved)),
                _ => refuse!(
                    "the remote refused the commit: {error}",
                    "you need the right to push to {trunk} itself"
                ),
            }
        }
        // The daemon's fetch may have been quicker.
        let _ = self.git.reference_matching(&tracking, oid(to), true, oid(from), "agentlab");
        if let Some(local) =
            self.local_branch(trunk).filter(|local| self.contains(to, *local).unwrap_or(false))
        {
            // A courtesy: it is on the remote, whatever the working tree allows.
            let _ = self.fast_forward(trunk, Some(local), to);
        }
        Ok(())
    }

    /// Takes what people have done to the agents' branches on the remote into this repo's own.
    ///
    /// Returns those in which their commits conflict with a run's.
    pub fn take_in_branches(&self) -> Result<Vec<String>> {
        let (mut names, mut conflicting) = (BTreeSet::new(), Vec::new());
        for folder in self.tracking("").into_iter().chain([format!("{SYNCED}/")]) {
            let mut found = self.git.references_glob(&format!("{folder}agent/*"))?;
            names.extend(found.names().flatten().map(|name| name[folder.len()..].to_owned()));
        }
        let checkouts = self.checkouts()?;
        for name in
            names.into_iter().filter(|name| checkouts.iter().all(|(checked_out, _)| checked_out != name))
        {
            let synced = format!("{SYNCED}/{name}");
            let (base, ours, theirs) =
                (self.reference(&synced), self.local_branch(&name), self.remote_branch(&name));
            let wanted = match (ours, theirs) {
                _ if theirs == base => continue,
                _ if ours == base => theirs,
                (Some(ours), Some(theirs)) if self.contains(theirs, ours)? => Some(theirs),
                (Some(ours), Some(theirs)) if !self.contains(ours, theirs)? => {
                    match self.merge(theirs, ours)? {
                        Merge::Tree(tree) => Some(self.commit_as_daemon(
                            tree,
                            &[theirs, ours],
                            "Merge a run's work with commits pushed meanwhile\n",
                        )?),
                        Merge::Conflicts(_) => {
                            conflicting.push(name);
                            continue;
                        }
                    }
                }
                _ => ours.or(theirs),
            };
            if wanted != ours {
                self.set_reference(&format!("refs/heads/{name}"), wanted)?;
            }
            self.set_reference(&synced, theirs)?;
        }
        Ok(conflicting)
    }

    /// Makes the remote's ledger this repo's. One of its own that differs is kept under `refs/agentlab/`.
    pub fn take_in_ledger(&self) -> Result<()> {
        let (ours, Some(theirs)) = (self.local_branch(ledger::BRANCH), self.remote_branch(ledger::BRANCH))
        else {
            return Ok(());
        };
        if let Some(ours) = ours.filter(|ours| !self.contains(theirs, *ours).unwrap_or(false)) {
            self.set_reference(&format!("refs/agentlab/superseded/{ours}"), Some(ours))?;
        }
        self.move_branch(ledger::BRANCH, ours, theirs)
    }

    fn unreachable(&self, cause: &str) -> anyhow::Error {
        let remote = self.upstream.as_ref().map_or("", |upstream| &upstream.remote);
        problem(
            format!("{remote} cannot be reached ({cause})"),
            format!("see whether `git fetch {remote}` works"),
        )
    }

    fn tracking(&self, branch: &str) -> Option<String> {
        Some(format!("refs/remotes/{}/{branch}", self.upstream.as_ref()?.remote))
    }

    fn set_reference(&self, name: &str, to: Option<Sha>) -> Result<()> {
        match (to, self.git.find_reference(name)) {
            (Some(to), _) => drop(self.git.reference(name, oid(to), true, "agentlab")?),
            (None, Ok(mut reference)) => reference.delete()?,
            (None, Err(_)) => {}
        }
        Ok(())
    }
}

/// Runs a fetch or a push with nobody to type a password, and kills it with its helpers if it is dropped.
pub async fn unattended(command: Command) -> Result<()> {
    let mut command = tokio::process::Command::from(command);
    command.env("GIT_TERMINAL_PROMPT", "0").process_group(0).stdin(std::process::Stdio::null());
    let child = command.stdout(std::process::Stdio::null()).stderr(std::process::Stdio::piped()).spawn()?;
    let group = Group::led_by(&child, rustix::process::Signal::TERM);
    let output = child.wait_with_output().await?;
    group.spare();
    anyhow::ensure!(output.status.success(), "{}", complaint(&output.stderr));
    Ok(())
}

impl std::fmt::Display for Moved {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .write_str("trunk keeps moving on the remote, so nothing was committed; run the command again")
    }
}
