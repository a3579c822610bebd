//! The handoff that agentlab commits for a run whose agent was cut short, or wrote none.

use std::collections::BTreeMap;

use anyhow::Result;

use super::run::RunContext;
use crate::app::briefing::{memory, reading};
use crate::base::text;
use crate::git::Repo;
use crate::model::layout;
use crate::model::names::Sha;
use crate::model::records::{End, Outcome};

/// What follows this is replaced each time, so the file does not grow with every run.
const HEADING: &str = "## Written by agentlab";
const MAX_LISTED: usize = 20;

/// The commit that has the handoff: `head` itself, if the agent finished and wrote its own.
pub fn ensure(repo: &Repo, errand: &RunContext, head: Sha, end: &End) -> Result<Sha> {
    let (run, path, tree) = (
        &errand.run,
        layout::handoff(&errand.task),
        repo.tree_of(head)?,
    );
    let entry = repo.entry(tree, &path)?;
    let is_fresh = entry.is_some() && entry != repo.entry(repo.tree_of(run.start)?, &path)?;
    let is_blocked = layout::is_protected(&path)
        || entry.is_some_and(|entry| !entry.is_regular())
        || repo
            .entry(tree, layout::HANDOFFS)?
            .is_some_and(|folder| folder.folder().is_none());
    if is_blocked || is_fresh && matches!(end.outcome, Outcome::Finished | Outcome::Asked) {
        return Ok(head);
    }
    let mask = &errand.log.mask;
    let is_a_deleted_tasks = run.generation > 0
        && errand.landed.is_none()
        && entry == repo.entry(repo.tree_of(run.trunk)?, &path)?;
    let existing = if is_a_deleted_tasks {
        None
    } else {
        reading::load(repo, tree, path.clone())?
    };
    let own_words = match existing {
        Some(Ok(document)) => document
            .text
            .split(&format!("\n{HEADING}\n"))
            .next()
            .unwrap_or_default()
            .to_owned(),
        Some(Err(_)) => return Ok(head),
        None => format!("# {}\n", text::line(&mask.apply(&errand.title))),
    };

    let account = memory::account_of(run, &mask.apply_to_record(end)?);
    let mut text = format!("{}\n\n{HEADING}\n\n{account}", own_words.trim_end());
    let commits = repo.commits(head, &[run.start, run.trunk])?;
    let subjects = commits
        .iter()
        .map(|id| Ok(repo.commit(*id)?.subject().to_owned()))
        .collect::<Result<Vec<_>>>()?;
    let paths = repo
        .changes(repo.tree_of(run.start)?, tree)?
        .into_iter()
        .map(|change| change.path.to_string());
    for (title, items) in [("Its commits", subjects), ("It changed", paths.collect())] {
        text += &format!("\n{title}:\n\n");
        text.extend(
            items
                .iter()
                .take(MAX_LISTED)
                .map(|item| format!("- {}\n", text::short(&mask.apply(item), 120))),
        );
        text.extend(
            (items.len() > MAX_LISTED)
                .then(|| format!("- and {} more\n", items.len() - MAX_LISTED)),
        );
    }
    let tree = repo.tree_with(Some(tree), &BTreeMap::from([(&*path, text)]))?;
    repo.commit_as_daemon(
        tree,
        &[head],
        &format!("Hand off after run {}\n", run.number),
    )
}
