//! Making commits, and moving trunk. Every move names the value that it expects to replace.
//!
//! A subject may quote a title that an agent wrote, so no commit that is made here closes an issue.

use std::collections::BTreeMap;

use anyhow::Result;
use git2::FileMode;
use git2::build::TreeUpdateBuilder;
use jiff::Timestamp;

use super::program::{git, run};
use super::races::despite_gc;
use super::{Repo, closing, oid, sha};
use crate::base::problem::{problem, refuse};
use crate::model::names::Sha;

/// The new content of each path of a tree. `None` removes a file, which must exist.
pub type TreeEdits = BTreeMap<String, Option<Vec<u8>>>;

impl Repo {
    /// `base` with these files written over it.
    pub fn tree_with<P: AsRef<str>, B: AsRef<[u8]>>(
        &self,
        base: Option<Sha>,
        files: &BTreeMap<P, B>,
    ) -> Result<Sha> {
        let edits = files
            .iter()
            .map(|(path, bytes)| (path.as_ref().to_owned(), Some(bytes.as_ref().to_vec())))
            .collect();
        self.edit_tree(base, &edits)
    }

    /// `base` with these edits. With no `base`, they apply to the empty tree.
    pub fn edit_tree(&self, base: Option<Sha>, edits: &TreeEdits) -> Result<Sha> {
        let tree = despite_gc(|| {
            let base = match base {
                Some(base) => oid(base),
                None => self.git.treebuilder(None)?.write()?,
            };
            let mut update = TreeUpdateBuilder::new();
            for (path, content) in edits {
                match content {
                    Some(bytes) => update.upsert(path, self.git.blob(bytes)?, FileMode::Blob),
                    None => update.remove(path),
                };
            }
            update.create_updated(&self.git, &self.git.find_tree(base)?)
        })?;
        Ok(sha(tree))
    }

    /// A commit in the person's name. With a key, git signs it, so ssh-agent and security keys work.
    pub fn commit_as_person(
        &self,
        tree: Sha,
        parents: &[Sha],
        message: &str,
        key: Option<&str>,
    ) -> Result<Sha> {
        let mut command = git(&self.folder);
        command
            .args(["-c", "gpg.format=ssh", "commit-tree"])
            .arg(tree.to_string());
        command.args(
            parents
                .iter()
                .flat_map(|parent| ["-p".into(), parent.to_string()]),
        );
        command.args(key.map(|key| format!("--gpg-sign={key}")));
        let id =
            run(&mut command, &closing::disarm_subject(message)).map_err(|error| match key {
                Some(key) if self.has_identity() => problem(
                    format!("git could not sign with {key}: {error}"),
                    "check that the key is there and unlocked; `agentlab doctor` tests it",
                ),
                _ => problem(
                    format!("git could not commit: {error}"),
                    "set user.name and user.email with `git config`",
                ),
            })?;
        id.parse().map_err(anyhow::Error::msg)
    }

    /// A commit in agentlab's own name, on no branch.
    pub fn commit_as_daemon(&self, tree: Sha, parents: &[Sha], message: &str) -> Result<Sha> {
        let daemon = git2::Signature::now("agentlab", "daemon@agentlab.invalid")?;
        let parents = parents
            .iter()
            .map(|parent| self.git.find_commit(oid(*parent)))
            .collect::<Result<Vec<_>, _>>()?;
        let tree = self.git.find_tree(oid(tree))?;
        let parents: Vec<_> = parents.iter().collect();
        Ok(sha(despite_gc(|| {
            self.write_commit(&daemon, message, &tree, &parents)
        })?))
    }

    /// In place of libgit2's own call, which reports success when it could not write the commit.
    pub(super) fn write_commit(
        &self,
        author: &git2::Signature<'_>,
        message: &str,
        tree: &git2::Tree<'_>,
        parents: &[&git2::Commit<'_>],
    ) -> Result<git2::Oid, git2::Error> {
        let text = self
            .git
            .commit_create_buffer(author, author, message, tree, parents)?;
        self.git.odb()?.write(git2::ObjectType::Commit, &text)
    }

    /// The text of a commit, for a signature that git does not make.
    pub fn commit_text(
        &self,
        tree: Sha,
        parents: &[Sha],
        message: &str,
        (name, at): (&str, Timestamp),
    ) -> String {
        let parents: String = parents
            .iter()
            .map(|parent| format!("parent {parent}\n"))
            .collect();
        let who = format!("{name} <{name}@console.invalid> {} +0000", at.as_second());
        let message = closing::disarm_subject(message);
        format!("tree {tree}\n{parents}author {who}\ncommitter {who}\n\n{message}")
    }

    pub fn commit_signed(&self, text: &str, signature: &str) -> Result<Sha> {
        Ok(sha(despite_gc(|| {
            self.git.commit_signed(text, signature.trim_end(), None)
        })?))
    }

    /// Removes the locks that a crash has left on the refs that the daemon moves. Git would refuse them for ever.
    pub fn break_stale_locks(&self) -> Result<()> {
        let mut folders = ["heads/agent", "heads/agentlab", "agentlab"]
            .map(|name| self.common.join("refs").join(name))
            .to_vec();
        folders.extend(
            self.upstream
                .iter()
                .map(|upstream| self.common.join("refs/remotes").join(&upstream.remote)),
        );
        let mut locks = Vec::new();
        while let Some(folder) = folders.pop() {
            for path in std::fs::read_dir(folder)
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path())
            {
                if path.extension().is_some_and(|end| end == "lock") {
                    locks.push(path)
                } else {
                    folders.push(path)
                }
            }
        }
        // A git that is alive holds one only for an instant.
        (!locks.is_empty()).then(|| std::thread::sleep(std::time::Duration::from_secs(2)));
        Ok(locks
            .iter()
            .filter(|lock| lock.exists())
            .try_for_each(std::fs::remove_file)?)
    }

    /// Fast-forwards a branch, and its checkout if it has one. Uncommitted work there is never touched.
    pub fn fast_forward(&self, name: &str, from: Option<Sha>, to: Sha) -> Result<()> {
        if self.local_branch(name) != from {
            refuse!(
                "{name} moved meanwhile, so nothing was committed",
                "run the command again"
            );
        }
        if self.git.state() != git2::RepositoryState::Clean {
            refuse!(
                "a merge, rebase or the like is in progress here",
                "finish or abort it, then run the command again"
            );
        }
        let Some((_, folder)) = self
            .checkouts()?
            .into_iter()
            .find(|(branch, _)| branch == name)
        else {
            return self.move_branch(name, from, to);
        };
        let options = [
            "--quiet",
            "--ff-only",
            "--no-overwrite-ignore",
            "--no-autostash",
            "--no-verify-signatures",
        ];
        let mut merge = git(&folder);
        // With `--squash` or `--strategy` there, git would stage the files or refuse, and leave the branch.
        merge.env("AGENTLAB_NO_OPTIONS", "");
        merge.arg(format!(
            "--config-env=branch.{name}.mergeOptions=AGENTLAB_NO_OPTIONS"
        ));
        merge
            .args(["-c", "pull.twohead=ort", "merge"])
            .args(options)
            .arg(to.to_string());
        run(&mut merge, "").map_err(|error| {
            problem(
                format!("{name} was left as it was, because git says: {error}"),
                "put that right, then run the command again",
            )
        })?;
        if !self
            .local_branch(name)
            .map_or(Ok(false), |head| self.contains(head, to))?
        {
            refuse!(
                "git did not move {name}, so nothing was committed",
                "see what `git status` says"
            );
        }
        // Git syncs a lock file, but not its renaming, so a power cut would bring back the lock and the old head.
        let reference = self.common.join("refs/heads").join(name);
        let folders = reference
            .ancestors()
            .skip(1)
            .take_while(|folder| folder.starts_with(&self.common));
        Ok(folders
            .flat_map(std::fs::File::open)
            .try_for_each(|folder| folder.sync_all())?)
    }

    /// Waits until no other agentlab command is writing trunk, and keeps them waiting until this is dropped.
    pub fn take_turn(&self) -> Result<std::fs::File> {
        let folder = std::fs::File::open(&self.common)?;
        folder.lock()?;
        Ok(folder)
    }

    /// Stages files of the working tree, so that a commit which holds the same can be checked out over them.
    pub fn stage(&self, paths: &[&str]) -> Result<()> {
        run(
            git(&self.folder)
                .args(["--literal-pathspecs", "add", "--force", "--"])
                .args(paths),
            "",
        )
        .map(drop)
    }

    /// The blob that git would make of a file in the working tree, line-ending settings and all.
    pub fn working_file(&self, path: &str) -> Result<Vec<u8>> {
        let id = run(
            git(&self.folder).args(["hash-object", "-w", "--", path]),
            "",
        )?;
        self.blob(id.parse().map_err(anyhow::Error::msg)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_that_cannot_be_written_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        git2::Repository::init(folder.path()).unwrap();
        let repo = Repo::open(folder.path()).unwrap();
        let tree = repo
            .tree_with(None, &BTreeMap::from([("file", "text")]))
            .unwrap();
        // A file stands where each new folder of objects would go.
        for prefix in 0..=u8::MAX {
            let place = folder.path().join(format!(".git/objects/{prefix:02x}"));
            if !place.exists() {
                std::fs::write(place, "").unwrap();
            }
        }

        // One of them may by chance belong in a folder that is there already.
        let commits =
            ["One", "Two", "Three"].map(|message| repo.commit_as_daemon(tree, &[], message));
        assert!(commits.iter().any(Result::is_err));
    }
}
