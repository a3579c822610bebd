//! Puts the board's news in the outbox, and empties that: each channel by itself, and the oldest
//! message first.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use tokio::task::JoinSet;
use tracing::warn;

use super::Event;
use super::delivery_backoff::DeliveryBackoff;
use super::integrations::PassContext;
use crate::app::board::notices::{Notice, notices};
use crate::base::http::DeliveryError;
use crate::base::text;
use crate::integrations::channels::{self, Message};
use crate::model::integrations::Channel;
use crate::store::StateDir;
use crate::store::mask::Mask;
use crate::store::secrets::Secrets;

/// The kind of the database's notes on which notices have been put in the outbox.
const QUEUED_NOTES: &str = "told";
const MAX_MESSAGE_AGE: SignedDuration = SignedDuration::from_hours(7 * 24);

#[derive(Default)]
pub struct NotificationSender {
    /// The keys of the notices that still apply and have been put in the outbox. `None` until they
    /// have been read from the database.
    queued: Option<BTreeSet<String>>,
    /// The channels that have messages waiting.
    channels: BTreeMap<String, ChannelState>,
}

#[derive(Default)]
struct ChannelState {
    backoff: DeliveryBackoff,
    /// How many messages it refused, if it took all the others. Any message beyond that number is
    /// new, and does not wait for their retry.
    refused: Option<u32>,
}

pub struct DeliveryResult {
    channel: String,
    refused: u32,
    result: Result<(), DeliveryError>,
}

/// One attempt to send all that waits for a channel.
struct Delivery {
    state_dir: StateDir,
    name: String,
    channel: Channel,
    secrets: Secrets,
    refused: u32,
}

impl NotificationSender {
    pub fn queue_new_notices(&mut self, context: &PassContext<'_>) -> Result<()> {
        let config = &context.board.trunk.approved.config;
        if config.channels.is_empty() {
            return Ok(());
        }
        let database = context.database;
        let queued = match self.queued.take() {
            Some(queued) => queued,
            None => database.notes::<()>(QUEUED_NOTES)?.into_keys().collect(),
        };
        let current = notices(context.board, context.now);
        if !current.keys().eq(&queued) {
            let mask = context.secrets.mask(config);
            database.atomically(|| {
                for (key, notice) in &current {
                    if !queued.contains(key) {
                        queue_notice(context, notice, &mask)?;
                        database.note(QUEUED_NOTES, key, &())?;
                    }
                }
                for key in &queued {
                    if !current.contains_key(key) {
                        database.forget(QUEUED_NOTES, key)?;
                    }
                }
                Ok(())
            })?;
        }
        self.queued = Some(current.into_keys().collect());
        Ok(())
    }

    /// Returns when a channel that has failed is due again.
    pub fn start_deliveries(
        &mut self,
        context: &PassContext<'_>,
        background: &mut JoinSet<Event>,
    ) -> Result<Option<Timestamp>> {
        let configured = &context.board.trunk.approved.config.channels;
        let backlog = context.database.backlog()?;
        self.channels.retain(|name, state| {
            let has_messages = backlog.contains_key(name) && configured.contains_key(name.as_str());
            has_messages || state.backoff.is_busy
        });
        if !backlog.is_empty() {
            drop_old_messages(context)?;
        }
        for (name, channel) in configured {
            let name = name.to_string();
            let Some(&waiting) = backlog.get(&name) else {
                continue;
            };
            let state = self.channels.entry(name.clone()).or_default();
            if !state.is_due(waiting, context.now) {
                continue;
            }
            state.backoff.is_busy = true;
            let delivery = Delivery {
                state_dir: context.control.state_dir.clone(),
                name,
                channel: channel.value.clone(),
                secrets: context.secrets.clone(),
                refused: 0,
            };
            background.spawn(delivery.perform());
        }
        let states = self.channels.values();
        Ok(states.filter_map(|state| state.backoff.wakes_at()).min())
    }

    pub fn is_busy(&self) -> bool {
        self.channels.values().any(|state| state.backoff.is_busy)
    }

    pub fn finish_delivery(&mut self, delivery: DeliveryResult, now: Timestamp) {
        let subject = format!("the channel {}", delivery.channel);
        let state = self.channels.entry(delivery.channel).or_default();
        state.refused = match &delivery.result {
            Err(error) if error.is_particular => Some(delivery.refused),
            _ => None,
        };
        state.backoff.finish(&subject, delivery.result, now);
    }
}

impl ChannelState {
    fn is_due(&self, waiting: u32, now: Timestamp) -> bool {
        let has_new_message = self.refused.is_some_and(|refused| waiting > refused);
        self.backoff.may_try(now) || (has_new_message && !self.backoff.is_busy)
    }
}

impl Delivery {
    async fn perform(mut self) -> Event {
        let result = self.send_all().await;
        Event::Delivery(DeliveryResult {
            channel: self.name,
            refused: self.refused,
            result,
        })
    }

    /// A message that is refused stays in the outbox, and holds up no other.
    async fn send_all(&mut self) -> Result<(), DeliveryError> {
        let state_dir = &self.state_dir;
        let name = self.name.clone();
        let unsent = state_dir
            .with_database(move |database| database.unsent::<Message>(&name))
            .await?;
        let mut result = Ok(());
        for (id, message) in unsent {
            match channels::send(&self.channel, &self.secrets, &message).await {
                Ok(()) => {
                    state_dir
                        .with_database(move |database| database.mark_sent(id))
                        .await?;
                }
                Err(error) if error.is_particular => {
                    self.refused += 1;
                    result = Err(error);
                }
                Err(error) => return Err(error),
            }
        }
        result
    }
}

/// Puts a message in the outbox for each channel that wants the notice's topic.
fn queue_notice(context: &PassContext<'_>, notice: &Notice, mask: &Mask) -> Result<()> {
    let config = &context.board.trunk.approved.config;
    let mut message = Message::new(
        &context.control.repo.name(),
        notice.topic.word(),
        &mask.apply(&notice.title),
        &mask.apply(&notice.text),
    )?;
    message.task = notice.task.clone();
    message.question = notice.question;
    if let Some(console) = &config.console.url {
        let link = match (&notice.task, &notice.endorsement) {
            (Some(id), _) => format!("{console}/tasks/{id}"),
            (None, Some((_, approval))) => format!("{console}/review?endorse={approval}"),
            (None, None) => format!("{console}/"),
        };
        message.text = format!("{}\n\n{link}", message.text);
    }
    for (name, channel) in &config.channels {
        let mut people = notice.endorsement.iter().flat_map(|(people, _)| people);
        let is_wanted = match &channel.value.approver {
            Some(approver) => people.any(|person| person.eq_ignore_ascii_case(approver)),
            None => channel.value.wants(notice.topic),
        };
        if is_wanted {
            context
                .database
                .add_to_outbox(name, &message, context.now)?;
        }
    }
    Ok(())
}

fn drop_old_messages(context: &PassContext<'_>) -> Result<()> {
    let dropped = context
        .database
        .drop_unsent(context.now - MAX_MESSAGE_AGE)?;
    if dropped > 0 {
        let messages = text::count(dropped, "message");
        warn!("{messages} could not be sent for a week, and will not be");
    }
    Ok(())
}
