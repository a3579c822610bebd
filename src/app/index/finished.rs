//! Decides which tasks are finished, and sums them up.
//!
//! A task is finished when it is done or cancelled, and only a change to its own file, record or
//! handoff could give anybody something to do about it. In any doubt it stays open, which costs
//! time and never changes an answer.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

use super::task_file::{LoadedTask, StoredRecord};
use super::update::Sources;
use crate::app::board::filter::groups_of;
use crate::app::board::namesakes::LastRun;
use crate::app::board::notices;
use crate::model::names::Sha;
use crate::model::records::{End, Outcome, RunId, TaskRecord};
use crate::model::spend::quarter_of;
use crate::model::task::{Status, Task};
use crate::model::task_facts::TaskFacts;
use crate::model::task_status::TaskStatus;
use crate::planner::assess::assess_finished;
use crate::store::index::{
    FinishedTask, FinishedTotals, IndexFile, IndexedTask, KeptFolder, RunSummary,
};

/// The clock may be set back by this much before the index has to be made afresh.
pub const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_hours(1);

/// Longer than any day, in any time zone.
const RECENT_RUNS: SignedDuration = SignedDuration::from_hours(48);

/// `None` if the task is open.
pub fn judge(
    task: &LoadedTask,
    record: &StoredRecord,
    file: &IndexFile,
    sources: &Sources<'_>,
) -> Result<Option<FinishedTask>> {
    let parsed = match &task.parsed[..] {
        [] => None,
        [Ok(parsed)] => Some(&**parsed),
        _ => return Ok(None),
    };
    let may_be_finished = match record {
        Some(Ok(record)) => {
            is_at_rest(record, sources)?
                && !may_be_another_task(task, parsed, record, sources)
                && has_no_open_proposal(record, file)?
        }
        Some(Err(_)) => false,
        None => parsed.is_some_and(is_closed_in_its_file) && !task.row.has_unrecorded_handoff,
    };
    if !may_be_finished {
        return Ok(None);
    }
    let facts = task.facts(record, sources.config);
    let statuses = assess_finished(facts, sources.config, sources.now);
    match &statuses[..] {
        [status] if status.state.is_finished() => Ok(Some(summarize(status))),
        _ => Ok(None),
    }
}

fn is_closed_in_its_file(task: &Task) -> bool {
    task.status.is_closed()
}

/// Whether no branch, plan, approval, limit or notification still depends on the record.
fn is_at_rest(record: &TaskRecord, sources: &Sources<'_>) -> Result<bool> {
    if record.in_progress().is_some() || record.unlanded().is_some() {
        return Ok(false);
    }
    let long_ago = sources.now - CLOCK_TOLERANCE;
    // The latest runs are the likeliest to still matter.
    let all_runs = record.opinions.iter().chain(record.runs.iter().rev());
    for run in all_runs.chain(&record.former_runs) {
        if run
            .end
            .as_ref()
            .is_none_or(|end| still_matters(end, long_ago))
        {
            return Ok(false);
        }
    }
    match &record.landing {
        Some(landing) if !landing.done => Ok(false),
        // The next approval has yet to show this work, and its findings.
        Some(landing) if sources.recent.is_unapproved(landing.commit) => Ok(false),
        Some(landing) => sources.chain.is_in_history(sources.repo, landing.commit),
        None => Ok(true),
    }
}

fn still_matters(end: &End, at: Timestamp) -> bool {
    let holds_its_agent = end.resets_at.is_some_and(|resets_at| resets_at > at);
    let is_news = end.outcome == Outcome::Answered && end.at > at - notices::RECENT;
    holds_its_agent || is_news
}

/// Whether only trunk's history can say if the file is the task that the record is about.
fn may_be_another_task(
    task: &LoadedTask,
    parsed: Option<&Task>,
    record: &TaskRecord,
    sources: &Sources<'_>,
) -> bool {
    let Some(parsed) = parsed else {
        return false;
    };
    if parsed.status == Status::Done {
        return false;
    }
    let Some(last_run) = LastRun::of(&record.runs, record.landing.as_ref()) else {
        return false;
    };
    let added_by = task.row.files[0].added_by;
    !last_run.is_of(parsed) || sources.recent.is_later(added_by, last_run.trunk)
}

fn has_no_open_proposal(record: &TaskRecord, file: &IndexFile) -> Result<bool> {
    let ends = record.runs.iter().filter_map(|run| run.end.as_ref());
    for proposed in ends.flat_map(|end| &end.proposals) {
        let proposer = file.task(&proposed.id)?.and_then(|row| row.proposed_by);
        if proposer.as_deref() != Some(&record.id) {
            return Ok(false);
        }
    }
    Ok(true)
}

fn summarize(status: &TaskStatus) -> FinishedTask {
    let facts = &status.facts;
    let parsed = facts.task.as_ref().ok();
    FinishedTask {
        state: status.state,
        title: facts.title().into(),
        groups: groups_of(facts),
        last_news: status.last_news(),
        alert_group: parsed.and_then(|task| task.alert_group.as_deref().map(String::from)),
        branch: facts.runs().last().map(|run| run.branch.clone()),
        commits: landed_commits(facts),
        runs: ended_runs(facts),
        kept_folders: kept_folders(facts),
    }
}

/// A task that repeats has landed more often than its record says, so every run's head counts.
pub fn landed_commits(facts: &TaskFacts) -> Vec<Sha> {
    let ends = facts.runs().iter().filter_map(|run| run.end.as_ref());
    let mut commits: Vec<Sha> = ends.filter_map(|end| end.head).collect();
    if let Some(landing) = &facts.landing {
        commits.push(landing.commit);
    }
    commits
}

/// Opinions and the runs of deleted tasks with this id are among them.
pub fn ended_runs(facts: &TaskFacts) -> Vec<RunSummary> {
    let Some(record) = &facts.record else {
        return Vec::new();
    };
    let mut summaries = Vec::new();
    for run in record.runs_of_every_generation() {
        let Some(end) = &run.end else {
            continue;
        };
        summaries.push(RunSummary {
            agent: run.agent.clone(),
            project: run.project_id().cloned(),
            started_at: run.started_at,
            ended_at: end.at,
            outcome: end.outcome,
            counts_for_the_day: run.counts_for_the_day(),
            usage: end.usage.clone(),
        });
    }
    summaries
}

/// The folders that workspaces still keep for a task's runs.
pub fn kept_folders(facts: &TaskFacts) -> Vec<KeptFolder> {
    let mut folders = Vec::new();
    for run in facts.runs() {
        if let Some(end) = &run.end
            && let Some(path) = &end.left_out.folder
            && !end.left_out.is_removed
        {
            folders.push(KeptFolder {
                run: RunId {
                    task: facts.id.clone(),
                    number: run.number,
                },
                agent: run.agent.clone(),
                workspace: run.workspace,
                project: run.project_id().cloned(),
                path: path.clone(),
                may_have_commits: end.left_out.may_have_commits(),
            });
        }
    }
    folders
}

pub fn add_to_totals(totals: &mut FinishedTotals, row: &IndexedTask, now: Timestamp) {
    change_totals(totals, row, 1, now);
}

pub fn subtract_from_totals(totals: &mut FinishedTotals, row: &IndexedTask, now: Timestamp) {
    change_totals(totals, row, -1, now);
}

/// Keeps the totals small, however long the history is.
pub fn forget_old_runs(totals: &mut FinishedTotals, now: Timestamp) {
    let of_projects = totals.recent_project_runs.values_mut();
    for quarters in totals.recent_runs.values_mut().chain(of_projects) {
        quarters.retain(|quarter, _| *quarter >= now - RECENT_RUNS);
    }
    let by_project = &mut totals.recent_project_runs;
    by_project.retain(|_, quarters| !quarters.is_empty());
}

fn change_totals(totals: &mut FinishedTotals, row: &IndexedTask, change: i64, now: Timestamp) {
    let Some(finished) = &row.finished else {
        return;
    };
    if !row.files.is_empty() {
        change_count(&mut totals.tasks, finished.state, change);
    }
    for run in &finished.runs {
        let outcomes = totals.ended_runs.entry(run.agent.clone()).or_default();
        change_count(outcomes, run.outcome, change);
        let quarter = quarter_of(run.started_at);
        if run.counts_for_the_day && quarter >= now - RECENT_RUNS {
            let quarters = totals.recent_runs.entry(run.agent.clone()).or_default();
            change_count(quarters, quarter, change);
            if let Some(project) = &run.project {
                let quarters = totals.recent_project_runs.entry(project.clone());
                change_count(quarters.or_default(), quarter, change);
            }
        }
    }
}

fn change_count<K: Ord>(counts: &mut BTreeMap<K, u64>, key: K, change: i64) {
    let count = counts
        .remove(&key)
        .unwrap_or(0)
        .saturating_add_signed(change);
    if count > 0 {
        counts.insert(key, count);
    }
}
