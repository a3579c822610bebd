//! `agentlab ask` and `agentlab propose`: agentlab's tools, for an agent that has no MCP client.

use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::pipe::{RELAY_ADDRESS, TOKEN_VARIABLE, TOOLS_PATH};

pub const USAGE: &str = "usage: agentlab ask QUESTION | agentlab propose TITLE [DESCRIPTION]";

/// Prints the tool's reply.
pub fn call(tool: &str, arguments: Value) -> Result<()> {
    let token = std::env::var(TOKEN_VARIABLE).context("this works only within a run")?;
    let params = json!({"name": tool, "arguments": arguments});
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).to_string();
    let mut relay = TcpStream::connect(RELAY_ADDRESS).context("the daemon does not answer")?;
    // In HTTP/1.0 a reply is never chunked, and ends with the connection.
    write!(
        relay,
        "POST {TOOLS_PATH} HTTP/1.0\r\nhost: {RELAY_ADDRESS}\r\nauthorization: Bearer {token}\r\n\
         accept: application/json, text/event-stream\r\ncontent-type: application/json\r\n\
         content-length: {}\r\n\r\n{body}",
        body.len()
    )?;
    let mut reply = String::new();
    relay.read_to_string(&mut reply)?;
    let (_, body) = reply.split_once("\r\n\r\n").context("the daemon gave no reply")?;
    let reply: Value = serde_json::from_str(body).unwrap_or_default();
    let said = reply["result"]["content"][0]["text"].as_str();
    ensure!(
        said.is_some() && reply["result"]["isError"] != true,
        "{}",
        said.or(reply["error"]["message"].as_str()).unwrap_or(body)
    );
    Ok(writeln!(std::io::stdout(), "{}", said.unwrap_or_default())?)
}
