//! Divides a Dockerfile into instructions, as BuildKit does.

use std::sync::LazyLock;

use regex::Regex;

/// A line such as `# escape=\`, which counts only at the top of the file.
static DIRECTIVE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)^\s*#\s*(syntax|escape|check)\s*=\s*(.+?)\s*$").expect("the pattern is valid")
});

static HEREDOC: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?:^|\s)\d*<<-?\s*["'\\]?([^\s"'<>;|&]+)"#).expect("the pattern is valid")
});

pub(super) struct Instruction {
    pub line: usize,
    /// In capitals.
    pub keyword: String,
    pub arguments: String,
}

impl Instruction {
    pub fn new(line: usize, text: &str) -> Self {
        let text = text.trim();
        let (keyword, arguments) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        Self {
            line,
            keyword: keyword.to_uppercase(),
            arguments: arguments.trim().into(),
        }
    }

    /// The flags at the start, such as `--from=build`, and all that follows them.
    pub fn split_flags(&self) -> (Vec<&str>, &str) {
        let mut flags = Vec::new();
        let mut rest = self.arguments.as_str();
        while rest.starts_with("--") {
            let (flag, after) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
            flags.push(flag);
            rest = after.trim_start();
        }
        (flags, rest)
    }
}

pub(super) fn directive<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut directives = text.lines().map_while(|line| DIRECTIVE.captures(line));
    let found = directives.find(|found| found[1].eq_ignore_ascii_case(name))?;
    Some(found.get(2)?.as_str())
}

pub(super) fn instructions(text: &str) -> Vec<Instruction> {
    let escape = directive(text, "escape").unwrap_or("\\");
    let mut lines = (1..).zip(text.lines());
    let mut instructions = Vec::new();
    while let Some((number, first_line)) = lines.find(|(_, line)| has_content(line)) {
        let mut joined = String::new();
        let mut line = first_line;
        while let Some(start) = before_continuation(line, escape) {
            joined += start;
            let next = lines.find(|(_, line)| has_content(line));
            line = next.map_or("", |(_, line)| line);
        }
        joined += line;

        let instruction = Instruction::new(number, &joined);
        for name in heredoc_names(&instruction) {
            // With no such line, the `<<` was something else, such as a shift in a sum.
            let mut after_body = lines.clone();
            if after_body.any(|(_, line)| line.trim_start_matches('\t') == name) {
                lines = after_body;
            }
        }
        if !instruction.keyword.is_empty() {
            instructions.push(instruction);
        }
    }
    instructions
}

fn has_content(line: &str) -> bool {
    let line = line.trim_start();
    !line.is_empty() && !line.starts_with('#')
}

/// Returns `None` unless the instruction goes on in the next line.
fn before_continuation<'a>(line: &'a str, escape: &str) -> Option<&'a str> {
    let start = line.trim_end().strip_suffix(escape)?;
    if start.ends_with(escape) {
        return None;
    }
    Some(start)
}

fn heredoc_names(instruction: &Instruction) -> Vec<String> {
    if !["RUN", "COPY", "ADD", "ONBUILD"].contains(&instruction.keyword.as_str()) {
        return Vec::new();
    }
    let heredocs = HEREDOC.captures_iter(&instruction.arguments);
    heredocs.map(|found| found[1].to_owned()).collect()
}
