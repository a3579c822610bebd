//! What a shell script would run and write, as far as its text shows. No I/O.

use tree_sitter::{Node, Parser};

const SHELLS: [&str; 4] = ["sh", "bash", "dash", "zsh"];
/// These run the rest of their arguments.
const WRAPPERS: [&str; 11] =
    ["sudo", "doas", "env", "command", "exec", "nohup", "time", "timeout", "nice", "xargs", "setsid"];
const DEEPEST: usize = 8;

#[derive(Debug, PartialEq)]
pub enum Act {
    Run { program: String, arguments: Vec<String> },
    Write(String),
    Enter(String),
}

/// In the order of the text. A here-document is data, and a word with a variable in it is left as written.
pub fn acts(script: &str) -> Vec<Act> {
    let mut acts = Vec::new();
    read(script, 0, &mut acts);
    acts
}

fn read(script: &str, depth: usize, acts: &mut Vec<Act>) {
    let mut parser = Parser::new();
    let tree = parser
        .set_language(&tree_sitter_bash::LANGUAGE.into())
        .ok()
        .and_then(|()| parser.parse(script, None));
    let word = |node: Node<'_>| {
        let text = &script[node.byte_range()];
        shlex::split(text).filter(|words| words.len() == 1).map_or(text.into(), |words| words.concat())
    };
    let mut nodes: Vec<Node<'_>> =
        tree.iter().filter(|_| depth < DEEPEST).map(|tree| tree.root_node()).collect();
    while let Some(node) = nodes.pop() {
        let mut cursor = node.walk();
        match node.kind() {
            "command" => {
                let words = node
                    .child_by_field_name("name")
                    .into_iter()
                    .chain(node.children_by_field_name("argument", &mut cursor));
                command(&words.map(word).collect::<Vec<_>>(), depth, acts);
            }
            "file_redirect"
                if node
                    .children(&mut cursor)
                    .any(|part| matches!(part.kind(), ">" | ">>" | "&>" | "&>>" | ">|")) =>
            {
                acts.extend(node.child_by_field_name("destination").map(word).map(Act::Write));
            }
            _ => {}
        }
        nodes.extend(node.named_children(&mut node.walk()).collect::<Vec<_>>().into_iter().rev());
    }
}

fn command(mut words: &[String], depth: usize, acts: &mut Vec<Act>) {
    while let Some((first, arguments)) = words.split_first() {
        let program = first.rsplit('/').next().unwrap_or_default();
        acts.push(Act::Run { program: program.into(), arguments: arguments.into() });
        let mut operands = arguments.iter().filter(|word| !word.starts_with('-')).cloned();
        let has_flag = |letter| {
            arguments
                .iter()
                .any(|word| word.starts_with('-') && !word.starts_with("--") && word.contains(letter))
        };
        match program {
            "cd" => acts.push(Act::Enter(operands.next().unwrap_or("~".into()))),
            "tee" | "touch" => acts.extend(operands.map(Act::Write)),
            "sed" if has_flag('i') => acts.extend(operands.next_back().map(Act::Write)),
            "eval" => read(&arguments.join(" "), depth + 1, acts),
            _ if SHELLS.contains(&program) && has_flag('c') => {
                operands.for_each(|script| read(&script, depth + 1, acts))
            }
            _ => {}
        }
        let is_own = |word: &String| {
            word.starts_with(|first: char| first == '-' || first.is_ascii_digit()) || word.contains('=')
        };
        words = if WRAPPERS.contains(&program) {
            &arguments[arguments.iter().take_while(|word| is_own(word)).count()..]
        } else {
            &[]
        };
    }
}
