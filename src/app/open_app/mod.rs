//! Runs a branch's app in a scratch workspace, and carries a browser's requests to it.
//!
//! The app is an agent's unreviewed code. Each gets a host name of its own, which nobody can guess,
//! so a browser gives it none of the console's cookies or rights.

mod proxy;

use std::collections::VecDeque;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::board::Board;
use super::control_repo::ControlRepo;
use super::review::TaskReview;
use super::scratch::{Scratch, ScratchSpec};
use crate::base::problem::{one_line, refuse};
use crate::base::text;
use crate::model::names::Sha;
use crate::model::task_status::TaskStatus;
use crate::protocol::mux::Opener;
use crate::runtime::image::Progress;

const MAX_LINES_KEPT: usize = 40;
const MAX_LINE_CHARS: usize = 300;

/// What a person says in place of the config's `app`.
#[derive(Default)]
pub struct AppOptions {
    pub command: Option<String>,
    pub port: Option<NonZeroU16>,
}

pub struct AppSpec {
    scratch: ScratchSpec,
    command: String,
    port: NonZeroU16,
    /// The commit of the code.
    pub head: Sha,
}

pub struct App {
    /// The first label of its host name.
    pub label: String,
    pub stop: CancellationToken,
    /// Opens a connection to its port, once it has been started.
    tunnel: Mutex<Option<Opener>>,
    last_lines: Mutex<VecDeque<String>>,
    last_request: Mutex<Instant>,
}

impl AppSpec {
    pub fn new(
        control: &ControlRepo,
        board: &Board,
        task: &TaskStatus,
        options: AppOptions,
    ) -> Result<Self> {
        let review = TaskReview::new(control, board, task)?;
        let head = match (&task.facts.project, &review.project) {
            (None, _) => review.work.head,
            (Some(_), Some(project)) => project.work.head,
            (Some(project), None) => bail!("{} changes nothing in {}", task.facts.id, project.name),
        };
        let scratch = ScratchSpec::new(control, board, &[task], head)?;
        let configured = scratch.config().workspace.app.as_ref();
        let Some(command) = options.command.or(configured.map(|app| app.run.clone())) else {
            refuse!(
                "nothing says how to start the app",
                "give the command after `--`, or set `app` under `workspace` or the project"
            );
        };
        let Some(port) = options.port.or(configured.map(|app| app.port)) else {
            refuse!("nothing says which port the app listens on", "add --port");
        };
        Ok(Self {
            scratch,
            command,
            port,
            head,
        })
    }
}

impl App {
    pub fn new() -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            label: format!("app-{}", text::random_hex(16)?),
            stop: CancellationToken::new(),
            tunnel: Mutex::default(),
            last_lines: Mutex::default(),
            last_request: Mutex::new(Instant::now()),
        }))
    }

    /// Runs it until it ends or is stopped, and then removes its workspace.
    pub async fn run(&self, spec: AppSpec, progress: Progress<'_>) -> Result<()> {
        let result = self.try_to_run(spec, progress).await;
        if let Err(error) = &result {
            self.keep_line(&one_line(error));
        }
        self.stop.cancel();
        *self.tunnel.lock() = None;
        result
    }

    /// Returns once it has had no request for this long.
    pub async fn idle_for(&self, limit: Duration) {
        loop {
            let idle = self.last_request.lock().elapsed();
            if idle >= limit {
                return;
            }
            tokio::time::sleep(limit - idle).await;
        }
    }

    async fn try_to_run(&self, spec: AppSpec, progress: Progress<'_>) -> Result<()> {
        let scratch = Scratch::create(spec.scratch).await?;
        let serving = self.serve(&scratch, &spec.command, spec.port, progress);
        let served = self.stop.run_until_cancelled(serving).await;
        let removed = scratch.remove().await;
        served.unwrap_or(Ok(())).and(removed)
    }

    async fn serve(
        &self,
        scratch: &Scratch,
        command: &str,
        port: NonZeroU16,
        progress: Progress<'_>,
    ) -> Result<()> {
        let report = |line: &str| {
            self.keep_line(line);
            progress(line);
        };
        let mut shell = scratch.open(&report).await?;
        let tunnel = scratch.workspace.tunnel(port.get()).await?;
        *self.tunnel.lock() = Some(tunnel);
        shell
            .serve(&format!("export PORT={port}\n{command}"), &report)
            .await?;
        refuse!(
            "the app's command has ended",
            "give one that keeps running in the foreground"
        )
    }

    fn keep_line(&self, line: &str) {
        let mut lines = self.last_lines.lock();
        if lines.len() == MAX_LINES_KEPT {
            lines.pop_front();
        }
        lines.push_back(text::clipped(&text::output(line), MAX_LINE_CHARS));
    }
}
