//! What a help desk posts, and the answer that is posted back to it.

use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::Mac;
use serde_json::{Value, json};

use crate::app::tickets::Incoming;
use crate::app::tickets::answers::Answer;
use crate::base::http::{self, DeliveryError};
use crate::base::problem::refuse;
use crate::integrations::channels;
use crate::model::config::Desk;
use crate::model::names::Name;
use crate::model::ticket::{Origin, Word};
use crate::store::secrets::Secret;

const SEND_TIMEOUT: Duration = Duration::from_secs(20);

/// The signature is the HMAC-SHA256 of the body, in hex or in Base64, with or without `sha256=`.
pub fn is_signed(body: &[u8], signature: &str, secret: &Secret) -> bool {
    let signature = signature.trim().trim_start_matches("sha256=");
    let from_hex = hex::decode(signature).ok();
    let Some(bytes) = from_hex.or_else(|| BASE64_STANDARD.decode(signature).ok()) else {
        return false;
    };
    http::mac(secret.expose(), body)
        .verify_slice(&bytes)
        .is_ok()
}

pub fn parse(name: &Name, desk: &Desk, body: &[u8]) -> Result<Incoming> {
    let Ok(json) = serde_json::from_slice::<Value>(body) else {
        refuse!(Malformed, "it is not JSON");
    };
    let fields = &desk.fields;
    let Some(id) = Word::new(text_at(&json, &fields.id).trim()) else {
        let pointer = &fields.id;
        refuse!(
            Malformed,
            "it has no id at {pointer}; that must be a number, or ASCII with no space"
        );
    };
    let origin = Origin::Desk {
        desk: name.clone(),
        id,
    };
    let author = text_at(&json, &fields.author);
    let mut incoming = Incoming {
        is_author_listed: desk.lists(&author),
        author,
        title: text_at(&json, &fields.title),
        text: text_at(&json, &fields.text),
        ..Incoming::new(origin)
    };
    if incoming.title.trim().is_empty() && incoming.text.trim().is_empty() {
        let title = &fields.title;
        let text = &fields.text;
        refuse!(Malformed, "it has no text at {title} or at {text}");
    }
    let files = json.pointer(&fields.attachments).and_then(Value::as_array);
    for file in files.into_iter().flatten() {
        let name = text_at(file, "/name");
        let content = file["content"].as_str().map(|content| {
            let digits: String = content.split_whitespace().collect();
            BASE64_STANDARD.decode(digits)
        });
        match content {
            Some(Ok(bytes)) => incoming.attach(&name, bytes),
            _ => incoming.leave_out(&name, "it has no `content` in Base64"),
        }
    }
    Ok(incoming)
}

fn text_at(json: &Value, pointer: &str) -> String {
    match json.pointer(pointer) {
        Some(Value::String(text)) => text.clone(),
        Some(Value::Number(number)) => number.to_string(),
        _ => String::new(),
    }
}

pub async fn answer(url: &str, secret: &Secret, answer: &Answer) -> Result<(), DeliveryError> {
    let Origin::Desk { id, .. } = &answer.ticket else {
        return Err(DeliveryError::new("it is no desk's ticket"));
    };
    let body = json!({"id": id.as_str(), "status": "closed", "text": answer.text});
    let response = channels::signed_post(url, secret.expose(), body.to_string())?
        .header("idempotency-key", answer.ticket.key())
        .timeout(SEND_TIMEOUT)
        .send()
        .await?;
    let status = response.status();
    if status.is_success() {
        return Ok(());
    }
    let headers = response.headers().clone();
    let message = response.text().await.unwrap_or_default();
    Err(DeliveryError::of(status, &headers, &message))
}
