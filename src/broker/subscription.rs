//! Counts what a CLI with a login says that it has used. The broker cannot see its calls.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Cutoff, Meter, Refusal};
use crate::agents::{Billing, Claims};
use crate::base::clock;
use crate::model::config::Config;
use crate::model::prices::{Price, Tokens};
use crate::model::spend::{Line, Spend, Spent, Usage};

pub struct Subscription {
    meter: Arc<Meter>,
    config: Arc<Config>,
    /// What has been counted so far, by model.
    counted: BTreeMap<String, Counted>,
}

struct Counted {
    line: Line,
    usage: Usage,
}

impl Subscription {
    pub fn new(meter: Arc<Meter>, config: Arc<Config>) -> Self {
        Self {
            meter,
            config,
            counted: BTreeMap::new(),
        }
    }

    /// Counts the run's figures so far in place of its earlier ones.
    pub fn count(&mut self, claims: &Claims) {
        let mut earlier = std::mem::take(&mut self.counted);
        for (model, tokens) in &claims.usage {
            let Counted { line, usage: old } = earlier.remove(model).unwrap_or_else(|| Counted {
                line: Spend::line(clock::now(), model),
                usage: Usage::default(),
            });
            let usage = self.usage(model, *tokens, claims);
            self.meter.revise(&line, old, usage);
            self.counted.insert(model.clone(), Counted { line, usage });
        }
        // The CLI's final figures may name other models than its running ones did.
        for Counted { line, usage } in earlier.into_values() {
            self.meter.revise(&line, usage, Usage::default());
        }
    }

    /// Why the run must stop, if the vendor is charging for it and a budget is spent.
    pub fn cutoff(&self, claims: &Claims) -> Option<Cutoff> {
        if !matches!(claims.billing, Billing::Overage | Billing::Mixed) {
            return None;
        }
        let spent = self.meter.spent()?;
        Some(match &spent {
            // Budgets do not hold an agent with a login, so it is held as it would be at its plan's
            // limit. For one client's budget, that would hold the other clients' tasks too.
            Spent::Period { spender, until, .. } if !spender.is_client_or_project() => {
                Cutoff::Provider(
                    Refusal::Limit(Some(*until)),
                    format!("the subscription is on paid extra usage, and {spent}"),
                )
            }
            _ => Cutoff::Budget(spent),
        })
    }

    fn usage(&self, model: &str, tokens: Tokens, claims: &Claims) -> Usage {
        let billing = claims.billing;
        let usage = Usage {
            requests: 1,
            tokens,
            ..Usage::default()
        };
        if matches!(billing, Billing::Unknown | Billing::Included) {
            return Usage {
                subscription: 1,
                ..usage
            };
        }
        let now = clock::now();
        let price = self.config.vendor_price(model, now);
        // These are the tokens of many requests, so their sum says nothing of how long a prompt
        // was.
        let cost = price
            .unwrap_or_else(|| Price::assumed(model, now))
            .for_short_prompts()
            .of(claims.overage(model));
        match (price, billing) {
            (None, _) => Usage {
                unpriced: 1,
                assumed_usd: cost,
                ..usage
            },
            // The CLI gives the output of the whole run only, so the share that came after the
            // limit is an estimate.
            (_, Billing::Mixed) => Usage {
                subscription: 1,
                assumed_usd: cost,
                ..usage
            },
            _ => Usage { usd: cost, ..usage },
        }
    }
}
