//! A note that says it is a draft or is finished, in a place where no `status` is read.

use std::sync::LazyLock;

use regex::Regex;

use crate::base::text;

/// How far into the body such a line is looked for.
const BODY_LINES: usize = 10;

/// These also start reports of faults, as in "Status: blocked by CORS", so they count only by
/// themselves.
const ON_HOLD: &[&str] = &[
    "wip",
    "on hold",
    "paused",
    "deferred",
    "postponed",
    "blocked",
    "in progress",
    "in review",
];
const FINISHED: &[&str] = &["done", "complete", "completed", "finished"];
const OTHERWISE_OVER: &[&str] = &[
    "closed",
    "resolved",
    "fixed",
    "shipped",
    "merged",
    "implemented",
    "deployed",
    "archived",
    "cancelled",
    "canceled",
    "won t do",
    "wont do",
    "wontfix",
    "won t fix",
    "abandoned",
    "obsolete",
    "superseded",
];

#[derive(Debug, PartialEq, Eq)]
pub enum StrayStatus {
    /// The number of the line that says so.
    Draft(usize),
    /// The line that says it is on hold or over.
    NotToDo(String),
}

/// `body` is the end of `text`, after the front matter.
pub fn find(text: &str, body: &str) -> Option<StrayStatus> {
    let front_matter_lines = text[..text.len() - body.len()].lines().count();
    let lines = text.lines().take(front_matter_lines + BODY_LINES);
    let mut is_under_status_heading = false;
    for (index, line) in lines.enumerate() {
        let opens_code = line.trim_start().starts_with(['`', '~']);
        if opens_code {
            break;
        }
        if line.trim().is_empty() {
            continue;
        }
        let entry = if is_under_status_heading {
            Some(("status", line))
        } else {
            entry_in(line)
        };
        if let Some((key, value)) = entry {
            let key = normalize(key);
            let value = normalize(value);
            if says_draft(&key, &value) {
                return Some(StrayStatus::Draft(index + 1));
            }
            if says_not_to_do(&key, &value) {
                return Some(StrayStatus::NotToDo(text::short(line.trim(), 60)));
            }
        }
        is_under_status_heading = line.starts_with('#') && normalize(line) == "status";
    }
    None
}

/// The key and the value in `**Status**: Done`, `| Status | Done |` or `# [DONE] Title`.
fn entry_in(line: &str) -> Option<(&str, &str)> {
    static TAG: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r"(?i)^#+ (?:\[([a-z' ]+)\].*|.*\[([a-z' ]+)\]|.*\((done|completed|finished)\))$",
        )
        .expect("valid")
    });
    // Most headings end here, which spares compiling the expression.
    let may_have_tag = line.starts_with('#') && line.contains(['[', '(']);
    if may_have_tag && let Some(found) = TAG.captures(line.trim_end()) {
        return Some(("status", found.iter().skip(1).flatten().next()?.as_str()));
    }
    line.trim_start_matches(['|', ' ']).split_once([':', '|'])
}

fn says_draft(key: &str, value: &str) -> bool {
    let is_draft_status = value == "draft" && text::nearest(key, ["status", "state"]).is_some();
    is_draft_status || (key == "draft" && is_yes(value))
}

fn says_not_to_do(key: &str, value: &str) -> bool {
    let mut words_for_over = FINISHED.iter().chain(OTHERWISE_OVER);
    if matches!(key, "status" | "state" | "resolution") {
        // The value may go on, as in "Done (2026-03-01)".
        return ON_HOLD.contains(&value)
            || words_for_over.any(|word| starts_with_word(value, word));
    }
    if is_yes(value) {
        return words_for_over.any(|word| *word == key);
    }
    is_date(value) && FINISHED.contains(&key)
}

fn starts_with_word(text: &str, word: &str) -> bool {
    text.strip_prefix(word)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
}

fn is_date(value: &str) -> bool {
    let mut first_two = value.split(' ').take(2);
    value.len() >= 10 && first_two.all(|part| part.parse::<u16>().is_ok())
}

fn is_yes(value: &str) -> bool {
    matches!(value, "true" | "yes")
}

/// In lower case, with single spaces for all marks and emoji.
fn normalize(text: &str) -> String {
    let words: Vec<&str> = text
        .split(|mark: char| !mark.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    words.join(" ").to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_that_says_it_is_over_is_found_however_it_says_so() {
        for (text, line) in [
            ("# Split the parser\n\n**Status**: Completed\n", 3),
            ("# T\n- **Status:** ✅ Done (2026-03-01)\n", 2),
            ("# T\n\n| Status | Won't do |\n", 3),
            ("# T\n\n## Status\n\nShipped in 2.1\n", 5),
            ("# [DONE] Split the parser\n", 1),
            ("# Split the parser (done)\n", 1),
            ("# T\nCompleted: 2026-03-01\n", 2),
            ("done: true\n", 1),
            ("# T\n> State: on hold\n", 2),
        ] {
            let line = text.lines().nth(line - 1).unwrap();
            assert_eq!(
                find(text, text),
                Some(StrayStatus::NotToDo(line.into())),
                "{text}"
            );
        }
    }

    #[test]
    fn a_task_that_only_uses_such_words_is_not() {
        for text in [
            "# Fix the login\n\nStatus: 500 Internal Server Error\n",
            "# Close finished sessions\n\nDone: when the tests pass\n",
            "# T\n\nStatus: not done\n",
            "# Hide old projects (archived)\n",
            "# T\n\nStage: deployed\nStatus: blocked by CORS policy\n",
            "# Show the status (closed or open)\n",
            "# T\n\n```\nstatus: done\n```\n",
        ] {
            assert_eq!(find(text, text), None, "{text}");
        }
    }
}
