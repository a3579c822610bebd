//! A task's branch, as everything that shows or approves it must see it.

pub mod left_out;

use anyhow::Result;

use crate::app::board::Board;
use crate::app::board::executions::unsettled_lines;
use crate::app::board::landings::base_of;
use crate::app::control_repo::ControlRepo;
use crate::base::problem::refuse;
use crate::gate::policy::BranchReview;
use crate::model::names::Sha;
use crate::model::records::Finding;
use crate::model::task_status::TaskStatus;
use crate::store::secrets::Secrets;

impl ControlRepo {
    fn first_parent(&self, commit: Sha) -> Option<Sha> {
        self.repo.commit(commit).ok()?.parents.first().copied()
    }

    /// A task's work held against trunk: as trunk is now, or for landed work as it was when the run began.
    ///
    /// Findings are worked out afresh, since whoever can write the ledger can empty its list.
    pub fn contribution(&self, board: &Board, card: &TaskStatus) -> Result<BranchReview> {
        let source = &card.facts;
        let unlanded = source
            .record
            .as_ref()
            .and_then(|record| record.unlanded())
            .zip(source.work.as_ref());
        let landed = source
            .landing
            .as_ref()
            .and_then(|landing| Some((source.runs().get(landing.run.checked_sub(1)?)?, landing)));
        let (run, trunk, head) = match (unlanded, landed) {
            (Some(((run, _), (_, head))), _) => {
                (run, source.stale_base.unwrap_or(board.trunk.head), *head)
            }
            (None, Some((run, landing))) if self.repo.has_commit(landing.head) => {
                (run, base_of(&self.repo, run), landing.head)
            }
            // After a squash this clone may never have had the branch. The commit that landed has the same changes.
            (None, Some((run, landing)))
                if let Some(parent) = self.first_parent(landing.commit) =>
            {
                (run, parent, landing.commit)
            }
            (None, _) => {
                let (id, state) = (&source.id, card.state);
                let reason = card
                    .reason
                    .clone()
                    .unwrap_or_else(|| format!("see `agentlab show {id}`"));
                refuse!(
                    "{id} has no work on a branch; its state is {state}",
                    "{reason}"
                );
            }
        };
        let (config, secrets) = (&board.trunk.approved.config, Secrets::default());
        secrets.refresh(&self.home)?;
        let mut work = BranchReview::new(
            &self.repo,
            (config, &secrets.mask(config)),
            &run.agent,
            &source.id,
            trunk,
            head,
        )?;
        let unsettled = unsettled_lines(&board.executions);
        work.runs =
            self.chain
                .leave_out_reworded(&self.repo, &work.changes, &unsettled, work.runs)?;
        // A conflict that was met in moving the branch may have left no marks in any file.
        if let Some(end) = run.end.as_ref().filter(|end| end.head == Some(head)) {
            let is_new =
                |finding: &&Finding| finding.rule == "conflict" && !work.findings.contains(finding);
            let conflicts: Vec<Finding> = end.findings.iter().filter(is_new).cloned().collect();
            work.findings.extend(conflicts);
        }
        // Only the daemon's machine may know these values, and they stay in the history whatever came after.
        let recorded = run.end.iter().filter(|end| {
            end.head
                .is_some_and(|judged| work.commits.iter().any(|commit| commit.id == judged))
        });
        let recorded: Vec<_> = recorded
            .flat_map(|end| &end.findings)
            .filter(|finding| finding.rule == "secret" && !work.findings.contains(finding))
            .cloned()
            .collect();
        work.findings.extend(recorded);
        Ok(work)
    }
}
