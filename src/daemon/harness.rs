//! A control repo in a temporary folder, and a daemon for it on the fake runtime.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tempfile::TempDir;

use super::{IfOwned, Options, up_on};
use crate::app::approve::{Action, ApprovalPreview, ApprovalRequest};
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::daemon_feed::DaemonFeed;
use crate::base::clock;
use crate::git::Repo;
use crate::model::layout::{CONFIG, ENTRYPOINT, SIGNERS};
use crate::model::records::{Outcome, Run};
use crate::model::task_status::State;
use crate::runtime::fake::{FakeRuntime, Script};
use crate::store::StateDir;
use crate::store::secrets::Secrets;

/// A test that takes this long is stuck. It is no measure of speed.
const STUCK_TIMEOUT: Duration = Duration::from_secs(120);

const OPERATOR: &str = "operator@example.com";

/// The config of one agent, whose command the fake runtime never runs.
pub const ONE_AGENT: &str = "agents: {worker: {kind: command, command: [work]}}";

pub struct Harness {
    pub stuck_timeout: Duration,
    pub runtime: FakeRuntime,
    pub feed: Arc<DaemonFeed>,
    /// It holds the repo, agentlab's state and the operator's key.
    folder: TempDir,
    /// The first commit, which is the root of trust.
    root: String,
}

impl Harness {
    /// Makes a repo whose signed first commit has this config, after a version and an image.
    pub fn new(config: &str) -> Self {
        let mut harness = Self {
            stuck_timeout: STUCK_TIMEOUT,
            runtime: FakeRuntime::default(),
            feed: Arc::default(),
            folder: tempfile::tempdir().unwrap(),
            root: String::new(),
        };
        fs::create_dir(harness.repo()).unwrap();
        let key = harness.key().display().to_string();
        harness.run("ssh-keygen", &["-q", "-t", "ed25519", "-N", "", "-f", &key]);
        let public_key = fs::read_to_string(format!("{key}.pub")).unwrap();

        harness.git(&["init", "--quiet", "--initial-branch=main", "--template="]);
        harness.git(&["config", "user.name", "Operator"]);
        harness.git(&["config", "user.email", OPERATOR]);
        harness.git(&["config", "user.signingkey", &key]);
        harness.git(&["config", "gpg.format", "ssh"]);
        harness.git(&["config", "maintenance.auto", "false"]);
        let header = "version: 1\nworkspace: {image: fake}";
        harness.write(CONFIG, &format!("{header}\n{config}\n"));
        harness.write(SIGNERS, &format!("{OPERATOR} {public_key}"));
        harness.write(ENTRYPOINT, "1. AGENTS.md\n");
        harness.write("AGENTS.md", "Do as the task says.\n");
        harness.git(&["add", "--all"]);
        harness.git(&["commit", "--gpg-sign", "--message", "Set up agentlab"]);
        harness.root = harness.git(&["rev-parse", "HEAD"]);
        harness
    }

    pub fn repo(&self) -> PathBuf {
        self.folder.path().join("repo")
    }

    /// The operator's private key.
    pub fn key(&self) -> PathBuf {
        self.folder.path().join("key")
    }

    /// Writes a file in the repo's working tree.
    pub fn write(&self, path: &str, contents: &str) {
        let path = self.repo().join(path);
        fs::create_dir_all(path.parent().unwrap_or(Path::new("."))).unwrap();
        fs::write(path, contents).unwrap();
    }

    pub fn commit_task(&self, id: &str, text: &str) {
        self.write(&format!("tasks/{id}.md"), text);
        self.commit_all(&format!("Write the task {id}"));
    }

    /// Adds these tasks in one commit.
    pub fn commit_tasks(&self, ids: &[String]) {
        for id in ids {
            self.write(&format!("tasks/{id}.md"), "# Write a file\n");
        }
        self.commit_all("Add tasks");
    }

    pub fn commit_all(&self, message: &str) {
        self.git(&["add", "--all"]);
        self.git(&["commit", "--message", message]);
    }

    /// Approves a task's branch, or with `None` trunk as it is.
    pub fn approve(&self, task: Option<&str>) {
        let mut control = self.control();
        let board = control.board(clock::now()).unwrap();
        let request = ApprovalRequest {
            tasks: task.iter().map(|id| board.find(id).unwrap()).collect(),
            ..ApprovalRequest::of(Action::Approve)
        };
        let preview = ApprovalPreview::new(&control, &board, &request).unwrap();
        let ready = preview.into_ready(false).unwrap();
        let key = self.key().display().to_string();
        ready.sign_with_key(&control, &key).unwrap();
    }

    /// Has the agent of each task write `work` in `ID.txt`.
    pub fn let_agents_write_a_file(&self) {
        self.runtime.on_process(|process| {
            Script::default().write(&format!("{}.txt", process.task()), "work")
        });
    }

    /// Whether a workspace's clone has this file now.
    pub fn an_agent_has_written(&self, path: &str) -> bool {
        let mut processes = self.runtime.processes().into_iter();
        processes.any(|process| process.clone.join(path).exists())
    }

    /// A file as the last run of a task left it.
    #[track_caller]
    pub fn file_on_branch(&self, id: &str, path: &str) -> String {
        let run = self.runs_of(id).pop().expect("the task has had no run");
        self.git(&["show", &format!("{}:{path}", run.branch)])
    }

    #[track_caller]
    pub fn runs_of(&self, id: &str) -> Vec<Run> {
        self.board().find(id).unwrap().facts.runs().to_vec()
    }

    /// How each of the task's runs has ended. One that is still open is left out.
    #[track_caller]
    pub fn outcomes_of(&self, id: &str) -> Vec<Outcome> {
        let ends = self.runs_of(id).into_iter().filter_map(|run| run.end);
        ends.map(|end| end.outcome).collect()
    }

    /// Returns what git printed, without the final newline.
    #[track_caller]
    pub fn git(&self, arguments: &[&str]) -> String {
        self.run("git", arguments)
    }

    pub fn control(&self) -> ControlRepo {
        let repo = Repo::open(&self.repo()).unwrap();
        let state_dir = StateDir::under(&self.folder.path().join("state"), "fake".into());
        ControlRepo::open_in(repo, state_dir, Some(&self.root)).unwrap()
    }

    /// The board as a command would read it now.
    pub fn board(&self) -> Board {
        self.control().board(clock::now()).unwrap()
    }

    #[track_caller]
    pub fn state_of(&self, id: &str) -> State {
        self.board().find(id).unwrap().state
    }

    /// Runs a daemon until nothing more can be done, as `agentlab up --once` does.
    pub async fn run_once(&self) -> Result<()> {
        let finished = tokio::time::timeout(self.stuck_timeout, self.daemon(true)).await;
        finished.expect("the daemon is stuck")
    }

    /// Runs a resident daemon until `test` ends. The daemon is then dropped, as in a crash.
    pub async fn with_daemon<T>(&self, test: impl Future<Output = T>) -> T {
        tokio::select! {
            ended = self.daemon(false) => panic!("the daemon ended: {ended:?}"),
            result = tokio::time::timeout(self.stuck_timeout, test) => {
                result.expect("the test is stuck")
            }
        }
    }

    /// Waits until the running daemon has settled a board on which the task is in this state.
    pub async fn wait_for(&self, id: &str, state: State) {
        let mut boards = self.feed.subscribe();
        loop {
            if let Some(published) = self.feed.latest()
                && let Ok(task) = published.board.find(id)
                && task.state == state
            {
                return;
            }
            boards.changed().await.unwrap();
        }
    }

    async fn daemon(&self, once: bool) -> Result<()> {
        let options = Options {
            once,
            if_owned: IfOwned::Refuse,
            secrets: Secrets::default(),
            only_by_hand: false,
            address: None,
            feed: self.feed.clone(),
        };
        up_on(self.runtime.engines(), self.control(), options, || Ok(())).await
    }

    /// Runs a program in the repo, with none of this user's settings.
    #[track_caller]
    fn run(&self, program: &str, arguments: &[&str]) -> String {
        #[expect(clippy::disallowed_methods, reason = "it acts as the operator")]
        let output = Command::new(program)
            .args(arguments)
            .current_dir(self.repo())
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap_or_default())
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .output()
            .unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{program} {arguments:?}: {stderr}");
        String::from_utf8_lossy(&output.stdout).trim_end().into()
    }
}

/// A number that a longer run of a test takes from the environment.
pub fn setting(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |value| value.parse().unwrap())
}

/// Lets the daemon work until the condition holds. Use it inside [`Harness::with_daemon`].
pub async fn wait_until(condition: impl Fn() -> bool) {
    while !condition() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
