//! Removes secrets from a stream, however it is cut into chunks.

use std::cmp::Reverse;

const MASK: &[u8] = b"[redacted]";
/// A shorter line of a multi-line secret (a brace, "END") would match ordinary output.
const SHORTEST_LINE: usize = 8;

pub struct Redactor {
    /// Longest first, so that a secret which contains another is masked whole.
    needles: Vec<Vec<u8>>,
    held: Vec<u8>,
}

impl Redactor {
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        let mut needles = Vec::new();
        for secret in secrets {
            needles.push(secret.trim());
            needles.extend(secret.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_LINE));
        }
        needles.retain(|needle| !needle.is_empty());
        needles.sort_by_key(|needle| Reverse(needle.len()));
        needles.dedup();
        Self { needles: needles.into_iter().map(Vec::from).collect(), held: Vec::new() }
    }

    /// What can be passed on now. Only a tail that could be the start of a secret is held back.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        self.held.extend_from_slice(chunk);
        self.drain(true)
    }

    /// The rest, once the stream has ended.
    pub fn finish(&mut self) -> Vec<u8> {
        self.drain(false)
    }

    fn drain(&mut self, more_may_come: bool) -> Vec<u8> {
        let mut clean = Vec::with_capacity(self.held.len());
        let mut rest = self.held.as_slice();
        while let Some(&first) = rest.first() {
            let mut candidates = self.needles.iter().filter(|needle| needle[0] == first);
            match candidates
                .find(|needle| rest.starts_with(needle) || more_may_come && needle.starts_with(rest))
            {
                Some(needle) if needle.len() > rest.len() => break,
                Some(needle) => {
                    clean.extend_from_slice(MASK);
                    rest = &rest[needle.len()..];
                }
                None => {
                    clean.push(first);
                    rest = &rest[1..];
                }
            }
        }
        self.held = rest.to_vec();
        clean
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_wherever_the_stream_is_cut() {
        let text = b"a hunter2 b hunter2-long c hunt";
        for size in 1..=text.len() {
            let mut redactor = Redactor::new(["hunter2", "hunter2-long", ""]);
            let mut clean: Vec<u8> = text.chunks(size).flat_map(|chunk| redactor.push(chunk)).collect();
            clean.extend(redactor.finish());
            assert_eq!(clean, b"a [redacted] b [redacted] c hunt", "chunks of {size}");
        }
    }

    #[test]
    fn text_that_starts_no_secret_is_not_delayed() {
        assert_eq!(Redactor::new(["sk-12345678"]).push(b"data: {}\n\n"), b"data: {}\n\n");
    }

    #[test]
    fn one_line_of_a_multi_line_secret_is_masked() {
        let mut redactor = Redactor::new(["{\nAAAABBBBCCCC\n}"]);
        assert_eq!(redactor.push(b"} AAAABBBBCCCC\n"), b"} [redacted]\n");
    }
}
