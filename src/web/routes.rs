//! Every endpoint. The router and the OpenAPI document are both made from this table.
//!
//! It is laid out by hand, with two lines for each endpoint, where rustfmt would take up to seven.

use anyhow::Result;
use axum::http::Method;

use super::api::logs::{ChatLog, ExecutionLog, RunLog};
use super::api::{approvals, chats, downloads, events, logs, pauses, reports, tasks, uploads};
use super::auth::Access::{Anyone, ClientViewer, Operator, Viewer, ViewerOrLoopback};
use super::auth::{account, sign_in};
use super::context::RequestContext;
use super::endpoint::Endpoint;
use super::input::NoInput;
use super::pages::Page;
use super::{health, hooks, metrics, openapi, pages};
use crate::base::problem::refuse;

const GET: Method = Method::GET;
const POST: Method = Method::POST;
const PUT: Method = Method::PUT;

pub fn all() -> Vec<Endpoint> {
    let groups = [
        monitoring_and_webhooks(),
        board_api(),
        task_api(),
        approval_api(),
        chat_api(),
        session_and_account(),
        console_pages(),
    ];
    groups.into_iter().flatten().collect()
}

/// Answers any path that is not in the table. Only a viewer is told that nothing is there.
pub fn not_found() -> Endpoint {
    fn refuse_all(_: &RequestContext, _: NoInput) -> Result<Page> {
        refuse!(
            NotFound,
            "there is nothing at this address",
            "start from the board"
        )
    }
    Endpoint::new(GET, "/", ClientViewer, refuse_all)
}

#[rustfmt::skip]
fn monitoring_and_webhooks() -> Vec<Endpoint> {
    vec![
        Endpoint::unchecked(GET, "/healthz", health::check)
            .summary("200 while the daemon can read its board"),
        Endpoint::unchecked(GET, "/livez", health::check_alive)
            .summary("200 unless the daemon is stuck. A standby answers it too"),
        Endpoint::unchecked(POST, "/hooks/git", hooks::git::receive)
            .summary("A forge's webhook, signed with `remote.webhook_secret`"),
        Endpoint::unchecked(POST, "/hooks/alerts/{template}", hooks::alerts::receive)
            .summary("Alertmanager's webhook, with `alerts.secret` as its token"),
        Endpoint::unchecked(POST, "/hooks/tickets/{desk}", hooks::tickets::receive)
            .summary("A help desk's webhook, signed with the desk's `secret`"),
        Endpoint::new(GET, "/metrics", ViewerOrLoopback, metrics::scrape)
            .summary("For Prometheus. From this machine's loopback it needs no token"),
    ]
}

#[rustfmt::skip]
fn board_api() -> Vec<Endpoint> {
    vec![
        Endpoint::new(GET, "/api/v1/openapi.json", ClientViewer, openapi::document)
            .summary("This document"),
        Endpoint::new(GET, "/api/v1/status", ClientViewer, reports::status)
            .summary("As `agentlab status`"),
        Endpoint::new(GET, "/api/v1/events", ClientViewer, events::changes)
            .summary("A `change` event now, and whenever the board or a chat may have changed"),
        Endpoint::new(GET, "/api/v1/usage", Viewer, reports::usage)
            .summary("As `agentlab usage`"),
        Endpoint::new(GET, "/api/v1/audit", ClientViewer, reports::audit)
            .summary("As `agentlab audit`"),
        Endpoint::new(GET, "/api/v1/verify", Viewer, reports::verify)
            .summary("As `agentlab verify`"),
        Endpoint::new(POST, "/api/v1/pause", Operator, pauses::pause)
            .summary("As `agentlab pause`"),
        Endpoint::new(POST, "/api/v1/resume", Operator, pauses::resume)
            .summary("As `agentlab resume`"),
    ]
}

#[rustfmt::skip]
fn task_api() -> Vec<Endpoint> {
    vec![
        Endpoint::new(POST, "/api/v1/tasks", Operator, tasks::add)
            .summary("As `agentlab task`"),
        Endpoint::new(GET, "/api/v1/tasks/{id}", ClientViewer, reports::show)
            .summary("As `agentlab show`"),
        Endpoint::new(GET, "/api/v1/tasks/{id}/review", ClientViewer, reports::review)
            .summary("As `agentlab review`"),
        Endpoint::new(GET, "/api/v1/tasks/{id}/brief", Viewer, reports::brief)
            .summary("As `agentlab brief`"),
        Endpoint::new(GET, "/api/v1/tasks/{id}/log", ClientViewer, logs::download::<RunLog>)
            .summary("A run's log so far, one JSON object a line"),
        Endpoint::new(GET, "/api/v1/tasks/{id}/stream", ClientViewer, logs::follow::<RunLog>)
            .summary("The end of a run's log, and each further entry until an `end` event"),
        Endpoint::new(GET, "/api/v1/tasks/{id}/output", ClientViewer, downloads::output)
            .summary("One file that a run left in its output folder"),
        Endpoint::new(POST, "/api/v1/tasks/{id}/revise", Operator, tasks::revise)
            .summary("As `agentlab revise`"),
        Endpoint::new(POST, "/api/v1/tasks/{id}/answer", Operator, tasks::answer)
            .summary("As `agentlab answer`"),
        Endpoint::new(POST, "/api/v1/tasks/{id}/say", Operator, tasks::say)
            .summary("As `agentlab say`"),
        Endpoint::new(POST, "/api/v1/tasks/{id}/open", Operator, super::apps::open)
            .summary("Start the app of the task's branch, as the config's `app` says"),
        Endpoint::new(POST, "/api/v1/tasks/{id}/mend", Operator, tasks::mend)
            .summary("Replace the file of an invalid task"),
        Endpoint::new(POST, "/api/v1/tasks/{id}/retry", Operator, tasks::retry)
            .summary("As `agentlab retry`"),
        Endpoint::new(POST, "/api/v1/tasks/{id}/cancel", Operator, tasks::cancel)
            .summary("As `agentlab cancel`"),
        Endpoint::new(POST, "/api/v1/proposals/{id}/accept", Operator, tasks::accept)
            .summary("As `agentlab accept`"),
        Endpoint::new(POST, "/api/v1/proposals/{id}/decline", Operator, tasks::decline)
            .summary("As `agentlab decline`"),
        Endpoint::new(PUT, "/api/v1/agents/{agent}/intake/{name}", Operator, uploads::upload)
            .summary("Put a new file in an agent's intake folder"),
        Endpoint::new(POST, "/api/v1/agents/{agent}/remove-from-intake", Operator, uploads::remove)
            .summary("Delete a file at the top of an agent's intake folder"),
    ]
}

#[rustfmt::skip]
fn approval_api() -> Vec<Endpoint> {
    vec![
        Endpoint::new(GET, "/api/v1/offer", Viewer, approvals::preview)
            .summary("All that an approval would cover and run"),
        Endpoint::new(POST, "/api/v1/approvals/challenge", Operator, approvals::challenge)
            .summary("The commit of an offer, and what a passkey must sign for it"),
        Endpoint::new(POST, "/api/v1/approvals", Operator, approvals::approve)
            .summary("Relay a passkey's signature of that commit"),
        Endpoint::new(GET, "/api/v1/executions/{id}/log", ClientViewer,
            logs::download::<ExecutionLog>)
            .summary("An execution's log so far, one JSON object a line"),
        Endpoint::new(GET, "/api/v1/executions/{id}/stream", ClientViewer,
            logs::follow::<ExecutionLog>)
            .summary("The end of an execution's log, and each further entry"),
    ]
}

#[rustfmt::skip]
fn chat_api() -> Vec<Endpoint> {
    vec![
        Endpoint::new(GET, "/api/v1/chats", Viewer, chats::list)
            .summary("The sessions, the latest first"),
        Endpoint::new(GET, "/api/v1/chats/{session}", Viewer, chats::show)
            .summary("A session's history"),
        Endpoint::new(GET, "/api/v1/chats/{session}/stream", Viewer, logs::follow::<ChatLog>)
            .summary("The output of accepted blocks, or a reply as it is written"),
        Endpoint::new(GET, "/api/v1/chats/{session}/log", Viewer, logs::download::<ChatLog>)
            .summary("The whole output of accepted blocks, one JSON object a line"),
        Endpoint::new(POST, "/api/v1/chats/{session}/say", Operator, chats::say)
            .summary("Say something. The reply is added to the history"),
        Endpoint::new(POST, "/api/v1/chats/{session}/accept", Operator, chats::accept)
            .summary("Run the open proposal in the sandbox"),
        Endpoint::new(POST, "/api/v1/chats/{session}/reject", Operator, chats::reject)
            .summary("Reject the open proposal"),
        Endpoint::new(POST, "/api/v1/chats/{session}/retry", Operator, chats::retry)
            .summary("Ask the model again"),
        Endpoint::new(POST, "/api/v1/chats/{session}/stop", Operator, chats::stop)
            .summary("Stop a turn that was begun here"),
        Endpoint::new(POST, "/api/v1/chats/{session}/task", Operator, chats::commit_task)
            .summary("Commit the chat as a task"),
        Endpoint::new(POST, "/api/v1/chats/{session}/plan", Operator, chats::commit_plan)
            .summary("Commit its latest blocks as a plan, unapproved"),
        Endpoint::new(POST, "/api/v1/chats/{session}/delete", Operator, chats::delete)
            .summary("Remove a session and its sandbox"),
    ]
}

#[rustfmt::skip]
fn session_and_account() -> Vec<Endpoint> {
    vec![
        Endpoint::new(POST, "/session/link", Anyone, sign_in::with_link)
            .summary("Sign in with a link"),
        Endpoint::new(POST, "/session/password", Anyone, sign_in::with_password)
            .summary("Sign in with a password"),
        Endpoint::new(POST, "/session/challenge", Anyone, sign_in::challenge)
            .summary("What a passkey must sign, to sign in"),
        Endpoint::new(POST, "/session/passkey", Anyone, sign_in::with_passkey)
            .summary("Sign in with a passkey"),
        Endpoint::new(POST, "/session/end", ClientViewer, sign_in::sign_out)
            .summary("Sign out"),
        Endpoint::new(POST, "/account/password", ClientViewer, account::set_password)
            .summary("Set one's own password"),
        Endpoint::new(POST, "/account/passkeys", ClientViewer, account::add_passkey)
            .summary("Add a passkey to sign in with"),
        Endpoint::new(POST, "/account/passkeys/check", ClientViewer, account::check_new_passkey)
            .summary("Whether a passkey may be added now"),
        Endpoint::new(POST, "/account/passkeys/remove", ClientViewer, account::remove_passkey)
            .summary("Stop a passkey signing in"),
    ]
}

#[rustfmt::skip]
fn console_pages() -> Vec<Endpoint> {
    vec![
        Endpoint::new(GET, "/assets/{name}", Anyone, pages::assets::get)
            .summary("The console's style, script and icon"),
        Endpoint::new(GET, "/sign-in", Anyone, pages::sign_in::page)
            .summary("The way in"),
        Endpoint::new(GET, "/account", ClientViewer, pages::account::page)
            .summary("One's own passkeys and password"),
        Endpoint::new(GET, "/", ClientViewer, pages::board::page)
            .summary("The board"),
        Endpoint::new(GET, "/overview", ClientViewer, pages::overview::page)
            .summary("Every client, project and target"),
        Endpoint::new(GET, "/new", Operator, pages::new_task::page)
            .summary("The form for a task"),
        Endpoint::new(GET, "/tasks/{id}", ClientViewer, pages::task::page)
            .summary("A task"),
        Endpoint::new(GET, "/tasks/{id}/brief", Viewer, pages::briefing::page)
            .summary("A run's briefing"),
        Endpoint::new(GET, "/review", ClientViewer, pages::review::page)
            .summary("A task's work, or trunk, to be signed for"),
        Endpoint::new(GET, "/review/moved", Viewer, pages::review::outdated::poll)
            .summary("Whether a review is out of date"),
        Endpoint::new(GET, "/tasks/{id}/changes", Viewer, pages::review::changes::page)
            .summary("What is new in a task's work"),
        Endpoint::new(GET, "/inbox", Operator, pages::inbox::page)
            .summary("The next work that waits, or the signature for all that was taken"),
        Endpoint::new(POST, "/inbox/{id}", Operator, super::api::choices::choose)
            .summary("Take a task's work, send it back or skip it"),
        Endpoint::new(GET, "/diff/lines", ClientViewer, pages::diff::blobs::lines)
            .summary("Some lines of a file in a diff, with their colours"),
        Endpoint::new(GET, "/diff/picture", ClientViewer, pages::diff::blobs::picture)
            .summary("A picture in a diff"),
        Endpoint::new(GET, "/agents", Viewer, pages::agents::page)
            .summary("The agents and what they spend"),
        Endpoint::new(GET, "/production", ClientViewer, pages::production::page)
            .summary("Each target's executions"),
        Endpoint::new(GET, "/production/{id}", ClientViewer, pages::execution::page)
            .summary("An execution"),
        Endpoint::new(GET, "/audit", ClientViewer, pages::audit::page)
            .summary("The approvals"),
        Endpoint::new(GET, "/audit/{id}", Viewer, pages::audit::changes_page)
            .summary("What an approval changed"),
        Endpoint::new(GET, "/chat", Viewer, pages::chat::page)
            .summary("A chat"),
    ]
}
