//! A tree's dev container: its `devcontainer.json`, and the files that this names.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;

use super::compose;
use crate::git::{Entry, Repo};
use crate::model::Fault;
use crate::model::compose::Project;
use crate::model::config::Config;
use crate::model::devcontainer::{
    self, Build, ChoiceError, Devcontainer, FeatureId, FeatureManifest, INSTALL_FILE, Located,
    MANIFEST_FILE, Purpose, Source,
};
use crate::model::layout::DEVCONTAINER_DIR;
use crate::model::names::{RepoPath, Sha};

pub struct Definition {
    pub path: RepoPath,
    pub file: Devcontainer,
    /// What its Compose files say, if it has some.
    pub project: Option<Project>,
    tree: Sha,
}

/// Why a tree's dev container cannot work.
#[derive(Debug)]
pub enum DefinitionError {
    Choice(ChoiceError),
    Invalid { path: RepoPath, fault: Fault },
}

impl fmt::Display for DefinitionError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Choice(error) => write!(formatter, "{error}"),
            Self::Invalid { path, fault } => formatter.write_str(&fault.at(path)),
        }
    }
}

/// The outer error is git's, and the inner one is the definition's.
type Checked<T> = Result<Result<T, DefinitionError>>;

pub struct BuildFiles {
    pub context_path: RepoPath,
    /// The id of a tree.
    pub context: Sha,
    /// The id of a blob.
    pub dockerfile: Sha,
}

/// A feature that is a folder of the repo.
pub struct FeatureFolder {
    pub tree: Sha,
    pub manifest: FeatureManifest,
}

/// The paths of all the definitions in a tree.
pub fn paths(repo: &Repo, tree: Sha) -> Result<Vec<RepoPath>> {
    let mut candidates = Vec::new();
    for path in devcontainer::DEFAULT_PATHS {
        candidates.push(RepoPath::root().child(path));
    }
    let folder_path = RepoPath::root().child(DEVCONTAINER_DIR);
    if let Some(folder) = repo.entry(tree, &folder_path)?.and_then(Entry::folder) {
        for (name, entry) in repo.children(folder)? {
            if entry.folder().is_some() {
                candidates.push(folder_path.child(&name).child(devcontainer::FILE_NAME));
            }
        }
    }
    let mut found = Vec::new();
    for path in candidates {
        if repo.follow(tree, &path)?.is_some() {
            found.push(path);
        }
    }
    Ok(found)
}

impl Definition {
    /// Reads the definition that the config chooses. Returns `None` if the tree has none.
    pub fn load(repo: &Repo, tree: Sha, config: &Config) -> Checked<Option<Self>> {
        Self::load_for(Purpose::Workspace, repo, tree, config)
    }

    pub fn load_for(
        purpose: Purpose,
        repo: &Repo,
        tree: Sha,
        config: &Config,
    ) -> Checked<Option<Self>> {
        let name = config.workspace.devcontainer.as_deref();
        let path = match devcontainer::choose(&paths(repo, tree)?, name) {
            Ok(Some(path)) => path,
            Ok(None) => return Ok(Ok(None)),
            Err(error) => return Ok(Err(DefinitionError::Choice(error))),
        };
        let Some(blob) = repo.follow(tree, &path)? else {
            return Ok(Ok(None));
        };
        let repo_name = folder_name(repo);
        let parse = |bytes: &[u8]| Devcontainer::parse_for(purpose, bytes, &path, &repo_name);
        let file = match repo.parse(blob, parse)? {
            Ok(file) => file,
            Err(fault) => return Ok(Err(DefinitionError::Invalid { path, fault })),
        };
        let definition = Self {
            path,
            file,
            project: None,
            tree,
        };
        Ok(definition.with_compose_files(purpose, repo)?.map(Some))
    }

    fn with_compose_files(mut self, purpose: Purpose, repo: &Repo) -> Checked<Self> {
        if let Source::Compose(compose) = &self.file.source {
            for name in &compose.files {
                if let Err(error) = self.named_file(repo, name)? {
                    return Ok(Err(error));
                }
            }
        }
        match compose::read(purpose, repo, self.tree, &self.path, &mut self.file) {
            Ok(project) => self.project = project,
            Err(error) => return Ok(Err(error.into())),
        }
        for service in self
            .project
            .iter_mut()
            .flat_map(|found| &mut found.services)
        {
            if let Err(error) = compose::check_mounts(repo, self.tree, service)? {
                return Ok(Err(error.into()));
            }
        }
        Ok(Ok(self))
    }

    /// Resolves a path that is relative to the definition. Returns `None` if it leaves the repo.
    pub fn resolve(&self, name: &str) -> Option<RepoPath> {
        self.file.places.resolve(name)
    }

    /// The blob of a file that the definition names.
    pub fn named_file(&self, repo: &Repo, name: &Located<String>) -> Checked<Sha> {
        let mut blob = None;
        if let Some(path) = self.resolve(&name.value) {
            blob = repo.follow(self.tree, &path)?;
        }
        Ok(blob.ok_or_else(|| self.missing(name, "file")))
    }

    pub fn build_files(&self, repo: &Repo, build: &Build) -> Checked<BuildFiles> {
        let mut context = None;
        if let Some(path) = self.resolve(&build.context.value) {
            let tree = repo.entry(self.tree, &path)?.and_then(Entry::folder);
            context = tree.map(|tree| (path, tree));
        }
        let Some((context_path, context)) = context else {
            return Ok(Err(self.missing(&build.context, "folder")));
        };
        let dockerfile = self.named_file(repo, &build.dockerfile)?;
        Ok(dockerfile.map(|dockerfile| BuildFiles {
            context_path,
            context,
            dockerfile,
        }))
    }

    fn missing(&self, name: &Located<String>, kind: &str) -> DefinitionError {
        let complaint = match self.resolve(&name.value) {
            Some(path) => format!(
                "names {path}, but the commit has no such {kind}; commit it, \
                 or give its path from the folder that this file is in"
            ),
            None => format!("leads out of the repo; name a {kind} that is in the commit"),
        };
        DefinitionError::Invalid {
            path: self.path.clone(),
            fault: name.fault(&complaint),
        }
    }

    /// The features that are folders of the repo, with those that they depend on.
    pub fn local_features(&self, repo: &Repo) -> Checked<BTreeMap<RepoPath, FeatureFolder>> {
        let mut found = BTreeMap::new();
        // Each request is paired with the file that makes it.
        let mut requests = Vec::new();
        for request in &self.file.features {
            requests.push((self.path.clone(), request.clone()));
        }
        while let Some((path, request)) = requests.pop() {
            let FeatureId::Local(folder) = &request.value.id else {
                continue;
            };
            if found.contains_key(folder) {
                continue;
            }
            let manifest_path = folder.child(MANIFEST_FILE);
            let tree = repo.entry(self.tree, folder)?.and_then(Entry::folder);
            let blob = repo.follow(self.tree, &manifest_path)?;
            let installer = repo.follow(self.tree, &folder.child(INSTALL_FILE))?;
            let (Some(tree), Some(blob), Some(_)) = (tree, blob, installer) else {
                let fault = request.fault(&format!(
                    "is not a feature; commit {MANIFEST_FILE} and {INSTALL_FILE} in {folder}"
                ));
                return Ok(Err(DefinitionError::Invalid { path, fault }));
            };
            let parse = |bytes: &[u8]| FeatureManifest::parse(bytes, &self.file.places);
            let manifest = match repo.parse(blob, parse)? {
                Ok(manifest) => manifest,
                Err(fault) => {
                    let path = manifest_path;
                    return Ok(Err(DefinitionError::Invalid { path, fault }));
                }
            };
            for dependency in &manifest.depends_on {
                requests.push((manifest_path.clone(), dependency.clone()));
            }
            found.insert(folder.clone(), FeatureFolder { tree, manifest });
        }
        Ok(Ok(found))
    }

    /// The digests to which the lock file beside the definition holds features.
    pub fn locked_digests(&self, repo: &Repo) -> Checked<BTreeMap<FeatureId, String>> {
        let name = self
            .path
            .replace("devcontainer.json", "devcontainer-lock.json");
        let path = RepoPath::root().child(&name);
        let Some(blob) = repo.follow(self.tree, &path)? else {
            return Ok(Ok(BTreeMap::new()));
        };
        let parse = |bytes: &[u8]| devcontainer::parse_lock(bytes, &self.file.places);
        let digests = repo.parse(blob, parse)?;
        Ok(digests.map_err(|fault| DefinitionError::Invalid { path, fault }))
    }
}

/// The name of the repo's folder, with nothing in it that a shell would act on.
fn folder_name(repo: &Repo) -> String {
    let name = repo.folder().file_name().unwrap_or("repo".as_ref());
    let is_plain = |character: char| character.is_alphanumeric() || "._-".contains(character);
    name.to_string_lossy()
        .replace(|character| !is_plain(character), "-")
}
