//! What the tests and the benchmarks stand on.

#![allow(dead_code, reason = "the benchmarks use only a part")]

pub mod browser;
pub mod client;
pub mod engine;
pub mod lab;
pub mod model;
pub mod second_engine;
pub mod security_key;
pub mod servers;
pub mod story;
pub mod tls;
pub mod wire;

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

pub use lab::Lab;

/// How a program ended, and what it printed.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command, input: &str) -> Self {
        let piped = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = piped
            .spawn()
            .unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let _ = std::io::Write::write_all(&mut child.stdin.take().unwrap(), input.as_bytes());
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "\n{}{}", self.stdout, self.stderr);
        self.stdout.trim_end().into()
    }

    #[track_caller]
    pub fn refused(self) -> String {
        assert_eq!(self.code, Some(1), "\n{}{}", self.stdout, self.stderr);
        self.stderr.trim_end().into()
    }
}

/// The limit only ends a test that would hang. It is no measure of speed.
#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    loop {
        let asked = Instant::now();
        if is_so() {
            return;
        }
        assert!(
            start.elapsed() < Duration::from_secs(180),
            "gave up waiting until {what}"
        );
        // Asking may start a program, and must not take the processor from what is waited for.
        std::thread::sleep(
            (asked.elapsed() * 4).clamp(Duration::from_millis(50), Duration::from_millis(700)),
        );
    }
}

#[track_caller]
pub fn has(text: impl AsRef<str>, part: &str) {
    assert!(
        text.as_ref().contains(part),
        "{part:?} is not in:\n{}",
        text.as_ref()
    );
}

#[track_caller]
pub fn lacks(text: impl AsRef<str>, part: &str) {
    assert!(
        !text.as_ref().contains(part),
        "{part:?} is in:\n{}",
        text.as_ref()
    );
}
