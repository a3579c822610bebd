//! Diffs, in pieces that a browser lays out only as they come into view.

use anyhow::Result;
use maud::{Markup, html};

use crate::base::text;
use crate::git::{Change, FileDiff, LineKind, Repo};
use crate::model::layout;

const MAX_LINES: usize = 100_000;
const MAX_BYTES: usize = 16 << 20;
/// The style sheet guesses a piece's height from this.
const PIECE: usize = 100;

/// `None`: it is too large for a page.
pub fn files(repo: &Repo, changes: &[Change]) -> Result<Option<Markup>> {
    let (mut diffs, mut lines, mut bytes) = (Vec::new(), 0, 0);
    for change in changes {
        let diff = repo.diff(change)?;
        (lines, bytes) = (lines + diff.lines.len() + 1, bytes + diff.patch.len());
        if lines > MAX_LINES || bytes > MAX_BYTES {
            return Ok(None);
        }
        diffs.push(diff);
    }
    diffs.sort_by_key(|diff| layout::is_within(&diff.path, layout::HANDOFFS));
    let (added, removed) = diffs.iter().fold((0, 0), |(added, removed), diff| {
        (added + diff.additions, removed + diff.deletions)
    });
    Ok(Some(html! {
        h2 { (text::count(diffs.len(), "changed file")) " " (size(added, removed)) }
        @if diffs.len() > 3 {
            details {
                summary { "List them" }
                ul.plain { @for (index, diff) in diffs.iter().enumerate() {
                    li { a href={ "#file-" (index) } { (text::line(&diff.path)) } " " (size(diff.additions, diff.deletions)) }
                } }
            }
        }
        @for (index, diff) in diffs.iter().enumerate() { (file(index, diff)) }
    }))
}

fn file(index: usize, diff: &FileDiff) -> Markup {
    html! {
        details.file #(format!("file-{index}")) open {
            summary {
                span.path { (text::line(&diff.path)) }
                span.muted { (diff.status) }
                @for note in &diff.notes { span.pill.denied { (note) } }
                (size(diff.additions, diff.deletions))
            }
            @for piece in diff.lines.chunks(PIECE) {
                div.lines.full[piece.len() == PIECE] {
                    @for line in piece {
                        div class=[class_of(line.kind)] data-n=[line.number] {
                            (text::code(diff.text_of(line)))
                        }
                    }
                }
            }
        }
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

fn size(added: usize, removed: usize) -> Markup {
    html! { span.size { span.plus { "+" (added) } " " span.minus { "−" (removed) } } }
}
