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
        Self::whole(needles)
    }

    /// One line of a secret is not enough.
    pub fn whole<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        let mut needles: Vec<&str> = secrets.into_iter().filter(|needle| !needle.is_empty()).collect();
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
            let is_escape = matches!(first, b'%' | b'\\');
            let candidates = self.needles.iter().filter(|needle| needle[0] == first || is_escape);
            let mut lengths = candidates.filter_map(|needle| spelt(needle, rest));
            match lengths.find(|length| *length <= rest.len() || more_may_come) {
                Some(length) if length > rest.len() => break,
                Some(length) => {
                    clean.extend_from_slice(MASK);
                    rest = &rest[length..];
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

/// How much of the start of `text` spells the needle, with any of its punctuation escaped as JSON or a URL
/// would. More than there is if the text ends in the middle of that.
fn spelt(needle: &[u8], text: &[u8]) -> Option<usize> {
    let mut ends = vec![0];
    for &byte in needle {
        let mut next = Vec::new();
        for start in ends {
            let mut spelling = |skipped: usize, form: &[u8], is_hex: bool| {
                let rest = text.get(start + skipped..).unwrap_or_default();
                let is_same = |(ours, theirs): (&u8, &u8)| {
                    ours == theirs || is_hex && ours.eq_ignore_ascii_case(theirs)
                };
                next.extend(form.iter().zip(rest).all(is_same).then_some(start + skipped + form.len()));
            };
            spelling(0, &[byte], false);
            if !byte.is_ascii_alphanumeric() {
                spelling(0, format!("%{byte:02x}").as_bytes(), true);
                // JSON within JSON doubles them.
                for slashes in 1..=text.iter().skip(start).take(7).take_while(|byte| **byte == b'\\').count()
                {
                    spelling(slashes, &[byte], false);
                    spelling(slashes, format!("u00{byte:02x}").as_bytes(), true);
                }
            }
        }
        next.sort_unstable();
        next.dedup();
        if next.first().is_none_or(|end| *end > text.len()) {
            return next.first().copied();
        }
        ends = next;
    }
    ends.first().copied()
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
