//! A plan: reasons, and the code blocks that an approval may run against a target.

use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, Parser, Tag, TagEnd};
use serde::{Deserialize, Serialize};

use super::names::Name;
use super::values::List;
use super::{Fault, decode, front_matter, heading_text};
use crate::pipe::message::{Block, Language};

/// All of a plan that runs. Two plans that differ only in prose are equal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Plan {
    pub target: Name,
    pub steps: Vec<Block>,
    pub rollback: Vec<Block>,
}

#[derive(Default, Deserialize)]
struct Fields {
    #[serde(default)]
    target: List<Name>,
}

impl Plan {
    /// `None`: the file has neither a target nor code to run, so it is only a document.
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>, Fault> {
        let text = decode(bytes)?;
        let document = front_matter::parse::<Fields>(&text, &["target"])?;
        let (steps, rollback) = blocks(document.body);
        if document.fields.target.len() > 1 {
            return Err(Fault::new(1, "the plan names more than one target; write a plan for each"));
        }
        match (document.fields.target.first().cloned(), document.warnings.into_iter().next()) {
            (None, Some(near_miss)) => Err(near_miss),
            (None, None) if steps.is_empty() && rollback.is_empty() => Ok(None),
            (None, None) => {
                Err(Fault::new(1, "the plan names no target; start it with `---`, `target: NAME`, `---`"))
            }
            (Some(_), _) if steps.is_empty() => {
                Err(Fault::new(1, "the plan has nothing to run; fence its code as `sh`, `bash` or `python`"))
            }
            (Some(target), _) => Ok(Some(Self { target, steps, rollback })),
        }
    }
}

fn blocks(body: &str) -> (Vec<Block>, Vec<Block>) {
    let (mut steps, mut rollback) = (Vec::new(), Vec::new());
    let mut rollback_level = None;
    let mut events = Parser::new(body);
    while let Some(event) = events.next() {
        match event {
            Event::Start(Tag::Heading { level, .. }) if rollback_level.is_none_or(|open| level <= open) => {
                rollback_level = opens_rollback(level, &heading_text(&mut events)).then_some(level);
            }
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) => {
                let Some(language) = language(&info) else { continue };
                let inside = events.by_ref().take_while(|event| *event != Event::End(TagEnd::CodeBlock));
                let code = inside.filter_map(|event| {
                    if let Event::Text(code) = event { Some(code.into_string()) } else { None }
                });
                let section = if rollback_level.is_some() { &mut rollback } else { &mut steps };
                section.push(Block { language, code: code.collect() });
            }
            _ => {}
        }
    }
    (steps, rollback)
}

/// "3. Roll back (if the reload fails)" does. The title of a plan that rolls something back does not.
fn opens_rollback(level: HeadingLevel, heading: &str) -> bool {
    let letters: String =
        heading.to_lowercase().chars().filter(|character| character.is_alphabetic()).collect();
    letters == "rollback" || level > HeadingLevel::H1 && letters.starts_with("rollback")
}

fn language(info: &str) -> Option<Language> {
    match info.split_whitespace().next()?.to_lowercase().as_str() {
        "sh" => Some(Language::Sh),
        "bash" => Some(Language::Bash),
        "python" => Some(Language::Python),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn code(blocks: &[Block]) -> Vec<&str> {
        blocks.iter().map(|block| block.code.as_str()).collect()
    }

    #[test]
    fn only_sh_bash_and_python_fences_run_and_rollback_is_kept_apart() {
        let text = "---\r\nTarget: Prod\r\n---\r\n# Roll back v2\r\n```sh\r\none\r\n```\r\n```yaml\r\nno\r\n```\r\n\r\n    no\r\n\r\n\
                    <!--\r\n```sh\r\nno\r\n```\r\n-->\r\n\r\n## Rollback (on failure)\r\n### First\r\n~~~Bash\r\nundo\r\n~~~\r\n\
                    ## Check\r\n1. Then:\r\n   ```python\r\n   two\r\n   ```\r\n";
        let plan = Plan::parse(text.as_bytes()).unwrap().unwrap();
        assert_eq!(
            (&*plan.target, code(&plan.steps), code(&plan.rollback)),
            ("prod", vec!["one\n", "two\n"], vec!["undo\n"])
        );
    }

    #[test]
    fn code_without_a_target_is_an_error_and_prose_is_no_plan() {
        assert_eq!(Plan::parse(b"# Roadmap\n"), Ok(None));
        assert!(Plan::parse(b"```sh\nx\n```").unwrap_err().message.contains("no target"));
        assert!(Plan::parse(b"---\ntraget: a\n---\n").unwrap_err().message.contains("did you mean `target`"));
        assert!(
            Plan::parse(b"---\ntarget: a\n---\n```shell\nx\n```")
                .unwrap_err()
                .message
                .contains("nothing to run")
        );
        assert!(Plan::parse(b"---\ntarget: [a, b]\n---\n```sh\nx\n```").is_err());
    }
}
