//! What a pending execution must wait for beside its turn: signatures, its time, other plans,
//! earlier stages and its target's window.

use anyhow::Result;
use jiff::Timestamp;

use super::Execution;
use super::stages::{self, StageVerdict};
use crate::app::control_repo::ControlRepo;
use crate::gate::Chain;
use crate::model::config::{DeployRollback, Target};
use crate::model::names::Name;
use crate::model::plan::Plan;
use crate::model::progress::Stage;
use crate::model::reasons::{ExecutionReason, LocalTime};
use crate::planner::execution::Condition;

/// One pending execution, among all the others.
pub(super) struct Pending<'a> {
    pub control: &'a ControlRepo,
    pub all: &'a [Execution],
    pub position: usize,
    pub plan: &'a Plan,
    pub now: Timestamp,
}

enum Finding {
    Ready,
    Waits(Condition),
    /// It is a deploy that will never run, and a later one has taken its place.
    Replaced,
}

pub fn apply(control: &ControlRepo, executions: &mut [Execution], now: Timestamp) -> Result<()> {
    for position in 0..executions.len() {
        let execution = &executions[position];
        let Ok(plan) = &execution.entry.work else {
            continue;
        };
        if execution.progress.state != Stage::Pending || execution.condition.is_some() {
            continue;
        }
        let pending = Pending {
            control,
            all: executions,
            position,
            plan,
            now,
        };
        let finding = pending.find()?;
        let earlier_deploy = pending
            .deploy_to_roll_back_to()
            .map(|one| one.approval.clone());
        let execution = &mut executions[position];
        execution.rolls_back_to = earlier_deploy;
        match finding {
            Finding::Ready => {}
            Finding::Replaced => execution.skip(ExecutionReason::Replaced),
            Finding::Waits(mut condition) => {
                condition.steps_aside |= execution.entry.repeats();
                execution.condition = Some(condition);
            }
        }
    }
    Ok(())
}

impl Pending<'_> {
    pub fn execution(&self) -> &Execution {
        &self.all[self.position]
    }

    fn find(&self) -> Result<Finding> {
        let chain = &self.control.chain;
        let name = &self.plan.target;
        let has_begun =
            |one: &Execution| !matches!(one.progress.state, Stage::Pending | Stage::Skipped);
        if self.later_deploys().any(has_begun) {
            return Ok(Finding::Replaced);
        }
        if let Some(condition) = self.quorum() {
            let has_quorum = |one: &Execution| chain.shortfall_on(&one.approval, name).is_none();
            if self.later_deploys().any(has_quorum) {
                return Ok(Finding::Replaced);
            }
            return Ok(Finding::Waits(condition));
        }
        if let Some(condition) = self.timing().or_else(|| self.failure_before_slot()) {
            return Ok(Finding::Waits(condition));
        }
        // Stages and windows are those of the config in force, so a stricter one counts at once.
        let Some(target) = chain.current().config.targets.get(name) else {
            return Ok(Finding::Ready);
        };
        match stages::verdict(self)? {
            StageVerdict::Passed => {}
            StageVerdict::NeverHadIt(_) if self.later_deploys().next().is_some() => {
                return Ok(Finding::Replaced);
            }
            StageVerdict::NeverHadIt(condition) | StageVerdict::Waits(condition) => {
                return Ok(Finding::Waits(condition));
            }
        }
        Ok(self.window(target).map_or(Finding::Ready, Finding::Waits))
    }

    /// If this is a deploy, those to the same target that were approved later and are not skipped.
    fn later_deploys(&self) -> impl Iterator<Item = &Execution> {
        let mut later = &self.all[self.position + 1..];
        if self.execution().entry.is_plan() {
            later = &[];
        }
        let is_deploy = |one: &&Execution| one.is_deploy_to(&self.plan.target);
        later
            .iter()
            .filter(is_deploy)
            .filter(|one| one.progress.state != Stage::Skipped)
    }

    fn quorum(&self) -> Option<Condition> {
        let approval = &self.execution().approval;
        let shortfall = self
            .control
            .chain
            .shortfall_on(approval, &self.plan.target)?;
        let approval = approval.commit;
        Some(Condition {
            reason: ExecutionReason::AwaitsEndorsement {
                approval,
                shortfall,
            },
            is_coming: false,
            steps_aside: false,
        })
    }

    fn timing(&self) -> Option<Condition> {
        let timing = &self.plan.timing;
        let aside = |reason, is_coming| {
            Some(Condition {
                reason,
                is_coming,
                steps_aside: true,
            })
        };
        if timing.until.is_some_and(|until| until < self.now) {
            let line = self.execution().entry.line.clone();
            return aside(ExecutionReason::Expired { line }, false);
        }
        if let Some(start) = timing.not_before.filter(|start| *start > self.now) {
            return aside(ExecutionReason::AwaitsTime(self.local(start)), true);
        }
        for line in &timing.after {
            let latest = self.all.iter().rfind(|other| other.entry.line == *line);
            let state = latest.map(|other| other.progress.state);
            if state != Some(Stage::Succeeded) {
                let is_coming = matches!(state, Some(Stage::Pending | Stage::Running));
                return aside(ExecutionReason::AwaitsPlan(line.clone()), is_coming);
            }
        }
        None
    }

    /// A slot has its approval's place in the queue, which may be ahead of a later failure.
    fn failure_before_slot(&self) -> Option<Condition> {
        self.execution().progress.slot?;
        let later = &self.all[self.position + 1..];
        let mut on_target = later
            .iter()
            .filter(|one| one.entry.target() == Some(&self.plan.target));
        let failure = on_target.find(|one| is_open_failure(self.all, one))?;
        Some(Condition {
            reason: ExecutionReason::HeldBy {
                line: failure.entry.line.clone(),
            },
            is_coming: false,
            steps_aside: true,
        })
    }

    fn window(&self, target: &Target) -> Option<Condition> {
        let chain = &self.control.chain;
        let opens_at = target.next_open(self.now, &chain.current().config.timezone)?;
        let execution = self.execution();
        let is_opened =
            || !execution.entry.repeats() && is_opened(chain, execution, &self.plan.target);
        if opens_at <= self.now || is_opened() {
            return None;
        }
        Some(Condition {
            reason: ExecutionReason::AwaitsWindow(self.local(opens_at)),
            is_coming: true,
            steps_aside: false,
        })
    }

    /// The ledger may say that anything succeeded, so that must also have had its quorum.
    fn deploy_to_roll_back_to(&self) -> Option<&Execution> {
        let execution = self.execution();
        let name = &self.plan.target;
        let on_change = execution.approval.config.targets[name].on_change.as_ref()?;
        if execution.entry.is_plan() || on_change.rollback != DeployRollback::Previous {
            return None;
        }
        self.all[..self.position].iter().rfind(|earlier| {
            earlier.is_deploy_to(name)
                && earlier.progress.state == Stage::Succeeded
                && self
                    .control
                    .chain
                    .shortfall_on(&earlier.approval, name)
                    .is_none()
        })
    }

    fn local(&self, time: Timestamp) -> LocalTime {
        LocalTime::new(
            time,
            &self.control.chain.current().config.timezone,
            self.now,
        )
    }
}

/// Whether it has not succeeded, and no later approval has skipped it or runs its line again.
pub(super) fn is_open_failure(all: &[Execution], execution: &Execution) -> bool {
    if !matches!(execution.progress.state, Stage::Failed | Stage::Unknown)
        || execution.is_superseded
    {
        return false;
    }
    let is_live = |other: &&Execution| other.progress.state != Stage::Skipped;
    let latest = all
        .iter()
        .filter(is_live)
        .rfind(|other| other.entry.line == execution.entry.line);
    latest.is_some_and(|latest| latest.approval.commit == execution.approval.commit)
}

/// Whether its approval, or a later one, lets it start outside the window.
fn is_opened(chain: &Chain, execution: &Execution, target: &Name) -> bool {
    let position = chain.position(execution.approval.commit).unwrap_or(0);
    chain.approvals()[position..].iter().any(|approval| {
        approval.targets.opens.contains(target) && chain.shortfall_on(approval, target).is_none()
    })
}
