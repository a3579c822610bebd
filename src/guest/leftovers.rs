//! Finds and names what a run made that its branch does not hold.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use crate::listing::Listing;
use crate::pipe::OUTPUT_DIR;
use crate::pipe::message::{Checkout, Leftover, LeftoverKind, MAX_LEFTOVERS_OF_A_KIND};
use crate::stage::{self, Staged, in_clone};
use crate::{files, git, tidy};

/// Holds the agent's own commits when the branch gets only their result.
pub const REWRITTEN_REF: &str = "refs/agentlab/rewritten";
/// Folders that tools fill, and can fill again.
const CACHE_FOLDERS: [&str; 6] = ["node_modules", "__pycache__", ".terraform", ".gradle", ".tox", ".next"];
/// Files that mark their folder as such a one: the Cache Directory Tagging standard's, and a virtualenv's.
const CACHE_MARKS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];

#[derive(Default)]
pub struct Leftovers {
    named: BTreeSet<Leftover>,
    /// The ignored files that are no tool's cache. They are kept even if the rest of the clone is not.
    pub ignored_files: Vec<PathBuf>,
}

impl Leftovers {
    pub fn add(&mut self, kind: LeftoverKind, name: impl AsRef<Path>) {
        self.named.insert(Leftover { kind, name: name.as_ref().to_string_lossy().into() });
    }

    /// The first of each kind, and how many more there are.
    pub fn summary(&self) -> (Vec<Leftover>, usize) {
        let all: Vec<&Leftover> = self.named.iter().collect();
        let kinds = all.chunk_by(|one, other| one.kind == other.kind);
        let first: Vec<Leftover> =
            kinds.flat_map(|same| same.iter().take(MAX_LEFTOVERS_OF_A_KIND).copied().cloned()).collect();
        let more = all.len() - first.len();
        (first, more)
    }

    pub fn find_files(&mut self, staged: &Staged, found: &tidy::Found) {
        let listing = &staged.listing;
        let setup_ended = stage::setup_ended();
        let marks =
            listing.untracked.iter().filter(|path| CACHE_MARKS.iter().any(|mark| path.ends_with(mark)));
        let marked: HashSet<&Path> = marks.filter_map(|mark| mark.parent()).collect();
        let cache_of = |path: &Path| {
            let is_cache = |folder: &&Path| {
                let is_named_so = CACHE_FOLDERS.iter().any(|name| folder.ends_with(name));
                (is_named_so || marked.contains(folder)) && !listing.tracked_folders.contains(*folder)
            };
            path.ancestors().filter(is_cache).last().map(|folder| folder.join(""))
        };

        let mut explained: HashSet<&Path> = HashSet::new();
        for repo in found.nested_repos.iter().filter(|repo| cache_of(repo).is_none()) {
            if setup_ended.is_none() || is_changed_after_setup(repo) {
                self.add(LeftoverKind::NestedRepo, repo);
            }
            explained.insert(repo);
        }
        for path in &staged.refused {
            self.add(LeftoverKind::RefusedFile, path);
            explained.insert(path);
        }
        for path in &staged.too_large {
            self.add(LeftoverKind::LargeFile, topmost_untracked(path, listing));
            explained.insert(path);
        }
        for path in found.special_files.iter().filter(|path| cache_of(path).is_none()) {
            self.add(LeftoverKind::SpecialFile, path);
        }
        for path in &listing.untracked {
            if explained.contains(&**path) || !stage::is_written_after(path, setup_ended) {
                continue;
            }
            match cache_of(path) {
                Some(folder) => self.add(LeftoverKind::Cache, folder),
                None => {
                    self.add(LeftoverKind::Ignored, topmost_untracked(path, listing));
                    self.ignored_files.push(path.clone());
                }
            }
        }
    }

    /// Only plain files are sent from the output folder, since a link could lead to what the agent may not read.
    pub fn find_output(&mut self) {
        let output = Path::new(OUTPUT_DIR);
        if output.is_symlink() {
            return self.add_output_link(Path::new("."), output);
        }
        for path in tidy::work_tree(output).special_files {
            self.add(LeftoverKind::SpecialFile, Path::new("$AGENTLAB_OUTPUT").join(path));
        }
        for path in files::tree(output).map(|entry| entry.path()).filter(|path| path.is_symlink()) {
            self.add_output_link(path.strip_prefix(output).unwrap_or(&path), &path);
        }
    }

    fn add_output_link(&mut self, name: &Path, link: &Path) {
        let target = fs::read_link(link).unwrap_or_default();
        self.add(LeftoverKind::OutputLink, format!("{} -> {}", name.display(), target.display()));
    }

    pub async fn find_commits(&mut self, checkout: &Checkout, head: &str) {
        let reach_more = async |revisions: &[&str]| {
            let arguments = [&["rev-list", "-1"], revisions, &["--not", head, &checkout.trunk]].concat();
            !git::run(&arguments).await.is_ok_and(|commits| commits.is_empty())
        };
        let detached = detached_commits();
        let all: Vec<&str> = detached.iter().map(String::as_str).chain(["--all"]).collect();
        if !reach_more(&all).await {
            return;
        }

        let named_before = self.named.len();
        let references = git::run(&["for-each-ref", "--format=%(refname)"]).await.unwrap_or_default();
        let mut named_refs = Vec::new();
        for reference in references.lines() {
            if !reach_more(&[reference]).await {
                continue;
            }
            named_refs.push(reference);
            match reference {
                "refs/stash" => {
                    for number in 0..git::read_file("logs/refs/stash").lines().count().max(1) {
                        self.add(LeftoverKind::Stash, format!("stash@{{{number}}}"));
                    }
                }
                REWRITTEN_REF => self.add(LeftoverKind::RewrittenCommits, reference),
                _ => self.add(LeftoverKind::Commits, reference.trim_start_matches("refs/heads/")),
            }
        }
        let worktrees = git::run(&["worktree", "list", "--porcelain"]).await.unwrap_or_default();
        let heads = worktrees.lines().filter_map(|line| line.strip_prefix("HEAD "));
        for commit in detached.iter().map(String::as_str).chain(heads) {
            let arguments = [&["rev-list", "-1", commit, "--not", head, &checkout.trunk], &named_refs[..]];
            if git::run(&arguments.concat()).await.is_ok_and(|commits| !commits.is_empty()) {
                self.add(LeftoverKind::Commits, commit);
            }
        }
        // Git could not say which they are.
        if self.named.len() == named_before {
            self.add(LeftoverKind::Commits, "--all");
        }
    }
}

/// No ref holds commits that were made on a detached HEAD and then left.
fn detached_commits() -> Vec<String> {
    let moves = git::read_file("logs/HEAD");
    let left =
        moves.lines().filter_map(|line| line.split_once("\tcheckout: moving from ")?.1.split(' ').next());
    let is_commit = |name: &&str| name.len() == 40 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    left.filter(is_commit).map(String::from).collect()
}

fn is_changed_after_setup(folder: &Path) -> bool {
    let setup_ended = stage::setup_ended();
    files::tree(&in_clone(folder)).any(|entry| stage::is_written_after(&entry.path(), setup_ended))
}

/// A folder of which git has nothing is named once, and not file by file.
fn topmost_untracked(path: &Path, listing: &Listing) -> PathBuf {
    let is_untracked =
        |folder: &&Path| !folder.as_os_str().is_empty() && !listing.tracked_folders.contains(*folder);
    match path.ancestors().skip(1).filter(is_untracked).last() {
        Some(folder) => folder.join(""),
        None => path.into(),
    }
}
