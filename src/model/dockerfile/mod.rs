//! As much of a Dockerfile as says which stages it has, and what they take from the context.
//!
//! The builder gets the file as it is written. A file that cannot be read here is still built.

mod images;
mod lines;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use self::lines::Instruction;
use super::Fault;
use crate::base::text;

const KEYWORDS: &str = "add arg cmd copy entrypoint env expose from healthcheck label maintainer \
    onbuild run shell stopsignal user volume workdir";

#[derive(Debug)]
pub struct Dockerfile {
    /// There is at least one.
    stages: Vec<Stage>,
    /// What follows each `ARG` before the first stage.
    global_args: Vec<String>,
}

#[derive(Debug, Default)]
struct Stage {
    /// In lower case.
    name: Option<String>,
    /// The stages and images that it starts from, copies from or mounts, as they are written.
    uses: Vec<String>,
    inputs: Vec<Input>,
}

/// A path that a step takes from the context. One that has a variable is not listed.
#[derive(Debug, PartialEq)]
pub struct Input {
    pub line: usize,
    /// It starts at the top of the context, and may have wildcards.
    pub path: String,
}

impl Dockerfile {
    /// Returns `None` if its `syntax` line names a dialect other than Docker's own.
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>, Fault> {
        let text = String::from_utf8_lossy(bytes);
        let text = text.trim_start_matches('\u{feff}');
        let syntax = lines::directive(text, "syntax");
        if syntax.is_some_and(|image| !image.contains("docker/dockerfile")) {
            return Ok(None);
        }

        let mut stages: Vec<Stage> = Vec::new();
        let mut global_args = Vec::new();
        for instruction in lines::instructions(text) {
            require_keyword(&instruction)?;
            check_copy(&instruction)?;
            let keyword = instruction.keyword.as_str();
            if keyword == "FROM" {
                stages.push(Stage::begin(&instruction)?);
            } else if let Some(stage) = stages.last_mut() {
                stage.add(&instruction);
            } else if keyword == "ARG" {
                global_args.push(instruction.arguments.clone());
            } else {
                let message = format!("`{keyword}` comes before any `FROM`; put a `FROM` above it");
                return Err(Fault::new(instruction.line, message));
            }
        }
        if stages.is_empty() {
            let message = "there is no `FROM`; begin with one, such as `FROM debian:trixie`";
            return Err(Fault::new(1, message));
        }
        Ok(Some(Self {
            stages,
            global_args,
        }))
    }

    pub fn stage_names(&self) -> Vec<&str> {
        let stages = self.stages.iter();
        stages.filter_map(|stage| stage.name.as_deref()).collect()
    }

    /// What every builder needs for the `target` stage, which by default is the last. Returns
    /// `None` if there is no such stage.
    pub fn inputs_of(&self, target: Option<&str>) -> Option<Vec<&Input>> {
        let last = match target {
            Some(name) if !name.is_empty() => self.position(name)?,
            _ => self.stages.len() - 1,
        };
        let mut inputs = Vec::new();
        let mut seen = BTreeSet::new();
        let mut pending = vec![last];
        while let Some(position) = pending.pop() {
            if let Some(stage) = self.stages.get(position)
                && seen.insert(position)
            {
                inputs.extend(&stage.inputs);
                let used = stage.uses.iter().filter_map(|name| self.position(name));
                pending.extend(used.filter(|used| *used < position));
            }
        }
        Some(inputs)
    }

    fn position(&self, name: &str) -> Option<usize> {
        let name = Some(name.to_lowercase());
        self.stages.iter().position(|stage| stage.name == name)
    }
}

fn require_keyword(instruction: &Instruction) -> Result<(), Fault> {
    let written = instruction.keyword.to_lowercase();
    if KEYWORDS.split(' ').any(|keyword| keyword == written) {
        return Ok(());
    }
    let fix = match text::nearest(&written, KEYWORDS.split(' ')) {
        Some(keyword) => format!("did you mean `{}`?", keyword.to_uppercase()),
        None => "if it continues the line above, end that with `\\` and no comment, or end the \
                 heredoc that it is in"
            .into(),
    };
    let keyword = text::short(&instruction.keyword, 40);
    let message = format!("`{keyword}` is not an instruction; {fix}");
    Err(Fault::new(instruction.line, message))
}

/// Finds the slips in a `COPY` or an `ADD` that would otherwise look like missing files.
fn check_copy(instruction: &Instruction) -> Result<(), Fault> {
    if !matches!(instruction.keyword.as_str(), "COPY" | "ADD") {
        return Ok(());
    }
    let (flags, rest) = instruction.split_flags();
    let words: Vec<&str> = rest.split_whitespace().collect();
    let needs_value = |flag: &&str| matches!(*flag, "--from" | "--chown" | "--chmod");
    let message = if let Some(flag) = flags.into_iter().find(needs_value) {
        format!("write `{flag}=VALUE`, with no space")
    } else if words.contains(&"#") {
        "a comment cannot follow an instruction; give it a line of its own".into()
    } else if words.len() < 2 && !rest.starts_with('[') {
        format!("write `{} SOURCE DESTINATION`", instruction.keyword)
    } else {
        return Ok(());
    };
    Err(Fault::new(instruction.line, message))
}

impl Stage {
    fn begin(from: &Instruction) -> Result<Self, Fault> {
        let (_, rest) = from.split_flags();
        let words: Vec<&str> = rest.split_whitespace().collect();
        let (base, name) = match words[..] {
            [base] => (base, None),
            [base, word, name] if word.eq_ignore_ascii_case("as") => {
                (base, Some(name.to_lowercase()))
            }
            _ => {
                let message =
                    "write `FROM IMAGE` or `FROM IMAGE AS NAME`, with no comment after it";
                return Err(Fault::new(from.line, message));
            }
        };
        Ok(Self {
            name,
            uses: vec![base.into()],
            inputs: Vec::new(),
        })
    }

    fn add(&mut self, instruction: &Instruction) {
        let (flags, rest) = instruction.split_flags();
        match instruction.keyword.as_str() {
            "COPY" | "ADD" => match flags.iter().find_map(|flag| flag.strip_prefix("--from=")) {
                Some(other) => self.uses.push(other.into()),
                None => self.add_sources(instruction.line, rest),
            },
            "RUN" => {
                for mount in flags
                    .iter()
                    .filter_map(|flag| flag.strip_prefix("--mount="))
                {
                    self.add_mount(instruction.line, mount);
                }
            }
            _ => {}
        }
    }

    /// `arguments` are the sources and then the destination, as words or as a list in JSON.
    fn add_sources(&mut self, line: usize, arguments: &str) {
        let mut paths: Vec<String> = serde_json::from_str(arguments)
            .unwrap_or_else(|_| arguments.split_whitespace().map(String::from).collect());
        paths.pop();
        if paths.iter().any(|path| path.contains(is_expanded)) {
            return;
        }
        for path in paths {
            let is_remote = path.contains("://") || path.starts_with("git@");
            if !is_remote && !path.starts_with("<<") {
                self.inputs.push(Input { line, path });
            }
        }
    }

    fn add_mount(&mut self, line: usize, mount: &str) {
        let field = |names: &[&str]| {
            let mut fields = mount.split(',').filter_map(|field| field.split_once('='));
            let found = fields.find(|(name, _)| names.contains(&name.to_lowercase().as_str()));
            found.map(|(_, value)| value)
        };
        if matches!(field(&["type"]), Some("cache" | "tmpfs" | "secret" | "ssh")) {
            return;
        }
        if mount.contains(is_expanded) {
            return;
        }
        if let Some(other) = field(&["from"]) {
            self.uses.push(other.into());
        } else {
            let path = field(&["source", "src"]).unwrap_or(".").into();
            self.inputs.push(Input { line, path });
        }
    }
}

/// Whether the builder would take a word that has this for something other than it reads.
fn is_expanded(character: char) -> bool {
    "$\"'\\`".contains(character)
}
