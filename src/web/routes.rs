//! Every route. The router and the OpenAPI document are both made from this table.

use axum::routing::{get, post};

use super::call::RequestContext;
use super::pages::{self, Page};
use super::route::Needs::{Nearness, Nothing as Anyone, Operator, Viewer};
use super::route::{Bytes, Nothing, Outcome, Refused, Route};
use super::{account, alerts, api, approvals, chats, files, health, hooks, openapi, streams};

#[rustfmt::skip]
pub fn all() -> Vec<Route> {
    vec![
        Route::bare("GET /healthz", "200 while the daemon can read its board", get(health)),
        Route::bare("POST /hooks/git", "A forge's webhook, signed with `remote.webhook_secret`", post(hooks::pushed)),
        Route::bare("POST /hooks/alerts/{template}", "Alertmanager's webhook, with `alerts.secret` as its token", post(alerts::receive)),
        Route::new("GET /metrics", Nearness, "For Prometheus. From this machine's loopback it needs no token", metrics),

        Route::new("GET /api/v1/openapi.json", Viewer, "This document", openapi::document),
        Route::new("GET /api/v1/status", Viewer, "As `agentlab status`", api::status),
        Route::new("GET /api/v1/events", Viewer, "A `change` event now, and whenever the board or a chat may have changed", streams::changes),
        Route::new("GET /api/v1/usage", Viewer, "As `agentlab usage`", api::usage),
        Route::new("GET /api/v1/audit", Viewer, "As `agentlab audit`", api::audit),
        Route::new("GET /api/v1/verify", Viewer, "As `agentlab verify`", api::verify),
        Route::new("POST /api/v1/pause", Operator, "As `agentlab pause`", api::pause::<true>),
        Route::new("POST /api/v1/resume", Operator, "As `agentlab resume`", api::pause::<false>),

        Route::new("POST /api/v1/tasks", Operator, "As `agentlab task`", api::add),
        Route::new("GET /api/v1/tasks/{id}", Viewer, "As `agentlab show`", api::show),
        Route::new("GET /api/v1/tasks/{id}/review", Viewer, "As `agentlab review`", api::review),
        Route::new("GET /api/v1/tasks/{id}/brief", Viewer, "As `agentlab brief`", api::brief),
        Route::new("GET /api/v1/tasks/{id}/log", Viewer, "A run's log so far, one JSON object a line", files::log::<streams::OfRun>),
        Route::new("GET /api/v1/tasks/{id}/stream", Viewer, "The end of a run's log, and each further entry until an `end` event", streams::log::<streams::OfRun>),
        Route::new("GET /api/v1/tasks/{id}/output", Viewer, "One file that a run left in its output folder", files::output),
        Route::new("POST /api/v1/tasks/{id}/revise", Operator, "As `agentlab revise`", api::revise),
        Route::new("POST /api/v1/tasks/{id}/answer", Operator, "As `agentlab answer`", api::answer),
        Route::new("POST /api/v1/tasks/{id}/retry", Operator, "As `agentlab retry`", api::retry),
        Route::new("POST /api/v1/tasks/{id}/cancel", Operator, "As `agentlab cancel`", api::cancel),
        Route::new("POST /api/v1/proposals/{id}/accept", Operator, "As `agentlab accept`", api::accept),
        Route::new("POST /api/v1/proposals/{id}/decline", Operator, "As `agentlab decline`", api::decline),
        Route::new("PUT /api/v1/agents/{agent}/intake/{name}", Operator, "Put a new file in an agent's intake folder", files::upload),

        Route::new("GET /api/v1/offer", Viewer, "All that an approval would cover and run", approvals::offer),
        Route::new("POST /api/v1/approvals/challenge", Operator, "The commit of an offer, and what a passkey must sign for it", approvals::challenge),
        Route::new("POST /api/v1/approvals", Operator, "Relay a passkey's signature of that commit", approvals::relay),
        Route::new("GET /api/v1/executions/{id}/log", Viewer, "An execution's log so far, one JSON object a line", files::log::<streams::OfExecution>),
        Route::new("GET /api/v1/executions/{id}/stream", Viewer, "The end of an execution's log, and each further entry", streams::log::<streams::OfExecution>),

        Route::new("GET /api/v1/chats", Viewer, "The sessions, the latest first", chats::list),
        Route::new("GET /api/v1/chats/{session}", Viewer, "A session's history", chats::show),
        Route::new("GET /api/v1/chats/{session}/stream", Viewer, "The output of accepted blocks", streams::log::<streams::OfChat>),
        Route::new("POST /api/v1/chats/{session}/say", Operator, "Say something. The reply is added to the history", chats::say),
        Route::new("POST /api/v1/chats/{session}/accept", Operator, "Run the open proposal in the sandbox", chats::accept),
        Route::new("POST /api/v1/chats/{session}/reject", Operator, "Reject the open proposal", chats::reject),
        Route::new("POST /api/v1/chats/{session}/retry", Operator, "Ask the model again", chats::retry),
        Route::new("POST /api/v1/chats/{session}/stop", Operator, "Stop a turn that was begun here", chats::stop),
        Route::new("POST /api/v1/chats/{session}/task", Operator, "Commit the chat as a task", chats::task),
        Route::new("POST /api/v1/chats/{session}/plan", Operator, "Commit its latest blocks as a plan, unapproved", chats::plan),
        Route::new("POST /api/v1/chats/{session}/delete", Operator, "Remove a session and its sandbox", chats::delete),

        Route::new("POST /session/link", Anyone, "Sign in with a link", account::by_link),
        Route::new("POST /session/password", Anyone, "Sign in with a password", account::by_password),
        Route::new("POST /session/challenge", Anyone, "What a passkey must sign, to sign in", account::challenge),
        Route::new("POST /session/passkey", Anyone, "Sign in with a passkey", account::by_passkey),
        Route::new("POST /session/end", Viewer, "Sign out", account::sign_out),
        Route::new("POST /account/password", Viewer, "Set one's own password", account::set_password),
        Route::new("POST /account/passkeys", Viewer, "Add a passkey to sign in with", account::add_passkey),
        Route::new("POST /account/passkeys/remove", Viewer, "Stop a passkey signing in", account::remove_passkey),

        Route::new("GET /assets/{name}", Anyone, "The console's style, script and icon", pages::asset),
        Route::new("GET /sign-in", Anyone, "The way in", pages::account::sign_in),
        Route::new("GET /account", Viewer, "One's own passkeys and password", pages::account::own),
        Route::new("GET /", Viewer, "The board", pages::board::all),
        Route::new("GET /new", Operator, "The form for a task", pages::board::new_task),
        Route::new("GET /tasks/{id}", Viewer, "A task", pages::task::one),
        Route::new("GET /tasks/{id}/brief", Viewer, "A run's briefing", pages::task::brief),
        Route::new("GET /review", Viewer, "A task's work, or trunk, to be signed for", pages::review::one),
        Route::new("GET /review/moved", Viewer, "Whether a review is out of date", pages::review::moved),
        Route::new("GET /agents", Viewer, "The agents and what they spend", pages::agents::all),
        Route::new("GET /production", Viewer, "Each target's executions", pages::production::all),
        Route::new("GET /production/{id}", Viewer, "An execution", pages::production::one),
        Route::new("GET /audit", Viewer, "The approvals", pages::production::audit),
        Route::new("GET /chat", Viewer, "A chat", pages::chat::one),
    ]
}

pub fn nowhere() -> Route {
    let refuse = |_: &RequestContext, _: Nothing| {
        Err::<Page, _>(Refused::new(
            404,
            "there is nothing at this address",
            "start from the board",
        ))
    };
    Route::new("GET /", Viewer, "", refuse)
}

fn metrics(call: &RequestContext, _: Nothing) -> Outcome<Bytes> {
    let synced_at = call.site.feed.latest().and_then(|latest| latest.synced_at);
    let backlog = call.database()?.backlog()?;
    let spend = call
        .control
        .spend_since(&call.board, jiff::Timestamp::MIN)?;
    Ok(Bytes::of(
        "text/plain; version=0.0.4; charset=utf-8",
        super::metrics::render(&call.board, &spend, synced_at, &backlog, call.now),
    ))
}
