//! Sends one message to one channel. Whatever an agent wrote arrives as plain text that mentions nobody.

mod email;
pub mod telegram;

use std::time::Duration;

use hmac::Mac;
use jiff::Timestamp;
use reqwest::RequestBuilder;
use reqwest::header::CONTENT_TYPE;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::base::http::{self, DeliveryError};
use crate::base::{clock, text};
use crate::model::edges::{Channel, ChannelKind};
use crate::model::names::TaskId;
use crate::store::mask::Mask;
use crate::store::secrets::Secrets;

const TIMEOUT: Duration = Duration::from_secs(20);
/// In bytes, and within what every service takes.
const MAX_LENGTH: usize = 2800;

/// As the outbox stores it and the generic webhook sends it: fields may be added, never changed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Message {
    /// The same at every try.
    pub id: String,
    pub at: Timestamp,
    pub repo: String,
    pub event: String,
    pub task: Option<TaskId>,
    /// The number of the task's question, for the event `asking`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub question: Option<usize>,
    pub title: String,
    pub text: String,
    /// For a reply in Telegram.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chat: Option<i64>,
}

impl Message {
    pub fn new(repo: &str, event: &str, title: &str, words: &str) -> std::io::Result<Self> {
        let words = text::block(words);
        let text = if words.len() > MAX_LENGTH {
            format!("{}…", &words[..words.floor_char_boundary(MAX_LENGTH)])
        } else {
            words
        };
        let (id, title) = (text::random_hex(16)?, text::short(title, 120));
        Ok(Self {
            id,
            at: clock::now(),
            repo: repo.into(),
            event: event.into(),
            task: None,
            question: None,
            title,
            text,
            chat: None,
        })
    }

    fn heading(&self) -> String {
        text::short(&format!("{}: {}", self.repo, self.title), 150)
    }
}

pub async fn send(
    channel: &Channel,
    secrets: &Secrets,
    message: &Message,
) -> Result<(), DeliveryError> {
    let secret = channel
        .secret
        .as_ref()
        .map(|name| secrets.require(name))
        .transpose()?;
    let (secret, url) = (
        secret.as_ref().map_or("", |secret| secret.expose().trim()),
        channel.url.as_deref().unwrap_or_default(),
    );
    let sending = async {
        let request = match channel.kind {
            ChannelKind::Email => return email::send(channel, secret, message).await,
            ChannelKind::Telegram => return telegram::send(channel, secret, message).await,
            ChannelKind::Ntfy => ntfy(url, secret, message)?,
            ChannelKind::Slack => slack(secret, message)?,
            ChannelKind::Webhook => webhook(url, secret, message)?,
        };
        let response = request.send().await?;
        let (status, headers) = (response.status(), response.headers().clone());
        if status.is_success() {
            Ok(())
        } else {
            Err(DeliveryError::of(status, &headers, &response.text().await?))
        }
    };
    let _effect = crate::base::fail_points::around("delivery");
    let sent = tokio::time::timeout(TIMEOUT, sending)
        .await
        .unwrap_or_else(|_| Err(DeliveryError::new("it does not answer")));
    sent.map_err(|setback| DeliveryError {
        cause: Mask::of_credential(secret, None).apply(&setback.cause),
        ..setback
    })
}

/// As JSON, so that no text goes in a header.
fn ntfy(url: &str, secret: &str, message: &Message) -> anyhow::Result<RequestBuilder> {
    let (server, topic) = url
        .trim_end_matches('/')
        .rsplit_once('/')
        .unwrap_or_default();
    let body = json!({"topic": topic, "title": message.heading(), "message": message.text});
    let request = http::client()?.post(format!("{server}/")).json(&body);
    Ok(if secret.is_empty() {
        request
    } else {
        request.bearer_auth(secret)
    })
}

fn slack(url: &str, message: &Message) -> anyhow::Result<RequestBuilder> {
    let plain = |words: &str| json!({"type": "plain_text", "text": words, "emoji": false});
    // These three are Slack's control characters, with which `<!channel>` would wake everybody.
    let escaped = |words: &str| {
        words
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;")
    };
    let section = |words: &str| json!({"type": "section", "text": plain(&text::clipped(&escaped(words), 2990))});
    let blocks: Vec<Value> = [&message.heading(), &message.text]
        .into_iter()
        .filter(|words| !words.is_empty())
        .map(|words| section(words))
        .collect();
    let body = json!({"text": escaped(&message.heading()), "mrkdwn": false, "unfurl_links": false, "unfurl_media": false, "blocks": blocks});
    Ok(http::client()?.post(url).json(&body))
}

/// The time is signed too, so that a receiver can refuse a replay.
fn webhook(url: &str, secret: &str, message: &Message) -> anyhow::Result<RequestBuilder> {
    let (now, body) = (clock::now().as_second(), serde_json::to_string(message)?);
    let signature = hex::encode(
        http::mac(secret, format!("{now}.{body}").as_bytes())
            .finalize()
            .into_bytes(),
    );
    let request = http::client()?
        .post(url)
        .header(CONTENT_TYPE, "application/json")
        .header("x-agentlab-timestamp", now);
    Ok(request
        .header("x-agentlab-signature", format!("sha256={signature}"))
        .body(body))
}
