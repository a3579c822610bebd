//! Parses a handler's input from the path's parameters, together with the JSON body or the query.

use std::num::NonZeroUsize;

use anyhow::Result;
use axum::body::Bytes;
use axum::extract::{FromRequestParts, RawPathParams};
use axum::http::request::Parts;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::base::problem::ErrorKind;
use crate::base::text;

const MAX_ERROR_CHARS: usize = 300;

/// An input with no fields.
#[derive(Deserialize, JsonSchema)]
pub struct NoInput {}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct IdInput {
    pub id: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct RunInput {
    pub id: String,
    /// From 1. Default: the latest.
    pub run: Option<NonZeroUsize>,
}

pub struct RawInput {
    path_parameters: Vec<(String, String)>,
    query: String,
    /// The body of a POST, whose query is ignored.
    json: Option<Bytes>,
}

impl RawInput {
    pub async fn from_address(head: &mut Parts) -> Self {
        let mut path_parameters = Vec::new();
        // Parameters that are not UTF-8 are left out, and so are reported as missing.
        if let Ok(parameters) = RawPathParams::from_request_parts(head, &()).await {
            for (name, value) in &parameters {
                path_parameters.push((name.to_owned(), value.to_owned()));
            }
        }
        Self {
            path_parameters,
            query: head.uri.query().unwrap_or_default().to_owned(),
            json: None,
        }
    }

    pub fn set_json(&mut self, body: Bytes) {
        self.json = Some(body);
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let parsed = match &self.json {
            Some(json) => self.parse_with_json(json),
            None => self.parse_with_query(),
        };
        parsed.map_err(|error| {
            let cause = text::short(&error.to_string(), MAX_ERROR_CHARS);
            // A value that agentlab parses itself comes with its own fix.
            if let Some((cause, fix)) = cause.split_once("; ") {
                return ErrorKind::Malformed.error(cause, fix);
            }
            ErrorKind::Malformed.error(
                format!("the request cannot be read: {cause}"),
                "/api/v1/openapi.json describes it",
            )
        })
    }

    fn parse_with_query<T: DeserializeOwned>(&self) -> Result<T> {
        let from_path = serde_html_form::to_string(&self.path_parameters)?;
        let form = format!("{from_path}&{}", self.query);
        Ok(serde_html_form::from_str(&form)?)
    }

    /// A parameter of the path overrides a field of the same name.
    fn parse_with_json<T: DeserializeOwned>(&self, json: &[u8]) -> Result<T> {
        let mut fields: Map<String, Value> = if json.is_empty() {
            Map::new()
        } else {
            serde_json::from_slice(json)?
        };
        for (name, value) in &self.path_parameters {
            fields.insert(name.clone(), Value::String(value.clone()));
        }
        Ok(serde_json::from_value(Value::Object(fields))?)
    }
}
