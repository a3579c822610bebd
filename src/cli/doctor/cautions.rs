//! Names what about an engine would stop containers, or leave them without their limits.

use anyhow::{Result, anyhow};

use super::Report;
use super::workspaces::MachineChecks;
use crate::app::containers;
use crate::base::problem::problem;
use crate::runtime::{Caution, Engine, Limits, WORKSPACE_USER};

pub async fn check(report: &mut Report, engine: &Engine) -> Result<()> {
    for caution in engine.runtime.cautions().await? {
        match caution {
            Caution::Snap => {
                let fact = "this is the snap of Docker, whose confinement refuses to start a \
                            container with `no-new-privileges`, as all of agentlab's have";
                let hint = "install your distribution's package of Docker, or Docker's own";
                report.fail("snap", problem(fact, hint));
            }
            Caution::SeLinux => {
                let fact = "a container can use a mounted folder only if that is labelled for it";
                let hint = "run `chcon -R -t container_file_t FOLDER` for each in `mounts`";
                report.warn("SELinux", problem(fact, hint));
            }
            Caution::BuildsOnHostNetwork => {
                let fact = "the engine has no `bridge` network, so a build, with the features and \
                            install scripts in it, can reach what listens on its machine's loopback";
                let hint = "start the engine with its default bridge";
                report.warn("builds", problem(fact, hint));
            }
            Caution::MissingRight(right) => {
                let fact = format!(
                    "this account may not {right} at {}",
                    engine.runtime.address()
                );
                let hint = "add that to its Role; the Helm chart's has all that it needs";
                report.fail("rights", problem(fact, hint));
            }
            Caution::UnenforcedLimit(limit) => {
                let fact = format!("the engine cannot enforce `workspace.{limit}`");
                let hint = "enable that cgroup controller, or for a rootless engine delegate it";
                report.warn("limits", problem(fact, hint));
            }
        }
    }
    Ok(())
}

/// An engine makes a container even if it discards one of its limits, and only warns of that.
pub async fn check_creation(report: &mut Report, machine: &MachineChecks<'_>) {
    // Another check has reported an image that is missing.
    let Some(image) = workspace_image(machine).await else {
        return;
    };
    let limits = Limits::from(&machine.approved.config.workspace);
    match machine
        .engine
        .runtime
        .creation_warnings(&image, &limits)
        .await
    {
        Ok(warnings) if warnings.is_empty() => {
            report.pass("container", "the engine makes one with no warning");
        }
        Ok(warnings) => {
            for warning in warnings {
                report.warn("container", anyhow!("the engine says: {warning}"));
            }
        }
        Err(error) => report.fail("container", error),
    }
}

async fn workspace_image(machine: &MachineChecks<'_>) -> Option<String> {
    let spec =
        containers::image_spec(&machine.control.repo, &machine.approved.sources(), None).ok()?;
    machine
        .engine
        .images
        .find(&spec, WORKSPACE_USER)
        .await
        .ok()?
}
