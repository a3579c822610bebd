//! The commands, one file each. They parse, call `app`, and print; nothing else prints.

mod accept;
mod access;
mod answer;
mod approval_preview;
mod approve;
mod attach;
mod audit;
mod backup;
mod brief;
mod cancel;
mod catalog;
mod changes;
mod chat;
mod check;
mod completions;
mod console;
mod daemon_log;
mod decline;
mod demo;
mod doctor;
mod down;
mod drain;
mod endorse;
mod evidence;
mod exec;
mod fetch;
mod global;
mod help;
mod inbox;
mod init;
mod json;
mod login;
mod logs;
mod man;
mod mcp;
mod open;
mod overview;
mod pause;
mod preview;
mod progress;
mod project;
mod promote;
mod report;
mod restore;
mod resume;
mod retry;
mod review;
mod revise;
mod sarif;
mod say;
mod scan;
mod scratch_repo;
mod screen;
mod secret;
mod show;
mod signals;
mod status;
mod submit;
mod sweep;
mod task;
mod terminal;
mod trust;
mod undo;
mod up;
mod usage;
mod verify;
mod viewer_limit;
mod work;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use self::global::GlobalArgs;

const MAX_HELP_WIDTH: usize = 110;

// A shell reports a process that a signal has ended as 128 plus the signal's number.
const EXIT_HUNG_UP: u8 = 129;
const EXIT_INTERRUPTED: u8 = 130;
const EXIT_TERMINATED: u8 = 143;

/// A Git repo as the control plane for coding agents.
///
/// Commit a task. An agent works on it in a container with no network and no keys, and returns a
/// branch. Nothing runs against production until you sign for it.
#[derive(Parser)]
#[command(name = "agentlab", version, max_term_width = MAX_HELP_WIDTH)]
struct Cli {
    #[command(flatten)]
    global: GlobalArgs,
    #[command(subcommand)]
    command: Command,
}

// Each command is also named in one of the groups in `help.rs`.
#[derive(Subcommand)]
enum Command {
    Init(init::Args),
    Up(up::Args),
    Task(task::Args),
    Project(project::Args),
    Status(status::Args),
    Show(show::Args),
    Logs(logs::Args),
    Brief(brief::Args),
    Review(review::Args),
    Approve(approve::Args),
    Preview(preview::Args),
    Endorse(endorse::Args),
    Promote(promote::Args),
    Undo(undo::Args),
    Revise(revise::Args),
    Answer(answer::Args),
    Say(say::Args),
    Retry(retry::Args),
    Cancel(cancel::Args),
    Accept(accept::Args),
    Decline(decline::Args),
    Chat(chat::Args),
    Console(console::Args),
    Mcp(mcp::Args),
    Access(access::Args),
    Pause(pause::Args),
    Resume(resume::Args),
    Usage(usage::Args),
    Report(report::Args),
    Attach(attach::Args),
    Fetch(fetch::Args),
    Login(login::Args),
    Secret(secret::Args),
    Catalog(catalog::Args),
    Exec(exec::Args),
    Open(open::Args),
    Scan(scan::Args),
    Verify(verify::Args),
    Check(check::Args),
    Audit(audit::Args),
    Sweep(sweep::Args),
    Trust(trust::Args),
    Doctor(doctor::Args),
    Backup(backup::Args),
    Restore(restore::Args),
    Drain(drain::Args),
    Down(down::Args),
    Demo(demo::Args),
    Completions(completions::Args),
    Man(man::Args),
}

pub fn main() -> ExitCode {
    let Cli { global, command } = Cli::try_parse().unwrap_or_else(|error| help::exit(error));
    let result = match command {
        Command::Init(args) => init::run(&global, args),
        Command::Up(args) => up::run(&global, args),
        Command::Task(args) => task::run(&global, args),
        Command::Project(args) => project::run(&global, args),
        Command::Status(args) => status::run(&global, args),
        Command::Show(args) => show::run(&global, args),
        Command::Logs(args) => logs::run(&global, args),
        Command::Brief(args) => brief::run(&global, args),
        Command::Review(args) => review::run(&global, args),
        Command::Approve(args) => approve::run(&global, args),
        Command::Preview(args) => preview::run(&global, args),
        Command::Endorse(args) => endorse::run(&global, args),
        Command::Promote(args) => promote::run(&global, args),
        Command::Undo(args) => undo::run(&global, args),
        Command::Revise(args) => revise::run(&global, args),
        Command::Retry(args) => retry::run(&global, args),
        Command::Cancel(args) => cancel::run(&global, args),
        Command::Say(args) => say::run(&global, args),
        Command::Answer(args) => answer::run(&global, args),
        Command::Accept(args) => accept::run(&global, args),
        Command::Decline(args) => decline::run(&global, args),
        Command::Chat(args) => chat::run(&global, args),
        Command::Mcp(args) => mcp::run(&global, args),
        Command::Console(args) => console::run(&global, args),
        Command::Access(args) => access::run(&global, args),
        Command::Pause(args) => pause::run(&global, args),
        Command::Resume(args) => resume::run(&global, args),
        Command::Usage(args) => usage::run(&global, args),
        Command::Report(args) => report::run(&global, args),
        Command::Attach(args) => attach::run(&global, args),
        Command::Fetch(args) => fetch::run(&global, args),
        Command::Login(args) => login::run(&global, args),
        Command::Secret(args) => secret::run(&global, args),
        Command::Catalog(args) => catalog::run(&global, args),
        Command::Open(args) => open::run(&global, args),
        Command::Exec(args) => exec::run(&global, args),
        Command::Scan(args) => scan::run(&global, args),
        Command::Verify(args) => verify::run(&global, args),
        Command::Check(args) => check::run(&global, args),
        Command::Audit(args) => audit::run(&global, args),
        Command::Sweep(args) => sweep::run(&global, args),
        Command::Trust(args) => trust::run(&global, args),
        Command::Doctor(args) => doctor::run(&global, args),
        Command::Backup(args) => backup::run(&global, args),
        Command::Restore(args) => restore::run(args),
        Command::Drain(args) => drain::run(&global, args),
        Command::Down(args) => down::run(&global, args),
        Command::Demo(args) => demo::run(args),
        Command::Completions(args) => completions::run(args),
        Command::Man(args) => man::run(args),
    };
    result.unwrap_or_else(|error| {
        terminal::report(&error);
        ExitCode::FAILURE
    })
}

/// 0 for success, and otherwise 1.
fn exit_code(is_success: bool) -> ExitCode {
    if is_success {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

/// The exit code of a process in a container, or 1 if that is out of range.
fn passed_on(code: i64) -> ExitCode {
    ExitCode::from(u8::try_from(code).unwrap_or(1))
}

/// Runs the asynchronous part of a command.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    // The daemon mostly waits, and every thread costs memory.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}
