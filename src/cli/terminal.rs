//! Printing and asking. Colour goes only to a terminal, and not even there under `NO_COLOR`.

use std::cell::RefCell;
use std::fmt::{Arguments, Display};
use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use jiff::Timestamp;

use crate::base::problem::{self, refuse};
use crate::base::text;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();

/// Prints a line. Text from a file or an agent must go through `crate::base::text` or [`paint`] first.
macro_rules! say {
    () => { $crate::cli::terminal::print(format_args!("\n")) };
    ($($argument:tt)*) => { $crate::cli::terminal::print(format_args!("{}\n", format_args!($($argument)*))) };
}
pub(super) use say;

thread_local! {
    static CAPTURED: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// What `draw` would have printed, colours and all.
pub fn capture(draw: impl FnOnce()) -> String {
    CAPTURED.set(Some(String::new()));
    draw();
    CAPTURED.take().unwrap_or_default()
}

pub fn print(text: Arguments<'_>) {
    if CAPTURED
        .with_borrow_mut(|page| page.as_mut().map(|page| page.push_str(&text.to_string())))
        .is_some()
    {
        return;
    }
    let mut stdout = anstream::stdout().lock();
    if let Err(error) = stdout.write_fmt(text).and_then(|()| stdout.flush()) {
        // `agentlab logs -f | head` ends quietly, with the code of a process that SIGPIPE has killed.
        if error.kind() == io::ErrorKind::BrokenPipe {
            std::process::exit(141);
        }
        report(&anyhow::Error::from(error).context("cannot write the output"));
        std::process::exit(1);
    }
}

/// One line of any text, made safe and styled.
pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{}{style:#}", text::line(&text.to_string()))
}

pub fn heading(title: &str) {
    say!("\n{}", paint(BOLD, title));
}

/// Somebody else's words, behind a bar so that they cannot pose as agentlab's.
pub fn quote(words: &str) {
    for line in text::block(words.trim_end()).split('\n') {
        say!("  {DIM}│{DIM:#} {line}");
    }
}

pub fn report(error: &anyhow::Error) {
    aside(&format!(
        "{}: {}",
        paint(RED.bold(), "error"),
        text::line(&format!("{error:#}"))
    ));
    if let Some(hint) = problem::hint(error) {
        aside(&format!("{}: {}", paint(CYAN, "hint"), text::line(hint)));
    }
}

/// A line on stderr, for what is not the command's result.
pub fn aside(line: &str) {
    let _ = writeln!(anstream::stderr(), "{line}");
}

/// Asks, and takes only yes for yes. `instead` says how to go on when there is nobody to ask.
pub fn confirm(question: &str, instead: &str) -> Result<()> {
    require_yes(&ask(&format!("\n{question} [y/N]"), instead)?)
}

/// As [`confirm`], but it tells a program that has run the command no way to do without the person.
pub fn confirm_in_person(question: &str) -> Result<()> {
    let hint = "a person must read this and decide, in a terminal or in the console";
    require_yes(&read_answer(&format!("\n{question} [y/N]"), hint)?)
}

fn require_yes(answer: &str) -> Result<()> {
    if !matches!(answer.to_lowercase().as_str(), "y" | "yes") {
        anyhow::bail!("not confirmed, so nothing was changed");
    }
    Ok(())
}

pub fn ask(question: &str, instead: &str) -> Result<String> {
    read_answer(
        question,
        &format!("run this in a terminal, or pass {instead}"),
    )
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
