//! Diffs, in chunks that a browser lays out only as they come into view.

use anyhow::Result;
use maud::{Markup, html};

use crate::base::text;
use crate::git::{Change, FileDiff, LineKind, Repo};
use crate::model::layout;

const MAX_LINES: usize = 100_000;
const MAX_BYTES: usize = 16 << 20;
/// The style sheet guesses a chunk's height from this.
const LINES_IN_A_CHUNK: usize = 100;
/// A diff of fewer files needs no list of them.
const MIN_FILES_FOR_A_LIST: usize = 4;

/// Returns `None` if the diff is too large for a page. Its files' anchors begin with `anchor`,
/// which no other diff on the page may have.
pub fn files(repo: &Repo, changes: &[Change], anchor: &str) -> Result<Option<Markup>> {
    let Some(mut diffs) = read_within_limits(repo, changes)? else {
        return Ok(None);
    };
    // The handoffs come after the work that they describe.
    diffs.sort_by_key(|diff| layout::is_within(&diff.path, layout::HANDOFFS));
    let additions = diffs.iter().map(|diff| diff.additions).sum();
    let deletions = diffs.iter().map(|diff| diff.deletions).sum();
    Ok(Some(html! {
        h2 { (text::count(diffs.len(), "changed file")) " " (size(additions, deletions)) }
        @if diffs.len() >= MIN_FILES_FOR_A_LIST { (list_of_files(&diffs, anchor)) }
        @for (index, diff) in diffs.iter().enumerate() { (file(&format!("{anchor}-{index}"), diff)) }
    }))
}

fn read_within_limits(repo: &Repo, changes: &[Change]) -> Result<Option<Vec<FileDiff>>> {
    let mut diffs = Vec::new();
    let mut lines = 0;
    let mut bytes = 0;
    for change in changes {
        let diff = repo.diff(change)?;
        // A file's heading counts as a line.
        lines += diff.lines.len() + 1;
        bytes += diff.patch.len();
        if lines > MAX_LINES || bytes > MAX_BYTES {
            return Ok(None);
        }
        diffs.push(diff);
    }
    Ok(Some(diffs))
}

fn list_of_files(diffs: &[FileDiff], anchor: &str) -> Markup {
    html! {
        details {
            summary { "List them" }
            ul.plain {
                @for (index, diff) in diffs.iter().enumerate() {
                    li {
                        a href={ "#" (anchor) "-" (index) } { (text::line(&diff.path)) } " "
                        (size(diff.additions, diff.deletions))
                    }
                }
            }
        }
    }
}

fn file(anchor: &str, diff: &FileDiff) -> Markup {
    html! {
        details.file #(anchor) open {
            summary {
                span.path { (text::line(&diff.path)) }
                span.muted { (diff.status) }
                @for note in &diff.notes { span.pill.denied { (note) } }
                (size(diff.additions, diff.deletions))
            }
            @for chunk in diff.lines.chunks(LINES_IN_A_CHUNK) {
                div.lines.full[chunk.len() == LINES_IN_A_CHUNK] {
                    @for line in chunk {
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

fn size(additions: usize, deletions: usize) -> Markup {
    html! {
        span.size { span.plus { "+" (additions) } " " span.minus { "−" (deletions) } }
    }
}
