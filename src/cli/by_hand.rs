//! `attach --task`: the daemon makes a run, as for any task, and the person's terminal goes into it.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};

use super::terminal::{BOLD, aside, paint};
use super::visit::{self, WorkspaceLease};
use super::{GlobalArgs, block_on, overview, passed_on};
use crate::app::briefing::{reading, skills};
use crate::app::control_repo::ControlRepo;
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
    let (id, state, reason) = (
        &card.facts.id,
        card.state,
        card.reason.as_deref().unwrap_or("add a new task"),
    );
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
    let mut log = None;
    loop {
        let (card, run) = look(control, lease).await?;
        if let Some(run) = &run {
            let log = log.get_or_insert_with(|| Reader::new(control.log_of(&card.facts.id, run)));
            while let Some(entry) = log.next()? {
                if entry.text == READY {
                    return Ok(());
                }
                visit::progress(&entry.text);
            }
        }
        let trouble = match run {
            Some(run) => run.end.map(|end| end.reason.unwrap_or_default()),
            None => {
                let began = card
                    .facts
                    .in_progress()
                    .map(|run| format!("{} began on it meanwhile", run.agent));
                began.or_else(|| {
                    control
                        .ledger
                        .daemon
                        .holds
                        .workspaces
                        .get(&lease.agent)
                        .cloned()
                })
            }
        };
        let trouble = trouble
            .or((!control.home.daemon_is_running()).then(|| "the daemon has stopped".into()));
        trouble.map_or(Ok(()), |trouble| {
            Err(anyhow::anyhow!("the run did not start: {trouble}"))
        })?;
    }
}

async fn until_collected(control: &mut ControlRepo, lease: &Lease) -> Result<TaskStatus> {
    loop {
        let is_daemon_running = control.home.daemon_is_running();
        match look(control, lease).await? {
            (card, None | Some(Run { end: Some(_), .. })) => return Ok(card),
            _ if !is_daemon_running => {
                refuse!(
                    "the daemon has stopped",
                    "the next `agentlab up` collects what you did"
                )
            }
            _ => {}
        }
    }
}

/// After a moment: the task, and the lease's run if that has begun.
async fn look(control: &mut ControlRepo, lease: &Lease) -> Result<(TaskStatus, Option<Run>)> {
    tokio::time::sleep(Duration::from_millis(50)).await;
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
