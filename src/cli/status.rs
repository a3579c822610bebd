use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;

use super::{GlobalArgs, block_on, json, overview, screen, terminal};
use crate::app::board::Board;
use crate::app::board::filter::TaskFilter;
use crate::app::control_repo::ControlRepo;
use crate::app::report::Status;
use crate::app::watch::BoardWatcher;
use crate::base::clock;

/// Show every task, every agent, and what is running or waiting to run against production
#[derive(clap::Args)]
pub struct Args {
    /// List all finished tasks and executions, not only the last few
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    filter: TaskFilter,
    /// Keep it up to date until Ctrl-C; with --json, print a line for each change
    #[arg(short, long)]
    watch: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

const FETCH_INTERVAL: Duration = Duration::from_secs(5);

/// A busy daemon changes the board many times a second, which is more than anyone can read.
const MIN_REDRAW_INTERVAL: Duration = Duration::from_millis(200);

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let mut control = global.open()?;
    if args.watch {
        return block_on(watch(&mut control, &args));
    }
    let now = clock::now();
    let board = control.board_to_show(now)?;
    let page = render(&control, &board, &args, now)?;
    terminal::print(format_args!("{page}"));
    // The process is about to end, and a large board is slow to free.
    std::mem::forget((board, control));
    Ok(ExitCode::SUCCESS)
}

/// Ends only with an error, or when the process is interrupted.
async fn watch(control: &mut ControlRepo, args: &Args) -> Result<ExitCode> {
    let mut watcher = BoardWatcher::new_or_polling(control);
    let mut shown = String::new();
    let mut fetched_at = Instant::now();
    loop {
        let now = clock::now();
        let board = control.board(now)?;
        let page = render(control, &board, args, now)?;
        if page != shown {
            if args.json {
                terminal::print(format_args!("{page}"));
            } else {
                screen::redraw(&page)?;
            }
            shown = page;
        }
        tokio::time::sleep(MIN_REDRAW_INTERVAL).await;
        watcher.changed().await;
        if control.repo.upstream.is_some()
            && fetched_at.elapsed() > FETCH_INTERVAL
            && !control.state_dir.daemon_is_running()
        {
            // The board stays as it was until the remote is back.
            let _ = control.repo.fetch();
            fetched_at = Instant::now();
        }
    }
}

fn render(control: &ControlRepo, board: &Board, args: &Args, now: Timestamp) -> Result<String> {
    let mut printed = Ok(());
    let page = terminal::capture(|| printed = print(control, board, args, now));
    printed.map(|()| page)
}

fn print(control: &ControlRepo, board: &Board, args: &Args, now: Timestamp) -> Result<()> {
    let filter = args.filter.normalized();
    if !args.json {
        return overview::print(control, board, &filter, args.all, now);
    }
    let status = Status::of(control, board, &filter, now)?;
    if args.watch {
        json::print_line(&status);
    } else {
        json::print(&status);
    }
    Ok(())
}
