//! Why a commit is not an approval.

use std::fmt;

use super::rule_files::UnusableFile;
use super::signature::BadSignature;
use super::trailers::{SINCE, TREE};
use crate::model::layout::SIGNERS;
use crate::model::names::Sha;

/// A commit that has an approval's trailers and is not one.
#[derive(Debug, Clone)]
pub struct Rejection {
    pub commit: Sha,
    pub reason: RejectionReason,
}

#[derive(Debug, Clone)]
pub enum RejectionReason {
    /// `Approves-Tree` does not name this, the commit's own tree.
    WrongTree(Sha),
    NoPrevious,
    UnknownPrevious,
    /// Its `Endorses` line names no approval that it descends from.
    UnknownEndorsed,
    /// It has an `Endorses` line, and changes files or was first made at another time.
    NotOnlyAnEndorsement,
    NotAfterPrevious,
    /// It is a copy of this earlier approval.
    Repeated(Sha),
    Unsigned,
    BadSignature(BadSignature),
    UnusableFile(UnusableFile),
    NoUsableKey,
}

impl From<BadSignature> for RejectionReason {
    fn from(cause: BadSignature) -> Self {
        Self::BadSignature(cause)
    }
}

impl From<UnusableFile> for RejectionReason {
    fn from(cause: UnusableFile) -> Self {
        Self::UnusableFile(cause)
    }
}

impl fmt::Display for RejectionReason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WrongTree(tree) => write!(
                out,
                "its {TREE} is not its own tree, {tree}; was it rebased or cherry-picked?"
            ),
            Self::NoPrevious => write!(out, "it has no {SINCE}"),
            Self::UnknownPrevious => write!(out, "its {SINCE} is not the full id of an approval"),
            Self::UnknownEndorsed => write!(out, "it endorses no approval that it descends from"),
            Self::NotOnlyAnEndorsement => write!(
                out,
                "an endorsement is a new, empty commit; was it rebased or amended?"
            ),
            Self::NotAfterPrevious => write!(out, "it does not descend from its {SINCE}"),
            Self::Repeated(approval) => {
                let approval = approval.short();
                write!(
                    out,
                    "it repeats the approval {approval}; was it cherry-picked?"
                )
            }
            Self::Unsigned => write!(out, "it is not signed"),
            Self::BadSignature(cause) => write!(out, "{cause}"),
            Self::UnusableFile(cause) => write!(out, "{cause}"),
            Self::NoUsableKey => write!(out, "{SIGNERS} lists no usable key"),
        }
    }
}
