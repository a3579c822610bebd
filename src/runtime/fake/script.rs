//! What a fake process or job does.

use std::path::PathBuf;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::protocol::message::{Checkout, Launch, Shortage};
use crate::protocol::verdict::{Failure, Rollback, Verdict};

/// A process that the host has started in a workspace.
#[derive(Clone)]
pub struct Process {
    pub workspace: String,
    /// The folder of the workspace's clone.
    pub clone: PathBuf,
    /// What the clone was last checked out for.
    pub checkout: Option<Checkout>,
    pub launch: Arc<Launch>,
}

impl Process {
    pub fn task(&self) -> &str {
        let task = self.launch.env.get("AGENTLAB_TASK");
        task.map_or("", String::as_str)
    }

    /// Only an agent is given a briefing. A check or `workspace.setup` is not.
    pub fn is_agent(&self) -> bool {
        !self.launch.stdin.is_empty()
    }
}

/// Holds a process or a job until the test opens it.
#[derive(Clone, Default)]
pub struct Gate(CancellationToken);

impl Gate {
    pub fn open(&self) {
        self.0.cancel();
    }

    pub(super) async fn opened(&self) {
        self.0.cancelled().await;
    }
}

/// The steps of a process, in order. It then exits, by default with 0.
#[derive(Clone, Default)]
pub struct Script {
    pub(super) steps: Vec<Step>,
    pub(super) exit_code: i32,
}

#[derive(Clone)]
pub(super) enum Step {
    Write { path: String, contents: String },
    WriteOutput { name: String, contents: String },
    Remove { path: String },
    Commit { message: String },
    Print { line: String },
    RunShortOf(Shortage),
    WaitFor(Gate),
    BreakPipe,
}

impl Script {
    /// Writes a file in the clone.
    pub fn write(self, path: &str, contents: &str) -> Self {
        self.then(Step::Write {
            path: path.into(),
            contents: contents.into(),
        })
    }

    /// Writes a file in the run's output folder.
    pub fn write_output(self, name: &str, contents: &str) -> Self {
        self.then(Step::WriteOutput {
            name: name.into(),
            contents: contents.into(),
        })
    }

    pub fn remove(self, path: &str) -> Self {
        self.then(Step::Remove { path: path.into() })
    }

    /// Commits all changes in the clone.
    pub fn commit(self, message: &str) -> Self {
        self.then(Step::Commit {
            message: message.into(),
        })
    }

    pub fn print(self, line: &str) -> Self {
        self.then(Step::Print { line: line.into() })
    }

    /// Reports that the container has hit a limit.
    pub fn run_short_of(self, shortage: Shortage) -> Self {
        self.then(Step::RunShortOf(shortage))
    }

    /// Waits until the gate is opened, or until the host stops the process.
    pub fn wait_for(self, gate: &Gate) -> Self {
        self.then(Step::WaitFor(gate.clone()))
    }

    /// Waits until the host stops the process.
    pub fn hang(self) -> Self {
        self.wait_for(&Gate::default())
    }

    /// Ends the guest with no word to the host. The clone stays as it is.
    pub fn break_pipe(self) -> Self {
        self.then(Step::BreakPipe)
    }

    pub fn exit(self, exit_code: i32) -> Self {
        Self { exit_code, ..self }
    }

    fn then(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }
}

/// What a job prints and how it ends. By default it prints nothing and succeeds at once.
#[derive(Clone)]
pub struct JobScript {
    pub output: String,
    pub verdict: Option<Verdict>,
    pub exit_code: i64,
    /// If there is one, the job runs until it is opened.
    pub gate: Option<Gate>,
}

impl Default for JobScript {
    fn default() -> Self {
        Self {
            output: String::new(),
            verdict: Some(Verdict::Succeeded),
            exit_code: 0,
            gate: None,
        }
    }
}

impl JobScript {
    /// A step fails with this code, and there is no rollback.
    pub fn failing(exit_code: u8) -> Self {
        Self {
            verdict: Some(Verdict::Failed {
                cause: Failure::ExitCode(exit_code),
                rollback: Rollback::Absent,
            }),
            exit_code: exit_code.into(),
            ..Self::default()
        }
    }

    pub fn until(self, gate: &Gate) -> Self {
        Self {
            gate: Some(gate.clone()),
            ..self
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.gate.as_ref().is_none_or(|gate| gate.0.is_cancelled())
    }
}
