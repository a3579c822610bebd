//! The read order in `LLM-ENTRYPOINT.md`.
//!
//! [`blocks`] cuts the text into lists, headings and paragraphs, [`names`] finds the documents that
//! each one names, and this file decides which of those blocks make up the read order.

mod blocks;
pub mod imports;
mod names;

use std::collections::BTreeSet;
use std::ops::Range;

use self::blocks::{Block, Shape};
use self::names::{make_optional, says_optional};

/// A document that the read order names: a path, a folder or a glob, perhaps with `{agent}` in it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reading {
    pub name: String,
    pub line: usize,
    pub need: Need,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Required,
    Optional,
    /// A word such as `Makefile` or `main`: a document if there is such a file, and otherwise
    /// prose.
    IfAFile,
    /// Only prose or a code block under the read order names it, perhaps to forbid it, so it is not
    /// read.
    Mentioned,
    /// A link to the web, which cannot be read.
    Address,
    /// It is in a list outside the read order, and is not read.
    Elsewhere,
}

impl Need {
    /// Whether an item of the read order plainly names it as a document.
    pub fn is_listed(self) -> bool {
        matches!(self, Self::Required | Self::Optional)
    }
}

/// All that the text names, in order.
pub fn read_order(text: &str) -> Vec<Reading> {
    let blocks = blocks::parse(text);
    let in_order = blocks_in_read_order(&blocks);
    let optional = optional_blocks(&blocks);

    let mut readings = Vec::new();
    for (index, mut block) in blocks.into_iter().enumerate() {
        if optional.contains(&index) {
            make_optional(&mut block.readings);
        }
        for reading in block.readings {
            if in_order.contains(&index) {
                readings.push(reading);
            } else if reading.need.is_listed() {
                readings.push(Reading {
                    need: Need::Elsewhere,
                    ..reading
                });
            }
        }
    }
    readings
}

/// The positions of the blocks that make up the read order.
fn blocks_in_read_order(blocks: &[Block<'_>]) -> BTreeSet<usize> {
    let mut in_order = BTreeSet::new();
    let mut has_list_under_heading = false;
    for (index, block) in blocks.iter().enumerate() {
        if !block.is_title() {
            continue;
        }
        let scope = scope(blocks, index);
        if block.shape != Shape::Label && blocks[scope.clone()].iter().any(Block::lists_documents) {
            has_list_under_heading = true;
        }
        in_order.extend(scope);
    }
    if !has_list_under_heading {
        add_first_list(blocks, &mut in_order);
    }
    add_continued_lists(blocks, &mut in_order);
    in_order
}

/// The first numbered list needs no title, and a label that comes after it only adds to it.
fn add_first_list(blocks: &[Block<'_>], in_order: &mut BTreeSet<usize>) {
    for (index, block) in blocks.iter().enumerate() {
        let is_numbered = matches!(block.shape, Shape::Numbered(_));
        if block.lists_documents() && (is_numbered || in_order.contains(&index)) {
            in_order.insert(index);
            in_order.extend(prose_after(blocks, index));
            return;
        }
    }
}

/// A paragraph or a heading between "2." and "3." makes two lists for Markdown, and one for a
/// reader.
fn add_continued_lists(blocks: &[Block<'_>], in_order: &mut BTreeSet<usize>) {
    let mut previous_list_counts = false;
    for (index, block) in blocks.iter().enumerate() {
        let Shape::Numbered(first_number) = block.shape else {
            continue;
        };
        if first_number > 1 && previous_list_counts {
            in_order.insert(index);
        }
        previous_list_counts = in_order.contains(&index);
    }
}

/// The positions of the blocks that a heading or a label calls optional.
fn optional_blocks(blocks: &[Block<'_>]) -> BTreeSet<usize> {
    let mut optional = BTreeSet::new();
    for (index, block) in blocks.iter().enumerate() {
        let is_caption = matches!(block.shape, Shape::Heading(_) | Shape::Label);
        if !is_caption || block.is_title() || !says_optional(block.source) {
            continue;
        }
        for covered in scope(blocks, index) {
            // What a label says of its list does not reach past the next paragraph.
            if block.shape == Shape::Label && blocks[covered].shape == Shape::Prose {
                break;
            }
            optional.insert(covered);
        }
    }
    optional
}

/// A heading with its section, sub-headings included; or a label with all up to the next label or
/// heading.
fn scope(blocks: &[Block<'_>], start: usize) -> Range<usize> {
    let ends_scope = |next: &Block<'_>| match (blocks[start].shape, next.shape) {
        (Shape::Heading(level), Shape::Heading(next_level)) => next_level <= level,
        (Shape::Label, Shape::Heading(_) | Shape::Label) => true,
        _ => false,
    };
    let length = blocks[start + 1..]
        .iter()
        .take_while(|next| !ends_scope(next))
        .count();
    start..start + 1 + length
}

/// The paragraphs that directly follow a list.
fn prose_after(blocks: &[Block<'_>], list: usize) -> Range<usize> {
    let length = blocks[list + 1..]
        .iter()
        .take_while(|next| next.shape == Shape::Prose)
        .count();
    list + 1..list + 1 + length
}

#[cfg(test)]
mod tests;
