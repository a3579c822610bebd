//! The diffs of a review: one part for each repo that the work changes.

use anyhow::Result;

use super::TaskReview;
use crate::app::control_repo::ControlRepo;
use crate::app::projects::read_delivery_file;
use crate::gate::policy::BranchReview;
use crate::git::{Change, Merge, Repo};
use crate::model::layout;
use crate::model::names::{Name, Sha};

pub struct Part<'a> {
    /// `None` for the control repo.
    pub project: Option<&'a Name>,
    pub repo: &'a Repo,
    pub work: &'a BranchReview,
    pub changes: Vec<Change>,
}

impl TaskReview<'_> {
    /// All that the work changes. A project's code comes first.
    pub fn parts<'a>(&'a self, control: &'a ControlRepo) -> Vec<Part<'a>> {
        let mut parts = Vec::new();
        if let Some(project) = &self.project {
            parts.push(Part {
                project: Some(&project.file.project),
                repo: &project.mirror,
                work: &project.work,
                changes: project.work.changes.clone(),
            });
        }
        parts.push(Part {
            project: None,
            repo: &control.repo,
            work: &self.work,
            changes: self.in_reading_order(self.work.changes.clone()),
        });
        parts
    }

    /// How what would land differs from what would have landed with the branch at `earlier`.
    ///
    /// What trunk has brought is no part of that, and a conflict that has been resolved shows as
    /// its two sides being replaced. Returns `None` if the branch never had that commit.
    pub fn parts_since<'a>(
        &'a self,
        control: &'a ControlRepo,
        earlier: Sha,
    ) -> Result<Option<Vec<Part<'a>>>> {
        let repo = &control.repo;
        if !repo.has_commit(earlier) || !repo.contains(self.work.head, earlier)? {
            return Ok(None);
        }
        let mut parts = self.parts(control);
        for part in &mut parts {
            let mut old_head = earlier;
            if part.project.is_some() {
                let facts = &self.task.facts;
                let file = read_delivery_file(
                    repo,
                    repo.tree_of(earlier)?,
                    &facts.id,
                    facts.generation(),
                )?;
                let Some(Ok(file)) = file else {
                    return Ok(None);
                };
                // Code that was below the work then may be the work's own now, and was not shown.
                let below = file.below.unwrap_or(part.work.trunk);
                if !part.repo.has_commit(file.work)
                    || !part.repo.contains(part.work.trunk, below)?
                {
                    return Ok(None);
                }
                old_head = file.work;
            }
            let before = part.repo.merge_with_marks(part.work.trunk, old_head)?;
            let now = part
                .repo
                .merge_with_marks(part.work.trunk, part.work.head)?;
            part.changes = part.repo.changes(before, now)?;
            // No marks show a conflict over a binary or a deleted file. If the branch has kept its
            // side, only this shows what trunk loses.
            if let Merge::Conflicts(paths) = part.repo.merge(part.work.trunk, old_head)? {
                let mut from_trunk = part
                    .repo
                    .changes(part.repo.tree_of(part.work.trunk)?, now)?;
                from_trunk.retain(|change| {
                    let is_shown = part.changes.iter().any(|shown| shown.path == change.path);
                    !is_shown && paths.contains(&change.path.to_string())
                });
                part.changes.append(&mut from_trunk);
            }
            if part.project.is_none() {
                part.changes = self.in_reading_order(std::mem::take(&mut part.changes));
            }
        }
        Ok(Some(parts))
    }

    /// Each file that conflicts, with both sides between marks, as a change from trunk's.
    pub fn conflicting_parts<'a>(&'a self, control: &'a ControlRepo) -> Result<Vec<Part<'a>>> {
        let mut conflicting = Vec::new();
        for mut part in self.parts(control) {
            if let Merge::Conflicts(paths) = &part.work.merge {
                let marked = part
                    .repo
                    .merge_with_marks(part.work.trunk, part.work.head)?;
                part.changes = part
                    .repo
                    .changes(part.repo.tree_of(part.work.trunk)?, marked)?;
                part.changes
                    .retain(|change| paths.contains(&change.path.to_string()));
                conflicting.push(part);
            }
        }
        Ok(conflicting)
    }

    /// The handoff comes after the work that it describes. A delivery file is shown as its words.
    fn in_reading_order(&self, mut changes: Vec<Change>) -> Vec<Change> {
        let id = &self.task.facts.id;
        if self.project.is_some() {
            changes.retain(|change| change.path != layout::delivery(id));
        }
        changes.sort_by_key(|change| change.path == layout::handoff(id));
        changes
    }
}
