//! The ways to use a whole terminal: a pager, an editor, and a page that is redrawn in place.

use std::io::{IsTerminal, Write, stdout};
use std::process::{Command, Stdio};
use std::{env, fs};

use anstream::adapter::strip_str;
use anstream::{AutoStream, ColorChoice};
use anyhow::{Result, anyhow, ensure};

use super::terminal::{self, DIM};
use crate::model::decode;

/// What a shell exits with when it finds no such program.
const EXIT_NOT_FOUND: i32 = 127;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";
/// One row is for the note that the page is cut short, and one for the cursor.
const RESERVED_ROWS: u16 = 2;

/// Shows the text through `AGENTLAB_PAGER`, `PAGER` or `less`, if the output is a terminal.
pub fn page(text: &str) -> Result<()> {
    let pager = env::var("AGENTLAB_PAGER")
        .or_else(|_| env::var("PAGER"))
        .unwrap_or_else(|_| "less 2>/dev/null".into());
    let wants_pager = stdout().is_terminal() && !pager.trim().is_empty();
    if wants_pager && run_pager(&pager, text)?.code() != Some(EXIT_NOT_FOUND) {
        return Ok(());
    }
    terminal::print(format_args!("{text}"));
    Ok(())
}

fn run_pager(pager: &str, text: &str) -> Result<std::process::ExitStatus> {
    #[expect(clippy::disallowed_methods, reason = "this is the person's own pager")]
    let mut command = Command::new("sh");
    if env::var_os("LESS").is_none() {
        // These are git's defaults: keep the colours, and do not page what fits on the screen.
        command.env("LESS", "FRX");
    }
    let mut child = command.args(["-c", pager]).stdin(Stdio::piped()).spawn()?;
    if let Some(mut stdin) = child.stdin.take() {
        // Quitting the pager before the end is not an error.
        let _ = stdin.write_all(with_allowed_colour(text).as_bytes());
    }
    Ok(child.wait()?)
}

/// Returns the text as the person's editor leaves it. `suffix` ends the name of its file.
pub fn edit(text: &str, suffix: &str) -> Result<String> {
    let editor = env::var("VISUAL")
        .or_else(|_| env::var("EDITOR"))
        .unwrap_or_else(|_| "vi".into());
    let file = tempfile::Builder::new().suffix(suffix).tempfile()?;
    fs::write(file.path(), text)?;
    #[expect(clippy::disallowed_methods, reason = "this is the person's own editor")]
    let mut command = Command::new("sh");
    command
        .args(["-c", &format!("{editor} \"$1\""), "sh"])
        .arg(file.path());
    ensure!(
        command.status()?.success(),
        "`{editor}` failed; set EDITOR to another"
    );
    decode(&fs::read(file.path())?).map_err(|fault| anyhow!(fault.message))
}

/// Replaces the screen with as much of the text as fits. A pipe gets one page after another.
pub fn redraw(text: &str) -> Result<()> {
    let size = match rustix::termios::tcgetwinsize(stdout()) {
        Ok(size) if size.ws_row > RESERVED_ROWS => size,
        _ => {
            terminal::print(format_args!("{text}\n"));
            return Ok(());
        }
    };
    let columns = usize::from(size.ws_col.max(1));
    let mut rows_left = usize::from(size.ws_row - RESERVED_ROWS);
    let mut frame = String::new();
    for line in text.lines() {
        let width = strip_str(line).to_string().chars().count();
        let rows = width.div_ceil(columns).max(1);
        if rows > rows_left {
            frame += &terminal::paint(DIM, "… `agentlab status` shows the rest");
            break;
        }
        rows_left -= rows;
        frame += line;
        frame += "\n";
    }
    let frame = format!("{CLEAR_SCREEN}{}", with_allowed_colour(&frame));
    stdout().write_all(frame.as_bytes())?;
    Ok(stdout().flush()?)
}

/// Strips the colours if the person has turned them off.
fn with_allowed_colour(text: &str) -> String {
    match AutoStream::choice(&stdout()) {
        ColorChoice::Never => strip_str(text).to_string(),
        _ => text.into(),
    }
}
