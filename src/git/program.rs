//! The `git` program, for what libgit2 does not do: signing, packs and the person's working tree.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, bail};

use super::Repo;
use crate::base::problem::problem;
use crate::model::names::{RepoPath, Sha};

impl Repo {
    pub fn init(path: &Path) -> Result<Self> {
        run(
            git(path).args(["init", "--quiet", "--initial-branch=main"]),
            "",
        )?;
        Self::open(path)
    }

    /// A setting as git itself sees it, includes and all.
    pub fn setting(&self, key: &str) -> Option<String> {
        config_at(&self.folder, key)
    }

    /// Changes a setting of this repo only.
    pub fn set(&self, key: &str, value: &str) -> Result<()> {
        run(
            git(&self.folder).args(["config", "--local", key, value]),
            "",
        )
        .map(drop)
    }

    /// Whether git knows whose name to put on a commit.
    pub fn has_identity(&self) -> bool {
        run(git(&self.folder).args(["var", "GIT_COMMITTER_IDENT"]), "").is_ok()
    }

    /// The tree that `git commit` would record now. In a hook, git may be using an index of its own.
    pub fn staged_tree(&self) -> Result<Sha> {
        let mut command = git(&self.folder);
        command.envs(std::env::var_os("GIT_INDEX_FILE").map(|index| ("GIT_INDEX_FILE", index)));
        run(command.arg("write-tree"), "")?
            .parse()
            .map_err(anyhow::Error::msg)
    }

    /// Every path under these folders that a commit up to `head` has deleted or renamed.
    pub fn deleted_paths<'a>(
        &self,
        head: Sha,
        folders: impl Iterator<Item = &'a str>,
    ) -> Result<Vec<RepoPath>> {
        let mut command = git(&self.folder);
        command.args([
            "--literal-pathspecs",
            "log",
            "--format=",
            "--name-only",
            "-z",
            "--no-renames",
        ]);
        command
            .args([
                "--no-show-signature",
                "--diff-filter=D",
                &head.to_string(),
                "--",
            ])
            .args(folders);
        Ok(run(&mut command, "")?
            .split('\0')
            .filter_map(|path| path.parse().ok())
            .collect())
    }

    /// libgit2 never packs, and each record in the ledger is several loose objects.
    pub fn repack(&self) -> Result<()> {
        run(
            git(&self.folder).args([
                "-c",
                "gc.auto=1000",
                "-c",
                "gc.autoDetach=false",
                // Whatever the repo's own setting, it must spare objects that are written but not yet on a branch.
                "-c",
                "gc.pruneExpire=2.weeks.ago",
                "gc",
                "--auto",
                "--quiet",
            ]),
            "",
        )
        .map(drop)
    }

    /// Starts writing, to its stdout, a pack of everything that `wanted` needs and `known` lacks.
    pub fn pack(&self, wanted: &[Sha], known: &[Sha]) -> Result<std::process::Child> {
        let mut command = git(&self.folder);
        command.args([
            "pack-objects",
            "--quiet",
            "--revs",
            "--delta-base-offset",
            "--stdout",
        ]);
        let wanted = wanted.iter().map(|commit| format!("{commit}\n"));
        let known = known
            .iter()
            .filter(|commit| self.has_commit(**commit))
            .map(|commit| format!("^{commit}\n"));
        start(&mut command, &wanted.chain(known).collect::<String>())
    }
}

pub(super) fn git(folder: &Path) -> Command {
    #[expect(clippy::disallowed_methods, reason = "this is where git is started")]
    let mut command = Command::new("git");
    // Hooks may live in the tree (`core.hooksPath`), where merged work could have changed them.
    command
        .arg("-C")
        .arg(folder)
        .args(["-c", "core.hooksPath=/dev/null"]);
    // By default git syncs only packs to the disk. One older than 2.36 ignores this.
    command.args(["-c", "core.fsync=all"]);
    // libgit2 sees no replacement objects, and both must see one history.
    command.env("GIT_NO_REPLACE_OBJECTS", "1");
    // Set when agentlab is itself run from a hook.
    for variable in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX"] {
        command.env_remove(variable);
    }
    command
}

/// Returns what git printed. If it fails, the error is what it complained of.
pub(super) fn run(command: &mut Command, input: &str) -> Result<String> {
    let output = start(command, input)?.wait_with_output()?;
    if !output.status.success() {
        bail!("{}", complaint(&output.stderr));
    }
    Ok(String::from_utf8_lossy(&output.stdout)
        .trim_end()
        .to_owned())
}

/// As [`run`], for a command that talks to a remote and so may never end.
pub(super) fn run_within(command: &mut Command, limit: Duration) -> Result<()> {
    let child = start(command, "")?;
    let pid = rustix::process::Pid::from_child(&child);
    let (sender, receiver) = std::sync::mpsc::channel();
    // The thread is left behind if ssh outlives git and holds the pipes open.
    std::thread::spawn(move || sender.send(child.wait_with_output()));
    let Ok(output) = receiver.recv_timeout(limit) else {
        let _ = rustix::process::kill_process(pid, rustix::process::Signal::TERM);
        return Err(NoAnswer(limit).into());
    };
    let output = output?;
    if !output.status.success() {
        bail!("{}", complaint(&output.stderr));
    }
    Ok(())
}

/// A fetch or a push was given up after this long.
#[derive(Debug)]
pub struct NoAnswer(pub Duration);

impl std::fmt::Display for NoAnswer {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            formatter,
            "it did not answer within {}s; `git config agentlab.remoteTimeout SECONDS` allows longer",
            self.0.as_secs()
        )
    }
}

impl std::error::Error for NoAnswer {}

pub(super) fn complaint(stderr: &[u8]) -> String {
    let text = String::from_utf8_lossy(stderr);
    let lines = text.lines().map(|line| {
        line.trim()
            .trim_start_matches("fatal: ")
            .trim_start_matches("error: ")
    });
    lines
        .filter(|line| !line.is_empty() && !line.starts_with("hint:"))
        .collect::<Vec<_>>()
        .join(" ")
}

pub(super) fn config_at(folder: &Path, key: &str) -> Option<String> {
    run(git(folder).args(["config", "--get", key]), "").ok()
}

fn start(command: &mut Command, input: &str) -> Result<std::process::Child> {
    let mut child = (command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn())
    .map_err(|error| {
        problem(
            format!("git could not start: {error}"),
            "install git 2.34 or later",
        )
    })?;
    // If git has already given up, its own complaint is the better error.
    let _ = child
        .stdin
        .take()
        .map(|mut stdin| stdin.write_all(input.as_bytes()));
    Ok(child)
}
