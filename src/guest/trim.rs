//! Brings what outlasts runs back within `workspace.disk`: the agent's home, and the kept folders.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::disk::{self, bytes, visit};
use crate::files;
use crate::protocol::message::SettledFolder;
use crate::protocol::{KEPT_DIR, LOGIN_HOME, USER_HOME};
use crate::stamps::{self, Moment};

/// A smaller file is never removed from the home.
const LARGE_FILE: u64 = 1 << 20;
/// No meter sees what a person writes between runs, so a count of the home is trusted only this long.
const HOME_RECOUNT_INTERVAL: Duration = Duration::from_secs(600);
/// It is left in a kept folder that has lost all but its commits.
const REMOVED_NOTE: &str = "agentlab-removed.txt";

/// Remembers sizes, so that a run does not pay for adding up what earlier runs left.
#[derive(Default)]
pub struct Trimmer {
    home_counted_at: Option<Instant>,
    /// What that count found, and all that runs have written since.
    home_size_at_most: u64,
    /// By the folder and its ctime.
    kept_sizes: HashMap<(PathBuf, Moment), u64>,
}

impl Trimmer {
    pub fn note_written(&mut self, bytes: u64) {
        self.home_size_at_most = self.home_size_at_most.saturating_add(bytes);
    }

    /// Returns the kept folders that it removed.
    pub fn make_room(
        &mut self,
        run_began: Option<Moment>,
        settled: &[SettledFolder],
    ) -> Vec<String> {
        let Some(limit) = disk::limit() else {
            return Vec::new();
        };
        let has_recent_count = self
            .home_counted_at
            .is_some_and(|at| at.elapsed() < HOME_RECOUNT_INTERVAL);
        if !has_recent_count || self.home_size_at_most > limit {
            self.home_size_at_most = trim_home(limit, run_began);
            self.home_counted_at = Some(Instant::now());
        }
        self.trim_kept(limit, settled)
    }

    /// A folder that a person has yet to decide about loses nothing, however large it is.
    fn trim_kept(&mut self, limit: u64, settled: &[SettledFolder]) -> Vec<String> {
        if settled.is_empty() {
            return Vec::new();
        }
        let mut folders = files::entries(Path::new(KEPT_DIR)).unwrap_or_default();
        let mut total: u64 = folders.iter().map(|folder| self.kept_size(folder)).sum();
        folders.sort_by_cached_key(|folder| {
            folder
                .symlink_metadata()
                .and_then(|found| found.modified())
                .ok()
        });

        let mut removed = Vec::new();
        for folder in folders {
            if total <= limit {
                break;
            }
            let Some(settled) = settled
                .iter()
                .find(|settled| folder == Path::new(&settled.path))
            else {
                continue;
            };
            total = total.saturating_sub(self.kept_size(&folder));
            remove_kept_folder(&folder, settled.has_commits);
            total += size_of(&folder);
            removed.push(settled.path.clone());
        }
        removed
    }

    fn kept_size(&mut self, folder: &Path) -> u64 {
        let Ok(found) = folder.symlink_metadata() else {
            return 0;
        };
        *self
            .kept_sizes
            .entry((folder.into(), stamps::moment(&found)))
            .or_insert_with(|| size_of(folder))
    }
}

/// The cache goes first, and then the large files that the last run put there. Returns the size that is left.
fn trim_home(limit: u64, run_began: Option<Moment>) -> u64 {
    let home = Path::new(USER_HOME);
    files::unlock(home);
    let size = size_of(home);
    if size <= limit {
        return size;
    }
    let _ = files::remove(&home.join(".cache"));
    let mut size = size_of(home);
    for file in large_files(home) {
        let is_the_runs = run_began.is_some_and(|began| file.written >= began);
        if size > limit && is_the_runs && !file.path.starts_with(LOGIN_HOME) && file.remove() {
            size = size.saturating_sub(file.size);
        }
    }
    size
}

/// Without `has_commits`, the clone's own `.git` holds nothing that the task's branch lacks.
fn remove_kept_folder(folder: &Path, has_commits: bool) {
    if !files::is_folder(folder) {
        return;
    }
    if !has_commits {
        files::unlock(folder);
        let _ = files::remove(&folder.join(".git"));
    }
    remove_all_but_repositories(folder);
    if folder.exists() {
        let note =
            "All but commits, stashes and tags was removed, to stay within workspace.disk.\n";
        let _ = files::write(&folder.join(REMOVED_NOTE), note);
    }
}

fn remove_all_but_repositories(path: &Path) {
    if path.ends_with(".git") {
        return;
    }
    if !files::is_folder(path) {
        let _ = fs::remove_file(path);
        return;
    }
    let entries = files::entries(path).unwrap_or_default();
    let is_bare_repository = ["HEAD", "objects", "refs"]
        .iter()
        .all(|name| path.join(name).exists());
    if !is_bare_repository {
        for entry in entries {
            remove_all_but_repositories(&entry);
        }
        // This fails for a folder that still holds a repository, as it should.
        let _ = fs::remove_dir(path);
    }
}

struct LargeFile {
    path: PathBuf,
    size: u64,
    written: Moment,
}

impl LargeFile {
    fn remove(&self) -> bool {
        files::unlock(self.path.parent().unwrap_or(&self.path));
        fs::remove_file(&self.path).is_ok()
    }
}

/// The largest first.
fn large_files(folder: &Path) -> Vec<LargeFile> {
    let mut files = Vec::new();
    visit(folder, &mut |path, found| {
        if found.is_file() && bytes(found) >= LARGE_FILE {
            files.push(LargeFile {
                path: path.into(),
                size: bytes(found),
                written: stamps::moment(found),
            });
        }
    });
    files.sort_by_key(|file| Reverse(file.size));
    files
}

fn size_of(folder: &Path) -> u64 {
    let mut total = 0;
    // Kept clones share the packs of the repo's history.
    visit(folder, &mut |_, found| {
        total += bytes(found) / found.nlink().max(1)
    });
    total
}
