//! Takes a signed commit to its project: first the push, and on the next visit the pull request.
//!
//! Each step looks before it writes, so it may be repeated after a crash. The push is in the ledger
//! before the client is shown a pull request, so a branch that they then delete is not pushed again.

mod follow;

use std::collections::HashMap;

use anyhow::{Result, bail};
use tracing::info;

use super::forge::ProjectForge;
use super::jobs::DeliveryJob;
use crate::app::projects::deliver::{self, Readiness};
use crate::base::problem::one_line;
use crate::base::{clock, text};
use crate::git::{Mirror, Repo};
use crate::model::config::Project;
use crate::model::names::{Name, Sha};
use crate::model::records::{Delivery, PushOutcome, Pushed};
use crate::store::StateDir;

/// The deliveries of one visit, whose fetch has succeeded.
pub struct Deliverer<'a> {
    pub control: &'a Repo,
    pub state_dir: &'a StateDir,
    pub name: &'a Name,
    pub project: &'a Project,
    pub mirror: &'a mut Mirror,
    /// Why the fetch after a push has failed. `mirror` then lacks that push.
    pub fetch_error: Option<String>,
    /// `None` if the project has no forge.
    pub forge: Option<ProjectForge<'a>>,
    /// For each pushed commit, the last head of the project that was found not to have it.
    pub not_taken_at: &'a mut HashMap<Sha, Sha>,
}

impl Deliverer<'_> {
    /// Takes a delivery one step further. What was done before an error stays in `delivery`.
    pub fn advance(&mut self, job: &DeliveryJob, delivery: &mut Delivery) -> Result<()> {
        if let Some(pushed) = &mut delivery.pushed {
            self.follow(job, pushed)?;
        }
        if !delivery.is_pushed() {
            return self.push(job, delivery);
        }
        if let Some(pushed) = &mut delivery.pushed
            && pushed.outcome == PushOutcome::Open
            && pushed.pull_request.is_none()
            && let Some(forge) = &mut self.forge
        {
            let signed = &job.signed;
            let created =
                forge.call(async |mut pulls| pulls.create(&signed.file, &signed.commit).await)?;
            info!("{} is at {}", job.id, text::line(&created.address.url));
            pushed.pull_request = Some(created.address);
        }
        Ok(())
    }

    fn push(&mut self, job: &DeliveryJob, delivery: &mut Delivery) -> Result<()> {
        if let Some(cause) = &self.fetch_error {
            bail!("{cause}");
        }
        let signed = &job.signed;
        let earlier = delivery.pushed.as_ref();
        let mut readiness = deliver::readiness(self.mirror, signed, earlier)?;
        if readiness == Readiness::Ready {
            let pushed = deliver::push(self.control, self.mirror, &job.id, signed);
            // What was pushed must be recorded even if this fails. The next visit fetches again.
            self.fetch_error = self.fetch_again().err().map(|error| one_line(&error));
            readiness = match pushed {
                Ok(outcome) => Readiness::Has(outcome),
                // The remote may have moved meanwhile, or taken the push and lost the reply.
                Err(error) => match deliver::readiness(self.mirror, signed, earlier)? {
                    Readiness::Ready => return Err(error),
                    other => other,
                },
            };
        }
        let Readiness::Has(outcome) = readiness else {
            delivery.is_outdated = true;
            return Ok(());
        };
        let commit = &signed.commit;
        info!("{}: {} has {}", job.id, self.name, commit.result.short());
        let mut pull_request = None;
        if !commit.is_new_branch && !commit.is_merge() {
            pull_request = earlier.and_then(|earlier| earlier.pull_request.clone());
        }
        delivery.is_outdated = false;
        delivery.pushed = Some(Pushed {
            commit: commit.result,
            work: signed.file.work,
            branch: commit.branch.to_string(),
            outcome,
            at: clock::now(),
            pull_request,
        });
        Ok(())
    }

    fn fetch_again(&mut self) -> Result<()> {
        *self.mirror = Mirror::fetch(self.control, self.name, self.project)?;
        Ok(())
    }
}
