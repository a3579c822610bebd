//! The bodies and responses that all of the broker's handlers use.

use std::error::Error;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::{Response, StatusCode};
use serde_json::json;

pub type Body = UnsyncBoxBody<Bytes, Box<dyn Error + Send + Sync>>;

/// This is Anthropic's own limit. The other providers take less.
const MAX_REQUEST: usize = 32 << 20;

/// A request's whole body. `None`: it is too large, or broke off.
pub async fn read_body(body: Incoming) -> Option<Bytes> {
    let collected = Limited::new(body, MAX_REQUEST).collect().await.ok()?;
    Some(collected.to_bytes())
}

pub fn too_large() -> Response<Body> {
    let message = format!("a request may be up to {} MiB", MAX_REQUEST >> 20);
    error_response(StatusCode::PAYLOAD_TOO_LARGE, &message)
}

/// An error in a form that all three CLIs show to the person.
pub fn error_response(status: StatusCode, message: &str) -> Response<Body> {
    let body = json!({
        "type": "error",
        "error": {
            "type": "agentlab",
            "code": status.as_u16(),
            "message": format!("agentlab: {message}"),
        },
    });
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response(status, headers, full(body.to_string()))
}

pub fn response(status: StatusCode, headers: HeaderMap, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    response
}

pub fn full(bytes: impl Into<Bytes>) -> Body {
    boxed(Full::new(bytes.into()))
}

pub fn boxed<B>(body: B) -> Body
where
    B: hyper::body::Body<Data = Bytes> + Send + 'static,
    B::Error: Error + Send + Sync + 'static,
{
    body.map_err(Into::into).boxed_unsync()
}
