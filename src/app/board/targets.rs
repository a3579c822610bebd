//! What each target has: its deployed commit, how far behind that is, its health and its drift.

use std::sync::Arc;

use anyhow::Result;

use super::lost_approvals::LostDeploy;
use super::{Board, Execution};
use crate::base::text;
use crate::gate::{Approved, Chain};
use crate::git::{Change, Repo};
use crate::model::config::Promote;
use crate::model::config::{OnChange, Target};
use crate::model::names::{Name, Sha};
use crate::model::progress::Stage;
use crate::model::records::{ProbeOutcome, Probed, TargetRecord};
use crate::model::values::keywords;

keywords!(Health { Healthy = "healthy", Unhealthy = "unhealthy", Unknown = "unknown" });
keywords!(Drift { None = "none", Drifted = "drifted", Unknown = "unknown" });

/// What has run on one target, with its settings in the config that is in force.
pub struct TargetHistory<'a> {
    chain: &'a Chain,
    pub name: &'a Name,
    pub settings: Option<&'a Target>,
    /// In the order of approval.
    pub executions: Vec<&'a Execution>,
    lost_deploy: Option<LostDeploy>,
}

pub struct TargetStatus<'a> {
    pub history: TargetHistory<'a>,
    /// The approval whose files it last got with success.
    pub deployed: Option<Sha>,
    /// How many approvals since then have changed what its `on_change` deploys.
    pub behind: usize,
    /// The stage before it has something new, which only a promotion would bring.
    pub awaits_promotion: bool,
    /// `None` if it has no `verify`.
    pub health: Option<Health>,
    /// `None` if it has no `drift`.
    pub drift: Option<Drift>,
    /// What its `verify` and its `drift` found, if that is of the target as it now is.
    pub health_found: Option<&'a Probed>,
    pub drift_found: Option<&'a Probed>,
}

impl<'a> TargetHistory<'a> {
    pub fn of(chain: &'a Chain, all: &'a [Execution], name: &'a Name) -> Self {
        Self {
            chain,
            name,
            settings: chain.current().config.targets.get(name),
            executions: all
                .iter()
                .filter(|one| one.entry.target() == Some(name))
                .collect(),
            lost_deploy: None,
        }
    }

    fn on_change(&self) -> Option<&'a OnChange> {
        self.settings?.on_change.as_ref()
    }

    /// Its deploys, the latest first.
    pub fn deploys(&self) -> impl Iterator<Item = &'a Execution> {
        let latest_first = self.executions.iter().rev().copied();
        latest_first.filter(|one| !one.entry.is_plan())
    }

    /// The latest deploy that succeeded. For a target with no `on_change`, it is the latest plan.
    pub fn last_success(&self) -> Option<&'a Execution> {
        let has_succeeded = |one: &&Execution| one.progress.state == Stage::Succeeded;
        if self.on_change().is_some() {
            return self.deploys().find(has_succeeded);
        }
        self.executions.iter().copied().rfind(has_succeeded)
    }

    /// The commit whose files it last got with success.
    pub fn deployed(&self) -> Option<Sha> {
        let success = self.last_success();
        let ended_at = success.and_then(|execution| execution.progress.ended_at);
        match self.lost_deploy {
            Some(lost) if lost.ended_at > ended_at => Some(lost.files),
            _ => success.map(Execution::files),
        }
    }

    /// The commit whose files it is taken to have. Before any deploy, that is the last approval
    /// in which it had no `on_change`.
    pub fn base(&self) -> Sha {
        self.deployed()
            .unwrap_or_else(|| self.before_any_deploy().commit)
    }

    /// [`Self::base`], and then that of the chain alone if it is another. Only the ledger tells of a
    /// lost deploy, so that must hide nothing from a signer.
    pub fn possible_bases(&self) -> Vec<Sha> {
        let in_chain = match self.last_success() {
            Some(execution) => execution.files(),
            None => self.before_any_deploy().commit,
        };
        let mut bases = vec![self.base(), in_chain];
        bases.dedup();
        bases
    }

    fn before_any_deploy(&self) -> &Arc<Approved> {
        let has_none = |approval: &&Arc<Approved>| {
            let target = approval.config.targets.get(self.name);
            target.is_none_or(|target| target.on_change.is_none())
        };
        let approvals = self.chain.approvals();
        approvals
            .iter()
            .rfind(has_none)
            .unwrap_or(self.chain.first())
    }

    /// How what its `on_change` deploys differs between two commits.
    pub fn changes(&self, repo: &Repo, old: Sha, new: Sha) -> Result<Vec<Change>> {
        if old == new {
            return Ok(Vec::new());
        }
        self.changes_to_tree(repo, old, repo.tree_of(new)?)
    }

    pub fn changes_to_tree(&self, repo: &Repo, old: Sha, tree: Sha) -> Result<Vec<Change>> {
        match self.on_change() {
            Some(on_change) => repo.changes_matching(&on_change.paths, repo.tree_of(old)?, tree),
            None => Ok(Vec::new()),
        }
    }

    /// Whether it is taken to have had what it deploys of this commit before its first deploy.
    pub fn began_with(&self, repo: &Repo, commit: Sha) -> Result<bool> {
        Ok(self
            .changes(repo, self.before_any_deploy().commit, commit)?
            .is_empty())
    }

    /// Whether a deploy of that is waiting or running.
    pub fn will_have(&self, repo: &Repo, commit: Sha) -> Result<bool> {
        for deploy in self.deploys().filter(|one| one.is_open()) {
            if self.changes(repo, deploy.files(), commit)?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn behind(&self, repo: &Repo) -> Result<usize> {
        let base = self.base();
        if self
            .changes(repo, base, self.chain.current().commit)?
            .is_empty()
        {
            return Ok(0);
        }
        // The approvals since a lost deploy cannot be counted.
        let Some(position) = self.chain.position(base) else {
            return Ok(1);
        };
        let since_base = &self.chain.approvals()[position..];
        let mut count = 0;
        for pair in since_base.windows(2) {
            if !self
                .changes(repo, pair[0].commit, pair[1].commit)?
                .is_empty()
            {
                count += 1;
            }
        }
        Ok(count)
    }

    pub fn last_begun(&self) -> Option<&'a Execution> {
        let begun = self.executions.iter().copied();
        let begun = begun.filter(|one| one.progress.started_at.is_some());
        begun.max_by_key(|one| one.progress.started_at)
    }

    /// A value that changes whenever anything starts or ends on the target.
    pub fn state(&self) -> String {
        let Some(execution) = self.last_begun() else {
            return "untouched".into();
        };
        let progress = &execution.progress;
        let started_at = progress.started_at.unwrap_or_default();
        format!("{} {started_at} {}", execution.id(), progress.state)
    }

    /// Whether something is running on it, or is about to.
    pub fn is_busy(&self) -> bool {
        let mut executions = self.executions.iter();
        executions.any(|one| one.is_next || one.progress.state == Stage::Running)
    }

    /// The finding, unless anything has run on the target since.
    pub fn if_current<'b>(&self, found: Option<&'b Probed>) -> Option<&'b Probed> {
        found.filter(|found| found.target_state == self.state())
    }

    pub fn health(&self, record: Option<&TargetRecord>) -> Option<Health> {
        self.settings?.verify.as_ref()?;
        let found = self.if_current(record.and_then(|record| record.health.as_ref()));
        Some(match found.map(|found| found.outcome) {
            Some(ProbeOutcome::Passed) => Health::Healthy,
            Some(ProbeOutcome::Failed) => Health::Unhealthy,
            None if self.last_run_was_verified() => Health::Healthy,
            Some(ProbeOutcome::Broken) | None => Health::Unknown,
        })
    }

    pub fn last_run_was_verified(&self) -> bool {
        self.last_begun().is_some_and(|execution| {
            let target = &execution.approval.config.targets[self.name];
            // Of an undo's executions, only the last is verified.
            let mut all = self.executions.iter();
            let last_undo = all.rfind(|one| {
                one.approval.commit == execution.approval.commit && one.entry.undoes().is_some()
            });
            execution.progress.state == Stage::Succeeded
                && target.verify.is_some()
                && last_undo.is_none_or(|last| last.entry.line == execution.entry.line)
        })
    }
}

impl Board {
    pub fn history_of<'a>(&'a self, target: &'a Name) -> TargetHistory<'a> {
        TargetHistory {
            lost_deploy: self.lost_deploys.get(target).copied(),
            ..TargetHistory::of(self.archive.chain(), &self.executions, target)
        }
    }

    pub fn record_of(&self, target: &str) -> Option<&TargetRecord> {
        self.target_records.get(target).map(|record| &**record)
    }

    fn awaits_promotion(&self, repo: &Repo, history: &TargetHistory<'_>) -> Result<bool> {
        let Some(target) = history
            .settings
            .filter(|target| target.promote == Promote::Manual)
        else {
            return Ok(false);
        };
        if history.deploys().any(Execution::is_open) {
            return Ok(false);
        }
        for stage in target.after.iter() {
            if let Some(deploy) = self.history_of(stage).last_success()
                && !history
                    .changes(repo, history.base(), deploy.files())?
                    .is_empty()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Every target that its reader may see, with each stage before those that come after it.
    pub fn target_statuses(&self, repo: &Repo) -> Result<Vec<TargetStatus<'_>>> {
        let config = self.visible_config();
        let mut names: Vec<&Name> = config.targets.keys().collect();
        names.sort_by_key(|name| config.stages_before(name).len());
        let mut statuses = Vec::new();
        for name in names {
            let history = self.history_of(name);
            let record = self.record_of(name);
            let health = history.health(record);
            let drift_found = history.if_current(record.and_then(|one| one.drift.as_ref()));
            let drift = config.targets[name]
                .drift
                .as_ref()
                .map(|_| drift_of(drift_found));
            statuses.push(TargetStatus {
                deployed: history.deployed(),
                behind: history.behind(repo)?,
                awaits_promotion: self.awaits_promotion(repo, &history)?,
                health_found: health
                    .and(history.if_current(record.and_then(|one| one.health.as_ref()))),
                drift_found: drift.and(drift_found),
                health,
                drift,
                history,
            });
        }
        Ok(statuses)
    }
}

fn drift_of(found: Option<&Probed>) -> Drift {
    match found.map(|found| found.outcome) {
        Some(ProbeOutcome::Passed) => Drift::None,
        Some(ProbeOutcome::Failed) => Drift::Drifted,
        Some(ProbeOutcome::Broken) | None => Drift::Unknown,
    }
}

impl TargetStatus<'_> {
    /// Such as "at 1a2b3c4d5e, 2 approvals behind, healthy, no drift".
    pub fn describe(&self) -> Vec<String> {
        let mut parts = vec![match self.deployed {
            Some(commit) => format!("at {}", commit.short()),
            None => "nothing deployed".into(),
        }];
        if self.behind > 0 {
            parts.push(format!("{} behind", text::count(self.behind, "approval")));
        }
        parts.extend(self.health.map(|health| match health {
            Health::Unknown => "health unknown".into(),
            known => known.to_string(),
        }));
        parts.extend(self.drift.map(|drift| match drift {
            Drift::None => "no drift".into(),
            Drift::Drifted => "drifted".into(),
            Drift::Unknown => "drift unknown".to_owned(),
        }));
        parts
    }

    /// What its `verify` and its `drift` found that is not as it should be, each with its name.
    pub fn troubles(&self) -> Vec<(&'static str, &Probed)> {
        let mut troubles = Vec::new();
        for (command, found) in [("verify", self.health_found), ("drift", self.drift_found)] {
            if let Some(found) = found.filter(|found| found.outcome != ProbeOutcome::Passed) {
                troubles.push((command, found));
            }
        }
        troubles
    }
}
