//! What a tree names and does not hold: submodules, and files whose content is in Git LFS.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use git2::{FileMode, Oid};

use super::{Repo, oid};
use crate::base::text;
use crate::model::config::Config;
use crate::model::layout::CONFIG;
use crate::model::names::Sha;

const POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";
const MAX_POINTER: usize = 1024;
/// Trees that name each other can unfold without end.
const DEEPEST: usize = 200;
const MOST: usize = 100_000;

/// Paths, each with whether it is a submodule.
type Found = Arc<Vec<(String, bool)>>;

/// It remembers each folder, so a new commit costs only the folders that it changed.
#[derive(Default)]
pub struct UnfetchedPaths(HashMap<(Oid, bool), Found>);

impl UnfetchedPaths {
    /// Why nothing should run on this tree, unless the config says that its gaps do not matter.
    pub fn refusal(&mut self, repo: &Repo, tree: Sha, config: &Config) -> Result<Option<String>> {
        if self.0.len() > MOST {
            self.0.clear();
        }
        let found = self.find(repo, oid(tree), false, 0)?;
        let mut needed = found.iter().filter(|(path, _)| !config.omit.matches(path));
        let Some((path, is_submodule)) = needed.next() else {
            return Ok(None);
        };
        let (what, would_be) = if *is_submodule {
            ("a submodule", "an empty folder")
        } else {
            ("in Git LFS", "only a pointer")
        };
        let more = Some(needed.count())
            .filter(|more| *more > 0)
            .map(|more| format!(" (and {more} more)"))
            .unwrap_or_default();
        let (shown, line) = (text::line(path), serde_json::json!([path]));
        Ok(Some(format!(
            "{shown} is {what}{more}, which agentlab does not fetch, so it would be {would_be}; \
             if the work can do without it, approve `omit: {line}` in {CONFIG}"
        )))
    }

    fn find(&mut self, repo: &Repo, id: Oid, is_under_lfs: bool, depth: usize) -> Result<Found> {
        if let Some(found) = self.0.get(&(id, is_under_lfs)) {
            return Ok(found.clone());
        }
        anyhow::ensure!(
            depth <= DEEPEST,
            "folders are nested more than {DEEPEST} deep"
        );
        let (tree, objects) = (repo.git.find_tree(id)?, repo.git.odb()?);
        let attributes = tree
            .get_name(".gitattributes")
            .and_then(|entry| repo.git.find_blob(entry.id()).ok());
        let uses_lfs = is_under_lfs
            || attributes
                .is_some_and(|blob| String::from_utf8_lossy(blob.content()).contains("filter=lfs"));
        let mut found = Vec::new();
        for entry in &tree {
            let name = || String::from_utf8_lossy(entry.name_bytes()).into_owned();
            if entry.filemode() == i32::from(FileMode::Tree) {
                let inner = self.find(repo, entry.id(), uses_lfs, depth + 1)?;
                found.extend(
                    inner
                        .iter()
                        .take(MOST - found.len().min(MOST))
                        .map(|(path, kind)| (format!("{}/{path}", name()), *kind)),
                );
            } else if entry.filemode() == i32::from(FileMode::Commit) {
                found.push((name(), true));
            } else if uses_lfs
                && objects.read_header(entry.id())?.0 < MAX_POINTER
                && objects.read(entry.id())?.data().starts_with(POINTER)
            {
                found.push((name(), false));
            }
        }
        Ok(self
            .0
            .entry((id, is_under_lfs))
            .or_insert(found.into())
            .clone())
    }
}
