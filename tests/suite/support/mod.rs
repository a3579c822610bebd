//! Fixtures and helpers that the tests and the benchmarks share.

#![allow(dead_code, reason = "the benchmarks use only a part")]

mod background;
pub mod browser;
pub mod client;
pub mod cluster;
pub mod engine;
pub mod images;
pub mod lab;
pub mod model;
pub mod network;
pub mod npm;
pub mod postgres;
pub mod projects;
pub mod registry;
mod remote;
pub mod repos;
pub mod second_engine;
pub mod security_key;
pub mod servers;
pub mod story;
pub mod tls;
pub mod wire;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

pub use lab::Lab;

/// This only ends a test that would hang. It is no measure of speed.
const WAIT_TIMEOUT: Duration = Duration::from_secs(180);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(50);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(700);

/// How a program ended, and what it printed.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    /// Runs `command` to its end, with `input` on its standard input.
    pub fn of(command: &mut Command, input: &str) -> Self {
        command.stdin(Stdio::piped());
        command.stdout(Stdio::piped());
        command.stderr(Stdio::piped());
        let mut child = command
            .spawn()
            .unwrap_or_else(|error| panic!("{command:?}: {error}"));
        // The program may exit without reading its input.
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    /// Asserts that it exited with 0, and returns its standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "\n{}{}", self.stdout, self.stderr);
        self.stdout.trim_end().into()
    }

    /// Asserts that it exited with 1, and returns its standard error.
    #[track_caller]
    pub fn refused(self) -> String {
        assert_eq!(self.code, Some(1), "\n{}{}", self.stdout, self.stderr);
        self.stderr.trim_end().into()
    }
}

/// Polls `condition` until it holds. `what` describes it, for the failure's message.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    loop {
        let poll_start = Instant::now();
        if condition() {
            return;
        }
        assert!(
            start.elapsed() < WAIT_TIMEOUT,
            "gave up waiting until {what}"
        );
        // A poll may start a program, and must leave most of the processor to what is waited for.
        let pause = poll_start.elapsed() * 4;
        std::thread::sleep(pause.clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL));
    }
}

/// The elements of a JSON array.
#[track_caller]
pub fn array(value: &Value) -> &[Value] {
    value
        .as_array()
        .unwrap_or_else(|| panic!("{value} is not an array"))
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

/// The contents of the code blocks in `markdown` that are fenced as `language`.
pub fn code_blocks<'a>(markdown: &'a str, language: &str) -> Vec<&'a str> {
    let fence = format!("```{language}\n");
    let mut blocks = Vec::new();
    for rest in markdown.split(&fence).skip(1) {
        let (block, _) = rest.split_once("```").unwrap();
        blocks.push(block);
    }
    blocks
}

/// What follows the first `marker` in `text`, up to the end of that line.
#[track_caller]
pub fn rest_of_line<'a>(text: &'a str, marker: &str) -> &'a str {
    let Some((_, rest)) = text.split_once(marker) else {
        panic!("{marker:?} is not in:\n{text}");
    };
    rest.lines().next().unwrap_or_default()
}

/// The files in `folder`, at any depth, that have this extension.
pub fn files_in(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(files_in(&path, extension));
        } else if path.extension().is_some_and(|found| found == extension) {
            files.push(path);
        }
    }
    files
}
