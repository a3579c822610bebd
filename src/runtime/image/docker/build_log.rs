//! What a build prints, without the builder's bookkeeping.

use std::collections::VecDeque;
use std::sync::LazyLock;

use regex::Regex;

use crate::base::problem::{ErrorKind, Problem};
use crate::base::text;
use crate::model::records::LastLines;
use crate::runtime::Progress;

const MAX_LAST_LINES: usize = 12;
const MAX_LINE_CHARACTERS: usize = 300;

/// BuildKit puts a step's number and the seconds since it began before each line, and repeats the
/// failed step's lines with the seconds alone.
static STEP_AND_TIME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^(#\d+ )?(\d+\.\d{1,3}( |$))?").expect("the pattern is valid"));

/// What came before such a line is not the cause of a failure. The classic builder and Podman's run
/// one step at a time, and BuildKit ends by repeating the step that failed.
static STEP: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(Step \d+/\d+ :|(\[\d+/\d+\] )?STEP \d+/\d+:|> \[.+\] .*:$)")
        .expect("the pattern is valid")
});

static BOOKKEEPING: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x) ^(
        # The classic builder, and the notice that it is deprecated
        ---> | Removing\ intermediate | Sending\ build\ context
        | DEPRECATED: | BuildKit\ is\ currently | environment-variable\.$
        | Install\ the\ buildx | https://docs\.docker\.com/go/buildx/
        # BuildKit's statuses, its rules, and its excerpt of the Dockerfile
        | DONE\ \d | CACHED$ | sha256: | transferring\  | \[internal\] | \.\.\.$
        | -+$ | \d+\ \|
    )";
    Regex::new(pattern).expect("the pattern is valid")
});

/// Passes on each line, and keeps the last few for the error if the build fails.
pub(super) struct BuildLog<'a> {
    progress: Progress<'a>,
    step: Option<String>,
    last_lines: VecDeque<String>,
}

impl<'a> BuildLog<'a> {
    pub fn new(progress: Progress<'a>) -> Self {
        Self {
            progress,
            step: None,
            last_lines: VecDeque::new(),
        }
    }

    pub fn add(&mut self, output: &str) {
        let output = anstream::adapter::strip_str(output).to_string();
        for line in output.split(['\n', '\r']) {
            let line = STEP_AND_TIME.replace(line, "");
            let line = line.trim();
            if line.is_empty() || BOOKKEEPING.is_match(line) {
                continue;
            }
            (self.progress)(line);
            let shortened = text::short(line, MAX_LINE_CHARACTERS);
            if STEP.is_match(line) {
                self.step = Some(shortened);
                self.last_lines.clear();
                continue;
            }
            if self.last_lines.len() == MAX_LAST_LINES {
                self.last_lines.pop_front();
            }
            self.last_lines.push_back(shortened);
        }
    }

    /// The last step, and the last of what it printed.
    pub fn last_lines(&self) -> impl Iterator<Item = &str> {
        self.step.iter().chain(&self.last_lines).map(String::as_str)
    }

    pub fn into_error(self, fact: String, hint: &str) -> anyhow::Error {
        let last_lines = LastLines(self.last_lines().map(String::from).collect());
        let problem = Problem::new(ErrorKind::Invalid, fact).with_hint(hint);
        anyhow::Error::new(last_lines).context(problem)
    }
}

#[cfg(test)]
mod tests {
    use indoc::indoc;

    use super::*;

    #[test]
    fn of_buildkits_output_only_the_failed_step_is_kept() {
        let mut log = BuildLog::new(&|_| {});
        log.add(indoc! {"
            #4 [1/2] FROM docker.io/library/base
            #5 [2/2] RUN make
            #5 0.392 the cause
            #5 ERROR: executor failed running [/bin/sh -c make]: exit code: 3
            ------
             > [2/2] RUN make:
            0.392 the cause
            ------
            ERROR: failed to solve: exit code: 3
        "});
        let expected = [
            "> [2/2] RUN make:",
            "the cause",
            "ERROR: failed to solve: exit code: 3",
        ];
        assert_eq!(Vec::from_iter(log.last_lines()), expected);
    }
}
