//! A diff's files by folder, each a link to its lines.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::{ShownFile, notes_and_size};
use crate::base::text;

/// Folders below this depth are shown as part of a file's name.
const MAX_DEPTH: usize = 8;

#[derive(Default)]
struct Folder<'a> {
    folders: BTreeMap<&'a str, Folder<'a>>,
    files: Vec<(&'a str, &'a ShownFile)>,
}

pub(super) fn render(files: &[ShownFile]) -> Markup {
    let mut root = Folder::default();
    for file in files {
        let mut names: Vec<&str> = file.diff.path.splitn(MAX_DEPTH, '/').collect();
        let file_name = names.pop().unwrap_or_default();
        let mut folder = &mut root;
        for name in names {
            folder = folder.folders.entry(name).or_default();
        }
        folder.files.push((file_name, file));
    }
    html! { details.tree { summary { "List them" } (root.render()) } }
}

impl Folder<'_> {
    fn render(&self) -> Markup {
        html! {
            ul.plain {
                @for (name, folder) in &self.folders {
                    li { span.muted { (text::line(name)) "/" } (folder.render()) }
                }
                @for (name, file) in &self.files {
                    li { a href={ "#" (file.anchor) } { (text::line(name)) } " " (notes_and_size(&file.diff)) }
                }
            }
        }
    }
}
