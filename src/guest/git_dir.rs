//! Reads and writes the files in the clone's `.git` directly, which is faster than starting git.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::paths::{GIT_LFS_STORAGE, in_clone, in_git_dir};
use crate::protocol::message::Checkout;
use crate::protocol::{GUEST, REPO_DIR};
use crate::{files, lfs};

/// Line endings and encodings follow the repo's attributes, as in a person's checkout. Filters are
/// off, since a filter is a program that needs a network or a key.
const NO_FILTERS: &str = "* -filter\n";

/// A copy of `packed-refs` as the guest wrote it, with the tags that the host gave.
pub const GIVEN_TAGS_FILE: &str = "given-tags";

pub const PATTERNS_FILE: &str = "info/sparse-checkout";
/// The patterns of the guest's sparse checkout, whenever the guest is not checking out.
pub const INCLUSIVE_PATTERNS: &str = "# Any file may be added. Some are not checked out yet.\n/*\n";
const SPARSE_CONFIG: &str =
    "[core]\n\tsparseCheckout = true\n[advice]\n\tsparseIndexExpanded = false\n";

#[derive(PartialEq)]
pub enum SparsePatterns {
    Absent,
    /// They are as the guest wrote them.
    Inclusive,
    ChangedByAgent,
}

pub fn sparse_patterns() -> SparsePatterns {
    let patterns = in_git_dir(PATTERNS_FILE);
    // `git sparse-checkout` keeps its settings in this file.
    let has_agents_settings = in_git_dir("config.worktree").exists();
    if !patterns.exists() {
        SparsePatterns::Absent
    } else if !has_agents_settings && files::has_content(&patterns, INCLUSIVE_PATTERNS) {
        SparsePatterns::Inclusive
    } else {
        SparsePatterns::ChangedByAgent
    }
}

/// Makes `.git` a repository with agentlab's settings, whatever is or is not there.
pub fn configure(checkout: Option<&Checkout>) -> Result<()> {
    for folder in ["objects/pack", "refs/heads", "hooks"] {
        fs::create_dir_all(in_git_dir(folder))?;
    }
    if !in_git_dir("HEAD").exists() {
        set_head(checkout.map_or("unborn", |checkout| &checkout.branch))?;
    }
    let mut config = config(checkout);
    if sparse_patterns() == SparsePatterns::Inclusive {
        config += SPARSE_CONFIG;
    }
    write_settings(&in_clone(".git"), config, checkout)
}

/// Makes an empty repository whose `HEAD` is detached at the commit.
pub fn create_for_submodule(git_dir: &Path, commit: &str, checkout: &Checkout) -> Result<()> {
    files::remove(git_dir)?;
    for folder in ["objects/pack", "refs/heads", "hooks"] {
        fs::create_dir_all(git_dir.join(folder))?;
    }
    files::write(&git_dir.join("HEAD"), format!("{commit}\n"))?;
    write_settings(git_dir, config(Some(checkout)), Some(checkout))
}

fn write_settings(git_dir: &Path, mut config: String, checkout: Option<&Checkout>) -> Result<()> {
    let mut attributes = NO_FILTERS;
    // The guest's own filter is then the only one that the settings define.
    if lfs::is_in_use(checkout) {
        attributes = "";
        config += &format!(
            "[filter \"lfs\"]\n\tprocess = {GUEST} lfs-filter\n\trequired = true\n\
             [lfs]\n\tstorage = {GIT_LFS_STORAGE}\n"
        );
    }
    files::write_if_different(&git_dir.join("info/attributes"), attributes)?;
    files::write_if_different(&git_dir.join("config"), &config)
}

fn config(checkout: Option<&Checkout>) -> String {
    // Git reads a string that is quoted as in JSON.
    let [name, email] = author(checkout).map(serde_json::Value::from);
    let mut config = format!(
        "[core]\n\trepositoryformatversion = 0\n\tbare = false\n\tlogAllRefUpdates = true\n\
         [gc]\n\tauto = 0\n\
         [user]\n\tname = {name}\n\temail = {email}\n"
    );
    if checkout.is_some_and(|checkout| !checkout.supplies.submodules.is_empty()) {
        config += "[submodule]\n\tactive = .\n";
    }
    config
}

/// Returns the name and the email for commits.
fn author(checkout: Option<&Checkout>) -> [String; 2] {
    if let Some(checkout) = checkout
        && let Some(person) = &checkout.author
    {
        return person.clone();
    }
    let agent = checkout.map_or("agent", |checkout| &checkout.agent);
    [
        format!("{agent} (agent)"),
        format!("{agent}@agentlab.invalid"),
    ]
}

/// Returns the text of a file in `.git`, which is empty if there is no such file.
pub fn read(name: &str) -> String {
    let bytes = fs::read(in_git_dir(name)).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Whether `packed-refs` is absent, or has just the tags that the host gave.
pub fn has_only_given_packed_refs(git_dir: &Path) -> bool {
    let Ok(packed_refs) = fs::read(git_dir.join("packed-refs")) else {
        return true;
    };
    fs::read(git_dir.join(GIVEN_TAGS_FILE)).is_ok_and(|given| given == packed_refs)
}

pub fn is_on_branch(branch: &str) -> bool {
    read("HEAD").trim().strip_prefix("ref: refs/heads/") == Some(branch)
}

pub fn set_head(branch: &str) -> Result<()> {
    files::write(&in_git_dir("HEAD"), format!("ref: refs/heads/{branch}\n"))
}

/// This is false for a branch that git has moved to `packed-refs`, wherever that points.
pub fn branch_file_names(branch: &str, commit: &str) -> bool {
    files::has_content(&branch_file(branch), &format!("{commit}\n"))
}

/// The branch is never left half written. The reflog gets no entry.
pub fn set_branch(branch: &str, commit: &str) -> Result<()> {
    if branch_file_names(branch, commit) {
        return Ok(());
    }
    let path = branch_file(branch);
    let draft = path.with_added_extension("lock");
    files::write(&draft, format!("{commit}\n"))?;
    fs::rename(draft, path)?;
    Ok(())
}

fn branch_file(branch: &str) -> PathBuf {
    in_git_dir("refs/heads").join(branch)
}

pub fn reflog_size() -> u64 {
    fs::metadata(in_git_dir("logs/HEAD")).map_or(0, |metadata| metadata.len())
}

/// Leaves only plain files and folders that git may use, and no lock.
///
/// Every process of the run must be dead, so that none holds a lock.
pub fn repair() {
    let git_dir = in_clone(".git");
    files::make_writable(Path::new(REPO_DIR));
    if !files::is_folder(&git_dir) {
        let _ = files::remove(&git_dir);
        return;
    }
    let objects = git_dir.join("objects");
    let mut folders = vec![git_dir];
    while let Some(folder) = folders.pop() {
        files::make_writable(&folder);
        for entry in files::readable_entries(&folder) {
            let Ok(kind) = entry.file_type() else {
                continue;
            };
            let path = entry.path();
            let is_lock = path.extension() == Some("lock".as_ref());
            if kind.is_dir() {
                folders.push(path);
            } else if !kind.is_file() || is_lock {
                let _ = fs::remove_file(path);
            } else if path.starts_with(&objects) {
                files::make_readable(&path);
            } else {
                files::make_writable(&path);
            }
        }
    }
    // With this file, git would take its settings from another folder.
    let _ = files::remove(&in_git_dir("commondir"));
}
