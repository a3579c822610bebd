//! The rules that hold for every file, whichever agent wrote it: a person must be able to review
//! it.

use std::sync::LazyLock;

use anyhow::Result;
use regex::bytes::Regex;

use super::violation::Violation;
use crate::base::text;
use crate::git::{Change, Entry, Mode, Repo, closing};
use crate::model::layout;
use crate::model::names::RepoPath;

/// Pictures, fonts and the like are binary by nature, and nothing runs them.
const MEDIA_EXTENSIONS: &[&str] = &[
    "png", "jpg", "jpeg", "gif", "webp", "avif", "ico", "pdf", "woff", "woff2", "ttf", "otf",
    "mp3", "mp4", "ogg", "wav", "webm",
];

/// The first of these rules that a change breaks.
pub fn check(repo: &Repo, change: &Change) -> Result<Option<Violation>> {
    let Some(new) = change.new else {
        return Ok(None);
    };
    let path = &change.path;
    if change.exact_path.to_str() != Some(&text::line(path)) {
        return Ok(Some(Violation::UnreadableName));
    }
    // An approval's message names each plan exactly, so the name cannot be disarmed there.
    if layout::is_plan(path) && closing::disarm(path) != **path {
        return Ok(Some(Violation::NameClosesIssue));
    }
    if new.mode == Mode::Submodule {
        return Ok(Some(Violation::Submodule));
    }
    if new.mode == Mode::Symlink {
        let target = String::from_utf8_lossy(&repo.blob(new.id)?).into_owned();
        if leaves_tree(path, &target) {
            return Ok(Some(Violation::LinkOutOfTree { target }));
        }
        return Ok(None);
    }
    if !is_media(path, new)
        && let Some(cause) = repo.why_unshown(change)?
    {
        return Ok(Some(Violation::Unshown(cause)));
    }
    if has_conflict_marks(repo, change.new)? && !has_conflict_marks(repo, change.old)? {
        return Ok(Some(Violation::ConflictMarks));
    }
    Ok(None)
}

fn is_media(path: &RepoPath, entry: Entry) -> bool {
    let Some((_, extension)) = path.rsplit_once('.') else {
        return false;
    };
    entry.mode == Mode::File && MEDIA_EXTENSIONS.contains(&extension.to_ascii_lowercase().as_str())
}

fn has_conflict_marks(repo: &Repo, entry: Option<Entry>) -> Result<bool> {
    static MARKS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?ms-u)^<{7} .*?^={7}\r?$.*?^>{7} ").expect("valid"));
    match entry {
        Some(entry) if entry.is_regular() => Ok(MARKS.is_match(&repo.blob(entry.id)?)),
        _ => Ok(false),
    }
}

/// Whether a link may lead out of the tree, or into `.git`.
fn leaves_tree(link: &RepoPath, target: &str) -> bool {
    if target.starts_with('/') {
        return true;
    }
    // After a name, which may itself be a link, there is no telling where `..` leads.
    let is_not_a_name = |part: &&str| matches!(*part, "" | "." | "..");
    let mut from_first_name = target.split('/').skip_while(is_not_a_name);
    if from_first_name.any(|part| part == "..") {
        return true;
    }
    match format!("{}/{target}", link.parent()).parse::<RepoPath>() {
        Ok(path) => layout::is_within(&layout::fold(&path), ".git"),
        Err(_) => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_may_point_anywhere_inside_the_tree() {
        let link = "a/link".parse().unwrap();
        for target in [
            "/etc/passwd",
            "../../x",
            "../.GIT/config",
            "other-link/../x",
        ] {
            assert!(leaves_tree(&link, target), "{target}");
        }
        for target in ["b", "../b/c", "./b"] {
            assert!(!leaves_tree(&link, target), "{target}");
        }
    }
}
