//! The loop: read the board, decide, act, sleep until something may have changed.
//!
//! Only the loop writes the ledger, and it writes each intent before the effect. Long work happens in
//! spawned tasks that report back as an [`Event`].

mod attempt;
mod backoff;
mod checks;
mod collect;
mod edges;
mod executions;
mod handoff;
#[cfg(test)]
mod harness;
mod judge;
mod kept;
mod listeners;
mod narrator;
mod outgoing;
mod ownership;
mod place;
mod post;
mod pulls;
mod rebase;
mod relay;
mod run;
mod runs;
mod setbacks;
mod setup;
mod sweep;
mod sync;
#[cfg(test)]
mod tests;
mod wake;
mod workspaces;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use tokio::task::JoinSet;
use tracing::{info, warn};

use self::edges::Integrations;
use self::executions::Executions;
use self::narrator::StateChangeLogger;
pub use self::outgoing::seed_remote;
use self::ownership::Ownership;
use self::runs::Runs;
pub use self::sweep::Sweep;
use self::sync::RemoteSync;
use self::wake::{Wake, Waker};
use self::workspaces::Workspaces;
use crate::app::board::Execution;
use crate::app::board::{Board, Trunk};
use crate::app::control_repo::ControlRepo;
use crate::app::daemon_feed::DaemonFeed;
use crate::app::execute::{self, Production};
use crate::base::clock;
use crate::base::http::DeliveryError;
use crate::base::problem::{one_line, refuse};
use crate::base::retry::RetryPolicy;
use crate::git::ledger::{self, Record};
use crate::model::names::{Sha, TaskId};
use crate::model::progress::ExecutionKey;
use crate::model::records::{Holds, TaskRecord};
use crate::model::task_status::TaskStatus;
use crate::planner::decide::{Step, WorkspaceId, World, decide};
use crate::runtime::{Engines, guest_program};
use crate::store::Database;
use crate::store::lease::Lease;
use crate::store::mask::DAEMON_LOG;
use crate::store::secrets::Secrets;

/// In case a file event is lost, as happens on network and shared folders.
const POLL: Duration = Duration::from_secs(20);

/// How long a daemon that is stopping waits for the remote. The next one pushes what is left.
const LAST_PUSH: Duration = Duration::from_secs(10);

const NO_CLAIM: &str = "a plan starts only once the remote has accepted the claim to it, and the ledger cannot be \
                        pushed there; the daemon's log says why";

const SWEEP_EVERY: SignedDuration = SignedDuration::from_hours(6);

pub struct Options {
    pub once: bool,
    pub take_over: bool,
    pub secrets: Secrets,
    /// Start nothing but the runs that people have leases for.
    pub only_by_hand: bool,
    /// Where the console is served, for `agentlab console` to find.
    pub address: Option<std::net::SocketAddr>,
    pub feed: Arc<DaemonFeed>,
}

enum Event {
    Workspace(workspaces::Opened),
    Run(Box<run::Returned>),
    Execution(executions::Done),
    Synced(sync::Synced),
    /// A push that its exchange did not wait for has ended.
    Pushed(sync::Pushed),
    Sent(String, u32, Result<(), DeliveryError>),
    Forge(crate::integrations::forge::Cache, Result<(), DeliveryError>),
}

struct Daemon {
    control: ControlRepo,
    options: Options,
    ownership: Ownership,
    stopping: bool,
    tasks: JoinSet<Event>,
    workspaces: Workspaces,
    runs: Runs,
    executions: Executions,
    narrator: StateChangeLogger,
    leases: Vec<Lease>,
    edges: Integrations,
    engines: Engines,
    swept_at: Option<Timestamp>,
    /// Each is tried again once trunk has moved from this commit.
    failed_rebases: HashMap<TaskId, Sha>,
}

/// `on_started` is called once this process is the daemon of the repo.
pub async fn up(
    control: ControlRepo,
    options: Options,
    on_started: impl FnOnce() -> Result<()>,
) -> Result<()> {
    guest_program()?;
    let engines = Engines::new(&control.home.repo_id);
    up_on(engines, control, options, on_started).await
}

/// As [`up`], with the containers on these engines.
async fn up_on(
    engines: Engines,
    mut control: ControlRepo,
    options: Options,
    on_started: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let _lock = control.home.lock()?;
    control.repo.break_stale_locks()?;
    let mut waker = Waker::new(&control)?;
    options.secrets.refresh(&control.home)?;
    // With several, one that is down holds only its own work.
    if control.trunk().map_or(true, |trunk| {
        trunk.approved.config.machines() == [None].into()
    }) {
        engines.connect(None).await?;
    }
    let mut sync = RemoteSync::new(clock::now());
    control.is_daemon = true;
    control.follow_pin()?;
    restore_ledger(&control)?;
    sync.catch_up(&control, clock::now()).await?;
    let ownership = Ownership::take(&mut control, options.take_over)?;
    let feed = options.feed.clone();
    control
        .home
        .create_database()?
        .set_address(options.address)?;
    on_started()?;
    let repo = control.repo.folder().to_owned();
    let production = Production::new(
        engines.clone(),
        control.home.clone(),
        repo.clone(),
        options.secrets.clone(),
    );
    if let Ok(engine) = engines.connect(None).await {
        production.sweep(&engine).await?;
    }
    info!("watching {} in {}", control.trunk_name, repo.display());

    let mut daemon = Daemon {
        workspaces: Workspaces::new(engines.clone(), options.secrets.files.clone()),
        edges: Integrations::new(sync, feed.clone(), options.secrets.clone()),
        swept_at: None,
        failed_rebases: HashMap::new(),
        engines,
        executions: Executions::new(production, ownership.process.clone()),
        runs: Runs::default(),
        narrator: StateChangeLogger::default(),
        tasks: JoinSet::new(),
        leases: Vec::new(),
        stopping: false,
        control,
        options,
        ownership,
    };
    let mut failures = 0;
    let mut last_push_ends = None;
    loop {
        let rest = match daemon.settle() {
            Ok(wake_at) => {
                failures = 0;
                let has_work = daemon.runs.any() || daemon.executions.any_running();
                if daemon.stopping && !has_work {
                    last_push_ends.get_or_insert(clock::now() + LAST_PUSH);
                }
                let waits_for_remote = daemon.edges.sync.is_busy()
                    && last_push_ends.is_none_or(|end| clock::now() < end);
                let is_working = has_work || waits_for_remote;
                let wake_at = wake_at.into_iter().chain(last_push_ends).min();
                let is_due = wake_at.is_some_and(|time| time <= clock::now());
                if !is_working
                    && (daemon.stopping
                        || daemon.options.once && daemon.tasks.is_empty() && !is_due)
                {
                    info!(
                        "{}",
                        if daemon.stopping {
                            "stopped"
                        } else {
                            "nothing more can be done now"
                        }
                    );
                    daemon.tasks.shutdown().await;
                    return Ok(());
                }
                wake_at.map_or(POLL, |time| {
                    clock::now()
                        .duration_until(time)
                        .try_into()
                        .unwrap_or(Duration::ZERO)
                        .min(POLL)
                })
            }
            Err(error)
                if daemon.ownership.is_lost(&daemon.control)
                    || failures >= 3 && (daemon.options.once || daemon.stopping) =>
            {
                return Err(error);
            }
            // A lost race for a ref, a full disk or a trunk in mid-rename passes, and runs are in progress.
            Err(error) => {
                daemon.narrator.trouble(&one_line(&error));
                if failures >= 3 {
                    feed.publish_error(one_line(&error));
                }
                failures += 1;
                RetryPolicy::LOOP_STEP.wait(failures + 1)
            }
        };
        tokio::select! {
            Some(event) = daemon.tasks.join_next() => daemon.receive(event?),
            () = feed.fetch_requested() => daemon.edges.sync.fetch_now(),
            wake = waker.next(rest) => match wake {
                Wake::Stop if daemon.stopping => {
                    warn!("stopped at once; the next `agentlab up` picks up what was in progress");
                    return Ok(());
                }
                Wake::Stop => {
                    daemon.stopping = true;
                    if daemon.executions.any_running() {
                        info!("stopping once production is done; stop again to leave it running without me");
                    }
                }
                Wake::Look => {}
            },
        }
        // One look serves all that has ended meanwhile.
        while let Some(event) = daemon.tasks.try_join_next() {
            daemon.receive(event?);
        }
    }
}

/// A board's tasks and executions, by the ids with which steps name them.
struct BoardById<'a> {
    board: &'a Board,
    tasks: HashMap<&'a TaskId, &'a TaskStatus>,
    executions: HashMap<ExecutionKey, &'a Execution>,
}

impl<'a> BoardById<'a> {
    fn new(board: &'a Board) -> Self {
        let tasks = board.tasks.iter();
        let executions = board.executions.iter();
        Self {
            board,
            tasks: tasks.map(|task| (&task.facts.id, task)).collect(),
            executions: executions
                .map(|execution| (execution.key(), execution))
                .collect(),
        }
    }
}

impl Daemon {
    /// Acts until there is nothing more to do now. Returns when time alone will change that.
    fn settle(&mut self) -> Result<Option<Timestamp>> {
        loop {
            let now = clock::now();
            let board = Arc::new(self.look(now)?);
            self.workspaces.locate(&self.control, &board);
            self.failed_rebases
                .retain(|_, trunk| *trunk == board.trunk.head);
            let world = World {
                config: &board.trunk.approved.config,
                tasks: &board.tasks,
                agents: &board.agents,
                executions: &board.executions,
                workspaces: self.workspaces.states(),
                leases: &self.leases,
                only_by_hand: self.options.only_by_hand,
                warm: if self.options.once {
                    Vec::new()
                } else {
                    self.equipped(&board.trunk)
                },
                runs: self.runs.activities(),
                executing: self
                    .executions
                    .phases(&self.control, &board, &self.edges.sync)?,
                failed_rebases: self.failed_rebases.keys().cloned().collect(),
                stopping: self.stopping,
            };
            let steps = decide(&world, now);
            self.narrator.tell(&board);
            match steps[..] {
                [] => return self.rest(&board, None, now),
                [Step::WakeAt(time)] => return self.rest(&board, Some(time), now),
                _ => {
                    self.ownership.announce(&mut self.control)?;
                    let by_id = BoardById::new(&board);
                    for step in steps {
                        self.act(&by_id, step, now)?;
                    }
                }
            }
        }
    }

    /// Does what follows from a settled board. Returns when to look again.
    fn rest(
        &mut self,
        board: &Arc<Board>,
        wake_at: Option<Timestamp>,
        now: Timestamp,
    ) -> Result<Option<Timestamp>> {
        let (control, is_resident) = (&self.control, !self.options.once && !self.stopping);
        control.ledger.keep_spare(&control.repo)?;
        let tend_at = self
            .edges
            .tend(control, board, is_resident, &mut self.tasks, now)?;
        // When nothing is in hand, so that no image is removed between its build and its use.
        if is_resident
            && self.tasks.is_empty()
            && self.swept_at.is_none_or(|at| at + SWEEP_EVERY <= now)
        {
            self.swept_at = Some(now);
            let sweep = Sweep::plan(control, board, now)?.perform(self.engines.clone(), false);
            tokio::spawn(async move {
                match sweep.await {
                    Ok(removed) => removed.iter().for_each(|what| info!("swept away {what}")),
                    Err(error) => warn!("the sweep failed: {}", one_line(&error)),
                }
            });
        }
        Ok(wake_at.into_iter().chain(tend_at).min())
    }

    /// Brings the ledger up to date with what this daemon knows, and reads the board.
    fn look(&mut self, now: Timestamp) -> Result<Board> {
        restore_ledger(&self.control)?;
        // Not in mid-fetch, when the remote's refs are half old and half new.
        if !self.edges.sync.is_busy() {
            self.edges.sync.take_in(&self.control)?;
        }
        self.control.ledger.refresh(&self.control.repo)?;
        if self.ownership.is_lost(&self.control) {
            let other = &self.control.ledger.daemon.host_name;
            refuse!(
                "another daemon, on {other}, has taken over the ledger",
                "run one daemon per repo"
            );
        }
        self.runs.record_ends(&mut self.control)?;
        let trunk = self.control.trunk_for_board()?;
        self.ownership
            .restart_journal_if_ledger_was_lost(&self.control, &trunk)?;
        self.options.secrets.refresh(&self.control.home)?;
        let mask = DAEMON_LOG
            .lock()
            .update(self.options.secrets.mask(&trunk.approved.config));
        if let Some(database) = &self.control.database {
            let chats = database.spend(crate::app::chat::ACCOUNTS)?;
            self.control.spend.lock().catch_up(chats);
        }
        self.leases = self.control.home.leases();
        self.workspaces
            .follow(&self.control, &trunk.approved, &self.leases);
        let holds = mask.apply_to_record(&self.holds(&trunk, now)?)?;
        self.ownership.note_holds(&mut self.control, &holds)?;
        self.control.board_with(trunk, &holds, now)
    }

    fn act(&mut self, by_id: &BoardById<'_>, step: Step, now: Timestamp) -> Result<()> {
        let board = by_id.board;
        let Self {
            control,
            options,
            tasks,
            workspaces,
            runs,
            executions,
            edges,
            ..
        } = self;
        match step {
            Step::Open {
                workspace: seat,
                restart,
            } => drop(tasks.spawn(workspaces.open(control, &board.trunk.approved, seat, restart))),
            Step::Start {
                task,
                workspace: seat,
            } => {
                let (errand, work) = runs.start(
                    control,
                    (board, by_id.tasks[&task]),
                    (&seat, None),
                    &options.secrets,
                    now,
                )?;
                tasks.spawn(errand.perform(work, workspaces.take(&seat)?));
            }
            Step::StartByHand { task, lease } => {
                let (lease, card) = (&lease, by_id.tasks[&task]);
                let seat = WorkspaceId::of_lease(lease);
                let (errand, work) = runs.start(
                    control,
                    (board, card),
                    (&seat, Some(lease)),
                    &options.secrets,
                    now,
                )?;
                tasks.spawn(errand.perform(work, workspaces.take(&seat)?));
            }
            Step::Recover {
                task,
                workspace: seat,
            } => {
                let (errand, work) =
                    runs.recover(control, &board.trunk, by_id.tasks[&task], &options.secrets)?;
                tasks.spawn(errand.perform(work, workspaces.take(&seat)?));
            }
            Step::Stop { task, why } => runs.stop(&task, why),
            Step::Rebase { task } => {
                let card = by_id.tasks[&task];
                if let Err(error) = rebase::rebase(control, &board.trunk, card, &options.secrets) {
                    warn!(
                        "{}: its branch cannot be moved onto trunk: {}",
                        card.facts.id,
                        one_line(&error)
                    );
                    self.failed_rebases
                        .insert(card.facts.id.clone(), board.trunk.head);
                }
            }
            Step::RecordNamesake { task } => {
                let source = &by_id.tasks[&task].facts;
                // An earlier step may have recorded it, with its first run.
                let is_recorded = control
                    .ledger
                    .readable_task(&control.repo, &source.id)?
                    .is_some_and(|record| record.generation == source.generation());
                if !is_recorded && let Some(record) = source.record.as_deref() {
                    let message = format!("{}: a new task has this id", source.id);
                    control.ledger.append(
                        &control.repo,
                        &message,
                        &Record::Task(record.clone()),
                    )?;
                }
            }
            Step::RecordLanding { task } => {
                let source = &by_id.tasks[&task].facts;
                // Read afresh: an earlier step may have added a run.
                let record = control
                    .ledger
                    .readable_task(&control.repo, &source.id)?
                    .map_or_else(
                        || TaskRecord::new(source.id.clone()),
                        |record| (*record).clone(),
                    );
                let message = format!(
                    "{}: {}",
                    source.id,
                    if source.awaiting.is_some() {
                        "merged"
                    } else {
                        "done"
                    }
                );
                control.ledger.append(
                    &control.repo,
                    &message,
                    &Record::Task(TaskRecord {
                        landing: source.landing.clone(),
                        ..record
                    }),
                )?;
            }
            Step::Prepare { execution } => {
                drop(tasks.spawn(executions.prepare(by_id.executions[&execution])))
            }
            Step::Claim { execution } => {
                executions.claim(control, board, by_id.executions[&execution], now)?
            }
            Step::Execute { execution } => {
                drop(tasks.spawn(executions.execute(by_id.executions[&execution])?))
            }
            Step::Discard { execution } => {
                drop(tasks.spawn(executions.discard(by_id.executions[&execution])?))
            }
            Step::Adopt { execution } => {
                drop(tasks.spawn(executions.adopt(by_id.executions[&execution], &edges.sync)))
            }
            Step::RecordExecution { execution } => {
                let execution = by_id.executions[&execution];
                executions::record(control, execution, execution.progress.clone(), None)?;
            }
            Step::WakeAt(_) => {}
        }
        Ok(())
    }

    fn receive(&mut self, event: Event) {
        let now = clock::now();
        match event {
            Event::Workspace(opened) => self.workspaces.opened(opened, now),
            Event::Run(returned) => {
                let (seat, session) = self.runs.returned(*returned, &self.control, now);
                self.workspaces.give_back(seat, session);
            }
            Event::Synced(synced) => self.edges.sync.done(synced, &mut self.tasks, now),
            Event::Pushed(pushed) => self.edges.sync.slow_push_done(pushed, now),
            Event::Sent(channel, refused, result) => {
                self.edges.post.done(channel, refused, result, now)
            }
            Event::Forge(cache, result) => self.edges.pulls.done(cache, result, now),
            Event::Execution(done) => self.executions.done(done, now),
        }
    }

    fn holds(&mut self, trunk: &Trunk, now: Timestamp) -> Result<Holds> {
        let (config, secrets) = (&trunk.approved.config, &self.options.secrets);
        let pauses = self
            .control
            .database
            .as_ref()
            .map(Database::pauses)
            .transpose()?
            .unwrap_or_default();
        let mut holds = Holds {
            targets: self.executions.failures(now),
            pauses,
            ..Holds::default()
        };
        self.workspaces.retry_if_resumed(&holds);
        (holds.agents, holds.workspaces) = (self.workspaces.failures(), self.workspaces.failures());
        self.runs
            .setbacks
            .add_to(&mut holds, self.control.home.credentials_changed_at());
        for (name, agent) in &config.agents {
            let missing = config
                .secrets_of(&agent.value)
                .iter()
                .find_map(|name| secrets.require(name).err());
            holds
                .agents
                .extend(missing.map(|error| (name.clone(), one_line(&error))));
        }
        for (name, target) in &config.targets {
            if self.edges.sync.is_ledger_stuck() {
                holds.targets.insert(name.clone(), NO_CLAIM.into());
            }
            holds.targets.extend(
                execute::check_secrets(target, secrets)
                    .err()
                    .map(|error| (name.clone(), one_line(&error))),
            );
        }
        Ok(holds)
    }

    /// The agents that have the key they need.
    fn equipped(&self, trunk: &Trunk) -> Vec<crate::model::names::Name> {
        let config = &trunk.approved.config;
        let lacks_key = |agent| {
            config
                .secrets_of(agent)
                .iter()
                .any(|name| self.options.secrets.get(name).is_none())
        };
        config
            .agents
            .iter()
            .filter(|(_, agent)| !lacks_key(&agent.value))
            .map(|(name, _)| name.clone())
            .collect()
    }
}

fn restore_ledger(control: &ControlRepo) -> Result<()> {
    if control.ledger.restore(&control.repo)? {
        warn!(
            "the branch {} had been deleted, and is restored",
            ledger::BRANCH
        );
    }
    Ok(())
}
