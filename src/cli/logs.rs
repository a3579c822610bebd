use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::terminal::{BOLD, CYAN, DIM, RED, aside, local_time, paint, say};
use super::{GlobalArgs, block_on, edit, exit_code, json};
use crate::app::board::{Board, Execution};
use crate::app::control_repo::ControlRepo;
use crate::app::watch::{BoardWatcher, Changed, LogWatcher};
use crate::base::problem::refuse;
use crate::base::{clock, text};
use crate::model::layout;
use crate::model::progress::Stage;
use crate::model::records::Cause;
use crate::model::task_status::{State, TaskStatus};
use crate::store::log::{Entry, Kind, Reader};
use crate::store::task_folder;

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

/// How many lines of a tool's output are printed without `--full`.
const MAX_TOOL_LINES: usize = 12;

/// The task or the plan whose logs are asked for, as it is at one moment.
struct Subject {
    /// The log of each run or execution so far, and of the one that is about to start.
    logs: Vec<PathBuf>,
    /// One is running or is about to start.
    is_active: bool,
    /// Its name, state and reason, in a line.
    status: String,
    /// Whether `--follow` exits with 0 if it ends in this state.
    is_success: bool,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let mut control = global.open()?;
    let subject = Subject::load(&mut control, &args)?;
    let status = &subject.status;
    if edit::is_daemon_elsewhere(&control) && control.own_database()?.is_none() {
        let host = &control.ledger.daemon.host_name;
        refuse!("logs stay on the daemon's machine, {host}", "{status}");
    }
    let Some(position) = subject.first_to_print(&args) else {
        let what = &args.what;
        refuse!("this machine has no such log of {what}", "{status}");
    };
    let path = subject.logs[position].clone();
    if !path.exists() {
        aside(&paint(DIM, status));
    }
    if args.follow {
        return block_on(follow(&mut control, &args, path, position));
    }
    print_new_entries(&mut Reader::new(path), &args)?;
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
    let mut subject = Subject::load(control, args)?;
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
                    subject = Subject::load(control, args)?;
                }
            }
            _ => break,
        }
    }
    aside(&paint(BOLD, &subject.status));
    Ok(exit_code(subject.is_success))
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

impl Subject {
    fn load(control: &mut ControlRepo, args: &Args) -> Result<Self> {
        let what = args.what.as_str();
        let board = control.board(clock::now())?;
        let name = what.trim_start_matches("./");
        let is_plan = name.contains(':') || layout::is_within(name, layout::PLANS);
        let task = board.find(what);
        if !is_plan && let Ok(task) = task {
            return Ok(Self::of_task(control, task, args.opinion));
        }
        if let Some(subject) = Self::of_executions(control, &find_executions(&board, name)) {
            return Ok(subject);
        }
        if !is_plan && let Err(error) = task {
            return Err(error);
        }
        refuse!(
            "no approval runs {what}",
            "`agentlab status` lists what has been approved to run"
        )
    }

    /// With `of_opinions`, the logs are those of its second opinions in place of its runs.
    fn of_task(control: &ControlRepo, task: &TaskStatus, of_opinions: bool) -> Self {
        let facts = &task.facts;
        let begun;
        let is_coming;
        let is_running;
        if of_opinions {
            let record = facts.record.as_ref();
            begun = record.map_or(0, |record| record.opinions.len());
            is_coming = task.reviewer.is_some();
            let in_progress = facts.in_progress();
            is_running = in_progress.is_some_and(|run| run.cause == Cause::Opinion);
        } else {
            begun = facts.runs().len();
            is_coming = task.state == State::Queued;
            is_running = task.state == State::Running;
        }
        let folder = task_folder(&facts.id, facts.generation());
        let count = begun + usize::from(is_coming);
        let logs = (1..=count).map(|number| control.home.run_log(&folder, number, of_opinions));
        let mut status = format!("{}: {}", facts.id, task.state);
        if let Some(reason) = &task.reason {
            status += &format!(": {reason}");
        }
        Self {
            logs: logs.collect(),
            is_active: is_coming || is_running,
            status,
            is_success: matches!(
                task.state,
                State::Asking | State::Review | State::Merged | State::Done | State::Queued
            ),
        }
    }

    fn of_executions(control: &ControlRepo, executions: &[&Execution]) -> Option<Self> {
        let last = executions.last()?;
        let state = last.progress.state;
        let logs = executions.iter().map(|execution| {
            let approval = execution.approval.commit;
            control.home.execution_log(approval, &execution.entry.line)
        });
        let mut status = format!("{}: {state}", last.entry.line);
        if let Some(reason) = &last.reason {
            status += &format!(": {reason}");
        }
        Some(Self {
            logs: logs.collect(),
            is_active: state == Stage::Running || last.is_coming,
            status,
            is_success: state == Stage::Succeeded,
        })
    }

    /// The position in `logs` to begin at. Only `--follow` takes a log that is yet to be written.
    fn first_to_print(&self, args: &Args) -> Option<usize> {
        let waits = args.follow && self.is_active;
        let position = match args.run {
            Some(number) => number.get() - 1,
            None if waits => self.logs.len().checked_sub(1)?,
            None => self.logs.iter().rposition(|path| path.exists())?,
        };
        let is_written = self.logs.get(position)?.exists();
        (is_written || waits).then_some(position)
    }
}

/// Every execution of the plan or `on_change` of this name, or of the only one that starts so.
fn find_executions<'a>(board: &'a Board, name: &str) -> Vec<&'a Execution> {
    let names = [name.to_owned(), format!("{}/{name}", layout::PLANS)];
    let mut exact = Vec::new();
    let mut by_prefix: Vec<&Execution> = Vec::new();
    for execution in &board.executions {
        let line = &execution.entry.line;
        let mut rests = names.iter().filter_map(|name| line.strip_prefix(name));
        if rests.clone().any(|rest| rest.is_empty() || rest == ".md") {
            exact.push(execution);
        } else if rests.next().is_some() {
            by_prefix.push(execution);
        }
    }
    let is_unambiguous = by_prefix
        .windows(2)
        .all(|pair| pair[0].entry.line == pair[1].entry.line);
    if exact.is_empty() && is_unambiguous {
        by_prefix
    } else {
        exact
    }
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
