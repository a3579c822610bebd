//! The checks that what a plan's author plainly meant is what would run.
//!
//! Only the first ambiguity is reported, so the order of the checks decides the message.

use super::{ListKind, Paragraph, Passage, Reader};
use crate::base::text;
use crate::model::plan::fence::{HOW_TO_FENCE, STEP_MARK};
use crate::model::plan::wording::{self, Hint};
use crate::protocol::message::{Block, Language};

/// How many characters of the plan's own words a message quotes.
const MAX_QUOTE: usize = 60;

/// Words near a block that suggest that it is something other than it is.
struct Doubt {
    offset: usize,
    quote: String,
    hint: Hint,
}

impl Reader<'_> {
    /// Refuses prose such as "Not before: 1 June".
    pub(super) fn check_for_hold(&mut self, passage: &Passage) {
        let mut lines = passage.text.lines();
        if let Some(line) = lines.find(|line| wording::says_to_hold(line)) {
            let message = format!(
                "\"{}\" would hold nothing back, since a plan runs as soon as it is signed; \
                 reword it, or keep the file out of `plans/` until it should run",
                quote(line)
            );
            self.refuse(passage.offset, message);
        }
    }

    /// Refuses prose such as "Only run the above if the deploy fails."
    pub(super) fn check_remark_on_last_step(&mut self, paragraph: &Passage) {
        if !self.follows_unmarked_step {
            return;
        }
        for sentence in wording::sentences(&paragraph.text) {
            if wording::points_back(sentence) && wording::in_label_of_step(sentence).is_some() {
                let message = format!(
                    "the code before \"{}\" would run every time; put it under the heading \
                     `## Rollback`, or fence it as `text`, or if it is a step add `{STEP_MARK}` \
                     to its fence",
                    quote(sentence)
                );
                self.refuse(paragraph.offset, message);
                return;
            }
        }
    }

    pub(super) fn check_for_unfenced_command(&mut self, paragraph: &Paragraph) {
        let Passage { offset, text } = &paragraph.passage;
        let list = self.lists.last().copied();
        let has_several_words = text.trim().contains([' ', '\n']);
        let is_only_a_command =
            !paragraph.has_prose && has_several_words && list != Some(ListKind::Bullets);
        let is_a_numbered_command = paragraph.ends_with_command && list == Some(ListKind::Numbered);
        let has_prompt = text.lines().any(|line| line.starts_with("$ "));
        if is_only_a_command || is_a_numbered_command || has_prompt {
            let message = format!("this looks like a command, and would not run; {HOW_TO_FENCE}");
            self.refuse(*offset, message);
        }
    }

    /// For a block that would run as a step, and is not marked as one.
    pub(super) fn check_step(&mut self, block: &Block, offset: usize) {
        let marked_fence = format!("{} {STEP_MARK}", block.language.word());
        let or_mark_it = format!("if it is a step, fence it as `{marked_fence}`");

        if let Some(Doubt {
            offset,
            quote,
            hint,
        }) = self.doubt_about_step()
        {
            let advice = match hint {
                Hint::Undo => "if it is for a failure, put it under the heading `## Rollback`",
                Hint::NotAlways | Hint::Success => "if it is an illustration, fence it as `text`",
            };
            let message = format!(
                "the code after \"{quote}\" would run every time; {advice}, and {or_mark_it}"
            );
            self.refuse(offset, message);
        }
        if !self.body.rollback.is_empty() {
            let message = format!(
                "this code comes after the rollback, and would run as a step; if it is part of \
                 the rollback, make its heading a sub-heading of that, and {or_mark_it}"
            );
            self.refuse(offset, message);
        }
        if let Some(heading) = self.heading_of_unknown_kind() {
            let message = format!(
                "the code under \"{}\" would run every time, after the code above; if it is for \
                 a failure, put it under the heading `## Rollback`, and if it is the next step, \
                 number its heading or fence it as `{marked_fence}`",
                quote(&heading.text)
            );
            self.refuse(heading.offset, message);
        }
        if block.language != Language::Python
            && let Some(placeholder) = wording::placeholder(&block.code)
        {
            let message = format!(
                "`{placeholder}` looks like a placeholder; put in its value, or {or_mark_it}"
            );
            self.refuse(offset, message);
        }
        if self.quote_depth > 0 {
            let message =
                format!("this quoted code would run; fence it as `text`, or {or_mark_it}");
            self.refuse(offset, message);
        }
        if let Some(comment) = undo_comment_before_code(&block.code) {
            let message = format!(
                "the lines after `{comment}` would run every time; move them under the heading \
                 `## Rollback`, or {or_mark_it}"
            );
            self.refuse(offset, message);
        }
    }

    /// For a block that would run only after a step has failed.
    pub(super) fn check_rollback(&mut self, offset: usize) {
        let section = self
            .headings
            .iter()
            .find(|heading| Some(heading.level) == self.rollback_level);
        if let Some(section) = section
            && !wording::is_plain_rollback(&section.passage.text)
        {
            let message = format!(
                "the code under \"{}\" would run only after a step has failed; if that is meant, \
                 call the heading `Rollback`, and if not, start it with another word",
                quote(&section.passage.text)
            );
            self.refuse(section.passage.offset, message);
        }
        if self.rollback_before_section > 0 {
            self.refuse(
                offset,
                "this is a second rollback, and both would run whichever step fails; \
                 write one, at the end",
            );
        }
        if let Some(doubt) = first_doubt(self.labels(), wording::in_label_of_rollback) {
            let advice = match doubt.hint {
                Hint::Success => "move it before the rollback",
                Hint::NotAlways | Hint::Undo => "fence it as `text`",
            };
            let message = format!(
                "the code after \"{}\" would run exactly when a step has failed; \
                 if that is meant, reword this, and if not, {advice}",
                doubt.quote
            );
            self.refuse(doubt.offset, message);
        }
    }

    fn doubt_about_step(&self) -> Option<Doubt> {
        if let Some(doubt) = first_doubt(self.labels(), wording::in_label_of_step) {
            return Some(doubt);
        }
        // Before the first step stand the plan's reasons, which may well speak of reverting and of
        // failures.
        if self.body.steps.is_empty() {
            return None;
        }
        let mut sentences = Vec::new();
        for paragraph in &self.paragraphs {
            for sentence in wording::sentences(&paragraph.text) {
                sentences.push(Passage::new(paragraph.offset, sentence));
            }
        }
        first_doubt(sentences, wording::in_sentence_near_step)
    }

    /// The innermost heading, if it comes after the first step and no heading over the present
    /// block reads as the next step.
    fn heading_of_unknown_kind(&self) -> Option<&Passage> {
        let innermost = &self.headings.last()?.passage;
        let follows_a_step = self.first_step_offset? < innermost.offset;
        if !follows_a_step {
            return None;
        }
        let mut headings = self.headings.iter();
        if headings.any(|heading| wording::is_next_step(&heading.passage.text)) {
            return None;
        }
        Some(innermost)
    }

    /// The headings and labels over the present block, and the sentence that leads to it.
    fn labels(&self) -> Vec<Passage> {
        let mut labels = Vec::new();
        for heading in &self.headings {
            // In the rollback, only its sub-headings say anything more about a block.
            if self
                .rollback_level
                .is_none_or(|level| heading.level > level)
            {
                labels.push(Passage::new(heading.passage.offset, &heading.passage.text));
            }
        }
        for (index, paragraph) in self.paragraphs.iter().enumerate() {
            let is_last = index + 1 == self.paragraphs.len();
            // The paragraph before the first step gives the plan's reasons, unless it is a label.
            let leads_to_block = is_last && !self.body.steps.is_empty();
            if (wording::is_label(&paragraph.text) || leads_to_block)
                && let Some(sentence) = wording::sentences(&paragraph.text).last()
            {
                labels.push(Passage::new(paragraph.offset, sentence));
            }
        }
        labels
    }
}

fn first_doubt(passages: Vec<Passage>, hint_in: fn(&str) -> Option<Hint>) -> Option<Doubt> {
    passages.into_iter().find_map(|passage| {
        let hint = hint_in(&passage.text)?;
        Some(Doubt {
            offset: passage.offset,
            quote: quote(&passage.text),
            hint,
        })
    })
}

/// The first comment such as `# Rollback:`, if any code follows it.
fn undo_comment_before_code(code: &str) -> Option<&str> {
    let mut lines = code.lines();
    let comment = lines.find(|line| wording::is_undo_comment(line))?;
    let has_code_after = lines.any(|line| !line.trim().is_empty() && !line.starts_with('#'));
    has_code_after.then_some(comment)
}

fn quote(words: &str) -> String {
    text::short(words, MAX_QUOTE)
}
