//! The OpenAPI document, from the route table and the types that its functions take and return.

use axum::http::Method;
use schemars::generate::SchemaSettings;
use schemars::{Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::call::RequestContext;
use super::route::{Json, Needs, Nothing, Outcome, Refusal, Route};
use super::routes;

pub fn document(_: &RequestContext, _: Nothing) -> Outcome<Json<Value>> {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut inputs = settings
        .clone()
        .with(|settings| settings.inline_subschemas = true)
        .into_generator();
    let (mut outputs, mut paths) = (settings.for_serialize().into_generator(), json!({}));
    for route in routes::all() {
        paths[route.path][route.method.as_str().to_lowercase()] =
            operation(&route, (route.input)(&mut inputs), &mut outputs);
    }
    let stable = "Later versions only add routes and fields.";
    Ok(Json(json!({
        "openapi": "3.1.0",
        "info": {"title": "agentlab", "version": "1"},
        "tags": [{"name": "api", "description": stable}, {"name": "other", "description": "The console's own routes, and those of other programs."}],
        "paths": paths,
        "components": {"schemas": outputs.take_definitions(true), "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    })))
}

fn operation(route: &Route, input: Schema, outputs: &mut SchemaGenerator) -> Value {
    let mut input = input.to_value();
    let mut fields: Map<String, Value> =
        input["properties"].as_object().cloned().unwrap_or_default();
    let mut required: Vec<Value> = input["required"].as_array().cloned().unwrap_or_default();
    let mut parameters = Vec::new();
    for name in route
        .path
        .split('/')
        .filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'))
    {
        required.retain(|field| field != name);
        let schema = fields
            .shift_remove(name)
            .unwrap_or(json!({"type": "string"}));
        parameters.push(json!({"name": name, "in": "path", "required": true, "schema": schema}));
    }
    let (media, schema) = route.output;
    let mut operation = json!({
        "summary": route.about,
        "tags": [if route.path.starts_with("/api/") { "api" } else { "other" }],
        "security": match route.needs {
            Needs::Nothing => json!([]),
            Needs::Nearness | Needs::Viewer => json!([{"token": ["viewer"]}]),
            Needs::Operator => json!([{"token": ["operator"]}]),
        },
        "responses": {
            "200": {"description": "Done", "content": {media: {"schema": schema(outputs)}}},
            "default": {"description": "Refused", "content": {"application/json": {"schema": outputs.subschema_for::<Refusal>()}}},
        },
    });
    match route.method {
        Method::POST => {
            (input["properties"], input["required"]) = (fields.into(), required.into());
            operation["requestBody"] = json!({"content": {"application/json": {"schema": input}}});
        }
        Method::PUT => operation["requestBody"] = json!({"content": {"application/octet-stream": {}}}),
        _ => parameters.extend(fields.into_iter().map(|(name, schema)| {
            json!({"required": required.contains(&json!(name)), "name": name, "in": "query", "schema": schema})
        })),
    }
    operation["parameters"] = parameters.into();
    operation
}
