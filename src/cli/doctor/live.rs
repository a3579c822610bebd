//! `doctor --live`: makes one tiny real call to each agent's model, and shows the answer.

use anyhow::Result;

use super::{Grade, Report};
use crate::agents;
use crate::app::board::Trunk;
use crate::app::chat::{LiveCall, Model};
use crate::app::control_repo::ControlRepo;
use crate::base::problem::problem;
use crate::model::config::Auth;
use crate::store::secrets::Secrets;

pub async fn check(report: &mut Report, control: &ControlRepo, trunk: &Trunk, secrets: &Secrets) {
    let config = &trunk.approved.config;
    for (name, agent) in &config.agents {
        let agent = &agent.value;
        let check = format!("call for {name}");
        if agent.auth == Auth::Login {
            let fact = "it was not called, because only its CLI can use its login";
            report.warn(&check, problem(fact, "give it a small task to try it"));
            continue;
        }
        let Some(provider) = config.provider_of(agent) else {
            continue;
        };
        if let Some(missing) = provider.secrets().find(|key| secrets.get(key).is_none()) {
            let fact = format!("it was not called, because {missing} is not set");
            let fix = format!("run `agentlab secret set {missing}`");
            report.warn(&check, problem(fact, fix));
            continue;
        }
        let Some(model) = agents::model_of(agent) else {
            let fact = "it was not called, because only its program knows which model it uses";
            report.warn(&check, problem(fact, "give it `model`"));
            continue;
        };
        let call = LiveCall {
            control,
            config,
            secrets,
            name,
            agent,
            model: Model {
                provider,
                name: model,
            },
        };
        report.add(&check, Grade::Fail, describe_answer(&call).await);
    }
}

async fn describe_answer(call: &LiveCall<'_>) -> Result<String> {
    let words = call.make().await?;
    let model = call.model.describe();
    if words.is_empty() {
        return Ok(format!("{model} answered, with no text"));
    }
    Ok(format!("{model} answered: {words}"))
}
