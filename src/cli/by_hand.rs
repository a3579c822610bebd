//! `attach --task`: the daemon makes a run, as for any task, and the person's terminal goes into it.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};

use super::terminal::{BOLD, aside, paint};
use super::visit::{self, Visit};
use super::{Place, block_on, overview, passed_on, require_agent};
use crate::board::{Card, Control, State, reading, skills};
use crate::clock;
use crate::daemon::{self, Options};
use crate::documents::names::Name;
use crate::pipe::{GUEST, READY, REPO_DIR};
use crate::problem::refuse;
use crate::repo::records::{Cause, Run};
use crate::sandbox::Visitor;
use crate::store::lease::{Lease, Purpose, Session};
use crate::store::log::Reader;
use crate::store::secrets::Secrets;

pub fn run(
    place: &Place,
    (agent, seat): (&Name, usize),
    words: &str,
    command: Option<Vec<String>>,
    env_files: &[PathBuf],
) -> Result<ExitCode> {
    let (mut control, board) = place.board()?;
    let (trunk, card) = (&board.trunk, board.find(words)?);
    require_agent(&trunk.approved.config, agent)?;
    let (id, state, reason) =
        (&card.source.id, card.state, card.reason.as_deref().unwrap_or("add a new task"));
    if matches!(state, State::Invalid | State::Cancelled | State::Merged | State::Done)
        || card.source.in_progress().is_some()
    {
        refuse!("{id} cannot be worked on now; its state is {state}", "{reason}");
    }
    let unread = reading::gather(&control.repo, trunk, agent)?.err().or(skills::find(
        &control.repo,
        &trunk.approved,
        agent,
    )?
    .err());
    if let Some(cause) = trunk.halt.as_ref().map(ToString::to_string).or(unread) {
        anyhow::bail!("{cause}");
    }
    let [name, email] = ["user.name", "user.email"]
        .map(|key| control.repo.setting(key).map(|value| crate::text::line(&value)));
    let author = name
        .zip(email)
        .context("git does not know who you are; set user.name and user.email with `git config`")?
        .into();
    let options =
        Options { once: true, take_over: false, secrets: Secrets::load(env_files)?, only_by_hand: true };

    let visit = Visit::begin(
        &mut control,
        agent,
        seat,
        Purpose::Work(Session { task: id.clone(), command, author }),
    )?;
    block_on(async {
        let workspace = visit.workspace(&control).await?;
        let needs_daemon = !control.home.daemon_is_running();
        let daemon = async { if needs_daemon { daemon::up(place.open()?, options).await } else { Ok(()) } };
        let work = async {
            let lease = visit.lease.clone();
            until_ready(&mut control, &lease).await?;
            aside(&format!(
                "An editor can attach to the container {} and open {REPO_DIR}.",
                paint(BOLD, &workspace.name)
            ));
            let code = workspace.attach(&[GUEST, "enter"], Visitor::Agent).await?;
            drop(visit);
            overview::print_card(&until_collected(&mut control, &lease).await?);
            Ok(passed_on(code))
        };
        Ok(tokio::try_join!(biased; daemon, work)?.1)
    })
}

/// Shows the run's log, with the output of its set-up, until the person can go in.
async fn until_ready(control: &mut Control, lease: &Lease) -> Result<()> {
    let mut log = None;
    loop {
        let (card, run) = look(control, lease).await?;
        if let Some(run) = &run {
            let log = log.get_or_insert_with(|| Reader::new(control.log_of(&card.source.id, run)));
            while let Some(entry) = log.next()? {
                if entry.text == READY {
                    return Ok(());
                }
                visit::progress(&entry.text);
            }
        }
        let trouble = match run {
            Some(run) => run.end.map(|end| end.reason.unwrap_or_default()),
            None => card.source.in_progress().map(|run| format!("{} began on it meanwhile", run.agent)),
        };
        trouble.map_or(Ok(()), |trouble| Err(anyhow::anyhow!("the run did not start: {trouble}")))?;
    }
}

async fn until_collected(control: &mut Control, lease: &Lease) -> Result<Card> {
    loop {
        if let (card, Some(Run { end: Some(_), .. })) = look(control, lease).await? {
            return Ok(card);
        }
    }
}

/// After a moment: the task, and the lease's run if that has begun.
async fn look(control: &mut Control, lease: &Lease) -> Result<(Card, Option<Run>)> {
    tokio::time::sleep(Duration::from_millis(50)).await;
    let Purpose::Work(session) = &lease.purpose else { anyhow::bail!("the lease is for no task") };
    let is_daemon_running = control.home.daemon_is_running();
    let board = control.board(clock::now())?;
    let card = board.find(&session.task)?;
    let run =
        card.source.runs().iter().rfind(|run| run.cause == Cause::ByHand && run.started_at >= lease.since);
    if !is_daemon_running && run.is_none_or(|run| run.end.is_none()) {
        let cause = board.agents.get(&lease.agent).and_then(|standing| standing.hold.as_ref());
        let cause = cause.map_or("the daemon has stopped", |hold| &hold.reason);
        refuse!("{cause}", "the next `agentlab up` collects anything that you did");
    }
    Ok((card.clone(), run.cloned()))
}
