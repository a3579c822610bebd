use std::io::{IsTerminal, stdin};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use rustix::termios::{QueueSelector, tcflush};
use tokio_util::sync::CancellationToken;

use super::terminal::{self, BOLD, CYAN, DIM, RED, YELLOW, local_time, paint, quote, say};
use super::{GlobalArgs, block_on, console, edit};
use crate::app::chat::{self, Action, Chat, Entry, History, Model, ModelChoice, Part, Reply};
use crate::app::control_repo::ControlRepo;
use crate::base::text;
use crate::model::names::Name;
use crate::store::log::Kind;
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

const HELP: &str = "/task TITLE · /plan TARGET TITLE · /retry · /quit";
/// How many entries of an earlier conversation are shown when it is taken up again.
const RECALLED_ENTRIES: usize = 12;
/// What a shell reports for a process that Ctrl-C has ended.
const EXIT_INTERRUPTED: i32 = 130;

/// A chat session on the terminal.
struct Conversation<'a> {
    global: &'a GlobalArgs,
    control: ControlRepo,
    secrets: Secrets,
    session: Name,
    model: Model,
    /// What stops the turn that is in progress.
    current_turn: Arc<Mutex<Option<CancellationToken>>>,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let (control, board) = global.board()?;
    let session = args.session;
    let secrets = Secrets::load(&args.env_file)?;
    secrets.refresh(&control.home)?;
    chat::recover_all(&control.home, &control.home.create_database()?)?;
    if args.list {
        list_sessions(&control)?;
    } else if args.delete {
        ensure!(
            !History::of(&control.home, &session)?.entries.is_empty(),
            "there is no session {session}; --list names them"
        );
        block_on(Chat::open(&control, &board.trunk, &secrets, &session)?.delete())?;
        say!("Removed {session}.");
    } else {
        let config = &board.trunk.approved.config;
        let choice = args.choice;
        let conversation = Conversation {
            global,
            model: choice.model(&control.home, &session, config, &secrets)?,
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
    for (name, last_used) in control.home.create_database()?.chats()? {
        let cost = control.usage_of(&chat::account(&name)).describe();
        let time = local_time(last_used, "%Y-%m-%d %H:%M");
        say!("{}  {time}  {cost}", paint(BOLD, name));
    }
    Ok(())
}

impl Conversation<'_> {
    async fn run(mut self) -> Result<()> {
        tokio::spawn(handle_interrupts(self.current_turn.clone()));
        let greeting = format!(
            "Session {}, with {} from {}. {HELP}",
            self.session, self.model.name, self.model.provider.name
        );
        say!("{}", paint(DIM, greeting));
        let earlier = self.history()?.entries.len();
        let mut shown = earlier.saturating_sub(RECALLED_ENTRIES);
        // The entries for the person's last line and for its output, which are on the screen.
        let mut echoed = 0..0;
        loop {
            let history = self.history()?;
            for (number, entry) in history.entries.iter().enumerate().skip(shown) {
                let is_reply = matches!(entry, Entry::Replied(_) | Entry::Trouble { .. });
                if is_reply || !echoed.contains(&number) {
                    print_entry(entry);
                }
            }
            shown = history.entries.len();
            prompt(&history)?;
            let line = match read_message()? {
                Some(line) if line != "/quit" && line != "/exit" => line,
                _ => break,
            };
            echoed = shown..shown + 2;
            if let Err(error) = self.handle_line(&history, &line).await {
                terminal::report(&error);
                echoed = 0..0;
            }
        }
        let account = chat::account(&self.session);
        let cost = self.control.usage_of(&account).describe();
        if !cost.is_empty() {
            say!("\n{}", paint(DIM, format!("This session has cost {cost}.")));
        }
        Ok(())
    }

    fn history(&self) -> Result<History> {
        History::of(&self.control.home, &self.session)
    }

    async fn handle_line(&mut self, history: &History, line: &str) -> Result<()> {
        let (first_word, rest) = line.split_once(' ').unwrap_or((line, ""));
        match first_word {
            "/task" => {
                edit::submit(self.global, &history.as_task(rest)?)?;
            }
            "/plan" => self.submit_plan(history, rest)?,
            "/retry" => self.take_turn(Action::Retry).await?,
            _ if rest.is_empty() && looks_like_command(first_word) => say!("{HELP}"),
            _ => {
                if let Some(action) = action_for(history, line) {
                    self.take_turn(action).await?;
                }
            }
        }
        Ok(())
    }

    fn submit_plan(&self, history: &History, target_and_title: &str) -> Result<()> {
        let (target, title) = target_and_title
            .trim()
            .split_once(' ')
            .context("write it as /plan TARGET TITLE")?;
        let target = target.parse().map_err(anyhow::Error::msg)?;
        if let Some(proposal) = history.plan_blocks() {
            say!("\nThe plan's blocks:");
            for block in proposal.reply.blocks() {
                quote(&block.code);
            }
        }
        edit::submit_with(self.global, |board| {
            history.as_plan(&board.trunk.approved.config, &target, title)
        })?;
        Ok(())
    }

    async fn take_turn(&mut self, action: Action) -> Result<()> {
        self.secrets.refresh(&self.control.home)?;
        let trunk = self.control.trunk()?;
        let mut chat = Chat::open(&self.control, &trunk, &self.secrets, &self.session)?;
        chat.begin_turn(action, &console::own_name())?;
        let stop = CancellationToken::new();
        *self.current_turn.lock() = Some(stop.clone());
        let result = chat.finish_turn(&self.model, print_output, &stop).await;
        *self.current_turn.lock() = None;
        result
    }
}

/// Ctrl-C stops the turn that is in progress, and otherwise ends the program.
async fn handle_interrupts(current_turn: Arc<Mutex<Option<CancellationToken>>>) {
    while tokio::signal::ctrl_c().await.is_ok() {
        match current_turn.lock().take() {
            Some(turn) => turn.cancel(),
            None => std::process::exit(EXIT_INTERRUPTED),
        }
    }
}

/// A path such as `/etc/hosts` does not.
fn looks_like_command(word: &str) -> bool {
    let name = word.strip_prefix('/');
    name.is_some_and(|name| name.chars().all(char::is_alphabetic))
}

/// While blocks are proposed, any line is the answer to them, and only yes accepts them.
fn action_for(history: &History, line: &str) -> Option<Action> {
    let Some(proposal) = history.proposal().map(|proposal| proposal.id) else {
        if line.is_empty() {
            return None;
        }
        return Some(Action::Say(line.into()));
    };
    let reason = match &*line.to_lowercase() {
        "y" | "yes" => return Some(Action::Accept { proposal }),
        "n" | "no" => String::new(),
        _ => line.into(),
    };
    Some(Action::Reject { proposal, reason })
}

fn prompt(history: &History) -> Result<()> {
    let Some(proposal) = history.proposal() else {
        terminal::print(format_args!("\n{} ", paint(CYAN, ">")));
        return Ok(());
    };
    if stdin().is_terminal() {
        // What was typed before the blocks were on the screen is no answer to them.
        tcflush(stdin(), QueueSelector::IFlush)?;
    }
    let blocks = text::count(proposal.reply.blocks().count(), "block");
    let question = format!("Run {blocks} in the sandbox? [y/N, or say why not]");
    terminal::print(format_args!("\n{} ", paint(YELLOW, question)));
    Ok(())
}

/// Returns `None` once the input has ended.
fn read_message() -> Result<Option<String>> {
    let is_terminal = stdin().is_terminal();
    let mut message = String::new();
    while stdin().read_line(&mut message)? > 0 {
        // Lines that were pasted together are one message.
        let has_more = is_terminal && rustix::io::ioctl_fionread(stdin())? > 0;
        if !has_more {
            break;
        }
    }
    if !is_terminal {
        say!("{}", text::line(&message));
    }
    if message.is_empty() {
        return Ok(None);
    }
    Ok(Some(message.trim().into()))
}

/// Prints a line of a turn as it happens.
fn print_output(kind: Kind, line: &str) {
    match kind {
        Kind::Output => quote(line),
        Kind::Error => say!("  {}", paint(RED, line)),
        _ => say!("  {}", paint(DIM, line)),
    }
}

fn print_entry(entry: &Entry) {
    match entry {
        Entry::Said { text, .. } => say!("\n{} {}", paint(CYAN, ">"), text::block(text)),
        Entry::Accepted { by } => say!("{}", paint(DIM, format!("{by} accepted"))),
        Entry::Rejected { by, reason } => {
            let label = paint(DIM, format!("{by} rejected that."));
            say!("{label} {}", text::line(reason));
        }
        Entry::Ran { output, .. } => quote(output),
        Entry::Trouble { text } => {
            say!("{} {}", paint(RED, text), paint(DIM, "(/retry asks again)"));
        }
        Entry::Replied(reply) => print_reply(reply),
    }
}

fn print_reply(reply: &Reply) {
    let mut number = 0;
    for part in &reply.parts {
        match part {
            Part::Prose(prose) => {
                // Prose is indented, so that it cannot pose as a block's heading.
                say!("\n    {}", text::block(prose).replace('\n', "\n    "));
            }
            Part::Block(block) => {
                number += 1;
                terminal::heading(&format!("block {number} ({})", block.language.word()));
                quote(&block.code);
            }
        }
    }
    if let Some(fault) = &reply.fault {
        let warning = format!("Nothing of this can run: {fault}.");
        say!("\n{}", paint(YELLOW, warning));
    }
}
