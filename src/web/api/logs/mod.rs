//! The logs of runs, executions and chats, as downloads and as streams.

mod follower;
mod sources;

use anyhow::Result;

use self::follower::LogFollower;
use self::sources::LogQuery;
pub use self::sources::{ChatLog, ExecutionLog, RunLog, find_execution};
use super::downloads;
use super::event_stream::EventStream;
use crate::web::context::RequestContext;
use crate::web::response::RawResponse;

pub fn download<Query: LogQuery>(context: &RequestContext, query: Query) -> Result<RawResponse> {
    let log = query.find(context)?;
    downloads::attachment(
        &log.path,
        &format!("{}.jsonl", log.name),
        "application/x-ndjson",
    )
}

pub fn follow<Query: LogQuery>(context: &RequestContext, query: Query) -> Result<EventStream> {
    let follower = LogFollower::new(context.state.clone(), query.find(context)?);
    EventStream::spawn(context, |sender| follower.send_to(sender))
}
