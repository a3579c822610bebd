//! The OpenAPI document, made from the route table and the types that handlers take and return.

use anyhow::Result;
use axum::http::Method;
use schemars::generate::SchemaSettings;
use schemars::{Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::auth::Access;
use super::context::RequestContext;
use super::endpoint::Endpoint;
use super::error::ErrorBody;
use super::input::NoInput;
use super::response::Json;
use super::routes;

pub fn document(_: &RequestContext, _: NoInput) -> Result<Json<Value>> {
    let mut settings = SchemaSettings::draft2020_12();
    settings.definitions_path = "/components/schemas".into();
    let mut outputs = settings.clone().for_serialize().into_generator();
    // An input's fields are divided between the parameters and the body, so it cannot be named.
    settings.inline_subschemas = true;
    let mut inputs = settings.into_generator();

    let mut paths = json!({});
    for endpoint in routes::all() {
        let input = InputSchema::new((endpoint.input_schema)(&mut inputs));
        let method = endpoint.method.as_str().to_lowercase();
        paths[endpoint.path][method] = operation(&endpoint, input, &mut outputs);
    }
    Ok(Json(json!({
        "openapi": "3.1.0",
        "info": {"title": "agentlab", "version": "1"},
        "tags": [
            {"name": "api", "description": "Later versions only add routes and fields."},
            {
                "name": "other",
                "description": "The console's own routes, and those of other programs.",
            },
        ],
        "paths": paths,
        "components": {
            "schemas": outputs.take_definitions(true),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    })))
}

fn operation(endpoint: &Endpoint, mut input: InputSchema, outputs: &mut SchemaGenerator) -> Value {
    let is_api = endpoint.path.starts_with("/api/");
    let tag = if is_api { "api" } else { "other" };
    let mut operation = json!({
        "summary": endpoint.summary,
        "tags": [tag],
        "security": security(endpoint.access),
        "responses": responses(endpoint, outputs),
    });
    let mut parameters = input.take_path_parameters(endpoint.path);
    match endpoint.method {
        Method::POST => {
            let schema = input.into_body_schema();
            operation["requestBody"] = json!({"content": {"application/json": {"schema": schema}}});
        }
        Method::PUT => {
            operation["requestBody"] = json!({"content": {"application/octet-stream": {}}});
        }
        _ => parameters.extend(input.into_query_parameters()),
    }
    operation["parameters"] = parameters.into();
    operation
}

fn security(access: Access) -> Value {
    match access {
        Access::Anyone => json!([]),
        Access::ViewerOrLoopback | Access::Viewer => json!([{"token": ["viewer"]}]),
        Access::ClientViewer => json!([{"token": ["viewer"]}, {"token": ["client viewer"]}]),
        Access::Operator => json!([{"token": ["operator"]}]),
    }
}

fn responses(endpoint: &Endpoint, outputs: &mut SchemaGenerator) -> Value {
    let success = (endpoint.output_schema)(outputs);
    let error = outputs.subschema_for::<ErrorBody>();
    json!({
        "200": {
            "description": "Done",
            "content": {endpoint.output_media_type: {"schema": success}},
        },
        "default": {
            "description": "Refused",
            "content": {"application/json": {"schema": error}},
        },
    })
}

/// The schema of a handler's input, with the fields that have yet to be placed.
struct InputSchema {
    whole: Value,
    fields: Map<String, Value>,
    required: Vec<Value>,
}

impl InputSchema {
    fn new(schema: Schema) -> Self {
        let whole = schema.to_value();
        Self {
            fields: whole["properties"].as_object().cloned().unwrap_or_default(),
            required: whole["required"].as_array().cloned().unwrap_or_default(),
            whole,
        }
    }

    fn take_path_parameters(&mut self, path: &str) -> Vec<Value> {
        let mut parameters = Vec::new();
        for name in path.split('/').filter_map(parameter_name) {
            self.required.retain(|field| field != name);
            let schema = self.fields.shift_remove(name);
            parameters.push(json!({
                "name": name,
                "in": "path",
                "required": true,
                "schema": schema.unwrap_or(json!({"type": "string"})),
            }));
        }
        parameters
    }

    fn into_query_parameters(self) -> Vec<Value> {
        let mut parameters = Vec::new();
        for (name, schema) in self.fields {
            parameters.push(json!({
                "name": name,
                "in": "query",
                "required": self.required.contains(&json!(name)),
                "schema": schema,
            }));
        }
        parameters
    }

    fn into_body_schema(self) -> Value {
        let mut schema = self.whole;
        schema["properties"] = self.fields.into();
        schema["required"] = self.required.into();
        schema
    }
}

/// Returns `id` for the segment `{id}`.
fn parameter_name(segment: &str) -> Option<&str> {
    segment.strip_prefix('{')?.strip_suffix('}')
}
