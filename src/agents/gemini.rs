//! Gemini CLI.

use serde_json::{Value, json};

use super::transcript::{MAX_SUMMARY, Reader, Refused, count, field};
use super::{Manner, RETRIES, Setting, Vendor, variables, words};
use crate::base::clock;
use crate::model::prices::Tokens;
use crate::protocol::message::Launch;
use crate::store::log::Kind;

pub const VENDOR: Vendor = Vendor {
    folder: ".gemini",
    login_files: &["oauth_creds.json", "google_accounts.json"],
    hosts: &[
        "oauth2.googleapis.com",
        "www.googleapis.com",
        "cloudcode-pa.googleapis.com",
    ],
};
pub const EXIT_SIGNED_OUT: i32 = 41;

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
    // `--skip-trust` runs without loading the repo's own settings and hooks.
    launch.argv = words(match manner {
        Manner::Unattended => "gemini -o stream-json --approval-mode yolo --skip-trust",
        Manner::ByHand(_) => "gemini --approval-mode yolo --skip-trust",
        Manner::SignIn => "gemini --skip-trust",
    });
    launch.env.extend(variables([
        ("GEMINI_CLI_HOME", folder.trim_end_matches("/.gemini")),
        // Otherwise it starts a second copy of itself, which costs a second and 145 MB.
        ("GEMINI_CLI_NO_RELAUNCH", "true"),
        ("NO_BROWSER", "true"),
    ]));
    let server =
        |url| json!({"httpUrl": url, "headers": {"Authorization": format!("Bearer {token}")}});
    // Both of these ask the provider to do the work.
    let excluded: &[&str] = if *has_web {
        &[]
    } else {
        &["google_web_search", "web_fetch"]
    };
    let settings = json!({
        "tools": {"exclude": excluded},
        "security": {"auth": {"selectedType": if *has_login { "oauth-personal" } else { "gemini-api-key" }}},
        "privacy": {"usageStatisticsEnabled": false},
        "telemetry": {"enabled": false},
        "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false, "maxAttempts": RETRIES},
        "advanced": {"ignoreLocalEnv": true},
        "mcpServers": servers.iter().map(|(name, url)| (*name, server(url))).collect::<Value>(),
    });
    launch.files.insert(
        format!("{folder}/settings.json"),
        settings.to_string().into(),
    );
    if let Manner::ByHand(_) = manner {
        launch
            .files
            .insert(format!("{folder}/GEMINI.md"), launch.stdin.as_str().into());
    }
    // In a plain prompt, one `@word` that names a file makes the CLI rewrite the text around every `@`.
    // What follows a custom command is passed on as it is.
    launch.files.insert(
        format!("{folder}/commands/agentlab-briefing.toml"),
        "prompt = 'Your briefing:'\n".into(),
    );
    launch.stdin.insert_str(0, "/agentlab-briefing\n\n");
}

pub fn read(reader: &mut Reader, event: &Value) {
    match field(event, "type") {
        "init" => reader.write(Kind::Note, &format!("model {}", field(event, "model"))),
        "message" if event["role"] == "assistant" => {
            reader.draft += field(event, "content");
            if reader.draft.len() > MAX_SUMMARY {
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
            reader.claims.refusal = refusal(&cause.to_lowercase());
            reader.result = Some(if event["status"] == "success" {
                Ok(())
            } else {
                Err(cause.into())
            });
            for (model, usage) in event["stats"]["models"].as_object().into_iter().flatten() {
                let [total, prompt, cached_input, said] =
                    ["total_tokens", "input_tokens", "cached", "output_tokens"]
                        .map(|key| count(usage, key));
                // Its output leaves out the thinking, which the total has.
                let (input, output) = (
                    prompt.saturating_sub(cached_input),
                    total.saturating_sub(prompt).max(said),
                );
                reader.used(
                    model,
                    Tokens {
                        input,
                        cached_input,
                        output,
                        reasoning: output - said,
                        ..Tokens::default()
                    },
                );
            }
        }
        _ => {}
    }
}

/// Its events have only prose for this.
fn refusal(message: &str) -> Option<Refused> {
    let reset = || {
        let (_, rest) = message
            .split_once("retry after ")
            .or(message.split_once("reset after "))?;
        let wait = rest
            .split([' ', '\n', ']'])
            .next()?
            .trim_end_matches('.')
            .parse::<jiff::SignedDuration>()
            .ok()?;
        clock::now().checked_add(wait).ok()
    };
    let is_limit = [
        "quota",
        "resource_exhausted",
        "exhausted your",
        "rate limit",
    ]
    .iter()
    .any(|phrase| message.contains(phrase));
    (is_limit || reset().is_some()).then(|| Refused::Limit(reset()))
}
