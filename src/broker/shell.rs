//! What a shell script would run and write, as far as its text shows. No I/O.

use tree_sitter::{Node, Parser};

const SHELLS: [&str; 4] = ["sh", "bash", "dash", "zsh"];
/// Programs that run the rest of their arguments.
const WRAPPERS: [&str; 11] = [
    "sudo", "doas", "env", "command", "exec", "nohup", "time", "timeout", "nice", "xargs", "setsid",
];
/// A wrapper's options that take the next word.
const WITH_VALUE: [&str; 5] = ["-u", "-g", "-I", "--user", "--signal"];
const MAX_DEPTH: usize = 8;
/// Nesting repeats text, so this bounds all that is read and copied.
const MAX_BYTES: usize = 4 << 20;

#[derive(Debug, PartialEq)]
pub enum Action {
    Run {
        program: String,
        arguments: Vec<String>,
    },
    Write(String),
    ChangeFolder(String),
}

#[derive(Default)]
struct Reader {
    actions: Vec<Action>,
    bytes: usize,
}

/// What a script does, in the order of its text. A here-document is data, and a word with a
/// variable in it is left as written.
///
/// `None`: it is too long or too deeply nested to read.
pub fn actions(script: &str) -> Option<Vec<Action>> {
    let mut reader = Reader::default();
    reader.read(script, 0)?;
    Some(reader.actions)
}

/// Each method returns `None` if the script is too long or too deeply nested to read.
impl Reader {
    fn read(&mut self, script: &str, depth: usize) -> Option<()> {
        // A syntax tree is several times the size of its text.
        self.charge(script.len() * 8, depth)?;
        let mut parser = Parser::new();
        parser
            .set_language(&tree_sitter_bash::LANGUAGE.into())
            .ok()?;
        let tree = parser.parse(script, None)?;

        let mut unvisited = vec![tree.root_node()];
        while let Some(node) = unvisited.pop() {
            if node.kind() == "command" {
                self.command(&command_words(node, script), depth)?;
            } else if is_output_redirect(node) {
                self.charge(node.byte_range().len(), depth)?;
                if let Some(destination) = node.child_by_field_name("destination") {
                    self.actions.push(Action::Write(word(destination, script)));
                }
            }
            // The children go on in reverse, so that the first is visited next.
            let first_child = unvisited.len();
            unvisited.extend(node.named_children(&mut node.walk()));
            unvisited[first_child..].reverse();
        }
        Some(())
    }

    fn command(&mut self, words: &[String], depth: usize) -> Option<()> {
        let Some((first, arguments)) = words.split_first() else {
            return Some(());
        };
        let size = words.iter().map(|word| word.len() + size_of::<String>());
        self.charge(size.sum(), depth)?;
        let program = first.rsplit('/').next().unwrap_or_default();
        self.actions.push(Action::Run {
            program: program.into(),
            arguments: arguments.into(),
        });

        let mut operands = arguments
            .iter()
            .filter(|word| !word.starts_with('-'))
            .cloned();
        match program {
            "cd" => {
                let folder = operands.next().unwrap_or("~".into());
                self.actions.push(Action::ChangeFolder(folder));
            }
            "tee" | "touch" => self.actions.extend(operands.map(Action::Write)),
            "sed" if edits_in_place(arguments) => {
                // The first operands are scripts: one for each `-e` or `-f`, or else just one.
                let script_flags = arguments
                    .iter()
                    .filter(|word| *word == "-e" || *word == "-f");
                let files = operands.skip(script_flags.count().max(1));
                self.actions.extend(files.map(Action::Write));
            }
            "eval" => self.read(&arguments.join(" "), depth + 1)?,
            _ if SHELLS.contains(&program) && has_short_flag(arguments, 'c') => {
                for script in operands {
                    self.read(&script, depth + 1)?;
                }
            }
            _ if WRAPPERS.contains(&program) => self.command(wrapped(words), depth + 1)?,
            _ => {}
        }
        Some(())
    }

    /// Counts bytes that are read or copied against the limit.
    fn charge(&mut self, bytes: usize, depth: usize) -> Option<()> {
        self.bytes += bytes;
        (self.bytes <= MAX_BYTES && depth <= MAX_DEPTH).then_some(())
    }
}

fn command_words(command: Node<'_>, script: &str) -> Vec<String> {
    let mut words = Vec::new();
    if let Some(name) = command.child_by_field_name("name") {
        words.push(word(name, script));
    }
    for argument in command.children_by_field_name("argument", &mut command.walk()) {
        words.push(word(argument, script));
    }
    words
}

/// A node's text without its quotes, or as it is written if it is not one word.
fn word(node: Node<'_>, script: &str) -> String {
    let text = &script[node.byte_range()];
    match shlex::split(text) {
        Some(mut words) if words.len() == 1 => words.remove(0),
        _ => text.into(),
    }
}

fn is_output_redirect(node: Node<'_>) -> bool {
    node.kind() == "file_redirect"
        && node
            .children(&mut node.walk())
            .any(|part| matches!(part.kind(), ">" | ">>" | "&>" | "&>>" | ">|"))
}

fn edits_in_place(arguments: &[String]) -> bool {
    has_short_flag(arguments, 'i') || arguments.iter().any(|word| word.starts_with("--in-place"))
}

fn has_short_flag(arguments: &[String], letter: char) -> bool {
    arguments
        .iter()
        .any(|word| word.starts_with('-') && !word.starts_with("--") && word.contains(letter))
}

/// The command that a wrapper runs: `words` without the wrapper and its own options, numbers and
/// assignments.
fn wrapped(words: &[String]) -> &[String] {
    for index in 1..words.len() {
        let word = &words[index];
        let is_wrappers_own = word
            .starts_with(|first: char| first == '-' || first.is_ascii_digit())
            || word.contains('=')
            || WITH_VALUE.contains(&words[index - 1].as_str());
        if !is_wrappers_own {
            return &words[index..];
        }
    }
    &[]
}
