//! One call to a chat's model, metered and held to the budgets as an agent's calls are.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::output::{Output, Screen};
use super::recovery::{ModelCall, OpenTurn};
use super::wire::{self, Endpoint, MAX_REPLY_TOKENS, ModelRequest, Prompt};
use super::{Chat, History, Model, Reply, streaming};
use crate::app::spending::start_of_budget_periods;
use crate::base::clock;
use crate::base::problem::refuse;
use crate::broker::{Cutoff, Meter, Models, RunMonitor};
use crate::model::names::Name;
use crate::model::prices::{Price, Tokens};
use crate::model::spend::{Account, Allowance, CHAT_AGENT, Limit, Owner, Spend, Spent, Usage};
use crate::store::Database;
use crate::store::log::Log;

const MAX_HISTORY_BYTES: usize = 1 << 20;
const REPLY_TIMEOUT: Duration = Duration::from_secs(600);
/// A person is watching, so a limit or an overload is waited out for no longer than this.
const MAX_LIMIT_WAIT: Duration = Duration::from_secs(60);
/// For estimating the tokens of a request whose usage is never reported.
const BYTES_PER_TOKEN: u64 = 4;

impl Chat {
    pub(super) async fn ask(
        &self,
        model: &Model,
        history: &History,
        log: Log,
        screen: Screen,
        stop: &CancellationToken,
    ) -> Result<Reply> {
        let now = clock::now();
        let request = self.request(model, history)?;
        let allowance = self.allowance(now)?;
        // Each call has an account of its own, so that no two processes ever write the same one.
        let account = Account {
            task: super::account(&self.session),
            run: now,
            agent: CHAT_AGENT.parse().map_err(anyhow::Error::msg)?,
            project: None,
        };
        let call = ModelCall {
            account: account.clone(),
            line: Spend::line(now, &model.name),
            guess: self.assumed_usage(model, &request, now),
        };
        OpenTurn { call: Some(call) }.save(&self.state_dir, &self.session)?;

        let mut provider = model.provider.clone();
        provider.max_wait = provider.max_wait.min(MAX_LIMIT_WAIT);
        let meter = Meter::new(
            account,
            allowance,
            self.spend.clone(),
            self.state_dir.clone(),
        );
        let config = self.approved.config.clone();
        let models = Arc::new(Models::new(config, provider, &self.secrets, meter)?);
        let monitor = Arc::new(RunMonitor::new(log.clone()));
        let output = Output::new(log, screen);
        let asking = async {
            let response = models
                .ask(
                    &monitor,
                    &request.route,
                    &request.headers,
                    &request.body,
                    MAX_REPLY_TOKENS,
                )
                .await?;
            Some(streaming::read(Endpoint::of(model), response, &output).await)
        };
        let outcome = stop
            .run_until_cancelled(tokio::time::timeout(REPLY_TIMEOUT, asking))
            .await;
        models.meter.save().await;

        let provider = &model.provider.name;
        let Ok(completion) = outcome.context("it was stopped")? else {
            bail!("{provider} did not answer within ten minutes");
        };
        if let Some(completion) = completion
            && !completion.text.trim().is_empty()
        {
            return Ok(Reply::read(
                &model.name,
                &completion.text,
                completion.is_whole,
            ));
        }
        let observed = monitor.taken();
        match (&observed.cutoff, &observed.trouble) {
            (Some(Cutoff::Budget(Spent::Task(Limit { amount, .. }))), _) => refuse!(
                "this chat's budget of {amount} is spent",
                "go on in a new session, or raise it in the config"
            ),
            (Some(cutoff), _) => bail!("{cutoff}"),
            (None, Some(trouble)) => bail!("{trouble}"),
            (None, None) => bail!("{provider} sent a reply with no text"),
        }
    }

    fn request(&self, model: &Model, history: &History) -> Result<ModelRequest> {
        let messages = history.messages();
        let size: usize = messages.iter().map(|message| message.text.len()).sum();
        if size > MAX_HISTORY_BYTES {
            refuse!("this chat has passed 1 MiB", "go on in a new session");
        }
        let targets = super::export::target_names(&self.approved.config);
        let instructions = format!("{}{targets}", include_str!("instructions.md"));
        let prompt = Prompt {
            instructions: &instructions,
            messages: &messages,
            max_reply_tokens: MAX_REPLY_TOKENS,
        };
        let endpoint = Endpoint::of(model);
        Ok(streaming::ask_for_stream(
            endpoint,
            wire::request(model, endpoint, &prompt),
        ))
    }

    /// Brings the spend up to date with other processes, and returns the limits on this session.
    fn allowance(&self, now: Timestamp) -> Result<Allowance> {
        let database = self.state_dir.create_database()?;
        let config = &self.approved.config;
        let since = start_of_budget_periods(&config.timezone, now);
        let saved = spend_under_budgets(&database, &self.session, since)?;
        self.spend.lock().catch_up(saved);
        let began = database.chat_began(&self.session)?;
        let mut allowance = Allowance::new(config, config.chat.budget, None, began);
        allowance.owner = Owner::Chat;
        // The limit on one run holds for the session as a whole, and not for each call.
        let run_limit = allowance.run.take();
        allowance.task = allowance.task.into_iter().chain(run_limit).min();
        Ok(allowance)
    }

    /// What the call is counted as if its reply is never seen.
    fn assumed_usage(&self, model: &Model, request: &ModelRequest, now: Timestamp) -> Usage {
        let tokens = Tokens {
            input: request.body.to_string().len() as u64 / BYTES_PER_TOKEN,
            output: MAX_REPLY_TOKENS,
            ..Tokens::default()
        };
        let known_price = self
            .approved
            .config
            .price(&model.provider, &model.name, now);
        let price = known_price.unwrap_or_else(|| Price::assumed(&model.name, now));
        Usage {
            requests: 1,
            unreported: 1,
            assumed_usd: price.of(tokens),
            ..Usage::default()
        }
    }
}

/// Reads what a session's budgets count: all spending `since`, and the session's own of any age.
fn spend_under_budgets(database: &Database, session: &Name, since: Timestamp) -> Result<Spend> {
    let mut spend = database.spend_since(since)?;
    spend.catch_up(database.spend_on_task(&super::account(session))?);
    Ok(spend)
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;
    use crate::store::StateDir;

    fn record_call(database: &mut Database, task: &str, time: &str) {
        let account = Account {
            task: task.parse().unwrap(),
            run: time.parse().unwrap(),
            agent: "chat".parse().unwrap(),
            project: None,
        };
        let usage = Usage {
            requests: 1,
            ..Usage::default()
        };
        let line = Spend::line(account.run, "model");
        let mut spend = Spend::default();
        spend.revise(&account, &line, Usage::default(), usage);
        database.save_spend(&account, &Mutex::new(spend)).unwrap();
    }

    #[test]
    fn a_budget_check_reads_the_period_and_all_of_its_own_session() {
        let folder = tempfile::tempdir().unwrap();
        let state_dir = StateDir::under(folder.path(), "repo".into());
        let mut database = state_dir.create_database().unwrap();
        record_call(&mut database, "chat.mine", "2026-01-10T00:00:00Z");
        record_call(&mut database, "chat.other", "2026-01-10T00:00:00Z");
        record_call(&mut database, "old", "2026-01-10T00:00:00Z");
        record_call(&mut database, "recent", "2026-06-10T00:00:00Z");

        let session = "mine".parse().unwrap();
        let since = "2026-06-01T00:00:00Z".parse().unwrap();
        let spend = spend_under_budgets(&database, &session, since).unwrap();
        let tasks: Vec<&str> = spend.all().map(|(task, ..)| &**task).collect();
        assert_eq!(tasks, ["chat.mine", "recent"]);
    }
}
