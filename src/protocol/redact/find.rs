//! Finds secrets in text, in any encoding. Findings and redaction both use it, so they cannot
//! disagree.

use std::ops::Range;

use super::decode::{Decoder, Encoding};
use super::formats::{self, Extent, FINDINGS, Format, SHORT_WEB_TOKEN};

/// A shorter line of a multi-line secret (a brace, "END") would match ordinary output.
const MIN_LINE: usize = 8;
/// The base64 or hex of a shorter value would match ordinary output.
const MIN_ENCODED: usize = 6;

/// What a match is of.
#[derive(Clone, Copy)]
pub enum Kind {
    /// The known value at this position in the list.
    Value(usize),
    /// One line of a known value.
    Line,
    Format(&'static Format),
}

pub struct Match {
    pub range: Range<usize>,
    pub kind: Kind,
}

pub enum Next {
    Match(Match),
    /// The text ends in what may be a secret, which starts at this offset.
    Undecided(usize),
    Nothing,
}

struct Pattern {
    /// The whole of a value, or the prefix of a format.
    bytes: Vec<u8>,
    kind: Kind,
}

pub struct Finder {
    /// The patterns that start with each byte.
    patterns: Vec<Vec<Pattern>>,
    /// For each pair of characters, a bit for each of [`Encoding::ALL`] in which a pattern may
    /// start with that pair. Most text is passed over with this one look-up for each byte.
    openings: Vec<u8>,
}

impl Finder {
    pub fn of_values<'a>(values: impl IntoIterator<Item = &'a str>) -> Self {
        let mut finder = Self {
            patterns: (0..256).map(|_| Vec::new()).collect(),
            openings: vec![0; 1 << 16],
        };
        for (index, value) in values.into_iter().map(str::trim).enumerate() {
            for spelling in spellings(value) {
                finder.add(&spelling, Kind::Value(index));
            }
            for line in value.lines().map(str::trim) {
                if line.len() >= MIN_LINE {
                    finder.add(line, Kind::Line);
                }
            }
        }
        finder
    }

    /// Adds the formats that are findings.
    pub fn with_findings(mut self) -> Self {
        for format in &FINDINGS {
            self.add_format(format);
        }
        self
    }

    /// Adds every format that is redacted.
    pub fn with_formats(mut self) -> Self {
        self.add_format(&SHORT_WEB_TOKEN);
        self.with_findings()
    }

    fn add_format(&mut self, format: &'static Format) {
        for prefix in format.prefixes {
            self.add(prefix, Kind::Format(format));
        }
    }

    fn add(&mut self, text: &str, kind: Kind) {
        let Some(&first) = text.as_bytes().first() else {
            return;
        };
        let pattern = Pattern {
            bytes: text.into(),
            kind,
        };
        // Any byte may follow a pattern that has only one.
        let second_bytes = match pattern.bytes.get(1) {
            Some(&second) => second..=second,
            None => 0..=u8::MAX,
        };
        for (bit, encoding) in Encoding::ALL.into_iter().enumerate() {
            for second in second_bytes.clone() {
                for pair in encoding.openings(first, second) {
                    self.openings[usize::from(u16::from_be_bytes(pair))] |= 1 << bit;
                }
            }
        }
        self.patterns[usize::from(first)].push(pattern);
    }

    /// Every match in a text that is complete.
    pub fn all(&self, text: &[u8]) -> Vec<Match> {
        let mut matches = Vec::new();
        let mut from = 0;
        while let Next::Match(found) = self.next(text, from, false) {
            from = found.resume_at();
            matches.push(found);
        }
        matches
    }

    /// The first match that starts at `from` or later, and of those that start there the longest.
    pub fn next(&self, text: &[u8], from: usize, more_may_come: bool) -> Next {
        let openings = self.openings.as_slice();
        let mut start = from;
        while start < text.len() {
            let encodings = if start + 1 < text.len() {
                openings[(text[start] as usize) << 8 | text[start + 1] as usize]
            } else {
                // The next character has yet to come, and may be any.
                let pairs = &openings[usize::from(text[start]) << 8..][..256];
                pairs.iter().fold(0, |all, encodings| all | encodings)
            };
            if encodings != 0 {
                match self.match_at(text, start, encodings, more_may_come) {
                    Next::Nothing => {}
                    next => return next,
                }
            }
            start += 1;
        }
        Next::Nothing
    }

    /// `encodings` has a bit for each of [`Encoding::ALL`] that is to be tried.
    fn match_at(&self, text: &[u8], start: usize, encodings: u8, more_may_come: bool) -> Next {
        let mut longest: Option<Match> = None;
        let mut untried = encodings;
        while untried != 0 {
            let encoding = Encoding::ALL[untried.trailing_zeros() as usize];
            // This clears the lowest bit that is set.
            untried &= untried - 1;
            let mut decoder = Decoder::new(text, start, encoding);
            let first = match decoder.read() {
                Ok(first) => first,
                Err(stop) if more_may_come && Extent::stopped(None, stop).is_open => {
                    return Next::Undecided(start);
                }
                Err(_) => continue,
            };
            for pattern in &self.patterns[usize::from(first)] {
                if !pattern.may_follow(&text[..start], encoding) {
                    continue;
                }
                let extent = pattern.read_rest(decoder);
                if extent.is_open && more_may_come {
                    return Next::Undecided(start);
                }
                if let Some(end) = extent.end
                    && longest
                        .as_ref()
                        .is_none_or(|longest| end > longest.range.end)
                {
                    longest = Some(Match {
                        range: start..end,
                        kind: pattern.kind,
                    });
                }
            }
        }
        longest.map_or(Next::Nothing, Next::Match)
    }
}

impl Match {
    /// Returns where to look for the next match. In base64 that may share a digit with this one.
    pub fn resume_at(&self) -> usize {
        (self.range.end - 1).max(self.range.start + 1)
    }
}

impl Pattern {
    fn starts_a_word(&self) -> bool {
        self.bytes[0].is_ascii_alphanumeric()
    }

    fn may_follow(&self, before: &[u8], encoding: Encoding) -> bool {
        match self.kind {
            Kind::Format(_) if encoding.is_text() && self.starts_a_word() => {
                formats::is_word_boundary(before)
            }
            Kind::Format(_) => true,
            Kind::Value(_) | Kind::Line => encoding.is_text() || self.bytes.len() >= MIN_ENCODED,
        }
    }

    /// `decoder` has just read the first byte.
    fn read_rest(&self, mut decoder: Decoder<'_>) -> Extent {
        for expected in &self.bytes[1..] {
            match decoder.read() {
                Ok(byte) if byte == *expected => {}
                Ok(_) => return Extent::NONE,
                Err(stop) => return Extent::stopped(None, stop),
            }
        }
        match self.kind {
            // Decoding backwards is too slow for `may_follow`, so it waits for a whole prefix.
            Kind::Format(_)
                if self.starts_a_word()
                    && !formats::is_word_boundary(&decoder.decoded_before()) =>
            {
                Extent::NONE
            }
            Kind::Format(format) => format.read_body(decoder),
            Kind::Value(_) | Kind::Line => Extent {
                end: Some(decoder.offset),
                is_open: false,
            },
        }
    }
}

/// The value, and those spellings of it that cannot be decoded a byte at a time.
fn spellings(value: &str) -> Vec<String> {
    let quoted = |text: &str| {
        text.replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('\n', "\\n")
    };
    let mut spellings = vec![value.to_owned(), value.replace(' ', "+")];
    let mut lower_case = String::new();
    let mut upper_case = String::new();
    for unit in quoted(value).encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => {
                lower_case.push(byte.into());
                upper_case.push(byte.into());
            }
            _ => {
                lower_case += &format!("\\u{unit:04x}");
                upper_case += &format!("\\u{unit:04X}");
            }
        }
    }
    spellings.extend([
        quoted(value),
        quoted(&quoted(value)),
        quoted(&lower_case),
        lower_case,
        upper_case,
    ]);
    spellings.sort();
    spellings.dedup();
    spellings
}
