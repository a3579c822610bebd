//! What can be told about a tree's dev container without an engine or a network.
//!
//! Some of these errors do not stop the daemon, so that a mistake here holds no agent.

mod builds;
mod context;
mod services;

use std::collections::BTreeMap;

use anyhow::Result;

use super::definition::{Definition, DefinitionError, FeatureFolder};
use crate::base::text;
use crate::git::Repo;
use crate::model::Fault;
use crate::model::config::Config;
use crate::model::devcontainer::{
    self, FeatureId, FeatureRequest, Located, MANIFEST_FILE, Omission, Settings, Source,
};
use crate::model::names::{RepoPath, Sha};

#[derive(Default)]
pub struct Inspection {
    /// Each of these keeps the dev container from working as it is written.
    pub errors: Vec<DefinitionError>,
    /// The keys that are ignored, though their author expects them to work.
    pub warnings: Vec<(RepoPath, Fault)>,
}

pub fn inspect(repo: &Repo, tree: Sha, config: &Config) -> Result<Inspection> {
    let mut inspector = Inspector {
        repo,
        tree,
        config,
        found: Inspection::default(),
    };
    // With `workspace.image`, the definition is for editors alone.
    if config.workspace.image.is_none() {
        match Definition::load(repo, tree, config)? {
            Ok(Some(definition)) => inspector.check(&definition)?,
            Ok(None) => {}
            Err(error) => inspector.found.errors.push(error),
        }
    }
    Ok(inspector.found)
}

struct Inspector<'a> {
    repo: &'a Repo,
    tree: Sha,
    config: &'a Config,
    found: Inspection,
}

impl Inspector<'_> {
    fn refuse(&mut self, path: &RepoPath, fault: Fault) {
        let path = path.clone();
        let error = DefinitionError::Invalid { path, fault };
        self.found.errors.push(error);
    }

    fn warn(&mut self, path: &RepoPath, fault: Fault) {
        self.found.warnings.push((path.clone(), fault));
    }

    fn check(&mut self, definition: &Definition) -> Result<()> {
        self.check_ignored_keys(&definition.path, &definition.file.settings);
        if let Source::Dockerfile(build) = &definition.file.source {
            self.check_build_of_definition(definition, build)?;
        }
        if let Some(project) = &definition.project {
            self.check_services(project)?;
        }
        if let Err(error) = definition.locked_digests(self.repo)? {
            self.found.errors.push(error);
        }
        match definition.local_features(self.repo)? {
            Ok(features) => self.check_local_features(definition, &features),
            Err(error) => self.found.errors.push(error),
        }
        Ok(())
    }

    fn check_ignored_keys(&mut self, path: &RepoPath, settings: &Settings) {
        for key in &settings.ignored {
            if let Some(warning) = key.value.warning() {
                self.warn(path, key.fault(warning));
            } else if key.value == Omission::Unused
                && let Some(meant) = devcontainer::meant_key(&key.key)
            {
                let complaint = format!("is not a key; did you mean `{meant}`?");
                self.refuse(path, key.fault(&complaint));
            }
        }
    }

    fn check_local_features(
        &mut self,
        definition: &Definition,
        features: &BTreeMap<RepoPath, FeatureFolder>,
    ) {
        for request in &definition.file.features {
            self.check_options(&definition.path, request, features);
        }
        for (folder, feature) in features {
            let path = folder.child(MANIFEST_FILE);
            self.check_ignored_keys(&path, &feature.manifest.settings);
            for request in &feature.manifest.depends_on {
                self.check_options(&path, request, features);
            }
        }
    }

    /// An installer gets every option, so one that is not declared may still work.
    fn check_options(
        &mut self,
        path: &RepoPath,
        request: &Located<FeatureRequest>,
        features: &BTreeMap<RepoPath, FeatureFolder>,
    ) {
        let FeatureId::Local(folder) = &request.value.id else {
            return;
        };
        let Some(FeatureFolder { manifest, .. }) = features.get(folder) else {
            return;
        };
        for option in manifest.undeclared_options(&request.value) {
            let fact = format!("has no option `{}`", text::short(option, 80));
            if let Some(meant) = manifest.meant_option(option) {
                let complaint = format!("{fact}; did you mean `{meant}`?");
                self.refuse(path, request.fault(&complaint));
            } else {
                let complaint = format!("{fact}; remove it, or declare it in {MANIFEST_FILE}");
                self.warn(path, request.fault(&complaint));
            }
        }
    }
}
