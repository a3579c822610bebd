//! The policy's findings on an agent's branch.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::values::keywords;

/// A breach of the policy by one path of a branch.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    #[schemars(with = "String")]
    pub rule: Rule,
    pub path: String,
    pub message: String,
}

keywords! {
    /// The rules of the policy on agents' branches. Findings are listed in this order.
    Rule {
        Conflict = "conflict",
        Lane = "lane",
        Name = "name",
        Plan = "plan",
        Protected = "protected",
        Secret = "secret",
        Submodule = "submodule",
        Symlink = "symlink",
        Unshown = "unshown",
    }
}
