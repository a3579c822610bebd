//! What an approval says an image is.

use anyhow::Result;

use super::TreeFiles;
use crate::base::problem::{problem, refuse};
use crate::gate::Approved;
use crate::git::{Entry, Repo};
use crate::model::devcontainer::{self, Devcontainer};
use crate::model::layout::{CONFIG, DEVCONTAINER_DIR};
use crate::model::names::{RepoPath, Sha};
use crate::runtime::ImageSpec;
use crate::runtime::image::{Base, Build};

const MEND_HINT: &str = "mend it, commit, and run `agentlab approve --trunk`";

/// The `named` image if there is one, as a target may have, or else the workspace's.
pub fn image_spec(repo: &Repo, approval: &Approved, named: Option<&str>) -> Result<ImageSpec> {
    if let Some(image) = named.or(approval.config.workspace.image.as_deref()) {
        return Ok(ImageSpec::named(image));
    }
    let path = devcontainer_file();
    let Some(blob) = repo.follow(approval.tree, &path)? else {
        refuse!(
            "the approved commit has neither {path} nor `workspace.image` in {CONFIG}",
            "add one, commit, and run `agentlab approve --trunk`"
        );
    };
    let file = repo
        .parse(blob, Devcontainer::parse)?
        .map_err(|fault| problem(fault.at(&path), MEND_HINT))?;
    let base = match file.build {
        Some(settings) => Base::Built(build_inputs(repo, approval.tree, settings)?),
        None => Base::Named(file.image.unwrap_or_default()),
    };
    Ok(ImageSpec {
        base,
        env: file.container_env,
        ignored: file.ignored,
    })
}

fn devcontainer_file() -> RepoPath {
    RepoPath::root()
        .child(DEVCONTAINER_DIR)
        .child("devcontainer.json")
}

fn build_inputs(repo: &Repo, tree: Sha, settings: devcontainer::Build) -> Result<Build> {
    let context_name = settings.context.as_deref().unwrap_or(".");
    let context = repo
        .entry(tree, &resolve(context_name)?)?
        .and_then(Entry::folder)
        .ok_or_else(|| not_in_commit(context_name))?;
    let dockerfile_name = settings.dockerfile.as_deref().unwrap_or("Dockerfile");
    let dockerfile = repo
        .follow(tree, &resolve(dockerfile_name)?)?
        .ok_or_else(|| not_in_commit(dockerfile_name))?;
    Ok(Build {
        context: TreeFiles::all(repo.folder(), context),
        context_id: context.to_string(),
        dockerfile: repo.blob(dockerfile)?,
        dockerfile_id: dockerfile.to_string(),
        target: settings.target,
        args: settings.args,
    })
}

/// Paths in `devcontainer.json` are relative to its folder.
fn resolve(name: &str) -> Result<RepoPath> {
    let path = format!("{DEVCONTAINER_DIR}/{name}");
    path.parse().map_err(|_| not_in_commit(name))
}

fn not_in_commit(name: &str) -> anyhow::Error {
    let file = devcontainer_file();
    let fact = format!("{file} names `{name}`, which is not in the approved commit");
    problem(fact, MEND_HINT)
}
