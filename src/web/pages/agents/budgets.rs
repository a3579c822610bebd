//! What has been spent today and this month, against the budgets.

use maud::{Markup, html};

use crate::model::calendar::TimeRange;
use crate::model::money::Usd;
use crate::model::names::Name;
use crate::model::spend::Usage;
use crate::web::context::RequestContext;
use crate::web::pages::components::{budget_meter, spent};

/// With no `agent`, they are those of all agents together. A name that is no agent's is chat.
pub fn meters(context: &RequestContext, agent: Option<&Name>) -> Markup {
    let config = context.config();
    let budget = match agent {
        Some(name) => match config.agents.get(name) {
            Some(agent) => agent.value.budget,
            None => config.chat.budget,
        },
        None => config.budget,
    };
    let today = usage_during(context, agent, config.timezone.day(context.now));
    let this_month = usage_during(context, agent, config.timezone.month(context.now));
    html! {
        (meter("Today", today, budget.day))
        (meter("This month", this_month, budget.month))
    }
}

fn meter(period: &str, usage: Usage, limit: Option<Usd>) -> Markup {
    budget_meter(period, &spent(usage), usage.counted(), limit)
}

/// What one agent, or all, used in a period within this month.
pub fn usage_during(context: &RequestContext, agent: Option<&Name>, period: TimeRange) -> Usage {
    let mut sum = Usage::default();
    for (_task, spender, (at, _model), usage) in context.control.spend.lock().all() {
        if agent.is_none_or(|agent| agent == spender) && (period.start..period.end).contains(at) {
            sum += *usage;
        }
    }
    sum
}
