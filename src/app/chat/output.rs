//! Where the output of accepted blocks goes: to a log, to the screen, and in part to the model.

use std::collections::VecDeque;
use std::path::PathBuf;

use parking_lot::Mutex;

use crate::base::text;
use crate::store::log::{Kind, Lines, Log, Reader};

/// Of a long output the model gets this much of the start, and as much of the end.
const EXCERPT: usize = 8 << 10;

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
    end_size: usize,
    left_out: usize,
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

    /// The model is told nothing of the kind `Thought`.
    pub fn write(&self, kind: Kind, line: &str) {
        let line = text::output(&self.log.mask.apply(line));
        (self.screen)(kind, &line);
        (kind != Kind::Thought).then(|| self.excerpt.lock().push(&line));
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
        let line = text::clipped(line, 2000) + "\n";
        if self.start.len() < EXCERPT {
            return self.start += &line;
        }
        self.end_size += line.len();
        self.end.push_back(line);
        while self.end_size > EXCERPT {
            self.end_size -= self.end.pop_front().map_or(0, |line| line.len());
            self.left_out += 1;
        }
    }

    fn finish(self) -> String {
        let gap = (self.left_out > 0)
            .then(|| format!("[{} left out]\n", text::count(self.left_out, "line")));
        [self.start]
            .into_iter()
            .chain(gap)
            .chain(self.end)
            .collect()
    }
}
