//! The person's working trees: what is checked out in them, and how trunk moves under them.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Result;
use git2::{Repository, RepositoryState};

use super::Repo;
use super::program::{git, parse_id, run};
use crate::base::problem::refuse;
use crate::model::names::Sha;

impl Repo {
    /// The branch that HEAD names, which need not exist yet.
    pub fn current_branch(&self) -> Option<String> {
        current_branch(&self.git)
    }

    /// Each branch that is checked out, and where.
    pub fn checkouts(&self) -> Result<Vec<(String, PathBuf)>> {
        let mut worktrees = Vec::new();
        for name in self.git.worktrees()?.iter() {
            if let Ok(Some(name)) = name
                && let Ok(worktree) = self.git.find_worktree(name)
                && let Ok(linked) = Repository::open_from_worktree(&worktree)
            {
                worktrees.push(linked);
            }
        }
        let main = if self.git.is_worktree() {
            &Repository::open(&self.git_dir)?
        } else {
            &self.git
        };

        let mut checkouts = Vec::new();
        for worktree in worktrees.iter().chain([main]) {
            if let Some(branch) = current_branch(worktree)
                && let Some(folder) = worktree.workdir()
            {
                checkouts.push((branch, folder.to_owned()));
            }
        }
        Ok(checkouts)
    }

    pub fn is_checked_out(&self, branch: &str) -> Result<bool> {
        Ok(self.checkout_of(branch)?.is_some())
    }

    fn checkout_of(&self, branch: &str) -> Result<Option<PathBuf>> {
        let mut checkouts = self.checkouts()?.into_iter();
        let checkout = checkouts.find(|(checked_out, _)| checked_out == branch);
        Ok(checkout.map(|(_, folder)| folder))
    }

    /// Fast-forwards a branch that is still at `from`, and its checkout if it has one. Uncommitted
    /// work there is never touched.
    pub fn fast_forward(&self, name: &str, from: Option<Sha>, to: Sha) -> Result<()> {
        if self.local_branch(name) != from {
            refuse!(
                "{name} moved meanwhile, so nothing was committed",
                "run the command again"
            );
        }
        if self.git.state() != RepositoryState::Clean {
            refuse!(
                "a merge, rebase or the like is in progress here",
                "finish or abort it, then run the command again"
            );
        }
        let Some(folder) = self.checkout_of(name)? else {
            return self.move_branch(name, from, to);
        };
        if let Err(error) = fast_forward_checkout(&folder, name, to) {
            refuse!(
                "{name} was left as it was, because git says: {error}",
                "put that right, then run the command again"
            );
        }
        let has_moved = match self.local_branch(name) {
            Some(head) => self.contains(head, to)?,
            None => false,
        };
        if !has_moved {
            refuse!(
                "git did not move {name}, so nothing was committed",
                "see what `git status` says"
            );
        }
        self.sync_folders_of_branch(name)
    }

    /// Git syncs a lock file but not its renaming, so a power cut would bring back the lock and the
    /// old head.
    fn sync_folders_of_branch(&self, name: &str) -> Result<()> {
        let reference = self.git_dir.join("refs/heads").join(name);
        for folder in reference.ancestors().skip(1) {
            if folder.starts_with(&self.git_dir)
                && let Ok(folder) = File::open(folder)
            {
                folder.sync_all()?;
            }
        }
        Ok(())
    }

    /// The tree that `git commit` would record now.
    pub fn staged_tree(&self) -> Result<Sha> {
        let mut command = git(&self.folder);
        // In a hook, git may be using an index of its own.
        if let Some(index) = std::env::var_os("GIT_INDEX_FILE") {
            command.env("GIT_INDEX_FILE", index);
        }
        parse_id(&run(command.arg("write-tree"))?)
    }

    /// The paths that differ from HEAD in the index or the working tree. A new folder is one path.
    pub fn uncommitted_paths(&self) -> Result<Vec<String>> {
        if self.is_bare() {
            return Ok(Vec::new());
        }
        let mut command = git(&self.folder);
        command.args(["--no-optional-locks", "status", "--porcelain", "-z"]);
        command.args([
            "--no-renames",
            "--untracked-files=normal",
            "--ignore-submodules=dirty",
        ]);
        let printed = run(&mut command)?;
        // Each entry has two letters and a space before its path.
        let paths = printed.split('\0').filter_map(|entry| entry.get(3..));
        Ok(paths.map(String::from).collect())
    }

    /// The uncommitted paths in the checkout that must follow trunk for it to move. With a remote,
    /// none has to.
    pub fn uncommitted_paths_holding(&self, trunk: &str) -> Result<Vec<String>> {
        match self.checkout_of(trunk)? {
            Some(folder) if self.upstream.is_none() => Self::open(&folder)?.uncommitted_paths(),
            _ => Ok(Vec::new()),
        }
    }

    /// Stages files, so that a commit which holds the same files can be checked out over them.
    pub fn stage(&self, paths: &[&str]) -> Result<()> {
        let mut command = git(&self.folder);
        command.args(["--literal-pathspecs", "add", "--force", "--"]);
        run(command.args(paths))?;
        Ok(())
    }

    /// The blob that git would make of a file in the working tree, with its line-ending settings.
    pub fn working_file(&self, path: &str) -> Result<Vec<u8>> {
        let id = run(git(&self.folder).args(["hash-object", "-w", "--", path]))?;
        self.blob(parse_id(&id)?)
    }

    /// Whether git's ignore rules cover this path of the working tree.
    pub fn ignores(&self, path: &str) -> bool {
        self.git.is_path_ignored(path).unwrap_or(false)
    }
}

fn current_branch(git: &Repository) -> Option<String> {
    let head = git.find_reference("HEAD").ok()?;
    let target = head.symbolic_target().ok().flatten()?;
    target.strip_prefix("refs/heads/").map(String::from)
}

fn fast_forward_checkout(folder: &Path, branch: &str, to: Sha) -> Result<()> {
    let mut command = git(folder);
    // With `--squash` or `--strategy` in the branch's `mergeOptions`, git would stage the files or
    // refuse, and would not move the branch.
    command.env("AGENTLAB_NO_OPTIONS", "");
    command.arg(format!(
        "--config-env=branch.{branch}.mergeOptions=AGENTLAB_NO_OPTIONS"
    ));
    command.args(["-c", "pull.twohead=ort", "merge", "--quiet", "--ff-only"]);
    command.args(["--no-overwrite-ignore", "--no-autostash"]);
    command.args(["--no-verify-signatures", &to.to_string()]);
    run(&mut command)?;
    Ok(())
}
