//! Each `Runs:` line of each approval: how far it got, and whose turn it is on each target.

use std::sync::Arc;

use anyhow::Result;

use super::Trunk;
use crate::app::control_repo::ControlRepo;
use crate::gate::{Approved, Chain, RunsEntry};
use crate::git::Repo;
use crate::model::names::{Name, Sha};
use crate::model::progress::{ExecutionKey, Progress, Stage, execution_id};
use crate::model::records::{ExecutionRecord, Holds};

#[derive(Debug, Clone)]
pub struct Execution {
    pub approval: Arc<Approved>,
    pub entry: RunsEntry,
    pub progress: Progress,
    pub reason: Option<String>,
    /// This machine's journal is what says how far it got.
    pub is_ours: bool,
    /// The ledger has nothing to learn from the journal.
    pub is_recorded: bool,
    /// How the ledger says that it ended.
    pub recorded_end: Option<Progress>,
    /// It is `skipped` only because it was approved before the journal began. Nobody decided that.
    pub predates_journal: bool,
    /// Nothing stands between it and its start.
    pub is_next: bool,
    /// It will start without anybody's help.
    pub is_coming: bool,
    /// A later approval reruns or skips it.
    is_superseded: bool,
}

impl Execution {
    pub fn id(&self) -> String {
        execution_id(self.approval.commit, &self.entry.line)
    }

    pub fn key(&self) -> ExecutionKey {
        ExecutionKey {
            approval: self.approval.commit,
            line: self.entry.line.clone(),
        }
    }

    /// Whether it was signed, has not begun, and is not something that this version will run.
    fn is_refused(&self) -> bool {
        self.progress.state == Stage::Pending && self.entry.work.is_err()
    }

    /// Whether nobody needs to wait for it or do anything about it.
    pub fn is_settled(&self) -> bool {
        match self.progress.state {
            Stage::Succeeded | Stage::Skipped => true,
            Stage::Failed | Stage::Unknown => self.is_superseded,
            Stage::Pending | Stage::Running => false,
        }
    }
}

/// The lines that are waiting, running or have failed.
pub fn unsettled_lines(executions: &[Execution]) -> Vec<String> {
    let unsettled = executions
        .iter()
        .filter(|execution| !execution.is_settled());
    unsettled
        .map(|execution| execution.entry.line.clone())
        .collect()
}

pub fn load(control: &ControlRepo, trunk: &Trunk, holds: &Holds) -> Result<Vec<Execution>> {
    let ControlRepo {
        repo,
        chain,
        ledger,
        database,
        ..
    } = control;
    let mut journal = database
        .as_ref()
        .map(|database| database.executions())
        .transpose()?
        .unwrap_or_default();
    let host = database
        .as_ref()
        .map(|database| database.host_id())
        .transpose()?;
    let ledger_is_ours = host.as_ref() == Some(&ledger.daemon.host);
    // What will run is for the daemon's journal to say, not that of a machine which only looks on.
    let daemons_start = ledger
        .daemon
        .journal_start
        .filter(|start| chain.position(*start).is_some());
    let journal_start = match daemons_start {
        Some(start) if !ledger_is_ours && !control.is_daemon => Some(start),
        _ => control.journal()?.map(|journal| journal.start),
    };
    let since_journal = journal_start.map(|start| chain.following(start));

    let mut executions = Vec::<Execution>::new();
    for (position, approval) in chain.approvals().iter().enumerate() {
        let is_before_journal = since_journal
            .as_ref()
            .is_some_and(|since| !since.contains(&approval.commit));
        for entry in approval.entries(repo)? {
            let record = ledger
                .executions
                .get(&execution_id(approval.commit, &entry.line));
            let recorded = record
                .and_then(|record| record.as_ref().ok())
                .map(|record| &record.progress);
            let ours = journal.remove(&(approval.commit, entry.line.clone()));
            let ours = ours.filter(|ours| overrules_ledger(ours, recorded));
            let known = ours
                .clone()
                .or_else(|| progress_in_ledger(record?, ledger_is_ours));
            let predates_journal = known.is_none() && is_before_journal;
            let mut progress = match known {
                Some(progress) => progress,
                None if predates_journal => because(
                    Stage::Skipped,
                    "it was approved before the daemon's journal began",
                ),
                None => progress_before_start(chain, &executions, approval, entry),
            };

            let later_approvals = &chain.approvals()[position + 1..];
            let dropped = dropped_by(repo, later_approvals, approval, entry, progress.state)?;
            if let Some(reason) = &dropped
                && progress.state == Stage::Pending
            {
                progress = because(Stage::Skipped, reason);
            }
            // "Running" must never replace what may be another daemon's claim, or its record of the end.
            let is_recorded = recorded.is_some_and(|recorded| {
                *recorded == progress
                    || progress.state == Stage::Running && recorded.state != Stage::Pending
            });
            executions.push(Execution {
                approval: approval.clone(),
                entry: entry.clone(),
                reason: progress.reason.clone(),
                is_ours: ours.is_some(),
                is_recorded,
                recorded_end: recorded
                    .filter(|recorded| recorded.ended_at.is_some())
                    .cloned(),
                predates_journal,
                is_next: false,
                is_coming: false,
                is_superseded: dropped.is_some(),
                progress,
            });
        }
    }
    give_turns(&mut executions, trunk, holds);
    Ok(executions)
}

fn because(state: Stage, reason: &str) -> Progress {
    Progress::new(state, Some(reason.into()))
}

/// The journal says `pending` of an execution that was claimed and provably never began.
///
/// That undoes only that same claim. Any other in the ledger is another daemon's, and may have run.
fn overrules_ledger(journal: &Progress, ledger: Option<&Progress>) -> bool {
    let is_same_claim = |ledger: &Progress| {
        ledger.state == Stage::Running && ledger.started_at == journal.started_at
    };
    journal.state != Stage::Pending || ledger.is_some_and(is_same_claim)
}

/// The ledger is believed here, because all that it can do is prevent a run. `None`: it shows no start.
fn progress_in_ledger(
    record: &Result<ExecutionRecord, String>,
    ledger_is_ours: bool,
) -> Option<Progress> {
    let progress = match record {
        Ok(record) => &record.progress,
        Err(unreadable) => return Some(because(Stage::Unknown, unreadable)),
    };
    match progress.state {
        Stage::Pending => None,
        Stage::Running if ledger_is_ours => Some(because(
            Stage::Unknown,
            "another machine began it, and never recorded its end",
        )),
        _ => Some(progress.clone()),
    }
}

fn progress_before_start(
    chain: &Chain,
    earlier: &[Execution],
    approval: &Approved,
    entry: &RunsEntry,
) -> Progress {
    if is_carried_over(approval, entry) && has_begun(earlier, chain.joined_by(approval), entry) {
        return because(
            Stage::Skipped,
            "it had begun on one side of the fork, which its approver could not see",
        );
    }
    match &entry.work {
        Ok(_) => Progress::new(Stage::Pending, None),
        // It was fit to sign, and a version that reads it as its signer did may yet run it.
        Err(cause) if entry.ambiguous.is_some() || approval.unreadable.is_some() => {
            because(Stage::Pending, &format!("it is held: {cause}"))
        }
        Err(cause) => because(Stage::Failed, cause),
    }
}

/// How a later approval has dropped an execution that is waiting or has failed, if one has.
fn dropped_by(
    repo: &Repo,
    later_approvals: &[Arc<Approved>],
    approval: &Approved,
    entry: &RunsEntry,
    state: Stage,
) -> Result<Option<String>> {
    if !matches!(state, Stage::Pending | Stage::Failed | Stage::Unknown) {
        return Ok(None);
    }
    let is_pending = state == Stage::Pending;
    for later in later_approvals {
        let verb = if later.skips.contains(&entry.line)
            && (is_pending || !is_carried_over(later, entry))
        {
            "skips"
        } else if is_pending
            && entry.is_plan()
            && !RunsEntry::still_exists(repo, later, &entry.line)?
        {
            "removes"
        } else if is_pending && later.since.len() > 1 && !later.signers.lists(&approval.signer.key)
        {
            // A revoked key can still fork from an approval that listed it.
            "does not list the key that signed"
        } else {
            continue;
        };
        if repo.contains(later.commit, approval.commit)? {
            return Ok(Some(format!(
                "the approval {} {verb} it",
                later.commit.short()
            )));
        }
    }
    Ok(None)
}

/// Works out which execution is next on each target, and gives each of the others its reason.
fn give_turns(executions: &mut [Execution], trunk: &Trunk, holds: &Holds) {
    let queue: Vec<Queued<'_>> = executions.iter().map(Queued::of).collect();
    let turns: Vec<(bool, Option<Turn>)> = (0..queue.len())
        .map(|index| (rerun_of(&queue, index).is_some(), turn(&queue, index)))
        .collect();
    for (index, (is_rerun, turn)) in turns.into_iter().enumerate() {
        let line_of = |other: usize| executions[other].entry.line.clone();
        let held = trunk.halt.as_ref().map(ToString::to_string).or_else(|| {
            holds
                .targets
                .get(executions[index].entry.target()?)
                .cloned()
        });
        let is_coming = held.is_none() && matches!(turn, Some(Turn::Now | Turn::After(_)));
        let reason = match turn {
            Some(Turn::HeldBy(other)) => Some(format!(
                "held until an approval reruns or skips {}",
                line_of(other)
            )),
            Some(Turn::After(other)) => Some(format!("waits for {}", line_of(other))),
            Some(Turn::Now) => held,
            None => executions[index].reason.clone(),
        };
        let execution = &mut executions[index];
        execution.is_next = turn == Some(Turn::Now) && reason.is_none();
        execution.is_coming = is_coming;
        execution.is_superseded |= is_rerun;
        execution.reason = reason;
        if execution.is_refused() && is_rerun {
            execution.progress = because(Stage::Skipped, "a later approval replaces it");
            execution.reason.clone_from(&execution.progress.reason);
        } else if let Some(advice) = next_move(execution) {
            execution.reason = Some(format!(
                "{}; {advice}",
                execution.reason.take().unwrap_or_default()
            ));
        }
    }
}

/// What a person must do about an execution that holds its target.
fn next_move(execution: &Execution) -> Option<String> {
    let line = &execution.entry.line;
    if execution.is_refused() {
        return Some(format!(
            "once that is mended, `agentlab approve --trunk --rerun {line}`, or else `--skip {line}`"
        ));
    }
    let has_failed = matches!(execution.progress.state, Stage::Failed | Stage::Unknown);
    (has_failed && !execution.is_superseded).then(|| {
        format!("read `agentlab logs {line}`, then `agentlab approve --trunk` with `--rerun {line}` or `--skip {line}`")
    })
}

/// Whether an approval that joins a fork takes a plan over from one of its sides.
fn is_carried_over(approval: &Approved, entry: &RunsEntry) -> bool {
    approval.since.len() > 1
        && entry.is_plan()
        && approval.skips.contains(&entry.line)
        && approval.runs.contains(&entry.line)
}

fn has_begun(executions: &[Execution], sides: &[Arc<Approved>], entry: &RunsEntry) -> bool {
    executions.iter().any(|other| {
        (&other.entry.line, &other.entry.work) == (&entry.line, &entry.work)
            && !matches!(other.progress.state, Stage::Pending | Stage::Skipped)
            && sides
                .iter()
                .any(|side| side.commit == other.approval.commit)
    })
}

struct Queued<'a> {
    approval: Sha,
    is_plan: bool,
    line: &'a str,
    /// `None`: the line cannot be read, so it holds every target.
    target: Option<&'a Name>,
    state: Stage,
    is_skipped: bool,
}

impl<'a> Queued<'a> {
    fn of(execution: &'a Execution) -> Self {
        let Execution {
            approval,
            entry,
            progress,
            is_superseded,
            ..
        } = execution;
        Self {
            approval: approval.commit,
            is_plan: entry.is_plan(),
            line: &entry.line,
            target: entry.target(),
            // One that is refused holds its target as a failure does.
            state: if execution.is_refused() {
                Stage::Failed
            } else {
                progress.state
            },
            is_skipped: *is_superseded,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Turn {
    Now,
    After(usize),
    HeldBy(usize),
}

/// `None` unless it is pending.
fn turn(queue: &[Queued<'_>], index: usize) -> Option<Turn> {
    let ours = queue
        .get(index)
        .filter(|ours| ours.state == Stage::Pending)?;
    let shares_target = |other: &usize| {
        queue[*other]
            .target
            .is_none_or(|target| Some(target) == ours.target)
    };
    let mut neighbours = (0..queue.len()).filter(shares_target);
    if let Some(running) = neighbours
        .clone()
        .find(|other| queue[*other].state == Stage::Running)
    {
        return Some(Turn::After(running));
    }
    let first = neighbours.find_map(|other| unfinished(queue, other, &shares_target))?;
    Some(match queue[first].state {
        _ if first == index => Turn::Now,
        Stage::Pending => Turn::After(first),
        _ => Turn::HeldBy(first),
    })
}

/// What must be settled before the queue can go past this entry.
///
/// A plan's rerun takes the place of the failure that it mends, with the lines that its approval puts
/// before it. An `on_change` keeps its place, since it deploys files that count on every plan before it.
fn unfinished(
    queue: &[Queued<'_>],
    index: usize,
    shares_target: &dyn Fn(&usize) -> bool,
) -> Option<usize> {
    let entry = &queue[index];
    match (entry.state, rerun_of(queue, index)) {
        (_, Some(rerun)) if entry.is_plan => {
            let group =
                (index + 1..=rerun).filter(|other| queue[*other].approval == queue[rerun].approval);
            group
                .filter(shares_target)
                .find_map(|other| unfinished(queue, other, shares_target))
        }
        // A version of a plan never passes an earlier one.
        (Stage::Pending, _) => {
            let is_same = |other: &usize| {
                queue[*other].line == entry.line && queue[*other].state == Stage::Pending
            };
            (0..=index).filter(shares_target).find(is_same)
        }
        (Stage::Failed | Stage::Unknown, None) if !entry.is_skipped => Some(index),
        _ => None,
    }
}

fn rerun_of(queue: &[Queued<'_>], index: usize) -> Option<usize> {
    let failed = queue.get(index).filter(|entry| {
        matches!(entry.state, Stage::Failed | Stage::Unknown) && !entry.is_skipped
    })?;
    (index + 1..queue.len())
        .find(|later| queue[*later].line == failed.line && queue[*later].state != Stage::Skipped)
}

#[cfg(test)]
mod tests {
    use super::Stage::{Failed, Pending, Running, Succeeded, Unknown};
    use super::Turn::{After, HeldBy, Now};
    use super::*;

    fn turns(entries: &[(&str, &str, Stage)]) -> Vec<Option<Turn>> {
        let targets: Vec<Option<Name>> = entries
            .iter()
            .map(|(_, target, _)| target.parse().ok())
            .collect();
        let queue =
            entries
                .iter()
                .zip(&targets)
                .zip(1..)
                .map(|((&(line, _, state), target), number)| Queued {
                    // A `+` puts a line in the same approval as the one before it.
                    approval: Sha([number - u8::from(line.starts_with('+')); 20]),
                    is_plan: !line.ends_with("deploy"),
                    line: line.trim_start_matches('+'),
                    target: target.as_ref(),
                    state,
                    is_skipped: false,
                });
        let queue: Vec<_> = queue.collect();
        (0..queue.len()).map(|index| turn(&queue, index)).collect()
    }

    #[test]
    fn each_target_runs_one_at_a_time_and_in_order() {
        let queue = [
            ("a", "x", Succeeded),
            ("b", "x", Pending),
            ("c", "x", Pending),
            ("d", "y", Running),
            ("e", "y", Pending),
        ];
        assert_eq!(
            turns(&queue),
            [None, Some(Now), Some(After(1)), None, Some(After(3))]
        );
    }

    #[test]
    fn a_failure_holds_only_its_own_target() {
        assert_eq!(
            turns(&[
                ("a", "x", Unknown),
                ("b", "x", Pending),
                ("c", "y", Pending)
            ]),
            [None, Some(HeldBy(0)), Some(Now)]
        );
    }

    #[test]
    fn a_line_that_cannot_be_read_holds_every_target() {
        assert_eq!(
            turns(&[("a", "", Failed), ("b", "x", Pending)]),
            [None, Some(HeldBy(0))]
        );
    }

    #[test]
    fn a_rerun_never_passes_what_its_own_approval_puts_first() {
        let queue = |line, again| {
            [
                (line, "x", Failed),
                ("held", "x", Pending),
                ("first", "x", Pending),
                (again, "x", Pending),
            ]
        };
        assert_eq!(
            turns(&queue("a", "+a")),
            [None, Some(After(2)), Some(Now), Some(After(2))]
        );
        assert_eq!(
            turns(&queue("deploy", "+deploy")),
            [None, Some(Now), Some(After(1)), Some(After(1))]
        );
    }

    #[test]
    fn a_plans_new_version_never_runs_before_its_old_one() {
        let queue = [
            ("a", "x", Failed),
            ("b", "x", Pending),
            ("b", "x", Pending),
            ("+a", "x", Pending),
        ];
        assert_eq!(
            turns(&queue),
            [None, Some(Now), Some(After(1)), Some(After(1))]
        );
    }

    #[test]
    fn a_rerun_goes_before_what_the_failure_held() {
        let queue = |rerun| [("a", "x", Failed), ("b", "x", Pending), ("a", "x", rerun)];
        assert_eq!(turns(&queue(Pending)), [None, Some(After(2)), Some(Now)]);
        assert_eq!(turns(&queue(Failed)), [None, Some(HeldBy(2)), None]);
        assert_eq!(turns(&queue(Succeeded)), [None, Some(Now), None]);
    }
}
