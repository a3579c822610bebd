//! Reads a model's reply as it is written, and shows each line as soon as it is whole.

use axum::body::Body;
use axum::http::Response;
use axum::http::header::CONTENT_TYPE;
use futures_util::StreamExt;
use serde_json::{Value, json};
use sse_stream::SseStream;

use super::output::Output;
use super::wire::{self, Completion, Endpoint, ModelRequest};
use crate::store::log::Kind;

pub fn ask_for_stream(endpoint: Endpoint, mut request: ModelRequest) -> ModelRequest {
    match endpoint {
        Endpoint::GeminiGenerateContent => {
            let model = request.route.trim_end_matches(":generateContent");
            request.route = format!("{model}:streamGenerateContent?alt=sse");
        }
        _ => request.body["stream"] = json!(true),
    }
    request
}

/// A stream that breaks off gives a completion that is not whole.
pub async fn read(endpoint: Endpoint, response: Response<Body>, output: &Output) -> Completion {
    let mut lines = output.lines();
    let show = |line: &str| output.write(Kind::Message, line);
    let media_type = response.headers().get(CONTENT_TYPE);
    let is_stream =
        media_type.is_some_and(|value| value.as_bytes().starts_with(b"text/event-stream"));
    let mut completion = Completion {
        text: String::new(),
        is_whole: false,
    };
    if is_stream {
        let mut events = SseStream::new(response.into_body());
        while let Some(Ok(event)) = events.next().await {
            let event = serde_json::from_str(&event.data.unwrap_or_default()).unwrap_or_default();
            let (text, is_end) = read_event(endpoint, &event);
            lines.push(text.as_bytes(), show);
            completion.text += &text;
            completion.is_whole |= is_end;
        }
    } else if let Ok(body) = axum::body::to_bytes(response.into_body(), usize::MAX).await {
        // Some servers and gateways answer in one piece, whatever they are asked.
        completion = wire::completion(endpoint, &serde_json::from_slice(&body).unwrap_or_default());
        lines.push(completion.text.as_bytes(), show);
    }
    lines.finish(show);
    completion
}

/// Returns the text that an event adds, and whether it says that the model got to the end.
fn read_event(endpoint: Endpoint, event: &Value) -> (String, bool) {
    let text_in = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    match endpoint {
        Endpoint::AnthropicMessages => {
            let delta = &event["delta"];
            (text_in(&delta["text"]), delta["stop_reason"] == "end_turn")
        }
        Endpoint::OpenAiResponses if event["type"] == "response.output_text.delta" => {
            (text_in(&event["delta"]), false)
        }
        Endpoint::OpenAiResponses => (String::new(), event["type"] == "response.completed"),
        Endpoint::OpenAiChatCompletions => {
            let choice = &event["choices"][0];
            (
                text_in(&choice["delta"]["content"]),
                choice["finish_reason"] == "stop",
            )
        }
        Endpoint::GeminiGenerateContent => {
            let is_end = event["candidates"][0]["finishReason"] == "STOP";
            (wire::completion(endpoint, event).text, is_end)
        }
    }
}
