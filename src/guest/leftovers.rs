//! Finds and names what a run made that its branch does not hold.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use crate::caches::Caches;
use crate::protocol::message::{Checkout, Leftover, LeftoverKind, MAX_LEFTOVERS_OF_A_KIND};
use crate::protocol::{OUTPUT_DIR, REPO_DIR};
use crate::stage::{self, Staged, in_clone};
use crate::{files, git, tidy};

/// Holds the agent's own commits when the branch gets only their result.
pub const REWRITTEN_REF: &str = "refs/agentlab/rewritten";

#[derive(Default)]
pub struct Leftovers {
    named: BTreeSet<Leftover>,
    /// The ignored files that are no tool's cache. They are kept even if the rest of the clone is not.
    pub ignored_files: Vec<PathBuf>,
}

impl Leftovers {
    pub fn add(&mut self, kind: LeftoverKind, name: impl AsRef<Path>) {
        self.named.insert(Leftover {
            kind,
            name: name.as_ref().to_string_lossy().into(),
        });
    }

    /// The first of each kind, and how many more there are.
    pub fn summary(&self) -> (Vec<Leftover>, usize) {
        let all: Vec<&Leftover> = self.named.iter().collect();
        let kinds = all.chunk_by(|one, other| one.kind == other.kind);
        let first: Vec<Leftover> = kinds
            .flat_map(|same| same.iter().take(MAX_LEFTOVERS_OF_A_KIND).copied().cloned())
            .collect();
        let more = all.len() - first.len();
        (first, more)
    }

    pub fn find_files(&mut self, staged: &Staged, found: &tidy::Found) {
        let listing = &staged.listing;
        let setup_ended = stage::setup_ended();
        let caches = Caches::in_listing(listing);

        let mut explained: HashSet<&Path> = HashSet::new();
        for repo in found
            .nested_repos
            .iter()
            .filter(|repo| caches.holding(repo).is_none())
        {
            if setup_ended.is_none() || is_changed_after_setup(repo) {
                self.add(LeftoverKind::NestedRepo, repo);
            }
            explained.insert(repo);
        }
        for path in &staged.refused {
            self.add(LeftoverKind::RefusedFile, path);
            explained.insert(path);
        }
        for path in &staged.untried {
            self.add(LeftoverKind::UntriedFile, path);
            explained.insert(path);
        }
        for path in &staged.too_large {
            self.add(LeftoverKind::LargeFile, listing.topmost_untracked(path));
            explained.insert(path);
        }
        for path in found
            .special_files
            .iter()
            .filter(|path| caches.holding(path).is_none())
        {
            self.add(LeftoverKind::SpecialFile, path);
        }
        for path in &listing.untracked {
            let is_from_setup =
                setup_ended.is_some() && !stage::is_written_after(path, setup_ended);
            if is_from_setup || explained.contains(&**path) {
                continue;
            }
            match caches.holding(path) {
                Some(folder) => self.add(LeftoverKind::Cache, folder),
                None => {
                    self.add(LeftoverKind::Ignored, listing.topmost_untracked(path));
                    self.ignored_files.push(path.clone());
                }
            }
        }
    }

    /// Git does not look into a submodule's folder. One that has a `.git` is found as a nested repo.
    pub fn find_submodule_files(&mut self, submodules: &[PathBuf]) {
        let setup_ended = stage::setup_ended();
        for folder in submodules.iter().map(in_clone) {
            if !files::is_folder(&folder) || folder.join(".git").exists() {
                continue;
            }
            for path in files::tree(&folder).map(|entry| entry.path()) {
                if !files::is_folder(&path) && stage::is_written_after(&path, setup_ended) {
                    self.add(
                        LeftoverKind::SubmoduleFile,
                        path.strip_prefix(REPO_DIR).unwrap_or(&path),
                    );
                }
            }
        }
    }

    /// Telling whether a run changed a cache that `workspace.setup` filled means looking at every file in it.
    /// That is done only if the caches `may_be_the_work`. Otherwise each one that has a file is named.
    pub fn find_skipped_caches(&mut self, folders: &[PathBuf], may_be_the_work: bool) {
        let since = if may_be_the_work {
            stage::setup_ended()
        } else {
            None
        };
        for folder in folders {
            let place = in_clone(folder);
            let mut paths = files::tree(&place).map(|entry| entry.path());
            if paths.any(|path| !files::is_folder(&path) && stage::is_written_after(&path, since)) {
                self.add(LeftoverKind::Cache, folder.join(""));
            }
        }
    }

    /// A clone starts with no tags, so each is the work of the run or of `workspace.setup`.
    pub async fn find_tags(&mut self) {
        let packed = in_clone(".git/packed-refs");
        if !packed.exists() && files::tree(&in_clone(".git/refs/tags")).next().is_none() {
            return;
        }
        let setup_ended = stage::setup_ended();
        let list = ["for-each-ref", "--format=%(refname:lstrip=2)", "refs/tags"];
        for tag in git::run(&list).await.unwrap_or_default().lines() {
            let loose = in_clone(".git/refs/tags").join(tag);
            let file = if loose.exists() { &loose } else { &packed };
            if stage::is_written_after(file, setup_ended) {
                self.add(LeftoverKind::Tag, tag);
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
            self.add(
                LeftoverKind::SpecialFile,
                Path::new("$AGENTLAB_OUTPUT").join(path),
            );
        }
        for path in files::tree(output)
            .map(|entry| entry.path())
            .filter(|path| path.is_symlink())
        {
            self.add_output_link(path.strip_prefix(output).unwrap_or(&path), &path);
        }
    }

    fn add_output_link(&mut self, name: &Path, link: &Path) {
        let target = fs::read_link(link).unwrap_or_default();
        self.add(
            LeftoverKind::OutputLink,
            format!("{} -> {}", name.display(), target.display()),
        );
    }

    pub async fn find_commits(&mut self, checkout: &Checkout, head: &str) {
        let reach_more = async |revisions: &[&str]| {
            let arguments = [
                &["rev-list", "-1"],
                revisions,
                &["--not", head, &checkout.trunk],
            ]
            .concat();
            !git::run(&arguments)
                .await
                .is_ok_and(|commits| commits.is_empty())
        };
        let detached = detached_commits();
        let all: Vec<&str> = detached
            .iter()
            .map(String::as_str)
            .chain(["--all"])
            .collect();
        if !reach_more(&all).await {
            return;
        }

        let named_before = self.named.len();
        let references = git::run(&["for-each-ref", "--format=%(refname)"])
            .await
            .unwrap_or_default();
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
                _ => self.add(
                    LeftoverKind::Commits,
                    reference.trim_start_matches("refs/heads/"),
                ),
            }
        }
        let worktrees = git::run(&["worktree", "list", "--porcelain"])
            .await
            .unwrap_or_default();
        let heads = worktrees
            .lines()
            .filter_map(|line| line.strip_prefix("HEAD "));
        for commit in detached.iter().map(String::as_str).chain(heads) {
            let arguments = [
                &["rev-list", "-1", commit, "--not", head, &checkout.trunk],
                &named_refs[..],
            ];
            if git::run(&arguments.concat())
                .await
                .is_ok_and(|commits| !commits.is_empty())
            {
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
    let left = moves.lines().filter_map(|line| {
        line.split_once("\tcheckout: moving from ")?
            .1
            .split(' ')
            .next()
    });
    let is_commit =
        |name: &&str| name.len() == 40 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    left.filter(is_commit).map(String::from).collect()
}

fn is_changed_after_setup(folder: &Path) -> bool {
    let setup_ended = stage::setup_ended();
    files::tree(&in_clone(folder)).any(|entry| stage::is_written_after(&entry.path(), setup_ended))
}
