//! The paths that are protected because a protected file links to them or imports them.

mod sources;

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;

use crate::git::{Entry, Mode, Repo};
use crate::model::config::Config;
use crate::model::entrypoint::imports::{has_text_extension, may_have_imports};
use crate::model::layout;
use crate::model::names::{RepoPath, Sha};

/// By folded path. A path need not exist: whoever made it would be writing the rules.
#[derive(Debug, Clone, Default)]
pub struct Linked(BTreeMap<String, Target>);

#[derive(Debug, Clone)]
struct Target {
    path: RepoPath,
    /// The protected file that leads to it.
    source: RepoPath,
    /// A link may lead to a folder. An import is only ever of a file.
    covers_folder: bool,
    /// It is there, or is plainly meant to be. Otherwise it may be only a word such as `@alice`.
    is_certain: bool,
}

impl Linked {
    pub fn find(repo: &Repo, tree: Sha, config: &Config) -> Result<Self> {
        let mut waiting = sources::protected_sources(repo, tree, config)?;
        let mut linked = Self::default();
        let mut visited = HashSet::new();
        while let Some((path, entry)) = waiting.pop() {
            if !visited.insert(path.clone()) {
                continue;
            }
            if entry.mode == Mode::Symlink {
                waiting.extend(linked.add(repo, tree, &path, &path, Via::Link)?);
            } else if entry.is_regular() && may_have_imports(&path) {
                for import in sources::imports_of(repo, entry.id)?.iter() {
                    let via = Via::Import {
                        is_plainly_a_path: import.is_plainly_a_path(),
                    };
                    for candidate in import.candidates(&path) {
                        let files = linked.add(repo, tree, &path, &candidate, via)?;
                        if !files.is_empty() {
                            waiting.extend(files);
                            break;
                        }
                    }
                }
            }
        }
        linked
            .0
            .retain(|_, target| !config.is_protected(&target.path));
        Ok(linked)
    }

    /// Protects each step from `path` to where it leads, and returns the files that are there.
    fn add(
        &mut self,
        repo: &Repo,
        tree: Sha,
        source: &RepoPath,
        path: &RepoPath,
        via: Via,
    ) -> Result<Vec<(RepoPath, Entry)>> {
        let route = repo.route(tree, path)?;
        let (covers_folder, is_certain) = match via {
            Via::Link => (true, true),
            Via::Import { is_plainly_a_path } => {
                (false, is_plainly_a_path || route.file().is_some())
            }
        };
        for step in route.links.iter().chain(&route.end) {
            let target = Target {
                path: step.clone(),
                source: source.clone(),
                covers_folder,
                is_certain,
            };
            let known = self.0.entry(layout::fold(step)).or_insert(target);
            known.covers_folder |= covers_folder;
            known.is_certain |= is_certain;
        }
        Ok(match route.end.zip(route.entry) {
            Some((end, entry)) if entry.is_regular() => vec![(end, entry)],
            Some((end, _)) if covers_folder && !end.is_empty() => {
                let files = repo.files(tree, &end)?.into_iter();
                let sources = files.filter(|file| {
                    file.entry.mode == Mode::Symlink || has_text_extension(&file.path)
                });
                sources.map(|file| (file.path, file.entry)).collect()
            }
            _ => Vec::new(),
        })
    }

    /// The protected file that leads to this path, if one does.
    pub fn source_of(&self, path: &str) -> Option<&RepoPath> {
        let path = layout::fold(path);
        let above = path
            .match_indices('/')
            .filter_map(|(end, _)| self.0.get(&path[..end]));
        let mut folders = above.filter(|target| target.covers_folder);
        self.0
            .get(&path)
            .or_else(|| folders.next())
            .map(|target| &target.source)
    }

    /// The paths that are worth telling an agent of.
    pub fn paths(&self) -> impl Iterator<Item = &RepoPath> {
        self.0
            .values()
            .filter(|target| target.is_certain)
            .map(|target| &target.path)
    }
}

#[derive(Clone, Copy)]
enum Via {
    Link,
    Import { is_plainly_a_path: bool },
}
