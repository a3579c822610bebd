//! What has been spent in a period, against its budget.

use maud::{Markup, html};

use crate::model::money::Usd;

/// `shown` is the spending in words, and `counted` is what the budget counts of it.
pub fn budget_meter(period: &str, shown: &str, counted: Usd, limit: Option<Usd>) -> Markup {
    html! {
        @if let Some(limit) = limit {
            label.budget {
                (period)
                span { (shown) " of " (limit) }
                progress.spent[counted >= limit] max=(limit.dollars()) value=(counted.dollars()) {}
            }
        } @else if counted > Usd::ZERO {
            p.budget { (period) span { (shown) } }
        }
    }
}
