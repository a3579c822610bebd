//! The stream that tells a page or a program when to read the board again.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::event_stream::{EventSender, EventStream};
use crate::app::board::client_view::ClientView;
use crate::app::daemon_feed::DaemonFeed;
use crate::model::names::Name;
use crate::web::context::RequestContext;
use crate::web::input::NoInput;

pub fn changes(context: &RequestContext, _: NoInput) -> Result<EventStream> {
    let feed = context.state.feed.clone();
    match context.caller.client().cloned() {
        Some(client) => {
            EventStream::spawn(context, |sender| send_own_changes(feed, client, sender))
        }
        None => EventStream::spawn(context, |sender| send_changes(feed, sender)),
    }
}

async fn send_changes(feed: Arc<DaemonFeed>, mut sender: EventSender) -> Result<()> {
    let mut boards = feed.subscribe();
    loop {
        sender.signal("change").await?;
        boards.changed().await?;
    }
}

/// A viewer of one client must not learn when there is work for another.
async fn send_own_changes(
    feed: Arc<DaemonFeed>,
    client: Name,
    mut sender: EventSender,
) -> Result<()> {
    let mut boards = feed.subscribe();
    let mut signalled = None;
    loop {
        let latest = feed.latest().context("there is no board")?;
        let digest = Some(ClientView::new(&latest.board, &client).digest(&latest.board));
        drop(latest);
        if digest != signalled {
            sender.signal("change").await?;
            signalled = digest;
        }
        boards.changed().await?;
        sender.check_credential().await?;
    }
}
