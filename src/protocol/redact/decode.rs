//! Reads bytes out of text in each of the encodings in which a program might print a secret.

const BASE64: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
const BASE64_URL: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
const ESC: u8 = 0x1b;
/// The bytes with which an escape or a colour code starts.
const ESCAPE_STARTS: [u8; 3] = [b'%', b'\\', ESC];
/// JSON within JSON doubles the backslashes, so this allows for three levels.
const MAX_BACKSLASHES: usize = 7;
/// The most separators between two digits: a line break and the next line's indent.
const MAX_SEPARATORS: usize = 40;
const MAX_COLOUR_CODE: usize = 24;
/// How much earlier text it takes to tell whether a word starts here.
pub const LOOKBEHIND: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Plain,
    /// With backslash escapes. A percent sign stands for itself.
    Json,
    /// With backslash escapes, percent escapes and a terminal's colour codes.
    Escaped,
    /// In a longer text, a byte may start this many bits into a digit.
    Base64 {
        skipped_bits: u32,
    },
    Hex,
}

/// Why no further byte can be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// What follows is not in this encoding.
    NotThisEncoding,
    OutOfText,
}

#[derive(Clone, Copy)]
pub struct Decoder<'a> {
    text: &'a [u8],
    encoding: Encoding,
    start: usize,
    /// The offset just after the last byte that was read.
    pub offset: usize,
    /// The base64 bits that are left over from the last digit, and how many they are.
    spare: u32,
    spare_bits: u32,
    has_begun: bool,
}

impl Encoding {
    pub const ALL: [Self; 7] = [
        Self::Plain,
        Self::Json,
        Self::Escaped,
        Self::Base64 { skipped_bits: 0 },
        Self::Base64 { skipped_bits: 2 },
        Self::Base64 { skipped_bits: 4 },
        Self::Hex,
    ];

    /// Whether a person could read it as it stands.
    pub fn is_text(self) -> bool {
        matches!(self, Self::Plain | Self::Json | Self::Escaped)
    }

    /// Every pair of characters with which the encoding of these two bytes may start.
    pub fn openings(self, first: u8, second: u8) -> Vec<[u8; 2]> {
        let mut pairs = Vec::new();
        match self {
            Self::Plain => return vec![[first, second]],
            Self::Json | Self::Escaped => pairs.push([first, second]),
            Self::Base64 { skipped_bits } => {
                let known = usize::from(u16::from_be_bytes([first, second])) >> (4 + skipped_bits);
                for skipped in 0..1 << skipped_bits {
                    let bits = skipped << (12 - skipped_bits) | known;
                    for alphabet in [BASE64, BASE64_URL] {
                        pairs.push([alphabet[bits >> 6], alphabet[bits & 63]]);
                    }
                }
            }
            Self::Hex => {
                for digits in [format!("{first:02x}"), format!("{first:02X}")] {
                    pairs.push([digits.as_bytes()[0], digits.as_bytes()[1]]);
                }
            }
        }
        for [opening, _] in pairs.clone() {
            pairs.extend(ESCAPE_STARTS.map(|escape| [opening, escape]));
            if !self.is_text() {
                pairs.extend(b"\r\n ".map(|separator| [opening, separator]));
            }
            if self.is_text() || !opening.is_ascii_alphanumeric() {
                pairs.push([b'%', b"0123456789abcdef"[usize::from(opening >> 4)]]);
                pairs.push([b'%', b"0123456789ABCDEF"[usize::from(opening >> 4)]]);
                pairs.extend([opening, b'\\', b'u', b'x'].map(|next| [b'\\', next]));
            }
        }
        pairs
    }
}

impl<'a> Decoder<'a> {
    pub fn new(text: &'a [u8], offset: usize, encoding: Encoding) -> Self {
        Self {
            text,
            encoding,
            start: offset,
            offset,
            spare: 0,
            spare_bits: 0,
            has_begun: false,
        }
    }

    pub fn read(&mut self) -> Result<u8, Stop> {
        match self.encoding {
            Encoding::Plain => self.raw(),
            Encoding::Json | Encoding::Escaped => self.unescaped(),
            Encoding::Base64 { skipped_bits } => self.base64(skipped_bits),
            Encoding::Hex => {
                let high = hex_value(self.digit()?).ok_or(Stop::NotThisEncoding)?;
                let low = hex_value(self.digit()?).ok_or(Stop::NotThisEncoding)?;
                Ok(high << 4 | low)
            }
        }
    }

    /// The text that the same run of base64 or hex holds just before the first byte that this one
    /// reads.
    ///
    /// It is empty if the digits there are not of ASCII text, as they may then belong to something
    /// else.
    pub fn decoded_before(&self) -> Vec<u8> {
        let near = &self.text[self.start.saturating_sub(LOOKBEHIND)..self.start];
        let count_digits = |value: fn(u8) -> Option<u8>| {
            near.iter().rev().map_while(|digit| value(*digit)).count()
        };
        let mut decoded = Vec::new();
        let mut earlier = match self.encoding {
            Encoding::Plain | Encoding::Json | Encoding::Escaped => return decoded,
            Encoding::Hex => {
                let digits = count_digits(hex_value) / 2 * 2;
                Self::new(&self.text[..self.start], self.start - digits, Encoding::Hex)
            }
            Encoding::Base64 { skipped_bits } => {
                // Decoding must start with a group of four digits. This many of the present group
                // are before the start.
                let in_group = skipped_bits as usize / 2;
                let Some(in_earlier_groups) = count_digits(base64_value).checked_sub(in_group)
                else {
                    return decoded;
                };
                let digits = in_earlier_groups / 4 * 4 + in_group;
                // The first digit's skipped bits are the end of the byte before.
                let text = &self.text[..=self.start];
                Self::new(
                    text,
                    self.start - digits,
                    Encoding::Base64 { skipped_bits: 0 },
                )
            }
        };
        while let Ok(byte) = earlier.read() {
            decoded.push(byte);
        }
        if decoded.is_ascii() {
            decoded
        } else {
            Vec::new()
        }
    }

    fn raw(&mut self) -> Result<u8, Stop> {
        let byte = *self.text.get(self.offset).ok_or(Stop::OutOfText)?;
        self.offset += 1;
        Ok(byte)
    }

    /// What only looks like the start of an escape stands for itself.
    fn unescaped(&mut self) -> Result<u8, Stop> {
        let mut byte = self.raw()?;
        // `grep --color` writes two codes in a row.
        for _ in 0..4 {
            if byte == ESC && self.encoding != Encoding::Json {
                self.skip_colour_code()?;
                byte = self.raw()?;
            }
        }
        let mut ahead = *self;
        let escaped = match byte {
            b'%' if self.encoding != Encoding::Json => ahead.hex_number(2),
            b'\\' => ahead.after_backslash(),
            _ => return Ok(byte),
        };
        match escaped {
            Ok(_) => *self = ahead,
            Err(Stop::NotThisEncoding) => return Ok(byte),
            Err(Stop::OutOfText) => {}
        }
        escaped
    }

    fn skip_colour_code(&mut self) -> Result<(), Stop> {
        for _ in 0..MAX_COLOUR_CODE {
            match self.raw()? {
                b'm' | b'K' => return Ok(()),
                b'[' | b';' | b'0'..=b'9' => {}
                _ => break,
            }
        }
        Err(Stop::NotThisEncoding)
    }

    fn after_backslash(&mut self) -> Result<u8, Stop> {
        for _ in 0..MAX_BACKSLASHES {
            match self.raw()? {
                b'\\' => {}
                b'n' => return Ok(b'\n'),
                b'r' => return Ok(b'\r'),
                b't' => return Ok(b'\t'),
                b'u' => return self.hex_number(4),
                b'x' => return self.hex_number(2),
                byte if byte.is_ascii_punctuation() || byte == b' ' => return Ok(byte),
                _ => break,
            }
        }
        Err(Stop::NotThisEncoding)
    }

    fn hex_number(&mut self, digits: usize) -> Result<u8, Stop> {
        let mut number = 0;
        for _ in 0..digits {
            number = number << 4 | u16::from(hex_value(self.raw()?).ok_or(Stop::NotThisEncoding)?);
        }
        u8::try_from(number).map_err(|_| Stop::NotThisEncoding)
    }

    /// Reads the next character of base64 or hex, which may be wrapped over lines, spaced out, or
    /// itself escaped.
    fn digit(&mut self) -> Result<u8, Stop> {
        for _ in 0..MAX_SEPARATORS {
            let byte = self.unescaped()?;
            let is_separator =
                byte.is_ascii_whitespace() || (byte == b':' && self.encoding == Encoding::Hex);
            if !is_separator || !self.has_begun {
                self.has_begun = true;
                return Ok(byte);
            }
        }
        Err(Stop::NotThisEncoding)
    }

    fn base64(&mut self, skipped_bits: u32) -> Result<u8, Stop> {
        while self.spare_bits < 8 {
            let new_bits = if self.has_begun { 6 } else { 6 - skipped_bits };
            let value = base64_value(self.digit()?).ok_or(Stop::NotThisEncoding)?;
            self.spare = self.spare << 6 | u32::from(value);
            self.spare_bits += new_bits;
        }
        self.spare_bits -= 8;
        Ok((self.spare >> self.spare_bits) as u8)
    }
}

fn hex_value(digit: u8) -> Option<u8> {
    char::from(digit).to_digit(16).map(|value| value as u8)
}

/// It reads both the standard alphabet and the one for URLs.
fn base64_value(digit: u8) -> Option<u8> {
    match digit {
        b'A'..=b'Z' => Some(digit - b'A'),
        b'a'..=b'z' => Some(digit - b'a' + 26),
        b'0'..=b'9' => Some(digit - b'0' + 52),
        b'+' | b'-' => Some(62),
        b'/' | b'_' => Some(63),
        _ => None,
    }
}
