//! Finds out what a client has done with a commit that was pushed: from git, and from the forge.

use anyhow::Result;

use super::Deliverer;
use crate::base::clock;
use crate::daemon::projects::jobs::DeliveryJob;
use crate::integrations::forge::PullState;
use crate::model::names::Sha;
use crate::model::records::{PushOutcome, Pushed};

impl Deliverer<'_> {
    /// While its pull request is open, each request for changes goes to the inbox.
    pub(super) fn follow(&mut self, job: &DeliveryJob, pushed: &mut Pushed) -> Result<()> {
        if pushed.outcome == PushOutcome::Merged {
            return Ok(());
        }
        // Git can tell that the project has the work, even while the forge is down.
        if self.is_taken(pushed.commit)? {
            set_outcome(pushed, PushOutcome::Merged);
            return Ok(());
        }
        let outcome = match self.read_pull_request(pushed)? {
            Some(PullState::Open) => PushOutcome::Open,
            Some(PullState::Closed) => PushOutcome::Closed,
            Some(PullState::Merged) => self.outcome_of_merge(pushed)?,
            None if self.mirror.tip(&pushed.branch).is_some() => PushOutcome::Open,
            None => PushOutcome::Closed,
        };
        set_outcome(pushed, outcome);

        if outcome == PushOutcome::Open
            && let Some(forge) = &mut self.forge
            && let Some(pull_request) = &pushed.pull_request
            && let Some(task) = &job.task
        {
            let state_dir = self.state_dir;
            let number = pull_request.number;
            forge.call(async |mut pulls| pulls.relay_reviews(state_dir, task, number).await)?;
        }
        Ok(())
    }

    fn is_taken(&mut self, commit: Sha) -> Result<bool> {
        let head = self.mirror.head;
        let since = self.not_taken_at.remove(&commit).unwrap_or(commit);
        let is_taken = since != head && self.mirror.has_taken(commit, since)?;
        if !is_taken {
            self.not_taken_at.insert(commit, head);
        }
        Ok(is_taken)
    }

    /// `None` if it has no pull request. One that the ledger did not have is noted in `pushed`.
    fn read_pull_request(&mut self, pushed: &mut Pushed) -> Result<Option<PullState>> {
        let Some(forge) = &mut self.forge else {
            return Ok(None);
        };
        if let Some(known) = &pushed.pull_request {
            let number = known.number;
            match forge.call(async |mut pulls| pulls.get(number).await)? {
                None => return Ok(Some(PullState::Closed)),
                Some(pull) if pull.is_from(&pushed.branch) => return Ok(Some(pull.state)),
                // The project has moved to a forge where that number is somebody else's.
                Some(_) => pushed.pull_request = None,
            }
        }
        let found = forge.call(async |mut pulls| pulls.find(pushed).await)?;
        let state = found.as_ref().map(|pull| pull.state);
        pushed.pull_request = found.map(|pull| pull.address);
        Ok(state)
    }

    /// For a pull request that the forge calls merged, though the last fetch did not show the work.
    fn outcome_of_merge(&mut self, pushed: &Pushed) -> Result<PushOutcome> {
        let mut commits = Vec::new();
        if let (Some(forge), Some(pull_request)) = (&mut self.forge, &pushed.pull_request) {
            let number = pull_request.number;
            commits = forge.call(async |mut pulls| pulls.commits(number).await)?;
        }
        let mut has_only_earlier_commits = !commits.is_empty();
        for commit in commits {
            has_only_earlier_commits &=
                commit != pushed.commit && self.mirror.contains(pushed.commit, commit)?;
        }
        // It was merged just before this commit was added to its branch.
        if has_only_earlier_commits {
            return Ok(PushOutcome::Closed);
        }
        // A task that comes after this one must start from a head that has the work.
        self.fetch_again()?;
        Ok(PushOutcome::Merged)
    }
}

fn set_outcome(pushed: &mut Pushed, outcome: PushOutcome) {
    if pushed.outcome != outcome {
        pushed.outcome = outcome;
        pushed.at = clock::now();
    }
}
