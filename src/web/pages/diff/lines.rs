//! The lines of one file's diff.

use maud::{Markup, html};

use crate::base::text;
use crate::git::{Change, DiffLine, FileDiff, LineKind};

/// The style sheet guesses a chunk's height from this.
const LINES_IN_A_CHUNK: usize = 100;
/// A hunk with fewer lines of context after it is at the end of its file.
const CONTEXT_LINES: usize = 3;

pub fn render(change: &Change, diff: &FileDiff) -> Markup {
    html! {
        @for (index, chunk) in diff.lines.chunks(LINES_IN_A_CHUNK).enumerate() {
            div.lines.full[chunk.len() == LINES_IN_A_CHUNK] {
                @for (offset, line) in chunk.iter().enumerate() {
                    div class=[class_of(line.kind)] data-n=[line.number] data-o=[moved_from(line)] {
                        @if line.kind == LineKind::HunkHeader {
                            (lines_before(diff, index * LINES_IN_A_CHUNK + offset))
                        }
                        @for piece in diff.pieces_of(line) {
                            @let text = text::code(piece.text);
                            @if piece.is_changed { mark { (text) } } @else { (text) }
                        }
                    }
                }
            }
        }
        @if change.new.is_some_and(|entry| entry.is_regular()) { (lines_after(diff)) }
    }
}

fn class_of(kind: LineKind) -> Option<&'static str> {
    match kind {
        LineKind::Added => Some("new"),
        LineKind::Removed => Some("old"),
        LineKind::Context => None,
        LineKind::HunkHeader | LineKind::NoNewline => Some("hunk"),
    }
}

/// The old number of an unchanged line, if that is another.
fn moved_from(line: &DiffLine) -> Option<u32> {
    line.old_number.filter(|old| Some(*old) != line.number)
}

/// A button for the unchanged lines above the hunk whose header is at this position.
fn lines_before(diff: &FileDiff, header: usize) -> Markup {
    let Some(first) = diff
        .lines
        .get(header + 1)
        .filter(|line| line.kind == LineKind::Context)
    else {
        return html! {};
    };
    let previous = diff.lines[..header].last().and_then(|line| line.number);
    let from = previous.unwrap_or(0) + 1;
    let to = first.number.unwrap_or(1) - 1;
    html! {
        @if from <= to {
            button.more-lines data-first=(from) data-last=(to) data-shift=(shift_of(first)) { "More above" }
        }
    }
}

fn lines_after(diff: &FileDiff) -> Markup {
    let context = diff
        .lines
        .iter()
        .rev()
        .take_while(|line| line.kind == LineKind::Context);
    let (Some(last), CONTEXT_LINES) = (diff.lines.last(), context.count()) else {
        return html! {};
    };
    html! {
        div.lines {
            div.hunk {
                button.more-lines data-first=(last.number.unwrap_or(0) + 1)
                    data-shift=(shift_of(last)) { "More below" }
            }
        }
    }
}

/// What to add to the new number of an unchanged line near this one, to get its old number.
fn shift_of(line: &DiffLine) -> i64 {
    i64::from(line.old_number.unwrap_or(0)) - i64::from(line.number.unwrap_or(0))
}
