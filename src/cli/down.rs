use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::Result;

use super::terminal::say;
use super::{GlobalArgs, block_on};
use crate::base::clock;
use crate::base::problem::refuse;
use crate::git::Repo;
use crate::git::ledger::Ledger;
use crate::model::machine::Machine;
use crate::model::names::TaskId;
use crate::runtime::{Engines, Role};

/// Remove this repo's workspace containers. The next `up` makes them again
#[derive(clap::Args)]
pub struct Args {
    /// Also remove their volumes and images: logins, caches, and any clones that were kept there
    #[arg(long)]
    volumes: bool,
    /// Remove the volumes even if they have the work of a run that was cut short
    #[arg(long, requires = "volumes")]
    discard_work: bool,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let state_dir = global.state_dir()?;
    let _daemon_lock = state_dir.lock()?;
    if args.volumes
        && !args.discard_work
        && let Some(id) = task_with_uncollected_work(global)?
    {
        refuse!(
            "the only copy of the work on {id} is in its workspace",
            "collect it first with `agentlab up --once`; if another daemon has done it again, add \
             --discard-work"
        );
    }
    let engines = Engines::of(&state_dir);
    // A machine that cannot be reached does not keep the others from being cleared.
    let mut outcome = Ok(ExitCode::SUCCESS);
    for machine in machines(global)? {
        if let Err(error) = block_on(clear(&engines, machine.as_ref(), args.volumes))
            && outcome.is_ok()
        {
            outcome = Err(error);
        }
    }
    outcome
}

/// Finds a task whose run was cut short. A board has every such task in memory.
fn task_with_uncollected_work(global: &GlobalArgs) -> Result<Option<TaskId>> {
    // The board of a machine that is not the daemon's shows the remote's ledger, and not its own.
    if let Ok(mut control) = global.open_offline()
        && !control.is_daemon_elsewhere()
        && let Ok(board) = control.board(clock::now())
    {
        let mut tasks = board.tasks.iter().map(|task| &task.facts);
        let found = tasks.find(|facts| facts.open_run().is_some());
        return Ok(found.map(|facts| facts.id.clone()));
    }
    search_whole_ledger(&Repo::open(&global.folder)?)
}

/// As [`task_with_uncollected_work`], for a repo that has no root of trust and so no board.
fn search_whole_ledger(repo: &Repo) -> Result<Option<TaskId>> {
    let mut ledger = Ledger::default();
    ledger.refresh(repo)?;
    for id in ledger.changed_tasks(repo, None)? {
        let record = ledger.readable_task(repo, &id)?;
        if record.is_some_and(|record| record.open_run().is_some()) {
            return Ok(Some(id));
        }
    }
    Ok(None)
}

/// `None` stands for this machine, which is cleared even if the repo has no root of trust.
fn machines(global: &GlobalArgs) -> Result<BTreeSet<Option<Machine>>> {
    let Ok(mut control) = global.open_offline() else {
        return Ok(BTreeSet::from([None]));
    };
    let Ok(trunk) = control.trunk() else {
        return Ok(BTreeSet::from([None]));
    };
    let machines = trunk.approved.config.machines();
    for machine in &machines {
        control.require_own_pods(machine.as_ref())?;
    }
    Ok(machines)
}

async fn clear(engines: &Engines, machine: Option<&Machine>, with_volumes: bool) -> Result<()> {
    let engine = engines.connect(machine).await?;
    for role in [Role::Service, Role::Workspace] {
        for container in engine.runtime.containers(role).await? {
            engine.runtime.remove_container(&container.name).await?;
            say!("removed the container {}", container.name);
        }
    }
    // A service's data is for one run only.
    for name in engine.runtime.volumes(Role::Service).await? {
        engine.runtime.remove_volume(&name).await?;
    }
    if with_volumes {
        for name in engine.runtime.volumes(Role::Workspace).await? {
            engine.runtime.remove_volume(&name).await?;
            say!("removed the volume {name}");
        }
        for tag in engine.images.remove_all().await? {
            say!("kept the image {tag}, which a container still uses");
        }
    }
    Ok(())
}
