//! Removes secrets from a stream, however they are encoded and however it is cut into chunks.

mod decode;
pub mod find;
mod formats;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use decode::LOOKBEHIND;
use find::{Finder, Next};

pub const MASK: &str = "[redacted]";
/// A line often ends in a few characters that could start a secret in wrapped base64. Up to this
/// many are passed on at once, or the line would not be seen until the next one came. If they did
/// start a secret, the rest of it is still masked.
const MAX_UNHELD: usize = 5;

pub struct Redactor {
    finder: Arc<Finder>,
    buffer: Vec<u8>,
    /// No secret that is yet to be masked starts before this offset in the buffer.
    searched: usize,
    /// The buffer has been passed on, or masked, up to this offset.
    passed: usize,
}

impl Redactor {
    /// Masks these values, and every key or token that is known by its format.
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        Self::with(Arc::new(Finder::of_values(secrets).with_formats()))
    }

    pub fn with(finder: Arc<Finder>) -> Self {
        Self {
            finder,
            buffer: Vec::new(),
            searched: 0,
            passed: 0,
        }
    }

    /// What can be passed on now. Only a tail that could be the start of a secret is held back.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        self.buffer.extend_from_slice(chunk);
        self.drain(true)
    }

    /// The rest, once the stream has ended.
    pub fn finish(&mut self) -> Vec<u8> {
        self.drain(false)
    }

    fn drain(&mut self, more_may_come: bool) -> Vec<u8> {
        let mut clean = Vec::with_capacity(self.buffer.len());
        self.searched = loop {
            match self.finder.next(&self.buffer, self.searched, more_may_come) {
                Next::Match(found) => {
                    self.pass_on(found.range.start, &mut clean);
                    if found.range.end > self.passed {
                        clean.extend_from_slice(MASK.as_bytes());
                        self.passed = found.range.end;
                    }
                    self.searched = found.resume_at();
                }
                Next::Undecided(start) => break start,
                Next::Nothing => break self.buffer.len(),
            }
        };
        if is_short_end_of_line(&self.buffer[self.searched..]) {
            self.pass_on(self.buffer.len(), &mut clean);
        } else {
            self.pass_on(self.searched, &mut clean);
        }

        let done = self.searched.saturating_sub(LOOKBEHIND);
        self.buffer.drain(..done);
        self.searched -= done;
        self.passed -= done;
        clean
    }

    fn pass_on(&mut self, end: usize, clean: &mut Vec<u8>) {
        if end > self.passed {
            clean.extend_from_slice(&self.buffer[self.passed..end]);
            self.passed = end;
        }
    }
}

fn is_short_end_of_line(tail: &[u8]) -> bool {
    let visible = tail.iter().filter(|byte| !byte.is_ascii_whitespace());
    tail.ends_with(b"\n") && visible.count() <= MAX_UNHELD
}
