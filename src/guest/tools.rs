//! The `agentlab` command inside a workspace, which gives tools to an agent that has no MCP client,
//! or one that cannot use HTTP.

use std::io::{self, Write};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::broker_client::{Request, Response};
use crate::protocol::{ASK_TOOL, PLAN_TOOL, PROPOSE_TOOL, TOKEN_VARIABLE, TOOLS_PATH};

const USAGE: &str = "usage: agentlab ask QUESTION | propose TITLE [DESCRIPTION] | plan LIST | notes | \
    tools SERVER | call SERVER TOOL [JSON]";

/// JSON-RPC's code for a server's own failure.
const INTERNAL_ERROR: i32 = -32603;

pub fn run(arguments: &[&str]) -> Result<()> {
    let output = match arguments {
        ["mcp", path] => return relay_stdio(path),
        ["ask", words @ ..] if !words.is_empty() => {
            call_tool(TOOLS_PATH, ASK_TOOL, json!({"question": words.join(" ")}))?
        }
        ["propose", title, words @ ..] => {
            let proposal = json!({"title": title, "description": words.join(" ")});
            call_tool(TOOLS_PATH, PROPOSE_TOOL, proposal)?
        }
        ["plan", list] => call_tool(TOOLS_PATH, PLAN_TOOL, json!({"tasks": list}))?,
        ["tools", server] => {
            let result = call_method(&server_path(server), "tools/list", json!({}))?;
            format!("{:#}", result["tools"])
        }
        ["call", server, tool] => call_tool(&server_path(server), tool, json!({}))?,
        ["call", server, tool, json] => {
            let arguments = serde_json::from_str(json).context("the arguments are not JSON")?;
            call_tool(&server_path(server), tool, arguments)?
        }
        _ => bail!(USAGE),
    };
    writeln!(io::stdout(), "{output}")?;
    Ok(())
}

fn server_path(server: &str) -> String {
    format!("{TOOLS_PATH}/{server}")
}

/// Returns the tool's reply as text.
fn call_tool(path: &str, tool: &str, arguments: Value) -> Result<String> {
    let params = json!({"name": tool, "arguments": arguments});
    let result = call_method(path, "tools/call", params)?;
    let mut parts = Vec::new();
    for part in result["content"].as_array().into_iter().flatten() {
        match part["text"].as_str() {
            Some(text) => parts.push(text.to_owned()),
            None => parts.push(part.to_string()),
        }
    }
    let text = parts.join("\n");
    ensure!(result["isError"] != true, "{text}");
    Ok(text)
}

/// Makes a JSON-RPC call, and returns its result.
fn call_method(path: &str, method: &str, params: Value) -> Result<Value> {
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
    let response = post(path, &body.to_string())?;
    let mut reply: Value = serde_json::from_str(&response.body).unwrap_or_default();
    if !reply["result"].is_object() {
        let message = reply["error"]["message"].as_str();
        bail!("{}", message.unwrap_or(&response.body));
    }
    Ok(reply["result"].take())
}

/// Serves one of the broker's MCP servers on standard input and output.
fn relay_stdio(path: &str) -> Result<()> {
    std::thread::scope(|scope| {
        for line in io::stdin().lines() {
            let line = line?;
            // One slow call must not hold up the others.
            scope.spawn(move || relay_message(path, &line));
        }
        Ok(())
    })
}

fn relay_message(path: &str, line: &str) {
    let message: Value = serde_json::from_str(line).unwrap_or_default();
    let body = match post(path, line) {
        Ok(response) => response.body,
        Err(error) => format!("{error:#}"),
    };
    // Only a request is answered.
    if message["id"].is_null() || message["method"].is_null() {
        return;
    }
    let mut reply: Value = serde_json::from_str(&body).unwrap_or_default();
    if reply["id"] != message["id"] {
        let error = json!({"code": INTERNAL_ERROR, "message": body});
        reply = json!({"jsonrpc": "2.0", "id": message["id"], "error": error});
    }
    // This fails only if the agent has gone.
    let _ = writeln!(io::stdout().lock(), "{reply}");
}

fn post(path: &str, body: &str) -> Result<Response> {
    let token = std::env::var(TOKEN_VARIABLE).context("this works only within a run")?;
    let request = Request {
        method: "POST",
        target: path,
        token: &token,
        body,
        timeout: None,
    };
    request.send()
}
