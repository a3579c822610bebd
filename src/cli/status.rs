use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::{GlobalArgs, json, overview, screen, terminal};
use crate::app::report::Status;
use crate::base::clock;

/// Show every task, every agent, and what is running or waiting to run against production
#[derive(clap::Args)]
pub struct Args {
    /// List all finished tasks and executions, not only the last few
    #[arg(long)]
    all: bool,
    /// Keep it up to date until Ctrl-C; with --json, print a line for each change
    #[arg(short, long)]
    watch: bool,
    #[arg(long, help = "Print JSON")]
    json: bool,
}

const FETCH_EVERY: Duration = Duration::from_secs(5);

pub fn run(place: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let mut control = place.open()?;
    let mut shown = String::new();
    let mut fetched = Instant::now();
    loop {
        let now = clock::now();
        let board = control.board(now)?;
        let page = terminal::capture(|| match (args.json, args.watch) {
            (true, true) => json::print_line(&Status::of(&control, &board, now)),
            (true, false) => json::print(&Status::of(&control, &board, now)),
            (false, _) => overview::print(&control, &board, args.all, now),
        });
        match (page == shown, args.watch && !args.json) {
            (true, _) => {}
            (false, true) => screen::redraw(&page)?,
            (false, false) => terminal::print(format_args!("{page}")),
        }
        if !args.watch {
            // The process is about to end, and a large board is slow to free.
            std::mem::forget((board, control));
            return Ok(ExitCode::SUCCESS);
        }
        shown = page;
        std::thread::sleep(Duration::from_secs(1));
        if control.repo.upstream.is_some()
            && fetched.elapsed() > FETCH_EVERY
            && !control.home.daemon_is_running()
        {
            // The board stays as it was until the remote is back.
            let _ = control.repo.fetch();
            fetched = Instant::now();
        }
    }
}
