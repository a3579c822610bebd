//! Gemini CLI.

use serde_json::{Value, json};

use super::{LONGEST_SUMMARY, RETRIES, Reader, Tools, field, variables, words};
use crate::pipe::message::Launch;
use crate::store::log::Kind;

pub fn configure(launch: &mut Launch, tools: Option<Tools<'_>>) {
    // `--skip-trust` runs without loading the repo's own settings and hooks.
    launch.argv = words("gemini -o stream-json --approval-mode yolo --skip-trust");
    // Otherwise it starts a second copy of itself, which costs a second and 145 MB.
    launch.env.extend(variables([("GEMINI_CLI_NO_RELAUNCH", "true")]));
    let mut settings = json!({
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": false},
        "telemetry": {"enabled": false},
        "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false, "maxAttempts": RETRIES},
        "advanced": {"ignoreLocalEnv": true},
    });
    if let Some(Tools { url, token }) = tools {
        let server = json!({"httpUrl": url, "headers": {"Authorization": format!("Bearer {token}")}});
        settings["mcpServers"] = json!({"agentlab": server});
    }
    launch.files.insert(".gemini/settings.json".into(), settings.to_string());
    // In a plain prompt, one `@word` that names a file makes the CLI rewrite the text around every `@`.
    // What follows a custom command is passed on as it is.
    launch
        .files
        .insert(".gemini/commands/agentlab-briefing.toml".into(), "prompt = 'Your briefing:'\n".into());
    launch.stdin.insert_str(0, "/agentlab-briefing\n\n");
}

pub fn read(reader: &mut Reader, event: &Value) {
    match field(event, "type") {
        "init" => reader.write(Kind::Note, &format!("model {}", field(event, "model"))),
        "message" if event["role"] == "assistant" => {
            reader.draft += field(event, "content");
            if reader.draft.len() > LONGEST_SUMMARY {
                reader.flush();
            }
        }
        "tool_use" => reader.tool(field(event, "tool_name"), &event["parameters"]),
        "tool_result" if event["status"] == "error" => {
            reader.write(Kind::Error, field(&event["error"], "message"))
        }
        "tool_result" => reader.write(Kind::Output, field(event, "output")),
        "error" => reader.error(field(event, "message")),
        "result" => {
            let cause = event["error"]["message"]
                .as_str()
                .or(reader.last_error.as_deref())
                .unwrap_or("no reason given");
            reader.result = Some(if event["status"] == "success" { Ok(()) } else { Err(cause.into()) });
        }
        _ => {}
    }
}
