//! The branch `agentlab/ledger`: what happened. Its tip is the present, and its history the audit log.

mod join;
mod repair;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::join::take_in;
pub use self::repair::{damage, repair};
use super::{Change, Repo};
use crate::base::problem::{problem, refuse};
use crate::base::text;
use crate::model::layout;
use crate::model::names::{Sha, TaskId};
use crate::model::progress::execution_id;
use crate::model::records::{DaemonRecord, ExecutionRecord, TaskRecord};

pub const BRANCH: &str = "agentlab/ledger";
/// The first part of that name.
pub const FOLDER: &str = "agentlab";
/// Follows the branch from outside `refs/heads`, where tidying up branches does not reach.
const SPARE: &str = "refs/agentlab/spare-ledger";
const FORMAT: u32 = 1;
const DAEMON: &str = "daemon.json";

/// The ledger as of one commit. A record that cannot be read is held as the reason why.
#[derive(Default)]
pub struct Ledger {
    head: Option<(Sha, Sha)>,
    pub daemon: DaemonRecord,
    pub tasks: HashMap<String, Result<Arc<TaskRecord>, String>>,
    /// By [`execution_id`].
    pub executions: HashMap<String, Result<ExecutionRecord, String>>,
}

pub enum Record {
    Task(TaskRecord),
    Execution(ExecutionRecord),
    Daemon(DaemonRecord),
}

impl Ledger {
    /// Catches up with the branch, reading only the records that have changed.
    pub fn refresh(&mut self, repo: &Repo) -> Result<()> {
        let head = repo
            .branch(BRANCH)
            .or_else(|| repo.local_branch(BRANCH))
            .or_else(|| repo.reference(SPARE));
        if head == self.head.map(|(commit, _)| commit) {
            return Ok(());
        }
        let Some(head) = head else {
            *self = Self::default();
            return Ok(());
        };
        self.read_changes(repo, head).map_err(|error| {
            *self = Self::default();
            explain_damage(error)
        })
    }

    pub fn exists(&self) -> bool {
        self.head.is_some()
    }

    /// Brings the branch back if it has been deleted. Returns whether it did.
    pub fn restore(&self, repo: &Repo) -> Result<bool> {
        if repo.local_branch(BRANCH).is_some() {
            return Ok(false);
        }
        let known = [self.head.map(|(commit, _)| commit), repo.reference(SPARE)];
        let Some(head) = known
            .into_iter()
            .flatten()
            .find(|commit| repo.has_commit(*commit))
        else {
            return Ok(false);
        };
        repo.move_branch(BRANCH, None, head)?;
        Ok(true)
    }

    /// Moves the spare ref, from which [`Self::restore`] works.
    pub fn keep_spare(&self, repo: &Repo) -> Result<()> {
        match self.head {
            Some((head, _)) if repo.reference(SPARE) != Some(head) => {
                repo.set_reference(SPARE, Some(head))
            }
            _ => Ok(()),
        }
    }

    fn read_changes(&mut self, repo: &Repo, head: Sha) -> Result<()> {
        let tree = repo.tree_of(head)?;
        check_format(repo, tree)?;
        let changes = repo.changes_under("", self.head.map(|(_, known)| known), tree)?;
        let within = |folder: &str| -> Vec<&Change> {
            changes
                .iter()
                .filter(|change| layout::is_within(&change.path, folder))
                .collect()
        };
        update(&mut self.tasks, repo, &within("tasks"))?;
        update(&mut self.executions, repo, &within("executions"))?;
        for change in within(DAEMON) {
            self.daemon = read(repo, change)?.and_then(Result::ok).unwrap_or_default();
        }
        self.head = Some((head, tree));
        Ok(())
    }

    pub fn task(&self, id: &TaskId) -> Option<&Arc<TaskRecord>> {
        self.tasks.get(&**id)?.as_ref().ok()
    }

    /// Fails if the branch has moved since this was refreshed: a lost race never loses a record.
    ///
    /// Returns the new commit.
    pub fn append(&mut self, repo: &Repo, message: &str, record: &Record) -> Result<Sha> {
        let (path, json) = match record {
            Record::Task(task) => (sharded("tasks", &task.id), pretty(task)?),
            Record::Execution(execution) => (
                sharded(
                    "executions",
                    &execution_id(execution.approval, &execution.runs),
                ),
                pretty(execution)?,
            ),
            Record::Daemon(daemon) => (DAEMON.into(), pretty(daemon)?),
        };
        let (parent, base) = self.head.unzip();
        let tree = repo.tree_with(
            base,
            &BTreeMap::from([("FORMAT".into(), format!("{FORMAT}\n")), (path, json)]),
        )?;
        let commit = repo.commit_as_daemon(
            tree,
            parent.as_slice(),
            &format!("{}\n", text::short(message, 200)),
        )?;
        let _effect = crate::base::fail_points::around("ledger write");
        repo.move_branch(BRANCH, parent, commit)?;
        self.refresh(repo)?;
        Ok(commit)
    }
}

/// In a clone with no ledger of its own, the spare follows the remote's as it was last fetched.
pub(super) fn keep_remotes_as_spare(repo: &Repo) -> Result<()> {
    match repo.remote_branch(BRANCH) {
        Some(theirs)
            if repo.local_branch(BRANCH).is_none() && repo.reference(SPARE) != Some(theirs) =>
        {
            repo.set_reference(SPARE, Some(theirs))
        }
        _ => Ok(()),
    }
}

/// Whose daemon the ledger at this commit says that it is.
pub fn owner(repo: &Repo, commit: Sha) -> Result<Option<DaemonRecord>> {
    let read = || {
        let Some(entry) = repo
            .entry(repo.tree_of(commit)?, DAEMON)?
            .filter(|entry| entry.is_regular())
        else {
            return Ok(None);
        };
        Ok(serde_json::from_slice(&repo.blob(entry.id)?).ok())
    };
    read().map_err(explain_damage)
}

fn explain_damage(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<git2::Error>() {
        Some(cause) if cause.code() == git2::ErrorCode::NotFound => problem(
            format!("{BRANCH} is damaged: {}", cause.message()),
            "run `agentlab doctor --fix`",
        ),
        _ => error,
    }
}

fn check_format(repo: &Repo, tree: Sha) -> Result<()> {
    let Some(entry) = repo
        .entry(tree, "FORMAT")?
        .filter(|entry| entry.is_regular())
    else {
        refuse!(
            "the branch {BRANCH} has no FORMAT file, so it is not a ledger",
            "rename that branch, or reset it to the ledger's last commit"
        );
    };
    let format = text::short(&String::from_utf8_lossy(&repo.blob(entry.id)?), 20);
    if format != FORMAT.to_string() {
        refuse!(
            "the ledger is in format {format}, and this agentlab reads format {FORMAT}",
            "upgrade agentlab"
        );
    }
    Ok(())
}

/// 256 folders keep each append small, however many records there are.
fn sharded(folder: &str, id: &str) -> String {
    format!("{folder}/{}/{id}.json", &text::digest([id])[..2])
}

fn pretty(record: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(record)? + "\n")
}

fn update<T: DeserializeOwned + Send>(
    records: &mut HashMap<String, Result<T, String>>,
    repo: &Repo,
    changes: &[&Change],
) -> Result<()> {
    for (change, record) in changes
        .iter()
        .zip(repo.read_each(changes, |repo, change| read(repo, change))?)
    {
        match record {
            Some(record) => records.insert(change.path.stem().into(), record),
            None => records.remove(change.path.stem()),
        };
    }
    Ok(())
}

/// `None`: the record is gone.
fn read<T: DeserializeOwned>(
    repo: &Repo,
    Change { path, new, .. }: &Change,
) -> Result<Option<Result<T, String>>> {
    let bytes = new
        .filter(|entry| entry.is_regular())
        .map(|entry| repo.blob(entry.id))
        .transpose()?;
    let unreadable = |error| {
        format!("{BRANCH}:{path} cannot be read ({error}); restore it from that branch's history")
    };
    Ok(bytes.map(|bytes| serde_json::from_slice(&bytes).map_err(unreadable)))
}
