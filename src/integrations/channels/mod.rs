//! Sends one message to one channel. Whatever an agent wrote arrives as plain text that mentions
//! nobody.

pub mod email;
mod services;
pub mod telegram;

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::services::signed_post;
use crate::base::http::DeliveryError;
use crate::base::{clock, fail_points, text};
use crate::model::integrations::{Channel, ChannelKind};
use crate::model::names::TaskId;
use crate::store::mask::Mask;
use crate::store::secrets::Secrets;

const SEND_TIMEOUT: Duration = Duration::from_secs(20);
/// Every service takes this much.
const MAX_TEXT_BYTES: usize = 2800;

/// The outbox stores this, and the generic webhook sends it: fields may be added, never changed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Message {
    /// It is the same at every try, so that a receiver can drop duplicates.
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
    /// The Telegram chat to reply in, if this is a reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chat: Option<i64>,
}

impl Message {
    pub fn new(repo: &str, event: &str, title: &str, text: &str) -> std::io::Result<Self> {
        let mut text = text::block(text);
        if text.len() > MAX_TEXT_BYTES {
            text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
            text.push('…');
        }
        Ok(Self {
            id: text::random_hex(16)?,
            at: clock::now(),
            repo: repo.into(),
            event: event.into(),
            task: None,
            question: None,
            title: text::short(title, 120),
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
    let secret = match &channel.secret {
        Some(name) => secrets.require(name)?.expose().trim().to_owned(),
        None => String::new(),
    };
    let _effect = fail_points::around("delivery");
    match tokio::time::timeout(SEND_TIMEOUT, deliver(channel, &secret, message)).await {
        Ok(Ok(())) => Ok(()),
        Ok(Err(error)) => Err(DeliveryError {
            cause: Mask::of_credential(&secret, None).apply(&error.cause),
            ..error
        }),
        Err(_) => Err(DeliveryError::new("it does not answer")),
    }
}

async fn deliver(channel: &Channel, secret: &str, message: &Message) -> Result<(), DeliveryError> {
    let url = channel.url.as_deref().unwrap_or_default();
    let request = match channel.kind {
        ChannelKind::Email => return email::send(channel, secret, message).await,
        ChannelKind::Telegram => return telegram::send(channel, secret, message).await,
        ChannelKind::Ntfy => services::ntfy(url, secret, message)?,
        // Slack's URL is itself the secret.
        ChannelKind::Slack => services::slack(secret, message)?,
        ChannelKind::Webhook => services::webhook(url, secret, message)?,
    };
    let response = request.send().await?;
    let status = response.status();
    if status.is_success() {
        return Ok(());
    }
    let headers = response.headers().clone();
    Err(DeliveryError::of(status, &headers, &response.text().await?))
}
