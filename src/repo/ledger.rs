//! The branch `agentlab/ledger`: what happened. Its tip is the present, and its history the audit log.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

use super::Repo;
use super::records::{DaemonRecord, ExecutionRecord, TaskRecord};
use crate::documents::names::{Sha, TaskId};
use crate::problem::refuse;
use crate::store::execution_id;
use crate::text;

pub const BRANCH: &str = "agentlab/ledger";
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
        let head = repo.branch(BRANCH);
        if head == self.head.map(|(commit, _)| commit) {
            return Ok(());
        }
        let Some(head) = head else {
            *self = Self::default();
            return Ok(());
        };
        let tree = repo.tree_of(head)?;
        check_format(repo, tree)?;
        let changed: Vec<_> = match self.head {
            Some((_, known)) => {
                repo.changes(known, tree)?.into_iter().map(|change| (change.path, change.new)).collect()
            }
            None => repo.files(tree, "")?.into_iter().map(|file| (file.path, Some(file.entry))).collect(),
        };
        for (path, entry) in changed {
            let bytes =
                entry.filter(|entry| entry.is_regular()).map(|entry| repo.blob(entry.id)).transpose()?;
            let unreadable = |error| {
                format!("{BRANCH}:{path} cannot be read ({error}); restore it from that branch's history")
            };
            match path.split('/').next().unwrap_or_default() {
                "tasks" => update(
                    &mut self.tasks,
                    path.stem(),
                    bytes.map(|bytes| serde_json::from_slice(&bytes).map_err(unreadable)),
                ),
                "executions" => update(
                    &mut self.executions,
                    path.stem(),
                    bytes.map(|bytes| serde_json::from_slice(&bytes).map_err(unreadable)),
                ),
                DAEMON => {
                    self.daemon =
                        bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
                }
                _ => {}
            }
        }
        self.head = Some((head, tree));
        Ok(())
    }

    pub fn task(&self, id: &TaskId) -> Option<&Arc<TaskRecord>> {
        self.tasks.get(&**id)?.as_ref().ok()
    }

    /// Fails if the branch has moved since this was refreshed: a lost race never loses a record.
    pub fn append(&mut self, repo: &Repo, message: &str, record: &Record) -> Result<()> {
        let (path, json) = match record {
            Record::Task(task) => (sharded("tasks", &task.id), pretty(task)?),
            Record::Execution(execution) => (
                sharded("executions", &execution_id(execution.approval, &execution.runs)),
                pretty(execution)?,
            ),
            Record::Daemon(daemon) => (DAEMON.into(), pretty(daemon)?),
        };
        let (parent, base) = self.head.unzip();
        let tree =
            repo.tree_with(base, &BTreeMap::from([("FORMAT".into(), format!("{FORMAT}\n")), (path, json)]))?;
        let commit =
            repo.commit_as_daemon(tree, parent.as_slice(), &format!("{}\n", text::short(message, 200)))?;
        let _effect = crate::crash::around("ledger write");
        repo.move_branch(BRANCH, parent, commit)?;
        self.refresh(repo)
    }
}

/// Whose daemon the ledger at this commit says that it is.
pub fn owner(repo: &Repo, commit: Sha) -> Result<Option<DaemonRecord>> {
    let entry = repo.entry(repo.tree_of(commit)?, DAEMON)?.filter(|entry| entry.is_regular());
    Ok(entry
        .map(|entry| repo.blob(entry.id))
        .transpose()?
        .and_then(|bytes| serde_json::from_slice(&bytes).ok()))
}

fn check_format(repo: &Repo, tree: Sha) -> Result<()> {
    let Some(entry) = repo.entry(tree, "FORMAT")?.filter(|entry| entry.is_regular()) else {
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

fn update<T>(records: &mut HashMap<String, T>, id: &str, record: Option<T>) {
    match record {
        Some(record) => records.insert(id.into(), record),
        None => records.remove(id),
    };
}
