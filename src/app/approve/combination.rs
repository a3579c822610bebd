//! The checks, on the work of several tasks together. Each task has passed them only alone.
//!
//! Like every check they are evidence for a person, and the gate knows nothing of them.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::ApprovalPreview;
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::scratch::{Scratch, ScratchSpec};
use crate::base::problem::one_line;
use crate::model::project::ProjectId;
use crate::model::records::Check;
use crate::model::task_status::TaskStatus;
use crate::runtime::image::Progress;
use crate::store::Database;

/// The kind of the database's notes that hold results, by the id of the preview.
const NOTES: &str = "combination";
const MAX_NOTES: usize = 20;

/// The work of several tasks in one repo.
pub struct Combination {
    title: String,
    /// An error says why the checks cannot run.
    spec: Result<ScratchSpec, String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CheckedCombination {
    pub title: String,
    pub checks: Vec<Check>,
    /// Why some of the checks did not run.
    pub obstacle: Option<String>,
}

impl CheckedCombination {
    pub fn has_passed(&self) -> bool {
        self.obstacle.is_none() && !self.has_failed()
    }

    pub fn has_failed(&self) -> bool {
        self.checks.iter().any(|check| check.passed == Some(false))
    }
}

/// One for each repo that has checks, and in which the approval lands more than one task.
pub fn find(
    control: &ControlRepo,
    board: &Board,
    preview: &ApprovalPreview<'_>,
) -> Result<Vec<Combination>> {
    let mut by_project = BTreeMap::<Option<&ProjectId>, Vec<&TaskStatus>>::new();
    for task in &preview.tasks {
        by_project
            .entry(task.facts.project.as_ref())
            .or_default()
            .push(task);
    }
    let mut all = Vec::new();
    for (project, tasks) in by_project {
        let config = tasks[0].facts.config_of_runs(&board.trunk.approved.config);
        if tasks.len() < 2 || config.is_none_or(|config| config.checks.is_empty()) {
            continue;
        }
        let mut title = format!("Checks on the {} tasks together", tasks.len());
        let mut commit = Ok(preview.combined);
        if let Some(project) = project {
            title += &format!(", in {}", project.name);
            let code = preview.combined_code.get(&project.name).copied();
            commit = code.context("none of them changes its code");
        }
        let spec = commit.and_then(|commit| ScratchSpec::new(control, board, &tasks, commit));
        all.push(Combination {
            title,
            spec: spec.map_err(|error| one_line(&error)),
        });
    }
    Ok(all)
}

/// The results of an earlier call of [`run`] for the same preview.
pub fn recorded(database: &Database, preview_id: &str) -> Result<Option<Vec<CheckedCombination>>> {
    database.find_note(NOTES, preview_id)
}

pub fn record(database: &Database, preview_id: &str, results: &[CheckedCombination]) -> Result<()> {
    if database.count_notes(NOTES)? >= MAX_NOTES {
        for id in database.notes::<IgnoredAny>(NOTES)?.keys() {
            database.forget(NOTES, id)?;
        }
    }
    database.note(NOTES, preview_id, &results)
}

pub async fn run(
    combinations: Vec<Combination>,
    stop: &CancellationToken,
    progress: Progress<'_>,
) -> Vec<CheckedCombination> {
    let mut results = Vec::new();
    for Combination { title, spec } in combinations {
        let mut checks = Vec::new();
        let outcome = match spec {
            Ok(spec) => {
                let checking = check(spec, &mut checks, stop, progress);
                checking.await.map_err(|error| one_line(&error))
            }
            Err(cause) => Err(cause),
        };
        results.push(CheckedCombination {
            title,
            checks,
            obstacle: outcome.err(),
        });
    }
    results
}

async fn check(
    spec: ScratchSpec,
    checks: &mut Vec<Check>,
    stop: &CancellationToken,
    progress: Progress<'_>,
) -> Result<()> {
    let scratch = Scratch::create(spec).await?;
    let checked = stop
        .run_until_cancelled(check_in(&scratch, checks, progress))
        .await;
    let removed = scratch.remove().await;
    checked.context("they were stopped")?.and(removed)
}

async fn check_in(
    scratch: &Scratch,
    checks: &mut Vec<Check>,
    progress: Progress<'_>,
) -> Result<()> {
    let mut shell = scratch.open(progress).await?;
    for (name, line) in &scratch.config().checks {
        progress(&format!("check {name}"));
        let result = shell.check(line).await?;
        checks.push(Check {
            name: name.clone(),
            passed: Some(result.passed),
            output: result.output,
            fails_on_trunk: false,
        });
    }
    Ok(())
}
