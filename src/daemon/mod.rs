//! The daemon: a loop that reads the board, decides, acts, and sleeps until something may have
//! changed.
//!
//! Only the loop writes the ledger, and it writes each intent before the effect. Long work happens
//! in spawned tasks, each of which reports back with an [`Event`].
//!
//! `main_loop` says when a pass is made, `pass` what one consists of, and `steps` how the planner's
//! steps are carried out. `schedule` gives each item its own timer, error and retry.

mod agent_setup;
mod delivery_backoff;
mod event;
mod executions;
#[cfg(test)]
mod harness;
mod holds;
mod integrations;
mod kept_folders;
mod launch;
mod ledger_lease;
mod main_loop;
mod memory;
mod notifications;
mod ownership;
mod pass;
mod probes;
mod projects;
mod provider_backoff;
mod pull_requests;
mod pushes;
mod relay;
mod remote_exchange;
mod remote_sync;
mod run;
mod run_start;
mod runs;
mod schedule;
mod standby;
mod startup;
mod state_log;
mod steps;
mod sweep;
mod tampering;
mod task_records;
mod telegram_listeners;
#[cfg(test)]
mod tests;
mod tickets;
mod timers;
mod trunk_content;
mod trunk_transfer;
mod wakeups;
mod workspaces;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::task::JoinSet;

use self::event::Event;
use self::executions::Executions;
use self::integrations::Integrations;
use self::launch::WaitingRun;
use self::memory::IdleMemory;
use self::ownership::Ownership;
use self::probes::Probes;
use self::projects::Projects;
pub use self::pushes::seed_remote;
use self::runs::Runs;
use self::schedule::Schedule;
use self::standby::Standby;
use self::state_log::StateChangeLogger;
pub use self::sweep::Sweep;
use self::tampering::TamperingWatch;
use self::tickets::Tickets;
use self::wakeups::Wakeups;
use self::workspaces::Workspaces;
use crate::app::control_repo::ControlRepo;
use crate::app::daemon_feed::DaemonFeed;
use crate::model::names::{Sha, TaskId};
use crate::runtime::{Engines, guest_program};
use crate::store::Database;
use crate::store::lease::Lease;
use crate::store::secrets::Secrets;

/// What a daemon does if the ledger is another machine's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfOwned {
    Refuse,
    TakeOver,
    /// It takes over once the owner's lease has run out.
    StandBy,
}

pub struct Options {
    /// Exit once nothing more can be done.
    pub once: bool,
    pub if_owned: IfOwned,
    pub secrets: Secrets,
    /// Start nothing but the runs that people have leases for.
    pub only_by_hand: bool,
    /// Where the console is served, for `agentlab console` to find.
    pub address: Option<SocketAddr>,
    pub feed: Arc<DaemonFeed>,
}

struct Daemon {
    control: ControlRepo,
    options: Options,
    ownership: Ownership,
    tampering: TamperingWatch,
    engines: Engines,
    wakeups: Wakeups,
    schedule: Schedule,
    /// The long work that is going on.
    background: JoinSet<Event>,
    workspaces: Workspaces,
    runs: Runs,
    waiting_runs: Vec<WaitingRun>,
    executions: Executions,
    probes: Probes,
    projects: Projects,
    tickets: Tickets,
    integrations: Integrations,
    logger: StateChangeLogger,
    memory: IdleMemory,
    leases: Vec<Lease>,
    /// The head of trunk that each task's branch could not be moved onto. The same rebase would fail
    /// again, so it waits for trunk to move.
    failed_rebases: HashMap<TaskId, Sha>,
    /// How long the latest pass took to read its boards.
    reading_time: Duration,
    /// It starts nothing new, and stops once its runs and plans have ended.
    is_draining: bool,
    is_stopping: bool,
}

/// Runs the daemon until it is stopped. `on_started` is called once it is the repo's only daemon,
/// or is standing by.
///
/// The loop blocks on git and the database. The future is not `Send`, so it cannot be spawned: it
/// stays on the thread that calls `block_on`, apart from the workers that carry model streams.
pub async fn up(
    control: ControlRepo,
    options: Options,
    on_started: impl FnOnce() -> Result<()>,
) -> Result<()> {
    guest_program()?;
    let engines = Engines::of(&control.state_dir);
    up_on(engines, control, options, on_started).await
}

/// As [`up`], with the containers on these engines.
async fn up_on(
    engines: Engines,
    mut control: ControlRepo,
    options: Options,
    on_started: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let _lock = control.state_dir.lock()?;
    let mut wakeups = Wakeups::new(&control)?;
    if options.if_owned != IfOwned::StandBy {
        let daemon = Daemon::start(engines, control, options, wakeups, on_started).await?;
        return daemon.run().await;
    }
    let standby = Standby::new(&mut control, &engines, &options)?;
    on_started()?;
    if standby.wait(&mut wakeups).await.is_break() {
        return Ok(());
    }
    let daemon = Daemon::start(engines, control, options, wakeups, || Ok(())).await?;
    daemon.run().await
}

/// The daemon's repo has a database from the moment that it owns the ledger.
fn database_of(control: &ControlRepo) -> Result<&Database> {
    let database = control.database.as_ref();
    database.context("the daemon has no database")
}
