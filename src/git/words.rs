//! Finds the words that differ between a removed line and the line that takes its place.

use std::ops::Range;

use similar::{Algorithm, DiffOp, capture_diff_slices};

use super::DiffLine;
use super::{FileDiff, LineKind};

/// Further lines of a file are marked only as wholes, so that a huge diff opens quickly.
const MAX_PAIRS: usize = 300;
const MAX_LINE_BYTES: usize = 1000;

/// A piece of a line.
pub struct Piece<'a> {
    pub text: &'a str,
    pub is_changed: bool,
}

impl FileDiff {
    /// The text of a line, cut where its changed words begin and end.
    pub fn pieces_of(&self, line: &DiffLine) -> Vec<Piece<'_>> {
        let text = self.text_of(line);
        let mut pieces = Vec::new();
        let mut done = 0;
        for words in &line.changed_words {
            pieces.push(Piece {
                text: &text[done..words.start],
                is_changed: false,
            });
            pieces.push(Piece {
                text: &text[words.clone()],
                is_changed: true,
            });
            done = words.end;
        }
        pieces.push(Piece {
            text: &text[done..],
            is_changed: false,
        });
        pieces
    }

    pub(super) fn mark_changed_words(&mut self) {
        for [removed, added] in self.replaced_lines().into_iter().take(MAX_PAIRS) {
            let old = self.text_of(&self.lines[removed]);
            let new = self.text_of(&self.lines[added]);
            if let Some([in_old, in_new]) = changed_words(old, new) {
                self.lines[removed].changed_words = in_old;
                self.lines[added].changed_words = in_new;
            }
        }
    }

    /// Pairs each run of removed lines, in order, with the added lines that follow it.
    fn replaced_lines(&self) -> Vec<[usize; 2]> {
        let mut pairs = Vec::new();
        let mut unpaired = 0..0;
        for (position, line) in self.lines.iter().enumerate() {
            match line.kind {
                LineKind::Removed if unpaired.end == position => unpaired.end += 1,
                LineKind::Removed => unpaired = position..position + 1,
                LineKind::Added => pairs.extend(unpaired.next().map(|old| [old, position])),
                LineKind::NoNewline => {}
                LineKind::Context | LineKind::HunkHeader => unpaired = 0..0,
            }
        }
        pairs
    }
}

/// Both lines begin with their mark. Returns `None` if they have too little in common.
fn changed_words(old: &str, new: &str) -> Option<[Vec<Range<usize>>; 2]> {
    if old.len().max(new.len()) > MAX_LINE_BYTES {
        return None;
    }
    let old_words = split(&old[1..]);
    let new_words = split(&new[1..]);
    let mut in_old = Vec::new();
    let mut in_new = Vec::new();
    for operation in capture_diff_slices(Algorithm::Myers, &old_words, &new_words) {
        if !matches!(operation, DiffOp::Equal { .. }) {
            in_old.extend(bytes_of(&old_words, operation.old_range()));
            in_new.extend(bytes_of(&new_words, operation.new_range()));
        }
    }
    let changed: usize = in_old.iter().chain(&in_new).map(Range::len).sum();
    let is_rewritten = changed * 3 > (old.len() + new.len()) * 2;
    (!is_rewritten).then_some([in_old, in_new])
}

/// Each run of letters and digits is a word, and so is every other character.
fn split(text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        let letters = rest.find(|letter: char| !letter.is_alphanumeric());
        let length = letters.unwrap_or(rest.len()).max(first.len_utf8());
        let (word, after) = rest.split_at(length);
        words.push(word);
        rest = after;
    }
    words
}

/// Where some of the words are in their line, which has its mark before them.
fn bytes_of(words: &[&str], chosen: Range<usize>) -> Option<Range<usize>> {
    let length_of = |some: &[&str]| some.iter().map(|word| word.len()).sum::<usize>();
    let start = 1 + length_of(&words[..chosen.start]);
    let length = length_of(&words[chosen]);
    (length > 0).then_some(start..start + length)
}

#[cfg(test)]
mod tests {
    use super::changed_words;

    #[test]
    fn only_the_words_that_differ_are_marked() {
        let old = "-let größe = round(net, 2);";
        let new = "+let größe = round(gross, 4);";
        let [in_old, in_new] = changed_words(old, new).unwrap();
        let removed: Vec<&str> = in_old.into_iter().map(|range| &old[range]).collect();
        let added: Vec<&str> = in_new.into_iter().map(|range| &new[range]).collect();
        assert_eq!(removed, ["net", "2"]);
        assert_eq!(added, ["gross", "4"]);
    }

    #[test]
    fn a_line_that_is_rewritten_has_no_marks() {
        assert!(changed_words("-return total", "+raise Unpaid").is_none());
    }
}
