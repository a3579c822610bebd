//! Sorts a plan's code into steps and rollback, and finds each place where a reader could sort it otherwise.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, Parser, Tag, TagEnd};

use super::wording::{self, Hint};
use crate::base::text;
use crate::model::{Fault, heading_text, line_at};
use crate::protocol::message::{Block, Language};

/// After a language, as in "```sh step", it says that the block is a step whatever the words around it suggest.
const STEP_MARK: &str = "step";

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

const HOW_TO_FENCE: &str =
    "fence it as `sh`, `bash` or `python` to run it, or as `text` if it is an illustration";

#[derive(Default)]
pub struct Body {
    pub steps: Vec<Block>,
    pub rollback: Vec<Block>,
    /// It has a script that would not run, so it is more than a document even with no steps.
    pub has_unrun_script: bool,
    /// The first that was found.
    pub ambiguity: Option<Fault>,
}

/// A heading, or a paragraph that introduces code.
struct Label {
    offset: usize,
    text: String,
}

struct Reader<'a> {
    source: &'a str,
    first_line: usize,
    body: Body,
    /// The headings that the present block is under, apart from the plan's title.
    headings: Vec<(HeadingLevel, Label)>,
    has_seen_heading: bool,
    first_step_at: Option<usize>,
    /// The level of the `Rollback` heading that the present block is under.
    rollback_level: Option<HeadingLevel>,
    /// How many blocks the rollback had when its present section began.
    rollback_before_section: usize,
    /// The paragraphs since the last heading or block.
    paragraphs: Vec<Label>,
    open_paragraph: Option<Paragraph>,
    /// Whether each list that the present paragraph is in is numbered.
    lists: Vec<bool>,
    /// The last block, with no heading since, is a step that is not marked as one.
    follows_unmarked_step: bool,
}

struct Paragraph {
    label: Label,
    /// Whether it has any words outside code spans.
    has_prose: bool,
    /// Whether it ends with several words of code that a colon or "run" leads to.
    ends_with_command: bool,
}

impl Body {
    /// `first_line` is the line of the file on which `source` starts.
    pub fn read(source: &str, first_line: usize) -> Self {
        let mut reader = Reader {
            source,
            first_line,
            body: Self::default(),
            headings: Vec::new(),
            has_seen_heading: false,
            first_step_at: None,
            rollback_level: None,
            rollback_before_section: 0,
            paragraphs: Vec::new(),
            open_paragraph: None,
            lists: Vec::new(),
            follows_unmarked_step: false,
        };
        let mut events = Parser::new(source).into_offset_iter();
        let mut quote_depth = 0;
        while let Some((event, range)) = events.next() {
            match event {
                Event::Start(Tag::Heading { level, .. }) => {
                    let text = heading_text(events.by_ref().map(|(event, _)| event));
                    reader.heading(
                        level,
                        Label {
                            offset: range.start,
                            text,
                        },
                    );
                }
                Event::Start(Tag::CodeBlock(kind)) => {
                    let code = code_text(events.by_ref().map(|(event, _)| event));
                    reader.code_block(&kind, code, range, quote_depth > 0);
                }
                Event::Start(Tag::HtmlBlock) => reader.html(range),
                Event::Start(Tag::BlockQuote(_)) => quote_depth += 1,
                Event::End(TagEnd::BlockQuote(_)) => quote_depth -= 1,
                Event::Start(Tag::List(first_number)) => {
                    reader.end_paragraph();
                    reader.lists.push(first_number.is_some());
                }
                Event::End(TagEnd::List(_)) => drop(reader.lists.pop()),
                Event::Start(Tag::Item | Tag::Paragraph)
                | Event::End(TagEnd::Item | TagEnd::Paragraph) => {
                    reader.end_paragraph();
                }
                Event::Text(words) => reader.add_words(range.start, &words, true),
                Event::Code(code) => reader.add_words(range.start, &code, false),
                Event::SoftBreak | Event::HardBreak => reader.add_words(range.start, "\n", true),
                _ => {}
            }
        }
        reader.body
    }
}

impl Reader<'_> {
    fn refuse(&mut self, offset: usize, message: String) {
        if self.body.ambiguity.is_none() {
            let line = self.first_line + line_at(self.source, offset) - 1;
            self.body.ambiguity = Some(Fault::new(line, message));
        }
    }

    fn heading(&mut self, level: HeadingLevel, label: Label) {
        self.end_paragraph();
        self.paragraphs.clear();
        self.follows_unmarked_step = false;
        self.check_for_hold(&label);
        if self.rollback_level.is_none_or(|open| level <= open) {
            self.rollback_level = opens_rollback(level, &label.text).then_some(level);
            self.rollback_before_section = self.body.rollback.len();
        }
        self.headings.retain(|(open, _)| *open < level);
        let is_first = !self.has_seen_heading && self.body.steps.is_empty();
        let is_title = is_first && level == HeadingLevel::H1 && self.rollback_level.is_none();
        self.has_seen_heading = true;
        if !is_title {
            self.headings.push((level, label));
        }
    }

    fn add_words(&mut self, offset: usize, words: &str, is_prose: bool) {
        let paragraph = self.open_paragraph.get_or_insert(Paragraph {
            label: Label {
                offset,
                text: String::new(),
            },
            has_prose: false,
            ends_with_command: false,
        });
        if !is_prose {
            let before = paragraph.label.text.trim_end().to_lowercase();
            paragraph.ends_with_command =
                words.contains(' ') && (before.ends_with(':') || before.ends_with("run"));
        } else if words.contains(char::is_alphanumeric) {
            paragraph.ends_with_command = false;
        }
        paragraph.label.text.push_str(words);
        paragraph.has_prose |= is_prose && words.contains(char::is_alphanumeric);
    }

    fn end_paragraph(&mut self) {
        let Some(Paragraph {
            label,
            has_prose,
            ends_with_command,
        }) = self.open_paragraph.take()
        else {
            return;
        };
        self.check_for_hold(&label);
        self.check_remark_on_last_step(&label);
        let is_a_bullet = self.lists.last() == Some(&false);
        let is_only_a_command =
            !has_prose && !is_a_bullet && label.text.trim().contains([' ', '\n']);
        let has_prompt = label.text.lines().any(|line| line.starts_with("$ "));
        let is_a_numbered_command = ends_with_command && self.lists.last() == Some(&true);
        if is_only_a_command || is_a_numbered_command || has_prompt {
            self.refuse(
                label.offset,
                format!("this looks like a command, and would not run; {HOW_TO_FENCE}"),
            );
        }
        self.paragraphs.push(Label {
            offset: label.offset,
            text: label.text.replace('\n', " "),
        });
    }

    /// As in "Only run the above if the deploy fails."
    fn check_remark_on_last_step(&mut self, paragraph: &Label) {
        let is_a_doubt = |sentence: &&str| {
            wording::points_back(sentence) && wording::in_label_of_step(sentence).is_some()
        };
        if self.follows_unmarked_step
            && let Some(sentence) = wording::sentences(&paragraph.text).find(is_a_doubt)
        {
            let words = text::short(sentence, 60);
            let message = format!(
                "the code before \"{words}\" would run every time; put it under the heading `## Rollback`, or fence it \
                 as `text`, or if it is a step add `{STEP_MARK}` to its fence"
            );
            self.refuse(paragraph.offset, message);
        }
    }

    fn check_for_hold(&mut self, label: &Label) {
        if let Some(line) = label.text.lines().find(|line| wording::says_to_hold(line)) {
            let words = text::short(line, 60);
            let message = format!(
                "\"{words}\" would hold nothing back, since a plan runs as soon as it is signed; reword it, or keep \
                 the file out of `plans/` until it should run"
            );
            self.refuse(label.offset, message);
        }
    }

    /// Markdown does not look for fences inside HTML. Only in a comment is that plain to a reader.
    fn html(&mut self, range: Range<usize>) {
        self.end_paragraph();
        let html = &self.source[range.clone()];
        let (comment, markup) = match html.trim_start().strip_prefix("<!--") {
            Some(rest) => rest.split_once("-->").unwrap_or(("", rest)),
            None => ("", html),
        };
        if ["```", "~~~", "<pre", "<code"]
            .iter()
            .any(|mark| markup.to_lowercase().contains(mark))
        {
            let message = format!(
                "code inside HTML would not run; put a blank line before it, and {HOW_TO_FENCE}"
            );
            self.refuse(range.start, message);
        }
        let outside_tags = markup
            .split('<')
            .map(|part| part.split_once('>').map_or(part, |(_, after)| after));
        let words = outside_tags.chain([comment]).collect::<Vec<_>>().join(" ");
        self.paragraphs.push(Label {
            offset: range.start,
            text: words.trim().into(),
        });
    }

    fn code_block(
        &mut self,
        kind: &CodeBlockKind<'_>,
        code: String,
        range: Range<usize>,
        is_quoted: bool,
    ) {
        self.end_paragraph();
        let offset = range.start;
        let CodeBlockKind::Fenced(info) = kind else {
            return self.refuse(
                offset,
                format!("this indented code would not run; {HOW_TO_FENCE}"),
            );
        };
        if !is_closed(&self.source[range], &code) {
            let message = "this fence is not closed where it seems to end; close it with a line of only the same marks";
            self.refuse(offset, message.into());
        }
        let info = info.to_lowercase();
        let mut words = info.split_whitespace();
        let name = words.next().unwrap_or_default();
        let marks: Vec<&str> = words.collect();
        let Some(language) = language(name) else {
            if name.is_empty() {
                self.refuse(
                    offset,
                    format!("a block with no language would not run; {HOW_TO_FENCE}"),
                );
            } else if !ILLUSTRATIONS.contains(&name) || marks.contains(&STEP_MARK) {
                self.refuse(
                    offset,
                    format!("a block fenced `{info}` would not run; {HOW_TO_FENCE}"),
                );
            }
            self.body.has_unrun_script |= SCRIPTS.contains(&name);
            self.follows_unmarked_step = false;
            // Words that led to the illustration say nothing of the next block, unless they began an undo.
            self.paragraphs
                .retain(|paragraph| wording::in_label_of_step(&paragraph.text) == Some(Hint::Undo));
            return;
        };

        let is_rollback = self.rollback_level.is_some();
        let is_marked_step = marks == [STEP_MARK] && !is_rollback;
        if !marks.is_empty() && !is_marked_step {
            let place = if is_rollback {
                "in the rollback"
            } else {
                "as a step"
            };
            let message = format!(
                "a block fenced `{info}` would run {place}; fence it as plain `{name}` for that, or as `text` if it \
                 is an illustration"
            );
            self.refuse(offset, message);
        }
        let block = Block { language, code };
        self.check_interpreter(&block, offset);
        if is_rollback {
            self.check_rollback(offset);
            self.body.rollback.push(block);
        } else {
            if !is_marked_step {
                self.check_step(&block, offset, is_quoted);
            }
            self.first_step_at.get_or_insert(offset);
            self.body.steps.push(block);
        }
        self.paragraphs.clear();
        self.follows_unmarked_step = !is_rollback && !is_marked_step;
    }

    fn check_interpreter(&mut self, block: &Block, offset: usize) {
        let first_line = block
            .code
            .lines()
            .find(|line| !line.trim().is_empty())
            .unwrap_or_default();
        if first_line.starts_with("$ ") || first_line.starts_with(">>> ") {
            let message = "this block is a transcript; remove its prompts and output to run it, or fence it as `text`";
            self.refuse(offset, message.into());
        }
        let Some(command) = first_line.strip_prefix("#!") else {
            return;
        };
        let mut programs = command
            .split_whitespace()
            .filter_map(|word| word.rsplit('/').next());
        let program = programs
            .find(|word| *word != "env" && !word.starts_with('-'))
            .unwrap_or_default();
        let fenced = block.language.word();
        let is_same = match block.language {
            Language::Sh => program == "sh",
            Language::Bash => program == "bash" || program == "sh",
            Language::Python => program == "python" || program.starts_with("python3"),
        };
        if !is_same {
            let message = format!(
                "this block says `{first_line}`, and would run as `{fenced}`; make the two agree"
            );
            self.refuse(offset, message);
        }
    }

    fn check_step(&mut self, block: &Block, offset: usize, is_quoted: bool) {
        let mark = format!(
            "if it is a step, fence it as `{} {STEP_MARK}`",
            block.language.word()
        );
        // Before the first step stand the plan's reasons, which may well speak of reverting and of failures.
        let read_for_signs = if self.body.steps.is_empty() {
            0
        } else {
            self.paragraphs.len()
        };
        let sentences = self.paragraphs[..read_for_signs]
            .iter()
            .flat_map(|paragraph| {
                wording::sentences(&paragraph.text).map(|sentence| (paragraph.offset, sentence))
            });
        let hint = first_hint(self.labels(), wording::in_label_of_step)
            .or_else(|| first_hint(sentences, wording::in_sentence_near_step));
        if let Some((label, hint)) = hint {
            let advice = match hint {
                Hint::Undo => "if it is for a failure, put it under the heading `## Rollback`",
                Hint::NotAlways | Hint::Success => "if it is an illustration, fence it as `text`",
            };
            let words = text::short(&label.text, 60);
            self.refuse(
                label.offset,
                format!("the code after \"{words}\" would run every time; {advice}, and {mark}"),
            );
        }
        if !self.body.rollback.is_empty() {
            let message = format!(
                "this code comes after the rollback, and would run as a step; if it is part of the rollback, make its \
                 heading a sub-heading of that, and {mark}"
            );
            self.refuse(offset, message);
        }
        if let Some((_, heading)) = self.headings.last()
            && self
                .first_step_at
                .is_some_and(|first| first < heading.offset)
            && !self
                .headings
                .iter()
                .any(|(_, open)| wording::is_next_step(&open.text))
        {
            let words = text::short(&heading.text, 60);
            let message = format!(
                "the code under \"{words}\" would run every time, after the code above; if it is for a failure, put it \
                 under the heading `## Rollback`, and if it is the next step, number its heading or fence it as `{} {STEP_MARK}`",
                block.language.word()
            );
            self.refuse(heading.offset, message);
        }
        if block.language != Language::Python
            && let Some(placeholder) = wording::placeholder(&block.code)
        {
            self.refuse(
                offset,
                format!("`{placeholder}` looks like a placeholder; put in its value, or {mark}"),
            );
        }
        if is_quoted {
            self.refuse(
                offset,
                format!("this quoted code would run; fence it as `text`, or {mark}"),
            );
        }
        let mut from_comment = block
            .code
            .lines()
            .skip_while(|line| !wording::is_undo_comment(line));
        if let Some(comment) = from_comment.next()
            && from_comment.any(|line| !line.trim().is_empty() && !line.starts_with('#'))
        {
            let message = format!(
                "the lines after `{comment}` would run every time; move them under the heading `## Rollback`, or {mark}"
            );
            self.refuse(offset, message);
        }
    }

    fn check_rollback(&mut self, offset: usize) {
        let section = self
            .headings
            .iter()
            .find(|(level, _)| Some(*level) == self.rollback_level);
        if let Some((_, heading)) = section
            && !wording::is_plain_rollback(&heading.text)
        {
            let words = text::short(&heading.text, 60);
            let message = format!(
                "the code under \"{words}\" would run only after a step has failed; if that is meant, call the heading \
                 `Rollback`, and if not, start it with another word"
            );
            self.refuse(heading.offset, message);
        }
        if self.rollback_before_section > 0 {
            let message = "this is a second rollback, and both would run whichever step fails; write one, at the end";
            self.refuse(offset, message.into());
        }
        if let Some((label, hint)) = first_hint(self.labels(), wording::in_label_of_rollback) {
            let advice = match hint {
                Hint::Success => "move it before the rollback",
                Hint::NotAlways | Hint::Undo => "fence it as `text`",
            };
            let words = text::short(&label.text, 60);
            let message = format!(
                "the code after \"{words}\" would run exactly when a step has failed; if that is meant, reword this, and \
                 if not, {advice}"
            );
            self.refuse(label.offset, message);
        }
    }

    /// The headings and labels over the present block, and the sentence that leads to it, each with its offset.
    fn labels(&self) -> Vec<(usize, &str)> {
        let headings = self
            .headings
            .iter()
            .filter(|(level, _)| Some(*level) > self.rollback_level);
        let mut labels: Vec<(usize, &str)> = headings
            .map(|(_, heading)| (heading.offset, heading.text.as_str()))
            .collect();
        for (index, paragraph) in self.paragraphs.iter().enumerate() {
            let is_last = index + 1 == self.paragraphs.len();
            let is_among_reasons =
                self.body.steps.is_empty() && !wording::is_label(&paragraph.text);
            if wording::is_label(&paragraph.text) || is_last && !is_among_reasons {
                labels.extend(
                    wording::sentences(&paragraph.text)
                        .next_back()
                        .map(|words| (paragraph.offset, words)),
                );
            }
        }
        labels
    }
}

fn first_hint<'a>(
    candidates: impl IntoIterator<Item = (usize, &'a str)>,
    read: fn(&str) -> Option<Hint>,
) -> Option<(Label, Hint)> {
    candidates.into_iter().find_map(|(offset, words)| {
        Some((
            Label {
                offset,
                text: words.into(),
            },
            read(words)?,
        ))
    })
}

/// "3. Roll back (if the reload fails)" does. The title of a plan that rolls something back does not.
fn opens_rollback(level: HeadingLevel, heading: &str) -> bool {
    let letters: String = heading
        .to_lowercase()
        .chars()
        .filter(|character| character.is_alphabetic())
        .collect();
    letters == "rollback" || level > HeadingLevel::H1 && letters.starts_with("rollback")
}

fn language(name: &str) -> Option<Language> {
    match name {
        "sh" => Some(Language::Sh),
        "bash" => Some(Language::Bash),
        "python" => Some(Language::Python),
        _ => None,
    }
}

/// The text of the code block whose start event was the last one taken from `events`.
fn code_text<'a>(events: impl Iterator<Item = Event<'a>>) -> String {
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

/// A fence with no closing line takes in the rest of the file, or all up to the end of the next block.
fn is_closed(fenced: &str, code: &str) -> bool {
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
