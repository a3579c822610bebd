//! Which path in a control repo plays which part.

use super::names::{Name, RepoPath, TaskId};

pub const CONFIG: &str = ".agentlab/config.yaml";
pub const SIGNERS: &str = ".agentlab/allowed_signers";
pub const ALERT_TEMPLATES: &str = ".agentlab/alerts";
pub const TICKET_TEMPLATES: &str = ".agentlab/tickets";
pub const DELIVERIES: &str = ".agentlab/deliveries";
pub const ENTRYPOINT: &str = "LLM-ENTRYPOINT.md";
pub const DEVCONTAINER_DIR: &str = ".devcontainer";
pub const PLANS: &str = "plans";
pub const HANDOFFS: &str = "handoffs";
pub const SKILLS: &str = "skills";
pub const RULES: &str = "agents";

/// Names at the root that decide what agents are told, what they may do, or what CI and hooks run.
const PROTECTED_AT_ROOT: &[&str] = &[
    ".agentlab",
    ".devcontainer",
    ".devcontainer.json",
    ".devcontainer-lock.json",
    "llm-entrypoint.md",
    ".github",
    ".forgejo",
    ".gitea",
    ".gitlab",
    ".gitlab-ci.yml",
    ".circleci",
    ".buildkite",
    ".woodpecker",
    ".woodpecker.yml",
    ".drone.yml",
    ".ci",
    "jenkinsfile",
    ".githooks",
    ".husky",
];

/// Names that git or a vendor's CLI obeys at any depth.
const PROTECTED_ANYWHERE: &[&str] = &[
    "agents.md",
    "agents.override.md",
    "claude.md",
    "claude.local.md",
    "gemini.md",
    ".agents",
    ".claude",
    ".codex",
    ".gemini",
    ".opencode",
    "opencode.json",
    "opencode.jsonc",
    ".mcp.json",
    ".gitattributes",
    ".gitmodules",
    ".lfsconfig",
];

/// Task folders are protected too; only the config knows which they are.
pub fn is_protected(path: &str) -> bool {
    let path = fold(path);
    let parts: Vec<&str> = path.split('/').collect();
    PROTECTED_AT_ROOT.contains(&parts[0])
        || parts.iter().any(|part| PROTECTED_ANYWHERE.contains(part))
        || matches!(parts[..], [RULES, file] if is_markdown(file))
}

/// Whether some coding agent would load this file as its rules.
pub fn is_rules(folder: &str, name: &str) -> bool {
    const NAMES: [&str; 9] = [
        "agents.md",
        "agents.override.md",
        "claude.md",
        "claude.local.md",
        "gemini.md",
        "copilot-instructions.md",
        ".cursorrules",
        ".windsurfrules",
        ".clinerules",
    ];
    let is_prose = is_markdown(name) || name.ends_with(".mdc");
    if NAMES.iter().any(|known| known.eq_ignore_ascii_case(name)) {
        return true;
    }
    is_prose && is_rules_folder(folder) && !name.eq_ignore_ascii_case("readme.md")
}

/// Whether each Markdown file in this folder is a rules file.
pub fn is_rules_folder(folder: &str) -> bool {
    const FOLDERS: [&str; 5] = [
        ".claude/rules",
        ".cursor/rules",
        ".windsurf/rules",
        ".clinerules",
        ".github/instructions",
    ];
    folder == RULES || FOLDERS.iter().any(|known| is_within(folder, known))
}

/// A path as a file system that ignores case sees it. Going through upper case also folds `ſ` and
/// `K`.
pub fn fold(path: &str) -> String {
    if path.is_ascii() {
        return path.to_ascii_lowercase();
    }
    path.to_uppercase().to_lowercase()
}

pub fn is_within(path: &str, folder: &str) -> bool {
    path.strip_prefix(folder)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub fn is_markdown(path: &str) -> bool {
    path.rsplit_once('.')
        .is_some_and(|(_, extension)| extension.eq_ignore_ascii_case("md"))
}

pub fn is_readme(path: &RepoPath) -> bool {
    path.stem().eq_ignore_ascii_case("readme")
}

pub fn is_plan(path: &RepoPath) -> bool {
    is_within(path, PLANS) && is_markdown(path) && !is_readme(path)
}

pub fn handoff(task: &TaskId) -> RepoPath {
    RepoPath::root()
        .child(HANDOFFS)
        .child(&format!("{task}.md"))
}

/// The plan that a task's agent is asked to write.
pub fn plan(task: &TaskId) -> RepoPath {
    RepoPath::root().child(PLANS).child(&format!("{task}.md"))
}

pub fn delivery(task: &TaskId) -> RepoPath {
    RepoPath::root()
        .child(DELIVERIES)
        .child(&format!("{task}.md"))
}

pub fn ticket_template(desk: &Name) -> RepoPath {
    RepoPath::root()
        .child(TICKET_TEMPLATES)
        .child(&format!("{desk}.md"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn protection_ignores_case_and_for_vendor_files_depth() {
        for path in [
            ".AgentLab/config.yaml",
            "src/deep/Claude.md",
            "a/.gemini/x",
            "agents/codex.md",
            "AGENTſ.md",
        ] {
            assert!(is_protected(path), "{path}");
        }
        for path in [
            "agents/planner.py",
            "docs/.github/x",
            "my-claude.md",
            "state/PLAN.md",
        ] {
            assert!(!is_protected(path), "{path}");
        }
    }
}
