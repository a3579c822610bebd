//! Where the output of accepted blocks goes: to a log, to the screen, and in part to the model.

use std::collections::VecDeque;
use std::path::PathBuf;

use parking_lot::Mutex;

use crate::base::text;
use crate::store::log::{Kind, Lines, Log, Reader};

/// Of a long output the model gets this much of the start, and as much of the end.
const EXCERPT_BYTES: usize = 8 << 10;
const MAX_LINE_CHARS: usize = 2000;

/// Shows one line to the person.
pub type Screen = fn(Kind, &str);

pub struct Output {
    log: Log,
    screen: Screen,
    excerpt: Mutex<Excerpt>,
}

#[derive(Default)]
struct Excerpt {
    start: String,
    end: VecDeque<String>,
    end_bytes: usize,
    lines_left_out: usize,
}

impl Output {
    pub fn new(log: Log, screen: Screen) -> Self {
        Self {
            log,
            screen,
            excerpt: Mutex::default(),
        }
    }

    /// Cuts what a block prints into redacted lines.
    pub fn lines(&self) -> Lines {
        Lines::redacted(&self.log.mask)
    }

    /// A line of the kind `Thought` is kept from the model.
    pub fn write(&self, kind: Kind, line: &str) {
        let line = text::output(&self.log.mask.apply(line));
        (self.screen)(kind, &line);
        if kind != Kind::Thought {
            self.excerpt.lock().push(&line);
        }
        self.log.write(kind, line);
    }

    pub fn excerpt(self) -> String {
        self.excerpt.into_inner().finish()
    }
}

/// What the model would have been told of the output in this log.
pub fn excerpt_of(log: PathBuf) -> anyhow::Result<String> {
    let mut excerpt = Excerpt::default();
    let mut reader = Reader::new(log);
    while let Some(entry) = reader.next()? {
        if entry.kind != Kind::Thought {
            excerpt.push(&entry.text);
        }
    }
    Ok(excerpt.finish())
}

impl Excerpt {
    fn push(&mut self, line: &str) {
        let line = text::clipped(line, MAX_LINE_CHARS) + "\n";
        if self.start.len() < EXCERPT_BYTES {
            self.start += &line;
            return;
        }
        self.end_bytes += line.len();
        self.end.push_back(line);
        while self.end_bytes > EXCERPT_BYTES {
            self.end_bytes -= self.end.pop_front().map_or(0, |line| line.len());
            self.lines_left_out += 1;
        }
    }

    fn finish(self) -> String {
        let mut excerpt = self.start;
        if self.lines_left_out > 0 {
            excerpt += &format!("[{} left out]\n", text::count(self.lines_left_out, "line"));
        }
        excerpt.extend(self.end);
        excerpt
    }
}
