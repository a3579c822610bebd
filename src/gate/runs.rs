//! What a `Runs:` line means.

use std::fmt;

use anyhow::Result;

use super::rule_files::UnusableFile;
use super::{Approved, ProjectLines};
use crate::base::text;
use crate::git::{Entry, Repo};
use crate::model::config::Config;
use crate::model::names::{Name, RepoPath, Sha};
use crate::model::plan::{Plan, PlanFile};
use crate::model::{Fault, layout};
use crate::protocol::message::Block;

pub(super) const ON_CHANGE: &str = "on_change:";
const UNDO: &str = "undo:";

pub fn on_change_line(target: &str) -> String {
    format!("{ON_CHANGE}{target}")
}

/// The line that runs the rollback of a plan, as that plan was at an earlier approval.
pub fn undo_line(approval: Sha, plan: &str) -> String {
    format!("{UNDO}{approval}:{plan}")
}

#[derive(Debug, Clone)]
pub struct RunsEntry {
    /// `plans/NAME.md`, `on_change:TARGET` or `undo:APPROVAL:plans/NAME.md`.
    pub line: String,
    /// What would run, or why nothing can. A target's `on_change` is a plan of one step.
    pub work: Result<Plan, CannotRun>,
    /// The blocks of a plan that cannot run only because it is ambiguous. They are shown, and never
    /// started.
    pub ambiguous: Option<Plan>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CannotRun {
    UnreadableApproval(UnusableFile),
    /// The line names neither a plan nor an `on_change`.
    UnknownLine(String),
    UnknownTarget(String),
    NoOnChange(Name),
    MissingPlan(RepoPath),
    BrokenPlan(RepoPath, PlanProblem),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PlanProblem {
    NoCode,
    IsLink,
    UnwritableName,
    UnknownTarget(Name),
    UnknownProject(Name),
    /// Its target belongs to another client than its project does.
    ForeignTarget(Name),
    /// Its approval has no `Deploys:` line for this project.
    NoDeployedCommit(Name),
    /// It has a `schedule`, and its approval has no `Repeats:` line for it.
    NotSignedToRepeat,
    NoRollback,
    /// It cannot be parsed, or is ambiguous.
    Invalid(Fault),
}

impl fmt::Display for CannotRun {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnreadableApproval(cause) => {
                write!(
                    out,
                    "this agentlab cannot understand its approval ({cause})"
                )
            }
            Self::UnknownLine(line) => {
                write!(
                    out,
                    "`{line}` is neither plans/NAME.md nor {ON_CHANGE}TARGET"
                )
            }
            Self::UnknownTarget(name) => write!(out, "there is no target `{name}`"),
            Self::NoOnChange(name) => write!(out, "the target `{name}` has no `on_change`"),
            Self::MissingPlan(path) => write!(out, "there is no {path}"),
            Self::BrokenPlan(path, PlanProblem::Invalid(fault)) => out.write_str(&fault.at(path)),
            Self::BrokenPlan(path, problem) => write!(out, "{path} {problem}"),
        }
    }
}

impl std::error::Error for CannotRun {}

/// Says what is wrong, without the plan's path or a line number.
impl fmt::Display for PlanProblem {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoCode => write!(out, "has no code to run"),
            Self::IsLink => write!(out, "is a link, and a plan must be a file"),
            Self::UnwritableName => {
                write!(
                    out,
                    "has a name that cannot be written in a trailer; rename it"
                )
            }
            Self::UnknownTarget(name) => write!(
                out,
                "is for the target `{name}`, which is not under `targets` in {}",
                layout::CONFIG
            ),
            Self::UnknownProject(name) => write!(
                out,
                "is for the project `{name}`, which is not under `projects` in {}",
                layout::CONFIG
            ),
            Self::ForeignTarget(name) => {
                write!(out, "is for the target `{name}`, which is another client's")
            }
            Self::NoDeployedCommit(name) => write!(
                out,
                "is for the project `{name}`, and its approval has no `Deploys:` line for that"
            ),
            Self::NotSignedToRepeat => {
                write!(
                    out,
                    "has a `schedule`, and its approval has no `Repeats:` line for it"
                )
            }
            Self::NoRollback => write!(out, "has no rollback"),
            Self::Invalid(fault) => out.write_str(&fault.message),
        }
    }
}

impl RunsEntry {
    fn new(line: &str, work: Result<Plan, CannotRun>) -> Self {
        Self {
            line: line.into(),
            work,
            ambiguous: None,
        }
    }

    pub(super) fn refused(line: &str, cause: CannotRun) -> Self {
        Self::new(line, Err(cause))
    }

    fn broken_plan(path: &RepoPath, problem: PlanProblem) -> Self {
        Self::refused(path, CannotRun::BrokenPlan(path.clone(), problem))
    }

    /// What each line means in this tree, in the same order.
    pub(super) fn resolve_all(
        repo: &Repo,
        tree: Sha,
        config: &Config,
        lines: &[String],
    ) -> Result<Vec<Self>> {
        lines
            .iter()
            .map(|line| Self::of_line(repo, tree, config, line))
            .collect()
    }

    fn of_line(repo: &Repo, tree: Sha, config: &Config, line: &str) -> Result<Self> {
        if let Some(target) = line.strip_prefix(ON_CHANGE) {
            return Ok(Self::new(line, on_change(config, target)));
        }
        if let Some((approval, path)) = undone_by(line) {
            return Ok(Self::new(line, rollback_of(repo, config, approval, path)?));
        }
        let Some(path) = plan_path(line) else {
            return Ok(Self::refused(line, CannotRun::UnknownLine(line.into())));
        };
        let Some(file) = repo.entry(tree, &path)? else {
            return Ok(Self::refused(line, CannotRun::MissingPlan(path)));
        };
        let entry = Self::of_plan(repo, config, &path, file)?;
        Ok(entry.unwrap_or_else(|| Self::broken_plan(&path, PlanProblem::NoCode)))
    }

    /// The plan in a file under `plans/`. Returns `None` if the file is only a document.
    pub fn of_plan(
        repo: &Repo,
        config: &Config,
        path: &RepoPath,
        file: Entry,
    ) -> Result<Option<Self>> {
        let broken = |problem| Ok(Some(Self::broken_plan(path, problem)));
        if !file.is_regular() {
            return broken(PlanProblem::IsLink);
        }
        if text::line(path) != **path {
            return broken(PlanProblem::UnwritableName);
        }
        let PlanFile { plan, ambiguity } = match repo.parse(file.id, PlanFile::parse)? {
            Ok(Some(parsed)) => parsed,
            Ok(None) => return Ok(None),
            Err(fault) => return broken(PlanProblem::Invalid(fault)),
        };
        if !config.targets.contains_key(&plan.target) {
            return broken(PlanProblem::UnknownTarget(plan.target));
        }
        if let Some(name) = &plan.project {
            let Some(project) = config.project_id(name) else {
                return broken(PlanProblem::UnknownProject(name.clone()));
            };
            if !config.targets[&plan.target].serves(&project) {
                return broken(PlanProblem::ForeignTarget(plan.target));
            }
        }
        let Some(fault) = ambiguity else {
            return Ok(Some(Self::new(path, Ok(plan))));
        };
        Ok(Some(Self {
            ambiguous: Some(plan),
            ..Self::broken_plan(path, PlanProblem::Invalid(fault))
        }))
    }

    /// The project whose files it runs from, if it may run.
    pub fn project(&self) -> Option<&Name> {
        self.work.as_ref().ok()?.project.as_ref()
    }

    /// Refuses a plan for a project unless its approval says which commit it runs from.
    pub(super) fn require_deployed_commit(&mut self, lines: &ProjectLines) {
        if let Some(project) = self.project()
            && lines.deployed(project).is_none()
        {
            let path = RepoPath::root().child(&self.line);
            let problem = PlanProblem::NoDeployedCommit(project.clone());
            let plan = std::mem::replace(&mut self.work, Err(CannotRun::BrokenPlan(path, problem)));
            self.ambiguous = plan.ok();
        }
    }

    /// Its target and blocks, whether or not it may run.
    pub fn as_written(&self) -> Option<&Plan> {
        self.work.as_ref().ok().or(self.ambiguous.as_ref())
    }

    /// Whether the plan's file, or the target's `on_change`, is there at an approval.
    pub fn still_exists(repo: &Repo, approval: &Approved, line: &str) -> Result<bool> {
        match line.strip_prefix(ON_CHANGE) {
            Some(target) => Ok(on_change(&approval.config, target).is_ok()),
            None if undone_by(line).is_some() => Ok(true),
            None => Ok(repo.entry(approval.tree, line)?.is_some()),
        }
    }

    pub fn target(&self) -> Option<&Name> {
        self.as_written().map(|plan| &plan.target)
    }

    /// The approval whose plan it rolls back, if it is an undo.
    pub fn undoes(&self) -> Option<Sha> {
        undone_by(&self.line).map(|(approval, _)| approval)
    }

    pub fn repeats(&self) -> bool {
        self.work.as_ref().is_ok_and(|plan| plan.timing.repeats())
    }

    /// An undo counts as one.
    pub fn is_plan(&self) -> bool {
        !self.line.starts_with(ON_CHANGE)
    }
}

/// The path of a plan, if the line spells one exactly.
fn plan_path(line: &str) -> Option<RepoPath> {
    let path: RepoPath = line.parse().ok()?;
    if layout::is_plan(&path) && *path == *line {
        Some(path)
    } else {
        None
    }
}

fn on_change(config: &Config, name: &str) -> Result<Plan, CannotRun> {
    let Some((name, target)) = config.targets.get_key_value(name) else {
        return Err(CannotRun::UnknownTarget(name.into()));
    };
    let Some(on_change) = &target.on_change else {
        return Err(CannotRun::NoOnChange(name.clone()));
    };
    let step = Block::shell_line(&on_change.run);
    Ok(Plan::of_steps(name.clone(), vec![step]))
}

fn undone_by(line: &str) -> Option<(Sha, RepoPath)> {
    let (approval, path) = line.strip_prefix(UNDO)?.split_once(':')?;
    Some((approval.parse().ok()?, plan_path(path)?))
}

/// A plan whose steps are that one's rollback. It runs from the files that those were written for.
fn rollback_of(
    repo: &Repo,
    config: &Config,
    approval: Sha,
    path: RepoPath,
) -> Result<Result<Plan, CannotRun>> {
    if !repo.has_commit(approval) {
        return Ok(Err(CannotRun::MissingPlan(path)));
    }
    let original = match RunsEntry::of_line(repo, repo.tree_of(approval)?, config, &path)?.work {
        Ok(plan) => plan,
        Err(cause) => return Ok(Err(cause)),
    };
    if original.rollback.is_empty() {
        return Ok(Err(CannotRun::BrokenPlan(path, PlanProblem::NoRollback)));
    }
    Ok(Ok(Plan {
        project: original.project,
        files: Some(approval),
        ..Plan::of_steps(original.target, original.rollback)
    }))
}
