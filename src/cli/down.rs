use std::process::ExitCode;

use anyhow::Result;

use super::terminal::say;
use super::{Place, block_on};
use crate::problem::refuse;
use crate::repo::Repo;
use crate::repo::ledger::Ledger;
use crate::sandbox::{Engine, Workspace};
use crate::store::Home;

/// Remove this repo's workspace containers. The next `up` makes them again
#[derive(clap::Args)]
pub struct Args {
    /// Also remove their volumes and images: logins, caches, and any clones that were kept there
    #[arg(long)]
    volumes: bool,
}

pub fn run(place: &Place, args: Args) -> Result<ExitCode> {
    let repo = Repo::open(&place.folder)?;
    let home = Home::of(&repo.name(), repo.git_dir())?;
    let _lock = home.lock()?;
    let mut ledger = Ledger::default();
    ledger.refresh(&repo)?;
    if let Some(record) =
        ledger.tasks.values().flatten().find(|record| args.volumes && record.open_run().is_some())
    {
        let id = &record.id;
        refuse!(
            "the only copy of the work on {id} is in its workspace",
            "collect it first with `agentlab up --once`"
        );
    }
    block_on(async {
        let engine = Engine::connect(&home.repo_id).await?;
        for (name, _) in engine.containers(Workspace::ROLE).await? {
            engine.remove_container(&name).await?;
            say!("removed the container {name}");
        }
        if args.volumes {
            for name in engine.volumes(Workspace::ROLE).await? {
                engine.remove_volume(&name).await?;
                say!("removed the volume {name}");
            }
            engine.remove_images().await?;
        }
        Ok(ExitCode::SUCCESS)
    })
}
