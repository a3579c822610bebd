mod conversation;
mod input;
mod output;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, ensure};

use self::conversation::Conversation;
use super::terminal::{BOLD, local_time, paint, say};
use super::{GlobalArgs, block_on};
use crate::app::chat::{self, Chat, History, ModelChoice};
use crate::app::control_repo::ControlRepo;
use crate::model::names::Name;
use crate::store::secrets::Secrets;

/// Describe a job, read the code that a model proposes, and run it in a sandbox if you accept
///
/// The sandbox has a copy of the repo, and no network or keys. `/task TITLE` makes a task of the
/// chat, and `/plan TARGET TITLE` a plan of its latest blocks. Ctrl-C stops a turn, and otherwise
/// leaves, as `/quit` does.
#[derive(clap::Args)]
pub struct Args {
    /// Which conversation, each with a sandbox of its own
    #[arg(long, value_name = "NAME", default_value = "default")]
    session: Name,
    #[command(flatten)]
    choice: ModelChoice,
    /// A file of NAME=value lines with API keys; may be repeated
    #[arg(long, value_name = "FILE")]
    env_file: Vec<PathBuf>,
    /// List the sessions
    #[arg(long, conflicts_with = "delete")]
    list: bool,
    /// Remove the session, with its history and its sandbox
    #[arg(long)]
    delete: bool,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let (control, board) = global.board()?;
    let session = args.session;
    let secrets = Secrets::load(&args.env_file)?;
    secrets.refresh(&control.state_dir)?;
    chat::recover_all(&control.state_dir, &control.state_dir.create_database()?)?;
    if args.list {
        list_sessions(&control)?;
    } else if args.delete {
        ensure!(
            !History::of(&control.state_dir, &session)?
                .entries
                .is_empty(),
            "there is no session {session}; --list names them"
        );
        block_on(Chat::open(&control, &board.trunk, &secrets, &session)?.delete())?;
        say!("Removed {session}.");
    } else {
        let config = &board.trunk.approved.config;
        let choice = args.choice;
        let conversation = Conversation {
            global,
            model: choice.model(&control.state_dir, &session, config, &secrets)?,
            control,
            secrets,
            session,
            current_turn: Arc::default(),
        };
        block_on(conversation.run())?;
    }
    Ok(ExitCode::SUCCESS)
}

fn list_sessions(control: &ControlRepo) -> Result<()> {
    for (name, last_used) in control.state_dir.create_database()?.chats()? {
        let cost = control
            .usage_of_chat(&name, &chat::account(&name))
            .describe();
        let time = local_time(last_used, "%Y-%m-%d %H:%M");
        say!("{}  {time}  {cost}", paint(BOLD, name));
    }
    Ok(())
}
