//! The keys and tokens that have a known prefix. Guessing by entropy would raise false alarms, and
//! teach people to override findings.

use super::decode::{Decoder, Stop};

/// This bounds what a stream holds back. No real token or key is longer.
const MAX_LENGTH: usize = 16 << 10;
/// A run of this many base64 digits is taken for a line of a private key.
const KEY_LINE: usize = 24;
/// What may stand between two lines of a key: a header, its last short line, a line number or a
/// file's name.
const MAX_KEY_GAP: usize = 160;

pub struct Format {
    pub name: &'static str,
    pub prefixes: &'static [&'static str],
    body: Body,
}

/// What follows the prefix.
enum Body {
    /// At least this many characters, each a letter, a digit or one of those in the string.
    Token(usize, &'static str),
    /// A token that has upper case, lower case and a digit, unlike a name such as
    /// `rt_private_eu_west_1a`.
    RandomToken(usize, &'static str),
    /// Exactly this many capitals and digits.
    Capitals(usize),
    PrivateKey,
}

/// The base64 of `{"alg":`, `{"typ":` and `{"kid":`, with one of which a JSON web token starts.
const WEB_TOKEN: &[&str] = &["eyJhbGciO", "eyJ0eXAiO", "eyJraWQiO"];

pub static FINDINGS: [Format; 17] = [
    Format::new("a private key", &["-----BEGIN "], Body::PrivateKey),
    // A Claude subscription's tokens start with `sk-ant-oat` and `sk-ant-ort`.
    Format::new(
        "an Anthropic or OpenAI key",
        &["sk-ant-", "sk-proj-", "sk-svcacct-"],
        Body::Token(20, "_-"),
    ),
    Format::new(
        "an Anthropic or OpenAI key",
        &["sk-admin-"],
        Body::RandomToken(20, "_-"),
    ),
    Format::new("an Anthropic or OpenAI key", &["sk-"], Body::Token(32, "")),
    Format::new(
        "a ChatGPT login",
        &["rt_", "rt.1."],
        Body::RandomToken(32, "_-."),
    ),
    // ChatGPT's access token is one, and so is its and Google's ID token.
    Format::new("a login's web token", WEB_TOKEN, Body::Token(300, "_-.")),
    Format::new("a Google login", &["ya29."], Body::Token(20, "_-.")),
    Format::new("a Google login", &["1//0"], Body::Token(30, "_-")),
    Format::new("a Google API key", &["AIza"], Body::Token(35, "_-")),
    Format::new("an AWS access key", &["AKIA", "ASIA"], Body::Capitals(16)),
    Format::new(
        "a GitHub token",
        &["ghp_", "gho_", "ghu_", "ghs_", "ghr_"],
        Body::Token(36, ""),
    ),
    Format::new("a GitHub token", &["github_pat_"], Body::Token(22, "_")),
    Format::new("a GitLab token", &["glpat-"], Body::Token(20, "_-")),
    Format::new(
        "a Slack token",
        &["xoxa-", "xoxb-", "xoxe-"],
        Body::Token(10, "_-"),
    ),
    Format::new(
        "a Slack token",
        &["xoxp-", "xoxr-", "xoxs-"],
        Body::Token(10, "_-"),
    ),
    Format::new(
        "a Stripe key",
        &["sk_live_", "rk_live_"],
        Body::Token(20, "_"),
    ),
    Format::new("an age key", &["AGE-SECRET-KEY-1"], Body::Token(58, "")),
];

/// It is redacted, but is no finding: in a file it is nearly always a test's sample.
pub static SHORT_WEB_TOKEN: Format = Format::new("a web token", WEB_TOKEN, Body::Token(30, "_-."));

/// How far a match reaches.
#[derive(Clone, Copy)]
pub struct Extent {
    /// Where it ends, if what has been read is a match.
    pub end: Option<usize>,
    /// More text could make it a match, or a longer one.
    pub is_open: bool,
}

impl Extent {
    pub const NONE: Self = Self {
        end: None,
        is_open: false,
    };

    pub fn stopped(end: Option<usize>, stop: Stop) -> Self {
        Self {
            end,
            is_open: stop == Stop::OutOfText,
        }
    }
}

impl Format {
    const fn new(name: &'static str, prefixes: &'static [&'static str], body: Body) -> Self {
        Self {
            name,
            prefixes,
            body,
        }
    }

    /// `decoder` has just read one of the prefixes.
    pub fn read_body(&self, decoder: Decoder<'_>) -> Extent {
        match self.body {
            Body::Token(shortest, others) => token(decoder, shortest, others),
            Body::RandomToken(shortest, others) => random_token(decoder, shortest, others),
            Body::Capitals(length) => capitals(decoder, length),
            Body::PrivateKey => private_key(decoder),
        }
    }
}

fn token(mut decoder: Decoder<'_>, shortest: usize, others: &str) -> Extent {
    let mut end = None;
    for length in 1..=MAX_LENGTH {
        match decoder.read() {
            Ok(byte) if byte.is_ascii_alphanumeric() || others.as_bytes().contains(&byte) => {}
            Ok(_) => break,
            Err(stop) => return Extent::stopped(end, stop),
        }
        if length >= shortest {
            end = Some(decoder.offset);
        }
    }
    Extent {
        end,
        is_open: false,
    }
}

fn random_token(mut decoder: Decoder<'_>, shortest: usize, others: &str) -> Extent {
    let extent = token(decoder, shortest, others);
    let Some(end) = extent.end else { return extent };
    let mut body = Vec::new();
    while decoder.offset < end
        && let Ok(byte) = decoder.read()
    {
        body.push(byte);
    }
    let is_random = body.iter().any(u8::is_ascii_uppercase)
        && body.iter().any(u8::is_ascii_lowercase)
        && body.iter().any(u8::is_ascii_digit);
    if is_random {
        extent
    } else {
        Extent {
            end: None,
            ..extent
        }
    }
}

fn capitals(mut decoder: Decoder<'_>, length: usize) -> Extent {
    for _ in 0..length {
        match decoder.read() {
            Ok(byte) if byte.is_ascii_uppercase() || byte.is_ascii_digit() => {}
            Ok(_) => return Extent::NONE,
            Err(stop) => return Extent::stopped(None, stop),
        }
    }
    let end = Some(decoder.offset);
    match decoder.read() {
        Ok(byte) if byte.is_ascii_alphanumeric() => Extent::NONE,
        Ok(_) => Extent {
            end,
            is_open: false,
        },
        Err(stop) => Extent::stopped(end, stop),
    }
}

/// Reaches to the key's last line, or for a key that is cut short, as far as there are lines of
/// base64.
fn private_key(mut decoder: Decoder<'_>) -> Extent {
    let mut label = String::new();
    while !label.ends_with("-----") {
        match decoder.read() {
            Ok(byte @ (b'A'..=b'Z' | b'0'..=b'9' | b' ' | b'-')) if label.len() < 60 => {
                label.push(byte.into())
            }
            Ok(_) => return Extent::NONE,
            Err(stop) => return Extent::stopped(None, stop),
        }
    }
    if !label.contains("PRIVATE KEY") {
        return Extent::NONE;
    }

    let last_line = format!("-----END {label}");
    let mut end = Some(decoder.offset);
    let mut gap = Vec::new();
    let mut digits = 0;
    for _ in 0..MAX_LENGTH {
        let byte = match decoder.read() {
            Ok(byte) => byte,
            Err(stop) => return Extent::stopped(end, stop),
        };
        let is_digit = byte.is_ascii_alphanumeric() || b"+/=".contains(&byte);
        digits = if is_digit { digits + 1 } else { 0 };
        gap.push(byte);
        if gap.ends_with(last_line.as_bytes()) {
            return Extent {
                end: Some(decoder.offset),
                is_open: false,
            };
        } else if digits >= KEY_LINE {
            end = Some(decoder.offset);
            gap.clear();
        } else if gap.len() > MAX_KEY_GAP {
            break;
        }
    }
    Extent {
        end,
        is_open: false,
    }
}

/// Whether a word may start after this text, so that "disk-admin-alert" holds no `sk-admin-` key.
pub fn is_word_boundary(before: &[u8]) -> bool {
    match before {
        [.., b'\\', b'n' | b'r' | b't'] | [.., b'%', _, _] | [.., b'\\', b'u', _, _, _, _] => true,
        [code @ .., b'm' | b'K'] => {
            let mut backwards = code.iter().rev().take(12);
            backwards.find(|byte| !byte.is_ascii_digit() && **byte != b';') == Some(&b'[')
        }
        [.., last] => !last.is_ascii_alphanumeric(),
        [] => true,
    }
}
