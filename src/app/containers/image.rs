//! What an approval says an image is.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::additions::additions;
use super::definition::{Definition, DefinitionError};
use super::{TreeFiles, compose};
use crate::base::problem::{problem, refuse};
use crate::git::{ApprovedSources, Repo};
use crate::model::config::Config;
use crate::model::devcontainer::{Purpose, Source};
use crate::model::layout::{self, CONFIG, DEVCONTAINER_DIR};
use crate::runtime::ImageSpec;
use crate::runtime::image::{Base, Build, ImageOwner};

/// BuildKit puts this argument's value before the id of each cache mount.
const CACHE_NAMESPACE_ARG: &str = "BUILDKIT_CACHE_MOUNT_NS";

/// The `named` image if there is one, as an agent may have, or else the workspace's.
pub fn image_spec(
    repo: &Repo,
    approval: &ApprovedSources,
    named: Option<&str>,
) -> Result<ImageSpec> {
    if let Some(image) = named.or(approval.config.workspace.image.as_deref()) {
        return Ok(ImageSpec::named(image));
    }
    let definition = approved_definition(Purpose::Workspace, repo, approval)?;
    let settings = &definition.file.settings;
    Ok(ImageSpec {
        base: base(repo, approval, &definition)?,
        additions: Some(additions(repo, approval, &definition)?),
        env: settings.plain_env(),
        ignored: settings.ignored.iter().map(|key| key.key.clone()).collect(),
        owner: owner(&approval.config),
    })
}

/// The image in which a target's plans run. By default it is the dev container's image or
/// Dockerfile alone.
///
/// Features and create commands fetch code that no signer has seen, and an approval that an earlier
/// version made never had them. Nor may a failure of theirs stop a deploy.
pub fn target_image_spec(
    repo: &Repo,
    approval: &ApprovedSources,
    named: Option<&str>,
) -> Result<ImageSpec> {
    if let Some(image) = named.or(approval.config.workspace.image.as_deref()) {
        return Ok(ImageSpec::named(image));
    }
    let definition = approved_definition(Purpose::Target, repo, approval)?;
    let mut env = definition.file.settings.container_env.clone();
    env.retain(|_, value| !value.contains("${"));
    Ok(ImageSpec {
        base: base(repo, approval, &definition)?,
        additions: None,
        env,
        ignored: Vec::new(),
        owner: None,
    })
}

/// The control repo's image, for a project that has no dev container.
///
/// It must hold nothing of the control repo's, which has every client's handoffs. So it is the
/// image that a target gets, and only if that is built from nothing but `.devcontainer/`.
pub fn borrowed_image_spec(repo: &Repo, approval: &ApprovedSources) -> Result<ImageSpec> {
    if approval.config.workspace.image.is_none() {
        let definition = approved_definition(Purpose::Target, repo, approval)?;
        let is_apart = match &definition.file.source {
            Source::Image(_) => true,
            Source::Dockerfile(build) => {
                let context = definition.resolve(&build.context.value);
                context.is_some_and(|folder| layout::is_within(&folder, DEVCONTAINER_DIR))
            }
            Source::Compose(_) => false,
        };
        if !is_apart {
            refuse!(
                "it has no dev container, and the control repo's may hold that repo's own files",
                "give the project a `workspace.image` in {CONFIG}"
            );
        }
    }
    target_image_spec(repo, approval, None)
}

/// The owner of the images that a repo's files describe, if that repo is a project.
pub(super) fn owner(config: &Config) -> Option<ImageOwner> {
    let project = config.scope.as_ref()?;
    Some(ImageOwner {
        foreign_images: project.off_limits.images.clone(),
    })
}

/// A project's builds get caches of their own for `RUN --mount=type=cache`, whatever it asks for.
pub(super) fn build_args(
    config: &Config,
    written: &BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    let mut args = written.clone();
    if let Some(project) = &config.scope {
        args.insert(CACHE_NAMESPACE_ARG.into(), project.id.tag());
    }
    args
}

fn approved_definition(
    purpose: Purpose,
    repo: &Repo,
    approval: &ApprovedSources,
) -> Result<Definition> {
    let definition = Definition::load_for(purpose, repo, approval.tree, &approval.config)?;
    let Some(definition) = definition.map_err(unusable)? else {
        refuse!(
            "the approved commit has neither {DEVCONTAINER_DIR}/devcontainer.json nor \
             `workspace.image` in {CONFIG}",
            "add one, commit, and run `agentlab approve --trunk`"
        );
    };
    Ok(definition)
}

/// The image before its features and lifecycle commands.
fn base(repo: &Repo, approval: &ApprovedSources, definition: &Definition) -> Result<Base> {
    match &definition.file.source {
        Source::Image(name) => Ok(Base::Named(name.clone())),
        Source::Dockerfile(build) => {
            let files = definition.build_files(repo, build)?.map_err(unusable)?;
            Ok(Base::Built(Build {
                context_id: TreeFiles::context_id(
                    repo,
                    approval,
                    &files.context_path,
                    files.context,
                )?,
                context: TreeFiles::context(repo.folder(), approval, files.context_path),
                dockerfile: repo.blob(files.dockerfile)?,
                dockerfile_id: files.dockerfile.to_string(),
                target: build.target.as_ref().map(|target| target.value.clone()),
                args: build_args(&approval.config, &build.args),
            }))
        }
        Source::Compose(_) => {
            let project = definition.project.as_ref();
            let project = project.context("the Compose files have not been read")?;
            compose::base(repo, approval, &project.main)
        }
    }
}

pub(super) fn unusable(error: DefinitionError) -> anyhow::Error {
    problem(
        error.to_string(),
        "then commit, and run `agentlab approve --trunk`",
    )
}
