//! Why trunk awaits an approval.

use std::fmt;

use super::ReasonCode;
use super::Shortfall;
use crate::base::text;
use crate::model::halt::Halt;
use crate::model::names::RepoPath;
use crate::model::names::Sha;

#[derive(Debug, Clone)]
pub enum TrunkReason {
    Halted(Halt),
    UnapprovedChanges {
        trunk: String,
        paths: Vec<RepoPath>,
    },
    /// Trunk is as an approval has it, which changes the config or the signers.
    AwaitsEndorsement {
        approval: Sha,
        shortfall: Shortfall,
    },
}

impl TrunkReason {
    pub fn code(&self) -> ReasonCode {
        match self {
            Self::Halted(halt) => halt.code(),
            Self::UnapprovedChanges { .. } => ReasonCode::UnapprovedChanges,
            Self::AwaitsEndorsement { .. } => ReasonCode::AwaitsEndorsement,
        }
    }

    /// The sentence without the command for which the console has a button.
    pub fn without_commands(&self) -> String {
        match self {
            Self::Halted(halt) => halt.to_string(),
            Self::AwaitsEndorsement {
                approval,
                shortfall,
            } => format!(
                "the approval {} changes the config or the signers, and {shortfall}",
                approval.short()
            ),
            Self::UnapprovedChanges { trunk, paths } => {
                let paths = text::some_of(paths.iter().map(|path| &**path));
                format!("{trunk} has unapproved changes to {paths}")
            }
        }
    }
}

impl fmt::Display for TrunkReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.without_commands())?;
        match self {
            Self::Halted(_) => Ok(()),
            Self::AwaitsEndorsement { approval, .. } => {
                write!(f, ": `agentlab endorse {}`", approval.short())
            }
            Self::UnapprovedChanges { .. } => {
                f.write_str("; `agentlab approve --trunk` shows them")
            }
        }
    }
}

impl Halt {
    pub fn code(&self) -> ReasonCode {
        match self {
            Self::Fork(_) => ReasonCode::ChainForked,
            Self::Rewound(_) => ReasonCode::ApprovalLost,
            Self::Unreadable { .. } => ReasonCode::ApprovalUnreadable,
        }
    }
}
