//! Carries an agent's commits in a project to other machines, through the control repo's remote.
//!
//! The project's own remote must get nothing before a signature. So the commits are packed into
//! one file, on a branch that is never merged and that no workspace is sent.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Read;

use anyhow::{Context, Result, ensure};

use super::Mirror;
use crate::base::problem::refuse;
use crate::git::{Quarantine, Repo};
use crate::model::layout;
use crate::model::names::{Sha, TaskId};

const FOLDER: &str = "agentlab/code";
const PACK_FILE: &str = "work.pack";

/// The control repo's branch that holds this head of a task's work.
pub fn code_branch(task: &TaskId, work: Sha) -> String {
    format!("{FOLDER}/{task}/{work}")
}

pub fn is_code_branch(name: &str) -> bool {
    layout::is_within(name, FOLDER)
}

/// The names of a task's code branches, here and on the remote.
pub fn code_branches_of(control: &Repo, task: &TaskId) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    let pattern = format!("refs/*/{FOLDER}/{task}/*");
    let mut references = control.git.references_glob(&pattern)?;
    for reference in references.names().flatten() {
        if let Some(start) = reference.find(FOLDER) {
            names.insert(reference[start..].to_owned());
        }
    }
    Ok(names)
}

impl Repo {
    /// Stores in the control repo what the work adds to the project's commits, which are `known`.
    pub fn export_work(
        &self,
        control: &Repo,
        task: &TaskId,
        work: Sha,
        known: &[Sha],
    ) -> Result<()> {
        let branch = code_branch(task, work);
        if control.local_branch(&branch).is_some() {
            return Ok(());
        }
        let mut packer = self.pack(&[work], known)?;
        let mut pack = Vec::new();
        let mut output = packer.stdout.take().context("git has no stdout")?;
        output.read_to_end(&mut pack)?;
        ensure!(packer.wait()?.success(), "git could not pack the work");

        let tree = control.tree_with(None, &BTreeMap::from([(PACK_FILE, pack)]))?;
        let commit = control.commit_as_daemon(tree, &[], &format!("The work on {task}\n"))?;
        control.move_branch(&branch, None, commit)
    }
}

impl Mirror {
    /// Takes the work from the control repo, unless the mirror has it.
    pub fn require_work(&self, control: &Repo, task: &TaskId, work: Sha) -> Result<()> {
        if self.has_commit(work) {
            return Ok(());
        }
        let branch = code_branch(task, work);
        let commit = control.local_branch(&branch);
        let Some(commit) = commit.or_else(|| control.remote_branch(&branch)) else {
            refuse!(
                "the work on {task} is on the branch {branch}, which this machine does not have",
                "wait until the daemon has pushed it, or do this on the daemon's machine"
            );
        };
        let file = control.entry(control.tree_of(commit)?, PACK_FILE)?;
        let file = file.with_context(|| format!("{branch} has no {PACK_FILE}"))?;
        let quarantine = Quarantine::new(self.git_dir())?;
        fs::write(quarantine.inbox(), control.blob(file.id)?)?;
        if let Err(error) = self.take_whole_pack(&quarantine) {
            refuse!(
                "the work on {task} cannot be read ({error}); its project may no longer have the \
                 commit that it was built on",
                "`agentlab revise {task} --update` moves it"
            );
        }
        ensure!(self.has_commit(work), "{branch} does not hold the work");
        Ok(())
    }
}
