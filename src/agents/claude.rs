//! Claude Code.

use serde_json::{Value, json};

use super::transcript::{Reader, Refused, count, field};
use super::{Manner, RETRIES, Setting, Vendor, variables, words};
use crate::documents::prices::Tokens;
use crate::pipe::message::Launch;
use crate::pipe::{REPO_DIR, RUN_HOME};
use crate::store::log::Kind;

pub const VENDOR: Vendor = Vendor {
    folder: ".claude",
    login_files: &[".credentials.json"],
    hosts: &["api.anthropic.com", "claude.ai", "platform.claude.com"],
};

pub fn configure(launch: &mut Launch, Setting { folder, manner, servers, token, .. }: &Setting<'_>) {
    // The two flags in the middle stop a repo's own hooks, MCP servers and `env` from applying unasked.
    let common = format!(
        "claude --permission-mode bypassPermissions --setting-sources user --strict-mcp-config --mcp-config={RUN_HOME}/mcp.json"
    );
    launch.argv = words(&match manner {
        Manner::Unattended => format!("{common} -p --output-format stream-json --verbose"),
        Manner::ByHand(_) => format!("{common} --append-system-prompt-file {RUN_HOME}/briefing.md"),
        Manner::SignIn => "claude --setting-sources user auth login".into(),
    });
    launch.env.extend(variables([
        ("CLAUDE_CONFIG_DIR", folder),
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
        // A background command would keep the process alive after its result.
        ("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1"),
        ("CLAUDE_CODE_MAX_RETRIES", &RETRIES.to_string()),
    ]));
    let server =
        |url| json!({"type": "http", "url": url, "headers": {"Authorization": format!("Bearer {token}")}});
    let servers: Value = servers.iter().map(|(name, url)| (*name, server(url))).collect();
    launch.files.insert(format!("{RUN_HOME}/mcp.json"), json!({"mcpServers": servers}).to_string().into());
    if let Manner::ByHand(_) = manner {
        // Its settings are new each time, and so would be all of its first-run questions.
        let answers = json!({
            "hasCompletedOnboarding": true,
            "customApiKeyResponses": {"approved": [token[token.len() - 20..]]},
            "projects": {REPO_DIR: {"hasTrustDialogAccepted": true}},
        });
        launch.files.insert(format!("{folder}/.claude.json"), answers.to_string().into());
        launch.files.insert(
            format!("{folder}/settings.json"),
            r#"{"skipDangerousModePermissionPrompt": true}"#.into(),
        );
    }
}

pub fn read(reader: &mut Reader, event: &Value) {
    match (field(event, "type"), field(event, "subtype")) {
        ("system", "init") => reader.write(Kind::Note, &format!("model {}", field(event, "model"))),
        ("system", "api_retry") => reader.error(&format!("retrying after {}", field(event, "error"))),
        ("rate_limit_event", _) => {
            // Its `overageStatus` may say "rejected" on a healthy turn.
            let limit = &event["rate_limit_info"];
            let reset =
                limit["resetsAt"].as_i64().and_then(|second| jiff::Timestamp::from_second(second).ok());
            reader.claims.refusal = (limit["status"] == "rejected" && limit["isUsingOverage"] != true)
                .then_some(Refused::Limit(reset));
        }
        ("assistant" | "user", _) => {
            match field(event, "error") {
                "authentication_failed" => reader.claims.refusal = Some(Refused::SignedOut),
                "rate_limit" => _ = reader.claims.refusal.get_or_insert(Refused::Limit(None)),
                _ => {}
            }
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
            for (model, usage) in event["modelUsage"].as_object().into_iter().flatten() {
                let [input, cached_input, cache_write, output] =
                    ["inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens"]
                        .map(|key| count(usage, key));
                reader.used(model, Tokens { input, cached_input, cache_write, output, ..Tokens::default() });
            }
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
