//! A repo for unit tests, which shell scripts build with real git.

#![expect(clippy::disallowed_methods, reason = "tests compare with real git")]

use std::process::{Command, Output};

use tempfile::TempDir;

use super::Repo;
use crate::model::layout::{CONFIG, SIGNERS};
use crate::model::names::Sha;

/// Changes to the files of [`TestRepo::with_sample_branches`], many of which collide.
pub const SAMPLE_CHANGES: [&str; 18] = [
    "echo more >>src/a",
    "echo other >>src/a",
    "echo more >>src/deep/c",
    "sed -i 1d src/a",
    "chmod +x src/a",
    "rm src/a",
    "rm src/deep/c",
    "rm src/deep/d",
    "rm -r src/deep",
    "mv src/a one",
    "mv src/a one; echo more >>one",
    "mv src/a two",
    "echo new >src/new",
    "echo other >src/new",
    "mkdir src/new; echo new >src/new/file",
    "rm src/b; mkdir src/b; echo new >src/b/file",
    "ln -s a src/link",
    "echo new >\"src/$(printf 'caf\\351')\"",
];

/// Scripts can call `save`, which commits everything.
const PRELUDE: &str = "save() { git add -A; git commit -qm save --allow-empty; }";

pub struct TestRepo {
    folder: TempDir,
}

impl TestRepo {
    pub fn empty() -> Self {
        let repo = Self {
            folder: tempfile::tempdir().unwrap(),
        };
        repo.run("git init -qb main; git config user.name a; git config user.email a@b");
        repo
    }

    /// `main` has a few files, and the branch `bN` makes change N of [`SAMPLE_CHANGES`].
    pub fn with_sample_branches() -> Self {
        let repo = Self::empty();
        repo.run("mkdir -p src/deep; for f in a b deep/c deep/d; do seq -f $f%g 20 >src/$f; done");
        repo.run("save");
        for (number, change) in SAMPLE_CHANGES.iter().enumerate() {
            repo.run(&format!("git switch -qc b{number} main; {change}; save"));
        }
        repo
    }

    /// Commits a root of trust on the current branch. Its key is `.git/key`.
    pub fn commit_root(&self) -> Sha {
        self.run(&format!(
            "ssh-keygen -q -t ed25519 -N '' -f .git/key; mkdir -p $(dirname {SIGNERS})
             printf 'version: 1\\nagents: {{claude: {{kind: claude}}}}\\n' >{CONFIG}
             echo \"a@b $(cat .git/key.pub)\" >{SIGNERS}; git add -A
             git -c gpg.format=ssh commit -qm Root -S.git/key"
        ));
        self.resolve("HEAD")
    }

    pub fn open(&self) -> Repo {
        Repo::open(self.folder.path()).unwrap()
    }

    pub fn resolve(&self, revision: &str) -> Sha {
        self.open().resolve(revision).unwrap()
    }

    #[track_caller]
    pub fn run(&self, script: &str) {
        let output = self.try_run(script);
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{script}: {errors}");
    }

    pub fn try_run(&self, script: &str) -> Output {
        Command::new("sh")
            .args(["-ec", &format!("{PRELUDE}\n{script}")])
            .current_dir(self.folder.path())
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .output()
            .unwrap()
    }
}
