//! Prints a chat's entries, and the output of a turn.

use std::io::{self, IsTerminal};

use crate::app::chat::{Entry, Part, Reply};
use crate::base::text;
use crate::cli::terminal::{self, CYAN, DIM, RED, YELLOW, paint, quote, say};
use crate::store::log::Kind;

/// Prints a line of a turn as it happens.
pub fn print_output(kind: Kind, line: &str) {
    match kind {
        Kind::Output => quote(line),
        Kind::Message if is_streamed() => say!("    {line}"),
        Kind::Message => {}
        Kind::Error => say!("  {}", paint(RED, line)),
        _ => say!("  {}", paint(DIM, line)),
    }
}

/// Whether a reply is shown as it is written. A script gets it only once, when it is whole.
pub fn is_streamed() -> bool {
    io::stdout().is_terminal()
}

pub fn print_entry(entry: &Entry) {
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
        Entry::Replied(reply) => print_reply(reply, reply.parts.iter()),
    }
}

/// What is left to show of a reply that was streamed: the blocks, exactly as they would run.
pub fn print_blocks(reply: &Reply) {
    print_reply(
        reply,
        reply
            .parts
            .iter()
            .filter(|part| matches!(part, Part::Block(_))),
    );
}

fn print_reply<'a>(reply: &Reply, parts: impl Iterator<Item = &'a Part>) {
    let mut number = 0;
    for part in parts {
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
