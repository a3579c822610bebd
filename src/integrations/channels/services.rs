//! The request that delivers a message to each service that takes a plain HTTP POST.

use anyhow::Result;
use hmac::Mac;
use reqwest::RequestBuilder;
use reqwest::header::CONTENT_TYPE;
use serde_json::json;

use super::Message;
use crate::base::{clock, http, text};

/// Slack takes 3,000 characters in a section.
const MAX_SLACK_SECTION: usize = 2990;

/// The message is sent as JSON, so that none of its text goes in a header.
pub fn ntfy(topic_url: &str, token: &str, message: &Message) -> Result<RequestBuilder> {
    let (server, topic) = topic_url
        .trim_end_matches('/')
        .rsplit_once('/')
        .unwrap_or_default();
    let body = json!({"topic": topic, "title": message.heading(), "message": message.text});
    let mut request = http::client()?.post(format!("{server}/")).json(&body);
    if !token.is_empty() {
        request = request.bearer_auth(token);
    }
    Ok(request)
}

pub fn slack(url: &str, message: &Message) -> Result<RequestBuilder> {
    let heading = escape_for_slack(&message.heading());
    let mut blocks = Vec::new();
    for section in [&heading, &escape_for_slack(&message.text)] {
        if !section.is_empty() {
            let section = text::clipped(section, MAX_SLACK_SECTION);
            blocks.push(json!({
                "type": "section",
                "text": {"type": "plain_text", "text": section, "emoji": false},
            }));
        }
    }
    let body = json!({
        "text": heading,
        "mrkdwn": false,
        "unfurl_links": false,
        "unfurl_media": false,
        "blocks": blocks,
    });
    Ok(http::client()?.post(url).json(&body))
}

/// These three are Slack's control characters. Unescaped, `<!channel>` would notify everybody.
fn escape_for_slack(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

/// The time is signed too, so that a receiver can refuse a replay.
pub fn webhook(url: &str, secret: &str, message: &Message) -> Result<RequestBuilder> {
    signed_post(url, secret, serde_json::to_string(message)?)
}

/// The signature covers the time and the body.
pub fn signed_post(url: &str, secret: &str, body: String) -> Result<RequestBuilder> {
    let now = clock::now().as_second();
    let mac = http::mac(secret, format!("{now}.{body}").as_bytes());
    let signature = hex::encode(mac.finalize().into_bytes());
    Ok(http::client()?
        .post(url)
        .header(CONTENT_TYPE, "application/json")
        .header("x-agentlab-timestamp", now)
        .header("x-agentlab-signature", format!("sha256={signature}"))
        .body(body))
}
