//! Puts a request in the daemon's inbox, and waits a while for the loop to commit it.

use std::time::Duration;

use anyhow::{Result, anyhow};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout_at};

use crate::app::submit::requests::{Relayed, Request};
use crate::base::text;
use crate::web::context::RequestContext;
use crate::web::response::Json;

const COMMIT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize, JsonSchema)]
pub struct Committed {
    id: String,
    /// `false`: trunk cannot be moved just now. The daemon keeps the request.
    committed: bool,
    /// Why it is not committed yet, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<String>,
}

/// `seen` names the version of the task or the proposal that the caller was shown.
pub fn submit(
    context: &RequestContext,
    request: Request,
    seen: Option<String>,
) -> Result<Json<Committed>> {
    let repo = &context.control.repo;
    let relayed = Relayed {
        request,
        by: context.caller.name().to_owned(),
        reply_to: None,
        seen,
    };
    // What the loop would refuse is refused here first, with the error's own kind and hint.
    relayed.check_seen(repo, &context.board)?;
    let edit = relayed.request.edit(repo, &context.board)?;

    let new_key = format!("console {}", text::random_hex(12)?);
    let database = context.database()?;
    let key = database.receive_unless_waiting(&new_key, &relayed, context.now)?;
    wake_loop_and_wait(context, &key, &edit.id).map(Json)
}

/// `expected_id` is reported if the request is not committed in time.
fn wake_loop_and_wait(context: &RequestContext, key: &str, expected_id: &str) -> Result<Committed> {
    let database = context.database()?;
    let deadline = Instant::now() + COMMIT_TIMEOUT;
    // The loop publishes a board after it has closed or delayed a request.
    let mut boards = context.state.feed.subscribe();
    context.state.state_dir.wake_daemon()?;
    loop {
        if let Some(outcome) = database.outcome(key)? {
            return Ok(Committed {
                id: outcome.map_err(|cause| anyhow!(cause))?,
                committed: true,
                cause: None,
            });
        }
        // A push that has lost a race is made again at once, so a remote is given the whole time.
        let cause = database.delay(key)?;
        let is_blocked_by_checkout = cause.is_some() && context.control.repo.upstream.is_none();
        if is_blocked_by_checkout || Instant::now() >= deadline {
            return Ok(Committed {
                id: expected_id.to_owned(),
                committed: false,
                cause,
            });
        }
        let _ = Handle::current().block_on(async { timeout_at(deadline, boards.changed()).await });
    }
}
