//! `attach --task`: the daemon makes a run, as for any task, and the person's terminal goes into it.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use tokio::signal::unix::{SignalKind, signal};

use super::terminal::{BOLD, aside, paint};
use super::visit::{self, WorkspaceLease};
use super::{GlobalArgs, block_on, overview, passed_on};
use crate::app::briefing::{reading, skills};
use crate::app::control_repo::ControlRepo;
use crate::app::watch::{BoardWatcher, Changed, LogWatcher};
use crate::base::clock;
use crate::base::problem::refuse;
use crate::daemon::{self, Options};
use crate::model::names::Name;
use crate::model::records::{Cause, Run};
use crate::model::task_status::{State, TaskStatus};
use crate::protocol::{GUEST, READY, REPO_DIR};
use crate::runtime::Visitor;
use crate::store::lease::{Lease, Purpose, Session};
use crate::store::log::Reader;
use crate::store::secrets::Secrets;

pub fn run(
    place: &GlobalArgs,
    (agent, seat): (&Name, usize),
    words: &str,
    command: Option<Vec<String>>,
    env_files: &[PathBuf],
) -> Result<ExitCode> {
    let (mut control, board) = place.board()?;
    let (trunk, card) = (&board.trunk, board.find(words)?);
    trunk.approved.config.require_agent(agent)?;
    let id = &card.facts.id;
    let state = card.state;
    let reason = match &card.reason {
        Some(reason) => reason.to_string(),
        None => "add a new task".into(),
    };
    if matches!(
        state,
        State::Invalid | State::Cancelled | State::Merged | State::Done
    ) {
        refuse!(
            "{id} cannot be worked on now; its state is {state}",
            "{reason}"
        );
    }
    match (card.facts.in_progress(), control.home.daemon_is_running()) {
        (Some(run), true) => {
            anyhow::bail!("{} is at work on {id}; wait for that to end", run.agent)
        }
        (Some(_), false) => refuse!(
            "a run on {id} was cut short, and its work is still in the workspace",
            "collect it with `agentlab up --once`"
        ),
        (None, _) => {}
    }
    let unread = reading::gather(&control.repo, trunk.shelf(), agent)?
        .err()
        .or(skills::find(
            &control.repo,
            trunk.approved.tree,
            &trunk.approved.config,
            agent,
        )?
        .err());
    if let Some(cause) = trunk.halt.as_ref().map(ToString::to_string).or(unread) {
        anyhow::bail!("{cause}");
    }
    let [name, email] = ["user.name", "user.email"].map(|key| {
        control
            .repo
            .setting(key)
            .map(|value| crate::base::text::line(&value))
    });
    let author = name
        .zip(email)
        .context("git does not know who you are; set user.name and user.email with `git config`")?
        .into();
    let options = Options {
        once: true,
        take_over: false,
        secrets: Secrets::load(env_files)?,
        only_by_hand: true,
        address: None,
        feed: Default::default(),
    };

    let visit = WorkspaceLease::begin(
        &mut control,
        agent,
        seat,
        Purpose::Work(Session {
            task: id.clone(),
            command,
            author,
        }),
    )?;
    block_on(async {
        let workspace = visit.workspace(&control).await?;
        let needs_daemon = !control.home.daemon_is_running();
        let daemon = async {
            if needs_daemon {
                daemon::up(place.open_offline()?, options, || Ok(())).await
            } else {
                Ok(())
            }
        };
        let work = async {
            let lease = visit.lease.clone();
            until_ready(&mut control, &lease).await?;
            aside(&format!(
                "An editor can attach to the container {} and open {REPO_DIR}.",
                paint(BOLD, &workspace.name)
            ));
            let mut hang_up = signal(SignalKind::hangup())?;
            let code = tokio::select! {
                code = workspace.attach(&[GUEST, "enter"], Visitor::Agent) => code,
                _ = hang_up.recv() => Ok(129),
            };
            // However the terminal ended, a daemon of this command's own must stay to collect the work.
            drop(visit);
            overview::print_card(&until_collected(&mut control, &lease).await?);
            code.map(passed_on)
        };
        Ok(tokio::try_join!(biased; daemon, work)?.1)
    })
}

/// Shows the run's log, with the output of its set-up, until the person can go in.
async fn until_ready(control: &mut ControlRepo, lease: &Lease) -> Result<()> {
    let mut watcher = BoardWatcher::new_or_polling(control);
    let path = until_started(control, lease, &mut watcher).await?;
    let mut log = LogWatcher::default().follow(&path);
    let mut reader = Reader::new(path);
    let mut changed = Changed::Board;
    loop {
        // The board is read before the log, so that all of a failed set-up's output is shown.
        let mut end = None;
        if changed == Changed::Board {
            let (_, run) = task_and_run(control, lease)?;
            end = run.context("the run did not start")?.end;
        }
        while let Some(entry) = reader.next()? {
            if entry.text == READY {
                return Ok(());
            }
            visit::progress(&entry.text);
        }
        if let Some(end) = end {
            bail!("the run did not start: {}", end.reason.unwrap_or_default());
        }
        require_daemon(control)?;
        changed = watcher.changed_or(&mut log).await;
    }
}

/// Returns the log of the lease's run, once the ledger has that run.
async fn until_started(
    control: &mut ControlRepo,
    lease: &Lease,
    watcher: &mut BoardWatcher,
) -> Result<PathBuf> {
    // At first the ledger may still have an earlier daemon's holds.
    let mut has_waited = false;
    loop {
        let (task, run) = task_and_run(control, lease)?;
        if let Some(run) = run {
            return Ok(control.log_of(&task.facts.id, &run));
        }
        if let Some(other) = task.facts.in_progress() {
            bail!(
                "the run did not start: {} began on it meanwhile",
                other.agent
            );
        }
        let holds = &control.ledger.daemon.holds;
        if has_waited && let Some(hold) = holds.workspaces.get(&lease.agent) {
            bail!("the run did not start: {hold}");
        }
        require_daemon(control)?;
        watcher.changed().await;
        has_waited = true;
    }
}

fn require_daemon(control: &ControlRepo) -> Result<()> {
    if !control.home.daemon_is_running() {
        bail!("the run did not start: the daemon has stopped");
    }
    Ok(())
}

async fn until_collected(control: &mut ControlRepo, lease: &Lease) -> Result<TaskStatus> {
    let mut watcher = BoardWatcher::new_or_polling(control);
    loop {
        let is_daemon_running = control.home.daemon_is_running();
        let (task, run) = task_and_run(control, lease)?;
        if run.is_none_or(|run| run.end.is_some()) {
            return Ok(task);
        }
        if !is_daemon_running {
            refuse!(
                "the daemon has stopped",
                "the next `agentlab up` collects what you did"
            );
        }
        watcher.changed().await;
    }
}

/// The lease's task, and its run if that has begun.
fn task_and_run(control: &mut ControlRepo, lease: &Lease) -> Result<(TaskStatus, Option<Run>)> {
    let Purpose::Work(session) = &lease.purpose else {
        anyhow::bail!("the lease is for no task")
    };
    let board = control.board(clock::now())?;
    let card = board.find(&session.task)?;
    let run = card
        .facts
        .runs()
        .iter()
        .rfind(|run| run.cause == Cause::ByHand && run.started_at >= lease.since);
    Ok((card.clone(), run.cloned()))
}
