//! Keeps each set of attached files on a branch that is never merged and that no workspace is sent.
//!
//! The branch is named after the tree of the files, and a task names that tree.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Repo;
use crate::model::attachments::Attachments;
use crate::model::names::Sha;

const FOLDER: &str = "agentlab/attachments";

pub fn attachments_branch(tree: Sha) -> String {
    format!("{FOLDER}/{tree}")
}

pub fn is_attachments_branch(name: &str) -> bool {
    crate::model::layout::is_within(name, FOLDER)
}

impl Repo {
    /// Returns their tree, or `None` if there is no file.
    pub fn store_attachments(&self, attachments: &Attachments) -> Result<Option<Sha>> {
        if attachments.files().is_empty() {
            return Ok(None);
        }
        let tree = self.tree_with(None, attachments.files())?;
        let branch = attachments_branch(tree);
        if self.local_branch(&branch).is_none() {
            let commit = self.commit_as_daemon(tree, &[], "Attached files\n")?;
            self.move_branch(&branch, None, commit)?;
        }
        Ok(Some(tree))
    }

    /// The commit that holds this tree of attachments, here or on the remote.
    pub fn attachments_commit(&self, tree: Sha) -> Option<Sha> {
        let branch = attachments_branch(tree);
        let local = self.local_branch(&branch);
        local.or_else(|| self.remote_branch(&branch))
    }

    /// The tree of every set of attachments, here and on the remote.
    pub fn attachment_trees(&self) -> Result<BTreeSet<Sha>> {
        let mut trees = BTreeSet::new();
        let mut references = self.git.references_glob(&format!("refs/*/{FOLDER}/*"))?;
        for reference in references.names().flatten() {
            let name = reference.rsplit('/').next().unwrap_or_default();
            trees.extend(name.parse::<Sha>());
        }
        Ok(trees)
    }
}
