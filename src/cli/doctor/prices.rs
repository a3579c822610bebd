//! Which model each agent will ask for, and what that costs.

use super::{Grade, Report};
use crate::agents;
use crate::base::clock;
use crate::base::problem::problem;
use crate::model::config::Config;
use crate::model::prices::{Price, nearest_relative};

pub fn check(report: &mut Report, config: &Config) {
    let now = clock::now();
    for (name, agent) in &config.agents {
        let agent = &agent.value;
        let written = agent.model.as_deref();
        let resolved = agents::spec(agent.kind).and_then(|spec| spec.resolve_model(written));
        let Some(model) = resolved.or(written) else {
            continue;
        };
        let subject = match (written, resolved) {
            (Some(alias), Some(_)) => format!("{alias} resolves to {model}"),
            (None, _) => format!("{}'s default is {model}", agent.kind),
            (Some(_), None) => model.to_owned(),
        };
        let detail = match config
            .provider_of(agent)
            .map(|provider| config.price(&provider, model, now))
        {
            // It has a subscription, or no provider.
            None if written.is_some() && resolved.is_some() => Ok(subject),
            None => continue,
            Some(Some(price)) => Ok(format!("{subject}: {price}")),
            Some(None) => {
                let like = nearest_relative(model).map(|relative| format!(", like {relative}"));
                let fact = format!(
                    "no price is known for {model}, so budgets count it at {}{}",
                    Price::assumed(model, now),
                    like.unwrap_or_default()
                );
                Err(problem(fact, "add it under `prices`"))
            }
        };
        report.add(&format!("price for {name}"), Grade::Warn, detail);
    }
}
