//! What a `Runs:` line means.

use anyhow::Result;

use crate::base::text;
use crate::git::{Entry, Repo};
use crate::model::config::Config;
use crate::model::layout;
use crate::model::names::{RepoPath, Sha};
use crate::model::plan::{Plan, PlanFile};
use crate::protocol::message::{Block, Language};

pub(super) const ON_CHANGE: &str = "on_change:";

/// A target's `on_change` is a plan of one step.
pub type Work = Plan;

#[derive(Debug, Clone)]
pub struct RunsEntry {
    /// `plans/NAME.md` or `on_change:TARGET`.
    pub line: String,
    /// What would run, or why nothing can.
    pub work: Result<Work, String>,
    /// The blocks of a plan that cannot run only because it is ambiguous. They are shown, and never started.
    pub ambiguous: Option<Plan>,
}

impl RunsEntry {
    pub(super) fn refused(line: &str, cause: String) -> Self {
        Self {
            line: line.into(),
            work: Err(cause),
            ambiguous: None,
        }
    }

    pub(super) fn resolve(repo: &Repo, tree: Sha, config: &Config, line: &str) -> Result<Self> {
        if let Some(target) = line.strip_prefix(ON_CHANGE) {
            return Ok(Self {
                line: line.into(),
                work: on_change(config, target),
                ambiguous: None,
            });
        }
        let path = line
            .parse::<RepoPath>()
            .ok()
            .filter(|path| layout::is_plan(path) && **path == *line);
        let Some(path) = path else {
            return Ok(Self::refused(
                line,
                format!("`{line}` is neither plans/NAME.md nor {ON_CHANGE}TARGET"),
            ));
        };
        let Some(entry) = repo.entry(tree, &path)? else {
            return Ok(Self::refused(line, format!("there is no {path}")));
        };
        let plan = Self::of_plan(repo, config, &path, entry)?;
        Ok(plan.unwrap_or_else(|| Self::refused(line, format!("{path} has no code to run"))))
    }

    /// The plan in a file under `plans/`. `None`: it is only a document.
    pub(super) fn of_plan(
        repo: &Repo,
        config: &Config,
        path: &RepoPath,
        entry: Entry,
    ) -> Result<Option<Self>> {
        let refused = |cause| Ok(Some(Self::refused(path, cause)));
        if !entry.is_regular() {
            return refused(format!("{path} is a link, and a plan must be a file"));
        }
        if text::line(path) != **path {
            return refused(format!(
                "{path} has a name that cannot be written in a trailer; rename it"
            ));
        }
        let PlanFile { plan, ambiguity } = match repo.parse(entry.id, PlanFile::parse)? {
            Ok(Some(file)) => file,
            Ok(None) => return Ok(None),
            Err(fault) => return refused(fault.at(path)),
        };
        if !config.targets.contains_key(&plan.target) {
            return refused(format!(
                "{path} is for the target `{}`, which is not under `targets` in {}",
                plan.target,
                layout::CONFIG
            ));
        }
        Ok(Some(match ambiguity {
            Some(fault) => Self {
                ambiguous: Some(plan),
                ..Self::refused(path, fault.at(path))
            },
            None => Self {
                line: path.to_string(),
                work: Ok(plan),
                ambiguous: None,
            },
        }))
    }

    /// Its target and blocks, whether or not it may run.
    pub fn as_written(&self) -> Option<&Plan> {
        self.work.as_ref().ok().or(self.ambiguous.as_ref())
    }

    /// Whether the plan's file, or the target's `on_change`, is there at an approval.
    pub fn still_exists(repo: &Repo, approval: &super::Approved, line: &str) -> Result<bool> {
        match line.strip_prefix(ON_CHANGE) {
            Some(target) => Ok(on_change(&approval.config, target).is_ok()),
            None => Ok(repo.entry(approval.tree, line)?.is_some()),
        }
    }

    pub fn target(&self) -> Option<&crate::model::names::Name> {
        self.as_written().map(|plan| &plan.target)
    }

    pub fn is_plan(&self) -> bool {
        !self.line.starts_with(ON_CHANGE)
    }
}

fn on_change(config: &Config, name: &str) -> Result<Work, String> {
    let (name, target) = config
        .targets
        .get_key_value(name)
        .ok_or_else(|| format!("there is no target `{name}`"))?;
    let on_change = target
        .on_change
        .as_ref()
        .ok_or_else(|| format!("the target `{name}` has no `on_change`"))?;
    let step = Block {
        language: Language::Sh,
        code: format!("{}\n", on_change.run.trim_end()),
    };
    Ok(Work {
        target: name.clone(),
        steps: vec![step],
        rollback: Vec::new(),
    })
}
