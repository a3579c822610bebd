//! Prints a chat's entries, and the output of a turn.

use crate::app::chat::{Entry, Part, Reply};
use crate::base::text;
use crate::cli::terminal::{self, CYAN, DIM, RED, YELLOW, paint, quote, say};
use crate::store::log::Kind;

/// Prints a line of a turn as it happens.
pub fn print_output(kind: Kind, line: &str) {
    match kind {
        Kind::Output => quote(line),
        Kind::Error => say!("  {}", paint(RED, line)),
        _ => say!("  {}", paint(DIM, line)),
    }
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
