//! What the daemon does once, before its first pass.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use tokio::task::JoinSet;
use tracing::info;

use super::executions::Executions;
use super::integrations::Integrations;
use super::memory::IdleMemory;
use super::ownership::{Ownership, restore_ledger};
use super::probes::Probes;
use super::projects::Projects;
use super::remote_sync::RemoteSync;
use super::runs::Runs;
use super::schedule::Schedule;
use super::state_log::StateChangeLogger;
use super::tampering::TamperingWatch;
use super::tickets::Tickets;
use super::wakeups::Wakeups;
use super::workspaces::Workspaces;
use super::{Daemon, Options, database_of};
use crate::app::control_repo::ControlRepo;
use crate::app::execute::Production;
use crate::app::trust;
use crate::base::clock;
use crate::runtime::Engines;

/// How long the start waits for a cluster to list its pods.
const ADOPTION_TIMEOUT: Duration = Duration::from_secs(3);

impl Daemon {
    /// The caller holds the state folder's lock.
    pub(super) async fn start(
        engines: Engines,
        mut control: ControlRepo,
        options: Options,
        wakeups: Wakeups,
        on_started: impl FnOnce() -> Result<()>,
    ) -> Result<Self> {
        control.repo.break_stale_locks()?;
        check_machine(&engines, &mut control, &options).await?;

        control.is_daemon = true;
        control.follow_pin()?;
        if let Some(database) = &control.database
            && database
                .pin()?
                .is_some_and(|pin| pin.root != control.chain.root().commit)
        {
            trust::require_quorums_kept(&control.repo, database, &control.chain)?;
        }
        restore_ledger(&control)?;
        let mut remote = RemoteSync::new(clock::now())?;
        remote.fetch_at_start(&control, clock::now()).await?;
        let ownership = Ownership::take(&mut control, options.if_owned)?;
        database_of(&control)?.set_address(options.address)?;
        on_started()?;

        let folder = control.repo.folder();
        let production = Production::new(
            engines.clone(),
            control.state_dir.clone(),
            folder.to_owned(),
            options.secrets.clone(),
        );
        let mut workspaces = Workspaces::new(engines.clone(), options.secrets.files.clone());
        let config = &control.chain.current().config;
        if let Ok(engine) = engines.connect(None).await {
            production.sweep(&engine).await?;
            workspaces
                .adopt_leftovers(&engine, config, clock::now())
                .await?;
        }
        for cluster in config
            .machines()
            .iter()
            .flatten()
            .filter(|one| one.is_cluster())
        {
            let adopting = async {
                let engine = engines.connect(Some(cluster)).await?;
                workspaces
                    .adopt_leftovers(&engine, config, clock::now())
                    .await
            };
            // A cluster that does not answer holds only its own work, which says why.
            let _ = tokio::time::timeout(ADOPTION_TIMEOUT, adopting).await;
        }
        info!("watching {} in {}", control.trunk_name, folder.display());

        Ok(Self {
            wakeups,
            schedule: Schedule::default(),
            background: JoinSet::new(),
            workspaces,
            runs: Runs::default(),
            waiting_runs: Vec::new(),
            executions: Executions::new(production, ownership.process.clone()),
            probes: Probes::default(),
            projects: Projects::default(),
            tickets: Tickets::default(),
            integrations: Integrations::new(remote, options.feed.clone()),
            logger: StateChangeLogger::default(),
            memory: IdleMemory::new(),
            leases: Vec::new(),
            failed_rebases: HashMap::new(),
            reading_time: Duration::ZERO,
            is_draining: false,
            is_stopping: false,
            tampering: TamperingWatch::load(&control)?,
            control,
            options,
            ownership,
            engines,
        })
    }
}

/// Fails if the secrets cannot be opened, or the only engine does not answer.
pub async fn check_machine(
    engines: &Engines,
    control: &mut ControlRepo,
    options: &Options,
) -> Result<()> {
    options.secrets.refresh(&control.state_dir)?;
    // With several engines, one that is down holds only its own work.
    if uses_only_the_local_engine(control) {
        engines.connect(None).await?;
    }
    Ok(())
}

/// A trunk that cannot be read names no other engine. Its error is reported later in the start.
fn uses_only_the_local_engine(control: &mut ControlRepo) -> bool {
    match control.trunk() {
        Ok(trunk) => trunk.approved.config.machines() == [None].into(),
        Err(_) => true,
    }
}
