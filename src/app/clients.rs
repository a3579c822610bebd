//! Checks the name of a client that a person gives.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::base::problem::refuse;
use crate::base::text;
use crate::gate::Chain;
use crate::model::names::Name;

/// Fails unless some approved config has had the client. One that has left may still be owed a
/// report.
pub fn require_known_client(chain: &Chain, client: &Name) -> Result<()> {
    let mut known = BTreeSet::new();
    for approval in chain.approvals().iter().rev() {
        known.extend(approval.config.client_names());
        if known.contains(client) {
            return Ok(());
        }
    }
    let names: Vec<&str> = known.into_iter().map(|name| &**name).collect();
    let hint = match text::nearest(client, names.iter().copied()) {
        Some(nearest) => format!("did you mean {nearest}?"),
        None if names.is_empty() => "give a project a `client`, and approve that".into(),
        None => format!("name one of {}", text::some_of(names)),
    };
    refuse!(
        NotFound,
        "no approved config has a client `{client}`",
        "{hint}"
    )
}
