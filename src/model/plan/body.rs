//! Sorts a plan's code into steps and rollback.
//!
//! As it reads, [`ambiguity`] looks for each place where a person could sort the code otherwise.

mod ambiguity;

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, Parser, Tag, TagEnd};

use super::fence::{self, Fence, HOW_TO_FENCE, STEP_MARK};
use super::wording::{self, Hint};
use crate::model::{Fault, heading_text, line_at};
use crate::protocol::message::Block;

#[derive(Default)]
pub struct Body {
    pub steps: Vec<Block>,
    pub rollback: Vec<Block>,
    /// It has a script that would not run, so it is more than a document even with no steps.
    pub has_unrun_script: bool,
    /// The first ambiguity that was found.
    pub ambiguity: Option<Fault>,
}

#[derive(Default)]
struct Reader<'a> {
    source: &'a str,
    first_line: usize,
    body: Body,
    /// The headings that the present block is under, apart from the plan's title.
    headings: Vec<Heading>,
    has_seen_heading: bool,
    first_step_offset: Option<usize>,
    /// The level of the `Rollback` heading that the present block is under.
    rollback_level: Option<HeadingLevel>,
    /// How many blocks the rollback had when its present section began.
    rollback_before_section: usize,
    /// The paragraphs since the last heading or block.
    paragraphs: Vec<Passage>,
    open_paragraph: Option<Paragraph>,
    /// The lists that the present paragraph is in, outermost first.
    lists: Vec<ListKind>,
    quote_depth: usize,
    /// The last block, with no heading since, is a step that is not marked as one.
    follows_unmarked_step: bool,
}

/// Some words of the plan, and the offset of the heading or the paragraph that has them.
struct Passage {
    offset: usize,
    text: String,
}

struct Heading {
    level: HeadingLevel,
    passage: Passage,
}

struct Paragraph {
    passage: Passage,
    /// Whether it has any words outside code spans.
    has_prose: bool,
    /// Whether it ends with several words of code that a colon or "run" leads to.
    ends_with_command: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum ListKind {
    Bullets,
    Numbered,
}

impl Body {
    /// `first_line` is the line of the file on which `source` starts.
    pub fn read(source: &str, first_line: usize) -> Self {
        let mut reader = Reader {
            source,
            first_line,
            ..Reader::default()
        };
        let mut events = Parser::new(source).into_offset_iter();
        while let Some((event, range)) = events.next() {
            match event {
                Event::Start(Tag::Heading { level, .. }) => {
                    let text = heading_text(events.by_ref().map(|(event, _)| event));
                    reader.heading(level, Passage::new(range.start, text));
                }
                Event::Start(Tag::CodeBlock(kind)) => {
                    let code = fence::code_text(events.by_ref().map(|(event, _)| event));
                    reader.code_block(&kind, code, range);
                }
                Event::Start(Tag::HtmlBlock) => reader.html(range),
                Event::Start(Tag::BlockQuote(_)) => reader.quote_depth += 1,
                Event::End(TagEnd::BlockQuote(_)) => reader.quote_depth -= 1,
                Event::Start(Tag::List(first_number)) => {
                    reader.end_paragraph();
                    reader.lists.push(match first_number {
                        Some(_) => ListKind::Numbered,
                        None => ListKind::Bullets,
                    });
                }
                Event::End(TagEnd::List(_)) => {
                    reader.lists.pop();
                }
                Event::Start(Tag::Item | Tag::Paragraph)
                | Event::End(TagEnd::Item | TagEnd::Paragraph) => reader.end_paragraph(),
                Event::Text(words) => reader.paragraph(range.start).add_prose(&words),
                Event::Code(code) => reader.paragraph(range.start).add_code(&code),
                Event::SoftBreak | Event::HardBreak => {
                    reader.paragraph(range.start).add_prose("\n");
                }
                _ => {}
            }
        }
        reader.body
    }
}

impl Reader<'_> {
    /// Records an ambiguity, unless an earlier one has been found.
    fn refuse(&mut self, offset: usize, message: impl Into<String>) {
        if self.body.ambiguity.is_none() {
            let line = self.first_line + line_at(self.source, offset) - 1;
            self.body.ambiguity = Some(Fault::new(line, message));
        }
    }

    fn heading(&mut self, level: HeadingLevel, passage: Passage) {
        self.end_paragraph();
        self.paragraphs.clear();
        self.follows_unmarked_step = false;
        self.check_for_hold(&passage);

        let is_inside_rollback = self.rollback_level.is_some_and(|open| level > open);
        if !is_inside_rollback {
            self.rollback_level = opens_rollback(level, &passage.text).then_some(level);
            self.rollback_before_section = self.body.rollback.len();
        }
        self.headings.retain(|open| open.level < level);
        let is_first = !self.has_seen_heading && self.body.steps.is_empty();
        let is_title = is_first && level == HeadingLevel::H1 && self.rollback_level.is_none();
        self.has_seen_heading = true;
        if !is_title {
            self.headings.push(Heading { level, passage });
        }
    }

    /// The open paragraph. If there is none, one starts at `offset`.
    fn paragraph(&mut self, offset: usize) -> &mut Paragraph {
        self.open_paragraph.get_or_insert_with(|| Paragraph {
            passage: Passage::new(offset, ""),
            has_prose: false,
            ends_with_command: false,
        })
    }

    fn end_paragraph(&mut self) {
        let Some(paragraph) = self.open_paragraph.take() else {
            return;
        };
        self.check_for_hold(&paragraph.passage);
        self.check_remark_on_last_step(&paragraph.passage);
        self.check_for_unfenced_command(&paragraph);
        let Passage { offset, text } = paragraph.passage;
        self.paragraphs
            .push(Passage::new(offset, text.replace('\n', " ")));
    }

    /// Markdown does not look for fences inside HTML. Only in a comment is that plain to a reader.
    fn html(&mut self, range: Range<usize>) {
        self.end_paragraph();
        let html = &self.source[range.clone()];
        let (comment, markup) = match html.trim_start().strip_prefix("<!--") {
            Some(rest) => rest.split_once("-->").unwrap_or(("", rest)),
            None => ("", html),
        };
        let lower = markup.to_lowercase();
        let code_marks = ["```", "~~~", "<pre", "<code"];
        if code_marks.iter().any(|mark| lower.contains(mark)) {
            let message = format!(
                "code inside HTML would not run; put a blank line before it, and {HOW_TO_FENCE}"
            );
            self.refuse(range.start, message);
        }
        let mut outside_tags: Vec<&str> = markup
            .split('<')
            .map(|part| part.split_once('>').map_or(part, |(_, after)| after))
            .collect();
        outside_tags.push(comment);
        self.paragraphs
            .push(Passage::new(range.start, outside_tags.join(" ").trim()));
    }

    fn code_block(&mut self, kind: &CodeBlockKind<'_>, code: String, range: Range<usize>) {
        self.end_paragraph();
        let offset = range.start;
        let CodeBlockKind::Fenced(info) = kind else {
            let message = format!("this indented code would not run; {HOW_TO_FENCE}");
            self.refuse(offset, message);
            return;
        };
        if !fence::is_closed(&self.source[range], &code) {
            self.refuse(
                offset,
                "this fence is not closed where it seems to end; \
                 close it with a line of only the same marks",
            );
        }
        let fence = Fence::new(info);
        match fence.language() {
            Some(language) => self.runnable_block(&fence, Block { language, code }, offset),
            None => self.unrun_block(&fence, offset),
        }
    }

    fn unrun_block(&mut self, fence: &Fence, offset: usize) {
        if fence.name().is_empty() {
            let message = format!("a block with no language would not run; {HOW_TO_FENCE}");
            self.refuse(offset, message);
        } else if !fence.is_illustration() {
            let info = &fence.info;
            let message = format!("a block fenced `{info}` would not run; {HOW_TO_FENCE}");
            self.refuse(offset, message);
        }
        if fence.is_unrun_script() {
            self.body.has_unrun_script = true;
        }
        self.follows_unmarked_step = false;
        // Words that led to this block say nothing of the next one, unless they began an undo.
        self.paragraphs
            .retain(|paragraph| wording::in_label_of_step(&paragraph.text) == Some(Hint::Undo));
    }

    fn runnable_block(&mut self, fence: &Fence, block: Block, offset: usize) {
        let is_rollback = self.rollback_level.is_some();
        let marks = fence.marks();
        let is_marked_step = marks == [STEP_MARK] && !is_rollback;
        if !marks.is_empty() && !is_marked_step {
            let role = if is_rollback {
                "in the rollback"
            } else {
                "as a step"
            };
            let message = format!(
                "a block fenced `{}` would run {role}; fence it as plain `{}` for that, \
                 or as `text` if it is an illustration",
                fence.info,
                fence.name()
            );
            self.refuse(offset, message);
        }
        if let Err(message) = fence::check_first_line(&block) {
            self.refuse(offset, message);
        }

        if is_rollback {
            self.check_rollback(offset);
            self.body.rollback.push(block);
        } else {
            if !is_marked_step {
                self.check_step(&block, offset);
            }
            self.first_step_offset.get_or_insert(offset);
            self.body.steps.push(block);
        }
        self.paragraphs.clear();
        self.follows_unmarked_step = !is_rollback && !is_marked_step;
    }
}

impl Passage {
    fn new(offset: usize, text: impl Into<String>) -> Self {
        Self {
            offset,
            text: text.into(),
        }
    }
}

impl Paragraph {
    fn add_prose(&mut self, words: &str) {
        if words.contains(char::is_alphanumeric) {
            self.has_prose = true;
            self.ends_with_command = false;
        }
        self.passage.text.push_str(words);
    }

    fn add_code(&mut self, code: &str) {
        let before = self.passage.text.trim_end().as_bytes();
        let follows_run = before
            .last_chunk::<3>()
            .is_some_and(|end| end.eq_ignore_ascii_case(b"run"));
        self.ends_with_command = code.contains(' ') && (before.ends_with(b":") || follows_run);
        self.passage.text.push_str(code);
    }
}

/// "3. Roll back (if the reload fails)" opens the rollback. The title of a plan that rolls
/// something back does not.
fn opens_rollback(level: HeadingLevel, heading: &str) -> bool {
    let mut letters = heading.to_lowercase();
    letters.retain(char::is_alphabetic);
    if level == HeadingLevel::H1 {
        letters == "rollback"
    } else {
        letters.starts_with("rollback")
    }
}
