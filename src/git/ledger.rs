//! The branch `agentlab/ledger`, which records what happened. Its tip is the present, and its
//! history is the audit log.

mod format;
mod join;
pub mod lease;
mod repair;
pub mod tampering;
mod task_file;
#[cfg(test)]
mod tests;
mod tickets;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use self::format::{DAEMON_FILE, EXECUTIONS_FOLDER, Format};
pub use self::join::take_in;
pub use self::repair::{damage, repair};
use self::task_file::StoredTask;
pub use self::tickets::{OpenTickets, TicketChange, taken_ticket};
use super::{Repo, TreeEdits};
use crate::base::problem::problem;
use crate::base::{fail_points, text};
use crate::model::names::{Name, Sha, TaskId};
use crate::model::progress::execution_id;
use crate::model::records::{DaemonRecord, ExecutionRecord, Tampering, TargetRecord, TaskRecord};

pub const BRANCH: &str = "agentlab/ledger";
/// The folder of refs that holds [`BRANCH`].
pub const FOLDER: &str = "agentlab";
/// Follows the branch from outside `refs/heads`, where tidying up branches does not reach.
const SPARE_REF: &str = "refs/agentlab/spare-ledger";
const TARGETS_FOLDER: &str = "targets";
const TAMPERING_FOLDER: &str = "tampering";
const MAX_SUBJECT_LENGTH: usize = 200;

/// A task's record, or the reason why it cannot be read.
pub type TaskEntry = Result<Arc<TaskRecord>, String>;

/// The ledger as of one commit. Tasks are read on demand, since there may be very many.
#[derive(Default)]
pub struct Ledger {
    head: Option<Head>,
    /// The commit that is read in place of the branch, if any.
    fetched_head: Option<Sha>,
    pub daemon: DaemonRecord,
    /// By [`execution_id`]. A record that cannot be read is held as the reason why.
    pub executions: HashMap<String, Result<ExecutionRecord, String>>,
    /// By name. A record that cannot be read is left out, and the daemon looks again.
    pub targets: BTreeMap<String, Arc<TargetRecord>>,
    pub tickets: OpenTickets,
    /// By the commit that was found.
    pub tampering: BTreeMap<String, Tampering>,
    task_cache: Mutex<HashMap<TaskId, CachedTask>>,
}

#[derive(Clone, Copy)]
struct Head {
    commit: Sha,
    tree: Sha,
    format: Format,
    has_tasks: bool,
}

struct CachedTask {
    /// `None` if the ledger has no record of the task.
    stored: Option<Result<StoredTask, String>>,
    /// The task has changed since it was read. Its unchanged runs can still be reused.
    is_stale: bool,
}

pub enum Record {
    Task(TaskRecord),
    Execution(ExecutionRecord),
    Daemon(DaemonRecord),
    Target(Name, Box<TargetRecord>),
    Tampering(Tampering),
}

/// A task's new record, with one line that says what has changed.
pub struct TaskUpdate {
    pub message: String,
    pub record: TaskRecord,
}

impl Ledger {
    /// Catches up with the branch. It reads the daemon's record and the executions that have
    /// changed, and no task.
    pub fn refresh(&mut self, repo: &Repo) -> Result<()> {
        let commit = self
            .fetched_head
            .or_else(|| repo.branch(BRANCH))
            .or_else(|| repo.local_branch(BRANCH))
            .or_else(|| repo.reference(SPARE_REF));
        self.read_at(repo, commit)
    }

    /// From now on it reads a remote's ledger as git last fetched it, if that has all of this repo's.
    /// That is for a clone which has pinned no remote, and only looks on.
    pub fn prefer_fetched(&mut self, repo: &Repo) -> Result<()> {
        let mut newest = repo.local_branch(BRANCH);
        for remote in repo.git.remotes()?.iter_bytes() {
            let remote = String::from_utf8_lossy(remote);
            let Some(theirs) = repo.reference(&format!("refs/remotes/{remote}/{BRANCH}")) else {
                continue;
            };
            if newest.map_or(Ok(true), |newest| repo.contains(theirs, newest))? {
                newest = Some(theirs);
            }
        }
        self.fetched_head = newest;
        Ok(())
    }

    /// As [`Self::refresh`], for this commit in place of the branch's.
    pub fn read_at(&mut self, repo: &Repo, commit: Option<Sha>) -> Result<()> {
        if commit == self.head() {
            return Ok(());
        }
        let Some(commit) = commit else {
            *self = Self::default();
            return Ok(());
        };
        if let Err(error) = self.move_to(repo, commit) {
            *self = Self::default();
            return Err(explain_damage(error));
        }
        Ok(())
    }

    fn move_to(&mut self, repo: &Repo, commit: Sha) -> Result<()> {
        let old_tree = self.tree();
        let tree = repo.tree_of(commit)?;
        let format = Format::of(repo, tree)?;

        let changes = repo.changes_under(EXECUTIONS_FOLDER, old_tree, tree)?;
        let records = repo.read_each(&changes, |repo, change| {
            format::read_json(repo, &change.path, change.new)
        })?;
        for (change, record) in changes.iter().zip(records) {
            let id = change.path.stem();
            match record {
                Some(record) => self.executions.insert(id.to_owned(), record),
                None => self.executions.remove(id),
            };
        }

        self.daemon = read_daemon_record(repo, tree)?.unwrap_or_default();
        self.tickets.follow(repo, old_tree, tree)?;
        format::follow_folder(&mut self.targets, repo, TARGETS_FOLDER, old_tree, tree)?;
        format::follow_folder(&mut self.tampering, repo, TAMPERING_FOLDER, old_tree, tree)?;

        let cache = self.task_cache.get_mut();
        if !cache.is_empty() {
            for id in task_file::changed_ids(repo, old_tree, tree)? {
                if let Some(cached) = cache.get_mut(&id) {
                    cached.is_stale = true;
                }
            }
        }

        self.head = Some(Head {
            commit,
            tree,
            format,
            has_tasks: task_file::has_any(repo, tree)?,
        });
        Ok(())
    }

    /// The commit that was last read. `None` if there is no ledger.
    pub fn head(&self) -> Option<Sha> {
        self.head.map(|head| head.commit)
    }

    /// A copy at the same commit that has no executions and no cached tasks.
    pub fn for_reading_tasks(&self) -> Self {
        Self {
            head: self.head,
            ..Self::default()
        }
    }

    fn tree(&self) -> Option<Sha> {
        self.head.map(|head| head.tree)
    }

    pub fn exists(&self) -> bool {
        self.head.is_some()
    }

    /// Whether any task has a record.
    pub fn has_tasks(&self) -> bool {
        self.head.is_some_and(|head| head.has_tasks)
    }

    /// A task's record, or `None` if it has none. The answer is cached until
    /// [`Self::retain_tasks`] forgets it.
    pub fn task(&self, repo: &Repo, id: &TaskId) -> Result<Option<TaskEntry>> {
        Ok(self.stored_task(repo, id)?.map(to_entry))
    }

    /// As [`Self::task`], but a record that cannot be read counts as none.
    pub fn readable_task(&self, repo: &Repo, id: &TaskId) -> Result<Option<Arc<TaskRecord>>> {
        Ok(self.task(repo, id)?.and_then(Result::ok))
    }

    fn stored_task(&self, repo: &Repo, id: &TaskId) -> Result<Option<Result<StoredTask, String>>> {
        let Some(tree) = self.tree() else {
            return Ok(None);
        };
        let mut cache = self.task_cache.lock();
        if let Some(cached) = cache.get(id)
            && !cached.is_stale
        {
            return Ok(cached.stored.clone());
        }
        let outdated = cache.remove(id).and_then(|cached| cached.stored?.ok());
        let stored = task_file::read(repo, tree, id, outdated).map_err(explain_damage)?;
        let cached = CachedTask {
            stored: stored.clone(),
            is_stale: false,
        };
        cache.insert(id.clone(), cached);
        Ok(stored)
    }

    /// Reads many tasks' records on every core, in the order of `ids`, and caches none.
    pub fn read_tasks(&self, repo: &Repo, ids: &[TaskId]) -> Result<Vec<Option<TaskEntry>>> {
        let Some(tree) = self.tree() else {
            return Ok(vec![None; ids.len()]);
        };
        let tasks = task_file::read_many(repo, tree, ids).map_err(explain_damage)?;
        Ok(tasks.into_iter().map(|task| task.map(to_entry)).collect())
    }

    /// The tasks whose records were added, changed or removed since an earlier [`Self::head`],
    /// sorted. With no `since`, that is every task that has a record.
    ///
    /// It fails if the repo no longer has the commit `since`.
    pub fn changed_tasks(&self, repo: &Repo, since: Option<Sha>) -> Result<Vec<TaskId>> {
        let old_tree = since.map(|commit| repo.tree_of(commit)).transpose()?;
        let ids = match (old_tree, self.tree()) {
            (_, Some(tree)) => task_file::changed_ids(repo, old_tree, tree),
            (Some(old_tree), None) => task_file::changed_ids(repo, None, old_tree),
            (None, None) => Ok(Vec::new()),
        };
        ids.map_err(explain_damage)
    }

    /// Forgets each cached task for which `keep` is false.
    pub fn retain_tasks(&mut self, mut keep: impl FnMut(&TaskId) -> bool) {
        let cache = self.task_cache.get_mut();
        cache.retain(|id, _| keep(id));
        cache.shrink_to(cache.len() * 2);
    }

    /// Writes what differs from the stored record, and returns the new commit. A ledger in an
    /// earlier format is first migrated, in a commit of its own.
    ///
    /// It fails if the branch has moved since the last refresh, so a lost race loses no record.
    pub fn append(&mut self, repo: &Repo, message: &str, record: &Record) -> Result<Sha> {
        self.migrate(repo)?;
        let mut edits = TreeEdits::new();
        match record {
            Record::Task(task) => edits = self.edits_for_task(repo, task)?,
            Record::Execution(execution) => {
                let id = execution_id(execution.approval, &execution.runs);
                let path = format!("{EXECUTIONS_FOLDER}/{}/{id}.json", format::shard(&id));
                edits.insert(path, Some(format::to_json(execution)?));
            }
            Record::Target(name, target) => {
                let path = format!("{TARGETS_FOLDER}/{name}.json");
                edits.insert(path, Some(format::to_json(target)?));
            }
            Record::Tampering(tampering) => {
                let path = format!("{TAMPERING_FOLDER}/{}.json", tampering.commit);
                edits.insert(path, Some(format::to_json(tampering)?));
            }
            Record::Daemon(daemon) => {
                edits.insert(DAEMON_FILE.into(), Some(format::to_json(daemon)?));
            }
        }
        self.commit(repo, &text::short(message, MAX_SUBJECT_LENGTH), edits)
    }

    /// As [`Self::append`], with the records of several tasks in one commit.
    pub fn append_tasks(&mut self, repo: &Repo, updates: &[TaskUpdate]) -> Result<Sha> {
        self.migrate(repo)?;
        let mut edits = TreeEdits::new();
        let mut lines = Vec::new();
        for update in updates {
            edits.extend(self.edits_for_task(repo, &update.record)?);
            lines.push(text::short(&update.message, MAX_SUBJECT_LENGTH));
        }
        let mut message = lines.join("\n");
        if updates.len() > 1 {
            message = format!("Update {} tasks\n\n{message}", updates.len());
        }
        self.commit(repo, &message, edits)
    }

    fn edits_for_task(&self, repo: &Repo, task: &TaskRecord) -> Result<TreeEdits> {
        let stored = self.stored_task(repo, &task.id)?.and_then(Result::ok);
        task_file::edits(&task.id, stored.as_ref(), task)
    }

    fn migrate(&mut self, repo: &Repo) -> Result<()> {
        let Some(head) = self.head else {
            return Ok(());
        };
        if head.format == Format::CURRENT {
            return Ok(());
        }
        let edits = task_file::split_long_files(repo, head.tree).map_err(explain_damage)?;
        let message = format!("Migrate the ledger to format {}", Format::CURRENT.number());
        self.commit(repo, &message, edits)?;
        Ok(())
    }

    fn commit(&mut self, repo: &Repo, message: &str, mut edits: TreeEdits) -> Result<Sha> {
        Format::CURRENT.write(&mut edits);
        let parent = self.head();
        let tree = repo.edit_tree(self.tree(), &edits)?;
        let message = format!("{message}\n");
        let commit = repo.commit_as_daemon(tree, parent.as_slice(), &message)?;
        let _fail_point = fail_points::around("ledger write");
        repo.move_branch(BRANCH, parent, commit)?;
        self.refresh(repo)?;
        Ok(commit)
    }

    /// Brings the branch back if it has been deleted. Returns whether it did.
    pub fn restore(&self, repo: &Repo) -> Result<bool> {
        if repo.local_branch(BRANCH).is_some() {
            return Ok(false);
        }
        let candidates = [self.head(), repo.reference(SPARE_REF)];
        for commit in candidates.into_iter().flatten() {
            if repo.has_commit(commit) {
                repo.move_branch(BRANCH, None, commit)?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Moves the spare ref, from which [`Self::restore`] works.
    pub fn keep_spare(&self, repo: &Repo) -> Result<()> {
        match self.head() {
            Some(head) => move_spare(repo, head),
            None => Ok(()),
        }
    }
}

/// Whether the remote, as it was last fetched, has just this repo's ledger.
pub fn is_pushed(repo: &Repo) -> bool {
    repo.local_branch(BRANCH) == repo.remote_branch(BRANCH)
}

fn to_entry(stored: Result<StoredTask, String>) -> TaskEntry {
    stored.map(|stored| stored.record)
}

fn move_spare(repo: &Repo, commit: Sha) -> Result<()> {
    if repo.reference(SPARE_REF) == Some(commit) {
        return Ok(());
    }
    repo.set_reference(SPARE_REF, Some(commit))
}

/// In a clone with no ledger of its own, the spare follows the remote's as it was last fetched.
pub(super) fn keep_remotes_as_spare(repo: &Repo) -> Result<()> {
    match repo.remote_branch(BRANCH) {
        Some(theirs) if repo.local_branch(BRANCH).is_none() => move_spare(repo, theirs),
        _ => Ok(()),
    }
}

/// The daemon that owns the ledger as of this commit.
pub fn owner(repo: &Repo, commit: Sha) -> Result<Option<DaemonRecord>> {
    repo.tree_of(commit)
        .and_then(|tree| read_daemon_record(repo, tree))
        .map_err(explain_damage)
}

fn read_daemon_record(repo: &Repo, tree: Sha) -> Result<Option<DaemonRecord>> {
    let entry = repo.entry(tree, DAEMON_FILE)?;
    Ok(format::read_json(repo, DAEMON_FILE, entry)?.and_then(Result::ok))
}

fn explain_damage(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<git2::Error>() {
        Some(cause) if is_lost_object(cause) => problem(
            format!("{BRANCH} is damaged: {}", cause.message()),
            "run `agentlab doctor --fix`",
        ),
        _ => error,
    }
}

/// libgit2 gives no code when the lost object is a folder on the way to a path.
fn is_lost_object(error: &git2::Error) -> bool {
    error.code() == git2::ErrorCode::NotFound || error.class() == git2::ErrorClass::Odb
}
