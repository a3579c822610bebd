use std::process::ExitCode;

use anyhow::Result;

use super::terminal::{CYAN, GREEN, RED, capture, say, try_capture};
use super::{GlobalArgs, block_on, exit_code, inbox, json, screen, work};
use crate::app::report;
use crate::app::review::TaskReview;
use crate::app::review::so_far::WorkSoFar;
use crate::base::problem::refuse;
use crate::base::text;

/// Show a task's work: its summary, diff, checks, findings and cost, and what approving it would
/// run
///
/// With no id, it steps through all that waits, a key for each, and then has you sign once.
///
/// In a terminal one task goes through AGENTLAB_PAGER, PAGER or less. Exits with 1 if the work has
/// policy findings.
#[derive(clap::Args)]
pub struct Args {
    /// The task's id, or any unique start of it
    id: Option<String>,
    /// Show only what has changed since the last revision was asked for
    #[arg(long, requires = "id", conflicts_with = "json")]
    since_last: bool,
    /// Show what the run that is in progress has changed so far
    #[arg(long, requires = "id", conflicts_with_all = ["json", "since_last"])]
    so_far: bool,
    /// Print JSON
    #[arg(long, requires = "id")]
    json: bool,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let Some(id) = &args.id else {
        return inbox::run(global);
    };
    let (control, board) = global.board_for_task(id)?;
    let task = board.find(id)?;
    if args.so_far {
        let patch = block_on(WorkSoFar::of(&control, &board, task)?.read())?;
        screen::page(&capture(|| print_patch(&patch)))?;
        return Ok(ExitCode::SUCCESS);
    }
    let review = TaskReview::new(&control, &board, task)?;
    if args.json {
        json::print(&report::Review::of(&control, &review)?);
        return Ok(exit_code(review.work.findings.is_empty()));
    }
    let mut since = None;
    if args.since_last {
        since = task.facts.head_before_last_revision();
        if since.is_none() {
            refuse!("that work has had no revision", "leave out --since-last");
        }
    }
    let page = try_capture(|| {
        work::print(&control, &board.trunk, &review, since)?;
        work::print_next_steps(&board.trunk, &review);
        Ok(())
    })?;
    screen::page(&page)?;
    Ok(exit_code(review.work.findings.is_empty()))
}

fn print_patch(patch: &str) {
    if patch.is_empty() {
        say!("It has changed nothing so far.");
    }
    for line in patch.lines() {
        let style = match line.chars().next() {
            Some('+') => GREEN,
            Some('-') => RED,
            Some('@') => CYAN,
            _ => anstyle::Style::new(),
        };
        say!("{style}{}{style:#}", text::code(line));
    }
}
