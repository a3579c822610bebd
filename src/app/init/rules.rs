//! The rules that a repo already has for Claude Code and Gemini CLI.
//!
//! agentlab starts those CLIs so that they load no file of the repo by themselves, so a new
//! entrypoint must list the rules.

use anyhow::Result;

use super::target::InitTarget;
use crate::git::Repo;
use crate::model::layout;
use crate::model::names::Sha;

const FILES: [&str; 4] = [
    "CLAUDE.md",
    ".claude/CLAUDE.md",
    "GEMINI.md",
    ".gemini/GEMINI.md",
];
const FOLDER: &str = ".claude/rules";

#[derive(Default)]
pub struct ExistingRules {
    /// The paths and globs that the read order is to name.
    pub names: Vec<String>,
    /// The files that are only in the working tree, and must be committed.
    pub uncommitted: Vec<String>,
}

impl ExistingRules {
    pub fn find(target: &InitTarget) -> Result<Self> {
        let mut rules = Self::default();
        if let Some((repo, head)) = target.history() {
            rules.names = committed_rules(repo, repo.tree_of(head)?)?;
        }
        for path in FILES {
            let metadata = target.folder.join(path).symlink_metadata();
            let is_file = metadata.is_ok_and(|metadata| metadata.is_file());
            // A file that git ignores is somebody's own.
            let is_private = match &target.repo {
                Some(repo) => repo.is_bare() || repo.ignores(path),
                None => false,
            };
            let mut names = rules.names.iter();
            let is_committed = names.any(|name| name.eq_ignore_ascii_case(path));
            if is_file && !is_private && !is_committed {
                rules.names.push(path.into());
                rules.uncommitted.push(path.into());
            }
        }
        Ok(rules)
    }

    /// The template of the entrypoint, with these rules under its first item.
    pub fn listed_in(&self, template: &str) -> String {
        let mut entrypoint = String::new();
        for line in template.split_inclusive('\n') {
            entrypoint += line;
            if line.starts_with("1. ") {
                for name in &self.names {
                    entrypoint += &format!("   - `{name}`: more rules for every agent.\n");
                }
            }
        }
        entrypoint
    }
}

fn committed_rules(repo: &Repo, tree: Sha) -> Result<Vec<String>> {
    let folded_files = FILES.map(layout::fold);
    let is_rules_file = |path: &str| folded_files.contains(&layout::fold(path));
    let found = repo.search(
        tree,
        |folder| !folder.contains('/'),
        |folder, name| is_rules_file(&folder.child(name)),
    )?;
    let mut names = Vec::new();
    for (path, _) in found {
        // The search returns every link too, whatever its name and wherever it leads.
        if is_rules_file(&path) && repo.route(tree, &path)?.file().is_some() {
            names.push(path.to_string());
        }
    }
    let folder = repo.route(tree, &FOLDER.parse().map_err(anyhow::Error::msg)?)?;
    if folder.entry.is_some_and(|entry| entry.folder().is_some()) {
        names.push(format!("{FOLDER}/**/*.md"));
    }
    Ok(names)
}
