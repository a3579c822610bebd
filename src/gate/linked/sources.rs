//! The protected files that may link to others or import them.
//!
//! Every run and every review asks for them, each with a `Repo` of its own. So the process remembers each
//! folder and file by its id, and a new commit costs only what it changed.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, ensure};

use crate::git::{Entry, Mode, Repo};
use crate::model::config::Config;
use crate::model::entrypoint::imports::{Import, has_text_extension, imports};
use crate::model::names::{RepoPath, Sha};
use crate::model::{decode, layout};

const MAX_REMEMBERED: usize = 100_000;
/// A few small trees that name each other can unfold without end.
const MAX_FOLDERS: usize = 1_000_000;
const MAX_DEPTH: usize = 200;

type Sources = Arc<Vec<(RepoPath, Entry)>>;

#[derive(Default)]
struct Memory {
    /// What `folders` was found with.
    rules: Rules,
    /// The path is part of the key because protection depends on it.
    folders: HashMap<(RepoPath, Sha), Sources>,
    imports: HashMap<Sha, Arc<Vec<Import>>>,
}

/// All of the config that `Config::is_protected` reads.
#[derive(Default, PartialEq)]
struct Rules {
    task_folders: Vec<String>,
    patterns: Vec<String>,
    skills: Vec<String>,
}

/// The protected links and text files of a tree, by path.
pub fn protected_sources(
    repo: &Repo,
    tree: Sha,
    config: &Config,
) -> Result<Vec<(RepoPath, Entry)>> {
    memory().sources(repo, tree, config)
}

pub fn imports_of(repo: &Repo, blob: Sha) -> Result<Arc<Vec<Import>>> {
    if let Some(known) = memory().imports.get(&blob) {
        return Ok(known.clone());
    }
    let found = Arc::new(imports(&repo.parse(blob, decode)?.unwrap_or_default()));
    memory().imports.insert(blob, found.clone());
    Ok(found)
}

fn memory() -> MutexGuard<'static, Memory> {
    static MEMORY: LazyLock<Mutex<Memory>> = LazyLock::new(Mutex::default);
    MEMORY.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Rules {
    fn of(config: &Config) -> Self {
        let skills = config
            .agents
            .values()
            .flat_map(|agent| agent.value.skills.iter());
        Self {
            task_folders: config
                .tasks
                .iter()
                .map(|folder| folder.0.to_string())
                .collect(),
            patterns: config
                .guards
                .protect
                .iter()
                .map(|pattern| pattern.as_str().into())
                .collect(),
            skills: skills.map(ToString::to_string).collect(),
        }
    }
}

impl Memory {
    fn sources(
        &mut self,
        repo: &Repo,
        tree: Sha,
        config: &Config,
    ) -> Result<Vec<(RepoPath, Entry)>> {
        let rules = Rules::of(config);
        if rules != self.rules || self.folders.len() + self.imports.len() > MAX_REMEMBERED {
            *self = Self {
                rules,
                ..Self::default()
            };
        }
        let mut sources = self
            .in_folder(repo, config, RepoPath::root(), tree)?
            .to_vec();
        sources.sort_by(|(one, _), (other, _)| one.cmp(other));
        Ok(sources)
    }

    fn in_folder(
        &mut self,
        repo: &Repo,
        config: &Config,
        folder: RepoPath,
        id: Sha,
    ) -> Result<Sources> {
        if let Some(known) = self.folders.get(&(folder.clone(), id)) {
            return Ok(known.clone());
        }
        ensure!(
            self.folders.len() <= MAX_FOLDERS,
            "there are more than {MAX_FOLDERS} folders"
        );
        ensure!(
            folder.split('/').count() <= MAX_DEPTH,
            "folders are nested more than {MAX_DEPTH} deep"
        );
        let mut sources = Vec::new();
        for (path, entry) in repo.search_folder(id, &folder, has_text_extension)? {
            if entry.mode == Mode::Folder {
                // Tasks and handoffs are many, and are neither rules nor links to rules.
                if !config.in_task_folder(&path) && *path != *layout::HANDOFFS {
                    sources.extend_from_slice(&self.in_folder(repo, config, path, entry.id)?);
                }
            } else if config.is_protected(&path)
                || entry.mode == Mode::Symlink && holds_protected_files(config, &path)
            {
                sources.push((path, entry));
            }
        }
        let sources = Arc::new(sources);
        self.folders.insert((folder, id), sources.clone());
        Ok(sources)
    }
}

/// `agents` is not protected itself, but if it is a link, it decides where the rules in it come from.
fn holds_protected_files(config: &Config, folder: &RepoPath) -> bool {
    let has_skills = config
        .agents
        .values()
        .any(|agent| !agent.value.skills.is_empty());
    config.is_protected(&folder.child("rules.md")) || **folder == *layout::SKILLS && has_skills
}

#[cfg(test)]
#[allow(
    clippy::disallowed_methods,
    reason = "the test makes its repo with real git"
)]
mod tests {
    use std::path::Path;
    use std::process::Command;

    use super::*;

    /// Runs a script and commits what it wrote.
    fn commit(folder: &Path, script: &str) {
        let script = format!(
            "set -e; git init -qb main; {script}; git add .; git -c user.name=a -c user.email=a@b commit -qm a"
        );
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &script])
            .current_dir(folder)
            .env("GIT_CONFIG_GLOBAL", "/dev/null");
        assert!(shell.output().unwrap().status.success());
    }

    fn sources(memory: &mut Memory, folder: &Path, config: &str) -> Vec<String> {
        let repo = Repo::open(folder).unwrap();
        let tree = repo.tree_of(repo.branch("main").unwrap()).unwrap();
        let config = format!("{config}\nagents: {{claude: {{kind: claude}}}}");
        let config = Config::parse(config.as_bytes()).unwrap();
        memory
            .sources(&repo, tree, &config)
            .unwrap()
            .iter()
            .map(|(path, _)| path.to_string())
            .collect()
    }

    #[test]
    fn only_changed_folders_are_read_again_unless_the_rules_change() {
        let temporary = tempfile::tempdir().unwrap();
        let folder = temporary.path();
        let mut memory = Memory::default();
        commit(
            folder,
            "mkdir -p agents docs app/deep; touch agents/a.md docs/a.md app/deep/main.c",
        );
        assert_eq!(sources(&mut memory, folder, "version: 1"), ["agents/a.md"]);

        // The unchanged folder's tree is deleted, so reading it again would fail.
        commit(folder, "touch docs/AGENTS.md");
        let object = "$(git rev-parse main:app/deep | sed 's|..|.git/objects/&/|')";
        let shell = |script: String| {
            Command::new("sh")
                .args(["-c", &script])
                .current_dir(folder)
                .status()
                .unwrap()
        };
        assert!(shell(format!("path={object}; echo $path >where; mv $path kept")).success());
        assert_eq!(
            sources(&mut memory, folder, "version: 1"),
            ["agents/a.md", "docs/AGENTS.md"]
        );

        assert!(shell("mv kept $(cat where)".into()).success());
        let stricter = "version: 1\nguards: {protect: [docs]}";
        assert_eq!(
            sources(&mut memory, folder, stricter),
            ["agents/a.md", "docs/AGENTS.md", "docs/a.md"]
        );
    }
}
