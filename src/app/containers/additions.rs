//! What an approved dev container adds to its image: features, variables and lifecycle commands.

use std::collections::BTreeMap;

use anyhow::Result;

use super::definition::Definition;
use super::image::unusable;
use super::{TreeFiles, dependency_files};
use crate::base::text;
use crate::git::{ApprovedSources, Repo};
use crate::model::devcontainer::Source;
use crate::model::layout::DEVCONTAINER_DIR;
use crate::runtime::image::devcontainer::{Additions, Features, Files, LocalFeature, Project};

pub fn additions(
    repo: &Repo,
    approval: &ApprovedSources,
    definition: &Definition,
) -> Result<Additions> {
    let file = &definition.file;
    Ok(Additions {
        features: features(repo, approval, definition)?,
        project: project(repo, approval, definition)?,
        settings: file.settings.clone(),
        places: file.places.clone(),
        has_services: matches!(file.source, Source::Compose(_)),
    })
}

fn features(repo: &Repo, approval: &ApprovedSources, definition: &Definition) -> Result<Features> {
    let mut local = BTreeMap::new();
    for (path, folder) in definition.local_features(repo)?.map_err(unusable)? {
        let files = Files {
            id: TreeFiles::id(repo, approval, folder.tree)?,
            source: TreeFiles::folder(repo.folder(), approval, path.clone()),
        };
        let manifest = folder.manifest;
        local.insert(path, LocalFeature { files, manifest });
    }
    let requests = definition.file.features.iter();
    Ok(Features {
        requests: requests.map(|request| request.value.clone()).collect(),
        preferred_order: definition.file.feature_order.clone(),
        locked_digests: definition.locked_digests(repo)?.map_err(unusable)?,
        local,
    })
}

fn project(repo: &Repo, approval: &ApprovedSources, definition: &Definition) -> Result<Project> {
    let config = &approval.config;
    let found = dependency_files::find(repo, approval.tree, config, &definition.file)?;
    let mut inputs = Vec::new();
    for (path, blob) in &found {
        inputs.push(format!("{path} {blob}"));
    }
    // The commands see all of the files, so another project with the same inputs needs its own image.
    if let Some(project) = &config.scope {
        inputs.push(project.id.tag());
    }
    // A script that a command names may run others that are beside it.
    if let Some(folder) = repo.entry(approval.tree, DEVCONTAINER_DIR)? {
        inputs.push(folder.id.to_string());
    }
    Ok(Project {
        files: Files {
            id: text::digest(inputs),
            source: TreeFiles::without_tasks(repo.folder(), approval),
        },
        dependency_files: found.keys().map(ToString::to_string).collect(),
    })
}
