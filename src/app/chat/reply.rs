//! A model's reply, cut once into prose and blocks. What is shown and what is run are both these same parts.

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::text;
use crate::protocol::message::{Block, Language};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Reply {
    pub model: String,
    /// As it came.
    pub text: String,
    pub parts: Vec<Part>,
    /// Why nothing of it can run.
    pub fault: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Prose(String),
    Block(Block),
}

impl Reply {
    pub fn read(model: &str, text: &str, is_whole: bool) -> Self {
        let text = text.replace("\r\n", "\n");
        let parts = if is_whole {
            parts(&text)
        } else {
            Err("the reply was cut short")
        };
        let fault = parts.as_ref().err().map(ToString::to_string);
        Self {
            model: model.into(),
            parts: parts.unwrap_or_else(|_| vec![Part::Prose(text.clone())]),
            text,
            fault,
        }
    }

    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.parts.iter().filter_map(|part| {
            if let Part::Block(block) = part {
                Some(block)
            } else {
                None
            }
        })
    }

    pub fn prose(&self) -> String {
        let prose = self.parts.iter().filter_map(|part| {
            if let Part::Prose(text) = part {
                Some(&**text)
            } else {
                None
            }
        });
        prose.collect::<Vec<_>>().join("\n\n")
    }
}

fn parts(text: &str) -> Result<Vec<Part>, &'static str> {
    let (mut parts, mut taken, mut events) = (Vec::new(), 0, Parser::new(text).into_offset_iter());
    let prose = |text: &str| {
        Some(text.trim())
            .filter(|text| !text.is_empty())
            .map(|text| Part::Prose(text.into()))
    };
    while let Some((event, range)) = events.next() {
        let Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) = event else {
            continue;
        };
        let inside = events
            .by_ref()
            .take_while(|(event, _)| *event != Event::End(TagEnd::CodeBlock));
        let (mut code, mut end) = (String::new(), range.start);
        for (event, piece) in inside {
            if let Event::Text(text) = event {
                code += &text;
                end = piece.end;
            }
        }
        if !text[end..range.end].contains(['`', '~']) {
            return Err("a block has no end");
        }
        let Some(language) = language(&info).filter(|_| !code.trim().is_empty()) else {
            continue;
        };
        if text::code(&code) != code {
            return Err(
                "a block has control or invisible characters, so it cannot be shown as it is",
            );
        }
        parts.extend(
            prose(&text[taken..range.start])
                .into_iter()
                .chain([Part::Block(Block { language, code })]),
        );
        taken = range.end;
    }
    parts.extend(prose(&text[taken..]));
    Ok(parts)
}

fn language(info: &str) -> Option<Language> {
    match info.split_whitespace().next()?.to_lowercase().as_str() {
        "sh" => Some(Language::Sh),
        "bash" | "shell" => Some(Language::Bash),
        "python" | "python3" | "py" => Some(Language::Python),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn code(text: &str) -> (Vec<String>, Option<String>) {
        let reply = Reply::read("model", text, true);
        (
            reply.blocks().map(|block| block.code.clone()).collect(),
            reply.fault,
        )
    }

    #[test]
    fn only_whole_and_visible_blocks_can_run() {
        let good = "Why.\r\n\r\n1. First:\n   ```Shell\n   ls  \n   ```\n```yaml\na: b\n```\n~~~py\nprint('```')\n~~~";
        assert_eq!(
            code(good),
            (vec!["ls  \n".into(), "print('```')\n".into()], None)
        );
        for bad in [
            "```sh\nls\n```\n```sh\nrm -r /tmp/",
            "````sh\nls\n```",
            "```sh\nls \u{202e}x\n```",
            "```sh\nls\x1b[2K\n```",
        ] {
            assert!(
                matches!(code(bad), (blocks, Some(_)) if blocks.is_empty()),
                "{bad:?}"
            );
        }
        assert_eq!(
            Reply::read("model", "```sh\nls\n```", false)
                .blocks()
                .count(),
            0
        );
    }
}
