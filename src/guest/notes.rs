//! Fetches what the operator has said to a run since it began.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::broker_client::Request;
use crate::protocol::NOTES_PATH;

const TIMEOUT: Duration = Duration::from_secs(10);

pub fn print() -> Result<()> {
    Ok(write!(io::stdout(), "{}", take()?)?)
}

/// A vendor's CLI runs this after each tool call, and gives its model what this prints.
pub fn hook() -> Result<()> {
    let event: Value = serde_json::from_reader(io::stdin().lock())?;
    // A subagent would take the notes out of the main conversation's reach.
    if event["agent_id"].is_string() {
        return Ok(());
    }
    let notes = take()?;
    if !notes.is_empty() {
        let output = json!({"hookEventName": event["hook_event_name"], "additionalContext": notes});
        writeln!(io::stdout(), "{}", json!({"hookSpecificOutput": output}))?;
    }
    Ok(())
}

/// Each note is given once.
fn take() -> Result<String> {
    let request = Request {
        method: "POST",
        target: NOTES_PATH,
        timeout: Some(TIMEOUT),
        ..Request::default()
    };
    let response = request.send()?;
    ensure!(response.status == 200, "this works only within a run");
    Ok(response.body)
}
