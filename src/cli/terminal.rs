//! Printing and asking. Colour goes only to a terminal, and not even there under `NO_COLOR`.

use std::cell::RefCell;
use std::fmt::{Arguments, Display};
use std::io::Read;
use std::io::{self, Write};

use anstream::AutoStream;
use anstyle::{AnsiColor, Style};
use anyhow::{Result, bail};
use jiff::Timestamp;
use rustix::termios;
use rustix::termios::LocalModes;
use rustix::termios::OptionalActions;
use rustix::termios::SpecialCodeIndex;

use super::progress;
use crate::base::problem::{self, refuse};
use crate::base::text;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();

const CTRL_C: u8 = 3;
const CTRL_D: u8 = 4;

/// What a shell reports for a process that SIGPIPE has killed.
const EXIT_BROKEN_PIPE: i32 = 141;

/// Prints a line. Text from a file or an agent must first go through `base::text` or [`paint`].
macro_rules! say {
    () => {
        $crate::cli::terminal::print(format_args!("\n"))
    };
    ($($argument:tt)*) => {
        $crate::cli::terminal::print(format_args!("{}\n", format_args!($($argument)*)))
    };
}
pub(super) use say;

thread_local! {
    static CAPTURED: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Returns what `draw` would have printed, with its colours.
pub fn capture(draw: impl FnOnce()) -> String {
    CAPTURED.set(Some(String::new()));
    draw();
    CAPTURED.take().unwrap_or_default()
}

/// As [`capture`], for drawing that can fail.
pub fn try_capture(draw: impl FnOnce() -> Result<()>) -> Result<String> {
    let mut result = Ok(());
    let page = capture(|| result = draw());
    result.map(|()| page)
}

/// Prints to standard output, and ends the process if that cannot be written.
pub fn print(text: Arguments<'_>) {
    if let Some(mut page) = CAPTURED.take() {
        page += &text.to_string();
        CAPTURED.set(Some(page));
        return;
    }
    let written = progress::suspend(|| {
        let mut stdout = io::stdout().lock();
        // Given standard output itself, anstream would make one write for each line.
        let mut buffer = AutoStream::new(Vec::new(), AutoStream::choice(&stdout));
        buffer.write_fmt(text)?;
        stdout.write_all(&buffer.into_inner())?;
        stdout.flush()
    });
    if let Err(error) = written {
        // `agentlab logs -f | head` should end quietly.
        if error.kind() == io::ErrorKind::BrokenPipe {
            std::process::exit(EXIT_BROKEN_PIPE);
        }
        report(&anyhow::Error::from(error).context("cannot write the output"));
        std::process::exit(1);
    }
}

/// Makes any text one line that is safe to show, and styles it.
pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{}{style:#}", text::line(&text.to_string()))
}

pub fn heading(title: &str) {
    say!("\n{}", paint(BOLD, title));
}

/// Prints somebody else's words behind a bar, so that they cannot pose as agentlab's.
pub fn quote(words: &str) {
    for line in text::block(words.trim_end()).split('\n') {
        say!("  {DIM}│{DIM:#} {line}");
    }
}

/// Prints an error and its hint on standard error.
pub fn report(error: &anyhow::Error) {
    let fact = text::line(&format!("{error:#}"));
    aside(&format!("{}: {fact}", paint(RED.bold(), "error")));
    if let Some(hint) = problem::hint(error) {
        aside(&format!("{}: {}", paint(CYAN, "hint"), text::line(hint)));
    }
}

/// Prints a line that is not the command's result, on standard error.
pub fn aside(line: &str) {
    // If standard error cannot be written, there is nowhere to say so.
    let _ = progress::suspend(|| writeln!(anstream::stderr(), "{line}"));
}

/// Prints a warning on standard error.
pub fn warn(warning: impl Display) {
    aside(&paint(YELLOW, warning));
}

/// Fails unless the person answers yes. `flag` is the way to go on when there is nobody to ask.
pub fn confirm(question: &str, flag: &str) -> Result<()> {
    require_yes(&ask(&format!("\n{question} [y/N]"), flag)?)
}

/// As [`confirm`], but a program that has run the command is told no way to do without the person.
pub fn confirm_in_person(question: &str) -> Result<()> {
    let hint = "a person must read this and decide, in a terminal or in the console";
    require_yes(&read_answer(&format!("\n{question} [y/N]"), hint)?)
}

fn require_yes(answer: &str) -> Result<()> {
    if !matches!(answer.to_lowercase().as_str(), "y" | "yes") {
        bail!("not confirmed, so nothing was changed");
    }
    Ok(())
}

/// Reads a line. `flag` is the way to go on when there is nobody to ask.
pub fn ask(question: &str, flag: &str) -> Result<String> {
    read_answer(question, &format!("run this in a terminal, or pass {flag}"))
}

/// Waits for one key, with no Enter. From anything but a terminal, it takes a line's first letter.
pub fn read_key(question: &str, hint: &str) -> Result<char> {
    let stdin = io::stdin();
    let Ok(normal) = termios::tcgetattr(&stdin) else {
        return Ok(read_answer(question, hint)?.chars().next().unwrap_or('\n'));
    };
    let mut raw = normal.clone();
    // Ctrl-C comes as a key too, so that the terminal is always put back.
    raw.local_modes -= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
    raw.special_codes[SpecialCodeIndex::VMIN] = 1;
    // What was typed before the question was asked is no answer to it.
    termios::tcsetattr(&stdin, OptionalActions::Flush, &raw)?;
    print(format_args!("{question} "));
    let mut keys = [0; 64];
    let count = stdin.lock().read(&mut keys);
    termios::tcsetattr(&stdin, OptionalActions::Now, &normal)?;
    say!();
    match keys[..count?] {
        [] | [CTRL_C | CTRL_D, ..] => bail!("stopped"),
        [key, ..] => Ok(char::from(key).to_ascii_lowercase()),
    }
}

fn read_answer(question: &str, hint: &str) -> Result<String> {
    print(format_args!("{question} "));
    let mut answer = String::new();
    if io::stdin().read_line(&mut answer)? == 0 {
        say!();
        refuse!("there is nobody to answer", "{hint}");
    }
    Ok(answer.trim().into())
}

pub fn local_time(time: Timestamp, format: &str) -> String {
    time.to_zoned_datetime(jiff::tz::TimeZone::system())
        .strftime(format)
        .to_string()
}
