//! The kinds of response that handlers return.

use axum::body::Body;
use axum::http::{HeaderName, HeaderValue, header};
use axum::response::{IntoResponse, Response};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;

/// A response that the OpenAPI document can describe.
pub trait DocumentedResponse: IntoResponse {
    const MEDIA_TYPE: &str;

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<String>()
    }
}

pub struct Json<T>(pub T);

/// What a request returns if it has nothing to report.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Nothing")]
pub struct Done {}

/// A body whose media type is not known until it is sent.
pub struct RawResponse(Response);

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        let json = serde_json::to_string(&self.0).expect("every key is text");
        RawResponse::new("application/json", json + "\n").into_response()
    }
}

impl<T: Serialize + JsonSchema> DocumentedResponse for Json<T> {
    const MEDIA_TYPE: &str = "application/json";

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

impl RawResponse {
    pub fn new(media_type: &'static str, body: impl Into<Body>) -> Self {
        let headers = [(header::CONTENT_TYPE, media_type)];
        Self((headers, body.into()).into_response())
    }

    pub fn with_header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.0.headers_mut().insert(name, value);
        self
    }
}

impl IntoResponse for RawResponse {
    fn into_response(self) -> Response {
        self.0
    }
}

impl DocumentedResponse for RawResponse {
    const MEDIA_TYPE: &str = "*/*";
}
