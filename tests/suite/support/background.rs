//! A command that runs in the background while a test goes on.

use std::fs;
use std::io::Write;
use std::process::{Child, Command};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::wait_until;

/// A full-screen program takes keys that arrive faster than this for a paste.
const KEY_PAUSE: Duration = Duration::from_millis(700);

/// What the daemon logs just before the address that it listens on.
const BEFORE_ADDRESS: &str = "/metrics on ";

/// A command in the background, most often the daemon. It is killed when this is dropped.
pub struct Daemon {
    child: Child,
    log: NamedTempFile,
}

impl Daemon {
    /// Starts `command`, with its output and its errors both going to `log`.
    pub(super) fn spawn(command: &mut Command, log: NamedTempFile) -> Self {
        command.stdout(log.as_file().try_clone().unwrap());
        command.stderr(log.as_file().try_clone().unwrap());
        let child = command.spawn().unwrap();
        Self { child, log }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// All that it has printed so far, without a terminal's escapes.
    pub fn log(&self) -> String {
        let bytes = fs::read(self.log.path()).unwrap();
        anstream::adapter::strip_str(&String::from_utf8_lossy(&bytes)).to_string()
    }

    #[track_caller]
    pub fn wait_for_log(&self, words: &str) {
        wait_until(&format!("the daemon logs {words:?}"), || {
            self.log().contains(words)
        });
    }

    /// Types a line and Enter, without waiting for the program to echo it.
    pub fn enter(&mut self, line: &str) {
        self.press(line);
        self.press("\r");
    }

    /// Types a line, and presses Enter once the program has echoed it. A full-screen program that
    /// reads both at once takes them for a paste.
    #[track_caller]
    pub fn say(&mut self, line: &str) {
        let before = self.times_shown(line);
        self.press(line);
        wait_until(&format!("{line:?} is shown"), || {
            self.times_shown(line) > before
        });
        std::thread::sleep(KEY_PAUSE);
        self.press("\r");
    }

    /// Spaces are ignored, since a full-screen program may draw them by moving the cursor.
    fn times_shown(&self, line: &str) -> usize {
        let screen = self.log().replace(' ', "");
        screen.matches(&line.replace(' ', "")).count()
    }

    pub fn press(&mut self, keys: &str) {
        let keyboard = self.child.stdin.as_mut().unwrap();
        keyboard.write_all(keys.as_bytes()).unwrap();
        std::thread::sleep(KEY_PAUSE);
    }

    /// Where it serves HTTP.
    pub fn url(&self) -> String {
        self.wait_for_log(BEFORE_ADDRESS);
        let log = self.log();
        let (_, rest) = log.split_once(BEFORE_ADDRESS).unwrap();
        // In a JSON log, a quote ends the message.
        let address = rest.split(['\n', '"']).next().unwrap();
        format!("http://{address}")
    }

    pub fn interrupt(&self) {
        self.signal(Signal::INT);
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// It may have exited already.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits for it to exit with any code, and returns its log.
    #[track_caller]
    pub fn wait_for_any_exit(mut self) -> String {
        self.wait_for_exit();
        self.log()
    }

    /// Waits for it to exit with 0, and returns its log.
    #[track_caller]
    pub fn wait(mut self) -> String {
        self.wait_for_exit();
        assert!(self.child.wait().unwrap().success(), "{}", self.log());
        self.log()
    }

    #[track_caller]
    fn wait_for_exit(&mut self) {
        wait_until("the command exits", || self.has_exited());
    }
}

impl Drop for Daemon {
    #[expect(
        clippy::print_stderr,
        reason = "a failed test shows what the daemon said"
    )]
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("{}", self.log());
        }
    }
}
