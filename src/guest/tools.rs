//! Requests to the broker from inside a workspace: the guard hook, and tools for an agent with no MCP client.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::protocol::{GUARD_PATH, RELAY_ADDRESS, TOKEN_VARIABLE, TOOLS_PATH};

pub const USAGE: &str = "usage: agentlab ask QUESTION | propose TITLE [DESCRIPTION] | tools SERVER | call SERVER TOOL [JSON]";
/// Well within the CLIs' own timeout for a hook, after which two of them would allow the call.
const TIMEOUT: Duration = Duration::from_secs(10);
/// What all three CLIs take as a denial.
const EXIT_DENIED: u8 = 2;

/// Asks the host whether the tool call on stdin may be made. Whatever goes wrong, it may not.
pub fn guard() -> ExitCode {
    let ask = || {
        let call = std::io::read_to_string(std::io::stdin())?;
        crate::login::ask_to_seal()?;
        request(&format!("POST {GUARD_PATH}"), "", &call, Some(TIMEOUT))
    };
    let reason = match ask() {
        Ok((200, _)) => return ExitCode::SUCCESS,
        Ok((_, reason)) => reason,
        Err(error) => {
            format!("agentlab: the guard could not be asked ({error:#}), so this call is denied")
        }
    };
    let _ = writeln!(std::io::stderr(), "{reason}");
    ExitCode::from(EXIT_DENIED)
}

/// Prints the tool's reply. With no `server` it is one of agentlab's own.
pub fn call(server: Option<&str>, tool: &str, arguments: Value) -> Result<()> {
    let result = rpc(
        server,
        "tools/call",
        json!({"name": tool, "arguments": arguments}),
    )?;
    let parts = result["content"].as_array().into_iter().flatten();
    let said: Vec<String> = parts
        .map(|part| {
            part["text"]
                .as_str()
                .map_or_else(|| part.to_string(), String::from)
        })
        .collect();
    ensure!(result["isError"] != true, "{}", said.join("\n"));
    Ok(writeln!(std::io::stdout(), "{}", said.join("\n"))?)
}

pub fn list(server: &str) -> Result<()> {
    Ok(writeln!(
        std::io::stdout(),
        "{:#}",
        rpc(Some(server), "tools/list", json!({}))?["tools"]
    )?)
}

fn rpc(server: Option<&str>, method: &str, params: Value) -> Result<Value> {
    let token = std::env::var(TOKEN_VARIABLE).context("this works only within a run")?;
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string();
    let path = server.map_or(TOOLS_PATH.into(), |server| format!("{TOOLS_PATH}/{server}"));
    let (_, body) = request(&format!("POST {path}"), &token, &body, None)?;
    let mut reply: Value = serde_json::from_str(&body).unwrap_or_default();
    ensure!(
        reply["result"].is_object(),
        "{}",
        reply["error"]["message"].as_str().unwrap_or(&body)
    );
    Ok(reply["result"].take())
}

/// The status and the body. In HTTP/1.0 a reply is never chunked, and ends with the connection.
pub fn request(
    line: &str,
    token: &str,
    body: &str,
    patience: Option<Duration>,
) -> Result<(u16, String)> {
    let mut relay = TcpStream::connect(RELAY_ADDRESS).context("the daemon does not answer")?;
    relay
        .set_read_timeout(patience)
        .and(relay.set_write_timeout(patience))?;
    let message = format!(
        "{line} HTTP/1.0\r\nhost: {RELAY_ADDRESS}\r\nauthorization: Bearer {token}\r\n\
         accept: application/json, text/event-stream\r\ncontent-type: application/json\r\n\
         content-length: {}\r\n\r\n{body}",
        body.len()
    );
    relay.write_all(message.as_bytes())?;
    let mut reply = String::new();
    relay
        .read_to_string(&mut reply)
        .context("it got no answer; is a run in progress?")?;
    let read = || {
        Some((
            reply.split(' ').nth(1)?.parse().ok()?,
            reply.split_once("\r\n\r\n")?.1.into(),
        ))
    };
    read().context("the daemon gave no reply")
}
