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
use crate::model::plan::{Plan, Timing};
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
        // A plan whose first slot is still to come may lack signatures meanwhile.
        let condition = execution.condition.as_ref();
        if execution.progress.state != Stage::Pending || condition.is_some_and(|one| !one.is_coming)
        {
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
        let own_time = self.execution().condition.clone().or_else(|| self.timing());
        if let Some(condition) = own_time.or_else(|| self.later_failure()) {
            return Ok(Finding::Waits(condition));
        }
        // Stages and windows are those of the config in force, so a stricter one counts at once.
        let Some(target) = chain.current().config.targets.get(name) else {
            return Ok(Finding::Ready);
        };
        if self.is_overtaken(target) {
            return Ok(Finding::Replaced);
        }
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

    /// Where deploys wait for a stage or a window, only the latest runs, since it may mend or undo
    /// this one. A plan between the two may count on this one, which then stays.
    fn is_overtaken(&self, target: &Target) -> bool {
        if self.execution().entry.is_plan() || (target.after.is_empty() && target.window.is_empty())
        {
            return false;
        }
        let chain = &self.control.chain;
        let name = &self.plan.target;
        let next = self.all[self.position + 1..].iter().find(|one| {
            one.entry.target() == Some(name)
                && one.progress.state != Stage::Skipped
                && !one.entry.repeats()
        });
        next.is_some_and(|next| {
            let would_delay_it =
                is_opened(chain, self.execution(), name) && !is_opened(chain, next, name);
            !next.entry.is_plan()
                && chain.shortfall_on(&next.approval, name).is_none()
                && !would_delay_it
        })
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
        Some(Condition::stuck(ExecutionReason::AwaitsEndorsement {
            approval,
            shortfall,
        }))
    }

    fn timing(&self) -> Option<Condition> {
        let timing = &self.plan.timing;
        if timing.until.is_some_and(|until| until < self.now) {
            let line = self.execution().entry.line.clone();
            return Some(Condition::stuck(ExecutionReason::Expired { line }).aside());
        }
        if let Some(start) = timing.not_before.filter(|start| *start > self.now) {
            return Some(
                Condition::passing(ExecutionReason::AwaitsTime(self.local(start))).aside(),
            );
        }
        for line in &timing.after {
            let latest = self.all.iter().rfind(|other| other.entry.line == *line);
            let state = latest.map(|other| other.progress.state);
            let reason = ExecutionReason::AwaitsPlan(line.clone());
            match state {
                Some(Stage::Succeeded) => {}
                Some(Stage::Pending | Stage::Running) => {
                    return Some(Condition::passing(reason).aside());
                }
                _ => return Some(Condition::stuck(reason).aside()),
            }
        }
        None
    }

    /// A plan that has waited for its time keeps its place, which may be ahead of a later failure.
    fn later_failure(&self) -> Option<Condition> {
        if self.plan.timing == Timing::default() {
            return None;
        }
        let later = &self.all[self.position + 1..];
        let mut on_target = later
            .iter()
            .filter(|one| one.entry.target() == Some(&self.plan.target));
        let failure = on_target.find(|one| is_open_failure(self.all, one))?;
        let line = failure.entry.line.clone();
        Some(Condition::stuck(ExecutionReason::HeldBy { line }).aside())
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
        Some(Condition::passing(ExecutionReason::AwaitsWindow(
            self.local(opens_at),
        )))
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
