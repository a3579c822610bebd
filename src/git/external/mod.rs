//! What a tree names and does not hold: submodules, and files whose content is in Git LFS.
//!
//! The tree says what is needed, and only an approval says where it may come from. So no branch,
//! and no trunk that awaits approval, can send this machine to another address.

mod fence;
mod fetch;
mod gitmodules;
mod lfs;
mod scan;
mod submodules;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Result, anyhow};
use regex::Regex;

pub use self::fetch::{ExternalContent, LfsFile};
use self::gitmodules::Gitmodules;
use self::scan::{External, Kind};
use super::Repo;
use super::program::{TimedOut, git, run, run_within};
use crate::base::problem::{one_line, problem};
use crate::base::text;
use crate::model::config::Config;
use crate::model::layout::CONFIG;
use crate::model::names::Sha;

/// A first download may be far larger than any fetch of the control repo.
const MIN_DOWNLOAD_TIMEOUT: Duration = Duration::from_mins(10);
const MAX_CAUSE_CHARS: usize = 400;

/// What an approval says of where content comes from, and of what the work can do without.
#[derive(Clone)]
pub struct ApprovedSources {
    /// Its `.gitmodules` and `.lfsconfig` give the URLs.
    pub tree: Sha,
    pub config: Arc<Config>,
}

impl Repo {
    /// Names all that the tree needs from elsewhere. It is `None` if the tree needs nothing.
    pub fn external_digest(&self, tree: Sha, config: &Config) -> Result<Option<String>> {
        let found = scan::find(self, tree)?;
        let mut entries = Vec::new();
        for external in found.iter() {
            if !is_omitted(config, &external.path) {
                entries.push(format!("{:?} {:?}", external.path, external.kind));
            }
        }
        if entries.is_empty() {
            return Ok(None);
        }
        Ok(Some(text::digest(entries)))
    }

    /// Whether the tree has any submodule or LFS file, omitted or not.
    pub fn has_external(&self, tree: Sha) -> Result<bool> {
        Ok(!scan::find(self, tree)?.is_empty())
    }

    /// Why nothing should run on this tree, if it needs what no fetch could bring.
    pub fn external_refusal(
        &self,
        tree: Sha,
        approved_tree: Sha,
        config: &Config,
    ) -> Result<Option<String>> {
        let Err(error) = self.require_fetchable(&scan::find(self, tree)?, approved_tree, config)
        else {
            return Ok(None);
        };
        Ok(Some(one_line(&error)))
    }

    fn require_fetchable(
        &self,
        found: &[External],
        approved_tree: Sha,
        config: &Config,
    ) -> Result<()> {
        scan::require_complete(found)?;
        let mut gitmodules = Gitmodules::of(self, Some(approved_tree));
        for External { path, kind } in found {
            if is_omitted(config, path) {
                continue;
            }
            match kind {
                Kind::Submodule(_) => drop(gitmodules.entry_for(path, path)?),
                Kind::LfsFile(_) => {}
                Kind::UnreadablePointer => return Err(unreadable_pointer(path)),
            }
        }
        Ok(())
    }
}

fn is_omitted(config: &Config, path: &Path) -> bool {
    config.omit.matches(&path.to_string_lossy())
}

fn unreadable_pointer(path: &Path) -> anyhow::Error {
    cannot_have(
        path,
        "is an LFS pointer that is damaged, or that uses an extension",
        "commit the file again with plain Git LFS",
    )
}

/// The error for a path whose content cannot be had. The `fact` follows the path.
fn cannot_have(path: &Path, fact: &str, fix: &str) -> anyhow::Error {
    let path = path.to_string_lossy();
    let list = serde_json::json!([path]);
    problem(
        format!("{} {fact}", text::line(&path)),
        format!("{fix}, or, if the work can do without it, approve `omit: {list}` in {CONFIG}"),
    )
}

/// The folder, in the control repo's git folder, for all that agentlab fetches.
pub(super) fn own_folder(control: &Repo) -> PathBuf {
    control.git_dir.join("agentlab")
}

/// Makes a repo with no files checked out, in formats that libgit2 reads, and opens it.
pub(super) fn init_repo(folder: &Path) -> Result<Repo> {
    if !folder.join(".git/objects").is_dir() {
        fs::create_dir_all(folder)?;
        let mut command = git(folder);
        command.env("GIT_DEFAULT_HASH", "sha1");
        command.env("GIT_DEFAULT_REF_FORMAT", "files");
        run(command.args(["init", "--quiet", "--template="]))?;
    }
    // If the repo is damaged, the search for it goes on upwards and finds the control repo.
    let repo = Repo::open(folder)?;
    if repo.folder != folder.canonicalize()? {
        let fact = format!("{} is damaged", folder.display());
        return Err(problem(fact, "remove it, and it will be fetched again"));
    }
    Ok(repo)
}

/// Waits until no other thread or process is fetching to the same place.
pub(super) fn lock(control: &Repo, name: &str) -> Result<fs::File> {
    let folder = own_folder(control).join("locks");
    fs::create_dir_all(&folder)?;
    let file = fs::File::create(folder.join(name))?;
    file.lock()?;
    Ok(file)
}

/// Runs a command that downloads, with nobody to type a password.
pub(super) fn download(control: &Repo, command: &mut Command) -> Result<()> {
    let timeout = control.remote_timeout();
    command.env("GIT_TERMINAL_PROMPT", "0");
    command.env("GIT_HTTP_LOW_SPEED_LIMIT", "1");
    command.env("GIT_HTTP_LOW_SPEED_TIME", timeout.as_secs().to_string());
    run_within(command, timeout.max(MIN_DOWNLOAD_TIMEOUT)).map_err(|error| {
        if error.is::<TimedOut>() {
            return error;
        }
        let cause = without_credentials(&error.to_string());
        anyhow!("{}", text::short(&cause, MAX_CAUSE_CHARS))
    })
}

/// A remote's URL may have a password or a token in it, and errors are written to the ledger.
fn without_credentials(text: &str) -> String {
    static CREDENTIALS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(https?://)[^/\s]*@").expect("valid"));
    CREDENTIALS.replace_all(text, "$1").into_owned()
}
