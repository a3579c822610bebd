//! Codex CLI.

use serde_json::Value;

use super::{RETRIES, Reader, Tools, field, words};
use crate::pipe::message::Launch;
use crate::pipe::{RELAY_ADDRESS, TOKEN_VARIABLE};
use crate::store::log::Kind;

pub fn configure(launch: &mut Launch, tools: Option<Tools<'_>>) {
    // The container is the sandbox; Codex's own cannot start without capabilities.
    launch.argv = words("codex exec --json --dangerously-bypass-approvals-and-sandbox -");
    // A provider of our own speaks plain HTTP, where the built-in one first tries a websocket.
    let mut config = format!(
        r#"model_provider = "agentlab"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
features.plugins = false
features.apps = false
features.unbounded_connection_retries = false

[model_providers.agentlab]
name = "agentlab"
base_url = "http://{RELAY_ADDRESS}/v1"
env_key = "OPENAI_API_KEY"
request_max_retries = 0
stream_max_retries = {RETRIES}
"#
    );
    if let Some(Tools { url, .. }) = tools {
        config += &format!(
            "\n[mcp_servers.agentlab]\nurl = \"{url}\"\nbearer_token_env_var = \"{TOKEN_VARIABLE}\"\nrequired = true\n"
        );
    }
    launch.files.insert(".codex/config.toml".into(), config);
}

pub fn read(reader: &mut Reader, event: &Value) {
    let item = &event["item"];
    match (field(event, "type"), field(item, "type")) {
        ("item.started", "command_execution") => reader.tool("shell", item),
        ("item.started", "mcp_tool_call") => reader.tool(field(item, "tool"), &item["arguments"]),
        ("item.completed", "command_execution") => {
            reader.write(Kind::Output, field(item, "aggregated_output"))
        }
        ("item.completed", "file_change") => {
            for change in item["changes"].as_array().into_iter().flatten() {
                reader.tool(field(change, "kind"), change);
            }
        }
        ("item.completed", "agent_message") => reader.say(field(item, "text")),
        ("item.completed", "reasoning") => reader.write(Kind::Thought, field(item, "text")),
        // Neither of these need be fatal.
        ("item.completed", "error") => reader.error(field(item, "message")),
        ("error", _) => reader.error(field(event, "message")),
        ("turn.completed", _) => reader.result = Some(Ok(())),
        ("turn.failed", _) => reader.result = Some(Err(field(&event["error"], "message").into())),
        _ => {}
    }
}
