use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use super::terminal::{BOLD, DIM, aside, paint, warn};
use super::{EXIT_HUNG_UP, GlobalArgs, block_on, overview, passed_on, progress};
use crate::agents::SHELL;
use crate::app::by_hand::{ByHandRequest, RunByHand};
use crate::app::workspace_lease::WorkspaceLease;
use crate::daemon::{self, IfOwned, Options};
use crate::model::names::Name;
use crate::planner::decide::WorkspaceId;
use crate::protocol::{GUEST, REPO_DIR};
use crate::runtime::{Visitor, Workspace};
use crate::store::lease::Purpose;
use crate::store::secrets::Secrets;

/// Open a shell in an agent's workspace, or work there on a task by hand. No run starts there
/// meanwhile
#[derive(clap::Args)]
pub struct Args {
    agent: Name,
    /// Check out this task's branch, start the agent's CLI with the briefing, and import the work
    /// on exit
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// Its workspace for this project [default: the task's, or else the control repo's]
    #[arg(long, value_name = "NAME", conflicts_with = "task")]
    project: Option<Name>,
    /// With --task: a shell in place of the CLI
    #[arg(long, requires = "task")]
    shell: bool,
    /// With --task, if no daemon is running: where the keys are, as for `up`
    #[arg(long, value_name = "FILE", requires = "task")]
    env_file: Vec<PathBuf>,
    /// Which of its workspaces, if it has several
    #[arg(long, value_name = "N", default_value = "1")]
    workspace: NonZeroUsize,
    /// A command to run in place of the shell or the CLI
    #[arg(last = true)]
    command: Vec<String>,
}

impl Args {
    fn workspace_index(&self) -> usize {
        self.workspace.get() - 1
    }

    fn command_or_shell(&self) -> Vec<String> {
        if self.command.is_empty() {
            SHELL.map(String::from).into()
        } else {
            self.command.clone()
        }
    }
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    match &args.task {
        Some(task) => block_on(work_on_task(global, &args, task)),
        None => block_on(look_around(global, &args)),
    }
}

async fn look_around(global: &GlobalArgs, args: &Args) -> Result<ExitCode> {
    let mut control = global.open()?;
    let mut id = WorkspaceId::new(&args.agent, args.workspace_index());
    if let Some(name) = &args.project {
        let config = control.trunk()?.approved.config.clone();
        config.require_project(name)?;
        id.project = config.project_id(name);
    }
    let lease = WorkspaceLease::take(&mut control, id, Purpose::Look)?;
    let workspace = lease.open(&control, &progress::line).await?;
    let mut visitor = Visitor::Agent;
    if let Some(task) = lease.running_task() {
        visitor = Visitor::Onlooker;
        warn(format!(
            "{} is running here, so you can read the clone and not change it.",
            task.facts.id
        ));
    } else if args.command.is_empty() {
        let note = format!(
            "In {}, with no network. Changes to the clone are set aside before the next run; \
             --task keeps them.",
            workspace.name
        );
        aside(&paint(DIM, note));
    }
    let code = workspace.attach(&args.command_or_shell(), visitor).await?;
    Ok(passed_on(code))
}

async fn work_on_task(global: &GlobalArgs, args: &Args, task: &str) -> Result<ExitCode> {
    let mut control = global.open()?;
    let secrets = Secrets::load(&args.env_file)?;
    let mut request = ByHandRequest {
        agent: &args.agent,
        workspace: args.workspace_index(),
        task,
        command: None,
    };
    if args.shell || !args.command.is_empty() {
        request.command = Some(args.command_or_shell());
    }
    let (run, lease) = RunByHand::request(&mut control, request)?;
    let workspace = lease.open(&control, &progress::line).await?;

    let needs_daemon = !control.state_dir.daemon_is_running();
    let work = async {
        run.wait_until_ready(&mut control, &progress::line).await?;
        let outcome = enter(&workspace).await;
        // However the terminal has ended, the work is collected before that is reported.
        drop(lease);
        overview::print_task(&run.wait_until_collected(&mut control).await?);
        outcome
    };
    if !needs_daemon {
        return work.await;
    }
    // The daemon goes first, so that it has taken its lock before `work` looks for one.
    let ((), code) = tokio::try_join!(biased; run_own_daemon(global, secrets), work)?;
    Ok(code)
}

/// Runs a daemon that starts nothing but runs by hand, and exits when they have been collected.
async fn run_own_daemon(global: &GlobalArgs, secrets: Secrets) -> Result<()> {
    let options = Options {
        once: true,
        if_owned: IfOwned::Refuse,
        secrets,
        only_by_hand: true,
        address: None,
        feed: Default::default(),
    };
    daemon::up(global.open_offline()?, options, || Ok(())).await
}

/// Joins the terminal to the run, until the person leaves or the terminal hangs up.
async fn enter(workspace: &Workspace) -> Result<ExitCode> {
    let container = paint(BOLD, &workspace.name);
    aside(&format!(
        "An editor can attach to the container {container} and open {REPO_DIR}."
    ));
    let mut hang_up = signal(SignalKind::hangup())?;
    tokio::select! {
        code = workspace.attach(&[GUEST, "enter"], Visitor::Agent) => Ok(passed_on(code?)),
        _ = hang_up.recv() => Ok(ExitCode::from(EXIT_HUNG_UP)),
    }
}
