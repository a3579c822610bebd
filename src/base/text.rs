//! Makes text from agents and users safe to show: it cannot move the cursor, reorder or hide anything.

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

/// As [`block`], and stricter, since a shell takes an odd space or a joiner before a `#` for part of a word.
///
/// Joiners and selectors are left only where emoji and some scripts need them: after a visible character beyond ASCII.
pub fn code(text: &str) -> String {
    let (mut safe, mut may_join) = (String::with_capacity(text.len()), false);
    for character in block(text).chars() {
        let is_blank = character.is_whitespace() && !character.is_ascii()
            || matches!(character,
                '\u{ad}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' | '\u{206a}'..='\u{206f}' | '\u{2800}' | '\u{3164}'
                | '\u{ffa0}' | '\u{fff0}'..='\u{fffc}' | '\u{1bca0}'..='\u{1bca3}' | '\u{1d173}'..='\u{1d17a}');
        let joins = matches!(character,
            '\u{34f}' | '\u{180b}'..='\u{180f}' | '\u{200c}' | '\u{200d}' | '\u{fe00}'..='\u{fe0f}' | '\u{e0080}'..='\u{e0fff}');
        let is_spelt = is_blank || joins && !may_join;
        if is_spelt {
            safe.extend(character.escape_default())
        } else {
            safe.push(character)
        }
        may_join = !is_spelt && !character.is_ascii();
    }
    safe
}

/// As [`block`], on one line, so that it cannot pose as another row, log line or commit trailer.
pub fn line(text: &str) -> String {
    block(
        &text
            .split(['\n', '\r', '\t'])
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join(" "),
    )
}

/// As [`line`], cut to at most `limit` characters.
pub fn short(text: &str, limit: usize) -> String {
    let mut safe = line(text.trim());
    if safe.chars().nth(limit).is_some() {
        safe = safe
            .chars()
            .take(limit.saturating_sub(1))
            .chain(['…'])
            .collect();
    }
    safe
}

/// As [`block`], for what a program printed: its colours are dropped.
pub fn output(text: &str) -> String {
    block(
        &anstream::adapter::strip_str(text)
            .to_string()
            .replace("\r\n", "\n"),
    )
}

/// As a Markdown quotation, so that no line of it can pose as a heading of the text around it.
pub fn quoted(text: &str) -> String {
    text.trim_end()
        .lines()
        .map(|line| format!("> {}", block(line)).trim_end().to_owned() + "\n")
        .collect()
}

/// As a Markdown code block that nothing in it can end, so that it mentions nobody and links nowhere.
pub fn fenced(language: &str, text: &str) -> String {
    let fence = fence_for(text);
    format!("{fence}{language}\n{}\n{fence}\n", block(text.trim_end()))
}

pub fn fence_for(text: &str) -> String {
    let longest = text
        .split(|character| character != '`')
        .map(str::len)
        .max()
        .unwrap_or(0);
    "`".repeat(longest.max(2) + 1)
}

/// The start of it, lines and all.
pub fn clipped(text: &str, limit: usize) -> String {
    text.char_indices()
        .nth(limit)
        .map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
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

/// In its largest unit: "40s", "12m", "3h", "2d".
pub fn roughly(from: jiff::Timestamp, until: jiff::Timestamp) -> String {
    let seconds = from.duration_until(until).as_secs().max(0);
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (size, unit) = units
        .into_iter()
        .find(|(size, _)| seconds >= 2 * size)
        .unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}

pub fn random_hex(bytes: usize) -> std::io::Result<String> {
    let mut random = vec![0; bytes];
    getrandom::fill(&mut random)?;
    Ok(hex::encode(random))
}

/// The SHA-256 of some values, in hex. No two different lists of values are hashed as the same bytes.
pub fn digest<T: AsRef<[u8]>>(values: impl IntoIterator<Item = T>) -> String {
    use sha2::Digest;
    let mut hasher = sha2::Sha256::new();
    for value in values {
        hasher.update((value.as_ref().len() as u64).to_be_bytes());
        hasher.update(value);
    }
    hex::encode(hasher.finalize())
}

/// The known word that `word` is probably a slip for.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let allowed = (word.chars().count() / 3).clamp(1, 3);
    let word = word.to_lowercase();
    // Each letter that only one of them has costs an edit, which rules most out at a glance.
    let lacks_few = |one: &str, other: &str| {
        one.chars()
            .filter(|letter| !other.contains(*letter))
            .nth(allowed)
            .is_none()
    };
    let close = known
        .into_iter()
        .filter(|known| lacks_few(&word, known) && lacks_few(known, &word));
    let distances = close.map(|known| (strsim::damerau_levenshtein(&word, known), known));
    distances
        .filter(|(distance, _)| *distance <= allowed)
        .min()
        .map(|(_, known)| known)
}

pub fn deceives(character: char) -> bool {
    character.is_control()
        || matches!(character,
            '\u{061c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}'
            | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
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
        assert_eq!(
            (short("ééééé", 3).as_str(), short("ééé", 3).as_str()),
            ("éé…", "ééé")
        );
    }
}
