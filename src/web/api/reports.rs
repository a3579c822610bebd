//! The reports that commands print with `--json`.

use std::num::NonZeroU16;

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::app::board::filter::TaskFilter;
use crate::app::report::{
    Audit, AuditSearch, Brief, Detail, Review, Spending, Status, Tables, Verification,
};
use crate::app::review::TaskReview;
use crate::model::values::Moment;
use crate::web::context::RequestContext;
use crate::web::input::{IdInput, NoInput, RunInput};
use crate::web::response::Json;

const DEFAULT_USAGE_DAYS: u16 = 30;

#[derive(Deserialize, JsonSchema)]
pub struct UsageInput {
    /// Today included. Default: 30.
    days: Option<NonZeroU16>,
}

#[derive(Deserialize, JsonSchema)]
pub struct AuditInput {
    #[schemars(with = "Option<String>")]
    since: Option<Moment>,
    #[serde(flatten)]
    search: AuditSearch,
}

pub fn status(context: &RequestContext, filter: TaskFilter) -> Result<Json<Status>> {
    let filter = filter.normalized();
    Status::of(&context.control, &context.board, &filter, context.now).map(Json)
}

pub fn show(context: &RequestContext, input: IdInput) -> Result<Json<Detail>> {
    let task = context.find_task(&input.id)?;
    Ok(Json(Detail::of(&context.control, &context.board, task)))
}

pub fn review(context: &RequestContext, input: IdInput) -> Result<Json<Review>> {
    let task = context.find_task(&input.id)?;
    let mut review = TaskReview::new(&context.control, &context.board, task)?;
    if context.is_limited() {
        review.keep_only_the_project();
    }
    Review::of(&context.control, &review).map(Json)
}

pub fn brief(context: &RequestContext, input: RunInput) -> Result<Json<Brief>> {
    let task = context.find_task(&input.id)?;
    Brief::of(&context.control, &context.board, task, input.run).map(Json)
}

pub fn usage(context: &RequestContext, input: UsageInput) -> Result<Json<Spending>> {
    let days = input.days.map_or(DEFAULT_USAGE_DAYS, NonZeroU16::get);
    let tables = Tables::of(&context.control, &context.board, days, context.now)?;
    Ok(Json(tables.report(None)))
}

pub fn audit(context: &RequestContext, input: AuditInput) -> Result<Json<Audit>> {
    let mut audit = Audit::of(&context.control, &context.board, |_position, approval| {
        input.since.is_none_or(|since| approval.at >= since.0)
    })?;
    audit
        .approvals
        .retain(|approval| input.search.admits(approval));
    Ok(Json(audit))
}

pub fn verify(context: &RequestContext, _: NoInput) -> Result<Json<Verification>> {
    let verification = Verification::of(&context.control.chain, &context.board.trunk);
    Ok(Json(verification))
}
