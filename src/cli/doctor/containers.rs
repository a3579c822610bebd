//! The checks that need an engine: images, networks, workspaces, their CLIs and their walls.

use anyhow::{Result, anyhow};

use super::{Grade, Report};
use crate::agents::{self, landlock_test};
use crate::app::board::Trunk;
use crate::app::containers;
use crate::app::containment::{Attack, Suite};
use crate::app::control_repo::ControlRepo;
use crate::base::problem::problem;
use crate::cli::visit::{WorkspaceLease, progress};
use crate::model::config::{Auth, Kind};
use crate::model::edges::Machine;
use crate::model::names::Name;
use crate::protocol::login::NO_LANDLOCK;
use crate::runtime::{Engine, WORKSPACE_USER, Workspace};
use crate::store::lease::Purpose;
use crate::store::secrets::Secrets;

/// Of the agents and targets on one machine.
pub async fn check(
    report: &mut Report,
    (engine, machine): (&Engine, &Option<Machine>),
    control: &ControlRepo,
    trunk: &Trunk,
    fix: bool,
) -> Result<()> {
    let config = &trunk.approved.config;
    let with_fix = |fact: &str| problem(fact, "`agentlab doctor --fix` or `agentlab up` makes it");
    for (name, network) in config
        .targets
        .iter()
        .filter(|(_, target)| target.machine() == *machine)
        .filter_map(|(name, target)| Some((name, target.network.as_ref()?)))
    {
        if !network.contains(':') && !engine.runtime.has_network(network).await? {
            report.add(
                &format!("network for {name}"),
                Grade::Fail,
                Err(problem(
                    format!("the engine has no network `{network}`"),
                    "create it, or name another",
                )),
            );
        }
    }
    let agents: Vec<_> = config
        .agents
        .iter()
        .filter(|(name, _)| config.machine_of(name) == *machine)
        .collect();
    if agents.is_empty() {
        return Ok(());
    }
    let image = async {
        let recipe = containers::image_spec(&control.repo, &trunk.approved, None)?;
        let tag = match fix {
            true => {
                engine
                    .images
                    .ensure(&recipe, WORKSPACE_USER, &progress)
                    .await?
            }
            false => engine
                .images
                .find(&recipe, WORKSPACE_USER)
                .await?
                .ok_or_else(|| with_fix("it has not been built"))?,
        };
        Ok((tag, recipe))
    };
    let Some((_, recipe)) = report.require("image", image.await, |(tag, _)| tag.clone()) else {
        return Ok(());
    };
    if !recipe.ignored.is_empty() {
        report.add(
            "devcontainer.json",
            Grade::Warn,
            Err(anyhow!("ignored: {}", recipe.ignored.join(", "))),
        );
    }

    let mut signed_out = Vec::new();
    for (name, agent) in agents {
        let workspace = Workspace::new(engine, name, 0);
        let mut running = workspace.is_running().await?;
        let blueprint = containers::workspace_spec(control, &trunk.approved, name, &[])?;
        // Replacing one that the daemon is using would end its run.
        let is_remade = fix && !(running && control.home.daemon_is_running());
        let ready = match is_remade {
            true => workspace.ensure(&blueprint, &progress).await,
            false => workspace.check_mounts(&blueprint).await,
        };
        if let Err(error) = ready {
            report.add(name, Grade::Fail, Err(error));
            continue;
        }
        running |= is_remade;
        match running {
            true => check_programs(report, name, &workspace, agent.value.kind).await?,
            false => report.add(
                name,
                Grade::Warn,
                Err(with_fix(
                    "its workspace is not running, so its CLI was not checked",
                )),
            ),
        }
        match agents::spec(agent.value.kind).filter(|_| running && agent.value.auth == Auth::Login)
        {
            Some(_) if !workspace.passes(&landlock_test()).await? => {
                report.add(
                    &format!("login for {name}"),
                    Grade::Fail,
                    Err(anyhow!(NO_LANDLOCK)),
                );
            }
            Some(vendor)
                if workspace
                    .passes(&format!("test -s {}", vendor.credential()))
                    .await? =>
            {
                report.add(
                    &format!("login for {name}"),
                    Grade::Fail,
                    Ok("there is one; only a run shows whether it is still good".into()),
                );
            }
            Some(_) => signed_out.push(name),
            None => {}
        }
    }
    let grade = if signed_out.len() == config.agents.len() {
        Grade::Fail
    } else {
        Grade::Warn
    };
    for name in signed_out {
        report.add(
            &format!("login for {name}"),
            grade,
            Err(problem(
                "it is not signed in",
                format!("run `agentlab login {name}`"),
            )),
        );
    }
    Ok(())
}

async fn check_programs(
    report: &mut Report,
    name: &str,
    workspace: &Workspace,
    kind: Kind,
) -> Result<()> {
    let missing = |program: &str| {
        Err(problem(
            format!("the image has no working `{program}`"),
            "add it to the image, commit, and approve",
        ))
    };
    if workspace
        .ask(&["sh", "-c", "git --version"])
        .await?
        .is_none()
    {
        report.add(name, Grade::Fail, missing("git` or `sh"));
        return Ok(());
    }
    let Some(spec) = agents::spec(kind) else {
        report.add(
            name,
            Grade::Fail,
            Ok(format!("{} is running", workspace.name)),
        );
        return Ok(());
    };
    let program = spec.program;
    let tested = spec.pin.version;
    let printed = workspace.ask(&[program, "--version"]).await?;
    match printed.as_deref().and_then(|printed| {
        printed
            .split_whitespace()
            .find(|word| word.starts_with(|first: char| first.is_ascii_digit()))
    }) {
        None => report.add(name, Grade::Fail, missing(program)),
        Some(version) if version == tested => report.add(
            name,
            Grade::Fail,
            Ok(format!("{program} {version} in {}", workspace.name)),
        ),
        Some(version) => report.add(
            name,
            Grade::Warn,
            Err(anyhow!(
                "{program} is {version}, and agentlab is tested with {tested}"
            )),
        ),
    }
    Ok(())
}

pub async fn check_containment(
    report: &mut Report,
    engine: &Engine,
    control: &mut ControlRepo,
    agent: &Name,
    secrets: &Secrets,
) {
    let name = format!("{agent} contained");
    match attack(engine, control, agent, secrets).await {
        Ok(attacks) => attacks
            .into_iter()
            .for_each(|Attack { name: way, breach }| {
                report.add(
                    &name,
                    Grade::Fail,
                    breach.map_or(Ok(format!("cannot {way}")), |how| {
                        Err(anyhow!("can {way}: {how}"))
                    }),
                );
            }),
        Err(error) => report.add(&name, Grade::Fail, Err(error)),
    }
}

async fn attack(
    engine: &Engine,
    control: &mut ControlRepo,
    agent: &Name,
    secrets: &Secrets,
) -> Result<Vec<Attack>> {
    let visit = WorkspaceLease::begin(control, agent, 0, Purpose::Pipe)?;
    let (workspace, trunk) = (visit.workspace(control).await?, &visit.board.trunk);
    // No agent can have this name.
    let neighbour = Workspace::new(engine, "other.agent", 0);
    neighbour
        .ensure(
            &containers::workspace_spec(control, &trunk.approved, "", &[])?,
            &progress,
        )
        .await?;
    let attacks = Suite {
        control,
        trunk,
        agent,
        secrets,
        workspace: &workspace,
        neighbour: &neighbour,
    }
    .run()
    .await;
    // Its volumes cannot go if a breached workspace has them, which is reported.
    let _ = neighbour.remove().await;
    attacks
}
