//! A chat's own workspace: as hardened as an agent's, and with no broker at the other end of its pipe.

use std::time::Duration;

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use super::Chat;
use super::output::Output;
use crate::protocol::message::{Channel, Checkout, Exit, Launch, Shortage};
use crate::protocol::{REPO_DIR, USER_HOME};
use crate::runtime::{Engine, Guest, Workspace};
use crate::store::log::Kind;

const SCRIPT: &str = "/tmp/agentlab-block";
/// The commit of trunk that the sandbox's copy was made from. A block may move the copy's own branches.
const COPIED: &str = "refs/agentlab/copied";
/// Prints something if the copy `$1` of the commit `$2` has commits, stashes, tags or branches of its own.
/// It began with two branches: trunk and the chat's.
const LIST_GIT_WORK: &str = r#"set -e; cd "$1"
git rev-list -1 --all --reflog --not "$2"
git for-each-ref --count=1 refs/tags
git for-each-ref refs/heads | sed 1,2d"#;
const MAX_OWN_OUTPUT: usize = 64 << 10;
const OWN_TIMEOUT: Duration = Duration::from_secs(120);

impl Chat {
    /// In order, as far as the first that fails. Returns whether none did.
    pub(super) async fn run(&self, output: &Output, stop: &CancellationToken) -> Result<bool> {
        let opening = stop.run_until_cancelled(self.open_sandbox(output)).await;
        let guest = opening.ok_or_else(|| anyhow::anyhow!("it was stopped before it began"))??;
        let limit = self.approved.config.chat.timeout;
        for (block, number) in self.accepted.iter().zip(1..) {
            let launch = Launch {
                argv: block
                    .language
                    .interpreter()
                    .iter()
                    .chain(&[SCRIPT])
                    .map(ToString::to_string)
                    .collect(),
                env: [("HOME".into(), USER_HOME.into())].into(),
                files: [(SCRIPT.into(), (&block.code).into())].into(),
                ..Launch::default()
            };
            let mut lines = [output.lines(), output.lines()];
            let mut is_late = false;
            let hear = |channel, chunk: &[u8]| {
                lines[channel as usize].push(chunk, |line| output.write(Kind::Output, line))
            };
            let until = async {
                is_late = tokio::time::timeout(limit.0, stop.cancelled())
                    .await
                    .is_err()
            };
            let (exit, shortage) = guest.spawn(launch, hear, until).await?;
            lines
                .iter_mut()
                .for_each(|lines| lines.finish(|line| output.write(Kind::Output, line)));
            let failure = match (exit, shortage) {
                _ if is_late => format!("was stopped after {limit}, its `chat.timeout`"),
                _ if stop.is_cancelled() => "was stopped by the operator".into(),
                (Exit::Code(0), _) => {
                    output.write(Kind::Note, &format!("block {number} succeeded"));
                    continue;
                }
                (_, Some(Shortage::Memory)) => "ran out of memory".into(),
                (_, Some(Shortage::Pids)) => "ran out of processes".into(),
                (_, Some(Shortage::Disk | Shortage::FreeSpace)) => {
                    "ran out of disk (`workspace.disk`)".into()
                }
                (Exit::Code(code), _) => format!("failed with exit code {code}"),
                (Exit::Signal(signal), _) => format!("was killed by signal {signal}"),
            };
            output.write(Kind::Error, &format!("block {number} {failure}"));
            return Ok(false);
        }
        Ok(true)
    }

    /// With its history, its container and its files.
    pub async fn delete(self) -> Result<()> {
        if self
            .history()?
            .0
            .iter()
            .any(|entry| matches!(entry, super::Entry::Accepted { .. }))
        {
            self.workspace().await?.remove().await?;
        }
        self.home
            .create_database()?
            .forget(super::provider::REMEMBERED, &self.session)?;
        self.home.forget_chat(&self.session)
    }

    async fn open_sandbox(&self, output: &Output) -> Result<Guest> {
        let workspace = self.workspace().await?;
        workspace
            .ensure(&self.blueprint, &|line| output.write(Kind::Thought, line))
            .await?;
        let (guest, _) =
            tokio::time::timeout(Duration::from_secs(120), workspace.connect(false)).await??;
        let (trunk_name, head) = &self.trunk;
        let resolve = format!("git -C {REPO_DIR} rev-parse --verify --quiet");
        let copied = format!("{resolve} {COPIED} || {resolve} \"refs/heads/$0\"");
        match workspace.ask(&["sh", "-c", &copied, trunk_name]).await? {
            Some(copied) if copied.trim() == head.to_string() => {}
            Some(copied) => self.refresh(&guest, copied.trim(), output).await?,
            None => {
                if let Some(kept) = self.copy_trunk(&guest).await? {
                    output.write(
                        Kind::Note,
                        &format!("the repo is copied afresh; what was there is in {kept}"),
                    );
                }
            }
        }
        Ok(guest)
    }

    /// Returns the folder to which the earlier copy was moved, if there was one.
    async fn copy_trunk(&self, guest: &Guest) -> Result<Option<String>> {
        let (trunk_name, head) = self.trunk.clone();
        let checkout = Checkout {
            run: self.session.to_string(),
            agent: "chat".into(),
            branch: "agent/chat".into(),
            trunk: head.to_string(),
            start: head.to_string(),
            trunk_name,
            is_scratch: false,
            author: None,
        };
        let kept = guest.check_out(&self.blueprint.repo, checkout).await?;
        run_own(guest, &format!("git update-ref {COPIED} {head}"), &[]).await?;
        Ok(kept)
    }

    /// Replaces the copy of the commit `copied` with one of trunk's head, and keeps what the blocks have made.
    async fn refresh(&self, guest: &Guest, copied: &str, output: &Output) -> Result<()> {
        let (trunk_name, head) = &self.trunk;
        // A checkout empties /tmp, where an earlier block may have left something for this one.
        if run_own(
            guest,
            "mkdir -p ~/.tmp-kept && cp -a /tmp/. ~/.tmp-kept",
            &[],
        )
        .await?
        .is_none()
        {
            output.write(
                Kind::Error,
                "not all of /tmp could be copied, so some of its files are lost",
            );
        }
        let kept = self.copy_trunk(guest).await?;
        if run_own(
            guest,
            "cp -RP ~/.tmp-kept/. /tmp && rm -rf ~/.tmp-kept",
            &[],
        )
        .await?
        .is_none()
        {
            output.write(
                Kind::Error,
                "not all of /tmp could be put back; its files are in ~/.tmp-kept",
            );
        }
        output.write(
            Kind::Note,
            &format!(
                "the copy of the repo now has {trunk_name} as it is at {}",
                head.short()
            ),
        );
        let Some(kept) = kept else { return Ok(()) };
        let Some(left) = run_own(guest, include_str!("refresh.sh"), &[&kept, copied]).await? else {
            output.write(
                Kind::Error,
                &format!("the chat's own files could not all be brought over from {kept}"),
            );
            return Ok(());
        };
        for path in left.lines() {
            output.write(
                Kind::Note,
                &format!("{trunk_name} has changed this too, so the chat's version is {path}"),
            );
        }
        // If git cannot tell, the old copy stays.
        let git_work = run_own(guest, LIST_GIT_WORK, &[&kept, copied]).await?;
        if git_work.is_none_or(|listed| !listed.is_empty()) {
            output.write(
                Kind::Note,
                &format!("the chat's commits, stashes, branches and tags are in {kept}"),
            );
        } else if left.is_empty() {
            run_own(guest, r#"rm -rf "$1""#, &[&kept]).await?;
        }
        Ok(())
    }

    /// No agent's name has a dot, and the sweep spares those that do.
    async fn workspace(&self) -> Result<Workspace> {
        Ok(Workspace::new(
            &Engine::connect(&self.home.repo_id).await?,
            &format!("chat.{}", self.session),
            0,
        ))
    }
}

/// Runs a script of agentlab's own in the copy of the repo. Returns what it printed, or `None` if it failed.
async fn run_own(guest: &Guest, script: &str, arguments: &[&str]) -> Result<Option<String>> {
    const PATH: &str = "/dev/shm/agentlab-script";
    let launch = Launch {
        argv: ["sh", PATH]
            .iter()
            .chain(arguments)
            .map(ToString::to_string)
            .collect(),
        env: [("HOME".into(), USER_HOME.into())].into(),
        files: [(PATH.into(), (&script.to_owned()).into())].into(),
        ..Launch::default()
    };
    let mut printed = Vec::new();
    let hear = |channel, chunk: &[u8]| {
        if matches!(channel, Channel::Stdout) && printed.len() < MAX_OWN_OUTPUT {
            printed.extend_from_slice(chunk);
        }
    };
    let (exit, _) = guest
        .spawn(launch, hear, tokio::time::sleep(OWN_TIMEOUT))
        .await?;
    if !matches!(exit, Exit::Code(0)) {
        return Ok(None);
    }
    Ok(Some(String::from_utf8_lossy(&printed).into_owned()))
}
