//! `doctor --containment`: runs the containment suite in an agent's workspaces.

use anyhow::{Context, Result, anyhow};

use super::Report;
use crate::app::containers;
use crate::app::containment::{Attack, ProjectUnderTest, Suite};
use crate::app::control_repo::ControlRepo;
use crate::app::workspace_lease::WorkspaceLease;
use crate::cli::progress;
use crate::model::project::ProjectId;
use crate::planner::decide::WorkspaceId;
use crate::runtime::{Engine, Workspace};
use crate::store::lease::Purpose;
use crate::store::secrets::Secrets;

/// The owner of a second workspace, which stands for another agent's. No agent's name has a dot.
const NEIGHBOUR: &str = "other.agent";

pub async fn check(
    report: &mut Report,
    engine: &Engine,
    control: &mut ControlRepo,
    id: WorkspaceId,
    secrets: &Secrets,
) {
    let agent = &id.agent;
    let check = match &id.project {
        Some(project) => format!("{agent} contained in {}", project.name),
        None => format!("{agent} contained"),
    };
    let attacks = match run_suite(engine, control, id, secrets).await {
        Ok(attacks) => attacks,
        Err(error) => return report.fail(&check, error),
    };
    for Attack { name, breach } in attacks {
        match breach {
            None => report.pass(&check, format!("cannot {name}")),
            Some(how) => report.fail(&check, anyhow!("can {name}: {how}")),
        }
    }
}

async fn run_suite(
    engine: &Engine,
    control: &mut ControlRepo,
    id: WorkspaceId,
    secrets: &Secrets,
) -> Result<Vec<Attack>> {
    let lease = WorkspaceLease::take(control, id.clone(), Purpose::Pipe)?;
    let workspace = lease.open(control, &progress::line).await?;
    let trunk = &lease.board.trunk;
    let mut project = None;
    if let Some(ProjectId { name, .. }) = id.project {
        let config = &trunk.approved.config;
        let own_config = config.for_project(&name).context("it has been removed")?;
        project = Some(ProjectUnderTest {
            mirror: control.mirror(config, &name)?,
            config: own_config.clone(),
            name,
        });
    }
    let neighbour = Workspace::new(engine, NEIGHBOUR, 0);
    let spec = containers::workspace_spec(control, &trunk.approved, "", &[])?;
    neighbour.ensure(&spec, &progress::line).await?;
    let suite = Suite {
        control,
        trunk,
        agent: &id.agent,
        secrets,
        workspace: &workspace,
        neighbour: &neighbour,
        project: project.as_ref(),
    };
    let attacks = suite.run().await;
    // This fails if the agent's workspace has mounted the neighbour's volumes, which the suite
    // reports as a breach.
    let _ = neighbour.remove().await;
    // A daemon removes a project's idle containers by itself.
    if project.is_some() && !control.state_dir.daemon_is_running() {
        workspace.close().await?;
    }
    attacks
}
