//! A fake workspace's files: a real git clone in a temporary folder.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;

use crate::protocol::KEPT_DIR;
use crate::protocol::message::Checkout;

pub struct FakeClone {
    folder: TempDir,
    /// The commits whose whole history it has.
    pub commits: Vec<String>,
    /// The run that it holds, from its checkout until it is cleared.
    pub checkout: Option<Checkout>,
    /// The files of the run's output folder.
    pub output: BTreeMap<String, String>,
}

impl FakeClone {
    pub fn new() -> Result<Self> {
        Ok(Self {
            folder: tempfile::tempdir()?,
            commits: Vec::new(),
            checkout: None,
            output: BTreeMap::new(),
        })
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().into()
    }

    /// Like the real guest, it reports a run that was never cleared as kept. It keeps no files.
    pub async fn check_out(&mut self, checkout: Checkout, pack: &[u8]) -> Result<Option<String>> {
        let has_work = self.checkout.as_ref().is_some_and(|old| !old.is_scratch);
        let kept = has_work.then(|| format!("{KEPT_DIR}/before-{}", checkout.run));
        self.output.clear();
        if self.commits.is_empty() {
            self.git(&["init", "--quiet", "--template="], &[]).await?;
        }
        if !pack.is_empty() {
            self.git(&["index-pack", "--stdin"], pack).await?;
            self.commits.push(checkout.trunk.clone());
            self.commits.push(checkout.start.clone());
        }
        let Checkout { branch, start, .. } = &checkout;
        self.git(&["checkout", "--force", "-B", branch, start], &[])
            .await?;
        self.git(&["clean", "-ffdx"], &[]).await?;
        self.checkout = Some(checkout);
        Ok(kept)
    }

    pub async fn store_history(&mut self, commit: String, pack: &[u8]) -> Result<()> {
        self.git(&["index-pack", "--stdin"], pack).await?;
        self.commits.push(commit);
        Ok(())
    }

    pub fn write(&self, path: &str, contents: &str) -> Result<()> {
        let path = self.folder.path().join(path);
        fs::create_dir_all(path.parent().context("the path is empty")?)?;
        Ok(fs::write(path, contents)?)
    }

    /// Makes no commit if nothing has changed.
    pub async fn commit_all(&self, message: &str) -> Result<()> {
        self.git(&["add", "--all"], &[]).await?;
        let changed = self.git(&["diff", "--cached", "--name-only"], &[]).await?;
        if !changed.is_empty() {
            self.git(&["commit", "--message", message], &[]).await?;
        }
        Ok(())
    }

    /// Commits what the run left, and returns its head. With `flatten`, that is its only commit.
    pub async fn collect(&self, start: &str, message: &str, flatten: bool) -> Result<String> {
        if flatten {
            self.git(&["reset", "--soft", start], &[]).await?;
        }
        self.commit_all(message).await?;
        let head = self.git(&["rev-parse", "HEAD"], &[]).await?;
        Ok(String::from_utf8(head)?.trim().into())
    }

    pub async fn pack(&self, checkout: &Checkout, head: &str) -> Result<Vec<u8>> {
        let revisions = format!("{head}\n^{}\n^{}\n", checkout.start, checkout.trunk);
        let arguments = ["pack-objects", "--quiet", "--revs", "--stdout"];
        self.git(&arguments, revisions.as_bytes()).await
    }

    pub fn finish(&mut self, keep: bool) -> Option<String> {
        self.output.clear();
        let checkout = self.checkout.take()?;
        keep.then(|| format!("{KEPT_DIR}/{}", checkout.run))
    }

    async fn git(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        #[expect(
            clippy::disallowed_methods,
            reason = "it stands in for the guest's git"
        )]
        // With a bare name and a new PATH, the whole process would be forked, which is slow when it
        // holds a thousand workspaces.
        let mut git = tokio::process::Command::new("/usr/bin/env")
            .arg("git")
            .args(["-c", "user.name=Fake agent"])
            .args(["-c", "user.email=agent@agentlab.invalid"])
            .args(["-c", "maintenance.auto=false"])
            .args(arguments)
            .current_dir(self.folder.path())
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap_or_default())
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let mut stdin = git.stdin.take().context("git has no stdin")?;
        stdin.write_all(input).await?;
        drop(stdin);
        let output = git.wait_with_output().await?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "git {arguments:?}: {complaint}");
        Ok(output.stdout)
    }
}
