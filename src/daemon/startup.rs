//! What the daemon does once, before its first pass.

use std::collections::HashMap;
use std::sync::Arc;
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
use super::workspaces::{Workspaces, find_leftovers};
use super::{Daemon, Event, Options, database_of};
use crate::app::control_repo::ControlRepo;
use crate::app::execute::Production;
use crate::app::trust;
use crate::base::clock;
use crate::gate::Approved;
use crate::model::machine::Machine;
use crate::runtime::Engines;

/// How long a cluster may take to list its pods.
const ADOPTION_TIMEOUT: Duration = Duration::from_secs(30);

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
        let approval = control.chain.current();
        if let Ok(engine) = engines.connect(None).await {
            production.sweep(&engine).await?;
            let leftovers = find_leftovers(&engine, &approval.config).await?;
            workspaces.adopt(leftovers, clock::now());
        }
        let mut background = JoinSet::new();
        for machine in approval.config.machines().into_iter().flatten() {
            if machine.is_cluster() {
                background.spawn(look_for_pods(engines.clone(), machine, approval.clone()));
            }
        }
        info!("watching {} in {}", control.trunk_name, folder.display());

        Ok(Self {
            wakeups,
            schedule: Schedule::default(),
            background,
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

async fn look_for_pods(engines: Engines, cluster: Machine, approval: Arc<Approved>) -> Event {
    let looking = async {
        let engine = engines.connect(Some(&cluster)).await?;
        find_leftovers(&engine, &approval.config).await
    };
    match tokio::time::timeout(ADOPTION_TIMEOUT, looking).await {
        Ok(Ok(leftovers)) => Event::Leftovers(leftovers),
        // A cluster that does not answer holds only its own work, which says why.
        _ => Event::Leftovers(Vec::new()),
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
