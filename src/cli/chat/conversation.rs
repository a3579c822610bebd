//! The loop of a chat on the terminal: show what is new, read a line, and act on it.

use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::input::{prompt, read_message};
use super::output::{is_streamed, print_blocks, print_entry, print_output};
use crate::app::chat::{self, Action, Chat, Entry, History, Model};
use crate::app::control_repo::ControlRepo;
use crate::cli::terminal::{self, DIM, paint, quote, say};
use crate::cli::{EXIT_INTERRUPTED, GlobalArgs, console, submit};
use crate::model::names::Name;
use crate::store::secrets::Secrets;

const HELP: &str = "/task TITLE · /plan TARGET TITLE · /retry · /quit";
/// How many entries of an earlier conversation are shown when it is taken up again.
const RECALLED_ENTRIES: usize = 12;

/// A chat session on the terminal.
pub struct Conversation<'a> {
    pub global: &'a GlobalArgs,
    pub control: ControlRepo,
    pub secrets: Secrets,
    pub session: Name,
    pub model: Model,
    /// What stops the turn that is in progress.
    pub current_turn: Arc<Mutex<Option<CancellationToken>>>,
}

impl Conversation<'_> {
    pub async fn run(mut self) -> Result<()> {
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
            let has_taken_a_turn = !echoed.is_empty() && history.entries.len() <= echoed.end + 1;
            for (number, entry) in history.entries.iter().enumerate().skip(shown) {
                match entry {
                    Entry::Replied(reply) if is_streamed() && has_taken_a_turn => {
                        print_blocks(reply)
                    }
                    Entry::Replied(_) | Entry::Trouble { .. } => print_entry(entry),
                    _ if echoed.contains(&number) => {}
                    _ => print_entry(entry),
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
        let cost = self
            .control
            .usage_of_chat(&self.session, &account)
            .describe();
        if !cost.is_empty() {
            say!("\n{}", paint(DIM, format!("This session has cost {cost}.")));
        }
        Ok(())
    }

    fn history(&self) -> Result<History> {
        History::of(&self.control.state_dir, &self.session)
    }

    async fn handle_line(&mut self, history: &History, line: &str) -> Result<()> {
        let (first_word, rest) = line.split_once(' ').unwrap_or((line, ""));
        match first_word {
            "/task" => {
                submit::commit(self.global, &history.as_task(rest)?)?;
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
        submit::commit_from_board(self.global, |board| {
            history.as_plan(&board.trunk.approved.config, &target, title)
        })?;
        Ok(())
    }

    async fn take_turn(&mut self, action: Action) -> Result<()> {
        self.secrets.refresh(&self.control.state_dir)?;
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
            None => std::process::exit(EXIT_INTERRUPTED.into()),
        }
    }
}

/// A path such as `/etc/hosts` does not look like a command.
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
