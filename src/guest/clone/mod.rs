//! The workspace's clone, which is checked out for a run and then wiped of all that the run
//! touched.
//!
//! The wipe comes after a run rather than before one, so a new task waits only for what has changed
//! on trunk.

mod kept;
mod packs;
mod snapshot;
mod sparse;
mod state;
mod store;
mod supplies;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

use self::packs::{PACKS_DIR, Packs};
use self::snapshot::Snapshot;
use self::state::{STATE_FILE, State};
use self::store::Store;
use crate::collect::{self, BlindWrites, CommitOptions, TreeCache};
use crate::ctime::{self, Ctime};
use crate::disk::Trimmer;
use crate::paths::{GUEST_DIR, STORE_DIR, in_git_dir};
use crate::protocol::message::{Checkout, Collected, SettledFolder, SparseCheckout};
use crate::protocol::supply::{Stock, Supply};
use crate::protocol::{OUTPUT_DIR, REPO_DIR, RUN_HOME};
use crate::{files, git_dir, npm};

#[derive(Default)]
pub struct WorkspaceClone {
    packs: Packs,
    store: Store,
    /// The checkout that this process made after the last run, if no run has begun since.
    idle: Option<CleanCheckout>,
    run: Option<ActiveRun>,
    /// When the latest checkout was ready.
    run_began: Option<Ctime>,
    /// What the present run wrote to ignored paths, apart from caches.
    ignored_files: Vec<PathBuf>,
    blind_writes: BlindWrites,
    trees: TreeCache,
    trimmer: Trimmer,
}

/// A checkout of trunk that nobody had changed. It is remembered in memory, where no agent can
/// write.
struct CleanCheckout {
    commit: String,
    omitted_folders: Vec<String>,
    snapshot: Snapshot,
    index: Vec<u8>,
}

struct ActiveRun {
    /// The run as the host described it. Its agent can rewrite the copy on disk.
    checkout: Checkout,
    /// The checkout that the run's own was made from.
    base: Option<CleanCheckout>,
}

impl WorkspaceClone {
    /// Returns the commits whose whole history the guest has.
    pub fn known_commits(&self) -> &[String] {
        &self.packs.commits
    }

    /// The digests of all that is stored. The host keeps them, where no agent can write.
    pub fn memory(&self) -> Result<String> {
        Ok(serde_json::to_string(&(&self.packs, &self.store))?)
    }

    pub fn recall(&mut self, memory: &str) -> Result<()> {
        (self.packs, self.store) = serde_json::from_str(memory)?;
        self.packs.verify()?;
        self.store.verify(None, None)?;
        Ok(())
    }

    pub fn stock(&mut self) -> Result<&Stock> {
        // With an idle checkout, the store was verified when the last run ended.
        if self.idle.is_none() {
            self.store.verify(self.run_began, None)?;
        }
        Ok(&self.store.stock)
    }

    pub async fn store(
        &mut self,
        supply: Supply,
        bytes: &mut (impl AsyncRead + Unpin),
    ) -> Result<()> {
        self.store.receive(supply, bytes).await
    }

    /// Takes in a pack ahead of a checkout. Only an idle clone is known to be able to hold one.
    pub async fn store_history(
        &mut self,
        commit: &str,
        pack: &mut (impl AsyncRead + Unpin),
    ) -> Result<()> {
        if self.idle.is_none() || self.packs.is_full() {
            return Ok(());
        }
        self.packs.receive(pack, &[commit]).await
    }

    /// Returns the time from which writes count against the disk limit.
    ///
    /// A chat's later turns make no checkout, and count from now.
    pub fn writes_count_since(&mut self) -> Ctime {
        *self.run_began.get_or_insert_with(Ctime::just_before_now)
    }

    pub fn current_run(&self) -> Option<Checkout> {
        if let Some(run) = &self.run {
            return Some(run.checkout.clone());
        }
        match State::read()? {
            State::Run(checkout) => Some(*checkout),
            State::Idle { .. } | State::Disposable => None,
        }
    }

    /// Checks out a run's branch. Work that is found in the clone is moved aside first, and the
    /// folder that it went to is returned.
    pub async fn prepare(
        &mut self,
        mut checkout: Checkout,
        pack: &mut (impl AsyncRead + Unpin),
    ) -> Result<Option<String>> {
        let mut base = self.idle.take();
        self.run = None;
        self.ignored_files.clear();
        self.blind_writes = BlindWrites::default();
        if checkout.sparse.is_some() && !sparse::is_supported().await {
            checkout.sparse = None;
        }

        let is_untouched = base.as_ref().is_some_and(|base| base.snapshot.is_current());
        let mut kept_folder = None;
        if !is_untouched && state::clone_holds_work().await? {
            kept_folder = Some(kept::keep_clone(&format!("before-{}", checkout.run))?);
            base = None;
        }
        State::Disposable.write()?;
        base.take_if(|base| base.omitted_folders != omitted_folders(&checkout));
        if base.is_none() {
            self.packs.verify()?;
            self.store.remove_if_unknown()?;
            files::remove_contents(Path::new(REPO_DIR))?;
            reset_workspace(checkout.sparse.as_ref())?;
        }
        git_dir::configure(Some(&checkout))?;
        self.receive_pack(&checkout, pack).await?;
        let clean_commit = match &base {
            Some(base) if is_untouched => Some(base.commit.as_str()),
            _ => None,
        };
        check_out_branch(&checkout, clean_commit).await?;
        supplies::install(&checkout).await?;
        if let Some(sparse) = &checkout.sparse {
            sparse::write_given_files(sparse)?;
            self.blind_writes = BlindWrites::watch(sparse);
        }

        State::Run(Box::new(checkout.clone())).write()?;
        self.run_began = Some(Ctime::of(&fs::metadata(STATE_FILE)?));
        self.run = Some(ActiveRun { checkout, base });
        Ok(kept_folder)
    }

    async fn receive_pack(
        &mut self,
        checkout: &Checkout,
        pack: &mut (impl AsyncRead + Unpin),
    ) -> Result<()> {
        let mut pack = BufReader::new(pack);
        // The host sends no pack if the clone has the commits.
        if pack.fill_buf().await?.is_empty() {
            return Ok(());
        }
        let commits = [checkout.trunk.as_str(), checkout.start.as_str()];
        self.packs.receive(&mut pack, &commits).await
    }

    pub async fn collect(
        &mut self,
        checkout: &Checkout,
        options: CommitOptions<'_>,
    ) -> Result<Collected> {
        git_dir::repair();
        git_dir::configure(Some(checkout))?;
        packs::link_into_clone()?;
        let work =
            collect::commit_all(checkout, options, &mut self.trees, &mut self.blind_writes).await?;
        self.ignored_files = work.ignored_files;
        Ok(work.collected)
    }

    /// Returns the kept folders that it removed.
    pub fn make_room(&mut self, settled: &[SettledFolder]) -> Vec<String> {
        self.trimmer.make_room(self.run_began, settled)
    }

    /// Ends a run, so that nothing that it left reaches the next one.
    ///
    /// With `keep_clone` the whole clone is moved aside, and without it only the ignored files that
    /// were collected. Returns the folder that they went to.
    pub async fn finish(&mut self, keep_clone: bool) -> Result<Option<String>> {
        let checkout = self.current_run();
        let mut base = self.run.take().and_then(|run| run.base);
        let ignored_files = std::mem::take(&mut self.ignored_files);
        self.blind_writes = BlindWrites::default();
        let name = checkout.as_ref().map_or("unknown-run", |run| &run.run);
        let kept_folder = if keep_clone {
            Some(kept::keep_clone(name)?)
        } else if ignored_files.is_empty() {
            None
        } else {
            Some(kept::keep_files(name, &ignored_files)?)
        };

        State::Disposable.write()?;
        // Without them, the next setup only takes longer.
        let _ = npm::keep_installs();
        self.packs.verify()?;
        let in_use = checkout.as_ref().map(|checkout| &checkout.supplies);
        if !self.store.verify(self.run_began, in_use)? {
            // Without their content in the store, the LFS files in the clone would look changed.
            base = None;
        }
        match checkout {
            Some(checkout) if self.packs.commits.contains(&checkout.trunk) => {
                self.return_to_trunk(&checkout, base).await?;
            }
            _ => {
                files::remove_contents(Path::new(REPO_DIR))?;
                reset_workspace(None)?;
            }
        }
        Ok(kept_folder)
    }

    /// Puts back the files that the run touched, or all of them if it cannot tell which those are.
    async fn return_to_trunk(
        &mut self,
        checkout: &Checkout,
        base: Option<CleanCheckout>,
    ) -> Result<()> {
        let sparse = checkout.sparse.as_ref();
        let mut snapshot_of_trunk = None;
        if let Some(base) = base
            && let Some(run_began) = self.run_began
            && ctime::shows_every_write(Path::new(REPO_DIR))
        {
            let is_complete = base.snapshot.remove_changed_files(run_began)?;
            reset_workspace(sparse)?;
            fs::write(in_git_dir("index"), &base.index)?;
            if is_complete && base.commit == checkout.trunk {
                snapshot_of_trunk = Some(base.snapshot);
            }
        } else {
            files::remove_contents(Path::new(REPO_DIR))?;
            reset_workspace(sparse)?;
        }

        let trunk_name = &checkout.trunk_name;
        git_dir::set_branch(trunk_name, &checkout.trunk)?;
        if snapshot_of_trunk.is_some() {
            git_dir::set_head(trunk_name)?;
        } else {
            let arguments = ["checkout", "--quiet", "--force", trunk_name, "--"];
            sparse::check_out(sparse, &arguments).await?;
        }
        self.become_idle(checkout, snapshot_of_trunk).await
    }

    /// `earlier` is a snapshot of the same files, if they have not been checked out again since.
    async fn become_idle(&mut self, checkout: &Checkout, earlier: Option<Snapshot>) -> Result<()> {
        let reflog_bytes = git_dir::reflog_size();
        State::Idle { reflog_bytes }.write()?;
        let index = fs::read(in_git_dir("index"))?;
        // The snapshot comes before the search for work, so that whenever a person's editor writes,
        // one of the two sees it.
        let snapshot = Snapshot::take(earlier.as_ref());
        let is_unchanged = earlier.is_some_and(|earlier| earlier.has_same_files(&snapshot));
        self.idle = None;
        if is_unchanged || !state::clone_holds_work().await? {
            self.idle = Some(CleanCheckout {
                commit: checkout.trunk.clone(),
                omitted_folders: omitted_folders(checkout),
                snapshot,
                index,
            });
        }
        Ok(())
    }
}

fn omitted_folders(checkout: &Checkout) -> Vec<String> {
    match &checkout.sparse {
        Some(sparse) => sparse.omitted_folders.keys().cloned().collect(),
        None => Vec::new(),
    }
}

/// Clears all that a run could write outside the clone's files, and gives those a new `.git`.
fn reset_workspace(sparse: Option<&SparseCheckout>) -> Result<()> {
    let spared = [PACKS_DIR, STORE_DIR, STATE_FILE, npm::KEPT_INSTALLS_DIR].map(Path::new);
    for path in files::list(Path::new(GUEST_DIR))? {
        if !spared.contains(&path.as_path()) {
            files::remove(&path)?;
        }
    }
    for shared_folder in ["/tmp", "/dev/shm"] {
        for path in files::list(Path::new(shared_folder)).unwrap_or_default() {
            // What cannot be removed here belongs to another user, so no agent put it there.
            let _ = files::remove(&path);
        }
    }
    fs::create_dir_all(RUN_HOME)?;
    fs::create_dir_all(OUTPUT_DIR)?;
    if sparse.is_some() {
        sparse::write_patterns(git_dir::INCLUSIVE_PATTERNS)?;
    }
    git_dir::configure(None)?;
    packs::link_into_clone()
}

/// `clean_commit` is the commit whose files the clone is known to have, unchanged.
async fn check_out_branch(checkout: &Checkout, clean_commit: Option<&str>) -> Result<()> {
    git_dir::set_branch(&checkout.trunk_name, &checkout.trunk)?;
    // This fails on a file that looks changed because it was committed before its attributes were.
    if let Some(from) = clean_commit
        && switch_clean_clone(from, checkout).await.is_ok()
    {
        return Ok(());
    }
    let Checkout { branch, start, .. } = checkout;
    let arguments = ["checkout", "--quiet", "--force", "-B", branch, start];
    sparse::check_out(checkout.sparse.as_ref(), &arguments).await
}

/// Does what `git checkout -B` does, without looking at every file.
async fn switch_clean_clone(from: &str, checkout: &Checkout) -> Result<()> {
    if from != checkout.start {
        // Git would read again each file that is no older than its index.
        let index = fs::File::open(in_git_dir("index"))?;
        index.set_modified(index.metadata()?.modified()? + Duration::from_secs(2))?;
        let arguments = ["read-tree", "-m", "-u", from, &checkout.start];
        sparse::check_out(checkout.sparse.as_ref(), &arguments).await?;
    }
    git_dir::set_branch(&checkout.branch, &checkout.start)?;
    git_dir::set_head(&checkout.branch)
}
