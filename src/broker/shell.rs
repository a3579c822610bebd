//! What a shell script would run and write, as far as its text shows. No I/O.

use tree_sitter::{Node, Parser};

const SHELLS: [&str; 4] = ["sh", "bash", "dash", "zsh"];
/// These run the rest of their arguments.
const WRAPPERS: [&str; 11] = [
    "sudo", "doas", "env", "command", "exec", "nohup", "time", "timeout", "nice", "xargs", "setsid",
];
/// A wrapper's options that take the next word.
const WITH_VALUE: [&str; 5] = ["-u", "-g", "-I", "--user", "--signal"];
const DEEPEST: usize = 8;
/// Nesting repeats text, so this bounds all that is read and copied.
const MAX_BYTES: usize = 4 << 20;

#[derive(Debug, PartialEq)]
pub enum Act {
    Run {
        program: String,
        arguments: Vec<String>,
    },
    Write(String),
    Enter(String),
}

#[derive(Default)]
struct Reader {
    acts: Vec<Act>,
    bytes: usize,
}

/// In the order of the text. A here-document is data, and a word with a variable in it is left as written.
///
/// `None`: it is too long or too deeply nested to read.
pub fn acts(script: &str) -> Option<Vec<Act>> {
    let mut reader = Reader::default();
    reader.read(script, 0).map(|()| reader.acts)
}

impl Reader {
    fn read(&mut self, script: &str, depth: usize) -> Option<()> {
        self.spend(script.len() * 8, depth)?;
        let mut parser = Parser::new();
        parser
            .set_language(&tree_sitter_bash::LANGUAGE.into())
            .ok()?;
        let tree = parser.parse(script, None)?;
        let word = |node: Node<'_>| {
            let text = &script[node.byte_range()];
            shlex::split(text)
                .filter(|words| words.len() == 1)
                .map_or(text.into(), |words| words.concat())
        };
        let mut nodes = vec![tree.root_node()];
        while let Some(node) = nodes.pop() {
            let mut cursor = node.walk();
            match node.kind() {
                "command" => {
                    let words = node
                        .child_by_field_name("name")
                        .into_iter()
                        .chain(node.children_by_field_name("argument", &mut cursor));
                    self.command(&words.map(word).collect::<Vec<_>>(), depth)?;
                }
                "file_redirect"
                    if node
                        .children(&mut cursor)
                        .any(|part| matches!(part.kind(), ">" | ">>" | "&>" | "&>>" | ">|")) =>
                {
                    self.spend(node.byte_range().len(), depth)?;
                    self.acts.extend(
                        node.child_by_field_name("destination")
                            .map(word)
                            .map(Act::Write),
                    );
                }
                _ => {}
            }
            nodes.extend(
                node.named_children(&mut node.walk())
                    .collect::<Vec<_>>()
                    .into_iter()
                    .rev(),
            );
        }
        Some(())
    }

    fn command(&mut self, words: &[String], depth: usize) -> Option<()> {
        let Some((first, arguments)) = words.split_first() else {
            return Some(());
        };
        self.spend(
            words
                .iter()
                .map(|word| word.len() + size_of::<String>())
                .sum(),
            depth,
        )?;
        let program = first.rsplit('/').next().unwrap_or_default();
        self.acts.push(Act::Run {
            program: program.into(),
            arguments: arguments.into(),
        });
        let mut operands = arguments
            .iter()
            .filter(|word| !word.starts_with('-'))
            .cloned();
        let has_flag = |letter| {
            arguments.iter().any(|word| {
                word.starts_with('-') && !word.starts_with("--") && word.contains(letter)
            })
        };
        match program {
            "cd" => self
                .acts
                .push(Act::Enter(operands.next().unwrap_or("~".into()))),
            "tee" | "touch" => self.acts.extend(operands.map(Act::Write)),
            "sed"
                if has_flag('i') || arguments.iter().any(|word| word.starts_with("--in-place")) =>
            {
                let scripts = arguments
                    .iter()
                    .filter(|word| matches!(word.as_str(), "-e" | "-f"))
                    .count()
                    .max(1);
                self.acts.extend(operands.skip(scripts).map(Act::Write));
            }
            "eval" => self.read(&arguments.join(" "), depth + 1)?,
            _ if SHELLS.contains(&program) && has_flag('c') => {
                operands.try_for_each(|script| self.read(&script, depth + 1))?
            }
            _ if WRAPPERS.contains(&program) => {
                let is_own = |index: &usize| {
                    let word = &arguments[*index];
                    word.starts_with(|first: char| first == '-' || first.is_ascii_digit())
                        || word.contains('=')
                        || WITH_VALUE.contains(&words[*index].as_str())
                };
                self.command(
                    &arguments[(0..arguments.len()).take_while(is_own).count()..],
                    depth + 1,
                )?;
            }
            _ => {}
        }
        Some(())
    }

    fn spend(&mut self, bytes: usize, depth: usize) -> Option<()> {
        self.bytes += bytes;
        (self.bytes <= MAX_BYTES && depth <= DEEPEST).then_some(())
    }
}
