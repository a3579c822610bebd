//! The commands, one file each. Nothing else prints.

mod accept;
mod access;
mod answer;
mod approve;
mod attach;
mod audit;
mod brief;
mod by_hand;
mod cancel;
mod catalog;
mod changes;
mod chat;
mod check;
mod completions;
mod console;
mod decline;
mod demo;
mod doctor;
mod down;
mod edit;
mod evidence;
mod exec;
mod fetch;
mod hooks;
mod init;
mod json;
mod keys;
mod login;
mod logs;
mod man;
mod overview;
mod pause;
mod resume;
mod retry;
mod review;
mod revise;
mod sarif;
mod scan;
mod scratch;
mod screen;
mod secret;
mod show;
mod status;
mod sweep;
mod task;
mod terminal;
mod trust;
mod up;
mod usage;
mod verify;
mod visit;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::base::clock;
use crate::git::Repo;
use crate::git::remote::{Moved, Upstream};
use crate::store::StateDir;

/// A Git repo as the control plane for coding agents.
///
/// Commit a task. An agent works on it in a container with no network and no keys, and returns a
/// branch. Nothing runs against production until you sign for it.
#[derive(Parser)]
#[command(name = "agentlab", version, max_term_width = 110)]
struct Cli {
    #[command(flatten)]
    place: GlobalArgs,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
struct GlobalArgs {
    /// The control repo
    #[arg(
        short = 'C',
        global = true,
        value_name = "REPO",
        default_value = ".",
        hide_default_value = true
    )]
    folder: PathBuf,
    /// The commit where trust starts, in place of this machine's pin
    #[arg(
        long,
        global = true,
        value_name = "COMMIT",
        env = "AGENTLAB_ROOT",
        hide_env_values = true
    )]
    root: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    Init(init::Args),
    Up(up::Args),
    Task(task::Args),
    Status(status::Args),
    Show(show::Args),
    Logs(logs::Args),
    Brief(brief::Args),
    Review(review::Args),
    Approve(approve::Args),
    Revise(revise::Args),
    Answer(answer::Args),
    Retry(retry::Args),
    Cancel(cancel::Args),
    Accept(accept::Args),
    Decline(decline::Args),
    Chat(chat::Args),
    Console(console::Args),
    Access(access::Args),
    Pause(pause::Args),
    Resume(resume::Args),
    Usage(usage::Args),
    Attach(attach::Args),
    Fetch(fetch::Args),
    Login(login::Args),
    Secret(secret::Args),
    Catalog(catalog::Args),
    Exec(exec::Args),
    Scan(scan::Args),
    Verify(verify::Args),
    Check(check::Args),
    Audit(audit::Args),
    Sweep(sweep::Args),
    Trust(trust::Args),
    Doctor(doctor::Args),
    Down(down::Args),
    Demo(demo::Args),
    Completions(completions::Args),
    Man(man::Args),
}

pub fn main() -> ExitCode {
    let Cli { place, command } = Cli::parse();
    let result = match command {
        Command::Init(args) => init::run(&place, args),
        Command::Up(args) => up::run(&place, args),
        Command::Task(args) => task::run(&place, args),
        Command::Status(args) => status::run(&place, args),
        Command::Show(args) => show::run(&place, args),
        Command::Logs(args) => logs::run(&place, args),
        Command::Brief(args) => brief::run(&place, args),
        Command::Review(args) => review::run(&place, args),
        Command::Approve(args) => approve::run(&place, args),
        Command::Revise(args) => revise::run(&place, args),
        Command::Retry(args) => retry::run(&place, args),
        Command::Cancel(args) => cancel::run(&place, args),
        Command::Answer(args) => answer::run(&place, args),
        Command::Accept(args) => accept::run(&place, args),
        Command::Decline(args) => decline::run(&place, args),
        Command::Chat(args) => chat::run(&place, args),
        Command::Console(args) => console::run(&place, args),
        Command::Access(args) => access::run(&place, args),
        Command::Pause(args) => pause::run(&place, args),
        Command::Resume(args) => resume::run(&place, args),
        Command::Usage(args) => usage::run(&place, args),
        Command::Attach(args) => attach::run(&place, args),
        Command::Fetch(args) => fetch::run(&place, args),
        Command::Login(args) => login::run(&place, args),
        Command::Secret(args) => secret::run(&place, args),
        Command::Catalog(args) => catalog::run(&place, args),
        Command::Exec(args) => exec::run(&place, args),
        Command::Scan(args) => scan::run(&place, args),
        Command::Verify(args) => verify::run(&place, args),
        Command::Check(args) => check::run(&place, args),
        Command::Audit(args) => audit::run(&place, args),
        Command::Sweep(args) => sweep::run(&place, args),
        Command::Trust(args) => trust::run(&place, args),
        Command::Doctor(args) => doctor::run(&place, args),
        Command::Down(args) => down::run(&place, args),
        Command::Demo(args) => demo::run(args),
        Command::Completions(args) => completions::run(args),
        Command::Man(args) => man::run(args),
    };
    result.unwrap_or_else(|error| {
        terminal::report(&error);
        ExitCode::FAILURE
    })
}

impl GlobalArgs {
    /// With a remote, as that has it now, unless a daemon here is keeping up with it.
    fn open(&self) -> Result<ControlRepo> {
        let mut control = self.open_offline()?;
        let Some(Upstream { remote, trunk, .. }) = control.repo.upstream.clone() else {
            return Ok(control);
        };
        let warn = |words: String| terminal::aside(&terminal::paint(terminal::YELLOW, words));
        if !control.home.daemon_is_running()
            && let Err(error) = control.repo.fetch()
        {
            warn(format!("{error}, so this is as it was last fetched"));
        }
        control.follow_pin()?;
        if let Some((ours, theirs)) = control
            .repo
            .local_branch(&trunk)
            .zip(control.repo.remote_branch(&trunk))
            && !control.repo.contains(theirs, ours)?
        {
            warn(format!(
                "Your {trunk} has commits that are not on {remote}. They count once you push them."
            ));
        }
        Ok(control)
    }

    /// Does a command that commits to trunk again, if somebody else pushed first.
    fn until_pushed(&self, mut command: impl FnMut() -> Result<ExitCode>) -> Result<ExitCode> {
        for _ in 0..4 {
            match command() {
                Err(error) if error.is::<Moved>() => terminal::aside(
                    "Trunk moved on the remote meanwhile, so that went nowhere. Again, on what is there now.",
                ),
                result => return result,
            }
        }
        command()
    }

    fn open_offline(&self) -> Result<ControlRepo> {
        ControlRepo::open(
            &self.folder,
            self.root.as_deref().filter(|root| !root.is_empty()),
        )
    }

    /// For what needs no root of trust.
    fn home(&self) -> Result<StateDir> {
        let repo = Repo::open(&self.folder)?;
        StateDir::of(&repo.name(), repo.git_dir())
    }

    fn board(&self) -> Result<(ControlRepo, Board)> {
        let mut control = self.open()?;
        let board = control.board(clock::now())?;
        Ok((control, board))
    }
}

/// 0 if all is well, and otherwise 1.
fn exit_code(is_well: bool) -> ExitCode {
    if is_well {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

/// A process's own, where it fits.
fn passed_on(code: i64) -> ExitCode {
    ExitCode::from(u8::try_from(code).unwrap_or(1))
}

/// For the commands that talk to the engine.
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

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_command_reference_is_the_help() {
        let mut page = String::from(
            "# Commands\n\nEvery command takes `-C REPO`, and `--root COMMIT` in place of this machine's pin. \
             This page is generated\nfrom `--help`.\n",
        );
        for command in Cli::command().get_subcommands() {
            let name = command.get_name();
            let about = command
                .get_long_about()
                .or(command.get_about())
                .unwrap()
                .to_string();
            let about: Vec<_> = about
                .split("\n\n")
                .map(|part| format!("{}.", part.trim_end_matches('.')))
                .collect();
            let command = command
                .clone()
                .bin_name(format!("agentlab {name}"))
                .disable_help_flag(true);
            let help = command
                .term_width(106)
                .help_template("{usage}\n\n{all-args}")
                .render_help()
                .to_string();
            page += &format!(
                "\n## {name}\n\n{}\n\n```text\n{}\n```\n",
                about.join("\n"),
                help.trim_end()
            );
        }
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference/commands.md");
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(path, &page).unwrap();
        }
        assert!(
            std::fs::read_to_string(path).unwrap() == page,
            "run the tests with UPDATE_DOCS=1"
        );
    }
}
