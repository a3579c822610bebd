//! Chooses the commit that an approval's plans deploy in each project.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::Result;

use super::{ProjectChoices, ProjectsPreview};
use crate::app::board::Board;
use crate::app::board::Execution;
use crate::app::control_repo::ControlRepo;
use crate::base::problem::refuse;
use crate::base::text;
use crate::gate::undo_line;
use crate::gate::{ApprovalDraft, ProjectCommit};
use crate::git::Mirror;
use crate::model::names::{Name, Sha};

const MIN_COMMIT_DIGITS: usize = 7;
const MAX_SUBJECT_CHARS: usize = 100;

/// The commit that a person names for a project's plans.
#[derive(Clone)]
pub struct Deploy {
    pub project: Name,
    /// Its id, or the start of that.
    commit: String,
}

impl FromStr for Deploy {
    type Err = String;

    fn from_str(argument: &str) -> Result<Self, String> {
        let (project, commit) = argument.split_once('=').unwrap_or((argument, ""));
        let is_hex = commit.bytes().all(|digit| digit.is_ascii_hexdigit());
        if !is_hex || commit.len() < MIN_COMMIT_DIGITS {
            return Err("write PROJECT=COMMIT, with at least 7 digits of the commit's id".into());
        }
        Ok(Self {
            project: project.parse()?,
            commit: commit.into(),
        })
    }
}

impl Deploy {
    /// The mirror also has work that was never signed, which must not be deployed.
    fn resolve(&self, mirror: &Mirror) -> Result<Sha> {
        if let Ok(commit) = mirror.resolve(&self.commit)
            && mirror.contains(mirror.head, commit)?
        {
            return Ok(commit);
        }
        let Self { project, commit } = self;
        let branch = &mirror.branch;
        refuse!(
            "{branch} of {project} has no commit {commit}",
            "name one that is on that branch"
        )
    }
}

/// One plan of the approval, and the project that it names.
struct ProjectPlan<'a> {
    line: &'a str,
    project: &'a Name,
}

impl ProjectsPreview {
    /// Gives the draft its `Deploys:` lines.
    pub(super) fn add_deploys(
        &mut self,
        control: &ControlRepo,
        board: &Board,
        choices: ProjectChoices<'_>,
        draft: &mut ApprovalDraft,
    ) -> Result<()> {
        let mut deployed = BTreeMap::new();
        for entry in &draft.runs {
            let Some(project) = entry.project() else {
                continue;
            };
            let line = &entry.line;
            let plan = ProjectPlan { line, project };
            let mirror = || control.mirror(&draft.config, project);
            let commit = match choices
                .deploys
                .iter()
                .rfind(|named| named.project == *project)
            {
                Some(named) => named.resolve(&mirror()?)?,
                None => match self.signed_commit(board, &plan)? {
                    Some(commit) => commit,
                    None if choices.is_unseen => refuse!(
                        "{line} would deploy whatever {project} now has, which nobody has read",
                        "add `--deploy {project}=COMMIT`"
                    ),
                    None => mirror()?.head,
                },
            };
            if *deployed.entry(project.clone()).or_insert(commit) != commit {
                refuse!(
                    "{line} would deploy another commit of {project} than the plan before it",
                    "add `--skip {line}`, or name one with `--deploy {project}=COMMIT`"
                );
            }
        }
        for Deploy { project, .. } in choices.deploys {
            if !deployed.contains_key(project) {
                refuse!(
                    "this approval runs no plan of {project}",
                    "name one with --rerun, or leave --deploy out"
                );
            }
        }
        for (project, commit) in deployed {
            if !self.lands.iter().any(|lands| lands.result == commit)
                && let Ok(mirror) = control.mirror(&draft.config, &project)
                && let Ok(found) = mirror.commit(commit)
            {
                let subject = text::short(found.subject(), MAX_SUBJECT_CHARS);
                self.notes.push(format!("{} is: {subject}", commit.short()));
            }
            draft
                .projects
                .deploys
                .push(ProjectCommit { project, commit });
        }
        Ok(())
    }

    /// What this approval lands, or else what a plan that is run again was signed to deploy.
    fn signed_commit(&self, board: &Board, plan: &ProjectPlan<'_>) -> Result<Option<Sha>> {
        let ProjectPlan { line, project } = *plan;
        let is_undone_by_it =
            |old: &&Execution| undo_line(old.approval.commit, &old.entry.line) == line;
        if let Some(undone) = board.executions.iter().find(is_undone_by_it) {
            return Ok(undone.approval.projects.deployed(project));
        }
        let landed: Vec<_> = self
            .lands
            .iter()
            .filter(|lands| lands.project == *project)
            .collect();
        let is_one_line = landed.windows(2).all(|pair| pair[1].base == pair[0].result);
        if !is_one_line || self.unlanded.contains(project) {
            refuse!(
                "{line} deploys {project}, and no one commit has all the work that this covers there",
                "add `--skip {line}`, and run it with `--rerun` once {project} has the work"
            );
        }
        if let Some(lands) = landed.last() {
            return Ok(Some(lands.result));
        }
        let earlier = board.executions.iter().rfind(|old| old.entry.line == line);
        let unsettled = earlier.filter(|earlier| !earlier.is_settled());
        Ok(unsettled.and_then(|earlier| earlier.approval.projects.deployed(project)))
    }
}
