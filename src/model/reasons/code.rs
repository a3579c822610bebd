//! The `reason_code` of the JSON.

use strum::{IntoStaticStr, VariantArray};

use crate::model::values::impl_keyword;

/// Programs depend on these words: one may be added, but never renamed.
/// `docs/reference/reasons.md` says what each means.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum ReasonCode {
    // Tasks that are not waiting.
    Queued,
    PreparingWorkspace,
    CannotStart,
    AtWork,
    WorkedByHand,
    CannotCollect,
    Asked,
    InvalidFile,
    FileDeleted,
    Cancelled,
    Reverted,
    ReadyForReview,
    ReviewConcerns,
    Conflicts,
    NotPushed,
    RunFailed,
    RepeatedLimit,
    ByHandCutShort,
    BranchDeleted,
    BranchNotOnRemote,
    SlotBudgetSpent,
    PlanAwaitsApproval,
    PlanNotRun,
    PlanUnderWay,
    PlanHeld,
    PlanFailed,
    DeliveryUnsigned,
    Delivering,
    DeliveryFailing,
    BaseMoved,
    Delivered,
    DeliveryClosed,

    // Tasks that are waiting.
    HeldByStatus,
    StatusInText,
    UnknownAssignee,
    AfterUnfinished,
    AfterCancelled,
    AfterUnknown,
    AfterCycle,
    NotBefore,
    RetryScheduled,
    NextSlot,
    NoMoreSlots,
    MissingReading,
    MissingSkill,
    UnfetchedPaths,
    BranchInTheWay,
    BranchCheckedOut,
    StaleBase,
    TaskBudgetSpent,
    WastedSpending,
    ReviewQueueFull,
    CancellationPending,
    ProjectUnavailable,
    EnvironmentUnapproved,
    AgentNotAdmitted,

    // Agents, and the tasks that wait for them.
    NoCredentials,
    WorkspaceFailed,
    AllPaused,
    AgentPaused,
    BudgetSpent,
    DailyRunsUsed,
    ProviderLimit,

    // Trunk, and what it halts.
    UnapprovedChanges,
    ChainForked,
    ApprovalLost,
    ApprovalUnreadable,

    // Executions.
    WaitsForEarlier,
    HeldByEarlier,
    AwaitsDelivery,
    AwaitsEndorsement,
    AwaitsStage,
    HeldByStage,
    AwaitsWindow,
    AwaitsTime,
    AwaitsPlan,
    Expired,
    StandingStopped,
    TargetUnavailable,
    PlanRefused,
    ExecutionFailed,
    OutcomeUnknown,
    PredatesJournal,
    BegunInFork,
    SkippedByApproval,
    PlanRemoved,
    SignerRemoved,
    Replaced,
    Recorded,

    // Second opinions, and commits that are not approvals.
    OpinionInProgress,
    OpinionFailed,
    NotAnApproval,
}

impl_keyword!(ReasonCode);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_each_code_once_and_no_other() {
        let page = include_str!("../../../docs/reference/reasons.md");
        let mut listed = Vec::new();
        for line in page.lines() {
            if let Some(row) = line.strip_prefix("| `") {
                let (code, _meaning) = row.split_once('`').unwrap();
                listed.push(code);
            }
        }
        listed.sort_unstable();

        let codes = ReasonCode::VARIANTS.iter();
        let mut expected: Vec<&str> = codes.map(|code| code.word()).collect();
        expected.sort_unstable();
        assert_eq!(listed, expected);
    }
}
