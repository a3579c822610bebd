//! A model's reply, cut once into prose and blocks. The same parts are shown and run.

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::text;
use crate::protocol::message::{Block, Language};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Reply {
    pub model: String,
    /// The whole reply, as the model wrote it.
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
        let (parts, fault) = match parts {
            Ok(parts) => (parts, None),
            Err(fault) => (vec![Part::Prose(text.clone())], Some(fault.to_owned())),
        };
        Self {
            model: model.into(),
            text,
            parts,
            fault,
        }
    }

    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.parts.iter().filter_map(|part| match part {
            Part::Block(block) => Some(block),
            Part::Prose(_) => None,
        })
    }

    pub fn has_blocks(&self) -> bool {
        self.blocks().next().is_some()
    }

    pub fn prose(&self) -> String {
        let mut paragraphs = Vec::new();
        for part in &self.parts {
            if let Part::Prose(text) = part {
                paragraphs.push(text.as_str());
            }
        }
        paragraphs.join("\n\n")
    }
}

/// A fenced block that is empty, or in a language that cannot be run, stays in the prose.
fn parts(text: &str) -> Result<Vec<Part>, &'static str> {
    let mut parts = Vec::new();
    let mut prose_start = 0;
    let mut events = Parser::new(text).into_offset_iter();
    while let Some((event, range)) = events.next() {
        let Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) = event else {
            continue;
        };
        let mut code = String::new();
        let mut code_end = range.start;
        for (event, piece) in events.by_ref() {
            match event {
                Event::End(TagEnd::CodeBlock) => break,
                Event::Text(text) => {
                    code += &text;
                    code_end = piece.end;
                }
                _ => {}
            }
        }
        let has_closing_fence = text[code_end..range.end].contains(['`', '~']);
        if !has_closing_fence {
            return Err("a block has no end");
        }
        let Some(language) = language(&info) else {
            continue;
        };
        if code.trim().is_empty() {
            continue;
        }
        if text::code(&code) != code {
            return Err(
                "a block has control or invisible characters, so it cannot be shown as it is",
            );
        }
        push_prose(&mut parts, &text[prose_start..range.start]);
        parts.push(Part::Block(Block { language, code }));
        prose_start = range.end;
    }
    push_prose(&mut parts, &text[prose_start..]);
    Ok(parts)
}

fn push_prose(parts: &mut Vec<Part>, text: &str) {
    let text = text.trim();
    if !text.is_empty() {
        parts.push(Part::Prose(text.into()));
    }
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

    #[test]
    fn blocks_in_languages_that_can_run_are_kept_as_they_are() {
        let text = "Why.\r\n\r\n1. First:\n   ```Shell\n   ls  \n   ```\n\
                    ```yaml\na: b\n```\n~~~py\nprint('```')\n~~~";
        let reply = Reply::read("model", text, true);
        let code: Vec<&str> = reply.blocks().map(|block| &*block.code).collect();
        assert_eq!(code, ["ls  \n", "print('```')\n"]);
        assert_eq!(reply.fault, None);
    }

    #[test]
    fn nothing_can_run_if_a_block_is_unended_or_has_invisible_characters() {
        for text in [
            "```sh\nls\n```\n```sh\nrm -r /tmp/",
            "````sh\nls\n```",
            "```sh\nls \u{202e}x\n```",
            "```sh\nls\x1b[2K\n```",
        ] {
            let reply = Reply::read("model", text, true);
            assert!(!reply.has_blocks(), "{text:?}");
            assert!(reply.fault.is_some(), "{text:?}");
        }
    }

    #[test]
    fn nothing_of_a_reply_that_was_cut_short_can_run() {
        assert!(!Reply::read("model", "```sh\nls\n```", false).has_blocks());
    }
}
