//! The files that people write: bytes in, types out, no I/O.

pub mod attachments;
pub mod calendar;
pub mod compose;
pub mod config;
pub mod console;
pub mod delivery;
pub mod devcontainer;
pub mod dockerfile;
pub mod egress;
pub mod entrypoint;
#[cfg(any(test, feature = "fuzz"))]
pub mod every_parser;
mod front_matter;
pub mod grants;
pub mod graph;
pub mod halt;
pub mod image_name;
pub mod integrations;
pub mod layout;
pub mod machine;
pub mod money;
pub mod names;
pub mod pause;
pub mod plan;
pub mod prices;
pub mod progress;
pub mod project;
#[cfg(test)]
pub mod properties;
mod providers;
pub mod reasons;
pub mod records;
mod settings;
pub mod skill;
pub mod spec_kit;
pub mod spend;
pub mod splice;
mod stray_status;
pub mod task;
pub mod task_facts;
mod task_limits;
pub mod task_status;
pub mod ticket;
pub mod values;
pub mod window;
pub mod yaml;
pub mod yaml_value;

/// No task, plan, config or document of required reading may be larger.
pub const MAX_DOCUMENT: usize = 512 << 10;

/// What is wrong in a document, and where.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    pub line: usize,
    pub message: String,
}

impl Fault {
    pub fn new(line: usize, message: impl Into<String>) -> Self {
        Self {
            line,
            message: message.into(),
        }
    }

    pub fn at(&self, path: &str) -> String {
        format!("{path}:{}: {}", self.line, self.message)
    }

    pub fn too_large(size: usize) -> Self {
        Self::new(
            1,
            format!(
                "the file is {} KiB, over the limit of {} KiB; split it",
                size.div_ceil(1024),
                MAX_DOCUMENT >> 10
            ),
        )
    }
}

/// A file's text, with no byte order mark and with `\n` for every line ending.
pub fn decode(bytes: &[u8]) -> Result<String, Fault> {
    if bytes.len() > MAX_DOCUMENT {
        return Err(Fault::too_large(bytes.len()));
    }
    let not_text = |offset| {
        Fault::new(
            line_at(bytes, offset),
            "this is not UTF-8 text; save the file as UTF-8",
        )
    };
    let text = str::from_utf8(bytes).map_err(|error| not_text(error.valid_up_to()))?;
    if let Some(offset) = text.find('\0') {
        return Err(not_text(offset));
    }
    let text = text.trim_start_matches('\u{feff}');
    if text.contains('\r') {
        return Ok(text.replace("\r\n", "\n").replace('\r', "\n"));
    }
    Ok(text.to_owned())
}

/// The number of the line that holds the byte at `offset`.
fn line_at(text: impl AsRef<[u8]>, offset: usize) -> usize {
    let before = &text.as_ref()[..offset];
    1 + before.iter().filter(|&&byte| byte == b'\n').count()
}

/// Does what [`line_at`] does, for many offsets in one text.
struct LineIndex {
    newlines: Vec<usize>,
}

impl LineIndex {
    fn new(text: &str) -> Self {
        Self {
            newlines: text.match_indices('\n').map(|(offset, _)| offset).collect(),
        }
    }

    fn line_at(&self, offset: usize) -> usize {
        1 + self.newlines.partition_point(|&newline| newline < offset)
    }
}

/// A parser's message without its " at line 3, column 1", which a [`Fault`] says in its own way.
fn without_position(message: &str) -> &str {
    message
        .rsplit_once(" at line ")
        .map_or(message, |(cause, _)| cause)
}

/// The text of the heading whose start event was the last one taken from `events`.
fn heading_text<'a>(events: impl Iterator<Item = pulldown_cmark::Event<'a>>) -> String {
    use pulldown_cmark::{Event, TagEnd};
    let mut text = String::new();
    for event in events {
        match event {
            Event::End(TagEnd::Heading(_)) => break,
            Event::Text(part) | Event::Code(part) | Event::InlineHtml(part) => text.push_str(&part),
            Event::SoftBreak => text.push(' '),
            _ => {}
        }
    }
    text
}
