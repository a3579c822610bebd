//! The two ways to use a whole terminal: a pager, and a page that is redrawn in place.

use std::io::{IsTerminal, Write, stdout};
use std::process::{Command, Stdio};

use anstream::{AutoStream, ColorChoice};
use anyhow::Result;

use super::terminal::{self, DIM};

/// What a shell exits with when it finds no such program.
const NOT_FOUND: i32 = 127;

/// Through `AGENTLAB_PAGER`, `PAGER` or `less`, if the output is a terminal.
pub fn page(text: &str) -> Result<()> {
    let pager = ["AGENTLAB_PAGER", "PAGER"]
        .iter()
        .find_map(|name| std::env::var(name).ok());
    let pager = pager.unwrap_or_else(|| "less 2>/dev/null".into());
    if stdout().is_terminal() && !pager.trim().is_empty() {
        #[expect(clippy::disallowed_methods, reason = "this is the person's own pager")]
        let mut command = Command::new("sh");
        // As git has it: keep the colours, and do not page what fits on the screen.
        command.env(
            "LESS",
            std::env::var_os("LESS").unwrap_or_else(|| "FRX".into()),
        );
        let mut child = command.args(["-c", &pager]).stdin(Stdio::piped()).spawn()?;
        // Quitting before the end is not an error.
        let _ = child
            .stdin
            .take()
            .map(|mut stdin| stdin.write_all(styled(text).as_bytes()));
        if child.wait()?.code() != Some(NOT_FOUND) {
            return Ok(());
        }
    }
    terminal::print(format_args!("{text}"));
    Ok(())
}

/// Replaces what is on the screen with as much as fits. Anything but a terminal gets one page after another.
pub fn redraw(text: &str) -> Result<()> {
    let Some(size) = rustix::termios::tcgetwinsize(stdout())
        .ok()
        .filter(|size| size.ws_row > 2)
    else {
        terminal::print(format_args!("{text}\n"));
        return Ok(());
    };
    let (mut room, mut frame) = (usize::from(size.ws_row) - 2, String::from("\x1b[H\x1b[J"));
    for line in text.lines() {
        let width = anstream::adapter::strip_str(line)
            .to_string()
            .chars()
            .count();
        let Some(left) = room.checked_sub(width.div_ceil(size.ws_col.max(1).into()).max(1)) else {
            frame += &styled(&terminal::paint(DIM, "… `agentlab status` shows the rest"));
            break;
        };
        (room, frame) = (left, frame + &styled(line) + "\n");
    }
    stdout().write_all(frame.as_bytes())?;
    Ok(stdout().flush()?)
}

fn styled(text: &str) -> String {
    match AutoStream::choice(&stdout()) {
        ColorChoice::Never => anstream::adapter::strip_str(text).to_string(),
        _ => text.into(),
    }
}
