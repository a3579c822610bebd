//! A workspace for one use, on a commit of agents' work: to check it, or to see it run.
//!
//! It is as closed as an agent's, and has none of an agent's folders, logins or models.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::board::Board;
use super::code_repo::CodeRepo;
use super::containers::{self, SupplyRequest};
use super::control_repo::ControlRepo;
use crate::agents::{self, Transcript};
use crate::base::text;
use crate::broker::{Broker, Grants};
use crate::model::config::{Config, Kind};
use crate::model::egress::Grant;
use crate::model::machine::Machine;
use crate::model::names::{Name, Sha};
use crate::model::records::Run;
use crate::model::task_status::TaskStatus;
use crate::model::values::Span;
use crate::planner::decide::WorkspaceId;
use crate::protocol::GUEST;
use crate::protocol::devcontainer::LIFECYCLE_FILE;
use crate::protocol::message::{Channel, Checkout, Exit, Launch, Step};
use crate::protocol::mux::Incoming;
use crate::runtime::image::Progress;
use crate::runtime::services::StartError;
use crate::runtime::{Engine, Engines, Guest, HostFolders, Role, Workspace, WorkspaceSpec};
use crate::store::StateDir;
use crate::store::log::{Lines, Log};
use crate::store::mask::Mask;
use crate::store::scratch_lock::ScratchLock;

/// It begins the name of each. The sweep leaves a name with a dot alone.
const PREFIX: &str = "scratch.";

/// All that is needed of the repo, so that the rest can happen on any thread.
pub struct ScratchSpec {
    state_dir: StateDir,
    machine: Option<Machine>,
    workspace: WorkspaceSpec,
    code: CodeRepo,
    /// The head of the code's own branch.
    trunk: Sha,
    commit: Sha,
    agent: Name,
    /// The hosts that its setup may reach.
    egress: Vec<Grant>,
    timeout: Span,
    mask: Mask,
}

pub struct Scratch {
    spec: ScratchSpec,
    engine: Engine,
    pub workspace: Workspace,
    _lock: ScratchLock,
}

/// Runs shell lines in its checkout. Dropping this ends every process there.
pub struct ScratchShell<'a> {
    spec: &'a ScratchSpec,
    guest: Guest,
    connections: Incoming,
}

pub struct LineResult {
    pub passed: bool,
    /// The last of what it printed.
    pub output: String,
}

impl ScratchSpec {
    /// `commit` has the work of these tasks, which are all in one repo.
    pub fn new(
        control: &ControlRepo,
        board: &Board,
        tasks: &[&TaskStatus],
        commit: Sha,
    ) -> Result<Self> {
        let approved = &board.trunk.approved;
        let runs: Vec<&Run> = tasks
            .iter()
            .filter_map(|task| task.facts.runs().last())
            .collect();
        let first = runs.first().context("no agent has worked on it")?;
        let project = first.project_id().map(|id| &id.name);
        let code = CodeRepo::current(control, &board.trunk, project)?;
        let agent = code.config.require_agent(&first.agent)?;

        // The setup runs code from every task, so it may reach only what each of their agents may.
        let mut egress = agent.egress.to_vec();
        for run in &runs {
            let granted = code.config.agent(&run.agent).map(|agent| &agent.egress);
            egress.retain(|host| granted.is_some_and(|hosts| hosts.contains(host)));
        }
        let mut workspace =
            containers::workspace_spec_in(control, approved, &WorkspaceId::of_run(first), &[])?;
        workspace.folders = HostFolders::default();
        workspace.clis.clear();
        let trunk = match project {
            Some(name) => control.mirror(&approved.config, name)?.head,
            None => board.trunk.head,
        };
        Ok(Self {
            state_dir: control.state_dir.clone(),
            machine: approved.config.machine_of(&first.agent),
            workspace,
            trunk,
            commit,
            agent: first.agent.clone(),
            egress,
            timeout: agent.timeout,
            mask: control.mask(&approved.config)?,
            code,
        })
    }

    pub fn config(&self) -> &Config {
        &self.code.config
    }
}

impl Scratch {
    /// Nothing is on the engine until it is opened. After that it must be removed.
    pub async fn create(spec: ScratchSpec) -> Result<Self> {
        let engines = Engines::of(&spec.state_dir);
        let engine = engines.connect(spec.machine.as_ref()).await?;
        let name = own_prefix(&spec.state_dir) + &text::random_hex(4)?;
        Ok(Self {
            _lock: spec.state_dir.lock_scratch(&name)?,
            workspace: Workspace::new(&engine, &name, 0),
            engine,
            spec,
        })
    }

    pub fn config(&self) -> &Config {
        self.spec.config()
    }

    /// Starts it and its services, checks the commit out, and runs the setup.
    pub async fn open(&self, progress: Progress<'_>) -> Result<ScratchShell<'_>> {
        let spec = &self.spec;
        remove_abandoned(&self.engine, &spec.state_dir).await?;
        self.workspace.ensure(&spec.workspace, progress).await?;
        let services = self.workspace.services();
        services.ensure_images(&spec.workspace, progress).await?;
        let (guest, connections) = self.workspace.connect(false).await?;
        let mut shell = ScratchShell {
            spec,
            guest,
            connections,
        };
        shell.check_out().await?;
        match services.start(&spec.workspace, progress).await {
            Ok(()) => {}
            Err(StartError::Engine(error)) => return Err(error),
            Err(StartError::Service(failure)) => bail!("{}", spec.mask.apply(&failure.to_string())),
        }
        shell.set_up(progress).await?;
        Ok(shell)
    }

    pub async fn remove(self) -> Result<()> {
        remove_with_services(&self.workspace).await
    }
}

/// Other machines may have some on the same cluster, and only they know whether those are in use.
fn own_prefix(state_dir: &StateDir) -> String {
    format!("{PREFIX}{}", &text::digest([&state_dir.repo_id])[..6])
}

/// Removes those of this machine whose process was killed before it could.
pub async fn remove_abandoned(engine: &Engine, state_dir: &StateDir) -> Result<()> {
    let prefix = own_prefix(state_dir);
    for container in engine.runtime.containers(Role::Workspace).await? {
        if let Some(start) = container.name.rfind(&prefix) {
            let name = &container.name[start..];
            if !state_dir.is_scratch_in_use(name) {
                remove_with_services(&Workspace::new(engine, name, 0)).await?;
            }
        }
    }
    Ok(())
}

async fn remove_with_services(workspace: &Workspace) -> Result<()> {
    workspace.services().remove().await?;
    workspace.remove().await
}

impl ScratchShell<'_> {
    pub async fn check(&mut self, line: &str) -> Result<LineResult> {
        let limit = tokio::time::sleep(self.spec.timeout.0);
        self.run(line, Step::Check, &|_| (), limit).await
    }

    /// Runs a line for as long as it lasts, and passes on each line that it prints.
    pub async fn serve(&mut self, line: &str, progress: Progress<'_>) -> Result<LineResult> {
        self.run(line, Step::Last, progress, std::future::pending())
            .await
    }

    async fn check_out(&self) -> Result<()> {
        let spec = self.spec;
        let code = &spec.code;
        let request = SupplyRequest {
            repo: code.folder.clone(),
            git_dir: code.git_dir.clone(),
            trunk_name: code.trunk_name.clone(),
            trunk: spec.trunk,
            start: spec.commit,
            sources: code.sources.clone(),
            needs_all_of_trunk: true,
        };
        let checkout = Checkout {
            run: "scratch".into(),
            agent: spec.agent.to_string(),
            trunk_name: code.trunk_name.clone(),
            trunk: spec.trunk.to_string(),
            branch: "agentlab-scratch".into(),
            start: spec.commit.to_string(),
            is_scratch: true,
            author: None,
            sparse: None,
            supplies: containers::supply(&self.guest, request).await?.supplies,
        };
        containers::check_out(&self.guest, &code.folder, checkout).await?;
        Ok(())
    }

    async fn set_up(&mut self, progress: Progress<'_>) -> Result<()> {
        let setup = self
            .spec
            .config()
            .workspace
            .setup
            .as_deref()
            .unwrap_or_default();
        let script = format!("if test -e {LIFECYCLE_FILE}; then {GUEST} lifecycle; fi\n{setup}");
        let limit = tokio::time::sleep(self.spec.timeout.0);
        let result = self.run(&script, Step::Setup, progress, limit).await?;
        let last_line = result.output.lines().last().unwrap_or_default();
        ensure!(
            result.passed,
            "`workspace.setup` failed: {}",
            text::line(last_line)
        );
        Ok(())
    }

    async fn run(
        &mut self,
        line: &str,
        step: Step,
        progress: Progress<'_>,
        stop: impl Future<Output = ()>,
    ) -> Result<LineResult> {
        let spec = self.spec;
        let has_egress = step == Step::Setup;
        let mut grants = Grants::default();
        if has_egress {
            grants.egress.clone_from(&spec.egress);
        }
        let no_log = Log::append_to(Path::new("/dev/null"), spec.mask.clone())?;
        let broker = Broker::new(grants, no_log.clone())?;
        let token = has_egress.then_some(broker.token.as_str());
        let launch = Launch {
            argv: ["sh", "-ec", line].map(String::from).into(),
            env: agents::environment(&spec.agent, "scratch", token),
            step,
            ..Launch::default()
        };
        let mut transcript = Transcript::new(Kind::Command, no_log);
        let mut lines = Lines::redacted(&spec.mask);
        let on_output = |_, chunk: &[u8]| {
            transcript.push(Channel::Stdout, chunk);
            lines.push(chunk, progress);
        };
        let process = self.guest.spawn(launch, on_output, stop);
        let (result, _) = broker.during(&mut self.connections, process).await;
        let (exit, _) = result?;
        Ok(LineResult {
            passed: exit == Exit::Code(0),
            output: transcript.finish(Some(exit)).summary.unwrap_or_default(),
        })
    }
}
