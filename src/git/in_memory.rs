//! Trial merges that write nothing to the disk, where each object costs two syncs.

use anyhow::Result;
use git2::{ObjectType, OdbLookupFlags, Oid};

use super::gc_retry::with_gc_retry;
use super::{Repo, oid};
use crate::model::names::Sha;

/// libgit2 writes to the backend with the highest priority.
const HIGHEST_BACKEND_PRIORITY: i32 = 1000;

impl Repo {
    /// The same repo, except that the objects which are written through it go when it is dropped.
    pub fn in_memory(&self) -> Result<Self> {
        let copy = Self::open(&self.folder)?;
        write_to_memory(&copy.git)?;
        Ok(copy)
    }

    /// Writes a tree that `source` has, with all that this repo lacks of its content.
    pub fn copy_tree(&self, source: &Self, tree: Sha) -> Result<()> {
        self.copy_object(source, oid(tree))
    }

    fn copy_object(&self, source: &Self, id: Oid) -> Result<()> {
        let objects = self.git.odb()?;
        if objects.exists_ext(id, OdbLookupFlags::NO_REFRESH) {
            return Ok(());
        }
        let source_objects = source.git.odb()?;
        let object = source_objects.read(id)?;
        // A folder comes after its content, so that after a crash none is there without it.
        if object.kind() == ObjectType::Tree {
            for entry in &source.git.find_tree(id)? {
                if entry.kind() != Some(ObjectType::Commit) {
                    self.copy_object(source, entry.id())?;
                }
            }
        }
        with_gc_retry(|| objects.write(object.kind(), object.data()))?;
        Ok(())
    }
}

pub(super) fn write_to_memory(git: &git2::Repository) -> Result<()> {
    git.odb()?
        .add_new_mempack_backend(HIGHEST_BACKEND_PRIORITY)?;
    Ok(())
}
