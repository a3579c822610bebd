//! The phrases in a commit message or a pull request that make a forge close or reopen an issue.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// The default keywords of GitHub, Gitea, Forgejo and GitLab.
const KEYWORD: &str = r"clos(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|resolv(?:e[sd]?|ing)|implement(?:s|ed|ing)?|reopen(?:s|ed)?";
/// A forge may drop Markdown before it looks for a phrase.
const SEPARATOR: &str = r#"[*_~`]*[\s:][\s:*_~`(\[<>"']*"#;
/// `#12`, `!12`, `owner/repo#12`, `GH-12`, `[issue:12]`, an address, or a link that may hold one.
/// These are ASCII, and Unicode's `\w` would cost the daemon a megabyte.
const REFERENCE: &str = r"[a-z0-9_./-]*[#!][0-9]|g[hl]-[0-9]|issue:[a-z0-9_./-]*[0-9]|(?:\[[^\]\n]{0,100}\]\()?(?:https?://[a-z0-9_.-]+(?::[0-9]+)?)?[a-z0-9_./~-]*/(?:issues|pulls?|merge_requests|work_items)/(?:[a-z0-9_]+/)?[0-9]";
/// The key of a ticket in another tracker. Alone it is left as it is, since "GPT-4" has the same
/// form. But GitLab reads on past such keys, as in "Fixes OPS-1 and #2".
const TICKET: &str = r"(?-i:[A-Z][A-Z0-9_]*-[0-9]+)";

/// Turns "Fixes #12" into "Fixes ref. #12", which still links to the issue and does nothing to it.
pub fn disarm(text: &str) -> String {
    static PHRASE: LazyLock<Regex> = LazyLock::new(|| {
        let tickets = format!(r"(?:{TICKET}(?:[\s,]|and|issues?)*)*");
        let target = format!(r"(?:issues?\s+)?{tickets}(?:{REFERENCE})");
        Regex::new(&format!(
            r"(?i)(?<keyword>(?-u:\b)_*(?:{KEYWORD}))(?<separator>{SEPARATOR})(?<target>{target})"
        ))
        .expect("valid")
    });
    // The text of a link can hold a second phrase, which the first pass steps over.
    let mut text = text.to_owned();
    loop {
        let disarmed = PHRASE.replace_all(&text, disarm_phrase).into_owned();
        if disarmed == text {
            return text;
        }
        text = disarmed;
    }
}

fn disarm_phrase(phrase: &Captures<'_>) -> String {
    // The new word goes before any bracket or mark that opens the reference.
    let separator = &phrase["separator"];
    let spacing = separator.trim_end_matches(|character: char| !character.is_whitespace());
    let opening = &separator[spacing.len()..];
    let spacing = if spacing.is_empty() { " " } else { spacing };
    let keyword = &phrase["keyword"];
    let target = &phrase["target"];
    format!("{keyword}{spacing}ref. {opening}{target}")
}

/// Leaves the rest of a message as it is, since an approval's trailers are read back exactly.
pub fn disarm_subject(message: &str) -> String {
    match message.split_once('\n') {
        Some((subject, rest)) => format!("{}\n{rest}", disarm(subject)),
        None => disarm(message),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_keyword_is_left_next_to_a_reference() {
        for (text, expected) in [
            ("Fixes #12", "Fixes ref. #12"),
            ("(closes: #1, #2)", "(closes: ref. #1, #2)"),
            (
                "RESOLVED\n#3 and reopens !4",
                "RESOLVED\nref. #3 and reopens ref. !4",
            ),
            ("fix:#5", "fix ref. :#5"),
            (
                "Closing issues group/sub/app#6",
                "Closing ref. issues group/sub/app#6",
            ),
            (
                "Implements GH-7, fixed gl-8",
                "Implements ref. GH-7, fixed ref. gl-8",
            ),
            (
                "Close https://example.com/o/r/-/issues/9",
                "Close ref. https://example.com/o/r/-/issues/9",
            ),
            ("**Fixes** [#10](x)", "**Fixes** ref. [#10](x)"),
            (
                "Fix [a fix #1](/o/r/pull/2)",
                "Fix ref. [a fix ref. #1](/o/r/pull/2)",
            ),
            ("Resolves [issue:11]", "Resolves ref. [issue:11]"),
            ("Fix UTF-8 and #13", "Fix ref. UTF-8 and #13"),
        ] {
            assert_eq!(disarm(text), expected);
            assert_eq!(disarm(expected), expected);
        }
    }

    #[test]
    fn other_words_are_left_alone() {
        for text in [
            "Fix the crash in #12",
            "Add prefix #1",
            "Fix UTF-8 decoding",
            "Implement ADR-0007 and fix GPT-4 prompt",
            "Fixes OPS-12",
            "Close it!",
            "Fix [it](x), see [this](/issues/4)",
        ] {
            assert_eq!(disarm(text), text);
        }
    }
}
