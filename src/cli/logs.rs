use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::terminal::{BOLD, CYAN, DIM, RED, aside, local_time, paint, say};
use super::{GlobalArgs, block_on, exit_code, json};
use crate::app::board::{Board, Execution};
use crate::app::control_repo::ControlRepo;
use crate::app::watch::{BoardWatcher, Changed, LogWatcher};
use crate::base::problem::refuse;
use crate::base::{clock, text};
use crate::model::layout;
use crate::model::progress::Stage;
use crate::model::records::Cause;
use crate::model::task_status::State;
use crate::store::log::{Entry, Kind, Reader};

/// Print the log of a task's run, or of a plan's execution
#[derive(clap::Args)]
pub struct Args {
    /// A task's id or any unique start of it, a plan (plans/NAME.md), or on_change:TARGET
    #[arg(value_name = "ID|PLAN")]
    what: String,
    /// Wait for it to start, and keep printing until it ends, through any runs that follow at once
    #[arg(short, long)]
    follow: bool,
    /// Which run or execution, from 1 [default: the latest]
    #[arg(long, value_name = "N")]
    run: Option<std::num::NonZeroUsize>,
    /// The log of a second opinion, in place of a run's
    #[arg(long)]
    opinion: bool,
    /// Print all of what each tool returned, not only its first lines
    #[arg(long)]
    full: bool,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

const TOOL_LINES: usize = 12;

struct Subject {
    /// The log of each run or execution so far, and of the one about to start.
    logs: Vec<PathBuf>,
    is_active: bool,
    /// Where things stand, and whether that is as it should be.
    news: String,
    is_well: bool,
}

pub fn run(place: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let mut control = place.open()?;
    let subject = look(&mut control, &args)?;
    if control
        .repo
        .upstream
        .as_ref()
        .is_some_and(|upstream| upstream.is_everything)
        && control.own_database()?.is_none()
    {
        let (host, news) = (&control.ledger.daemon.host_name, &subject.news);
        refuse!("logs stay on the daemon's machine, {host}", "{news}");
    }
    let written = subject.logs.iter().rposition(|path| path.exists());
    let latest = if args.follow && subject.is_active {
        subject.logs.len().checked_sub(1)
    } else {
        written
    };
    let position = args.run.map(|run| run.get() - 1).or(latest);
    let Some(path) = position
        .and_then(|position| subject.logs.get(position))
        .filter(|path| path.exists() || args.follow && subject.is_active)
    else {
        let (what, news) = (&args.what, &subject.news);
        refuse!("this machine has no such log of {what}", "{news}");
    };
    if !path.exists() {
        aside(&paint(DIM, &subject.news));
    }

    if args.follow {
        return block_on(follow(
            &mut control,
            &args,
            path.clone(),
            position.unwrap_or(0),
        ));
    }
    print_new_entries(&mut Reader::new(path.clone()), &args)?;
    Ok(ExitCode::SUCCESS)
}

/// Prints the log at `path`, which has this position among the subject's, and those after it.
async fn follow(
    control: &mut ControlRepo,
    args: &Args,
    path: PathBuf,
    mut position: usize,
) -> Result<ExitCode> {
    let mut board_watcher = BoardWatcher::new_or_polling(control);
    let log_watcher = LogWatcher::default();
    let mut log = log_watcher.follow(&path);
    let mut reader = Reader::new(path);
    let mut subject = look(control, args)?;
    loop {
        // The state was read before the log, so nothing that was written before the end is missed.
        print_new_entries(&mut reader, args)?;
        match subject.logs.get(position + 1) {
            Some(next) if args.run.is_none() => {
                log = log_watcher.follow(next);
                reader = Reader::new(next.clone());
                position += 1;
            }
            None if subject.is_active => {
                if board_watcher.changed_or(&mut log).await == Changed::Board {
                    subject = look(control, args)?;
                }
            }
            _ => break,
        }
    }
    aside(&paint(BOLD, &subject.news));
    Ok(exit_code(subject.is_well))
}

fn print_new_entries(reader: &mut Reader, args: &Args) -> Result<()> {
    while let Some(entry) = reader.next()? {
        if args.json {
            json::print_line(&entry);
        } else {
            print(&entry, args.full);
        }
    }
    Ok(())
}

fn look(control: &mut ControlRepo, args: &Args) -> Result<Subject> {
    let what = args.what.as_str();
    let board = control.board(clock::now())?;
    let is_plan =
        what.contains(':') || layout::is_within(what.trim_start_matches("./"), layout::PLANS);
    let card = match (board.find(what), executions(&board, what).as_slice()) {
        (Ok(card), _) if !is_plan => card,
        (_, all @ [.., last]) => {
            let state = last.progress.state;
            let reason = last
                .reason
                .as_ref()
                .map(|reason| format!(": {reason}"))
                .unwrap_or_default();
            return Ok(Subject {
                logs: all
                    .iter()
                    .map(|execution| {
                        control
                            .home
                            .execution_log(execution.approval.commit, &execution.entry.line)
                    })
                    .collect(),
                is_active: state == Stage::Running || last.is_coming,
                news: format!("{}: {state}{reason}", last.entry.line),
                is_well: state == Stage::Succeeded,
            });
        }
        (Err(error), _) if !is_plan => return Err(error),
        _ => refuse!(
            "no approval runs {what}",
            "`agentlab status` lists what has been approved to run"
        ),
    };
    let source = &card.facts;
    let (begun, is_coming, is_running) = match args.opinion {
        true => {
            let opinions = source
                .record
                .as_ref()
                .map_or(0, |record| record.opinions.len());
            (
                opinions,
                card.reviewer.is_some(),
                source
                    .in_progress()
                    .is_some_and(|run| run.cause == Cause::Opinion),
            )
        }
        false => (
            source.runs().len(),
            card.state == State::Queued,
            card.state == State::Running,
        ),
    };
    let reason = card
        .reason
        .as_ref()
        .map(|reason| format!(": {reason}"))
        .unwrap_or_default();
    Ok(Subject {
        logs: (1..=begun + usize::from(is_coming))
            .map(|run| {
                control.home.run_log(
                    &crate::store::task_folder(&source.id, source.generation()),
                    run,
                    args.opinion,
                )
            })
            .collect(),
        is_active: is_coming || is_running,
        news: format!("{}: {}{reason}", card.facts.id, card.state),
        is_well: matches!(
            card.state,
            State::Asking | State::Review | State::Merged | State::Done | State::Queued
        ),
    })
}

/// Every execution of the line that is named whole, or of the only one that starts so.
fn executions<'a>(board: &'a Board, what: &str) -> Vec<&'a Execution> {
    let what = what.trim_start_matches("./");
    let matching = |test: &dyn Fn(&str) -> bool| {
        board
            .executions
            .iter()
            .filter(|execution| test(&execution.entry.line))
            .collect::<Vec<_>>()
    };
    let names = [what.to_owned(), format!("{}/{what}", layout::PLANS)];
    let exact = matching(&|line| {
        names
            .iter()
            .any(|name| line == name || line.strip_suffix(".md") == Some(name))
    });
    let started = matching(&|line| names.iter().any(|name| line.starts_with(name)));
    let is_one_line = started
        .windows(2)
        .all(|pair| pair[0].entry.line == pair[1].entry.line);
    if exact.is_empty() && is_one_line {
        started
    } else {
        exact
    }
}

fn print(entry: &Entry, full: bool) {
    let (mark, style) = match entry.kind {
        Kind::Note => ("·", DIM),
        Kind::Message => ("●", anstyle::Style::new()),
        Kind::Thought => ("…", DIM),
        Kind::Tool => ("▸", CYAN),
        Kind::Output => ("│", anstyle::Style::new()),
        Kind::Error => ("!", RED),
    };
    let safe = text::output(&entry.text);
    let mut lines = safe.split('\n');
    let limit = if entry.kind == Kind::Output && !full {
        TOOL_LINES
    } else {
        usize::MAX
    };
    let mut time = local_time(entry.at, "%H:%M:%S");
    for line in lines.by_ref().take(limit) {
        say!(
            "{DIM}{:8} {mark}{DIM:#} {style}{line}{style:#}",
            std::mem::take(&mut time)
        );
    }
    if let more @ 1.. = lines.count() {
        say!(
            "{DIM}{time:8} {mark} ({} more; --full prints them){DIM:#}",
            text::count(more, "line")
        );
    }
}
