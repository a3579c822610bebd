//! Claude Code.

use serde_json::{Value, json};

use super::transcript::{Billing, Reader, Refused, count, field};
use super::{Manner, RETRIES, Setting, Vendor, variables, words};
use crate::model::prices::Tokens;
use crate::protocol::login::SHIM_DIR;
use crate::protocol::message::Launch;
use crate::protocol::{REPO_DIR, RUN_HOME};
use crate::store::log::Kind;

pub const VENDOR: Vendor = Vendor {
    folder: ".claude",
    login_files: &[".credentials.json"],
    hosts: &["api.anthropic.com", "claude.ai", "platform.claude.com"],
};

pub fn configure(
    launch: &mut Launch,
    Setting {
        folder,
        has_login,
        has_web,
        manner,
        servers,
        token,
    }: &Setting<'_>,
) {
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
    if !has_web {
        launch.env.extend(variables([
            // It is a tool that the provider runs.
            ("CLAUDE_CODE_DISABLE_ADVISOR_TOOL", "1"),
            ("ENABLE_CLAUDEAI_MCP_SERVERS", "false"),
        ]));
    }
    let mut denied = Vec::new();
    if !has_web {
        denied.push("WebSearch".to_owned());
    }
    if *has_login {
        launch
            .env
            .insert("CLAUDE_CODE_SHELL".into(), format!("{SHIM_DIR}/bash"));
        // It attaches each file that the briefing mentions with an `@`, and does so before the login is sealed.
        denied.push(format!("Read(/{})", VENDOR.credential()));
        denied.push("Read(//proc/**/environ)".into());
        // It reloads its settings, which can name programs that it would start with no shim.
        denied.push(format!("Edit(/{folder}/**)"));
    }
    if *has_login && !has_web {
        // These would take the CLI's own way to the vendor's hosts, where the broker cannot check them.
        denied.extend(["WebFetch", "RemoteTrigger", "Artifact"].map(String::from));
    }
    if !denied.is_empty() && **manner != Manner::SignIn {
        launch
            .argv
            .push(format!("--disallowedTools={}", denied.join(",")));
    }
    let server = |url| json!({"type": "http", "url": url, "headers": {"Authorization": format!("Bearer {token}")}});
    let servers: Value = servers
        .iter()
        .map(|(name, url)| (*name, server(url)))
        .collect();
    launch.files.insert(
        format!("{RUN_HOME}/mcp.json"),
        json!({"mcpServers": servers}).to_string().into(),
    );
    if let Manner::ByHand(_) = manner {
        // Its settings are new each time, and so would be all of its first-run questions.
        let answers = json!({
            "hasCompletedOnboarding": true,
            "customApiKeyResponses": {"approved": [token[token.len() - 20..]]},
            "projects": {REPO_DIR: {"hasTrustDialogAccepted": true}},
        });
        launch
            .files
            .insert(format!("{folder}/.claude.json"), answers.to_string().into());
        launch.files.insert(
            format!("{folder}/settings.json"),
            r#"{"skipDangerousModePermissionPrompt": true}"#.into(),
        );
    }
}

pub fn read(reader: &mut Reader, event: &Value) {
    match (field(event, "type"), field(event, "subtype")) {
        ("system", "init") => reader.write(Kind::Note, &format!("model {}", field(event, "model"))),
        ("system", "api_retry") => {
            reader.error(&format!("retrying after {}", field(event, "error")))
        }
        ("rate_limit_event", _) => {
            // Its `overageStatus` may say "rejected" on a healthy turn.
            let limit = &event["rate_limit_info"];
            let reset = limit["resetsAt"]
                .as_i64()
                .and_then(|second| jiff::Timestamp::from_second(second).ok());
            reader.claims.refusal = (limit["status"] == "rejected"
                && limit["isUsingOverage"] != true)
                .then_some(Refused::Limit(reset));
            let is_charged = limit["isUsingOverage"] == true || limit["overageInUse"] == true;
            if reader.claims.refusal.is_none() {
                reader.claims.is_on_overage = is_charged;
            }
            let billing = if is_charged {
                Billing::Overage
            } else {
                Billing::Included
            };
            if reader.claims.billing == Billing::Unknown {
                reader.claims.billing = billing;
            } else if reader.claims.billing != billing && reader.claims.refusal.is_none() {
                reader.claims.billing = Billing::Mixed;
            }
        }
        ("assistant" | "user", _) => {
            match field(event, "error") {
                "authentication_failed" => reader.claims.refusal = Some(Refused::SignedOut),
                "rate_limit" => _ = reader.claims.refusal.get_or_insert(Refused::Limit(None)),
                _ => {}
            }
            if event["type"] == "assistant" {
                add_reply(reader, &event["message"]);
            } else {
                reader.claims.end_turn();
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
            reader.claims.end_turn();
            if let Some(totals) = event["modelUsage"]
                .as_object()
                .filter(|totals| !totals.is_empty())
            {
                reader.claims.usage.clear();
                for (model, usage) in totals {
                    let cache_write_1h = count(usage, "cacheCreationEphemeral1hInputTokens");
                    let tokens = Tokens {
                        input: count(usage, "inputTokens"),
                        cached_input: count(usage, "cacheReadInputTokens"),
                        cache_write: count(usage, "cacheCreationInputTokens")
                            .saturating_sub(cache_write_1h),
                        cache_write_1h,
                        output: count(usage, "outputTokens"),
                        reasoning: 0,
                    };
                    reader.used(model.trim_end_matches("[1m]"), tokens);
                }
            }
            // A failed API call still has the subtype "success".
            let cause = || event["result"].as_str().unwrap_or(subtype).to_owned();
            reader.result = Some(if event["is_error"] == true {
                Err(cause())
            } else {
                Ok(())
            });
        }
        _ => {}
    }
}

/// Keeps a running total, for a run that is stopped before its result gives the true one.
///
/// Each block of a reply is an event, with the reply's usage as it was before any output.
fn add_reply(reader: &mut Reader, reply: &Value) {
    let model = field(reply, "model");
    let usage = &reply["usage"];
    let mut total = reader.claims.usage.get(model).copied().unwrap_or_default();
    if reader.last_reply != field(reply, "id") {
        reader.last_reply = field(reply, "id").into();
        total.input = total.input.saturating_add(count(usage, "input_tokens"));
        total.cached_input = total
            .cached_input
            .saturating_add(count(usage, "cache_read_input_tokens"));
        total.cache_write = total
            .cache_write
            .saturating_add(count(usage, "cache_creation_input_tokens"));
    }
    // The CLI words its own errors as replies that used nothing.
    if total != Tokens::default() {
        total.output = total
            .output
            .saturating_add(reply["content"].to_string().len() as u64 / 4);
        reader.used(model, total);
    }
}

/// A tool's result is a string, or a list of blocks.
fn content(value: &Value) -> String {
    let blocks = value
        .as_array()
        .into_iter()
        .flatten()
        .map(|block| field(block, "text"));
    value
        .as_str()
        .into_iter()
        .chain(blocks)
        .collect::<Vec<_>>()
        .join("\n")
}
