//! Telegram's Bot API, both ways. There is no command that approves.

use std::time::Duration;

use reqwest::StatusCode;
use serde_json::{Value, json};

use super::Message;
use crate::app::submit::questions::Answering;
use crate::app::submit::requests::Request;
use crate::base::http::{self, DeliveryError};
use crate::model::integrations::{Channel, TelegramId};

const DEFAULT_SERVER: &str = "https://api.telegram.org";
const LONG_POLL: Duration = Duration::from_secs(50);
const HELP: &str = "/status\n\
                    /task TITLE, with any details on further lines\n\
                    /answer ID#NUMBER TEXT, to answer the question of that number\n\n\
                    Nothing can be approved by chat: that takes your signature.";

/// A message to the bot.
pub struct IncomingMessage {
    /// Telegram numbers its updates in order.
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
    Unauthorized,
    Ignored,
}

pub(super) async fn send(
    channel: &Channel,
    token: &str,
    message: &Message,
) -> Result<(), DeliveryError> {
    let text = format!("{}\n\n{}", message.heading(), message.text);
    let mut text = text.trim_end().to_owned();
    if let Some(id) = &message.task
        && let Some(number) = message.question
        && !channel.users.is_empty()
    {
        text += &format!("\n\nTo answer here: /answer {id}#{number} TEXT");
    }
    // Even with no parse mode, Telegram makes mentions, links and commands of whatever is not
    // marked as code.
    let all_as_code = json!({"type": "pre", "offset": 0, "length": text.encode_utf16().count()});
    let chat = message.chat.or(channel.chat.map(|TelegramId(chat)| chat));
    let body = json!({
        "chat_id": chat,
        "text": text,
        "entities": [all_as_code],
        "link_preview_options": {"is_disabled": true},
    });
    call(channel, token, "sendMessage", &body).await?;
    Ok(())
}

/// Waits for the messages from the update `offset` on. Telegram then forgets the earlier ones.
pub async fn listen(
    channel: &Channel,
    token: &str,
    offset: Option<i64>,
) -> Result<Vec<IncomingMessage>, DeliveryError> {
    let body = json!({
        "offset": offset.unwrap_or(0),
        "timeout": LONG_POLL.as_secs(),
        "allowed_updates": ["message"],
    });
    let reply = call(channel, token.trim(), "getUpdates", &body).await?;
    let updates = reply.as_array().into_iter().flatten();
    Ok(updates
        .filter_map(|update| read_update(channel, update))
        .collect())
}

fn read_update(channel: &Channel, update: &Value) -> Option<IncomingMessage> {
    let message = &update["message"];
    let chat = message["chat"]["id"].as_i64().unwrap_or_default();
    let user = message["from"]["id"].as_i64().unwrap_or_default();
    let is_private_chat = chat == user;
    let is_forwarded = !message["forward_origin"].is_null();
    let command = match message["text"].as_str() {
        // What is forwarded is somebody else's words.
        Some(_) if is_forwarded => Command::Ignored,
        Some(text) if channel.users.contains(&TelegramId(user)) => {
            parse_command(text, is_private_chat)
        }
        Some(text) if text.starts_with('/') => Command::Unauthorized,
        _ => Command::Ignored,
    };
    Some(IncomingMessage {
        update: update["update_id"].as_i64()?,
        chat,
        user,
        command,
    })
}

fn parse_command(text: &str, is_private_chat: bool) -> Command {
    let (first_word, rest) = split_at_first(text, char::is_whitespace);
    // In a group it is written `/status@the_bot`.
    let name = first_word
        .split('@')
        .next()
        .unwrap_or_default()
        .to_lowercase();
    match name.as_str() {
        "/status" => Command::Status,
        "/task" if !rest.is_empty() => {
            let (title, details) = split_at_first(rest, |character| character == '\n');
            Command::Relay(Request::Task {
                fields: Vec::new(),
                title: title.into(),
                details: details.into(),
            })
        }
        "/answer" if !rest.is_empty() => parse_answer(rest),
        _ if is_private_chat || name.starts_with('/') => Command::Help(HELP),
        _ => Command::Ignored,
    }
}

/// Parses `ID TEXT` or `ID#NUMBER TEXT`.
fn parse_answer(arguments: &str) -> Command {
    let (subject, text) = split_at_first(arguments, char::is_whitespace);
    let (id, question) = match subject.split_once('#') {
        None => (subject, Answering::OnlyOne),
        Some((id, number)) => match number.parse() {
            Ok(number) => (id, Answering::Number(number)),
            Err(_) => return Command::Help(HELP),
        },
    };
    Command::Relay(Request::Answer {
        id: id.into(),
        text: text.into(),
        question,
    })
}

fn split_at_first(text: &str, is_separator: fn(char) -> bool) -> (&str, &str) {
    let text = text.trim();
    match text.split_once(is_separator) {
        Some((first, rest)) => (first, rest.trim()),
        None => (text, ""),
    }
}

async fn call(
    channel: &Channel,
    token: &str,
    method: &str,
    body: &Value,
) -> Result<Value, DeliveryError> {
    let server = channel.url.as_deref().unwrap_or(DEFAULT_SERVER);
    let response = http::client()?
        .post(format!(
            "{}/bot{token}/{method}",
            server.trim_end_matches('/')
        ))
        .json(body)
        .timeout(LONG_POLL * 2)
        .send()
        .await?;
    let status = response.status();
    let headers = response.headers().clone();
    let mut reply: Value = serde_json::from_slice(&response.bytes().await?).unwrap_or_default();
    if reply["ok"] == true {
        return Ok(reply["result"].take());
    }
    let description = reply["description"].as_str().unwrap_or_default();
    let mut error = DeliveryError::of(status, &headers, description);
    if let Some(seconds) = reply["parameters"]["retry_after"].as_u64() {
        error.wait = Some(Duration::from_secs(seconds).min(http::MAX_RETRY_AFTER));
    }
    if status == StatusCode::FORBIDDEN {
        // One chat has blocked the bot, and the others may not have.
        error.is_particular = true;
    }
    Err(error)
}
