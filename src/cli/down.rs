use std::process::ExitCode;

use anyhow::Result;

use super::terminal::say;
use super::{GlobalArgs, block_on};
use crate::base::problem::refuse;
use crate::git::Repo;
use crate::git::ledger::Ledger;
use crate::runtime::{Container, Engine, Engines, Role};
use crate::store::StateDir;

/// Remove this repo's workspace containers. The next `up` makes them again
#[derive(clap::Args)]
pub struct Args {
    /// Also remove their volumes and images: logins, caches, and any clones that were kept there
    #[arg(long)]
    volumes: bool,
}

pub fn run(place: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let repo = Repo::open(&place.folder)?;
    let home = StateDir::of(&repo.name(), repo.git_dir())?;
    let _lock = home.lock()?;
    let mut ledger = Ledger::default();
    ledger.refresh(&repo)?;
    if args.volumes {
        for id in ledger.changed_tasks(&repo, None)? {
            let record = ledger.readable_task(&repo, &id)?;
            if record.is_some_and(|record| record.open_run().is_some()) {
                refuse!(
                    "the only copy of the work on {id} is in its workspace",
                    "collect it first with `agentlab up --once`"
                );
            }
        }
    }
    // Without a root of trust, this machine's own engine is still cleared.
    let trunk = place.open_offline().and_then(|mut control| control.trunk());
    let (machines, engines) = (
        trunk.map_or([None].into(), |trunk| trunk.approved.config.machines()),
        Engines::new(&home.repo_id),
    );
    let cleared = machines.iter().map(|machine| {
        block_on(async { clear(&engines.connect(machine.as_ref()).await?, args.volumes).await })
    });
    cleared
        .collect::<Vec<_>>()
        .into_iter()
        .collect::<Result<()>>()
        .map(|()| ExitCode::SUCCESS)
}

async fn clear(engine: &Engine, with_volumes: bool) -> Result<()> {
    for Container { name, .. } in engine.runtime.containers(Role::Workspace).await? {
        engine.runtime.remove_container(&name).await?;
        say!("removed the container {name}");
    }
    if with_volumes {
        for name in engine.runtime.volumes(Role::Workspace).await? {
            engine.runtime.remove_volume(&name).await?;
            say!("removed the volume {name}");
        }
        engine.images.remove_all().await?;
    }
    Ok(())
}
