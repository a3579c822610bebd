//! A whole repo as one file, and a repo made from such a file.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::program::{git, run};
use super::{Repo, sha};
use crate::model::names::Sha;

const STASH_REF: &str = "refs/stash";

/// `git init` sets these for the disk and the folder that a repo is in.
const MACHINE_SETTINGS: [&str; 8] = [
    "core.bare",
    "core.filemode",
    "core.ignorecase",
    "core.precomposeunicode",
    "core.repositoryformatversion",
    "core.sparsecheckout",
    "core.symlinks",
    "core.worktree",
];

/// What a repo has besides its objects and refs.
#[derive(Serialize, Deserialize)]
pub struct RepoSetup {
    is_bare: bool,
    head: Head,
    settings: Vec<Setting>,
    /// Newest first. Only a reflog names the older ones.
    stashes: Vec<Stash>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Head {
    Branch(String),
    Commit(String),
}

#[derive(Serialize, Deserialize)]
struct Setting {
    key: String,
    value: String,
}

#[derive(Serialize, Deserialize)]
struct Stash {
    commit: Sha,
    message: String,
}

impl Repo {
    /// Writes every ref and every stash, with all that they need.
    pub fn write_bundle(&self, to: &Path, setup: &RepoSetup) -> Result<()> {
        let mut command = git(&self.folder);
        command.args(["bundle", "create", "--quiet"]).arg(to);
        // A bundle would make an ordinary ref of such a symbolic one.
        command.args(["--exclude=refs/remotes/*/HEAD", "--glob=refs/*", "HEAD"]);
        run(command.args(setup.stashes.iter().map(|stash| stash.commit.to_string())))?;
        Ok(())
    }

    pub fn setup(&self) -> Result<RepoSetup> {
        let head = match run(git(&self.folder).args(["symbolic-ref", "HEAD"])) {
            Ok(branch) => Head::Branch(branch),
            Err(_) => Head::Commit(self.resolve("HEAD")?.to_string()),
        };
        let listed = run(git(&self.folder).args(["config", "--local", "--list", "--null"]))?;
        let mut settings = Vec::new();
        for entry in listed.split_terminator('\0') {
            // A key with no value means true.
            let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
            if !MACHINE_SETTINGS.contains(&key) && !key.starts_with("extensions.") {
                settings.push(Setting {
                    key: key.into(),
                    value: value.into(),
                });
            }
        }
        Ok(RepoSetup {
            is_bare: self.is_bare(),
            head,
            settings,
            stashes: self.stashes()?,
        })
    }

    fn stashes(&self) -> Result<Vec<Stash>> {
        if self.reference(STASH_REF).is_none() {
            return Ok(Vec::new());
        }
        let reflog = self.git.reflog(STASH_REF)?;
        let stashes = reflog.iter().map(|entry| Stash {
            commit: sha(entry.id_new()),
            message: String::from_utf8_lossy(entry.message_bytes().unwrap_or_default()).into(),
        });
        Ok(stashes.collect())
    }

    /// Makes an empty repo that is bare if the one in `setup` was.
    pub fn init_as(folder: &Path, setup: &RepoSetup) -> Result<Self> {
        let mut init = git(folder);
        init.args(["init", "--quiet", "--template="]);
        if setup.is_bare {
            init.arg("--bare");
        }
        run(&mut init)?;
        Self::open(folder)
    }

    /// Gives an empty repo its refs and its settings. Its files are not checked out yet.
    pub fn fill_from_bundle(self, bundle: &Path, setup: &RepoSetup) -> Result<Self> {
        let folder = &self.folder;
        let mut fetch = git(folder);
        fetch.args([
            "fetch",
            "--quiet",
            "--update-head-ok",
            "--no-write-fetch-head",
        ]);
        run(fetch.arg("--no-auto-gc").arg(bundle).arg("+refs/*:refs/*"))?;
        match &setup.head {
            Head::Branch(name) => run(git(folder).args(["symbolic-ref", "--", "HEAD", name]))?,
            Head::Commit(id) => {
                run(git(folder).args(["update-ref", "--no-deref", "--", "HEAD", id]))?
            }
        };
        if !setup.stashes.is_empty() {
            self.set_reference(STASH_REF, None)?;
        }
        for Stash { commit, message } in setup.stashes.iter().rev() {
            let mut store = git(folder);
            store.args(["update-ref", "--create-reflog", "-m", message]);
            run(store.args([STASH_REF, &commit.to_string()]))?;
        }
        for Setting { key, value } in &setup.settings {
            run(git(folder).args(["config", "--local", "--add", "--", key, value]))?;
        }
        Self::open(folder)
    }

    /// Fills an empty working tree from `HEAD`.
    pub fn check_out_head(&self) -> Result<()> {
        if !self.is_bare() {
            run(git(&self.folder).args(["reset", "--quiet", "--hard", "--no-recurse-submodules"]))?;
        }
        Ok(())
    }
}
