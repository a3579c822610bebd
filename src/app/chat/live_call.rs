//! One tiny call to an agent's model, through the broker and on the route that its runs use.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};

use super::Model;
use super::history::{Message, Speaker};
use super::wire::{self, Endpoint, Prompt};
use crate::app::control_repo::ControlRepo;
use crate::app::spending::start_of_budget_periods;
use crate::base::{clock, text};
use crate::broker::{Meter, Models, RunMonitor};
use crate::model::config::{Agent, Config, Kind};
use crate::model::names::Name;
use crate::model::spend::{Account, Allowance};
use crate::store::log::Log;
use crate::store::secrets::Secrets;

/// The daemon counts it as it does a chat's. No session has a dot in its name.
const ACCOUNT: &str = "chat.doctor.live";
/// A model that reasons may use them all before it says a word. That still shows that it is served.
const MAX_REPLY_TOKENS: u64 = 256;
const REPLY_TIMEOUT: Duration = Duration::from_secs(90);
const MAX_QUOTED_CHARS: usize = 100;

pub struct LiveCall<'a> {
    pub control: &'a ControlRepo,
    pub config: &'a Arc<Config>,
    pub secrets: &'a Secrets,
    pub name: &'a Name,
    pub agent: &'a Agent,
    pub model: Model,
}

impl LiveCall<'_> {
    /// Returns what the model said, redacted. An error has the vendor's own words.
    pub async fn make(&self) -> Result<String> {
        let endpoint = self.endpoint();
        let prompt = Prompt {
            instructions: "This is a test of the connection.",
            messages: &[Message {
                speaker: Speaker::Person,
                text: "Reply with the word OK.".into(),
            }],
            max_reply_tokens: MAX_REPLY_TOKENS,
        };
        let request = wire::request(&self.model, endpoint, &prompt);
        let models = Arc::new(self.models()?);
        let mask = self.secrets.mask(self.config);
        let no_log = Log::append_to(Path::new("/dev/null"), mask.clone())?;
        let monitor = Arc::new(RunMonitor::new(no_log));
        let asking = async {
            let reply = models
                .ask(
                    &monitor,
                    &request.route,
                    &request.headers,
                    &request.body,
                    MAX_REPLY_TOKENS,
                )
                .await?;
            let bytes = axum::body::to_bytes(reply.into_body(), usize::MAX)
                .await
                .ok()?;
            serde_json::from_slice::<serde_json::Value>(&bytes).ok()
        };
        let outcome = tokio::time::timeout(REPLY_TIMEOUT, asking).await;
        models.meter.save().await;

        let provider = &self.model.provider.name;
        let Ok(response) = outcome else {
            let seconds = REPLY_TIMEOUT.as_secs();
            bail!("{provider} did not answer within {seconds} seconds");
        };
        let observed = monitor.taken();
        match (&observed.cutoff, &observed.trouble, response) {
            (Some(cutoff), ..) => bail!("{cutoff}"),
            (None, Some(trouble), _) => bail!("{trouble}"),
            (None, None, None) => bail!("{provider} sent a reply that is not JSON"),
            (None, None, Some(response)) => {
                let words = wire::completion(endpoint, &response).text;
                Ok(text::short(&mask.apply(&words), MAX_QUOTED_CHARS))
            }
        }
    }

    fn endpoint(&self) -> Endpoint {
        if self.agent.kind == Kind::Codex {
            return Endpoint::OpenAiResponses;
        }
        Endpoint::of(&self.model)
    }

    /// The call is held to the agent's budgets. It waits out no limit, so that the person sees it.
    fn models(&self) -> Result<Models> {
        let now = clock::now();
        let control = self.control;
        let since = start_of_budget_periods(&self.config.timezone, now);
        let saved = control.state_dir.create_database()?.spend_since(since)?;
        control.spend.lock().catch_up(saved);

        let account = Account {
            task: ACCOUNT.parse().map_err(anyhow::Error::msg)?,
            run: now,
            agent: self.name.clone(),
            project: None,
        };
        let allowance = Allowance::new(self.config, self.agent.budget, None, now);
        let spend = control.spend.clone();
        let meter = Meter::new(account, allowance, spend, control.state_dir.clone());
        let mut provider = self.model.provider.clone();
        provider.max_wait = Duration::ZERO;
        Models::new(self.config.clone(), provider, self.secrets, meter)
    }
}
