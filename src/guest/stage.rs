//! Puts all that a run left in the clone's files into git's index, whatever git was told to overlook.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::listing::Listing;
use crate::protocol::REPO_DIR;
use crate::protocol::message::Checkout;
use crate::stamps::{self, Moment};
use crate::{disk, files, git};

/// How `workspace.setup` left the files.
const SETUP_INDEX: &str = ".git/setup-index";
/// The briefing asks for Markdown files in these folders, so they are work even if git ignores them.
const ALWAYS_COLLECTED: [&str; 2] = ["plans", "handoffs"];
/// How much is committed for a run that passed its disk. Git's copy of the rest would take as much again.
const MAX_BYTES_WHEN_OVER_DISK: u64 = 8 << 20;
/// Finding each file that git refuses takes several runs of git, so the search ends after this many.
const MAX_REFUSALS_SEARCHED: usize = 100;

#[derive(Default)]
pub struct Staged {
    pub listing: Listing,
    /// Files that git refused to store.
    pub refused: Vec<PathBuf>,
    /// Files that git was not asked about one by one, because it had refused too many.
    pub untried: Vec<PathBuf>,
    /// Files that were left out because the run had passed its disk.
    pub too_large: Vec<PathBuf>,
}

pub async fn stage_all(checkout: &Checkout, skipped_caches: &[PathBuf]) -> Result<Staged> {
    let mut staged = Staged::default();
    if !in_clone(".git/index").exists() {
        // Otherwise a file that is tracked although git ignores its name would count as deleted.
        git::run(&["read-tree", &checkout.start]).await?;
    }
    let has_setup = in_clone(SETUP_INDEX).exists();
    if has_setup {
        let changed = staged.within_disk(changes_since_setup(skipped_caches).await?);
        // Removing an entry is what clears its marks.
        update_index(&["--force-remove"], &changed).await?;
        staged.add(changed).await;
    }
    if disk::was_passed()
        || git::run(&["add", "--all", "--ignore-errors"])
            .await
            .is_err()
    {
        let list = [
            "ls-files",
            "-z",
            "--modified",
            "--others",
            "--exclude-standard",
        ];
        let changed = staged.within_disk(git::paths(&git::feed(&list, &[]).await?));
        staged.add(changed).await;
    }
    staged.listing = Listing::read(skipped_caches).await?;

    let mut missed = Vec::new();
    // After a setup the marks are agentlab's own, and the comparison above has seen past them.
    if !has_setup {
        missed = clear_marks(&staged.listing).await?;
    }
    let setup_ended = setup_ended();
    let documents = staged
        .listing
        .untracked
        .iter()
        .filter(|path| is_always_collected(path));
    missed.extend(
        documents
            .filter(|path| is_written_after(path, setup_ended))
            .cloned(),
    );
    if !missed.is_empty() {
        let missed = staged.within_disk(missed);
        staged.add(missed).await;
        staged.listing = Listing::read(skipped_caches).await?;
    }
    drop_nested_repos(&mut staged.listing, checkout, skipped_caches).await?;
    if staged.listing.has_attributes && !disk::was_passed() {
        staged.normalise(checkout).await?;
    }
    Ok(staged)
}

/// `None`: there was no `workspace.setup`.
pub fn setup_ended() -> Option<Moment> {
    fs::metadata(in_clone(SETUP_INDEX))
        .ok()
        .map(|index| stamps::moment(&index))
}

pub fn is_written_after(path: &Path, moment: Option<Moment>) -> bool {
    in_clone(path)
        .symlink_metadata()
        .is_ok_and(|file| Some(stamps::moment(&file)) > moment)
}

pub fn in_clone(path: impl AsRef<Path>) -> PathBuf {
    Path::new(REPO_DIR).join(path)
}

impl Staged {
    /// One file that git refuses stops it for all, so a list that fails is tried again in halves.
    async fn add(&mut self, mut paths: Vec<PathBuf>) {
        // A name that ends in a slash is a nested repo.
        paths.retain(|path| !path.as_os_str().as_bytes().ends_with(b"/"));
        for path in &paths {
            files::make_readable(&in_clone(path));
        }
        let mut lists = vec![&paths[..]];
        while let Some(list) = lists.pop() {
            if update_index(&["--add", "--remove", "--replace"], list)
                .await
                .is_ok()
            {
                continue;
            }
            if list.len() == 1 {
                self.refused.extend_from_slice(list);
            } else if self.refused.len() >= MAX_REFUSALS_SEARCHED {
                self.untried.extend_from_slice(list);
            } else {
                let (first, second) = list.split_at(list.len() / 2);
                lists.extend([second, first]);
            }
        }
    }

    /// All of the paths; or, if the run passed its disk, the smallest of them.
    fn within_disk(&mut self, mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
        if !disk::was_passed() {
            return paths;
        }
        let passed_over: HashSet<&PathBuf> = self.too_large.iter().collect();
        paths.retain(|path| !passed_over.contains(path));
        // Git's copy of even the smallest file takes a block.
        let size = |path: &PathBuf| {
            in_clone(path)
                .symlink_metadata()
                .map_or(0, |file| file.len().max(4096))
        };
        paths.sort_by_cached_key(size);
        let mut total = 0;
        let first_too_large = paths.iter().position(|path| {
            total += size(path);
            total > MAX_BYTES_WHEN_OVER_DISK
        });
        self.too_large
            .extend(paths.split_off(first_too_large.unwrap_or(paths.len())));
        paths
    }

    /// Stores the run's files as `.gitattributes` says, or a person's checkout of them would be dirty.
    async fn normalise(&mut self, checkout: &Checkout) -> Result<()> {
        restore_untouched_files().await?;
        let since_start = staged_files(&checkout.start).await?;
        let mut written: HashSet<PathBuf> =
            since_start.iter().map(|file| file.path.clone()).collect();
        if checkout.trunk != checkout.start {
            let since_trunk: HashSet<PathBuf> = staged_files(&checkout.trunk)
                .await?
                .into_iter()
                .map(|file| file.path)
                .collect();
            written.retain(|path| since_trunk.contains(path));
        }
        let has_new_rules = written.iter().any(|path| path.ends_with(".gitattributes"));
        let mut files = if has_new_rules {
            staged_files(&empty_tree().await?).await?
        } else {
            since_start
        };
        let listing = &self.listing;
        let marked: HashSet<&PathBuf> = listing
            .assumed_unchanged
            .iter()
            .chain(&listing.skipped)
            .collect();
        files.retain(|file| {
            (has_new_rules || written.contains(&file.path)) && !marked.contains(&file.path)
        });

        // A new entry has no record of the file's size and time, so git reads the file again.
        set_entries(files.iter().map(|file| (file, &file.blob))).await?;
        self.add(files.into_iter().map(|file| file.path).collect())
            .await;
        Ok(())
    }
}

/// A file that was committed before its attributes were set looks changed to git although nobody touched it.
async fn restore_untouched_files() -> Result<()> {
    let mut files = staged_files("HEAD").await.unwrap_or_default();
    // `hash-object` takes one name a line.
    files.retain(|file| file.is_modified && !file.path.as_os_str().as_bytes().contains(&b'\n'));
    if files.is_empty() {
        return Ok(());
    }
    let mut names = Vec::new();
    for file in &files {
        names.extend(in_clone(&file.path).as_os_str().as_bytes());
        names.push(b'\n');
    }
    // If a file cannot be read, nothing shows that any is untouched.
    let hashes = git::feed(&["hash-object", "--no-filters", "--stdin-paths"], &names)
        .await
        .unwrap_or_default();
    let hashes = String::from_utf8_lossy(&hashes);
    let untouched = files
        .iter()
        .zip(hashes.lines())
        .filter(|(file, hash)| file.old_blob == *hash);
    set_entries(untouched.map(|(file, _)| (file, &file.old_blob))).await
}

/// A plain file that the index has and a commit lacks, or has differently.
struct StagedFile {
    path: PathBuf,
    mode: String,
    blob: String,
    old_blob: String,
    is_modified: bool,
}

async fn staged_files(commit: &str) -> Result<Vec<StagedFile>> {
    let output = git::feed(&["diff-index", "--cached", "-z", commit, "--"], &[]).await?;
    let mut records = output.split(|byte| *byte == 0);
    let mut files = Vec::new();
    while let Some(change) = records.next()
        && let Some(path) = records.next()
    {
        let change = String::from_utf8_lossy(change);
        if let [_, mode @ ("100644" | "100755"), old_blob, blob, status] =
            change.split(' ').collect::<Vec<_>>()[..]
        {
            files.push(StagedFile {
                path: OsStr::from_bytes(path).into(),
                mode: mode.into(),
                blob: blob.into(),
                old_blob: old_blob.into(),
                is_modified: status == "M",
            });
        }
    }
    Ok(files)
}

async fn set_entries(entries: impl Iterator<Item = (&StagedFile, &String)>) -> Result<()> {
    let mut input = Vec::new();
    for (file, blob) in entries {
        input.extend(format!("{} {blob}\t", file.mode).as_bytes());
        input.extend(file.path.as_os_str().as_bytes());
        input.push(0);
    }
    if !input.is_empty() {
        git::feed(&["update-index", "-z", "--index-info"], &input).await?;
    }
    Ok(())
}

async fn empty_tree() -> Result<String> {
    git::run(&["mktree"]).await
}

/// Git was told to overlook all that `workspace.setup` wrote, and whole folders with it.
async fn changes_since_setup(skipped_caches: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut list = git::command(&[
        "ls-files",
        "-z",
        "--modified",
        "--others",
        "--exclude-per-directory=.gitignore",
    ]);
    let mut paths = git::paths(
        &list
            .env("GIT_INDEX_FILE", SETUP_INDEX)
            .output()
            .await?
            .stdout,
    );
    if in_clone(".git/info/sparse-checkout").exists() {
        let skipped: HashSet<PathBuf> = Listing::read(skipped_caches)
            .await?
            .skipped
            .into_iter()
            .collect();
        paths.retain(|path| !skipped.contains(path) || is_present(path));
    }
    Ok(paths)
}

/// Returns the files that git was overlooking. One that a sparse checkout took away is not a deletion.
async fn clear_marks(listing: &Listing) -> Result<Vec<PathBuf>> {
    let (mut paths, absent): (Vec<PathBuf>, Vec<PathBuf>) = listing
        .skipped
        .iter()
        .cloned()
        .partition(|path| is_present(path));
    update_index(&["--no-skip-worktree"], &paths).await?;
    update_index(&["--no-assume-unchanged"], &listing.assumed_unchanged).await?;
    paths.extend(
        listing
            .assumed_unchanged
            .iter()
            .filter(|path| !absent.contains(path))
            .cloned(),
    );
    Ok(paths)
}

/// Git adds a nested repo as a pointer to a commit that nobody else has. A real submodule is in `.gitmodules`.
async fn drop_nested_repos(
    listing: &mut Listing,
    checkout: &Checkout,
    skipped_caches: &[PathBuf],
) -> Result<()> {
    let mut dropped = Vec::new();
    for path in listing
        .submodules
        .iter()
        .filter(|path| in_clone(path).join(".git").exists())
    {
        let declared = fs::read_to_string(in_clone(".gitmodules")).unwrap_or_default();
        let name = path.to_string_lossy();
        let is_declared = declared
            .lines()
            .any(|line| line.trim().strip_prefix("path = ") == Some(&name));
        if !is_declared
            && git::run(&["rev-parse", &format!("{}:{name}", checkout.start)])
                .await
                .is_err()
        {
            dropped.push(path.clone());
        }
    }
    if !dropped.is_empty() {
        update_index(&["--force-remove"], &dropped).await?;
        *listing = Listing::read(skipped_caches).await?;
    }
    Ok(())
}

fn is_always_collected(path: &Path) -> bool {
    ALWAYS_COLLECTED
        .iter()
        .any(|folder| path.starts_with(folder))
        && path
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("md"))
}

fn is_present(path: &Path) -> bool {
    in_clone(path).symlink_metadata().is_ok()
}

async fn update_index(options: &[&str], paths: &[PathBuf]) -> Result<()> {
    if paths.is_empty() {
        return Ok(());
    }
    let mut input = Vec::new();
    for path in paths {
        input.extend(path.as_os_str().as_bytes());
        input.push(0);
    }
    git::feed(
        &[&["update-index", "-z"], options, &["--stdin"]].concat(),
        &input,
    )
    .await?;
    Ok(())
}
