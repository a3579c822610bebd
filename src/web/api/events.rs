//! The stream that tells a page or a program when to read the board again.

use std::sync::Arc;

use anyhow::Result;

use super::event_stream::{EventSender, EventStream};
use crate::app::daemon_feed::DaemonFeed;
use crate::web::context::RequestContext;
use crate::web::input::NoInput;

pub fn changes(context: &RequestContext, _: NoInput) -> Result<EventStream> {
    let feed = context.state.feed.clone();
    EventStream::spawn(context, |sender| send_changes(feed, sender))
}

async fn send_changes(feed: Arc<DaemonFeed>, mut sender: EventSender) -> Result<()> {
    let mut boards = feed.subscribe();
    loop {
        sender.signal("change").await?;
        boards.changed().await?;
    }
}
