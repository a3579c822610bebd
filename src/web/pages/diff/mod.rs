//! Diffs, in chunks that a browser lays out only as they come into view.
//!
//! `diff.js` adds the colours, the further context and the side-by-side layout.

pub mod blobs;
mod colours;
mod lines;
mod tree;

use anyhow::Result;
use maud::{Markup, html};

use crate::app::review::Part;
use crate::base::text;
use crate::git::{Change, Entry, FileDiff, Repo};
use crate::model::layout;
use crate::model::names::{Name, Sha};
use crate::web::api::downloads;
use crate::web::context::RequestContext;

const MAX_LINES: usize = 100_000;
const MAX_BYTES: usize = 16 << 20;
/// A diff of fewer files needs no list of them.
const MIN_FILES_FOR_A_LIST: usize = 4;

/// Where a diff's files are.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub repo: &'a Repo,
    /// `None` for the control repo.
    pub project: Option<&'a Name>,
}

struct ShownFile {
    /// For a rename or a copy, its `old` is the source's.
    change: Change,
    diff: FileDiff,
    anchor: String,
}

impl<'a> Source<'a> {
    pub fn control(context: &'a RequestContext) -> Self {
        Self {
            repo: &context.control.repo,
            project: None,
        }
    }

    pub fn project(mirror: &'a Repo, name: &'a Name) -> Self {
        Self {
            repo: mirror,
            project: Some(name),
        }
    }
}

/// Returns `None` if the diff is too large for a page. Its files' anchors begin with `anchor`,
/// which no other diff on the page may have.
pub fn files(source: Source<'_>, changes: &[Change], anchor: &str) -> Result<Option<Markup>> {
    let Some(mut files) = read_within_limits(source.repo, changes, anchor)? else {
        return Ok(None);
    };
    // The handoffs come after the work that they describe.
    files.sort_by_key(|file| layout::is_within(&file.diff.path, layout::HANDOFFS));
    let additions = files.iter().map(|file| file.diff.additions).sum();
    let deletions = files.iter().map(|file| file.diff.deletions).sum();
    Ok(Some(html! {
        div.heading {
            h2 { (text::count(files.len(), "changed file")) " " (size(additions, deletions)) }
            label.tick.layout { input type="checkbox" data-side-by-side; "Side by side" }
        }
        @if files.len() >= MIN_FILES_FOR_A_LIST { (tree::render(&files)) }
        @for file in &files { (render_file(source, file)) }
    }))
}

/// Each part of a review under its heading. `None` if one is too large for a page.
pub fn parts(parts: &[Part<'_>], anchor: &str) -> Result<Option<Markup>> {
    let mut sections = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        let source = Source {
            repo: part.repo,
            project: part.project,
        };
        let Some(diff) = files(source, &part.changes, &format!("{anchor}-{index}"))? else {
            return Ok(None);
        };
        sections.push(html! {
            @match part.project {
                Some(name) => section { h2 { "In " (name) } },
                None if parts.len() > 1 => section { h2 { "In the control repo" } },
                None => {},
            }
            section { (diff) }
        });
    }
    Ok(Some(html! { @for section in sections { (section) } }))
}

fn read_within_limits(
    repo: &Repo,
    changes: &[Change],
    anchor: &str,
) -> Result<Option<Vec<ShownFile>>> {
    let mut files = Vec::new();
    let mut lines = 0;
    let mut bytes = 0;
    for paired in repo.pair_renames(changes)? {
        let diff = repo.readable_diff(&paired)?;
        // A file's heading counts as a line.
        lines += diff.lines.len() + 1;
        bytes += diff.patch.len();
        if lines > MAX_LINES || bytes > MAX_BYTES {
            return Ok(None);
        }
        files.push(ShownFile {
            change: paired.change,
            diff,
            anchor: format!("{anchor}-{}", files.len()),
        });
    }
    Ok(Some(files))
}

fn render_file(source: Source<'_>, file: &ShownFile) -> Markup {
    let ShownFile {
        change,
        diff,
        anchor,
    } = file;
    html! {
        details.file #(anchor) open data-path=(diff.path) data-project=[source.project]
            data-old=[blob_of(change.old)] data-new=[blob_of(change.new)] data-change=(change.digest())
        {
            summary {
                span.path { (text::line(&diff.path)) }
                span.muted { (text::line(&diff.describe_status())) }
                (notes_and_size(diff))
            }
            (pictures(source, change))
            (lines::render(change, diff))
            label.tick { input type="checkbox" data-viewed; "Viewed" }
        }
    }
}

fn blob_of(entry: Option<Entry>) -> Option<Sha> {
    entry
        .filter(|entry| entry.is_regular())
        .map(|entry| entry.id)
}

fn pictures(source: Source<'_>, change: &Change) -> Markup {
    if downloads::picture_type(&change.path).is_none() {
        return html! {};
    }
    html! {
        div.pictures {
            @for (label, entry) in [("Before", change.old), ("After", change.new)] {
                @if let Some(blob) = blob_of(entry) {
                    figure {
                        figcaption.muted { (label) }
                        img src=(blobs::picture_address(source.project, &change.path, blob))
                            alt=(label) loading="lazy";
                    }
                }
            }
        }
    }
}

/// A change of mode or of binary content has only its note.
fn notes_and_size(diff: &FileDiff) -> Markup {
    html! {
        @for note in &diff.notes { span.pill.denied { (note) } " " }
        @if !diff.lines.is_empty() { (size(diff.additions, diff.deletions)) }
    }
}

fn size(additions: usize, deletions: usize) -> Markup {
    html! {
        span.size { span.plus { "+" (additions) } " " span.minus { "−" (deletions) } }
    }
}
