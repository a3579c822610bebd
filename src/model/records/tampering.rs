//! A change to the ledger that no daemon made.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::text;
use crate::model::names::Sha;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Tampering {
    /// The ledger's commit that the daemon found.
    pub commit: Sha,
    /// The head that the ledger had before, if its history was rewritten and not only added to.
    pub replaced: Option<Sha>,
    /// The address in the commit, unless it is agentlab's own. Nothing proves it.
    pub committer: Option<String>,
    #[schemars(with = "String")]
    pub noticed_at: Timestamp,
}

impl Tampering {
    pub fn describe(&self) -> String {
        let commit = self.commit.short();
        let what = match self.replaced {
            Some(replaced) => {
                let replaced = replaced.short();
                format!("The ledger was rewritten: {commit} took the place of {replaced}")
            }
            None => format!("The ledger has the commit {commit}, which no daemon wrote"),
        };
        match &self.committer {
            Some(committer) => format!("{what} (committed as {})", text::line(committer)),
            None => what,
        }
    }
}
