//! A project's dev container is config: the version in use is the one that an approval last named.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use crate::app::containers::definition::Definition;
use crate::base::problem::refuse;
use crate::gate::compose_files;
use crate::git::{ApprovedSources, Change, Mirror, Repo, TreeEdits};
use crate::model::config::Config;
use crate::model::devcontainer::{DEFAULT_PATHS, Source};
use crate::model::layout::{self, DEVCONTAINER_DIR};
use crate::model::names::{Name, RepoPath, Sha};

/// The files that say where the host fetches more content from.
const SOURCE_FILES: [&str; 2] = [".gitmodules", ".lfsconfig"];

/// A project's head, which an approval is to name for its dev container.
pub struct Environment {
    pub project: Name,
    pub mirror: Mirror,
    /// How the files that define it differ from the version in use.
    pub changes: Vec<Change>,
}

impl Environment {
    /// `config` is the one that the project's runs see, and `in_use` the commit last named.
    pub fn new(
        project: &Name,
        mirror: Mirror,
        config: &Config,
        in_use: Option<Sha>,
    ) -> Result<Self> {
        let new_tree = mirror.tree_of(mirror.head)?;
        let old_tree = in_use.and_then(|commit| mirror.tree_of(commit).ok());
        let mut changes = Vec::new();
        let mut paths = BTreeSet::from(SOURCE_FILES.map(|name| RepoPath::root().child(name)));
        if config.workspace.image.is_none() {
            changes = mirror.changes_under(DEVCONTAINER_DIR, old_tree, new_tree)?;
            paths.extend(defining_files(&mirror, new_tree, config)?);
        }
        for path in paths {
            let new = mirror.entry(new_tree, &path)?;
            let old = match old_tree {
                Some(tree) => mirror.entry(tree, &path)?,
                None => None,
            };
            let is_folder = old.iter().chain(&new).any(|entry| entry.folder().is_some());
            if old != new && !is_folder && !layout::is_within(&path, DEVCONTAINER_DIR) {
                let exact_path = PathBuf::from(&*path);
                changes.push(Change {
                    path,
                    exact_path,
                    old,
                    new,
                });
            }
        }
        Ok(Self {
            project: project.clone(),
            mirror,
            changes,
        })
    }
}

/// The definition, its Dockerfile and its Compose files, wherever they are and whatever they link to.
fn defining_files(repo: &Repo, tree: Sha, config: &Config) -> Result<Vec<RepoPath>> {
    let mut named = DEFAULT_PATHS
        .map(|path| RepoPath::root().child(path))
        .to_vec();
    for (_definition, path) in compose_files::all(repo, tree)? {
        named.push(path);
    }
    if let Ok(Some(definition)) = Definition::load(repo, tree, config)? {
        if let Source::Dockerfile(build) = &definition.file.source {
            named.extend(definition.resolve(&build.dockerfile.value));
        }
        named.push(definition.path);
    }
    let mut paths = Vec::new();
    for path in named {
        paths.extend(repo.route(tree, &path)?.end);
        paths.push(path);
    }
    Ok(paths)
}

/// What the approvals say of where a project's image, submodules and LFS content come from. Until
/// one names a commit, they name nothing.
pub fn sources(mirror: &Repo, config: &Arc<Config>, named: Option<Sha>) -> Result<ApprovedSources> {
    let tree = match named {
        Some(commit) if mirror.has_commit(commit) => mirror.tree_of(commit)?,
        Some(commit) => {
            let commit = commit.short();
            let name = config.scope.as_ref().map_or("NAME", |scope| &scope.id.name);
            refuse!(
                "it no longer has {commit}, whose dev container was approved",
                "run `agentlab approve --trunk --project {name}`"
            );
        }
        None => mirror.edit_tree(None, &TreeEdits::new())?,
    };
    Ok(ApprovedSources {
        tree,
        config: config.clone(),
    })
}
