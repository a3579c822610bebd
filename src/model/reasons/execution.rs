//! Why an execution is in its state, and what landed work still waits for.

use std::fmt;

use super::LocalTime;
use super::{DeliveryWait, ReasonCode};
use crate::base::text;
use crate::model::halt::Halt;
use crate::model::names::{Name, Sha};
use crate::model::progress::Stage;
use crate::model::task_status::State;

/// A `line` in any of these is a `Runs:` line.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ExecutionReason {
    /// Another execution goes first on its target.
    WaitsFor {
        line: String,
    },
    /// Another execution has failed or is refused on its target.
    HeldBy {
        line: String,
    },
    /// It deploys a commit that this project has not been given yet.
    AwaitsDelivery(Name),
    /// More people must sign its approval.
    AwaitsEndorsement {
        approval: Sha,
        shortfall: Shortfall,
    },
    /// An earlier stage has yet to run what comes before it.
    AwaitsStage(Name),
    HeldByStage {
        stage: Name,
        trouble: StageTrouble,
        line: String,
    },
    AwaitsWindow(LocalTime),
    /// Its `not_before`, or its next slot.
    AwaitsTime(LocalTime),
    /// Its `after` names this plan, which has not succeeded.
    AwaitsPlan(String),
    /// Its `until` has passed.
    Expired {
        line: String,
    },
    /// A plan that repeats needs a new signature.
    StandingStopped {
        line: String,
        cause: &'static str,
    },
    Halted(Halt),
    /// The text is the daemon's account of what is wrong with the target.
    TargetUnavailable(String),
    /// It was fit to sign, but this version will not run it.
    Refused {
        line: String,
        cause: String,
    },
    /// It failed, or nobody knows whether it ran.
    Unsuccessful {
        line: String,
        stage: Stage,
        cause: Option<String>,
        /// No later approval has rerun or skipped it.
        holds_target: bool,
    },
    PredatesJournal,
    BegunInFork,
    Dropped {
        by: Sha,
        cause: DropCause,
    },
    /// It was refused, and a later approval runs its line again.
    Replaced,
    /// Whatever else the journal or the ledger says of it.
    Recorded(String),
}

/// How far an approval is from one target's quorum.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shortfall {
    pub target: Name,
    /// How many more people must sign.
    pub missing: usize,
    /// The approvers who have not.
    pub people: Vec<String>,
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let signatures = text::count(self.missing, "more signature");
        let people = text::line(&self.people.join(", "));
        write!(
            f,
            "{}'s quorum needs {signatures}, from {people}",
            self.target
        )
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StageTrouble {
    Failed,
    Unhealthy,
    /// Its deploy of these files was skipped, or has failed and been replaced.
    NeverHadIt,
}

/// How a later approval drops an execution that is waiting or has failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DropCause {
    Skipped,
    PlanRemoved,
    SignerRemoved,
}

impl ExecutionReason {
    pub fn code(&self) -> ReasonCode {
        match self {
            Self::WaitsFor { .. } => ReasonCode::WaitsForEarlier,
            Self::HeldBy { .. } => ReasonCode::HeldByEarlier,
            Self::AwaitsDelivery(_) => ReasonCode::AwaitsDelivery,
            Self::AwaitsEndorsement { .. } => ReasonCode::AwaitsEndorsement,
            Self::AwaitsStage(_) => ReasonCode::AwaitsStage,
            Self::HeldByStage { .. } => ReasonCode::HeldByStage,
            Self::AwaitsWindow(_) => ReasonCode::AwaitsWindow,
            Self::AwaitsTime(_) => ReasonCode::AwaitsTime,
            Self::AwaitsPlan(_) => ReasonCode::AwaitsPlan,
            Self::Expired { .. } => ReasonCode::Expired,
            Self::StandingStopped { .. } => ReasonCode::StandingStopped,
            Self::Halted(halt) => halt.code(),
            Self::TargetUnavailable(_) => ReasonCode::TargetUnavailable,
            Self::Refused { .. } => ReasonCode::PlanRefused,
            Self::Unsuccessful {
                stage: Stage::Unknown,
                ..
            } => ReasonCode::OutcomeUnknown,
            Self::Unsuccessful { .. } => ReasonCode::ExecutionFailed,
            Self::PredatesJournal => ReasonCode::PredatesJournal,
            Self::BegunInFork => ReasonCode::BegunInFork,
            Self::Dropped { cause, .. } => match cause {
                DropCause::Skipped => ReasonCode::SkippedByApproval,
                DropCause::PlanRemoved => ReasonCode::PlanRemoved,
                DropCause::SignerRemoved => ReasonCode::SignerRemoved,
            },
            Self::Replaced => ReasonCode::Replaced,
            Self::Recorded(_) => ReasonCode::Recorded,
        }
    }

    /// The sentence without the commands for which the console has buttons.
    pub fn without_commands(&self) -> String {
        match self {
            Self::WaitsFor { line } => format!("waits for {line}"),
            Self::HeldBy { line } => format!("held until an approval reruns or skips {line}"),
            Self::AwaitsDelivery(project) => {
                format!("waits until the commit that it deploys is pushed to {project}")
            }
            Self::AwaitsEndorsement { shortfall, .. } => shortfall.to_string(),
            Self::AwaitsStage(stage) => format!("waits until it has succeeded on {stage}"),
            Self::HeldByStage { stage, trouble, .. } => match trouble {
                StageTrouble::Failed => format!("held by a failure on {stage}"),
                StageTrouble::Unhealthy => format!("held until the `verify` of {stage} passes"),
                StageTrouble::NeverHadIt => {
                    format!("held, since these files have never succeeded on {stage}")
                }
            },
            Self::AwaitsWindow(time) => format!("waits for its target's window, at {time}"),
            Self::AwaitsTime(time) => format!("waits until {time}"),
            Self::AwaitsPlan(line) => format!("waits until {line} has succeeded"),
            Self::Expired { .. } => "its `until` passed before it could start".into(),
            Self::StandingStopped { cause, .. } => format!("it has stopped repeating: {cause}"),
            Self::Halted(halt) => halt.to_string(),
            Self::TargetUnavailable(text) | Self::Recorded(text) => text.clone(),
            Self::Refused { line, cause } => format!(
                "it is held: {cause}; once that is mended, \
                 `agentlab approve --trunk --rerun {line}`, or else `--skip {line}`"
            ),
            Self::Unsuccessful { cause, .. } => {
                cause.as_deref().unwrap_or("no cause is recorded").into()
            }
            Self::PredatesJournal => {
                "it was approved before the daemon's machine was trusted or restored".into()
            }
            Self::BegunInFork => {
                "it had begun on one side of the fork, which its approver could not see".into()
            }
            Self::Dropped { by, cause } => {
                let verb = match cause {
                    DropCause::Skipped => "skips",
                    DropCause::PlanRemoved => "removes",
                    DropCause::SignerRemoved => "does not list the key that signed",
                };
                format!("the approval {} {verb} it", by.short())
            }
            Self::Replaced => "a later approval replaces it".into(),
        }
    }

    /// What to type next, with the punctuation that joins it to the rest.
    fn command_clause(&self) -> String {
        match self {
            Self::Unsuccessful {
                line,
                holds_target: true,
                ..
            } => {
                format!(
                    "; read `agentlab logs {line}`, then {}",
                    rerun_or_skip(line)
                )
            }
            Self::AwaitsWindow(_) => "; `agentlab approve --trunk --now` starts it sooner".into(),
            Self::AwaitsEndorsement { approval, .. } => {
                format!(": `agentlab endorse {}`", approval.short())
            }
            Self::HeldByStage {
                stage,
                trouble: StageTrouble::NeverHadIt,
                line,
            } => format!(
                "; to run both from trunk's files: `agentlab approve --trunk --rerun {stage} \
                 --skip {line} --rerun {line}`"
            ),
            Self::Expired { line } | Self::StandingStopped { line, .. } => {
                format!("; {}", rerun_or_skip(line))
            }
            _ => String::new(),
        }
    }
}

impl fmt::Display for ExecutionReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.without_commands())?;
        f.write_str(&self.command_clause())
    }
}

/// What work that has landed still waits for before its task is done.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Awaiting {
    /// No approval covers the work yet.
    Approval {
        lines: Vec<String>,
    },
    /// An approval covers the work, and has no `Runs:` for this line.
    RunsLine {
        line: String,
    },
    /// The line was approved before the daemon's journal began, and nothing records that it ran.
    PredatesJournal {
        line: String,
    },
    Execution {
        line: String,
        stage: Stage,
        reason: Option<Box<ExecutionReason>>,
        /// It is pending, and will start without anybody's help.
        is_coming: bool,
    },
    Delivery(DeliveryWait),
}

impl Awaiting {
    pub fn state(&self) -> State {
        match self {
            Self::Delivery(wait) => wait.state(),
            _ => State::Merged,
        }
    }

    pub fn code(&self) -> ReasonCode {
        match self {
            Self::Delivery(wait) => wait.code(),
            Self::Approval { .. } => ReasonCode::PlanAwaitsApproval,
            Self::RunsLine { .. } | Self::PredatesJournal { .. } => ReasonCode::PlanNotRun,
            Self::Execution { .. } if self.is_under_way() => ReasonCode::PlanUnderWay,
            Self::Execution {
                stage: Stage::Pending,
                ..
            } => ReasonCode::PlanHeld,
            Self::Execution { .. } => ReasonCode::PlanFailed,
        }
    }

    /// Whether it is running or will start by itself. Anything else needs a person.
    pub fn is_under_way(&self) -> bool {
        match self {
            Self::Execution {
                stage, is_coming, ..
            } => *stage == Stage::Running || *is_coming,
            Self::Delivery(wait) => wait.is_under_way(),
            Self::Approval { .. } | Self::RunsLine { .. } | Self::PredatesJournal { .. } => false,
        }
    }

    pub(super) fn without_commands(&self) -> String {
        match self {
            Self::Delivery(wait) => wait.without_commands(),
            Self::Approval { lines } => format!(
                "{} runs only once you sign for it: `agentlab approve --trunk`",
                lines.join(", ")
            ),
            Self::RunsLine { line } => {
                format!(
                    "approved, but no approval runs {line}: {}",
                    rerun_or_skip(line)
                )
            }
            Self::PredatesJournal { line } => format!(
                "{line} was approved before the daemon's machine was trusted or restored, and \
                 nothing records that it ran: {}",
                rerun_or_skip(line)
            ),
            Self::Execution {
                line,
                stage,
                reason,
                ..
            } => {
                let progress = match stage {
                    Stage::Failed => format!("{line} failed"),
                    _ => format!("{line} is {stage}"),
                };
                match reason {
                    Some(reason) => format!("{progress}: {}", reason.without_commands()),
                    None => progress,
                }
            }
        }
    }

    pub(super) fn command_clause(&self) -> String {
        match self {
            Self::Execution {
                reason: Some(reason),
                ..
            } => reason.command_clause(),
            Self::Delivery(wait) => wait.command_clause(),
            _ => String::new(),
        }
    }
}

impl fmt::Display for Awaiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.without_commands())?;
        f.write_str(&self.command_clause())
    }
}

fn rerun_or_skip(line: &str) -> String {
    format!("`agentlab approve --trunk` with `--rerun {line}` or `--skip {line}`")
}
