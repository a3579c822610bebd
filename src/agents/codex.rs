//! Codex CLI.

use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use serde_json::Value;

use super::transcript::{Reader, Refused, count, field};
use super::{Manner, RETRIES, Setting, Vendor, variables, words};
use crate::base::clock;
use crate::model::prices::Tokens;
use crate::protocol::message::Launch;
use crate::protocol::{RELAY_ADDRESS, REPO_DIR, TOKEN_VARIABLE};
use crate::store::log::Kind;

pub const VENDOR: Vendor = Vendor {
    folder: ".codex",
    login_files: &["auth.json"],
    // An account may be routed to a region of its own.
    hosts: &["chatgpt.com", "*.chatgpt.com", "auth.openai.com"],
};

pub fn configure(
    launch: &mut Launch,
    Setting {
        folder,
        has_login,
        has_web,
        manner,
        servers,
        ..
    }: &Setting<'_>,
) {
    // The container is the sandbox; Codex's own cannot start without capabilities.
    launch.argv = words(match manner {
        Manner::Unattended => "codex exec --json --dangerously-bypass-approvals-and-sandbox -",
        Manner::ByHand(_) => "codex --dangerously-bypass-approvals-and-sandbox",
        Manner::SignIn => "codex login --device-auth",
    });
    launch.env.insert("CODEX_HOME".into(), folder.clone());
    let mut config = String::from(
        r#"check_for_update_on_startup = false
cli_auth_credentials_store = "file"
analytics.enabled = false
features.plugins = false
features.apps = false
features.omit_skill_descriptions = false
features.unbounded_connection_retries = false
"#,
    );
    if *has_web {
        config += "web_search = \"live\"\n";
    } else {
        config += "web_search = \"disabled\"\nfeatures.image_generation = false\n";
    }
    if let Manner::ByHand(_) = manner {
        // A JSON string is a TOML string, but for that one character.
        config += &format!(
            "developer_instructions = {}\n",
            Value::from(launch.stdin.replace('\u{7f}', ""))
        );
        config += &format!("projects.\"{REPO_DIR}\".trust_level = \"untrusted\"\n");
    }
    if *has_login {
        // Commands could ask that daemon for the token.
        config += "features.daemon_auto_start = false\n";
        // It gives the end of a limit in local time, with no zone.
        launch.env.extend(variables([("TZ", "UTC")]));
    } else {
        // A provider of our own speaks plain HTTP, where the built-in one first tries a websocket.
        config += &format!(
            r#"model_provider = "agentlab"

[model_providers.agentlab]
name = "agentlab"
base_url = "http://{RELAY_ADDRESS}/v1"
env_key = "OPENAI_API_KEY"
request_max_retries = 0
stream_max_retries = {RETRIES}
"#
        );
    }
    for (name, url) in servers {
        // The broker has timeouts of its own, and explains them.
        config += &format!(
            "\n[mcp_servers.{name}]\nurl = \"{url}\"\nbearer_token_env_var = \"{TOKEN_VARIABLE}\"\nrequired = true\n\
             startup_timeout_sec = 60\ntool_timeout_sec = 3600\n"
        );
    }
    launch
        .files
        .insert(format!("{folder}/config.toml"), config.into());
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
        ("turn.completed", _) => {
            let [prompt, cached_input, output, reasoning] = [
                "input_tokens",
                "cached_input_tokens",
                "output_tokens",
                "reasoning_output_tokens",
            ]
            .map(|key| count(&event["usage"], key));
            reader.used(
                "codex",
                Tokens {
                    input: prompt.saturating_sub(cached_input),
                    cached_input,
                    output,
                    reasoning,
                    ..Tokens::default()
                },
            );
            reader.result = Some(Ok(()));
        }
        ("turn.failed", _) => {
            let message = field(&event["error"], "message");
            reader.claims.refusal = refusal(&message.to_lowercase(), clock::now());
            reader.result = Some(Err(message.into()));
        }
        _ => {}
    }
}

/// Its events have only prose for this.
fn refusal(message: &str, now: Timestamp) -> Option<Refused> {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    let reset = || {
        let when = message.split_once("try again at ")?.1.trim_end_matches('.');
        let when = ["st,", "nd,", "rd,", "th,"]
            .iter()
            .fold(when.to_owned(), |when, suffix| when.replace(suffix, ","));
        let today = || {
            Time::strptime("%I:%M %p", &when).map(|time| {
                now.to_zoned_datetime(TimeZone::UTC)
                    .date()
                    .to_datetime(time)
            })
        };
        let time = DateTime::strptime("%b %d, %Y %I:%M %p", &when)
            .or_else(|_| today())
            .ok()?;
        // It leaves the seconds off.
        time.to_zoned_datetime(TimeZone::UTC)
            .ok()?
            .timestamp()
            .checked_add(1.minute())
            .ok()
    };
    match says(&["usage limit", "status: 429", "quota exceeded"]) {
        true => Some(Refused::Limit(reset())),
        false => {
            says(&["status 401", "sign in again", "log in again"]).then_some(Refused::SignedOut)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_a_limit_is_read_from_its_prose() {
        let now = "2026-12-25T10:00Z".parse().unwrap();
        for (when, expected) in [
            ("6:15 pm", "2026-12-25T18:16Z"),
            ("jan 2nd, 2027 12:05 am", "2027-01-02T00:06Z"),
            ("dawn", ""),
        ] {
            let message = format!("you’ve hit your usage limit. upgrade, or try again at {when}.");
            assert_eq!(
                refusal(&message, now),
                Some(Refused::Limit(expected.parse().ok()))
            );
        }
    }
}
