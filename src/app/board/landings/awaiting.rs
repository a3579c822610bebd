//! What landed work still waits for: the plans and deploys that it brings.

use std::collections::HashMap;

use anyhow::Result;

use crate::app::board::Execution;
use crate::gate::{Chain, RunsEntry};
use crate::git::Repo;
use crate::model::progress::Stage;
use crate::model::reasons::Awaiting;
use crate::model::records::Landing;

/// The executions of each `Runs:` line, oldest first.
pub struct ExecutionsByLine<'a>(HashMap<&'a str, Vec<&'a Execution>>);

impl<'a> ExecutionsByLine<'a> {
    pub fn new(executions: &'a [Execution]) -> Self {
        let mut by_line = HashMap::<_, Vec<_>>::new();
        for execution in executions {
            let line = execution.entry.line.as_str();
            by_line.entry(line).or_default().push(execution);
        }
        Self(by_line)
    }

    fn of(&self, line: &str) -> &[&'a Execution] {
        self.0.get(line).map_or(&[], Vec::as_slice)
    }
}

/// Why a landing is not done, if it is not. The approvals from the position `first_covering` on
/// contain it.
pub fn find(
    repo: &Repo,
    chain: &Chain,
    first_covering: usize,
    executions: &ExecutionsByLine<'_>,
    landing: &Landing,
) -> Result<Option<Awaiting>> {
    if first_covering == chain.approvals().len() {
        let lines = landing.brings.clone();
        return Ok(Some(Awaiting::Approval { lines }));
    }
    for line in &landing.brings {
        let reason = find_for_line(repo, chain, first_covering, executions.of(line), line)?;
        if reason.is_some() {
            return Ok(reason);
        }
    }
    Ok(None)
}

fn find_for_line(
    repo: &Repo,
    chain: &Chain,
    first_covering: usize,
    executions: &[&Execution],
    line: &String,
) -> Result<Option<Awaiting>> {
    let is_skipped_from = |position: usize| {
        let mut approvals = chain.approvals()[position..].iter();
        approvals.any(|approval| approval.skips.contains(line))
    };

    let mut latest = None;
    for execution in executions.iter().rev() {
        let position = chain.position(execution.approval.commit);
        let Some(position) = position.filter(|position| *position >= first_covering) else {
            continue;
        };
        // A plan that repeats never ends, so its task is done once the plan stands.
        let stands = execution.next_slot.is_some() && execution.is_coming;
        if execution.progress.state == Stage::Succeeded || stands {
            return Ok(None);
        }
        latest.get_or_insert((execution, position));
    }

    let Some((execution, position)) = latest else {
        if is_skipped_from(first_covering) || !RunsEntry::still_exists(repo, chain.last(), line)? {
            return Ok(None);
        }
        return Ok(Some(Awaiting::RunsLine { line: line.clone() }));
    };
    if execution.predates_journal && !is_skipped_from(position + 1) {
        return Ok(Some(Awaiting::PredatesJournal { line: line.clone() }));
    }
    if execution.is_settled() {
        return Ok(None);
    }
    Ok(Some(Awaiting::Execution {
        line: line.clone(),
        stage: execution.progress.state,
        reason: execution.reason.clone().map(Box::new),
        is_coming: execution.is_coming,
    }))
}
