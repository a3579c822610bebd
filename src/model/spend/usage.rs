//! Requests to a model, with their tokens and cost.

use serde::{Deserialize, Serialize};

use crate::base::text;
use crate::model::money::Usd;
use crate::model::prices::Tokens;

/// Requests to one model, added up. This is a stored format.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(default)]
pub struct Usage {
    pub requests: u64,
    /// How many were to a model with no price.
    pub unpriced: u64,
    /// How many replies ended without saying what they had used.
    pub unreported: u64,
    /// How many are whole runs on a subscription, as their CLI reported them.
    pub subscription: u64,
    pub tokens: Tokens,
    /// The cost of the other requests.
    pub usd: Usd,
    /// What budgets count for the unpriced and the unreported. It is a guess, so it is never
    /// shown as a cost.
    pub assumed_usd: Usd,
}

impl Usage {
    /// `None` if no request has a known cost.
    pub fn cost(self) -> Option<Usd> {
        let without_a_price = self.unpriced + self.unreported + self.subscription;
        // A reply that was cut has a known cost for the part that it reported.
        let is_known = self.usd > Usd::ZERO || self.requests > without_a_price;
        is_known.then_some(self.usd)
    }

    /// What budgets count.
    pub fn counted(self) -> Usd {
        self.usd + self.assumed_usd
    }

    /// What is known to have been spent, and what is not known. Empty if no model was called.
    pub fn describe(self) -> String {
        let mut parts = Vec::new();
        if let Some(cost) = self.cost() {
            parts.push(cost.to_string());
        }
        let unknown = [
            (self.unpriced, "unpriced call"),
            (self.unreported, "unmetered call"),
            (self.subscription, "subscription run"),
        ];
        for (count, noun) in unknown {
            if count > 0 {
                parts.push(text::count(count as usize, noun));
            }
        }
        parts.join(" + ")
    }

    pub(super) fn saturating_sub(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }

    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            requests: with(self.requests, other.requests),
            unpriced: with(self.unpriced, other.unpriced),
            unreported: with(self.unreported, other.unreported),
            subscription: with(self.subscription, other.subscription),
            tokens: self.tokens.combine(other.tokens, with),
            usd: Usd(with(self.usd.0, other.usd.0)),
            assumed_usd: Usd(with(self.assumed_usd.0, other.assumed_usd.0)),
        }
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        *self = self.combine(other, u64::saturating_add);
    }
}

impl std::iter::Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| {
            sum.combine(part, u64::saturating_add)
        })
    }
}
