//! A note that says it is a draft or is finished, in a place where no `status` is read.

use std::sync::LazyLock;

use regex::Regex;

use super::Fault;
use crate::text;

/// How far into the body such a line is looked for.
const BODY_LINES: usize = 10;

/// Each value of `status` that holds a task, with the words by which people say it.
const STATUSES: [(&str, &str); 3] = [
    ("draft", "draft|wip|on hold|paused|deferred|postponed|blocked|in progress|in review"),
    (
        "done",
        "done|complete|completed|finished|closed|resolved|fixed|shipped|merged|implemented|deployed|archived",
    ),
    (
        "cancelled",
        "cancelled|canceled|won t do|wont do|wontfix|won t fix|abandoned|obsolete|superseded|dropped|rejected",
    ),
];

/// `body` is the end of `text`, after the front matter.
pub fn find(text: &str, body: &str) -> Option<Fault> {
    let front_matter_lines = text[..text.len() - body.len()].lines().count();
    let mut is_under_status_heading = false;
    for (index, line) in text.lines().take(front_matter_lines + BODY_LINES).enumerate() {
        if line.trim_start().starts_with(['`', '~']) {
            break;
        }
        if line.trim().is_empty() {
            continue;
        }
        let status = if is_under_status_heading { status_in(&plain(line)) } else { stated_in(line) };
        if let Some(status) = status {
            let what = if status == "draft" { "a draft" } else { "a task that is over" };
            let message = format!(
                "this looks like {what}; write `status: {status}` between two `---` lines at the very top, or \
                 `status: To Do` to run it"
            );
            return Some(Fault::new(index + 1, message));
        }
        is_under_status_heading = line.starts_with('#') && is_status_key(&plain(line));
    }
    None
}

/// In `**Status**: Done`, `| Status | Done |`, `done: true` or `# [DONE] Title`.
fn stated_in(line: &str) -> Option<&'static str> {
    static TAG: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^#+ (?:[\[(]([\w' ]+)[\])].*|.*[\[(]([\w' ]+)[\])])$").expect("valid"));
    if line.starts_with('#')
        && let Some(found) = TAG.captures(line.trim_end())
    {
        return exact_status(&plain(found.get(1).or(found.get(2))?.as_str()));
    }
    let (key, value) = line.trim_start_matches(['|', ' ']).split_once([':', '|'])?;
    let key = plain(key);
    let value = plain(value);
    if is_status_key(&key) {
        return status_in(&value);
    }
    let is_date = value.len() >= 10
        && value[..value.floor_char_boundary(10)].split(' ').all(|part| part.parse::<u16>().is_ok());
    exact_status(&key).filter(|status| matches!(&*value, "true" | "yes") || is_date && *status != "draft")
}

fn is_status_key(key: &str) -> bool {
    key.len() <= 10 && (key == "resolution" || text::nearest(key, ["status", "state"]).is_some())
}

fn exact_status(words: &str) -> Option<&'static str> {
    STATUSES.iter().find(|(_, known)| known.split('|').any(|word| word == words)).map(|(status, _)| *status)
}

/// The value may go on, as in "Done (2026-03-01)" or "Completed by the night shift".
fn status_in(value: &str) -> Option<&'static str> {
    let word_ends = value.match_indices(' ').map(|(end, _)| end).chain([value.len()]);
    word_ends.take(3).find_map(|end| exact_status(&value[..end]))
}

/// In lower case, with single spaces for all marks and emoji.
fn plain(text: &str) -> String {
    let words: Vec<&str> =
        text.split(|mark: char| !mark.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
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
            ("# Split the parser (archived)\n", 1),
            ("# T\nCompleted: 2026-03-01\n", 2),
            ("done: true\n", 1),
            ("# T\n> State: on hold\n", 2),
        ] {
            assert_eq!(find(text, text).map(|fault| fault.line), Some(line), "{text}");
        }
    }

    #[test]
    fn a_task_that_only_uses_such_words_is_not() {
        for text in [
            "# Fix the login\n\nStatus: 500 Internal Server Error\n",
            "# Close finished sessions\n\nDone: when the tests pass\n",
            "# T\n\nStatus: not done\n",
            "# Show the status (closed or open)\n",
            "# T\n\n```\nstatus: done\n```\n",
        ] {
            assert_eq!(find(text, text), None, "{text}");
        }
    }
}
