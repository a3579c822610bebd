//! What a CLI says of its provider: what it has used, how that is billed, and any refusal.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::model::prices::Tokens;

/// These matter only with a login, when the broker cannot see for itself.
#[derive(Default)]
pub struct Claims {
    pub usage: BTreeMap<String, Tokens>,
    pub refusal: Option<Refused>,
    pub billing: Billing,
    /// The latest call was paid extra usage.
    pub is_on_overage: bool,
    /// The tokens of the finished turns that the plan covered, and of those that it did not, by
    /// model.
    pub included: BTreeMap<String, Tokens>,
    pub charged: BTreeMap<String, Tokens>,
    /// The model has called a tool, so the login was good at the start.
    pub has_called_a_tool: bool,
}

impl Claims {
    /// Counts the tokens since the last turn as included or as charged.
    ///
    /// The CLI may report a change before or after the reply that brought it, so this waits for a
    /// turn's end.
    pub(super) fn end_turn(&mut self) {
        for (model, total) in &self.usage {
            let included = self.included.entry(model.clone()).or_default();
            let charged = self.charged.entry(model.clone()).or_default();
            if self.is_on_overage {
                *charged = total.without(*included);
            } else {
                *included = total.without(*charged);
            }
        }
    }

    /// The tokens of a model that the plan is not known to have covered.
    pub fn overage(&self, model: &str) -> Tokens {
        let of_model =
            |tokens: &BTreeMap<String, Tokens>| tokens.get(model).copied().unwrap_or_default();
        match self.billing {
            Billing::Unknown | Billing::Included => Tokens::default(),
            Billing::Overage => of_model(&self.usage),
            Billing::Mixed => of_model(&self.usage).without(of_model(&self.included)),
        }
    }
}

/// Whether the vendor charges for a subscription's calls, as it does past the plan's limit.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum Billing {
    #[default]
    Unknown,
    Included,
    Overage,
    /// Some calls of the run were included and some were charged.
    Mixed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refused {
    /// A usage limit, with its end if the CLI gives one.
    Limit(Option<Timestamp>),
    /// The account has no credit left, or has reached a cap on its spending.
    NoCredit,
    /// The vendor had no capacity for as long as the CLI kept trying.
    Overload,
    /// The vendor does not serve this account, or not without a further setting.
    Account,
    SignedOut,
}

/// What a later run needs in order to resume the session.
#[derive(Default)]
pub struct SessionClaims {
    pub id: Option<String>,
    /// The tokens of all of the session's runs, by model.
    pub usage: BTreeMap<String, Tokens>,
}
