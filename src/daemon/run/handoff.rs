//! A run's handoff: the one that agentlab writes if the agent was cut short or wrote none, and the
//! one that becomes the summary if there is nothing else to merge.

use std::collections::BTreeMap;

use anyhow::Result;

use super::RunContext;
use crate::app::briefing::{memory, reading};
use crate::base::text;
use crate::git::{Entry, Repo};
use crate::model::layout;
use crate::model::names::Sha;
use crate::model::records::{End, Outcome};

/// What follows this is replaced each time, so the file does not grow with every run.
const HEADING: &str = "## Written by agentlab";
const MAX_LISTED: usize = 20;
const MAX_ITEM_CHARS: usize = 120;
const MAX_BYTES_IN_SUMMARY: usize = 16 << 10;

/// Returns the commit that has the handoff: `head` itself, if the agent finished and wrote its own.
pub fn ensure(repo: &Repo, context: &RunContext, head: Sha, end: &End) -> Result<Sha> {
    let run = &context.run;
    let entry = handoff_at(repo, context, head)?;
    let is_new = entry.is_some() && entry != handoff_at(repo, context, run.start)?;
    let has_ended_by_itself = matches!(end.outcome, Outcome::Finished | Outcome::Asked);
    if (is_new && has_ended_by_itself) || !is_writable(repo, context, head)? {
        return Ok(head);
    }
    let Some(agents_text) = text_to_keep(repo, context, head)? else {
        return Ok(head);
    };
    let account = account_of_run(repo, context, head, end)?;
    let contents = format!("{}\n\n{HEADING}\n\n{account}", agents_text.trim_end());

    let path = layout::handoff(&context.task);
    let files = BTreeMap::from([(&*path, contents)]);
    let tree = repo.tree_with(Some(repo.tree_of(head)?), &files)?;
    let message = format!("Hand off after run {}\n", run.number);
    repo.commit_as_daemon(tree, &[head], &message)
}

/// Appends the run's handoff to its summary. Returns false if it is unreadable or too long for one.
///
/// A branch with only a handoff would never be merged, and a schedule's later runs would start from
/// it and not from trunk.
pub fn move_to_summary(
    repo: &Repo,
    context: &RunContext,
    head: Sha,
    end: &mut End,
) -> Result<bool> {
    if handoff_at(repo, context, head)? == handoff_at(repo, context, context.run.start)? {
        return Ok(true);
    }
    let path = layout::handoff(&context.task);
    let Some(Ok(handoff)) = reading::load(repo, repo.tree_of(head)?, path)? else {
        return Ok(false);
    };
    if handoff.text.len() > MAX_BYTES_IN_SUMMARY {
        return Ok(false);
    }
    let handoff = context.log.mask.apply(handoff.text.trim());
    end.summary = Some(match end.summary.take() {
        Some(summary) => format!("{summary}\n\n{handoff}"),
        None => handoff,
    });
    Ok(true)
}

fn handoff_at(repo: &Repo, context: &RunContext, commit: Sha) -> Result<Option<Entry>> {
    repo.entry(repo.tree_of(commit)?, &layout::handoff(&context.task))
}

/// False if the handoff's path is protected, or if something else is in its place or its folder's.
fn is_writable(repo: &Repo, context: &RunContext, head: Sha) -> Result<bool> {
    let file = handoff_at(repo, context, head)?;
    let folder = repo.entry(repo.tree_of(head)?, layout::HANDOFFS)?;
    Ok(!layout::is_protected(&layout::handoff(&context.task))
        && file.is_none_or(|file| file.is_regular())
        && folder.is_none_or(|folder| folder.folder().is_some()))
}

/// What goes above agentlab's heading. `None` if the file is unreadable and must be left alone.
fn text_to_keep(repo: &Repo, context: &RunContext, head: Sha) -> Result<Option<String>> {
    let title = format!(
        "# {}\n",
        text::line(&context.log.mask.apply(&context.title))
    );
    if belongs_to_a_deleted_task(repo, context, head)? {
        return Ok(Some(title));
    }
    let path = layout::handoff(&context.task);
    let mut existing = match reading::load(repo, repo.tree_of(head)?, path)? {
        Some(Ok(document)) => document.text.to_string(),
        Some(Err(_)) => return Ok(None),
        None => return Ok(Some(title)),
    };
    if let Some(heading) = existing.find(&format!("\n{HEADING}\n")) {
        existing.truncate(heading);
    }
    Ok(Some(existing))
}

/// Whether the handoff is trunk's, and was left there by an earlier task with the same id.
fn belongs_to_a_deleted_task(repo: &Repo, context: &RunContext, head: Sha) -> Result<bool> {
    if context.run.generation == 0 || context.landed.is_some() {
        return Ok(false);
    }
    Ok(handoff_at(repo, context, head)? == handoff_at(repo, context, context.run.trunk)?)
}

/// How the run ended, what it committed and what it changed.
fn account_of_run(repo: &Repo, context: &RunContext, head: Sha, end: &End) -> Result<String> {
    let run = &context.run;
    let mirror;
    let (repo, head) = if run.project.is_some() {
        mirror = Repo::open(&context.repo)?;
        (&mirror, end.project_head.unwrap_or(run.code_start()))
    } else {
        (repo, head)
    };
    let mut subjects = Vec::new();
    for id in repo.commits(head, &[run.code_start(), run.code_trunk()])? {
        subjects.push(repo.commit(id)?.subject().to_owned());
    }
    // What a merge of trunk has brought is no change of the run's.
    let before = match repo.merge_base(head, run.code_trunk())? {
        Some(merged) if !repo.contains(run.code_start(), merged)? => merged,
        _ => run.code_start(),
    };
    let changes = repo.changes(repo.tree_of(before)?, repo.tree_of(head)?)?;
    let paths = changes.iter().map(|change| change.path.to_string());
    let paths: Vec<String> = paths.collect();

    let mut account = memory::account_of(run, &context.log.mask.apply_to_record(end)?);
    account += &list(context, "Its commits", &subjects);
    account += &list(context, "It changed", &paths);
    Ok(account)
}

fn list(context: &RunContext, title: &str, items: &[String]) -> String {
    let mut list = format!("\n{title}:\n\n");
    for item in items.iter().take(MAX_LISTED) {
        let item = text::short(&context.log.mask.apply(item), MAX_ITEM_CHARS);
        list += &format!("- {item}\n");
    }
    if items.len() > MAX_LISTED {
        list += &format!("- and {} more\n", items.len() - MAX_LISTED);
    }
    list
}
