//! The rules that a repo already has for Claude Code and Gemini CLI. agentlab starts those so that they load no
//! file of the repo by themselves, so a new entrypoint must list them.

use anyhow::Result;

use super::InitTarget;
use crate::app::briefing::reading::{ReadingSource, unread};
use crate::base::text;
use crate::cli::terminal::{YELLOW, paint, say};
use crate::git::Repo;
use crate::model::layout;

const FILES: [&str; 4] = [
    "claude.md",
    ".claude/claude.md",
    "gemini.md",
    ".gemini/gemini.md",
];
const FOLDER: &str = ".claude/rules";

#[derive(Default)]
pub struct Adopted {
    /// As the read order names them.
    pub names: Vec<String>,
    /// The files that are only in the working tree, and must be committed.
    pub uncommitted: Vec<String>,
}

impl Adopted {
    pub fn find(site: &InitTarget) -> Result<Self> {
        let mut adopted = Self::default();
        if let (Some(repo), Some(head)) = (&site.repo, site.head) {
            let tree = repo.tree_of(head)?;
            let is_adopted = |path: &str| FILES.contains(&layout::fold(path).as_str());
            let found = repo.search(
                tree,
                |folder| !folder.contains('/'),
                |folder, name| is_adopted(&folder.child(name)),
            )?;
            for (path, _) in found {
                if is_adopted(&path) && repo.route(tree, &path)?.file().is_some() {
                    adopted.names.push(path.to_string());
                }
            }
            let folder = repo.route(tree, &FOLDER.parse().map_err(anyhow::Error::msg)?)?;
            if folder.entry.is_some_and(|entry| entry.folder().is_some()) {
                adopted.names.push(format!("{FOLDER}/**/*.md"));
            }
        }
        for path in [
            "CLAUDE.md",
            ".claude/CLAUDE.md",
            "GEMINI.md",
            ".gemini/GEMINI.md",
        ] {
            let is_file = site
                .folder
                .join(path)
                .symlink_metadata()
                .is_ok_and(|file| file.is_file());
            // A file that git ignores is somebody's own.
            let is_private = site
                .repo
                .as_ref()
                .is_some_and(|repo| repo.is_bare() || repo.ignores(path));
            let is_listed = adopted
                .names
                .iter()
                .any(|name| name.eq_ignore_ascii_case(path));
            if is_file && !is_private && !is_listed {
                adopted.names.push(path.into());
                adopted.uncommitted.push(path.into());
            }
        }
        Ok(adopted)
    }

    /// The template of the entrypoint, with these rules under its first item.
    pub fn listed_in(&self, template: &str) -> String {
        let mut entrypoint = String::new();
        for line in template.split_inclusive('\n') {
            entrypoint += line;
            if line.starts_with("1. ") {
                entrypoint.extend(
                    self.names
                        .iter()
                        .map(|name| format!("   - `{name}`: more rules for every agent.\n")),
                );
            }
        }
        entrypoint
    }
}

/// Names what the repo's agents are not given, once it is set up.
pub fn print_unread(repo: &Repo, shelf: ReadingSource<'_>) -> Result<()> {
    for unread in unread::unread(repo, shelf)? {
        say!(
            "{} {}: {}",
            paint(YELLOW, "warning:"),
            text::line(&unread.path),
            text::line(&unread.message)
        );
    }
    Ok(())
}
