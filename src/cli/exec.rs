use std::process::ExitCode;

use anyhow::{Context, Result};

use super::signals::wait_for_signal;
use super::terminal::aside;
use super::{GlobalArgs, block_on, passed_on, progress};
use crate::app::containers::{TreeFiles, image_spec};
use crate::app::control_repo::ControlRepo;
use crate::base::problem::refuse;
use crate::model::config::Workspace;
use crate::model::machine::Machine;
use crate::model::values::Span;
use crate::protocol::EXIT_TIMED_OUT;
use crate::runtime::docker::{DockerEngine, ExecContainer};
use crate::runtime::kubernetes::ExecPod;
use crate::runtime::{Engines, ExecSpec};
use crate::runtime::{ImageSpec, Limits};

/// Run one command in a fresh container that is as hardened as a workspace, with no network and no
/// keys
///
/// It exits with the command's own code, or with 124 after --timeout.
#[derive(clap::Args)]
pub struct Args {
    /// [default: the workspace image] With this it needs no control repo
    #[arg(long)]
    image: Option<String>,
    /// Start in a throwaway copy of the files of this commit or branch
    #[arg(long, value_name = "REV")]
    files: Option<String>,
    /// Kill it after this long, such as 90s
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    if let [line] = &args.command[..]
        && line.contains([' ', '|', ';'])
        && !line.starts_with('/')
    {
        refuse!(
            "`{line}` would be taken for the name of one program",
            "for a shell line: agentlab exec -- sh -c '{line}'"
        );
    }
    if let Some(image) = &args.image
        && args.files.is_none()
    {
        let spec = ExecSpec {
            image: ImageSpec::named(image),
            limits: Limits::from(&Workspace::default()),
            files: None,
            command: args.command,
        };
        return block_on(execute("", spec, args.timeout));
    }
    let mut control = global.open_offline()?;
    let spec = spec_from_repo(&mut control, &args)?;
    let machine = control.trunk()?.approved.config.default_machine();
    if let Ok(Some(machine)) = machine
        && machine.is_cluster()
    {
        let engines = Engines::of(&control.state_dir);
        return block_on(execute_in_pod(&engines, &machine, spec, args.timeout));
    }
    block_on(execute(&control.state_dir.repo_id, spec, args.timeout))
}

fn spec_from_repo(control: &mut ControlRepo, args: &Args) -> Result<ExecSpec> {
    let approved = control.trunk()?.approved;
    let repo = &control.repo;
    let mut files = None;
    if let Some(revision) = &args.files {
        let tree = repo.tree_of(repo.resolve(revision)?)?;
        files = Some(TreeFiles::whole(repo.folder(), tree, &approved.sources()));
    }
    Ok(ExecSpec {
        image: image_spec(repo, &approved.sources(), args.image.as_deref())?,
        limits: Limits::from(&approved.config.workspace),
        files,
        command: args.command.clone(),
    })
}

/// `repo_id` is empty if there is no control repo.
async fn execute(repo_id: &str, spec: ExecSpec, timeout: Option<Span>) -> Result<ExitCode> {
    let engine = DockerEngine::connect(repo_id).await?;
    let container = ExecContainer::create(engine, spec, &progress::line).await?;
    let outcome = tokio::select! {
        // The signals are listened for before the command starts.
        biased;
        code = wait_for_signal() => code,
        code = wait_for_timeout(timeout) => Ok(code),
        ended = container.run() => match ended {
            // The engine removes a container whose command has ended.
            Ok(code) => return Ok(passed_on(code)),
            Err(error) => Err(error),
        },
    };
    // This fails if the engine is removing the container already.
    let _ = container.remove().await;
    outcome.map(ExitCode::from)
}

async fn execute_in_pod(
    engines: &Engines,
    machine: &Machine,
    spec: ExecSpec,
    timeout: Option<Span>,
) -> Result<ExitCode> {
    let cluster = engines.connect(Some(machine)).await?.cluster;
    let cluster = cluster.context("the engine is not a cluster")?;
    let pod = ExecPod::create(cluster, spec, &progress::line).await?;
    let outcome = tokio::select! {
        biased;
        code = wait_for_signal() => code.map(ExitCode::from),
        code = wait_for_timeout(timeout) => Ok(ExitCode::from(code)),
        ended = pod.run() => ended.map(passed_on),
    };
    pod.remove().await?;
    outcome
}

/// Returns the code to exit with. With no `timeout` it never returns.
async fn wait_for_timeout(timeout: Option<Span>) -> u8 {
    match timeout {
        Some(limit) => tokio::time::sleep(limit.0).await,
        None => std::future::pending().await,
    }
    aside("agentlab: the command ran out of time");
    EXIT_TIMED_OUT
}
