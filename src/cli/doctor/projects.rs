//! The checks of each project's remote and forge. They write nothing there.

use anyhow::{Result, anyhow};

use super::{Grade, Report};
use crate::app::control_repo::ControlRepo;
use crate::base::problem::{one_line, problem};
use crate::integrations::forge::{Api, Cache, ProjectPulls};
use crate::model::config::{Config, Deliver, Project};
use crate::model::names::Name;
use crate::store::secrets::Secrets;

pub async fn check(
    report: &mut Report,
    control: &ControlRepo,
    config: &Config,
    name: &Name,
    secrets: &Secrets,
) -> Result<()> {
    let project = config.require_project(name)?;
    check_remote(report, control, config, name);
    // A token that is not set has been reported with the other secrets.
    if let Some(forge) = &project.forge
        && let Some(token) = secrets.get(&forge.secret)
    {
        let mut api = Api::new(forge.clone(), token, Cache::new());
        let access = check_forge(&mut api, project).await;
        report.add(&format!("{name}'s forge"), Grade::Fail, access);
    }
    Ok(())
}

fn check_remote(report: &mut Report, control: &ControlRepo, config: &Config, name: &Name) {
    let check = format!("project {name}");
    let mirror = match control.fetch_project(config, name) {
        Ok(mirror) => mirror,
        Err(error) => {
            report.fail(&check, error);
            return;
        }
    };
    match mirror.check_push_access(&control.repo) {
        Ok(()) => {
            let head = mirror.head.short();
            report.pass(&check, format!("{} is at {head}", mirror.branch));
        }
        // A machine that only reviews and approves never pushes.
        Err(error) => {
            let fact = format!("this machine cannot push to it ({})", one_line(&error));
            let fix = "if the daemon runs here, give its git credentials write access";
            report.warn(&check, problem(fact, fix));
        }
    }
}

async fn check_forge(api: &mut Api, project: &Project) -> Result<String> {
    let access = match project.deliver {
        Deliver::PullRequest => ProjectPulls { api }.check_access().await,
        Deliver::Merge => api.get("").await.map(drop),
    };
    access.map_err(|error| anyhow!(error.cause))?;
    if project.tickets.is_some() {
        let issues = api.get("/issues").await;
        issues.map_err(|error| anyhow!(error.cause))?;
    }
    Ok(format!("the token opens {}", api.config.repo.0))
}
