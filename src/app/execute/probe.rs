//! Runs a target's `verify`, `drift` or `preview` command by itself.
//!
//! The command and its scripts come from an [`Approved`]. These only look, so they have no place in
//! the journal, and one that a crash cuts short may simply run again.

use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::job::{ApprovedJob, files_at, health_check};
use super::{Prepared, Production, outcome};
use crate::app::containers::TreeFiles;
use crate::base::problem::one_line;
use crate::base::{clock, text};
use crate::gate::Approved;
use crate::git::{Merge, Repo};
use crate::model::names::{Name, Sha};
use crate::model::records::{ProbeOutcome, Probed};
use crate::protocol::OTHER_FILES_DIR;
use crate::protocol::message::Block;
use crate::protocol::verdict::{Failure, Verdict};
use crate::runtime::{JobContainer, JobState};
use crate::store::secrets::Secrets;

/// Of a longer output, this many characters are kept from each end.
const KEPT_CHARS: usize = 12_000;
/// The guest stops each try at 1 MiB, and a health check may have many tries.
const MAX_READ_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub struct Probe {
    pub approval: Arc<Approved>,
    pub target: Name,
    pub kind: ProbeKind,
    /// The approval whose files the target has, if it lacks some of `approval`'s.
    pub deployed: Option<Arc<Approved>>,
    /// As [`Probed::target_state`].
    pub target_state: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProbeKind {
    Verify,
    Drift,
    /// Of the branch with this head.
    Preview(Sha),
}

impl ProbeKind {
    pub fn word(self) -> &'static str {
        match self {
            Self::Verify => "verify",
            Self::Drift => "drift",
            Self::Preview(_) => "preview",
        }
    }
}

impl Production {
    /// Whatever goes wrong is in the finding, and is never a pass.
    pub async fn probe(&self, probe: &Probe) -> Probed {
        let mut bytes = Vec::new();
        let (outcome, reason) = match self.try_to_probe(probe, &mut bytes).await {
            Ok(verdict) => judge(probe.kind, verdict),
            Err(error) => (ProbeOutcome::Broken, Some(one_line(&error))),
        };
        let mask = self.secrets.mask(&probe.approval.config);
        Probed {
            outcome,
            reason: reason.map(|reason| mask.apply(&reason)),
            output: without_middle(&text::output(&mask.apply(&String::from_utf8_lossy(&bytes)))),
            since: clock::now(),
            target_state: probe.target_state.clone(),
        }
    }

    async fn try_to_probe(&self, probe: &Probe, output: &mut Vec<u8>) -> Result<Option<Verdict>> {
        let label = format!("{}:{}", probe.kind.word(), probe.target);
        let secrets = self.secrets.clone();
        let wanted = probe.clone();
        let reading = self.read(&probe.approval, &label, move |repo, _, _| {
            wanted.job(repo, &secrets)
        });
        let approved = reading.await?;
        let engine = self
            .engines
            .connect(approved.target.machine().as_ref())
            .await?;
        let container = JobContainer::new(&engine, &label.replace(':', "-"));
        self.own_containers.lock().insert(container.name.clone());
        let Prepared { container, job } = self.create(&engine, container, approved, &label).await?;

        let running = async {
            container.start(&job).await?;
            let keep = |_printed_at, chunk: &[u8]| {
                if output.len() < MAX_READ_BYTES {
                    output.extend_from_slice(chunk);
                }
            };
            container.follow(keep).await?;
            if !matches!(container.state().await?, JobState::Exited(_)) {
                bail!("its container was lost");
            }
            container.verdict().await
        };
        let verdict = running.await;
        // One that is left is replaced by the next of its name.
        let _ = container.remove().await;
        verdict
    }
}

impl Probe {
    fn job(&self, repo: &Repo, secrets: &Secrets) -> Result<ApprovedJob> {
        const GONE: &str = "the config no longer has it";
        let approval = &self.approval;
        let target = approval.config.targets.get(&self.target).context(GONE)?;
        let job_on =
            |sandbox| ApprovedJob::on_target(repo, approval, &self.target, sandbox, secrets);
        let mut approved;
        match self.kind {
            ProbeKind::Verify => {
                approved = job_on(target.clone())?;
                approved.job.health_check =
                    Some(health_check(target.verify.as_ref().context(GONE)?));
            }
            ProbeKind::Drift => {
                let drift = target.drift.as_ref().context(GONE)?;
                approved = job_on(target.clone().with_read_only_mounts())?;
                approved.job.steps.push(Block::shell_line(&drift.run));
                approved.job.timeout = drift.timeout.0;
            }
            ProbeKind::Preview(head) => {
                let preview = target.preview.as_ref().context(GONE)?;
                approved = job_on(preview.sandbox(target))?;
                let Merge::Tree(tree) = repo.merge(approval.commit, head)? else {
                    bail!("the work conflicts with the approved files");
                };
                approved.other_files =
                    Some(TreeFiles::whole(repo.folder(), tree, &approval.sources()));
                let job = &mut approved.job;
                job.env
                    .insert("AGENTLAB_CANDIDATE".into(), OTHER_FILES_DIR.into());
                job.steps.push(Block::shell_line(&preview.run));
                job.timeout = preview.timeout.0;
            }
        }
        if let Some(deployed) = &self.deployed {
            approved.files = files_at(repo, approval, deployed.commit)?;
        }
        approved.job.is_probe = true;
        Ok(approved)
    }
}

fn judge(kind: ProbeKind, verdict: Option<Verdict>) -> (ProbeOutcome, Option<String>) {
    let broken = |reason: String| (ProbeOutcome::Broken, Some(reason));
    match verdict {
        Some(Verdict::Succeeded) => (ProbeOutcome::Passed, None),
        Some(Verdict::Failed { cause, rollback }) => {
            let reason = match cause {
                Failure::Unhealthy => "no try passed before its `timeout`".into(),
                _ => outcome::describe_failure(cause, rollback),
            };
            if kind == ProbeKind::Drift && cause != Failure::ExitCode(1) {
                return broken(reason);
            }
            (ProbeOutcome::Failed, Some(reason))
        }
        Some(Verdict::MissingProgram(_)) => broken("the target's image has no sh".into()),
        Some(Verdict::NotBegun | Verdict::Begun) | None => {
            broken("its container ended part-way".into())
        }
    }
}

fn without_middle(output: &str) -> String {
    let letters: Vec<char> = output.trim_end().chars().collect();
    let Some(left_out) = letters
        .len()
        .checked_sub(2 * KEPT_CHARS)
        .filter(|count| *count > 0)
    else {
        return String::from_iter(letters);
    };
    let start = String::from_iter(&letters[..KEPT_CHARS]);
    let end = String::from_iter(&letters[letters.len() - KEPT_CHARS..]);
    format!("{start}\n== {left_out} characters are left out here\n{end}")
}
