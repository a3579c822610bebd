//! One run's spending: checked before each request, and counted as each reply says what it used.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::clock;
use crate::documents::money::Usd;
use crate::documents::prices::{Price, Tokens};
use crate::problem::one_line;
use crate::store::Home;
use crate::store::meter::{Account, Allowance, Line, Spend, Spent, Usage};

pub struct Meter {
    account: Account,
    allowance: Allowance,
    /// Shared by every run, so that each sees at once what the others spend.
    spend: Arc<Mutex<Spend>>,
    home: Home,
    changed: Notify,
}

/// One request. Until its reply reports, it counts as a guess, so that hanging up early is not free.
pub struct Tab {
    meter: Arc<Meter>,
    line: Line,
    price: Option<Price>,
    /// The vendors' faster tiers cost about this many times their standard one.
    factor: u64,
    counted: Usage,
    /// What it counts as if it ends unreported. `None`: it has reported, or was refused.
    guess: Option<Tokens>,
}

impl Meter {
    pub fn new(account: Account, allowance: Allowance, spend: Arc<Mutex<Spend>>, home: Home) -> Arc<Self> {
        Arc::new(Self { account, allowance, spend, home, changed: Notify::new() })
    }

    pub fn open(
        self: &Arc<Self>,
        model: &str,
        price: Option<Price>,
        is_fast: bool,
        bytes: usize,
    ) -> Result<Tab, Spent> {
        let now = clock::now();
        if !price.is_some_and(Price::is_free) {
            self.allowance.check(&self.spend.lock(), &self.account, now).map_or(Ok(()), Err)?;
        }
        Ok(Tab {
            meter: self.clone(),
            line: Spend::line(now, model),
            price,
            factor: if is_fast { 2 } else { 1 },
            counted: Usage::default(),
            guess: Some(Tokens { input: bytes as u64 / 4, ..Tokens::default() }),
        })
    }

    /// What a CLI with a login says that it used. The broker cannot see its calls, and they cost no dollars.
    pub async fn add_subscription_use(&self, model: &str, tokens: Tokens) {
        let usage = Usage { requests: 1, subscription: 1, tokens, ..Usage::default() };
        self.spend.lock().revise(&self.account, &Spend::line(clock::now(), model), Usage::default(), usage);
        self.save().await;
    }

    /// Never ends. The disk is written here so that no reply waits for it.
    pub async fn keep_saved(&self) {
        loop {
            self.changed.notified().await;
            self.save().await;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    pub async fn save(&self) {
        if self.spend.lock().lines(&self.account).next().is_none() {
            return;
        }
        let (home, account, spend) = (self.home.clone(), self.account.clone(), self.spend.clone());
        let saved = tokio::task::spawn_blocking(move || home.create_database()?.save_spend(&account, &spend));
        if let Ok(Err(error)) = saved.await {
            tracing::warn!("what {} has spent could not be saved: {}", self.account.task, one_line(&error));
        }
    }
}

impl Tab {
    pub fn report(&mut self, tokens: Tokens) {
        self.guess = None;
        let (usage, cost) = (Usage { requests: 1, tokens, ..Usage::default() }, self.cost(tokens));
        self.count(match self.price {
            Some(_) => Usage { usd: cost, ..usage },
            None => Usage { unpriced: 1, assumed_usd: cost, ..usage },
        });
    }

    /// Most of a stream's bytes are the wrapping of its events.
    pub fn saw(&mut self, bytes: usize) {
        self.expect(bytes.div_ceil(16) as u64);
    }

    pub fn expect(&mut self, output: u64) {
        self.guess.iter_mut().for_each(|guess| guess.output += output);
    }

    /// The provider refused it, so it costs no more than it has reported.
    pub fn void(&mut self) {
        self.guess = None;
    }

    pub fn is_unreported(&self) -> bool {
        self.guess.is_some()
    }

    fn cost(&self, tokens: Tokens) -> Usd {
        Usd(self.price.unwrap_or(Price::ASSUMED).of(tokens).0.saturating_mul(self.factor))
    }

    fn count(&mut self, usage: Usage) {
        let Meter { account, spend, changed, .. } = &*self.meter;
        spend.lock().revise(account, &self.line, std::mem::replace(&mut self.counted, usage), usage);
        changed.notify_one();
    }
}

impl Drop for Tab {
    fn drop(&mut self) {
        if let Some(guess) = self.guess {
            self.count(Usage {
                requests: 1,
                unreported: 1,
                assumed_usd: self.cost(guess),
                ..Usage::default()
            });
        }
    }
}
