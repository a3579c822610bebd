//! Which handle of a repo walks its history.
//!
//! libgit2 caches a commit either as text or parsed. A walk needs the text, so on a handle that
//! has parsed its commits each walk reads them all from the disk again.

use git2::Repository;

use super::{Repo, oid};
use crate::model::names::Sha;

impl Repo {
    /// A second handle that parses nothing, unless only the first has one of these commits.
    pub(super) fn walker(&self, starts: &[Sha]) -> &Repository {
        let opened = self
            .walker
            .get_or_init(|| Repository::open_bare(&self.git_dir).ok());
        let Some(walker) = opened else {
            return &self.git;
        };
        let has_commit = |commit: &Sha| walker.odb().is_ok_and(|all| all.exists(oid(*commit)));
        if starts.iter().all(has_commit) {
            walker
        } else {
            &self.git
        }
    }
}
