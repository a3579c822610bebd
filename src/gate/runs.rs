//! What a `Runs:` line means.

use anyhow::Result;
use serde::Serialize;

use crate::documents::config::Config;
use crate::documents::layout;
use crate::documents::names::{RepoPath, Sha};
use crate::documents::plan::Plan;
use crate::pipe::message::{Block, Language};
use crate::repo::{Entry, Repo};
use crate::text;

pub(super) const ON_CHANGE: &str = "on_change:";

/// A target's `on_change` is a plan of one step.
pub type Work = Plan;

#[derive(Debug, Clone, Serialize)]
pub struct RunsEntry {
    /// `plans/NAME.md` or `on_change:TARGET`.
    pub line: String,
    /// What would run, or why nothing can.
    pub work: Result<Work, String>,
}

impl RunsEntry {
    pub(super) fn resolve(repo: &Repo, tree: Sha, config: &Config, line: &str) -> Result<Self> {
        let work = match (line.strip_prefix(ON_CHANGE), line.parse::<RepoPath>()) {
            (Some(target), _) => on_change(config, target),
            (None, Ok(path)) if layout::is_plan(&path) && *path == *line => match repo.entry(tree, &path)? {
                Some(entry) => plan(repo, config, &path, entry)?
                    .and_then(|plan| plan.ok_or(format!("{path} has no code to run"))),
                None => Err(format!("there is no {path}")),
            },
            _ => Err(format!("`{line}` is neither plans/NAME.md nor {ON_CHANGE}TARGET")),
        };
        Ok(Self { line: line.into(), work })
    }

    /// Whether the plan's file, or the target's `on_change`, is there at an approval.
    pub fn still_exists(repo: &Repo, approval: &super::Approved, line: &str) -> Result<bool> {
        match line.strip_prefix(ON_CHANGE) {
            Some(target) => Ok(on_change(&approval.config, target).is_ok()),
            None => Ok(repo.entry(approval.tree, line)?.is_some()),
        }
    }

    pub fn target(&self) -> Option<&crate::documents::names::Name> {
        self.work.as_ref().ok().map(|work| &work.target)
    }

    pub fn is_plan(&self) -> bool {
        !self.line.starts_with(ON_CHANGE)
    }
}

/// The plan in a file under `plans/`. `None`: it is only a document.
pub(super) fn plan(
    repo: &Repo,
    config: &Config,
    path: &RepoPath,
    entry: Entry,
) -> Result<Result<Option<Plan>, String>> {
    if !entry.is_regular() {
        return Ok(Err(format!("{path} is a link, and a plan must be a file")));
    }
    if text::line(path) != **path {
        return Ok(Err(format!("{path} has a name that cannot be written in a trailer; rename it")));
    }
    Ok(match repo.parse(entry.id, Plan::parse)? {
        Err(fault) => Err(fault.at(path)),
        Ok(Some(plan)) if !config.targets.contains_key(&plan.target) => Err(format!(
            "{path} is for the target `{}`, which is not under `targets` in {}",
            plan.target,
            layout::CONFIG
        )),
        Ok(plan) => Ok(plan),
    })
}

fn on_change(config: &Config, name: &str) -> Result<Work, String> {
    let (name, target) =
        config.targets.get_key_value(name).ok_or_else(|| format!("there is no target `{name}`"))?;
    let on_change =
        target.on_change.as_ref().ok_or_else(|| format!("the target `{name}` has no `on_change`"))?;
    let step = Block { language: Language::Sh, code: format!("{}\n", on_change.run.trim_end()) };
    Ok(Work { target: name.clone(), steps: vec![step], rollback: Vec::new() })
}
