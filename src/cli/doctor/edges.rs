//! The checks of the forge, the webhooks and the channels.

use anyhow::{Result, anyhow, ensure};

use super::{Grade, Report};
use crate::app::board::Trunk;
use crate::app::control_repo::ControlRepo;
use crate::app::submit::alerts;
use crate::base::problem::problem;
use crate::integrations::channels::{self, Message};
use crate::integrations::forge::{Api, Cache};
use crate::model::layout::ALERT_TEMPLATES;
use crate::store::secrets::Secrets;

pub async fn check(
    report: &mut Report,
    control: &ControlRepo,
    trunk: &Trunk,
    secrets: &Secrets,
    notify: bool,
) -> Result<()> {
    let (config, repo) = (&trunk.approved.config, &control.repo);
    for (what, name) in config.edge_secrets() {
        report.add(
            &format!("secret for {what}"),
            Grade::Fail,
            secrets.require(name).map(|_| format!("{name} is set")),
        );
    }
    if let Some((forge, token)) = config
        .forge
        .as_ref()
        .and_then(|forge| Some((&forge.value, secrets.get(&forge.value.secret)?)))
    {
        let reached = async {
            ensure!(
                repo.upstream.is_some(),
                "it is idle until a remote is pinned; run `agentlab trust --remote origin`"
            );
            let found = Api::new(forge.clone(), token, Cache::new())
                .get("")
                .await
                .map_err(|setback| anyhow!(setback.cause))?;
            ensure!(
                found["permissions"]["push"] != false,
                "the token's account cannot write to {}; make it a collaborator",
                forge.repo.0
            );
            Ok(format!("the token opens {}", forge.repo.0))
        };
        report.add("forge", Grade::Fail, reached.await);
    }
    if config.alerts.is_some() {
        let templates = alerts::templates(repo, trunk.approved.tree, config)?;
        if templates.is_empty() {
            let hint = "`agentlab catalog add diagnose --agent AGENT` adds one";
            report.add(
                "alerts",
                Grade::Fail,
                Err(problem(format!("{ALERT_TEMPLATES}/ has no template"), hint)),
            );
        }
        for (name, read) in templates {
            report.add(
                "alerts",
                Grade::Fail,
                read.map(|_| format!("/hooks/alerts/{name}"))
                    .map_err(|(path, fault)| anyhow!(fault.at(&path))),
            );
        }
    }
    if notify && config.channels.is_empty() {
        report.add(
            "channels",
            Grade::Fail,
            Err(problem(
                "the approved config has none",
                "add one under `channels`",
            )),
        );
    }
    for (name, channel) in config.channels.iter().filter(|_| notify) {
        let message = Message::new(
            &repo.name(),
            "test",
            "a test",
            "`agentlab doctor --notify` sent this.",
        )?;
        let sent = channels::send(&channel.value, secrets, &message).await;
        report.add(
            &format!("channel {name}"),
            Grade::Fail,
            sent.map(|()| "it took a test message".into())
                .map_err(|setback| anyhow!(setback.cause)),
        );
    }
    Ok(())
}
