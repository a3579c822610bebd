//! Shows that a long wait is alive.
//!
//! On a terminal a spinner with the time so far stays under whatever is printed. Anywhere else
//! there is no spinner, and the lines of progress are all that is shown.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use super::terminal::{DIM, aside, paint};
use crate::base::text;

const REDRAW_INTERVAL: Duration = Duration::from_millis(120);

/// The spinner that is on the screen, which all output must be printed around.
static SHOWN: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// It is shown until it is dropped.
#[must_use]
pub struct Spinner {
    /// This is absent if stderr is no terminal, or if another spinner is shown already.
    bar: Option<ProgressBar>,
}

impl Spinner {
    pub fn start(activity: &str) -> Self {
        let bar = ProgressBar::new_spinner();
        let mut shown = SHOWN.lock();
        if bar.is_hidden() || shown.is_some() {
            return Self { bar: None };
        }
        let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}");
        bar.set_style(style.expect("the template is valid"));
        bar.set_message(text::line(activity));
        bar.enable_steady_tick(REDRAW_INTERVAL);
        *shown = Some(bar.clone());
        Self { bar: Some(bar) }
    }
}

impl Drop for Spinner {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            *SHOWN.lock() = None;
            bar.finish_and_clear();
        }
    }
}

/// Waits for `work` under a spinner.
pub async fn during<T>(activity: &str, work: impl Future<Output = T>) -> T {
    let _spinner = Spinner::start(activity);
    work.await
}

/// Prints a line of progress, such as a step of an image's build.
pub fn line(line: &str) {
    aside(&paint(DIM, line));
}

/// Takes the spinner off the screen while `write` prints whole lines.
pub fn suspend<T>(write: impl FnOnce() -> T) -> T {
    let shown = SHOWN.lock().clone();
    match shown {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

/// Standard error, for a log that writes one whole line at a time.
pub struct LogWriter;

impl std::io::Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        suspend(|| anstream::stderr().write_all(line))?;
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        anstream::stderr().flush()
    }
}
