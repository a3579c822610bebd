//! Which of this repo's branches the remote should have, and lacks.

use std::collections::HashSet;

use anyhow::Result;
use tracing::warn;

use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::git::ledger;
use crate::git::remote::Push;
use crate::model::names::Sha;
use crate::model::task_facts::TaskFacts;
use crate::model::task_status::State;

#[derive(Default)]
pub struct Outgoing {
    /// Heads with findings that the ledger does not show.
    withheld: HashSet<Sha>,
}

impl Outgoing {
    /// The branches come first: the ledger must not tell of work that nobody can fetch yet.
    ///
    /// `must_wait` is asked about each agent's branch, with its task's state.
    pub fn pushes(
        &mut self,
        control: &ControlRepo,
        board: &Board,
        must_wait: impl Fn(&str, State) -> bool,
    ) -> Result<Vec<(String, Push)>> {
        let repo = &control.repo;
        let mut pushes = Vec::new();
        for card in &board.tasks {
            let source = &card.facts;
            let (Some((branch, tip)), Some((_, end))) = (&source.work, source.work_so_far()) else {
                continue;
            };
            // Work with findings may hold a secret, or a workflow that the forge would run. In mid-run the branch
            // may have commits that have not been judged. A stale base may be a commit that was taken back.
            let is_unfit = !end.findings.is_empty()
                || self.withheld.contains(tip)
                || source.open_run().is_some()
                || source.stale_base.is_some();
            if is_unfit || !branch.starts_with("agent/") || must_wait(branch, card.state) {
                continue;
            }
            let push = match repo.remote_branch(branch) {
                // Somebody may have deleted it there, and nobody is waiting to review it.
                None if card.state == State::Cancelled => continue,
                None => Push::To(*tip),
                Some(theirs) if repo.contains(theirs, *tip)? => continue,
                Some(theirs) if repo.contains(*tip, theirs)? => Push::To(*tip),
                // It has commits that have yet to be taken in.
                Some(theirs) if repo.synced_branch(branch) != Some(theirs) => continue,
                Some(theirs) => {
                    repo.keep(branch, theirs)?;
                    if is_earlier_work(source, theirs) {
                        Push::Delete(theirs)
                    } else {
                        Push::Replace {
                            from: theirs,
                            to: *tip,
                        }
                    }
                }
            };
            // Whoever can push to the ledger can empty its list.
            if !control
                .branch_review(board, card)
                .is_ok_and(|work| work.findings.is_empty())
            {
                warn!("{branch} has policy findings, so it is not pushed");
                self.withheld.insert(*tip);
                continue;
            }
            pushes.push((branch.clone(), push));
        }
        if let Some(ours) = repo.local_branch(ledger::BRANCH)
            && Some(ours) != repo.remote_branch(ledger::BRANCH)
        {
            pushes.push((ledger::BRANCH.into(), Push::To(ours)));
        }
        Ok(pushes)
    }
}

/// Whether a commit is work that has landed, or a deleted task's. New work then gets a pull request of its own.
fn is_earlier_work(source: &TaskFacts, commit: Sha) -> bool {
    let former_runs = source.record.iter().flat_map(|record| &record.former_runs);
    let mut heads = former_runs.filter_map(|run| run.end.as_ref()?.head);
    source
        .landing
        .as_ref()
        .is_some_and(|landing| landing.head == commit)
        || heads.any(|head| head == commit)
}

/// Gives a remote that has no ledger this machine's, with the work that it tells of. Returns whether it did.
pub fn seed_remote(control: &mut ControlRepo, now: jiff::Timestamp) -> Result<bool> {
    let board = control.board(now)?;
    let repo = &control.repo;
    if repo.upstream.is_none() || repo.remote_branch(ledger::BRANCH).is_some() {
        return Ok(false);
    }
    control.ledger.restore(repo)?;
    let pushes = Outgoing::default().pushes(control, &board, |_, _| false)?;
    let has_any = !pushes.is_empty();
    for (branch, push) in pushes {
        repo.push(&branch, push)
            .map_err(|error| error.context(format!("{branch} could not be pushed")))?;
    }
    Ok(has_any)
}
