//! Claude Code.

use serde_json::{Value, json};

use super::{RETRIES, Reader, Tools, field, variables, words};
use crate::pipe::RUN_HOME;
use crate::pipe::message::Launch;
use crate::store::log::Kind;

pub fn configure(launch: &mut Launch, tools: Option<Tools<'_>>) {
    // The last two flags stop a repo's own hooks, MCP servers and `env` from applying unasked.
    launch.argv = words(
        "claude -p --output-format stream-json --verbose --permission-mode bypassPermissions \
         --setting-sources user --strict-mcp-config",
    );
    launch.env.extend(variables([
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
        // A background command would keep the process alive after its result.
        ("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1"),
        ("CLAUDE_CODE_MAX_RETRIES", &RETRIES.to_string()),
    ]));
    if let Some(Tools { url, token }) = tools {
        let server =
            json!({"type": "http", "url": url, "headers": {"Authorization": format!("Bearer {token}")}});
        launch.files.insert("mcp.json".into(), json!({"mcpServers": {"agentlab": server}}).to_string());
        launch.argv.push(format!("--mcp-config={RUN_HOME}/mcp.json"));
    }
}

pub fn read(reader: &mut Reader, event: &Value) {
    match (field(event, "type"), field(event, "subtype")) {
        ("system", "init") => reader.write(Kind::Note, &format!("model {}", field(event, "model"))),
        ("system", "api_retry") => reader.error(&format!("retrying after {}", field(event, "error"))),
        ("assistant" | "user", _) => {
            let is_failure = event["error"].is_string();
            for block in event["message"]["content"].as_array().into_iter().flatten() {
                match field(block, "type") {
                    "text" if is_failure => reader.error(field(block, "text")),
                    "text" if event["type"] == "assistant" => reader.say(field(block, "text")),
                    "thinking" => reader.write(Kind::Thought, field(block, "thinking")),
                    "tool_use" => reader.tool(field(block, "name"), &block["input"]),
                    "tool_result" => reader.write(Kind::Output, &content(&block["content"])),
                    _ => {}
                }
            }
        }
        ("result", subtype) => {
            // A failed API call still has the subtype "success".
            let cause = || event["result"].as_str().unwrap_or(subtype).to_owned();
            reader.result = Some(if event["is_error"] == true { Err(cause()) } else { Ok(()) });
        }
        _ => {}
    }
}

/// A tool's result is a string, or a list of blocks.
fn content(value: &Value) -> String {
    let blocks = value.as_array().into_iter().flatten().map(|block| field(block, "text"));
    value.as_str().into_iter().chain(blocks).collect::<Vec<_>>().join("\n")
}
