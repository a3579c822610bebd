//! The stream that tells a page or a program when to read the board again.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::event_stream::{EventSender, EventStream};
use crate::app::board::client_view::ClientView;
use crate::app::daemon_feed::DaemonFeed;
use crate::model::names::Name;
use crate::model::task_status::State;
use crate::web::context::RequestContext;
use crate::web::input::NoInput;

/// A run spends money without changing the board, so its pages are refreshed this often.
const SPEND_INTERVAL: Duration = Duration::from_secs(5);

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
        let is_spending = feed
            .latest()
            .is_some_and(|latest| latest.board.count_in(State::Running) > 0);
        tokio::select! {
            changed = boards.changed() => changed?,
            () = tokio::time::sleep(SPEND_INTERVAL), if is_spending => {}
        }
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
