//! Writes trees and commits.
//!
//! A subject may quote a title that an agent wrote, so a person's commit never closes an issue.

use std::collections::BTreeMap;

use anyhow::Result;
use git2::FileMode;
use git2::build::TreeUpdateBuilder;
use jiff::Timestamp;

use super::gc_retry::with_gc_retry;
use super::program::{git, parse_id, run_with_input};
use super::{Repo, closing, oid, sha};
use crate::base::problem::refuse;
use crate::model::names::Sha;

/// The new content of each path of a tree. `None` removes a file, which must exist.
pub type TreeEdits = BTreeMap<String, Option<Vec<u8>>>;

/// All that decides a commit's id.
pub struct NewCommit<'a> {
    pub tree: Sha,
    pub parents: &'a [Sha],
    /// `NAME <ADDRESS>`, who is its committer too.
    pub author: &'a str,
    pub at: Timestamp,
    pub message: &'a str,
}

impl NewCommit<'_> {
    fn text(&self) -> String {
        let mut text = format!("tree {}\n", self.tree);
        for parent in self.parents {
            text += &format!("parent {parent}\n");
        }
        let seconds = self.at.as_second();
        for role in ["author", "committer"] {
            text += &format!("{role} {} {seconds} +0000\n", self.author);
        }
        format!("{text}\n{}", self.message)
    }
}

pub(super) const DAEMON_ADDRESS: &str = "daemon@agentlab.invalid";

/// Whether a commit's address is the daemon's or an agent's.
pub(super) fn is_agentlabs_address(address: &[u8]) -> bool {
    address.ends_with(b"@agentlab.invalid")
}

impl Repo {
    /// Writes a commit that comes out the same on every machine.
    pub fn commit_exactly(&self, commit: &NewCommit<'_>) -> Result<Sha> {
        let text = commit.text();
        let kind = git2::ObjectType::Commit;
        Ok(sha(with_gc_retry(|| {
            self.git.odb()?.write(kind, text.as_bytes())
        })?))
    }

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
        let tree = with_gc_retry(|| {
            let base = match base {
                Some(base) => oid(base),
                None => self.git.treebuilder(None)?.write()?,
            };
            // Unlike `Repository::blob`, this makes no temporary file for a blob that exists.
            let objects = self.git.odb()?;
            let mut update = TreeUpdateBuilder::new();
            for (path, content) in edits {
                match content {
                    Some(bytes) => {
                        let blob = objects.write(git2::ObjectType::Blob, bytes)?;
                        update.upsert(path, blob, FileMode::Blob)
                    }
                    None => update.remove(path),
                };
            }
            update.create_updated(&self.git, &self.git.find_tree(base)?)
        })?;
        Ok(sha(tree))
    }

    /// Makes a commit in the person's name. With a key, the git program signs it, so that ssh-agent
    /// and security keys work.
    pub fn commit_as_person(
        &self,
        tree: Sha,
        parents: &[Sha],
        message: &str,
        key: Option<&str>,
    ) -> Result<Sha> {
        let mut command = git(&self.folder);
        command.args(["-c", "gpg.format=ssh", "commit-tree", &tree.to_string()]);
        for parent in parents {
            command.args(["-p", &parent.to_string()]);
        }
        if let Some(key) = key {
            command.arg(format!("--gpg-sign={key}"));
        }
        let error = match run_with_input(&mut command, &closing::disarm_subject(message)) {
            Ok(id) => return parse_id(&id),
            Err(error) => error,
        };
        if let Some(key) = key
            && self.has_identity()
        {
            refuse!(
                "git could not sign with {key}: {error}",
                "check that the key is there and unlocked; `agentlab doctor` tests it"
            );
        }
        refuse!(
            "git could not commit: {error}",
            "set user.name and user.email with `git config`"
        );
    }

    /// Makes a commit in agentlab's own name, on no branch.
    pub fn commit_as_daemon(&self, tree: Sha, parents: &[Sha], message: &str) -> Result<Sha> {
        let daemon = git2::Signature::now("agentlab", DAEMON_ADDRESS)?;
        let tree = self.git.find_tree(oid(tree))?;
        let mut parent_commits = Vec::new();
        for parent in parents {
            parent_commits.push(self.git.find_commit(oid(*parent))?);
        }
        let parents: Vec<_> = parent_commits.iter().collect();
        let commit = with_gc_retry(|| self.write_commit(&daemon, message, &tree, &parents))?;
        Ok(sha(commit))
    }

    /// Replaces libgit2's own call, which reports success when it could not write the commit.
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

    /// The text of a commit that is to be signed in the console, and not by git.
    pub fn commit_text(
        &self,
        tree: Sha,
        parents: &[Sha],
        message: &str,
        author: &str,
        at: Timestamp,
    ) -> String {
        let commit = NewCommit {
            tree,
            parents,
            author: &format!("{author} <{author}@console.invalid>"),
            at,
            message: &closing::disarm_subject(message),
        };
        commit.text()
    }

    pub fn commit_signed(&self, text: &str, signature: &str) -> Result<Sha> {
        let commit = with_gc_retry(|| self.git.commit_signed(text, signature.trim_end(), None))?;
        Ok(sha(commit))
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
