//! The clone's life: checked out for a run, then wiped of all that the run touched.
//!
//! The wipe comes after a run rather than before one, so a new task waits only for what changed on trunk.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

use crate::packs::{PACKS_DIR, Packs};
use crate::protocol::message::{Checkout, Collected, SettledFolder};
use crate::protocol::{KEPT_DIR, OUTPUT_DIR, REPO_DIR, RUN_HOME};
use crate::stamps::{self, Moment, Stamps};
use crate::trim::Trimmer;
use crate::{collect, files, git, stage, tidy, worktrees};

pub const OWN_DIR: &str = "/workspace/.agentlab";
const INDEX: &str = "/workspace/repo/.git/index";
const STATE_FILE: &str = "/workspace/.agentlab/state.json";

#[derive(Default)]
pub struct WorkspaceClone {
    packs: Packs,
    /// This process made the present checkout, and no agent has run since.
    fresh: Option<Fresh>,
    /// The present run as the host described it. Its agent can rewrite the copy on disk.
    run: Option<Checkout>,
    /// The checkout that the present run was made from, and when it began.
    used: Option<(Fresh, Moment)>,
    /// When the latest checkout was ready.
    began: Option<Moment>,
    /// What the present run wrote to ignored paths, apart from caches.
    ignored_files: Vec<PathBuf>,
    trimmer: Trimmer,
}

/// It is in memory, where no agent can write.
struct Fresh {
    commit: String,
    stamps: Stamps,
    index: Vec<u8>,
}

/// What the clone holds. It is on disk because it must outlive the guest.
#[derive(Serialize, Deserialize)]
enum State {
    /// A run's work, which the host has not yet taken.
    Run(Checkout),
    /// A checkout of trunk. A longer reflog means that a person has committed, switched or stashed.
    Idle { reflog_bytes: u64 },
    /// Nothing of value.
    Scrap,
}

impl WorkspaceClone {
    pub fn inventory(&self) -> &[String] {
        &self.packs.commits
    }

    /// From when writes count against the disk limit. A chat's later turns make no checkout, and count from now.
    pub fn counting_since(&mut self) -> Moment {
        *self.began.get_or_insert_with(stamps::now)
    }

    pub fn note_written(&mut self, bytes: u64) {
        self.trimmer.note_written(bytes);
    }

    pub fn current_run(&self) -> Option<Checkout> {
        if self.run.is_some() {
            return self.run.clone();
        }
        match State::read()? {
            State::Run(checkout) => Some(checkout),
            State::Idle { .. } | State::Scrap => None,
        }
    }

    /// Checks out a run's branch. Work that is found in the clone is moved aside first.
    pub async fn prepare(
        &mut self,
        checkout: Checkout,
        pack: &mut (impl AsyncRead + Unpin),
    ) -> Result<Option<String>> {
        let fresh = self.fresh.take();
        self.run = None;
        self.used = None;
        self.ignored_files.clear();
        let untouched = fresh
            .as_ref()
            .filter(|fresh| fresh.stamps.hold(Path::new(REPO_DIR)));
        let has_work = untouched.is_none() && holds_work().await?;
        let kept = has_work
            .then(|| set_aside(&format!("before-{}", checkout.run)))
            .transpose()?;
        State::Scrap.write()?;
        if fresh.is_none() || has_work {
            self.packs.verify()?;
            files::empty(Path::new(REPO_DIR))?;
            start_over()?;
        }
        git::configure(Some(&checkout))?;

        let mut pack = BufReader::new(pack);
        // The host sends none if the clone has those commits.
        if !pack.fill_buf().await?.is_empty() {
            self.packs
                .receive(&mut pack, [&checkout.trunk, &checkout.start])
                .await?;
        }

        point(&checkout.trunk_name, &checkout.trunk)?;
        let is_switched = match untouched {
            // It fails on a file that looks changed because it was committed before its attributes were set.
            Some(fresh) => switch(&fresh.commit, &checkout).await.is_ok(),
            None => false,
        };
        if !is_switched {
            git::run(&[
                "checkout",
                "--quiet",
                "--force",
                "-B",
                &checkout.branch,
                &checkout.start,
            ])
            .await?;
        }
        State::Run(checkout.clone()).write()?;
        self.run = Some(checkout);
        self.began = Some(stamps::moment(&fs::metadata(STATE_FILE)?));
        self.used = fresh.zip(self.began);
        Ok(kept)
    }

    pub async fn collect(
        &mut self,
        checkout: &Checkout,
        message: &str,
        flatten: bool,
    ) -> Result<Collected> {
        let (collected, ignored_files) = collect::commit_all(checkout, message, flatten).await?;
        self.ignored_files = ignored_files;
        Ok(collected)
    }

    /// Returns the kept folders that had to go.
    pub fn make_room(&mut self, settled: &[SettledFolder]) -> Vec<String> {
        self.trimmer.make_room(self.began, settled)
    }

    /// Ends a run: nothing that it left reaches the next one.
    ///
    /// With `keep` the whole clone is moved aside, and without it only the ignored files that were collected.
    pub async fn finish(&mut self, keep: bool) -> Result<Option<String>> {
        let clone = Path::new(REPO_DIR);
        let run = self.current_run();
        self.run = None;
        let name = run.as_ref().map_or("unknown-run", |checkout| &checkout.run);
        let ignored_files = std::mem::take(&mut self.ignored_files);
        let kept = if keep {
            Some(set_aside(name)?)
        } else if ignored_files.is_empty() {
            None
        } else {
            Some(set_files_aside(name, &ignored_files)?)
        };
        State::Scrap.write()?;
        self.packs.verify()?;
        let run = run.filter(|checkout| self.packs.commits.contains(&checkout.trunk));
        let used = self
            .used
            .take()
            .filter(|_| run.is_some() && stamps::show_every_write(clone));
        let is_whole = match &used {
            Some((fresh, began)) => fresh.stamps.prune(clone, *began)?,
            None => files::empty(clone).map(|()| false)?,
        };
        start_over()?;
        let Some(Checkout {
            trunk_name, trunk, ..
        }) = run
        else {
            return Ok(kept);
        };

        point(&trunk_name, &trunk)?;
        used.iter()
            .try_for_each(|(fresh, _)| fs::write(INDEX, &fresh.index))?;
        let is_trunk = used
            .filter(|(fresh, _)| is_whole && fresh.commit == trunk)
            .map(|(fresh, _)| fresh.stamps);
        match is_trunk {
            Some(_) => point_head(&trunk_name)?,
            None => drop(git::run(&["checkout", "--quiet", "--force", &trunk_name, "--"]).await?),
        }
        State::Idle {
            reflog_bytes: reflog_bytes(),
        }
        .write()?;
        // Stamped first, so that whenever a person's editor writes, one of the two sees it.
        let (index, stamps) = (fs::read(INDEX)?, Stamps::of(clone, is_trunk.as_ref()));
        let is_clean =
            is_trunk.is_some_and(|before| before.has_files_of(&stamps)) || !holds_work().await?;
        self.fresh = is_clean.then_some(Fresh {
            commit: trunk,
            stamps,
            index,
        });
        Ok(kept)
    }
}

/// Clears all that a run could write outside the clone's files, and gives those a new `.git`.
fn start_over() -> Result<()> {
    for path in files::entries(Path::new(OWN_DIR))? {
        if path != Path::new(PACKS_DIR) && path != Path::new(STATE_FILE) {
            files::remove(&path)?;
        }
    }
    // What cannot be removed here belongs to another user, so no agent put it there.
    for shared in ["/tmp", "/dev/shm"] {
        files::entries(Path::new(shared))
            .unwrap_or_default()
            .iter()
            .for_each(|path| drop(files::remove(path)));
    }
    fs::create_dir_all(RUN_HOME).and(fs::create_dir_all(OUTPUT_DIR))?;
    git::configure(None)?;
    Packs::link_into_clone()
}

impl State {
    fn read() -> Option<Self> {
        files::unlock(Path::new(OWN_DIR));
        if !files::is_plain_file(Path::new(STATE_FILE)) {
            return None;
        }
        serde_json::from_slice(&fs::read(STATE_FILE).ok()?).ok()
    }

    fn write(&self) -> Result<()> {
        let draft = Path::new(OWN_DIR).join("state.new");
        files::write(&draft, &serde_json::to_string(self)?)?;
        if files::is_folder(Path::new(STATE_FILE)) {
            files::remove(Path::new(STATE_FILE))?;
        }
        Ok(fs::rename(draft, STATE_FILE)?)
    }
}

async fn holds_work() -> Result<bool> {
    Ok(match State::read() {
        Some(State::Idle {
            reflog_bytes: before,
        }) => reflog_bytes() != before || has_changed_files().await,
        // Half a checkout is not told apart from a person's files: both are kept.
        Some(State::Scrap) => files::entries(Path::new(REPO_DIR))?
            .iter()
            .any(|path| !path.ends_with(".git")),
        Some(State::Run(checkout)) if checkout.is_scratch => false,
        Some(State::Run(_)) | None => !files::entries(Path::new(REPO_DIR))?.is_empty(),
    })
}

/// Since the clone became idle.
async fn has_changed_files() -> bool {
    tidy::git_dir(&stage::in_clone(".git"));
    tidy::work_tree(Path::new(REPO_DIR));
    let status = git::feed(
        &[
            "--no-optional-locks",
            "status",
            "--porcelain",
            "-z",
            "--ignored",
        ],
        &[],
    )
    .await;
    let Ok(status) = status else { return true };
    let idle_since = fs::metadata(STATE_FILE)
        .ok()
        .map(|state| stamps::moment(&state));
    // A file that was committed before its attributes were set looks changed as soon as it is checked out.
    git::paths(&status).iter().any(
        |change| match change.to_string_lossy().strip_prefix(" M ") {
            Some(path) => stage::is_written_after(Path::new(path), idle_since),
            None => true,
        },
    )
}

/// Moves the clone's contents, so that a shell which stands in its folder is not stranded.
fn set_aside(name: &str) -> Result<String> {
    let folder = new_kept_folder(name)?;
    for path in files::entries(Path::new(REPO_DIR))? {
        move_to(
            &path,
            &Path::new(&folder).join(path.file_name().unwrap_or_default()),
        )?;
    }
    let output = Path::new(OUTPUT_DIR);
    if output.is_symlink() || files::entries(output).is_ok_and(|entries| !entries.is_empty()) {
        let mut place = format!("{folder}/agentlab-output");
        while Path::new(&place).symlink_metadata().is_ok() {
            place.push('+');
        }
        copy_in_temporary_targets(output);
        move_to(output, Path::new(&place))?;
    }
    let saved = Path::new(worktrees::SAVED_DIR);
    if files::is_folder(saved) {
        let mut place = format!("{folder}/agentlab-worktrees");
        while Path::new(&place).symlink_metadata().is_ok() {
            place.push('+');
        }
        move_to(saved, Path::new(&place))?;
    }
    Ok(folder)
}

/// `/tmp` is about to be wiped, so a link to a file there is replaced by a copy.
fn copy_in_temporary_targets(folder: &Path) {
    if !files::is_folder(folder) {
        return;
    }
    let links: Vec<PathBuf> = files::tree(folder)
        .map(|entry| entry.path())
        .filter(|path| path.is_symlink())
        .collect();
    for link in links {
        let Ok(target) = link.canonicalize() else {
            continue;
        };
        if target.starts_with("/tmp")
            && files::is_plain_file(&target)
            && fs::remove_file(&link).is_ok()
        {
            let _ = fs::copy(target, link);
        }
    }
}

fn set_files_aside(name: &str, paths: &[PathBuf]) -> Result<String> {
    let folder = new_kept_folder(name)?;
    for path in paths {
        let place = Path::new(&folder).join(path);
        fs::create_dir_all(place.parent().unwrap_or(&place))?;
        move_to(&stage::in_clone(path), &place)?;
    }
    Ok(folder)
}

fn new_kept_folder(name: &str) -> Result<String> {
    files::unlock(Path::new(KEPT_DIR));
    let mut folder = format!("{KEPT_DIR}/{name}");
    while Path::new(&folder).symlink_metadata().is_ok() {
        folder.push('+');
    }
    fs::create_dir_all(&folder)?;
    Ok(folder)
}

fn move_to(path: &Path, place: &Path) -> Result<()> {
    // Moving a folder rewrites its `..`, which takes the right to write to it.
    if files::is_folder(path) {
        files::unlock(path);
    }
    fs::rename(path, place)
        .with_context(|| format!("cannot move {} to {}", path.display(), place.display()))
}

/// What `git checkout -B` does to a clone that is known to be clean, without its look at every file.
async fn switch(from: &str, checkout: &Checkout) -> Result<()> {
    if from != checkout.start {
        // Git rereads each file that is no older than its index.
        let index = fs::File::open(INDEX)?;
        index.set_modified(index.metadata()?.modified()? + Duration::from_secs(2))?;
        git::run(&["read-tree", "-m", "-u", from, &checkout.start]).await?;
    }
    point(&checkout.branch, &checkout.start)?;
    point_head(&checkout.branch)
}

fn point_head(branch: &str) -> Result<()> {
    files::write(
        &Path::new(REPO_DIR).join(".git/HEAD"),
        format!("ref: refs/heads/{branch}\n"),
    )
}

fn point(branch: &str, commit: &str) -> Result<()> {
    files::write(
        &Path::new(REPO_DIR).join(".git/refs/heads").join(branch),
        format!("{commit}\n"),
    )
}

fn reflog_bytes() -> u64 {
    fs::metadata(Path::new(REPO_DIR).join(".git/logs/HEAD")).map_or(0, |file| file.len())
}
