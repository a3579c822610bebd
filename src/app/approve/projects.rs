//! What an approval does to projects: the commits that it lands, the dev containers that it names,
//! and the commits that its plans deploy.

mod deploys;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};

use super::tree::landed_since_approval;
use super::{ApprovalRequest, bottom_first};
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::projects::{Environment, ProjectReview, SignedDelivery};
use crate::base::problem::{one_line, refuse};
use crate::gate::{Adjustments, ApprovalDraft, Lands, ProjectCommit, RunsEntry, read_config};
use crate::git::{Change, Repo};
use crate::model::config::Config;
use crate::model::layout;
use crate::model::names::{Name, Sha};
use crate::model::progress::Stage;
use crate::model::task_status::{State, TaskStatus};

pub use self::deploys::Deploy;

/// What a person asks of projects in an approval.
#[derive(Clone, Copy, Default)]
pub struct ProjectChoices<'a> {
    /// The projects whose dev containers are to be brought up to date.
    pub environments: &'a [Name],
    pub deploys: &'a [Deploy],
    /// Nobody reads the preview, so it must have nothing that the reviewed head does not fix.
    pub is_unseen: bool,
}

#[derive(Default)]
pub struct ProjectsPreview {
    pub deliveries: Vec<ProjectReview>,
    pub environments: Vec<Environment>,
    pub warnings: Vec<String>,
    /// What each deployed commit is, if this approval does not land it.
    pub notes: Vec<String>,
    lands: Vec<Lands>,
    /// The signed commits that were never pushed, and that `lands` takes the place of.
    replaced: Vec<Sha>,
    /// The projects with work on trunk that this approval covers and cannot land.
    unlanded: Vec<Name>,
}

/// Changes in one project that the signer must be shown.
pub struct ProjectDiff<'a> {
    pub heading: String,
    /// `None` for the control repo.
    pub project: Option<&'a Name>,
    pub repo: &'a Repo,
    pub changes: &'a [Change],
}

impl ProjectsPreview {
    /// Returns it with the tree that the approval then has, whose delivery files name the commits.
    pub fn with_deliveries(
        control: &ControlRepo,
        board: &Board,
        tasks: &[&TaskStatus],
        tree: Sha,
    ) -> Result<(Self, Sha)> {
        let mut preview = Self::default();
        for task in bottom_first(tasks) {
            preview.add_delivery(control, board, task)?;
        }
        for other in bottom_first(&merged_by_hand(control, board, tasks)?) {
            // One project that is down must not keep everything else from being approved.
            if let Err(error) = preview.add_delivery(control, board, other) {
                let id = &other.facts.id;
                let cause = one_line(&error);
                preview
                    .warnings
                    .push(format!("{id} is not delivered by this: {cause}"));
                let project = other.facts.project.as_ref();
                preview.unlanded.extend(project.map(|id| id.name.clone()));
            }
        }
        let mut files = BTreeMap::new();
        for delivery in &preview.deliveries {
            let path = layout::delivery(&delivery.task).to_string();
            files.insert(path, delivery.file.render());
        }
        let tree = control.repo.tree_with(Some(tree), &files)?;
        Ok((preview, tree))
    }

    /// The commit to which the deliveries so far move the project's own branch, if they do.
    fn merged_head(&self, project: &Name) -> Option<Sha> {
        let files = self.deliveries.iter().map(|delivery| &delivery.file);
        let mut commits = files
            .filter(|file| file.project == *project)
            .filter_map(|file| file.signed.as_ref());
        commits
            .rfind(|signed| signed.is_merge())
            .map(|signed| signed.result)
    }

    fn add_delivery(
        &mut self,
        control: &ControlRepo,
        board: &Board,
        task: &TaskStatus,
    ) -> Result<()> {
        let project = task.facts.project.as_ref();
        let head = project.and_then(|project| self.merged_head(&project.name));
        let Some(mut review) = ProjectReview::on(control, board, &task.facts, head)? else {
            return Ok(());
        };
        if !review.needs_signature {
            return Ok(());
        }
        let config = &board.trunk.approved.config;
        let project = config.require_project(&review.file.project)?;
        let earlier =
            SignedDelivery::find(&control.repo, &control.chain, &board.trunk, &task.facts)?;
        self.lands
            .push(review.prepare_commit(&control.repo, project)?);
        if let Some(earlier) = earlier
            && task.facts.pushed().map(|pushed| pushed.commit) != Some(earlier.commit.result)
        {
            self.replaced.push(earlier.commit.result);
        }
        self.deliveries.push(review);
        Ok(())
    }

    /// A plan that waits to deploy a commit which is now replaced deploys the new one.
    pub fn replace_waiting_plans(
        &self,
        repo: &Repo,
        board: &Board,
        tree: Sha,
        adjustments: &mut Adjustments,
    ) -> Result<()> {
        for execution in &board.executions {
            let line = &execution.entry.line;
            if execution.progress.state == Stage::Pending
                && let Some(project) = execution.entry.project()
                && let Some(commit) = execution.approval.projects.deployed(project)
                && self.replaced.contains(&commit)
                && !adjustments.skip.contains(line)
                && repo.entry(tree, line)?.is_some()
            {
                adjustments.skip.push(line.clone());
                adjustments.rerun.push(line.clone());
            }
        }
        Ok(())
    }

    /// Gives the draft its `Lands:`, `Builds:` and `Deploys:` lines.
    pub fn complete(
        &mut self,
        control: &ControlRepo,
        board: &Board,
        request: &ApprovalRequest<'_, '_>,
        draft: &mut ApprovalDraft,
    ) -> Result<()> {
        let in_force = &board.trunk.approved.config;
        for Lands { project, .. } in &self.lands {
            if !draft.config.has_same_project(in_force, project) {
                refuse!(
                    "trunk changes the `url` or the `client` of {project}, or removes it",
                    "approve that first, with `agentlab approve --trunk`"
                );
            }
        }
        draft.projects.lands.clone_from(&self.lands);
        self.add_environments(control, board, request, draft)?;
        self.add_deploys(control, board, request.projects, draft)
    }

    fn add_environments(
        &mut self,
        control: &ControlRepo,
        board: &Board,
        request: &ApprovalRequest<'_, '_>,
        draft: &mut ApprovalDraft,
    ) -> Result<()> {
        let mut names = environments_to_name(control, board, request, &draft.config)?;
        names.extend(self.lands.iter().map(|line| line.project.clone()));
        for name in names {
            let in_use = environment_in_use(control, board, &draft.config, &name);
            let mirror = match control.mirror(&draft.config, &name) {
                Ok(mirror) if Some(mirror.head) == in_use => continue,
                Ok(mirror) => mirror,
                Err(error) => {
                    let cause = one_line(&error);
                    self.warnings
                        .push(format!("This names no dev container for {cause}"));
                    continue;
                }
            };
            let commit = mirror.head;
            let config = draft.config.for_project(&name);
            let config = config.context("the config has no such project")?;
            let environment = Environment::new(&name, mirror, config, in_use)?;
            if request.projects.is_unseen
                && !request.projects.environments.contains(&name)
                && !environment.changes.is_empty()
            {
                self.warnings.push(format!(
                    "The changes to {name}'s dev container are left out, since nobody has read \
                     them. To approve them: agentlab approve --trunk --project {name}"
                ));
                continue;
            }
            self.environments.push(environment);
            let project = name;
            draft
                .projects
                .builds
                .push(ProjectCommit { project, commit });
        }
        Ok(())
    }

    pub fn diffs(&self) -> Vec<ProjectDiff<'_>> {
        let mut diffs = Vec::new();
        for delivery in &self.deliveries {
            diffs.push(ProjectDiff {
                heading: format!(
                    "What {} changes in {}",
                    delivery.task, delivery.file.project
                ),
                project: Some(&delivery.file.project),
                repo: &delivery.mirror,
                changes: &delivery.work.changes,
            });
        }
        for environment in &self.environments {
            if !environment.changes.is_empty() {
                diffs.push(ProjectDiff {
                    heading: format!("What changes in {}'s dev container", environment.project),
                    project: Some(&environment.project),
                    repo: &environment.mirror,
                    changes: &environment.changes,
                });
            }
        }
        diffs
    }
}

/// The projects' tasks, other than `named`, whose branches have reached trunk with no approval.
fn merged_by_hand<'a>(
    control: &ControlRepo,
    board: &'a Board,
    named: &[&TaskStatus],
) -> Result<Vec<&'a TaskStatus>> {
    let mut tasks = landed_since_approval(&control.repo, board)?;
    tasks.retain(|other| {
        other.facts.project.is_some()
            && other.state != State::Cancelled
            && named.iter().all(|task| task.facts.id != other.facts.id)
    });
    Ok(tasks)
}

/// The projects that are asked for, those that are new in `config`, and for an approval of trunk
/// alone all whose dev container no approval has named.
fn environments_to_name(
    control: &ControlRepo,
    board: &Board,
    request: &ApprovalRequest<'_, '_>,
    config: &Config,
) -> Result<BTreeSet<Name>> {
    let mut names = BTreeSet::new();
    for name in request.projects.environments {
        config.require_project(name)?;
        names.insert(name.clone());
    }
    for name in config.projects.keys() {
        let is_new = !config.has_same_project(&board.trunk.approved.config, name);
        let is_unnamed = environment_in_use(control, board, config, name).is_none();
        if is_new || (is_unnamed && request.tasks.is_empty()) {
            names.insert(name.clone());
        }
    }
    Ok(names)
}

fn environment_in_use(
    control: &ControlRepo,
    board: &Board,
    config: &Config,
    name: &Name,
) -> Option<Sha> {
    let approved = &board.trunk.approved;
    if !config.has_same_project(&approved.config, name) {
        return None;
    }
    control.chain.environment_of(name, approved)
}

/// Fetches each project that an approval may read. Returns why any could not be fetched.
pub fn fetch_projects(
    control: &ControlRepo,
    board: &Board,
    request: &ApprovalRequest<'_, '_>,
) -> Result<Vec<anyhow::Error>> {
    let repo = &control.repo;
    let trunk = &board.trunk;
    // The preview reports a config that cannot be read.
    let Ok(config) = read_config(repo, trunk.tree)? else {
        return Ok(Vec::new());
    };
    let mut names = environments_to_name(control, board, request, &config)?;
    if config.projects.is_empty() {
        return Ok(Vec::new());
    }
    for task in merged_by_hand(control, board, &[])?
        .into_iter()
        .chain(request.tasks.iter().copied())
    {
        names.extend(task.facts.project.as_ref().map(|id| id.name.clone()));
    }
    names.extend(
        request
            .projects
            .deploys
            .iter()
            .map(|deploy| deploy.project.clone()),
    );
    let adjustments = Adjustments {
        rerun: request.rerun.into(),
        ..Adjustments::default()
    };
    if let Ok(draft) = ApprovalDraft::new(repo, &control.chain, trunk.tree, &adjustments) {
        names.extend(draft.runs.iter().filter_map(RunsEntry::project).cloned());
    }
    let fetched = names
        .iter()
        .map(|name| control.fetch_project(&config, name));
    Ok(fetched.filter_map(Result::err).collect())
}
