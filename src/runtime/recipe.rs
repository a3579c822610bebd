//! What an approval says an image is.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::base::problem::{problem, refuse};
use crate::gate::Approved;
use crate::git::{Entry, Repo};
use crate::model::devcontainer::Devcontainer;
use crate::model::layout::{CONFIG, DEVCONTAINER_DIR};
use crate::model::names::{RepoPath, Sha};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ImageSpec {
    pub base: Base,
    pub env: BTreeMap<String, String>,
    /// Keys of `devcontainer.json` that have no effect.
    pub ignored: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Base {
    Named(String),
    Built {
        context: Sha,
        dockerfile: Sha,
        target: Option<String>,
        args: BTreeMap<String, String>,
    },
}

impl ImageSpec {
    pub fn named(image: &str) -> Self {
        Self {
            base: Base::Named(image.into()),
            env: BTreeMap::new(),
            ignored: Vec::new(),
        }
    }

    /// The folder that it is built from.
    pub fn context(&self) -> Option<Sha> {
        if let Base::Built { context, .. } = self.base {
            Some(context)
        } else {
            None
        }
    }

    /// A target's own `image`, or else the workspace's.
    pub fn of(repo: &Repo, approval: &Approved, image: Option<&str>) -> Result<Self> {
        if let Some(image) = image.or(approval.config.workspace.image.as_deref()) {
            return Ok(Self::named(image));
        }
        let hint = "mend it, commit, and run `agentlab approve --trunk`";
        let path = RepoPath::root()
            .child(DEVCONTAINER_DIR)
            .child("devcontainer.json");
        let Some(blob) = repo.follow(approval.tree, &path)? else {
            refuse!(
                "the approved commit has neither {path} nor `workspace.image` in {CONFIG}",
                "add one, commit, and run `agentlab approve --trunk`"
            );
        };
        let file = repo
            .parse(blob, Devcontainer::parse)?
            .map_err(|fault| problem(fault.at(&path), hint))?;
        let base = match file.build {
            None => Base::Named(file.image.unwrap_or_default()),
            Some(build) => {
                let (context, dockerfile) = (
                    build.context.as_deref().unwrap_or("."),
                    build.dockerfile.as_deref().unwrap_or("Dockerfile"),
                );
                let missing = |name| {
                    problem(
                        format!("{path} names `{name}`, which is not in the approved commit"),
                        hint,
                    )
                };
                let beside = |name| {
                    format!("{DEVCONTAINER_DIR}/{name}")
                        .parse::<RepoPath>()
                        .map_err(|_| missing(name))
                };
                Base::Built {
                    context: repo
                        .entry(approval.tree, &beside(context)?)?
                        .and_then(Entry::folder)
                        .ok_or_else(|| missing(context))?,
                    dockerfile: repo
                        .follow(approval.tree, &beside(dockerfile)?)?
                        .ok_or_else(|| missing(dockerfile))?,
                    target: build.target,
                    args: build.args,
                }
            }
        };
        Ok(Self {
            base,
            env: file.container_env,
            ignored: file.ignored,
        })
    }
}
