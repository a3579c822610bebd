//! Prompts for the person's next message, and reads it.

use std::io::{IsTerminal, stdin};

use anyhow::Result;
use rustix::termios::{QueueSelector, tcflush};

use crate::app::chat::History;
use crate::base::text;
use crate::cli::terminal::{self, CYAN, YELLOW, paint, say};

pub fn prompt(history: &History) -> Result<()> {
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
pub fn read_message() -> Result<Option<String>> {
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
