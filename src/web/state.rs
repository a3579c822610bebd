//! What the server keeps between requests.

use std::sync::Arc;

use super::api::chats::ChatTurns;
use super::api::event_stream::StreamSlots;
use super::apps::Apps;
use super::auth::AuthState;
use super::combinations::Combinations;
use super::hooks::Deliveries;
use super::metrics::SpendTotals;
use crate::app::daemon_feed::DaemonFeed;
use crate::app::watch::LogWatcher;
use crate::store::StateDir;
use crate::store::secrets::Secrets;

pub struct AppState {
    pub(super) feed: Arc<DaemonFeed>,
    pub(super) state_dir: StateDir,
    pub(super) secrets: Secrets,
    pub(super) auth: AuthState,
    pub(super) deliveries: Deliveries,
    pub(super) logs: LogWatcher,
    pub(super) stream_slots: StreamSlots,
    pub(super) apps: Apps,
    pub(super) combinations: Combinations,
    pub(super) chat_turns: ChatTurns,
    pub(super) spend_totals: SpendTotals,
}

impl AppState {
    pub fn new(state_dir: StateDir, secrets: Secrets, feed: Arc<DaemonFeed>) -> Arc<Self> {
        Arc::new(Self {
            feed,
            state_dir,
            secrets,
            auth: AuthState::default(),
            deliveries: Deliveries::default(),
            logs: LogWatcher::default(),
            stream_slots: StreamSlots::default(),
            apps: Apps::default(),
            combinations: Combinations::default(),
            chat_turns: ChatTurns::default(),
            spend_totals: SpendTotals::default(),
        })
    }
}
