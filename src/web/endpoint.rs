//! One row of the route table: who may call it, what it takes and gives, and its handler.

use std::sync::Arc;

use anyhow::Result;
use axum::extract::{Request, State};
use axum::http::Method;
use axum::response::IntoResponse;
use axum::routing::{MethodFilter, MethodRouter, on};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;

use super::AppState;
use super::auth::Access;
use super::context::RequestContext;
use super::dispatch::{Handler, dispatch};
use super::input::{NoInput, RawInput};
use super::response::DocumentedResponse;

type SchemaFn = fn(&mut SchemaGenerator) -> Schema;
type Service = MethodRouter<Arc<AppState>>;

pub struct Endpoint {
    pub method: Method,
    pub path: &'static str,
    pub access: Access,
    pub summary: &'static str,
    pub input_schema: SchemaFn,
    pub output_schema: SchemaFn,
    pub output_media_type: &'static str,
    service: Service,
}

impl Endpoint {
    /// The handler runs only for a caller who has that `access`.
    pub fn new<Input, Output>(
        method: Method,
        path: &'static str,
        access: Access,
        handler: fn(&RequestContext, Input) -> Result<Output>,
    ) -> Self
    where
        Input: DeserializeOwned + JsonSchema + 'static,
        Output: DocumentedResponse + 'static,
    {
        let handler: Handler = Arc::new(move |context: &RequestContext, input: &RawInput| {
            let output = handler(context, input.parse()?)?;
            Ok(IntoResponse::into_response(output))
        });
        Self {
            service: checked_service(&method, access, handler),
            method,
            path,
            access,
            summary: "",
            input_schema: Input::json_schema,
            output_schema: Output::schema,
            output_media_type: Output::MEDIA_TYPE,
        }
    }

    /// For an axum handler that needs no credentials, or checks its own. It answers with text.
    pub fn unchecked<T: 'static>(
        method: Method,
        path: &'static str,
        handler: impl axum::handler::Handler<T, Arc<AppState>>,
    ) -> Self {
        Self {
            service: on(method_filter(&method), handler),
            method,
            path,
            access: Access::Anyone,
            summary: "",
            input_schema: NoInput::json_schema,
            output_schema: SchemaGenerator::subschema_for::<String>,
            output_media_type: "text/plain",
        }
    }

    /// Sets what the OpenAPI document says of it.
    pub fn summary(mut self, summary: &'static str) -> Self {
        self.summary = summary;
        self
    }

    pub fn into_service(self) -> Service {
        self.service
    }
}

fn checked_service(method: &Method, access: Access, handler: Handler) -> Service {
    let serve = move |State(state): State<Arc<AppState>>, request: Request| {
        dispatch(state, access, handler, request)
    };
    on(method_filter(method), serve)
}

fn method_filter(method: &Method) -> MethodFilter {
    MethodFilter::try_from(method.clone()).expect("the table has only the usual methods")
}
