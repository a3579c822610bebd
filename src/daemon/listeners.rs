//! Listens on each Telegram channel that has `users`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::task::JoinSet;

use super::backoff::Backoff;
use crate::app::board::notices;
use crate::app::daemon_feed::DaemonFeed;
use crate::app::submit::requests::Relayed;
use crate::base::http::DeliveryError;
use crate::base::{clock, text};
use crate::gate::Approved;
use crate::integrations::channels::Message;
use crate::integrations::channels::telegram::{self, Command, Heard};
use crate::model::edges::Channel;
use crate::model::names::Sha;
use crate::store::StateDir;
use crate::store::secrets::Secrets;

#[derive(Default)]
pub struct Listeners {
    approval: Option<Sha>,
    /// Dropping them ends them.
    running: JoinSet<()>,
}

#[derive(Clone)]
pub struct TelegramListener {
    pub repo: String,
    pub home: StateDir,
    pub secrets: Secrets,
    pub feed: Arc<DaemonFeed>,
}

impl Listeners {
    pub fn follow(&mut self, approved: &Approved, ear: impl Fn() -> TelegramListener) {
        if self.approval.replace(approved.commit) != Some(approved.commit) {
            self.running = JoinSet::new();
            for (name, channel) in approved
                .config
                .channels
                .iter()
                .filter(|(_, channel)| !channel.value.users.is_empty())
            {
                self.running
                    .spawn(ear().listen(name.to_string(), channel.value.clone()));
            }
        }
    }
}

impl TelegramListener {
    async fn listen(self, name: String, channel: Channel) {
        let (mut offset, mut backoff) = (None, Backoff::default());
        while let Some(variable) = &channel.secret {
            let round = async {
                for heard in
                    telegram::listen(&channel, self.secrets.require(variable)?.expose(), offset)
                        .await?
                {
                    let next = heard.update + 1;
                    self.take(&name, heard)?;
                    offset = Some(next);
                }
                Ok::<_, DeliveryError>(())
            };
            backoff.done(&format!("listening on {name}"), round.await, clock::now());
            let wait = backoff
                .retry_at
                .and_then(|at| clock::now().duration_until(at).try_into().ok());
            tokio::time::sleep(wait.unwrap_or(Duration::from_millis(100))).await;
        }
    }

    /// On disk before Telegram is told that it has arrived.
    fn take(
        &self,
        channel: &str,
        Heard {
            update,
            chat,
            user,
            command,
        }: Heard,
    ) -> Result<()> {
        let (database, now) = (self.home.create_database()?, clock::now());
        let reply = |title, words: &str| {
            database.post(
                channel,
                &Message {
                    chat: Some(chat),
                    ..Message::new(&self.repo, "reply", title, words)?
                },
                now,
            )
        };
        match command {
            Command::Ignored => return Ok(()),
            Command::Stranger => {
                tracing::warn!("{channel}: user {user} is not in its `users`, and is ignored")
            }
            Command::Status => {
                let digest = self
                    .feed
                    .latest()
                    .map(|latest| notices::digest(&latest.board));
                reply("status", &digest.unwrap_or_default())?
            }
            Command::Help(words) => reply("commands", words)?,
            Command::Relay(request) => {
                // Update ids start again at random after a quiet week.
                let key = format!(
                    "telegram {channel} {update} {}",
                    &text::digest([serde_json::to_string(&request)?])[..16]
                );
                let relayed = Relayed {
                    request,
                    by: format!("Telegram user {user}"),
                    reply_to: Some((channel.into(), chat)),
                    seen: None,
                };
                if database.receive_unless_waiting(&key, &relayed, now)? != key {
                    reply(
                        "not committed yet",
                        "The daemon has that request already, and commits it once.",
                    )?;
                }
            }
        }
        self.home.ring()
    }
}
