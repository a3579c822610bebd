//! How an error is reported over HTTP. Its kind alone chooses the status.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;

use super::response::Json;
use crate::base::problem::{ErrorKind, hint};
use crate::base::text;

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Refusal")]
pub struct ErrorBody {
    pub error: String,
    pub hint: Option<String>,
}

impl ErrorBody {
    pub fn of(error: &anyhow::Error) -> Self {
        Self {
            error: text::line(&format!("{error:#}")),
            hint: hint(error).map(text::line),
        }
    }
}

pub fn status_of(error: &anyhow::Error) -> StatusCode {
    match ErrorKind::of(error) {
        ErrorKind::Malformed => StatusCode::BAD_REQUEST,
        ErrorKind::Unauthenticated => StatusCode::UNAUTHORIZED,
        ErrorKind::Forbidden => StatusCode::FORBIDDEN,
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::Unsupported => StatusCode::METHOD_NOT_ALLOWED,
        ErrorKind::TooSlow => StatusCode::REQUEST_TIMEOUT,
        ErrorKind::Conflict => StatusCode::CONFLICT,
        ErrorKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        ErrorKind::Invalid => StatusCode::UNPROCESSABLE_ENTITY,
        ErrorKind::RateLimited => StatusCode::TOO_MANY_REQUESTS,
        ErrorKind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
    }
}

pub fn json_response(error: &anyhow::Error) -> Response {
    let status = status_of(error);
    let mut response = (status, Json(ErrorBody::of(error))).into_response();
    if status == StatusCode::UNAUTHORIZED {
        let scheme = HeaderValue::from_static("Bearer");
        response
            .headers_mut()
            .insert(header::WWW_AUTHENTICATE, scheme);
    }
    response
}
