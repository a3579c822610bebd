//! Holds new runs, and lets them start again.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::names::Name;
use crate::web::context::RequestContext;
use crate::web::response::{Done, Json};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PauseInput {
    /// Default: every agent's.
    agent: Option<Name>,
}

pub fn pause(context: &RequestContext, input: PauseInput) -> Result<Json<Done>> {
    set_paused(context, input, true)
}

pub fn resume(context: &RequestContext, input: PauseInput) -> Result<Json<Done>> {
    set_paused(context, input, false)
}

fn set_paused(context: &RequestContext, input: PauseInput, paused: bool) -> Result<Json<Done>> {
    let agent = input.agent.as_deref();
    let control = &context.control;
    control.pause(context.config(), agent, paused, context.now)?;
    Ok(Json(Done {}))
}
