//! All that is wrong with a tree's documents, whether or not it is approved.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;
use serde::Serialize;

use crate::app::briefing::reading::unread::unread;
use crate::app::briefing::reading::{self, ReadingSource, UnusableReading};
use crate::app::briefing::skills;
use crate::app::containers::definition::DefinitionError;
use crate::app::containers::inspection;
use crate::app::index::task_file::{indexed_file, is_task_file, parse_task};
use crate::app::submit::alerts;
use crate::app::tickets;
use crate::gate::policy::BranchReview;
use crate::gate::signers::Signers;
use crate::gate::unmeetable_quorum;
use crate::gate::{CannotRun, PlanProblem, RunsEntry, UnusableFile, read_config};
use crate::git::Repo;
use crate::model::Fault;
use crate::model::config::Config;
use crate::model::layout::{self, CONFIG, ENTRYPOINT, PLANS, SIGNERS};
use crate::model::names::{RepoPath, Sha};
use crate::model::records::Rule;
use crate::model::task::Task;
use crate::store::mask::Mask;

/// An error or a warning that `agentlab check` reports about one file.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Diagnostic {
    pub path: String,
    pub line: Option<usize>,
    pub rule: &'static str,
    pub message: String,
    /// Otherwise it is a warning.
    pub is_error: bool,
}

impl Diagnostic {
    fn new(rule: &'static str, path: &str, message: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            line: None,
            rule,
            message: message.into(),
            is_error: true,
        }
    }

    fn of_fault(rule: &'static str, path: &str, fault: &Fault) -> Self {
        Self::new(rule, path, &fault.message).at_line(Some(fault.line))
    }

    /// Returns `None` if the entry can run.
    fn of_entry(entry: &RunsEntry) -> Option<Self> {
        let rule = Rule::Plan.word();
        Some(match entry.work.as_ref().err()? {
            CannotRun::BrokenPlan(path, PlanProblem::Invalid(fault)) => {
                Self::of_fault(rule, path, fault)
            }
            CannotRun::BrokenPlan(path, problem) => Self::new(rule, path, problem.to_string()),
            cause => Self::new(rule, &entry.line, cause.to_string()),
        })
    }

    fn at_line(self, line: Option<usize>) -> Self {
        Self { line, ..self }
    }

    fn into_warning(self) -> Self {
        Self {
            is_error: false,
            ..self
        }
    }
}

/// The diagnostics of a tree. With `before`, it leaves out those that tree had too, so that one
/// person's broken task does not fail everybody's branch.
pub fn diagnostics(repo: &Repo, tree: Sha, before: Option<Sha>) -> Result<BTreeSet<Diagnostic>> {
    let mut parsed_tasks = ParsedTasks::new();
    let mut diagnostics = lint_tree(repo, tree, &mut parsed_tasks)?;
    if let Some(before) = before
        && !diagnostics.is_empty()
    {
        let old_diagnostics = lint_tree(repo, before, &mut parsed_tasks)?;
        // A diagnostic that has only moved to another line is not new.
        let identity =
            |diagnostic: &Diagnostic| (diagnostic.path.clone(), diagnostic.message.clone());
        let known: HashSet<_> = old_diagnostics.iter().map(identity).collect();
        diagnostics.retain(|diagnostic| !known.contains(&identity(diagnostic)));
    }
    Ok(diagnostics)
}

/// The policy findings of a branch, as diagnostics.
pub fn policy_diagnostics(work: &BranchReview, mask: &Mask) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::new();
    for finding in &work.findings {
        // A broken plan is taken from its entry, which has the line number.
        if finding.rule != Rule::Plan {
            diagnostics.push(Diagnostic::new(
                finding.rule.word(),
                &finding.path,
                &finding.message,
            ));
        }
    }
    for diagnostic in work.runs.iter().filter_map(Diagnostic::of_entry) {
        diagnostics.push(Diagnostic {
            path: mask.apply(&diagnostic.path),
            message: mask.apply(&diagnostic.message),
            ..diagnostic
        });
    }
    diagnostics
}

/// By path and blob.
type ParsedTasks = HashMap<(RepoPath, Sha), Result<Task, Fault>>;

fn lint_tree(
    repo: &Repo,
    tree: Sha,
    parsed_tasks: &mut ParsedTasks,
) -> Result<BTreeSet<Diagnostic>> {
    let config = match read_config(repo, tree)? {
        Ok(config) => config,
        Err(UnusableFile::Invalid { path, fault }) => {
            return Ok(BTreeSet::from([Diagnostic::of_fault(
                "config", path, &fault,
            )]));
        }
        Err(missing) => {
            return Ok(BTreeSet::from([Diagnostic::new(
                "config",
                CONFIG,
                missing.to_string(),
            )]));
        }
    };
    let mut linter = Linter {
        repo,
        tree,
        config: &config,
        diagnostics: BTreeSet::new(),
    };
    linter.check_signers()?;
    linter.check_reading()?;
    linter.check_skills()?;
    linter.check_devcontainer()?;
    linter.check_unfetched_paths()?;
    linter.check_alert_templates()?;
    linter.check_ticket_templates()?;
    linter.check_tasks(parsed_tasks)?;
    linter.check_plans()?;
    Ok(linter.diagnostics)
}

struct Linter<'a> {
    repo: &'a Repo,
    tree: Sha,
    config: &'a Config,
    diagnostics: BTreeSet<Diagnostic>,
}

impl Linter<'_> {
    fn add(&mut self, diagnostic: Diagnostic) {
        self.diagnostics.insert(diagnostic);
    }

    fn check_signers(&mut self) -> Result<()> {
        let path = SIGNERS.parse().map_err(anyhow::Error::msg)?;
        let parsed = match self.repo.follow(self.tree, &path)? {
            Some(blob) => self.repo.parse(blob, Signers::parse)?,
            None => Err(Fault::new(1, "the file is missing")),
        };
        match parsed {
            Ok(signers) => {
                for fault in &signers.unusable {
                    self.add(Diagnostic::of_fault("signers", SIGNERS, fault).into_warning());
                }
                if signers.usable.is_empty() {
                    self.add(Diagnostic::new(
                        "signers",
                        SIGNERS,
                        "it lists no usable key",
                    ));
                }
            }
            Err(fault) => self.add(Diagnostic::of_fault("signers", SIGNERS, &fault)),
        }
        if let Some(cause) = unmeetable_quorum(self.repo, self.tree, self.config)? {
            self.add(Diagnostic::new("signers", SIGNERS, cause));
        }
        Ok(())
    }

    fn check_reading(&mut self) -> Result<()> {
        let source = ReadingSource {
            name: "this branch",
            tree: self.tree,
            config: self.config,
        };
        for agent in self.config.agents.keys() {
            let diagnostic = match reading::gather_all(self.repo, source, agent)? {
                Ok(_) => continue,
                Err(UnusableReading::UnreadableEntrypoint(fault)) => {
                    Diagnostic::of_fault("reading", ENTRYPOINT, &fault)
                }
                Err(UnusableReading::BadReadOrder { line, problem }) => {
                    Diagnostic::new("reading", ENTRYPOINT, problem).at_line(line)
                }
                Err(missing) => Diagnostic::new("reading", ENTRYPOINT, missing.to_string()),
            };
            self.add(diagnostic);
        }
        for unread in unread(self.repo, source)? {
            let diagnostic = Diagnostic::new("reading", &unread.path, unread.message);
            self.add(diagnostic.at_line(unread.line).into_warning());
        }
        Ok(())
    }

    fn check_skills(&mut self) -> Result<()> {
        for agent in self.config.agents.keys() {
            if let Err(cause) = skills::find(self.repo, self.tree, self.config, agent)? {
                self.add(Diagnostic::new("skill", CONFIG, cause));
            }
        }
        Ok(())
    }

    fn check_devcontainer(&mut self) -> Result<()> {
        const RULE: &str = "devcontainer";
        let inspection = inspection::inspect(self.repo, self.tree, self.config)?;
        for error in inspection.errors {
            self.add(match error {
                DefinitionError::Choice(error) => Diagnostic::new(RULE, CONFIG, error.to_string()),
                DefinitionError::Invalid { path, fault } => {
                    Diagnostic::of_fault(RULE, &path, &fault)
                }
            });
        }
        for (path, fault) in inspection.warnings {
            self.add(Diagnostic::of_fault(RULE, &path, &fault).into_warning());
        }
        Ok(())
    }

    fn check_unfetched_paths(&mut self) -> Result<()> {
        if let Some(cause) = self
            .repo
            .external_refusal(self.tree, self.tree, self.config)?
        {
            self.add(Diagnostic::new("omit", CONFIG, cause));
        }
        Ok(())
    }

    fn check_alert_templates(&mut self) -> Result<()> {
        for template in alerts::templates(self.repo, self.tree, self.config)?.into_values() {
            if let Err((path, fault)) = template {
                self.add(Diagnostic::of_fault("alert", &path, &fault));
            }
        }
        Ok(())
    }

    fn check_ticket_templates(&mut self) -> Result<()> {
        for desk in self.config.desks.keys() {
            let path = layout::ticket_template(desk);
            match tickets::Template::read(self.repo, self.tree, self.config, &path)? {
                Some(Ok(_)) => {}
                Some(Err(fault)) => self.add(Diagnostic::of_fault("ticket", &path, &fault)),
                None => {
                    let message = format!("the desk {desk} needs this file; write it as a task");
                    self.add(Diagnostic::new("ticket", &path, message));
                }
            }
        }
        Ok(())
    }

    fn check_tasks(&mut self, parsed_tasks: &mut ParsedTasks) -> Result<()> {
        let mut files = Vec::new();
        for folder in self.config.tasks.iter() {
            files.extend(self.repo.files(self.tree, &folder.0)?);
        }
        files.retain(|file| is_task_file(self.config, &file.path));

        let mut paths_by_id = HashMap::new();
        for file in &files {
            let path = &file.path;
            let parsed = match parsed_tasks.entry((path.clone(), file.entry.id)) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(slot) => {
                    slot.insert(parse_task(self.repo, &indexed_file(path, file.entry))?)
                }
            };
            let task = match parsed {
                Ok(task) => task,
                Err(fault) => {
                    self.add(Diagnostic::of_fault("task", path, fault));
                    continue;
                }
            };
            for warning in task.warnings.iter().chain(&task.above_limits(self.config)) {
                self.add(Diagnostic::of_fault("task", path, warning).into_warning());
            }
            if !task.status.is_closed()
                && let Some(fault) = task.project_fault(self.config)
            {
                self.add(Diagnostic::of_fault("task", path, &fault));
            }
            if let Some(twin) = paths_by_id.insert(task.id.clone(), path)
                && twin != path
            {
                let message = format!("{twin} has the id `{}` too; rename one", task.id);
                self.add(Diagnostic::new("task", path, message));
            }
        }
        Ok(())
    }

    fn check_plans(&mut self) -> Result<()> {
        for file in self.repo.files(self.tree, PLANS)? {
            if layout::is_plan(&file.path)
                && let Some(entry) =
                    RunsEntry::of_plan(self.repo, self.config, &file.path, file.entry)?
                && let Some(diagnostic) = Diagnostic::of_entry(&entry)
            {
                self.add(diagnostic);
            }
        }
        Ok(())
    }
}
