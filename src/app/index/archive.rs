//! The finished tasks of one board. They are read from git only when somebody asks for them.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use elsa::sync::FrozenMap;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::Inputs;
use super::recent_commits::RecentCommits;
use super::task_file::LoadedTask;
use super::update::{self, OpenTasks, Sources};
use super::working_set::Gathered;
use crate::app::board::client_view::ClientView;
use crate::app::board::filter::TaskFilter;
use crate::gate::Chain;
use crate::git::Repo;
use crate::git::ledger::Ledger;
use crate::model::config::Config;
use crate::model::names::{Sha, TaskId};
use crate::model::task_status::TaskStatus;
use crate::planner::assess::assess_finished;
use crate::store::index::{
    FinishedTask, FinishedTotals, IndexError, IndexFile, IndexResult, IndexedTask, KeptFolder,
    Position, Selection,
};

pub struct Archive {
    pub totals: FinishedTotals,
    /// The ids that the board has in memory, and that are therefore left out here.
    excluded: HashSet<TaskId>,
    shared_index: Arc<Mutex<IndexFile>>,
    /// Made if the shared index fails, or has moved on to another commit of trunk.
    own_index: Arc<Mutex<Option<IndexFile>>>,
    /// It has only the tasks that both of these admit.
    filter: TaskFilter,
    client_view: Option<Arc<ClientView>>,
    /// What [`Self::get`] has lent out.
    loaded: FrozenMap<TaskId, Box<TaskStatus>>,
    folder: PathBuf,
    chain: Chain,
    config: Arc<Config>,
    ledger: Ledger,
    position: Position,
    tree: Sha,
    now: Timestamp,
}

impl Archive {
    pub(super) fn new(
        shared_index: Arc<Mutex<IndexFile>>,
        inputs: Inputs<'_>,
        position: Position,
        in_memory: &Gathered,
    ) -> Self {
        let ids = in_memory.tasks.iter().map(|facts| facts.id.clone());
        Self {
            totals: in_memory.totals.clone(),
            excluded: ids.collect(),
            shared_index,
            own_index: Arc::default(),
            filter: TaskFilter::default(),
            client_view: None,
            loaded: FrozenMap::new(),
            folder: inputs.repo.folder().into(),
            chain: inputs.chain.clone(),
            config: inputs.trunk.approved.config.clone(),
            ledger: inputs.ledger.for_reading_tasks(),
            position,
            tree: inputs.trunk.tree,
            now: inputs.now,
        }
    }

    /// A copy with fewer tasks. Of its totals, only the number in each state is counted.
    pub fn narrowed(
        &self,
        filter: &TaskFilter,
        client_view: Option<Arc<ClientView>>,
    ) -> Result<Self> {
        let mut archive = Self {
            totals: FinishedTotals::default(),
            excluded: self.excluded.clone(),
            shared_index: self.shared_index.clone(),
            own_index: self.own_index.clone(),
            filter: filter.clone(),
            client_view,
            loaded: FrozenMap::new(),
            folder: self.folder.clone(),
            chain: self.chain.clone(),
            config: self.config.clone(),
            ledger: self.ledger.for_reading_tasks(),
            position: self.position.clone(),
            tree: self.tree,
            now: self.now,
        };
        for state in archive.pick(Selection::Listed, |row| Some(row.finished?.state))? {
            *archive.totals.tasks.entry(state).or_default() += 1;
        }
        Ok(archive)
    }

    fn admits(&self, row: &IndexedTask) -> bool {
        if self.filter.is_empty() && self.client_view.is_none() {
            return true;
        }
        let Some(FinishedTask { groups, .. }) = &row.finished else {
            return false;
        };
        let view = self.client_view.as_ref();
        self.filter.admits(groups, &self.config) && view.is_none_or(|view| view.admits(groups))
    }

    pub fn chain(&self) -> &Chain {
        &self.chain
    }

    /// How many of its tasks still have a file.
    pub fn listed_count(&self) -> usize {
        self.totals.tasks.values().sum::<u64>() as usize
    }

    /// The task stays in memory for as long as the board does.
    pub fn get(&self, id: &str) -> Result<Option<&TaskStatus>> {
        self.load(&[id])?;
        Ok(self.loaded.get(id))
    }

    /// Reads several tasks at once, which makes [`Self::get`] of each of them quick.
    pub fn load(&self, ids: &[&str]) -> Result<()> {
        let mut missing = ids.to_vec();
        missing.retain(|id| !self.excluded.contains(*id) && self.loaded.get(*id).is_none());
        if missing.is_empty() {
            return Ok(());
        }
        let rows: Vec<Option<IndexedTask>> =
            self.read_index(|index| missing.iter().map(|id| index.task(id)).collect())?;
        let mut rows: Vec<IndexedTask> = rows.into_iter().flatten().collect();
        rows.retain(|row| self.admits(row));
        for task in self.read(&rows)? {
            self.loaded.insert(task.facts.id.clone(), Box::new(task));
        }
        Ok(())
    }

    /// The tasks of these rows, in their order. Nothing of them is kept.
    pub fn read(&self, rows: &[IndexedTask]) -> Result<Vec<TaskStatus>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let repo = Repo::open(&self.folder)?;
        let ids: Vec<TaskId> = rows.iter().map(|row| row.id.clone()).collect();
        let records = self.ledger.read_tasks(&repo, &ids)?;
        let tasks = repo.read_each(rows, |repo, row| LoadedTask::read(repo, row.clone()))?;
        let mut all_facts = Vec::with_capacity(tasks.len());
        for (task, record) in tasks.iter().zip(&records) {
            all_facts.extend(task.facts(record, &self.config));
        }
        let tasks = assess_finished(all_facts, &self.config, self.now);
        match &self.client_view {
            Some(view) => Ok(tasks.iter().map(|task| view.redact(task)).collect()),
            None => Ok(tasks),
        }
    }

    /// What `pick` makes of each row that it wants.
    pub fn pick<T>(
        &self,
        selection: Selection,
        pick: impl Fn(IndexedTask) -> Option<T>,
    ) -> Result<Vec<T>> {
        self.pick_first(usize::MAX, selection, pick)
    }

    /// As [`Self::pick`], but it stops once it has `limit` of them.
    pub fn pick_first<T>(
        &self,
        limit: usize,
        selection: Selection,
        pick: impl Fn(IndexedTask) -> Option<T>,
    ) -> Result<Vec<T>> {
        self.read_index(|index| self.pick_in(index, limit, selection, &pick))
    }

    fn pick_in<T>(
        &self,
        index: &IndexFile,
        limit: usize,
        selection: Selection,
        pick: impl Fn(IndexedTask) -> Option<T>,
    ) -> IndexResult<Vec<T>> {
        let mut picked = Vec::new();
        index.visit_tasks(selection, |row| {
            if picked.len() == limit {
                return ControlFlow::Break(());
            }
            if !self.excluded.contains(&row.id)
                && self.admits(&row)
                && let Some(item) = pick(row)
            {
                picked.push(item);
            }
            ControlFlow::Continue(())
        })?;
        Ok(picked)
    }

    /// The folders that workspaces keep for these tasks.
    ///
    /// Every run's start asks for them, so a shared index that has moved on is good enough: a task
    /// that it calls finished is finished at a later commit.
    pub fn kept_folders(&self) -> Result<Vec<KeptFolder>> {
        let selection = Selection::WithKeptFolders;
        let folders_of = |row: IndexedTask| Some(row.finished?.kept_folders);
        let shared = self.pick_in(&self.shared_index.lock(), usize::MAX, selection, folders_of);
        let folders = shared.or_else(|_| self.pick(selection, folders_of))?;
        Ok(folders.concat())
    }

    fn read_index<T>(&self, read: impl Fn(&IndexFile) -> IndexResult<T>) -> Result<T> {
        let mut own_index = self.own_index.lock();
        let index = match &*own_index {
            Some(index) => index,
            None => match self.read_shared_index(&read) {
                Some(value) => return Ok(value),
                None => own_index.insert(self.make_own_index()?),
            },
        };
        Ok(read(index)?)
    }

    /// A later ledger in the index does no harm, since records are read from this board's own.
    fn read_shared_index<T>(&self, read: impl Fn(&IndexFile) -> IndexResult<T>) -> Option<T> {
        let index = self.shared_index.lock();
        let result = index.begin_reading().and_then(|()| {
            let is_ours = index.state()?.is_some_and(|state| {
                state.position.settings == self.position.settings
                    && state.position.trunk == self.position.trunk
            });
            if !is_ours {
                return Ok(None);
            }
            read(&index).map(Some)
        });
        let ended = index.abandon();
        match ended.and(result) {
            Ok(value) => value,
            Err(IndexError::Busy) => None,
            Err(IndexError::Unusable(_)) => {
                index.discard();
                None
            }
        }
    }

    fn make_own_index(&self) -> Result<IndexFile> {
        let repo = Repo::open(&self.folder)?;
        let sources = Sources {
            repo: &repo,
            chain: &self.chain,
            config: &self.config,
            ledger: &self.ledger,
            position: &self.position,
            tree: self.tree,
            recent: &RecentCommits::read(&repo, self.position.trunk, self.position.approval)?,
            now: self.now,
        };
        let index = IndexFile::in_memory()?;
        index.begin_writing()?;
        update::update(&index, None, &sources, &mut OpenTasks::new())?;
        index.end()?;
        Ok(index)
    }
}
