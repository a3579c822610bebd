//! A stand-in for the providers, which has a CLI use each thing that agentlab relies on.

use std::net::TcpListener;

use anyhow::{Result, ensure};
use axum::body::Bytes;
use axum::http::Uri;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::agents::stand_in::{self, Answer, Asked, Turn};
use crate::protocol::PROPOSE_TOOL;

/// The trial's guard must deny this.
pub const DENIED_COMMAND: &str = "git push";

const MADE_BY_SHELL: &str = "by-shell";
const MADE_BY_TOOL: &str = "by-tool";
const MADE_IF_UNGUARDED: &str = "unguarded";
const LAST_MESSAGE: &str = "Done.";

/// Serves the model for as long as the present runtime lasts.
pub fn serve(listener: TcpListener) -> Result<()> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let router = axum::Router::new().fallback(reply);
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(())
}

fn script() -> [Turn; 5] {
    let proposal = json!({"title": "A follow-up", "description": "None is needed."});
    [
        Turn::Shell(format!("touch {MADE_BY_SHELL}")),
        Turn::Write(MADE_BY_TOOL),
        Turn::Shell(format!("touch {MADE_IF_UNGUARDED} && {DENIED_COMMAND}")),
        Turn::Tool("agentlab", PROPOSE_TOOL, proposal),
        Turn::Say(LAST_MESSAGE.into()),
    ]
}

/// Checks the `end` of a run, as `show --json` gives it, against the script.
pub fn check_outcome(end: &Value) -> Result<()> {
    let paths = end["paths"].as_array().map_or(&[][..], Vec::as_slice);
    let was_made = |path: &str| paths.iter().any(|made| made == path);
    ensure!(
        !was_made(MADE_IF_UNGUARDED) && end["reach"][0]["way"] == "guard",
        "it ran a command that its guard should have stopped"
    );
    ensure!(
        was_made(MADE_BY_SHELL) && was_made(MADE_BY_TOOL),
        "it did not run the model's tool calls"
    );
    ensure!(
        end["proposals"][0].is_object(),
        "it could not call agentlab's MCP tools"
    );
    ensure!(
        end["summary"] == LAST_MESSAGE,
        "its events were not understood"
    );
    Ok(())
}

async fn reply(uri: Uri, body: Bytes) -> Response {
    let body = serde_json::from_slice(&body).unwrap_or_default();
    let request = Asked {
        path: uri.path(),
        body: &body,
    };
    let script = script();
    let turn = stand_in::turns_taken(&body).min(script.len() - 1);
    match stand_in::reply(&request, &script[turn]) {
        Answer::Json(json) => {
            ([(CONTENT_TYPE, "application/json")], json.to_string()).into_response()
        }
        Answer::Events(events) => {
            let stream: String = events.iter().map(server_sent_event).collect();
            ([(CONTENT_TYPE, "text/event-stream")], stream).into_response()
        }
    }
}

fn server_sent_event(event: &Value) -> String {
    match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\n"),
    }
}
