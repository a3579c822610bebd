//! Telegram's Bot API, both ways. There is no command that approves.

use std::time::Duration;

use serde_json::{Value, json};

use super::Message;
use crate::app::submit::requests::Request;
use crate::app::submit::seen::Answering;
use crate::base::http::{self, DeliveryError};
use crate::model::edges::{Channel, TelegramId};

const LONG_POLL: Duration = Duration::from_secs(50);
const HELP: &str = "/status\n/task TITLE, with any details on further lines\n/answer ID#NUMBER TEXT, to answer the question of that number\n\n\
                    Nothing can be approved by chat: that takes your signature.";

pub struct Heard {
    pub update: i64,
    pub chat: i64,
    pub user: i64,
    pub command: Command,
}

pub enum Command {
    Status,
    Relay(Request),
    Help(&'static str),
    /// A command from somebody who is not in `users`.
    Stranger,
    Ignored,
}

pub(super) async fn send(
    channel: &Channel,
    token: &str,
    message: &Message,
) -> Result<(), DeliveryError> {
    let mut text = format!("{}\n\n{}", message.heading(), message.text)
        .trim_end()
        .to_owned();
    if let (Some(id), Some(number)) = (&message.task, message.question)
        && !channel.users.is_empty()
    {
        text += &format!("\n\nTo answer here: /answer {id}#{number} TEXT");
    }
    // Even with no parse mode, Telegram makes mentions, links and commands of whatever is not marked as code.
    let all = json!({"type": "pre", "offset": 0, "length": text.encode_utf16().count()});
    let chat = message.chat.or(channel.chat.map(|TelegramId(chat)| chat));
    let body = json!({"chat_id": chat, "text": text, "entities": [all], "link_preview_options": {"is_disabled": true}});
    call(channel, token, "sendMessage", &body).await.map(drop)
}

/// Waits for what is said from the update `offset` on. Telegram then forgets the earlier ones.
pub async fn listen(
    channel: &Channel,
    token: &str,
    offset: Option<i64>,
) -> Result<Vec<Heard>, DeliveryError> {
    let body = json!({"offset": offset.unwrap_or(0), "timeout": LONG_POLL.as_secs(), "allowed_updates": ["message"]});
    let updates = call(channel, token.trim(), "getUpdates", &body).await?;
    let hear = |update: &Value| {
        let message = &update["message"];
        let [chat, user] =
            ["chat", "from"].map(|part| message[part]["id"].as_i64().unwrap_or_default());
        // What is forwarded is somebody else's words.
        let command = match message["text"]
            .as_str()
            .filter(|_| message["forward_origin"].is_null())
        {
            Some(text) if channel.users.contains(&TelegramId(user)) => command(text, chat == user),
            Some(text) if text.starts_with('/') => Command::Stranger,
            _ => Command::Ignored,
        };
        Some(Heard {
            update: update["update_id"].as_i64()?,
            chat,
            user,
            command,
        })
    };
    Ok(updates
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(hear)
        .collect())
}

fn command(text: &str, is_private: bool) -> Command {
    let split = |text: &str, at: fn(char) -> bool| -> (String, String) {
        let (first, rest) = text.trim().split_once(at).unwrap_or((text.trim(), ""));
        (first.into(), rest.trim().into())
    };
    let (word, rest) = split(text, char::is_whitespace);
    // In a group it is written `/status@the_bot`.
    match &*word.split('@').next().unwrap_or_default().to_lowercase() {
        "/status" => Command::Status,
        "/task" if !rest.is_empty() => {
            let (title, details) = split(&rest, |character| character == '\n');
            Command::Relay(Request::Task {
                fields: Vec::new(),
                title,
                details,
            })
        }
        "/answer" if !rest.is_empty() => {
            let (id, text) = split(&rest, char::is_whitespace);
            let Some((id, number)) = id.split_once('#') else {
                return Command::Relay(Request::Answer {
                    id,
                    text,
                    question: Answering::OnlyOne,
                });
            };
            match number.parse() {
                Ok(number) => Command::Relay(Request::Answer {
                    id: id.into(),
                    text,
                    question: Answering::Number(number),
                }),
                Err(_) => Command::Help(HELP),
            }
        }
        word if is_private || word.starts_with('/') => Command::Help(HELP),
        _ => Command::Ignored,
    }
}

async fn call(
    channel: &Channel,
    token: &str,
    method: &str,
    body: &Value,
) -> Result<Value, DeliveryError> {
    let server = channel
        .url
        .as_deref()
        .unwrap_or("https://api.telegram.org")
        .trim_end_matches('/');
    let response = http::client()?
        .post(format!("{server}/bot{token}/{method}"))
        .json(body)
        .timeout(LONG_POLL * 2)
        .send()
        .await?;
    let (status, headers) = (response.status(), response.headers().clone());
    let mut reply: Value = serde_json::from_slice(&response.bytes().await?).unwrap_or_default();
    if reply["ok"] == true {
        return Ok(reply["result"].take());
    }
    let setback = DeliveryError::of(
        status,
        &headers,
        reply["description"].as_str().unwrap_or_default(),
    );
    let wait = reply["parameters"]["retry_after"]
        .as_u64()
        .map(|seconds| Duration::from_secs(seconds.min(86_400)));
    // One chat has blocked the bot.
    let is_particular = setback.is_particular || status == reqwest::StatusCode::FORBIDDEN;
    Err(DeliveryError {
        wait: wait.or(setback.wait),
        is_particular,
        ..setback
    })
}
