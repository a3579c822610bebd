use std::io::{IsTerminal, stdin};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::terminal::{self, BOLD, CYAN, DIM, RED, YELLOW, local_time, paint, quote, say};
use super::{GlobalArgs, block_on, console, edit};
use crate::app::chat::{self, Action, Chat, Entry, History, Model, ModelChoice, Part, Proposal};
use crate::app::control_repo::ControlRepo;
use crate::base::text;
use crate::model::names::Name;
use crate::store::log::Kind;
use crate::store::secrets::Secrets;

/// Describe a job, read the code that a model proposes, and run it in a sandbox if you accept
///
/// The sandbox has a copy of the repo, and no network or keys. `/task TITLE` makes a task of the chat, and
/// `/plan TARGET TITLE` a plan of its latest blocks. Ctrl-C stops a turn, and otherwise leaves, as `/quit` does.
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
const RECALLED: usize = 12;

struct Talk<'a> {
    place: &'a GlobalArgs,
    control: ControlRepo,
    secrets: Secrets,
    session: Name,
    model: Model,
    /// Of the turn in progress.
    stop: Arc<Mutex<Option<CancellationToken>>>,
}

pub fn run(place: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let ((control, board), secrets, session) =
        (place.board()?, Secrets::load(&args.env_file)?, args.session);
    secrets.refresh(&control.home)?;
    chat::recover_all(&control.home, &control.home.create_database()?)?;
    if args.list {
        for (name, at) in control.home.create_database()?.chats()? {
            let cost = control.usage_of(&chat::account(&name)).describe();
            say!(
                "{}  {}  {cost}",
                paint(BOLD, name),
                local_time(at, "%Y-%m-%d %H:%M")
            );
        }
    } else if args.delete {
        anyhow::ensure!(
            !History::of(&control.home, &session)?.entries.is_empty(),
            "there is no session {session}; --list names them"
        );
        block_on(Chat::open(&control, &board.trunk, &secrets, &session)?.delete())?;
        say!("Removed {session}.");
    } else {
        let model = args.choice.model(
            &control.home,
            &session,
            &board.trunk.approved.config,
            &secrets,
        )?;
        block_on(
            Talk {
                place,
                control,
                secrets,
                session,
                model,
                stop: Arc::default(),
            }
            .hold(),
        )?;
    }
    Ok(ExitCode::SUCCESS)
}

impl Talk<'_> {
    async fn hold(mut self) -> Result<()> {
        let stop = self.stop.clone();
        tokio::spawn(async move {
            while tokio::signal::ctrl_c().await.is_ok() {
                stop.lock()
                    .take()
                    .unwrap_or_else(|| std::process::exit(130))
                    .cancel();
            }
        });
        let Model { provider, name } = &self.model;
        say!(
            "{}",
            paint(
                DIM,
                format!(
                    "Session {}, with {name} from {}. {HELP}",
                    self.session, provider.name
                )
            )
        );
        let mut shown = History::of(&self.control.home, &self.session)?
            .entries
            .len()
            .saturating_sub(RECALLED);
        // The person's own line and its output are on the screen already.
        let mut own = 0..0;
        loop {
            let history = History::of(&self.control.home, &self.session)?;
            for (number, entry) in history.entries.iter().enumerate().skip(shown) {
                if !own.contains(&number)
                    || matches!(entry, Entry::Replied(_) | Entry::Trouble { .. })
                {
                    print(entry);
                }
            }
            shown = history.entries.len();
            let Some(line) = read(&history)?.filter(|line| !matches!(&**line, "/quit" | "/exit"))
            else {
                break;
            };
            own = match self.act(&history, &line).await {
                Ok(()) => shown..shown + 2,
                Err(error) => (terminal::report(&error), 0..0).1,
            };
        }
        let cost = self
            .control
            .usage_of(&chat::account(&self.session))
            .describe();
        if !cost.is_empty() {
            say!("\n{}", paint(DIM, format!("This session has cost {cost}.")));
        }
        Ok(())
    }

    async fn act(&mut self, history: &History, line: &str) -> Result<()> {
        let (word, rest) = line.split_once(' ').unwrap_or((line, ""));
        let wanted = match (
            word,
            history.proposal().map(|proposal| proposal.id),
            &*line.to_lowercase(),
        ) {
            ("/task", ..) => return edit::submit(self.place, &history.as_task(rest)?).map(drop),
            ("/plan", ..) => {
                let (target, title) = rest
                    .trim()
                    .split_once(' ')
                    .context("write it as /plan TARGET TITLE")?;
                let target = target.parse().map_err(anyhow::Error::msg)?;
                if let Some(Proposal { reply, .. }) = history.plan_blocks() {
                    say!("\nThe plan's blocks:");
                    reply.blocks().for_each(|block| quote(&block.code));
                }
                return edit::submit_with(self.place, |board| {
                    history.as_plan(&board.trunk.approved.config, &target, title)
                })
                .map(drop);
            }
            ("/retry", ..) => Action::Retry,
            _ if word
                .strip_prefix('/')
                .is_some_and(|name| name.chars().all(char::is_alphabetic))
                && rest.is_empty() =>
            {
                say!("{HELP}");
                return Ok(());
            }
            (_, Some(id), "y" | "yes") => Action::Accept { proposal: id },
            (_, Some(id), "" | "n" | "no") => Action::Reject {
                proposal: id,
                reason: String::new(),
            },
            (_, Some(id), _) => Action::Reject {
                proposal: id,
                reason: line.into(),
            },
            (.., "") => return Ok(()),
            _ => Action::Say(line.into()),
        };
        self.secrets.refresh(&self.control.home)?;
        let trunk = self.control.trunk()?;
        let mut chat = Chat::open(&self.control, &trunk, &self.secrets, &self.session)?;
        chat.begin_turn(wanted, &console::own_name())?;
        let stop = self.stop.lock().insert(CancellationToken::new()).clone();
        let tell = |kind, line: &str| match kind {
            Kind::Output => quote(line),
            _ => say!(
                "  {}",
                paint(if kind == Kind::Error { RED } else { DIM }, line)
            ),
        };
        let result = chat.finish_turn(&self.model, tell, &stop).await;
        self.stop.lock().take();
        result
    }
}

/// `None`: the input has ended.
fn read(history: &History) -> Result<Option<String>> {
    let is_terminal = stdin().is_terminal();
    match history.proposal() {
        Some(Proposal { reply, .. }) => {
            // What was typed before the blocks were on the screen is no answer to them.
            is_terminal
                .then(|| rustix::termios::tcflush(stdin(), rustix::termios::QueueSelector::IFlush))
                .transpose()?;
            let blocks = text::count(reply.blocks().count(), "block");
            terminal::print(format_args!(
                "\n{} ",
                paint(
                    YELLOW,
                    format!("Run {blocks} in the sandbox? [y/N, or say why not]")
                )
            ));
        }
        None => terminal::print(format_args!("\n{} ", paint(CYAN, ">"))),
    }
    let mut line = String::new();
    // Lines that were pasted together are one message.
    while stdin().read_line(&mut line)? > 0
        && is_terminal
        && rustix::io::ioctl_fionread(stdin())? > 0
    {}
    if !is_terminal {
        say!("{}", text::line(&line));
    }
    Ok((!line.is_empty()).then(|| line.trim().into()))
}

fn print(entry: &Entry) {
    match entry {
        Entry::Said { text, .. } => say!("\n{} {}", paint(CYAN, ">"), text::block(text)),
        Entry::Accepted { by } => say!("{}", paint(DIM, format!("{by} accepted"))),
        Entry::Rejected { by, reason } => {
            say!(
                "{} {}",
                paint(DIM, format!("{by} rejected that.")),
                text::line(reason)
            )
        }
        Entry::Ran { output, .. } => quote(output),
        Entry::Trouble { text } => {
            say!("{} {}", paint(RED, text), paint(DIM, "(/retry asks again)"))
        }
        Entry::Replied(reply) => {
            let mut number = 0;
            for part in &reply.parts {
                match part {
                    // Indented, so that it cannot pose as a block's heading.
                    Part::Prose(prose) => {
                        say!("\n    {}", text::block(prose).replace('\n', "\n    "))
                    }
                    Part::Block(block) => {
                        number += 1;
                        say!(
                            "\n{}",
                            paint(BOLD, format!("block {number} ({})", block.language.word()))
                        );
                        quote(&block.code);
                    }
                }
            }
            reply.fault.iter().for_each(|fault| {
                say!(
                    "\n{}",
                    paint(YELLOW, format!("Nothing of this can run: {fault}."))
                )
            });
        }
    }
}
