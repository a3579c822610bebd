//! Why nothing at all may start.

use super::names::Sha;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Halt {
    /// The chain of approvals has forked, and these are its tips.
    Fork(Vec<Sha>),
    /// Trunk no longer has this approval, which this machine has seen.
    Rewound(Sha),
    /// The approval in force has a config or signers that this version cannot understand.
    Unreadable { approval: Sha, cause: String },
}

impl std::fmt::Display for Halt {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Fork(tips) => {
                let tips: Vec<String> = tips.iter().map(|tip| tip.short()).collect();
                write!(
                    formatter,
                    "the approvals {} fork the chain; nothing starts until \
                     `agentlab approve --trunk` joins them",
                    tips.join(" and ")
                )
            }
            Self::Unreadable { approval, cause } => {
                write!(
                    formatter,
                    "this agentlab cannot understand the approval {} ({cause}); nothing starts \
                     until you upgrade agentlab, or mend that file and run \
                     `agentlab approve --trunk`",
                    approval.short()
                )
            }
            Self::Rewound(lost) => {
                write!(
                    formatter,
                    "the approval {0} is no longer on trunk; nothing starts until it is restored \
                     (`git merge {0}`, and push if there is a remote) or you run `agentlab trust`",
                    lost.short()
                )
            }
        }
    }
}
