//! Keeps the old text of each omitted file that the agent wrote without ever having had it.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::listing::Listing;
use super::{index, omitted};
use crate::git_dir::{self, SparsePatterns};
use crate::paths::in_clone;
use crate::protocol::message::{Checkout, SparseCheckout};
use crate::{files, git};

/// Puts the old text before the agent's in each such file on disk, and returns their paths.
pub async fn restore_old_text(
    sparse: &SparseCheckout,
    checkout: &Checkout,
    listing: &Listing,
) -> Result<Vec<PathBuf>> {
    let mut restored = Vec::new();
    // Writing an omitted file clears its flag, so most runs need not start git here.
    if omitted::has_every_flag(sparse, listing)
        || git_dir::sparse_patterns() == SparsePatterns::ChangedByAgent
    {
        return Ok(restored);
    }
    for file in index::differences_from(&checkout.start).await? {
        let on_disk = in_clone(&file.path);
        if file.status != "M" || !is_omitted(sparse, &file.path) || !files::is_plain_file(&on_disk)
        {
            continue;
        }
        let old_text = git::run_for_bytes(&["cat-file", "blob", &file.in_commit.object]).await?;
        files::make_readable(&on_disk);
        let new_text = fs::read(&on_disk)?;
        if loses_every_line(&old_text, &new_text) {
            files::make_writable(&on_disk);
            fs::write(&on_disk, [old_text, new_text].concat())?;
            restored.push(file.path);
        }
    }
    Ok(restored)
}

fn is_omitted(sparse: &SparseCheckout, path: &Path) -> bool {
    let mut folders = sparse.omitted_folders.keys();
    folders.any(|folder| path.starts_with(folder)) && !omitted::is_given(sparse, path)
}

fn loses_every_line(old_text: &[u8], new_text: &[u8]) -> bool {
    // Appending to a text with no line break at its end changes its last line, and loses nothing.
    if new_text.starts_with(old_text) {
        return false;
    }
    non_blank_lines(old_text).is_disjoint(&non_blank_lines(new_text))
}

fn non_blank_lines(text: &[u8]) -> HashSet<&[u8]> {
    text.split(|byte| *byte == b'\n')
        .map(<[u8]>::trim_ascii)
        .filter(|line| !line.is_empty())
        .collect()
}
