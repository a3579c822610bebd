//! The protected files that may link to others or import them.
//!
//! Every run and every review asks for them, each with a `Repo` of its own. So the process caches
//! each folder and file by its id, and a new commit costs only what it changed.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use parking_lot::Mutex;

use crate::git::{Entry, Mode, Repo, SearchCache};
use crate::model::config::Config;
use crate::model::entrypoint::imports::{Import, has_text_extension, imports};
use crate::model::names::{RepoPath, Sha};
use crate::model::{decode, layout};

const MAX_CACHED: usize = 100_000;

static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);

/// Projects have other rules than the control repo, and a run asks about both.
static PROJECTS_CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Cache {
    /// What `folders` was found with.
    rules: Rules,
    folders: SearchCache,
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
    let cache = match config.scope {
        Some(_) => &PROJECTS_CACHE,
        None => &CACHE,
    };
    cache.lock().sources(repo, tree, config)
}

pub fn imports_of(repo: &Repo, blob: Sha) -> Result<Arc<Vec<Import>>> {
    if let Some(known) = CACHE.lock().imports.get(&blob) {
        return Ok(known.clone());
    }
    let text = repo.parse(blob, decode)?.unwrap_or_default();
    let found = Arc::new(imports(&text));
    CACHE.lock().imports.insert(blob, found.clone());
    Ok(found)
}

impl Rules {
    fn of(config: &Config) -> Self {
        let task_folders = config.tasks.iter().map(|folder| folder.0.to_string());
        let patterns = config.guards.protect.iter();
        let agents = config.agents.values();
        let skills = agents.flat_map(|agent| agent.value.skills.iter());
        Self {
            task_folders: task_folders.collect(),
            patterns: patterns.map(|pattern| pattern.as_str().into()).collect(),
            skills: skills.map(ToString::to_string).collect(),
        }
    }
}

impl Cache {
    fn sources(
        &mut self,
        repo: &Repo,
        tree: Sha,
        config: &Config,
    ) -> Result<Vec<(RepoPath, Entry)>> {
        let rules = Rules::of(config);
        if rules != self.rules || self.folders.folder_count() + self.imports.len() > MAX_CACHED {
            *self = Self {
                rules,
                ..Self::default()
            };
        }
        let mut sources = repo.search_with(
            &mut self.folders,
            tree,
            // Tasks, handoffs and deliveries are many, and are neither rules nor links to rules.
            |folder| {
                !config.in_task_folder(folder)
                    && ![layout::HANDOFFS, layout::DELIVERIES].contains(&&**folder)
            },
            |folder, name| has_text_extension(name) && config.is_protected(&folder.child(name)),
        )?;
        sources.retain(|(path, entry)| {
            entry.mode != Mode::Symlink
                || config.is_protected(path)
                || holds_protected_files(config, path)
        });
        Ok(sources)
    }
}

/// A folder such as `agents` is not protected itself. But if it is a link, it decides where the
/// rules in it come from.
fn holds_protected_files(config: &Config, folder: &RepoPath) -> bool {
    let has_skills = config
        .agents
        .values()
        .any(|agent| !agent.value.skills.is_empty());
    config.is_protected(&folder.child("rules.md")) || (**folder == *layout::SKILLS && has_skills)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::git::test_repo::TestRepo;

    fn sources(cache: &mut Cache, test_repo: &TestRepo, config: &str) -> Vec<String> {
        let repo = test_repo.open();
        let tree = repo.tree_of(test_repo.resolve("main")).unwrap();
        let config = format!("{config}\nagents: {{claude: {{kind: claude}}}}");
        let config = Config::parse(config.as_bytes()).unwrap();
        let sources = cache.sources(&repo, tree, &config).unwrap();
        sources.iter().map(|(path, _)| path.to_string()).collect()
    }

    #[test]
    fn only_changed_folders_are_read_again_unless_the_rules_change() {
        let test_repo = TestRepo::empty();
        let mut cache = Cache::default();
        test_repo.run("mkdir -p agents docs app/deep");
        test_repo.run("touch agents/a.md docs/a.md app/deep/main.c; save");
        assert_eq!(
            sources(&mut cache, &test_repo, "version: 1"),
            ["agents/a.md"]
        );

        // The unchanged folder's tree is moved away, so reading it again would fail.
        test_repo.run(
            "touch docs/AGENTS.md; save
             git rev-parse main:app/deep | sed 's|..|.git/objects/&/|' >where
             mv $(cat where) kept",
        );
        assert_eq!(
            sources(&mut cache, &test_repo, "version: 1"),
            ["agents/a.md", "docs/AGENTS.md"]
        );

        test_repo.run("mv kept $(cat where)");
        let stricter = "version: 1\nguards: {protect: [docs]}";
        assert_eq!(
            sources(&mut cache, &test_repo, stricter),
            ["agents/a.md", "docs/AGENTS.md", "docs/a.md"]
        );
    }
}
