//! The trailers of an approval's commit message.

use anyhow::{Result, ensure};

use crate::git::Commit;

pub const SINCE: &str = "Approves-Since";
pub const TREE: &str = "Approves-Tree";
pub const RUNS: &str = "Runs";
pub const SKIPS: &str = "Skips";
pub const LANDS: &str = "Lands";
pub const BUILDS: &str = "Builds";
pub const DEPLOYS: &str = "Deploys";
pub const PROMOTES: &str = "Promotes";
pub const PREVIEWS: &str = "Previews";
pub const REPEATS: &str = "Repeats";
pub const OPENS: &str = "Opens";
/// It marks a commit that is no approval, and adds its signer to one.
pub const ENDORSES: &str = "Endorses";
/// In a root, it names the last approval of an earlier chain, which then counts as history.
pub const CONTINUES: &str = "Continues";

/// Whether a commit is meant as an approval or an endorsement, so that its rejection is reported.
pub fn claims_approval(commit: &Commit) -> bool {
    let has_trailer = |key: &&str| !commit.trailers(key).is_empty();
    [SINCE, TREE, RUNS, LANDS, ENDORSES].iter().any(has_trailer)
}

/// Refuses a message that imitates an approval. A person may rebase or squash an agent's commit,
/// and so sign it, without ever reading its message.
pub fn vet_agent_message(message: &str) -> Result<()> {
    // Git allows spaces before a trailer's colon.
    let message = message.to_lowercase().replace([' ', '\t'], "");
    for key in [SINCE, TREE, &format!("{ENDORSES}:")] {
        ensure!(
            !message.contains(&key.to_lowercase()),
            "a commit message imitates an approval"
        );
    }
    Ok(())
}
