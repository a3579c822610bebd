use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::terminal::{BOLD, CYAN, DIM, RED, aside, local_time, paint, say};
use super::{GlobalArgs, block_on, exit_code, json};
use crate::app::control_repo::ControlRepo;
use crate::app::logs::LogSeries;
use crate::app::watch::{BoardWatcher, Changed, LogWatcher};
use crate::base::problem::refuse;
use crate::base::text;
use crate::store::log::{Entry, Kind, Reader};

/// Print the log of a task's run, or of a plan's execution
#[derive(Default, clap::Args)]
pub struct Args {
    /// A task's id or any unique start of it, a plan (plans/NAME.md), or on_change:TARGET
    #[arg(value_name = "ID|PLAN")]
    what: String,
    /// Wait for it to start if it is queued, and keep printing until it ends, through any runs that follow at once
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

/// How many lines of a tool's output are printed without `--full`.
const MAX_TOOL_LINES: usize = 12;

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let mut control = global.open()?;
    let series = LogSeries::load(&mut control, &args.what, args.opinion)?;
    let status = &series.status;
    if control.is_daemon_elsewhere() && control.own_database()?.is_none() {
        let host = &control.ledger.daemon.host_name;
        refuse!(
            "logs stay on the daemon's machine, {host}",
            "run this there, or read them in that daemon's console"
        );
    }
    let Some(position) = series.position(args.run, args.follow) else {
        let what = &args.what;
        if series.paths.is_empty() {
            refuse!("{what} has no log on this machine yet", "{status}");
        }
        refuse!("this machine has no such log of {what}", "{status}");
    };
    let path = series.paths[position].clone();
    if !path.exists() {
        aside(&paint(DIM, status));
    }
    if args.follow {
        return block_on(follow(&mut control, &args, path, position));
    }
    print_new_entries(&mut Reader::new(path), &args)?;
    Ok(ExitCode::SUCCESS)
}

/// Prints the log at `path`, which has this position in its series, and those after it.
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
    let mut series = LogSeries::load(control, &args.what, args.opinion)?;
    loop {
        // The state was read before the log, so nothing that was written before the end is missed.
        print_new_entries(&mut reader, args)?;
        match series.paths.get(position + 1) {
            Some(next) if args.run.is_none() => {
                log = log_watcher.follow(next);
                reader = Reader::new(next.clone());
                position += 1;
            }
            None if series.is_active => {
                if board_watcher.changed_or(&mut log).await == Changed::Board {
                    series = LogSeries::load(control, &args.what, args.opinion)?;
                }
            }
            _ => break,
        }
    }
    aside(&paint(BOLD, &series.status));
    Ok(exit_code(series.is_success))
}

/// Prints the latest log of a task or a plan as it is now.
pub fn print_latest(global: &GlobalArgs, what: String) -> Result<ExitCode> {
    run(
        global,
        Args {
            what,
            ..Args::default()
        },
    )
}

fn print_new_entries(reader: &mut Reader, args: &Args) -> Result<()> {
    while let Some(entry) = reader.next()? {
        if args.json {
            json::print_line(&entry);
        } else {
            print_entry(&entry, args.full);
        }
    }
    Ok(())
}

fn print_entry(entry: &Entry, full: bool) {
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
        MAX_TOOL_LINES
    } else {
        usize::MAX
    };
    let mut time = local_time(entry.at, "%H:%M:%S");
    for line in lines.by_ref().take(limit) {
        say!("{DIM}{time:8} {mark}{DIM:#} {style}{line}{style:#}");
        // Only the first line shows the time.
        time.clear();
    }
    let hidden = lines.count();
    if hidden > 0 {
        let count = text::count(hidden, "line");
        say!("{DIM}{time:8} {mark} ({count} more; --full prints them){DIM:#}");
    }
}
