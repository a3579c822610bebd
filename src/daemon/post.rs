//! Puts the board's news in the outbox, and empties that: each channel by itself, oldest message first.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use tokio::task::JoinSet;

use super::Event;
use super::backoff::Backoff;
use crate::app::board::Board;
use crate::app::board::notices::notices;
use crate::app::control_repo::ControlRepo;
use crate::base::http::DeliveryError;
use crate::base::text;
use crate::integrations::channels::{self, Message};
use crate::model::edges::Channel;
use crate::store::secrets::Secrets;
use crate::store::{Database, StateDir};

const TOLD: &str = "told";
const GIVE_UP: SignedDuration = SignedDuration::from_hours(7 * 24);

#[derive(Default)]
pub struct NotificationSender {
    /// The keys of the notices that stand and have been posted.
    told: Option<BTreeSet<String>>,
    channels: BTreeMap<String, Backoff>,
    /// How many messages each channel has refused. One more than that is new, and does not wait with them.
    refused: BTreeMap<String, u32>,
}

impl NotificationSender {
    pub fn collect(
        &mut self,
        control: &ControlRepo,
        database: &Database,
        board: &Board,
        secrets: &Secrets,
        now: Timestamp,
    ) -> Result<()> {
        let config = &board.trunk.approved.config;
        if config.channels.is_empty() {
            return Ok(());
        }
        let told = match self.told.take() {
            Some(told) => told,
            None => database.notes::<()>(TOLD)?.into_keys().collect(),
        };
        let standing = notices(board, now);
        if !standing.keys().eq(&told) {
            let mask = secrets.mask(config);
            database.atomically(|| {
                for (key, notice) in standing.iter().filter(|(key, _)| !told.contains(*key)) {
                    let message = Message::new(
                        &control.repo.name(),
                        notice.topic.word(),
                        &mask.apply(&notice.title),
                        &mask.apply(&notice.text),
                    )?;
                    let page = notice
                        .task
                        .as_ref()
                        .map(|id| format!("tasks/{id}"))
                        .unwrap_or_default();
                    let url = config
                        .console
                        .url
                        .as_ref()
                        .map(|console| format!("{console}/{page}"));
                    let text = [message.text.as_str()]
                        .into_iter()
                        .chain(url.as_deref())
                        .collect::<Vec<_>>()
                        .join("\n\n");
                    let message = Message {
                        task: notice.task.clone(),
                        question: notice.question,
                        text,
                        ..message
                    };
                    let mut wanting = config
                        .channels
                        .iter()
                        .filter(|(_, channel)| channel.value.wants(notice.topic));
                    wanting.try_for_each(|(name, _)| database.post(name, &message, now))?;
                    database.note(TOLD, key, &())?;
                }
                told.iter()
                    .filter(|key| !standing.contains_key(*key))
                    .try_for_each(|key| database.forget(TOLD, key))
            })?;
        }
        self.told = Some(standing.into_keys().collect());
        Ok(())
    }

    /// Returns when a channel that has failed is due again.
    pub fn send(
        &mut self,
        (home, database): (&StateDir, &Database),
        board: &Board,
        secrets: &Secrets,
        tasks: &mut JoinSet<Event>,
        now: Timestamp,
    ) -> Result<Option<Timestamp>> {
        let (backlog, channels) = (database.backlog()?, &board.trunk.approved.config.channels);
        self.channels.retain(|name, backoff| {
            backoff.is_busy || backlog.contains_key(name) && channels.contains_key(&**name)
        });
        let dropped = if backlog.is_empty() {
            0
        } else {
            database.drop_unsent(now - GIVE_UP)?
        };
        if dropped > 0 {
            tracing::warn!(
                "{} could not be sent for a week, and will not be",
                text::count(dropped, "message")
            );
        }
        for (name, channel) in channels
            .iter()
            .filter(|(name, _)| backlog.contains_key(&***name))
        {
            let backoff = self.channels.entry(name.to_string()).or_default();
            let has_news = self
                .refused
                .get(&**name)
                .is_some_and(|refused| backlog[&**name] > *refused);
            if backoff.may_try(now) || has_news && !backoff.is_busy {
                backoff.is_busy = true;
                let (home, name, channel, secrets) = (
                    home.clone(),
                    name.to_string(),
                    channel.value.clone(),
                    secrets.clone(),
                );
                tasks.spawn(async move {
                    let mut refused = 0;
                    let result = empty(&home, &name, &channel, &secrets, &mut refused).await;
                    Event::Sent(name, refused, result)
                });
            }
        }
        Ok(self.channels.values().filter_map(Backoff::wakes_at).min())
    }

    pub fn done(
        &mut self,
        channel: String,
        refused: u32,
        result: Result<(), DeliveryError>,
        now: Timestamp,
    ) {
        self.refused.remove(&channel);
        if result.as_ref().is_err_and(|setback| setback.is_particular) {
            self.refused.insert(channel.clone(), refused);
        }
        let what = format!("the channel {channel}");
        self.channels
            .entry(channel)
            .or_default()
            .done(&what, result, now);
    }
}

/// A message that is refused stays, and holds up no other.
async fn empty(
    home: &StateDir,
    name: &str,
    channel: &Channel,
    secrets: &Secrets,
    refused: &mut u32,
) -> Result<(), DeliveryError> {
    let (unsent, mut result) = (home.create_database()?.unsent::<Message>(name)?, Ok(()));
    for (id, message) in unsent {
        match channels::send(channel, secrets, &message).await {
            Ok(()) => home.create_database()?.mark_sent(id)?,
            Err(setback) if setback.is_particular => {
                (result, *refused) = (Err(setback), *refused + 1)
            }
            Err(setback) => return Err(setback),
        }
    }
    result
}
