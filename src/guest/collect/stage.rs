//! Puts all that a run left in the clone's files into the index, whatever git was told to overlook.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::listing::Listing;
use super::{BlindWrites, attributes, index, omitted, setup};
use crate::paths::{in_clone, in_git_dir};
use crate::protocol::message::Checkout;
use crate::{ctime, disk, files, git};

/// The briefing asks for Markdown files in these folders, so they are work even if git ignores
/// them.
const DOCUMENT_FOLDERS: [&str; 2] = ["plans", "handoffs"];
/// How much is committed for a run that exceeded its disk. Git's copy of the rest would take as
/// much again.
const MAX_BYTES_WHEN_OVER_DISK: u64 = 8 << 20;
/// Git's copy of even the smallest file takes a block.
const BLOCK_SIZE: u64 = 4096;
/// Finding each file that git refuses takes several runs of git, so the search ends after this
/// many.
const MAX_REFUSALS_SEARCHED: usize = 100;

#[derive(Default)]
pub struct Staged {
    pub listing: Listing,
    /// Files that git refused to store.
    pub refused: Vec<PathBuf>,
    /// Files that git was not asked about one by one, because it had refused too many.
    pub untried: Vec<PathBuf>,
    /// Files that were left out because the run had exceeded its disk.
    pub too_large: Vec<PathBuf>,
    /// Folders in which files that the checkout omitted were put back.
    pub restored_folders: Vec<PathBuf>,
    /// Omitted files that the agent wrote, and whose old text was put back before the agent's.
    pub blind_writes: Vec<PathBuf>,
}

pub async fn stage_all(
    checkout: &Checkout,
    skipped_caches: &[PathBuf],
    blind_writes: &mut BlindWrites,
) -> Result<Staged> {
    if !in_git_dir("index").exists() {
        // Otherwise a file that is tracked although git ignores its name would count as deleted.
        git::run(&["read-tree", &checkout.start]).await?;
    }
    let mut removed_on_purpose = HashSet::new();
    if let Some(sparse) = &checkout.sparse {
        removed_on_purpose = omitted::checked_out_and_removed().await?;
        omitted::stage_deleted_given_files(sparse).await?;
    }
    let mut staged = Staged::default();
    if setup::ended_at().is_some() {
        staged.add_changes_since_setup(skipped_caches).await?;
    }
    staged.add_visible_changes().await?;
    staged.listing = Listing::of_clone(skipped_caches).await?;

    let overlooked = overlooked_files(&staged.listing).await?;
    if !overlooked.is_empty() {
        let paths = staged.limit_to_disk(overlooked);
        staged.add(paths).await;
        staged.listing = Listing::of_clone(skipped_caches).await?;
    }

    if let Some(sparse) = &checkout.sparse {
        staged.blind_writes = blind_writes
            .restore_old_text(sparse, checkout, &staged.listing)
            .await?;
        staged.add(staged.blind_writes.clone()).await;
        staged.restored_folders =
            omitted::restore_lost_files(sparse, checkout, &staged.listing, &removed_on_purpose)
                .await?;
    }
    if !staged.restored_folders.is_empty() {
        staged.listing = Listing::of_clone(skipped_caches).await?;
    }

    let nested_repos = nested_repos(&staged.listing, checkout).await;
    if !nested_repos.is_empty() {
        index::update(&["--force-remove"], &nested_repos).await?;
        staged.listing = Listing::of_clone(skipped_caches).await?;
    }

    if staged.listing.has_attributes && !disk::was_exceeded() {
        let written = attributes::invalidate_written_files(checkout, &staged.listing).await?;
        staged.add(written).await;
    }
    Ok(staged)
}

impl Staged {
    async fn add_changes_since_setup(&mut self, skipped_caches: &[PathBuf]) -> Result<()> {
        let changed = self.limit_to_disk(setup::changed_files(skipped_caches).await?);
        // Removing an entry is what clears its flags.
        index::update(&["--force-remove"], &changed).await?;
        self.add(changed).await;
        Ok(())
    }

    /// Adds the changes that `git status` would show.
    async fn add_visible_changes(&mut self) -> Result<()> {
        if !disk::was_exceeded() && git::succeeds(&["add", "--all", "--ignore-errors"]).await {
            return Ok(());
        }
        let list_changes = [
            "ls-files",
            "-z",
            "--modified",
            "--others",
            "--exclude-standard",
        ];
        let output = git::run_for_bytes(&list_changes).await?;
        let changed = self.limit_to_disk(git::split_paths(&output));
        self.add(changed).await;
        Ok(())
    }

    /// One file that git refuses stops it for all, so a list that fails is tried again in halves.
    async fn add(&mut self, mut paths: Vec<PathBuf>) {
        // A name that ends in a slash is a nested repo.
        paths.retain(|path| !path.as_os_str().as_bytes().ends_with(b"/"));
        for path in &paths {
            files::make_readable(&in_clone(path));
        }
        let mut batches = vec![&paths[..]];
        while let Some(batch) = batches.pop() {
            let added = index::update(&["--add", "--remove", "--replace"], batch).await;
            if added.is_ok() {
                continue;
            }
            if batch.len() == 1 {
                self.refused.extend_from_slice(batch);
            } else if self.refused.len() >= MAX_REFUSALS_SEARCHED {
                self.untried.extend_from_slice(batch);
            } else {
                let (first, second) = batch.split_at(batch.len() / 2);
                batches.extend([second, first]);
            }
        }
    }

    /// Returns all of the paths, or only the smallest of them if the run has exceeded its disk.
    fn limit_to_disk(&mut self, mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
        if !disk::was_exceeded() {
            return paths;
        }
        let already_left_out: HashSet<&PathBuf> = self.too_large.iter().collect();
        paths.retain(|path| !already_left_out.contains(path));
        paths.sort_by_cached_key(|path| stored_size(path));

        let mut total = 0;
        let mut fitting = Vec::new();
        for path in paths {
            total += stored_size(&path);
            if total <= MAX_BYTES_WHEN_OVER_DISK {
                fitting.push(path);
            } else {
                self.too_large.push(path);
            }
        }
        fitting
    }
}

fn stored_size(path: &Path) -> u64 {
    let metadata = in_clone(path).symlink_metadata();
    metadata.map_or(0, |metadata| metadata.len().max(BLOCK_SIZE))
}

/// Returns the files that may be work although `git add` passes over them.
async fn overlooked_files(listing: &Listing) -> Result<Vec<PathBuf>> {
    let setup_ended = setup::ended_at();
    let mut paths = Vec::new();
    // After a setup the flags are agentlab's own, and the changes under them have been added.
    if setup_ended.is_none() {
        paths = clear_flags(listing).await?;
    }
    for path in &listing.untracked {
        if is_document(path) && ctime::changed_after(&in_clone(path), setup_ended) {
            paths.push(path.clone());
        }
    }
    Ok(paths)
}

/// Clears the flags with which git overlooks files, and returns those files.
///
/// A file that a sparse checkout took away keeps its flag, since it has not been deleted.
async fn clear_flags(listing: &Listing) -> Result<Vec<PathBuf>> {
    let mut paths = existing_among(&listing.skip_worktree);
    for path in &listing.assume_unchanged {
        // The listing is in git's order, which is that of the paths' bytes.
        let is_skipped = listing
            .skip_worktree
            .binary_search_by(|other| other.as_os_str().cmp(path.as_os_str()))
            .is_ok();
        if !is_skipped {
            paths.push(path.clone());
        }
    }
    // Git's record of a flagged file's size and time can still match after a change, so clearing
    // the flag is not enough.
    index::forget_flags_and_times(&paths).await?;
    Ok(paths)
}

/// Lists each folder once, since a sparse checkout may lack thousands of files in it.
fn existing_among(paths: &[PathBuf]) -> Vec<PathBuf> {
    let mut existing = Vec::new();
    for siblings in paths.chunk_by(|one, other| one.parent() == other.parent()) {
        let folder = in_clone(siblings[0].parent().unwrap_or(Path::new("")));
        let names: HashSet<OsString> = files::readable_entries(&folder)
            .map(|entry| entry.file_name())
            .collect();
        for path in siblings {
            if names.contains(path.file_name().unwrap_or_default()) {
                existing.push(path.clone());
            }
        }
    }
    existing
}

fn is_document(path: &Path) -> bool {
    let is_markdown = path
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("md"));
    is_markdown
        && DOCUMENT_FOLDERS
            .iter()
            .any(|folder| path.starts_with(folder))
}

/// Git adds a nested repo as a pointer to a commit that nobody else has. A real submodule is in
/// `.gitmodules`, or was there when the run started.
async fn nested_repos(listing: &Listing, checkout: &Checkout) -> Vec<PathBuf> {
    let mut repos = Vec::new();
    for path in &listing.submodules {
        let name = path.to_string_lossy();
        if !in_clone(path).join(".git").exists() || is_in_gitmodules(&name) {
            continue;
        }
        let at_start = format!("{}:{name}", checkout.start);
        if !git::succeeds(&["rev-parse", &at_start]).await {
            repos.push(path.clone());
        }
    }
    repos
}

fn is_in_gitmodules(path: &str) -> bool {
    let gitmodules = fs::read_to_string(in_clone(".gitmodules")).unwrap_or_default();
    gitmodules
        .lines()
        .any(|line| line.trim().strip_prefix("path = ") == Some(path))
}
