mod cautions;
mod containment;
mod daemon;
mod definition;
mod integrations;
mod ledger;
mod live;
mod prices;
mod projects;
mod repo;
mod report;
mod secrets;
mod upgrade;
mod workspaces;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use self::report::{Grade, Report};
use self::workspaces::MachineChecks;
use super::{GlobalArgs, block_on, exit_code, json};
use crate::app::board::Trunk;
use crate::app::control_repo::ControlRepo;
use crate::git::Repo;
use crate::model::config::Config;
use crate::model::machine::Machine;
use crate::model::names::Name;
use crate::planner::decide::WorkspaceId;
use crate::runtime::{Engine, Engines, guest_program};
use crate::store::secrets::Secrets;

/// Check the pin, signing, keys, the forge, the projects, the engines, the image and the agents' CLIs
#[derive(clap::Args)]
pub struct Args {
    /// Mend a damaged ledger, build a missing image, and make missing or outdated workspaces again
    #[arg(long)]
    fix: bool,
    /// Also attack each workspace from inside, against a listener and files made for the purpose
    #[arg(long)]
    containment: bool,
    /// Check only this project, and with --containment attack only its workspaces; may be repeated
    #[arg(long = "project", value_name = "NAME")]
    projects: Vec<Name>,
    /// Also send a test message to each channel
    #[arg(long)]
    notify: bool,
    /// Also make one tiny real call to each agent's model, which its vendor charges for
    #[arg(long)]
    live: bool,
    /// Instead, try the CLIs' latest versions, or those given as claude=1.2.3, and commit the pins
    /// for you to approve
    #[arg(long, value_name = "CLI=VERSION", num_args = 0..)]
    #[arg(conflicts_with_all = ["fix", "containment", "notify", "live"])]
    upgrade: Option<Vec<String>>,
    /// Look for keys and secrets here too, as `up` would
    #[arg(long, value_name = "FILE")]
    env_file: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let mut report = Report::new(!args.json);
    match &args.upgrade {
        Some(versions) => upgrade::run(&mut report, global, versions)?,
        None => block_on(check_all(&mut report, global, &args))?,
    }
    let is_ok = !report.has_failure();
    if args.json {
        json::print(&json!({"version": json::VERSION, "ok": is_ok, "checks": report.checks}));
    }
    Ok(exit_code(is_ok))
}

async fn check_all(report: &mut Report, global: &GlobalArgs, args: &Args) -> Result<()> {
    let secrets = Secrets::load(&args.env_file)?;
    // This comes first, since a damaged ledger keeps the repo from being read. If there is no repo,
    // the next check says so.
    if let Ok(repo) = Repo::open(&global.folder) {
        ledger::check(report, &repo, args.fix);
    }
    let Some((mut control, trunk)) = check_pin(report, global) else {
        check_guest(report);
        check_engine(report, &Engines::without_repo(), None).await;
        return Ok(());
    };
    let config = &trunk.approved.config;
    for name in &args.projects {
        config.require_project(name)?;
    }
    let mut projects = args.projects.clone();
    if projects.is_empty() {
        projects.extend(config.projects.keys().cloned());
    }
    repo::check(report, &control, &trunk)?;
    definition::check(report, &control.repo, &trunk.approved)?;
    if let Err(error) = secrets.refresh(&control.state_dir) {
        report.fail("secrets", error);
    }
    secrets::check_agents(report, config, &secrets);
    prices::check(report, config);
    if args.live {
        live::check(report, &control, &trunk, &secrets).await;
    }
    secrets::check_targets(report, config, &secrets);
    integrations::check(report, &control, &trunk, &secrets, args.notify).await?;
    for name in &projects {
        projects::check(report, &control, config, name, &secrets).await?;
    }

    let has_guest = check_guest(report);
    let engines = Engines::of(&control.state_dir);
    for machine in config.machines() {
        let Some(engine) = check_engine(report, &engines, machine.as_ref()).await else {
            continue;
        };
        if !has_guest || control.require_own_pods(machine.as_ref()).is_err() {
            continue;
        }
        let checks = MachineChecks {
            control: &control,
            approved: &trunk.approved,
            engine: &engine,
            machine: &machine,
            fix: args.fix || args.containment,
        };
        checks.run(report).await?;
        cautions::check_creation(report, &checks).await;
        if args.containment {
            for agent in checks.agents() {
                for id in workspaces_to_attack(config, &agent, &projects, args) {
                    containment::check(report, &engine, &mut control, id, &secrets).await;
                }
            }
        }
    }
    Ok(())
}

fn workspaces_to_attack(
    config: &Config,
    agent: &Name,
    projects: &[Name],
    args: &Args,
) -> Vec<WorkspaceId> {
    let own = WorkspaceId::new(agent, 0);
    let mut workspaces = Vec::new();
    if args.projects.is_empty() {
        workspaces.push(own.clone());
    }
    for name in projects {
        if config
            .project(name)
            .is_some_and(|project| project.admits(agent))
        {
            workspaces.push(own.clone().in_project(config.project_id(name).as_ref()));
        }
    }
    workspaces
}

/// Opens the repo under this machine's root of trust.
fn check_pin(report: &mut Report, global: &GlobalArgs) -> Option<(ControlRepo, Trunk)> {
    match open(global) {
        Ok((control, trunk)) => {
            let root = control.chain.root().commit.short();
            report.pass("pin", format!("root {root} on {}", trunk.name));
            Some((control, trunk))
        }
        Err(error) => {
            report.fail("pin", error);
            None
        }
    }
}

fn open(global: &GlobalArgs) -> Result<(ControlRepo, Trunk)> {
    let mut control = global.open()?;
    let trunk = control.trunk()?;
    Ok((control, trunk))
}

/// Returns whether the program that runs in containers was found.
fn check_guest(report: &mut Report) -> bool {
    let path = guest_program().map(|path| path.display().to_string());
    let is_found = path.is_ok();
    report.add("guest", Grade::Fail, path);
    is_found
}

/// Returns the machine's engine, if it answers.
async fn check_engine(
    report: &mut Report,
    engines: &Engines,
    machine: Option<&Machine>,
) -> Option<Engine> {
    let engine = match engines.connect(machine).await {
        Ok(engine) => engine,
        Err(error) => {
            report.fail("engine", error);
            return None;
        }
    };
    match engine.runtime.version().await {
        Ok(version) => {
            let address = engine.runtime.address();
            report.pass("engine", format!("{version} at {address}"));
            if let Err(error) = cautions::check(report, &engine).await {
                report.fail("engine", error);
            }
            Some(engine)
        }
        Err(error) => {
            report.fail("engine", error);
            None
        }
    }
}
