//! A row of the route table: who may call it, what it takes and gives, and the function that answers it.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter, on};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::AppState;
use super::call::{self, RequestContext};
use crate::base::problem::{hint, problem};
use crate::base::text;

pub type Outcome<T> = Result<T, Refused>;
pub type Handler = dyn Fn(&RequestContext, &Input) -> Outcome<Response> + Send + Sync;
type Describe = fn(&mut SchemaGenerator) -> Schema;

pub struct Route {
    pub method: Method,
    pub path: &'static str,
    pub needs: Needs,
    pub about: &'static str,
    pub input: Describe,
    /// A media type, and the schema of a value of it.
    pub output: (&'static str, Describe),
    service: Service,
}

enum Service {
    Guarded(Arc<Handler>),
    /// It checks credentials of its own, or needs none.
    Bare(Box<MethodRouter<Arc<AppState>>>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    Nothing,
    /// A viewer, or a program on this machine.
    Nearness,
    Viewer,
    Operator,
}

pub struct Input {
    pub from_path: Vec<(String, String)>,
    pub query: String,
    /// `None`: the method takes no JSON.
    pub json: Option<axum::body::Bytes>,
}

pub trait Answer: IntoResponse {
    const MEDIA: &str;

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<String>()
    }
}

pub struct Json<T>(pub T);

/// With its own media type.
pub struct Bytes(pub Response);

/// An input or an answer with no fields.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Nothing {}

pub struct Refused(pub StatusCode, pub anyhow::Error);

#[derive(Serialize, JsonSchema)]
pub struct Refusal {
    pub error: String,
    pub hint: Option<String>,
}

impl Route {
    /// `line` is a method and a path.
    pub fn new<I: DeserializeOwned + JsonSchema + 'static, O: Answer + 'static>(
        line: &'static str,
        needs: Needs,
        about: &'static str,
        handler: fn(&RequestContext, I) -> Outcome<O>,
    ) -> Self {
        let handler = move |call: &RequestContext, input: &Input| {
            Ok(handler(call, input.read()?)?.into_response())
        };
        Self {
            needs,
            input: I::json_schema,
            output: (O::MEDIA, O::schema),
            ..Self::with(line, about, Service::Guarded(Arc::new(handler)))
        }
    }

    pub fn bare(
        line: &'static str,
        about: &'static str,
        service: MethodRouter<Arc<AppState>>,
    ) -> Self {
        Self::with(line, about, Service::Bare(service.into()))
    }

    pub fn service(self) -> MethodRouter<Arc<AppState>> {
        let handler = match self.service {
            Service::Guarded(handler) => handler,
            Service::Bare(service) => return *service,
        };
        let filter =
            MethodFilter::try_from(self.method).expect("the table has only the usual methods");
        on(
            filter,
            move |State(site): State<Arc<AppState>>, request: Request| {
                call::answer(site, self.needs, handler, request)
            },
        )
    }

    fn with(line: &'static str, about: &'static str, service: Service) -> Self {
        let (method, path) = line.split_once(' ').expect("the table gives both");
        let (method, output) = (
            method.parse().expect("that is a method"),
            ("text/plain", Bytes::schema as Describe),
        );
        Self {
            method,
            path,
            needs: Needs::Nothing,
            about,
            input: Nothing::json_schema,
            output,
            service,
        }
    }
}

impl Input {
    fn read<T: DeserializeOwned>(&self) -> Outcome<T> {
        let read = || -> anyhow::Result<T> {
            let Some(json) = &self.json else {
                return Ok(serde_html_form::from_str(&format!(
                    "{}&{}",
                    serde_html_form::to_string(&self.from_path)?,
                    self.query
                ))?);
            };
            let mut fields: Map<String, Value> = if json.is_empty() {
                Map::new()
            } else {
                serde_json::from_slice(json)?
            };
            fields.extend(
                self.from_path
                    .iter()
                    .map(|(name, value)| (name.clone(), value.as_str().into())),
            );
            Ok(serde_json::from_value(fields.into())?)
        };
        read().map_err(|error| {
            Refused::new(
                400,
                format!(
                    "the request cannot be read: {}",
                    text::short(&error.to_string(), 300)
                ),
                "/api/v1/openapi.json describes it",
            )
        })
    }
}

impl Refused {
    pub fn new(status: u16, fact: impl Into<String>, hint: impl Into<String>) -> Self {
        Self(
            StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST),
            problem(fact, hint),
        )
    }

    pub fn words(&self) -> Refusal {
        Refusal {
            error: text::line(&format!("{:#}", self.1)),
            hint: hint(&self.1).map(text::line),
        }
    }
}

impl<E: Into<anyhow::Error>> From<E> for Refused {
    fn from(error: E) -> Self {
        let error = error.into();
        Self(super::error::status_of(&error), error)
    }
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        let json = serde_json::to_string(&self.0).expect("every key is text");
        ([(header::CONTENT_TYPE, "application/json")], json + "\n").into_response()
    }
}

impl<T: Serialize + JsonSchema> Answer for Json<T> {
    const MEDIA: &str = "application/json";

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

impl Bytes {
    pub fn of(media: &'static str, body: impl Into<axum::body::Body>) -> Self {
        Self(([(header::CONTENT_TYPE, media)], body.into()).into_response())
    }
}

impl IntoResponse for Bytes {
    fn into_response(self) -> Response {
        self.0
    }
}

impl Answer for Bytes {
    const MEDIA: &str = "*/*";
}
