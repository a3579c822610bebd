//! Chooses the task files and handoffs that a run's checkout omits, so that the cost of a run does
//! not grow with the number of tasks.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use parking_lot::Mutex;

use super::grants::code_list;
use crate::git::{Entry, Mode, Repo};
use crate::model::config::Config;
use crate::model::layout;
use crate::model::names::{RepoPath, Sha};
use crate::protocol::message::{File, SparseCheckout};

/// A folder with fewer task files or handoffs than this is checked out.
const MIN_OMITTED_FILES: usize = 500;
/// If a run needs more from the omitted folders than this, nothing is omitted.
const MAX_GIVEN_FILES: usize = 1000;
const MAX_GIVEN_BYTES: usize = 2 << 20;

/// What each folder held when it was last read. Reading a large one takes milliseconds, and most
/// runs find it as the run before did.
static LAST_READ: Mutex<BTreeMap<String, LargeFolder>> = Mutex::new(BTreeMap::new());

/// A folder that can be omitted.
#[derive(Clone)]
struct LargeFolder {
    tree: Sha,
    file_count: usize,
    /// The names of its files that belong to no task, such as a README.
    other_files: Vec<String>,
}

/// The large folders of a run's first commit, by path.
#[derive(Clone, Default)]
pub struct FoldersToOmit(BTreeMap<String, LargeFolder>);

impl FoldersToOmit {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// The run that a checkout is for.
pub struct CheckoutNeeds {
    pub trunk: Sha,
    pub start: Sha,
    /// The files that it must have, if `start` has them.
    pub paths: Vec<RepoPath>,
}

/// Returns `None` if every file is to be checked out.
pub fn choose(
    repo: &Repo,
    folders: &FoldersToOmit,
    needs: &CheckoutNeeds,
) -> Result<Option<SparseCheckout>> {
    if folders.is_empty() {
        return Ok(None);
    }
    let start_tree = repo.tree_of(needs.start)?;
    let trunk_tree = repo.tree_of(needs.trunk)?;
    let mut sparse = SparseCheckout::default();
    let mut given = BTreeMap::new();
    for (path, folder) in folders.0.clone() {
        let mut names = BTreeSet::from_iter(folder.other_files);
        for needed in needs.paths.iter().filter(|needed| needed.parent() == path) {
            names.insert(needed.file_name().into());
        }
        if start_tree != trunk_tree {
            for change in repo.changes_under(&path, Some(trunk_tree), start_tree)? {
                names.insert(change.path.file_name().into());
            }
        }
        let files = look_up(repo, folder.tree, &names)?;
        let absent_count = folder.file_count - files.len();
        for (name, entry) in files {
            given.insert(format!("{path}/{name}"), entry);
        }
        sparse.omitted_folders.insert(path, absent_count);
    }

    // The guest checks out trunk in the same way after the run.
    include_other_folders(repo, trunk_tree, "", &mut sparse)?;
    if start_tree != trunk_tree {
        include_other_folders(repo, start_tree, "", &mut sparse)?;
    }
    let mut all_folders = sparse
        .omitted_folders
        .keys()
        .chain(&sparse.included_folders);
    if !all_folders.all(|path| is_plain_name(path)) {
        return Ok(None);
    }
    let Some(given_files) = read_files(repo, given)? else {
        return Ok(None);
    };
    sparse.given_files = given_files;
    Ok(Some(sparse))
}

impl FoldersToOmit {
    pub fn find(repo: &Repo, config: &Config, start: Sha) -> Result<Self> {
        let mut folders = Self::default();
        // These commands may read any file, and the agent must be able to run them as agentlab
        // will.
        if !config.checks.is_empty() || config.workspace.setup.is_some() {
            return Ok(folders);
        }
        let root = repo.tree_of(start)?;
        let task_folders = config.tasks.iter().map(|folder| folder.0.to_string());
        for path in task_folders.chain([layout::HANDOFFS.into()]) {
            if let Some(folder) = large_folder(repo, root, &path)? {
                folders.0.insert(path, folder);
            }
        }
        Ok(folders)
    }

    /// Returns the item of a briefing that tells the agent how to get at the omitted files, if any.
    pub fn explain(&self) -> Option<String> {
        if self.0.is_empty() {
            return None;
        }
        Some(format!(
            "To save time, most files in {} may not be checked out. They are still on the branch: \
             read one with `git show HEAD:PATH`, and search them with `git grep --cached`. Run \
             `git sparse-checkout disable` to get them all, and before you change, move or delete \
             any that is absent. Otherwise what you write to it is added after its old text.",
            code_list(self.0.keys())
        ))
    }
}

fn large_folder(repo: &Repo, root: Sha, path: &str) -> Result<Option<LargeFolder>> {
    if path.is_empty() {
        return Ok(None);
    }
    let Some(tree) = repo.entry(root, path)?.and_then(Entry::folder) else {
        return Ok(None);
    };
    if let Some(known) = LAST_READ.lock().get(path)
        && known.tree == tree
    {
        return Ok(Some(known.clone()));
    }
    let children = repo.children(tree)?;
    // The guest can be given only regular files.
    let is_flat = children.iter().all(|(_, entry)| entry.is_regular());
    let file_count = children.len();
    if !is_flat || file_count < MIN_OMITTED_FILES {
        return Ok(None);
    }
    let names = children.into_iter().map(|(name, _)| name);
    let other_files: Vec<String> = names.filter(|name| !belongs_to_a_task(name)).collect();
    if file_count - other_files.len() < MIN_OMITTED_FILES {
        return Ok(None);
    }
    let folder = LargeFolder {
        tree,
        file_count,
        other_files,
    };
    LAST_READ.lock().insert(path.into(), folder.clone());
    Ok(Some(folder))
}

fn belongs_to_a_task(name: &str) -> bool {
    let path = RepoPath::root().child(name);
    layout::is_markdown(&path) && !layout::is_readme(&path) && !layout::is_protected(&path)
}

/// Returns the entries of those names that the folder has.
fn look_up(repo: &Repo, folder: Sha, names: &BTreeSet<String>) -> Result<Vec<(String, Entry)>> {
    let mut found = Vec::new();
    if names.is_empty() {
        return Ok(found);
    }
    for (name, entry) in names.iter().zip(repo.entries(folder, names)?) {
        if let Some(entry) = entry {
            found.push((name.clone(), entry));
        }
    }
    Ok(found)
}

/// Adds each folder that is beside an omitted one, or beside a folder above an omitted one.
///
/// `prefix` is the path of `tree` with a slash at its end, or empty for the root.
fn include_other_folders(
    repo: &Repo,
    tree: Sha,
    prefix: &str,
    sparse: &mut SparseCheckout,
) -> Result<()> {
    for (name, entry) in repo.children(tree)? {
        let path = format!("{prefix}{name}");
        if entry.mode != Mode::Folder || sparse.omitted_folders.contains_key(&path) {
            continue;
        }
        let inner_prefix = format!("{path}/");
        let mut omitted = sparse.omitted_folders.keys();
        if omitted.any(|folder| folder.starts_with(&inner_prefix)) {
            include_other_folders(repo, entry.id, &inner_prefix, sparse)?;
        } else {
            sparse.included_folders.insert(path);
        }
    }
    Ok(())
}

/// Whether the path stands for itself in git's patterns. One that is not UTF-8 does not.
fn is_plain_name(path: &str) -> bool {
    let is_special = |character: char| {
        character.is_control()
            || matches!(
                character,
                '*' | '?' | '[' | '\\' | char::REPLACEMENT_CHARACTER
            )
    };
    !path.contains(is_special)
}

/// Returns `None` if they are too many or too large to send.
fn read_files(
    repo: &Repo,
    entries: BTreeMap<String, Entry>,
) -> Result<Option<BTreeMap<String, File>>> {
    if entries.len() > MAX_GIVEN_FILES {
        return Ok(None);
    }
    let mut files = BTreeMap::new();
    let mut total_bytes = 0;
    for (path, entry) in entries {
        total_bytes += repo.size(entry.id)?;
        if total_bytes > MAX_GIVEN_BYTES {
            return Ok(None);
        }
        let mut file = File::from(repo.blob(entry.id)?);
        file.is_executable = entry.mode == Mode::Executable;
        files.insert(path, file);
    }
    Ok(Some(files))
}
