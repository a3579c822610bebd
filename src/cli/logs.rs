use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use super::terminal::{BOLD, CYAN, DIM, RED, aside, local_time, paint, say};
use super::{Place, exit_code, json};
use crate::board::{Board, Control, Execution, State};
use crate::documents::layout;
use crate::problem::refuse;
use crate::store::Stage;
use crate::store::log::{Entry, Kind, Reader};
use crate::{clock, text};

/// Print the log of a task's run, or of a plan's execution
#[derive(clap::Args)]
pub struct Args {
    /// A task's id or any unique start of it, a plan (plans/NAME.md), or on_change:TARGET
    #[arg(value_name = "ID|PLAN")]
    what: String,
    /// Wait for it to start, and keep printing until it ends
    #[arg(short, long)]
    follow: bool,
    /// Which run or execution, from 1 [default: the latest]
    #[arg(long, value_name = "N")]
    run: Option<std::num::NonZeroUsize>,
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

pub fn run(place: &Place, args: Args) -> Result<ExitCode> {
    let mut control = place.open()?;
    let mut subject = look(&mut control, &args.what)?;
    let written = subject.logs.iter().rposition(|path| path.exists());
    let latest = if args.follow && subject.is_active { subject.logs.len().checked_sub(1) } else { written };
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

    let mut reader = Reader::new(path.clone());
    loop {
        while let Some(entry) = reader.next()? {
            if args.json { json::print_line(&entry)? } else { print(&entry, args.full) }
        }
        // The state was read before the log, so nothing that was written before the end is missed.
        if !args.follow || !subject.is_active || subject.logs.len().checked_sub(1) != position {
            break;
        }
        std::thread::sleep(Duration::from_millis(100));
        subject = look(&mut control, &args.what)?;
    }
    if args.follow {
        aside(&paint(BOLD, &subject.news));
    }
    Ok(exit_code(!args.follow || subject.is_well))
}

fn look(control: &mut Control, what: &str) -> Result<Subject> {
    let board = control.board(clock::now())?;
    let is_plan = what.contains(':') || layout::is_within(what.trim_start_matches("./"), layout::PLANS);
    let card = match (board.find(what), executions(&board, what).as_slice()) {
        (Ok(card), _) if !is_plan => card,
        (_, all @ [.., last]) => {
            let state = last.progress.state;
            let reason = last.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
            return Ok(Subject {
                logs: all
                    .iter()
                    .map(|execution| {
                        control.home.execution_log(execution.approval.commit, &execution.entry.line)
                    })
                    .collect(),
                is_active: state == Stage::Running || last.is_coming,
                news: format!("{}: {state}{reason}", last.entry.line),
                is_well: state == Stage::Succeeded,
            });
        }
        (Err(error), _) if !is_plan => return Err(error),
        _ => refuse!("no approval runs {what}", "`agentlab status` lists what has been approved to run"),
    };
    let runs = card.source.runs().len() + usize::from(card.state == State::Queued);
    let reason = card.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    Ok(Subject {
        logs: (1..=runs).map(|run| control.home.run_log(&card.source.id, run)).collect(),
        is_active: matches!(card.state, State::Queued | State::Running),
        news: format!("{}: {}{reason}", card.source.id, card.state),
        is_well: matches!(card.state, State::Review | State::Merged | State::Done | State::Queued),
    })
}

/// Every execution of the line that is named whole, or of the only one that starts so.
fn executions<'a>(board: &'a Board, what: &str) -> Vec<&'a Execution> {
    let what = what.trim_start_matches("./");
    let matching = |test: &dyn Fn(&str) -> bool| {
        board.executions.iter().filter(|execution| test(&execution.entry.line)).collect::<Vec<_>>()
    };
    let names = [what.to_owned(), format!("{}/{what}", layout::PLANS)];
    let exact =
        matching(&|line| names.iter().any(|name| line == name || line.strip_suffix(".md") == Some(name)));
    let started = matching(&|line| names.iter().any(|name| line.starts_with(name)));
    let is_one_line = started.windows(2).all(|pair| pair[0].entry.line == pair[1].entry.line);
    if exact.is_empty() && is_one_line { started } else { exact }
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
    let safe = text::block(&anstream::adapter::strip_str(&entry.text).to_string().replace("\r\n", "\n"));
    let mut lines = safe.split('\n');
    let limit = if entry.kind == Kind::Output && !full { TOOL_LINES } else { usize::MAX };
    let mut time = local_time(entry.at, "%H:%M:%S");
    for line in lines.by_ref().take(limit) {
        say!("{DIM}{:8} {mark}{DIM:#} {style}{line}{style:#}", std::mem::take(&mut time));
    }
    if let more @ 1.. = lines.count() {
        say!("{DIM}{time:8} {mark} ({} more; --full prints them){DIM:#}", text::count(more, "line"));
    }
}
