//! Makes text from agents and users safe to show: it cannot move the cursor, reorder or hide
//! anything. Also holds small helpers for wording, hashing and spelling.

use std::fmt::Write;

/// Keeps line breaks and tabs. Every other control, bidi or invisible character is spelt out.
pub fn block(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character != '\n' && character != '\t' && deceives(character) {
            let _ = write!(safe, "{}", character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// As [`block`], and stricter, since a shell takes an odd space or a joiner before a `#` for part
/// of a word.
///
/// Joiners and selectors are left only where emoji and some scripts need them: after a visible
/// character beyond ASCII.
pub fn code(text: &str) -> String {
    // Nearly every line of a large diff is like this.
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len());
    let mut may_join = false;
    for character in block(text).chars() {
        let must_escape = is_unusual_blank(character) || (is_joiner(character) && !may_join);
        if must_escape {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
        may_join = !must_escape && !character.is_ascii();
    }
    safe
}

/// Whether the character looks like a space or like nothing, but is not ASCII.
fn is_unusual_blank(character: char) -> bool {
    let is_filler = matches!(
        character,
        '\u{ad}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' | '\u{206a}'..='\u{206f}'
            | '\u{2800}' | '\u{3164}' | '\u{ffa0}' | '\u{fff0}'..='\u{fffc}'
            | '\u{1bca0}'..='\u{1bca3}' | '\u{1d173}'..='\u{1d17a}'
    );
    is_filler || (character.is_whitespace() && !character.is_ascii())
}

/// Whether the character is a zero-width joiner or a variation selector.
fn is_joiner(character: char) -> bool {
    matches!(
        character,
        '\u{34f}' | '\u{180b}'..='\u{180f}' | '\u{200c}' | '\u{200d}' | '\u{fe00}'..='\u{fe0f}'
            | '\u{e0080}'..='\u{e0fff}'
    )
}

/// As [`block`], on one line, so that it cannot pose as another row, log line or commit trailer.
pub fn line(text: &str) -> String {
    let parts: Vec<&str> = text
        .split(['\n', '\r', '\t'])
        .filter(|part| !part.is_empty())
        .collect();
    block(&parts.join(" "))
}

/// As [`line`], cut to at most `limit` characters.
pub fn short(text: &str, limit: usize) -> String {
    let safe = line(text.trim());
    if safe.chars().count() <= limit {
        return safe;
    }
    let start: String = safe.chars().take(limit.saturating_sub(1)).collect();
    format!("{start}…")
}

/// As [`block`], for what a program printed: its colours are dropped.
pub fn output(text: &str) -> String {
    let plain = anstream::adapter::strip_str(text).to_string();
    block(&plain.replace("\r\n", "\n"))
}

/// As a Markdown quotation, so that no line of it can pose as a heading of the text around it.
pub fn quoted(text: &str) -> String {
    let mut quotation = String::new();
    for line in text.trim_end().lines() {
        quotation.push_str(format!("> {}", block(line)).trim_end());
        quotation.push('\n');
    }
    quotation
}

/// As a Markdown code block that nothing in it can end, so that it mentions nobody and links
/// nowhere.
pub fn fenced(language: &str, text: &str) -> String {
    let fence = fence_for(text);
    format!("{fence}{language}\n{}\n{fence}\n", block(text.trim_end()))
}

/// Returns a run of backticks that is longer than any in `text`, and at least three.
pub fn fence_for(text: &str) -> String {
    let longest = text
        .split(|character| character != '`')
        .map(str::len)
        .max()
        .unwrap_or(0);
    "`".repeat(longest.max(2) + 1)
}

/// Keeps the first `limit` characters, with their line breaks. It escapes nothing.
pub fn clipped(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// "1 task", "2 tasks".
pub fn count(number: usize, noun: &str) -> String {
    let ending = if number == 1 { "" } else { "s" };
    format!("{number} {noun}{ending}")
}

/// "9999", "12.3k", "1.23M".
pub fn amount(count: u64) -> String {
    match count {
        ..10_000 => count.to_string(),
        10_000..1_000_000 => format!("{:.1}k", count as f64 / 1e3),
        _ => format!("{:.2}M", count as f64 / 1e6),
    }
}

/// "a, b, c and 4 more".
pub fn some_of<'a>(items: impl IntoIterator<Item = &'a str>) -> String {
    let mut items = items.into_iter();
    let first = items.by_ref().take(3).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// The time between two moments, in the largest unit that fits twice: "40s", "12m", "3h", "2d".
pub fn roughly(from: jiff::Timestamp, until: jiff::Timestamp) -> String {
    let seconds = from.duration_until(until).as_secs().max(0);
    for (unit_seconds, unit) in [(86_400, 'd'), (3600, 'h'), (60, 'm')] {
        if seconds >= 2 * unit_seconds {
            return format!("{}{unit}", seconds / unit_seconds);
        }
    }
    format!("{seconds}s")
}

pub fn random_hex(bytes: usize) -> std::io::Result<String> {
    let mut random = vec![0; bytes];
    getrandom::fill(&mut random)?;
    Ok(hex::encode(random))
}

/// The SHA-256 of some values, in hex. Each is prefixed with its length, so that two different
/// lists are never hashed as the same bytes.
pub fn digest<T: AsRef<[u8]>>(values: impl IntoIterator<Item = T>) -> String {
    use sha2::Digest;
    let mut hasher = sha2::Sha256::new();
    for value in values {
        hasher.update((value.as_ref().len() as u64).to_be_bytes());
        hasher.update(value);
    }
    hex::encode(hasher.finalize())
}

/// Returns the known word of which `word` is probably a misspelling.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let max_edits = (word.chars().count() / 3).clamp(1, 3);
    let word = word.to_lowercase();
    let mut close = Vec::new();
    for candidate in known {
        // Each letter that only one of them has costs an edit. That rules out most cheaply.
        if letters_missing(&word, candidate) > max_edits
            || letters_missing(candidate, &word) > max_edits
        {
            continue;
        }
        let edits = strsim::damerau_levenshtein(&word, candidate);
        if edits <= max_edits {
            close.push((edits, candidate));
        }
    }
    let (_, closest) = close.into_iter().min()?;
    Some(closest)
}

/// As [`nearest`], but so close that nothing else can be meant: one edit, apart from capitals.
pub fn slip_for<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let is_close = |known: &&str| strsim::damerau_levenshtein(&word, &known.to_lowercase()) <= 1;
    known.into_iter().find(is_close)
}

/// Counts the letters of `word` that `other` does not have.
fn letters_missing(word: &str, other: &str) -> usize {
    word.chars()
        .filter(|letter| !other.contains(*letter))
        .count()
}

/// Whether the character is a control, a bidi mark or invisible.
pub fn deceives(character: char) -> bool {
    let is_invisible = matches!(
        character,
        '\u{061c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}'
    );
    character.is_control() || is_invisible
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_cannot_pose_as_a_comment() {
        assert_eq!(
            code("ok \u{200d}# a\u{a0}# ⚠\u{fe0f}"),
            "ok \\u{200d}# a\\u{a0}# ⚠\u{fe0f}"
        );
    }

    #[test]
    fn escapes_and_bidi_marks_are_spelt_out() {
        assert_eq!(
            block("a\x1b[2J\u{202e}b\r\n\té"),
            "a\\u{1b}[2J\\u{202e}b\\r\n\té"
        );
    }

    #[test]
    fn a_line_cannot_add_a_trailer() {
        assert_eq!(line("Fix\n\nRuns: plans/x.md"), "Fix Runs: plans/x.md");
    }

    #[test]
    fn text_is_cut_between_characters() {
        assert_eq!(short("ééééé", 3), "éé…");
        assert_eq!(short("ééé", 3), "ééé");
    }
}
