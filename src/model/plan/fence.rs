//! What a code block's fence and first line say about it.

use pulldown_cmark::{Event, TagEnd};

use crate::protocol::message::{Block, Language};

/// After a language, as in "```sh step", it says that the block is a step whatever the words
/// around it suggest.
pub const STEP_MARK: &str = "step";

pub const HOW_TO_FENCE: &str =
    "fence it as `sh`, `bash` or `python` to run it, or as `text` if it is an illustration";

/// Fences that nobody would expect to run.
const ILLUSTRATIONS: &[&str] = &[
    "example",
    "text",
    "txt",
    "plain",
    "plaintext",
    "output",
    "log",
    "yaml",
    "yml",
    "json",
    "jsonc",
    "toml",
    "ini",
    "conf",
    "xml",
    "html",
    "csv",
    "diff",
    "markdown",
    "md",
    "mermaid",
];

/// Fences that hold a script, although not under a name that runs.
const SCRIPTS: &[&str] = &["shell", "zsh", "console", "py", "python3"];

/// The words after a fence's opening marks, in lower case.
pub struct Fence {
    pub info: String,
}

impl Fence {
    pub fn new(info: &str) -> Self {
        Self {
            info: info.to_lowercase(),
        }
    }

    /// The first word.
    pub fn name(&self) -> &str {
        self.info.split_whitespace().next().unwrap_or_default()
    }

    /// The words after the first.
    pub fn marks(&self) -> Vec<&str> {
        self.info.split_whitespace().skip(1).collect()
    }

    /// `None` for a block that does not run.
    pub fn language(&self) -> Option<Language> {
        match self.name() {
            "sh" => Some(Language::Sh),
            "bash" => Some(Language::Bash),
            "python" => Some(Language::Python),
            _ => None,
        }
    }

    pub fn is_illustration(&self) -> bool {
        ILLUSTRATIONS.contains(&self.name()) && !self.marks().contains(&STEP_MARK)
    }

    pub fn is_unrun_script(&self) -> bool {
        SCRIPTS.contains(&self.name())
    }
}

/// Refuses a block whose first line shows that it would not run as its fence says.
pub fn check_first_line(block: &Block) -> Result<(), String> {
    let first_line = block
        .code
        .lines()
        .find(|line| !line.trim().is_empty())
        .unwrap_or_default();
    if first_line.starts_with("$ ") || first_line.starts_with(">>> ") {
        return Err(
            "this block is a transcript; remove its prompts and output to run it, \
                    or fence it as `text`"
                .into(),
        );
    }
    let Some(shebang) = first_line.strip_prefix("#!") else {
        return Ok(());
    };
    let program = shebang
        .split_whitespace()
        .filter_map(|word| word.rsplit('/').next())
        .find(|word| *word != "env" && !word.starts_with('-'))
        .unwrap_or_default();
    let agrees = match block.language {
        Language::Sh => program == "sh",
        Language::Bash => program == "bash" || program == "sh",
        Language::Python => program == "python" || program.starts_with("python3"),
    };
    if !agrees {
        return Err(format!(
            "this block says `{first_line}`, and would run as `{}`; make the two agree",
            block.language.word()
        ));
    }
    Ok(())
}

/// The text of the code block whose start event was the last one taken from `events`.
pub fn code_text<'a>(events: impl Iterator<Item = Event<'a>>) -> String {
    let mut code = String::new();
    for event in events {
        match event {
            Event::End(TagEnd::CodeBlock) => break,
            Event::Text(part) => code.push_str(&part),
            _ => {}
        }
    }
    code
}

/// A fence with no closing line takes in the rest of the file, or all up to the end of the next
/// block.
pub fn is_closed(fenced: &str, code: &str) -> bool {
    let fenced = fenced.trim();
    let Some(mark) = fenced.chars().next() else {
        return false;
    };
    let fence = &fenced[..fenced.len() - fenced.trim_start_matches(mark).len()];
    let has_closing_line = fenced.lines().count() > code.lines().count() + 1;
    has_closing_line
        && !code
            .lines()
            .any(|line| line.trim_start().starts_with(fence))
}
