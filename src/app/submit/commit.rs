//! Commits a change to trunk, and nothing else that may be lying in the working tree.

use std::collections::BTreeMap;

use anyhow::Result;

use super::Edit;
use super::requests::Request;
use crate::app::board::{Board, Trunk};
use crate::app::control_repo::ControlRepo;
use crate::base::{clock, text};
use crate::git::Repo;
use crate::model::names::Sha;

const MAX_SUBJECT: usize = 100;
const MAX_REQUESTER: usize = 100;

/// A request that is now on trunk.
pub struct Submitted {
    pub edit: Edit,
    pub is_new_file: bool,
}

/// Commits a request in the person's name. It is made from the board once trunk is locked.
pub fn submit(
    control: &mut ControlRepo,
    make_request: impl FnOnce(&Board) -> Result<Request>,
) -> Result<Submitted> {
    let _write_lock = control.repo.take_turn()?;
    let board = control.board(clock::now())?;
    let repo = &control.repo;
    let edit = make_request(&board)?.edit(repo, &board)?;
    commit_files(repo, &board.trunk, &edit.files(), &edit.subject)?;
    Ok(Submitted {
        is_new_file: repo.entry(board.trunk.tree, &edit.path)?.is_none(),
        edit,
    })
}

/// Commits these files to trunk in the person's name. The caller holds the lock on trunk.
pub fn commit_files(
    repo: &Repo,
    trunk: &Trunk,
    files: &BTreeMap<String, String>,
    subject: &str,
) -> Result<()> {
    let tree = repo.tree_with(Some(trunk.tree), files)?;
    let commit = repo.commit_as_person(tree, &[trunk.head], &subject_line(subject), None)?;
    repo.publish(&trunk.name, trunk.head, commit)
}

impl Edit {
    /// A commit on trunk's head in agentlab's name, which says who asked for it.
    ///
    /// It is on no branch yet, since the daemon records it first, so as never to commit it twice.
    pub fn commit_for(&self, repo: &Repo, trunk: &Trunk, requester: &str) -> Result<Sha> {
        let tree = repo.tree_with(Some(trunk.tree), &self.files())?;
        let message = format!(
            "{}\nTask: {}\nRequested-By: {}\n",
            subject_line(&self.subject),
            self.id,
            text::short(requester, MAX_REQUESTER)
        );
        repo.commit_as_daemon(tree, &[trunk.head], &message)
    }

    fn files(&self) -> BTreeMap<String, String> {
        let mut files = BTreeMap::new();
        for edit in self.others.iter().chain([self]) {
            files.insert(edit.path.to_string(), edit.content.clone());
        }
        files
    }
}

fn subject_line(subject: &str) -> String {
    format!("{}\n", text::short(subject, MAX_SUBJECT))
}
