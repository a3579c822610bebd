//! The ways in which a branch can break the policy, and the words for each.

use crate::base::text;
use crate::gate::CannotRun;
use crate::git::Unshown;
use crate::model::names::RepoPath;
use crate::model::records::Rule;
use crate::store::mask::{Leak, Mask};

const MAX_SHOWN_TARGET_LENGTH: usize = 200;

/// Each with the place where it is: a path, a `Runs:` line or a commit.
pub type Violations = Vec<(String, Violation)>;

pub enum Violation {
    Protected,
    /// This protected file links to the path, or imports it.
    LinkedFrom(RepoPath),
    OutsideLane,
    UnreadableName,
    NameClosesIssue,
    Submodule,
    LinkOutOfTree {
        target: String,
    },
    Unshown(Unshown),
    ConflictMarks,
    BrokenPlan(CannotRun),
    SecretInFile(Leak),
    SecretInName(Leak),
    SecretInMessage(Leak),
}

impl Violation {
    pub fn rule(&self) -> Rule {
        match self {
            Self::Protected | Self::LinkedFrom(_) => Rule::Protected,
            Self::OutsideLane => Rule::Lane,
            Self::UnreadableName | Self::NameClosesIssue => Rule::Name,
            Self::Submodule => Rule::Submodule,
            Self::LinkOutOfTree { .. } => Rule::Symlink,
            Self::Unshown(_) => Rule::Unshown,
            Self::ConflictMarks => Rule::Conflict,
            Self::BrokenPlan(_) => Rule::Plan,
            Self::SecretInFile(_) | Self::SecretInName(_) | Self::SecretInMessage(_) => {
                Rule::Secret
            }
        }
    }

    /// The result is redacted.
    pub fn message(&self, agent: &str, mask: &Mask) -> String {
        let message = match self {
            Self::Protected => format!("is protected, and not in {agent}'s `allow`"),
            Self::LinkedFrom(source) => format!(
                "is protected, since {source} links to it or imports it, and not in {agent}'s \
                 `allow`"
            ),
            Self::OutsideLane => format!("is outside {agent}'s lane"),
            Self::UnreadableName => {
                "has invisible, control or non-UTF-8 characters in its name".into()
            }
            Self::NameClosesIssue => {
                "has a name that a forge would take as closing an issue".into()
            }
            Self::Submodule => {
                "points to another repo, whose content cannot be reviewed here".into()
            }
            Self::LinkOutOfTree { target } => {
                // A secret that had been cut short would be harder to recognize.
                let target = text::short(&mask.apply(target), MAX_SHOWN_TARGET_LENGTH);
                format!("links out of the tree, to {target}")
            }
            Self::Unshown(cause) => format!("has no diff that a person could read ({cause})"),
            Self::ConflictMarks => "still has the marks of a merge conflict".into(),
            Self::BrokenPlan(cause) => cause.to_string(),
            Self::SecretInFile(leak) => format!("adds {}", leak.description),
            Self::SecretInName(leak) => format!("has {} in its name", leak.description),
            Self::SecretInMessage(leak) => format!("its message has {}", leak.description),
        };
        mask.apply(&message)
    }
}
