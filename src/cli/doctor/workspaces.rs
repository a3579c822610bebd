//! The checks that need an engine: networks, the image, workspaces, their CLIs and their logins.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use anyhow::{Result, anyhow};

use super::{Grade, Report, daemon};
use crate::agents::{self, AgentSpec, landlock_test};
use crate::app::containers;
use crate::app::control_repo::ControlRepo;
use crate::base::problem::problem;
use crate::cli::progress;
use crate::gate::Approved;
use crate::model::config::{Agent, Auth, Kind};
use crate::model::machine::Machine;
use crate::model::names::Name;
use crate::protocol::login::NO_LANDLOCK;
use crate::runtime::{Engine, ImageSpec, WORKSPACE_USER, Workspace};

const FIX_HINT: &str = "`agentlab doctor --fix` or `agentlab up` makes it";

/// The checks of the agents and the targets on one machine.
pub struct MachineChecks<'a> {
    pub control: &'a ControlRepo,
    pub approved: &'a Approved,
    pub engine: &'a Engine,
    pub machine: &'a Option<Machine>,
    /// Whether to make the image and the workspaces if they are missing or out of date.
    pub fix: bool,
}

impl MachineChecks<'_> {
    pub fn agents(&self) -> Vec<Name> {
        let config = &self.approved.config;
        let mut names: Vec<Name> = config.agents.keys().cloned().collect();
        names.retain(|name| config.machine_of(name) == *self.machine);
        names
    }

    pub async fn run(&self, report: &mut Report) -> Result<()> {
        self.check_networks(report).await?;
        let names = self.check_images(report).await;
        let config = &self.approved.config;
        let mut signed_out = Vec::new();
        let mut has_checked_commands = false;
        for name in &names {
            let Some(workspace) = self.check_workspace(report, name).await? else {
                continue;
            };
            let agent = &config.agents[name].value;
            if agent.image.is_none() && !has_checked_commands {
                has_checked_commands = true;
                self.check_create_commands(report, name, &workspace).await?;
            }
            let spec = agents::spec(agent.kind);
            check_programs(report, name, &workspace, agents::cli_of(agent)).await?;
            check_acp_program(report, name, &workspace, agent).await?;
            if let Some(spec) = spec
                && agent.auth == Auth::Login
            {
                let check = format!("login for {name}");
                match login_state(&workspace, spec).await? {
                    LoginState::Unprotectable => report.fail(&check, anyhow!(NO_LANDLOCK)),
                    LoginState::SignedIn => report.pass(
                        &check,
                        "there is one; only a run shows whether it is still good",
                    ),
                    LoginState::SignedOut => signed_out.push(name),
                }
            }
        }

        // A missing login is only a warning, as long as some other agent may be able to work.
        let grade = if signed_out.len() == config.agents.len() {
            Grade::Fail
        } else {
            Grade::Warn
        };
        for name in signed_out {
            let hint = format!("run `agentlab login {name}`");
            let error = problem("it is not signed in", hint);
            report.add(&format!("login for {name}"), grade, Err(error));
        }
        Ok(())
    }

    async fn check_networks(&self, report: &mut Report) -> Result<()> {
        for (name, target) in &self.approved.config.targets {
            // A name such as `container:NAME` is a mode, and not a network that could be listed.
            if target.machine() == *self.machine
                && let Some(network) = &target.network
                && !network.contains(':')
                && !self.engine.runtime.has_network(network).await?
            {
                let fact = format!("the engine has no network `{network}`");
                let error = problem(fact, "create it, or name another");
                report.fail(&format!("network for {name}"), error);
            }
        }
        Ok(())
    }

    /// Checks each image once. Returns the agents whose image the engine has.
    async fn check_images(&self, report: &mut Report) -> Vec<Name> {
        let mut has_image = BTreeMap::new();
        let mut ready = Vec::new();
        for name in self.agents() {
            let own_image = self.approved.config.agents[&name].value.image.as_deref();
            let is_there = match has_image.entry(own_image) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(unknown) => {
                    *unknown.insert(self.check_image(report, own_image).await)
                }
            };
            if is_there {
                ready.push(name);
            }
        }
        ready
    }

    /// Returns whether the engine has an agent's `own_image`, or else the workspace's.
    async fn check_image(&self, report: &mut Report, own_image: Option<&str>) -> bool {
        let check = match own_image {
            Some(name) => format!("image {name}"),
            None => "image".into(),
        };
        let spec =
            match containers::image_spec(&self.control.repo, &self.approved.sources(), own_image) {
                Ok(spec) => spec,
                Err(error) => {
                    report.fail(&check, error);
                    return false;
                }
            };
        let tag = self.find_or_build_image(&spec).await;
        let has_image = tag.is_ok();
        if !has_image && !self.fix {
            let agents = &self.approved.config.agents;
            let mut users = self.agents();
            users.retain(|name| agents[name].value.image.as_deref() == own_image);
            if daemon::explain_absence(report, &check, self.control, &users) {
                return false;
            }
        }
        report.add(&check, Grade::Fail, tag);
        if has_image && !spec.ignored.is_empty() {
            let keys = spec.ignored.join(", ");
            report.warn("devcontainer.json", anyhow!("ignored: {keys}"));
        }
        // The image is there, so nothing is pulled or built.
        if has_image
            && let Some(additions) = &spec.additions
            && let Ok(image) = self.engine.images.ensure_base(&spec, &progress::line).await
        {
            for remark in additions.ignored_in(&image) {
                report.warn(&check, anyhow!(remark));
            }
        }
        has_image
    }

    /// Returns the image's tag.
    async fn find_or_build_image(&self, spec: &ImageSpec) -> Result<String> {
        let images = &self.engine.images;
        if self.fix {
            return images.ensure(spec, WORKSPACE_USER, &progress::line).await;
        }
        let tag = images.find(spec, WORKSPACE_USER).await?;
        tag.ok_or_else(|| problem("it has not been built", FIX_HINT))
    }

    /// Says if the image's build put off a create command, and with `fix` tries it in a new build.
    async fn check_create_commands(
        &self,
        report: &mut Report,
        name: &Name,
        workspace: &Workspace,
    ) -> Result<()> {
        let Some(script) = workspace.deferred_command().await? else {
            return Ok(());
        };
        let check = "create commands";
        let fact = "one failed in the image's build, so it runs before each task instead";
        if !self.fix {
            let hint = "unless it needs a service, `agentlab doctor --fix` tries it in a new build";
            report.warn(check, problem(fact, hint));
            return Ok(());
        }
        let spec = containers::workspace_spec(self.control, self.approved, name, &[])?;
        let retried = workspace.retry_in_build(&script, &spec, &progress::line);
        if retried.await.is_err() {
            let hint = "unless it needs a service, mend what the build above says";
            report.warn(check, problem(fact, hint));
        } else if self.control.state_dir.daemon_is_running() {
            report.pass(
                check,
                "one that was put off has passed; restart the daemon to use it",
            );
        } else {
            workspace.ensure(&spec, &progress::line).await?;
            report.pass(check, "one that was put off has passed in a new build");
        }
        Ok(())
    }

    /// Returns the agent's first workspace, if that is running and has no fault.
    async fn check_workspace(&self, report: &mut Report, name: &Name) -> Result<Option<Workspace>> {
        let workspace = Workspace::new(self.engine, name, 0);
        let was_running = workspace.is_running().await?;
        let spec = containers::workspace_spec(self.control, self.approved, name, &[])?;
        // Replacing a workspace that the daemon is using would end its run.
        let is_in_use = was_running && self.control.state_dir.daemon_is_running();
        let is_remade = self.fix && !is_in_use;
        let result = if is_remade {
            workspace.ensure(&spec, &progress::line).await
        } else {
            workspace.check_mounts(&spec).await
        };
        if let Err(error) = result {
            report.fail(name, error);
            return Ok(None);
        }
        if !was_running && !is_remade {
            let fact = "its workspace is not running, so its CLI was not checked";
            report.warn(name, problem(fact, FIX_HINT));
            return Ok(None);
        }
        Ok(Some(workspace))
    }
}

/// `spec` is that of the agent's CLI, if it runs a vendor's.
async fn check_programs(
    report: &mut Report,
    name: &str,
    workspace: &Workspace,
    spec: Option<&AgentSpec>,
) -> Result<()> {
    let git_version = workspace.ask(&["sh", "-c", "git --version"]).await?;
    if git_version.is_none() {
        report.fail(name, missing_from_image("`git` or `sh`"));
        return Ok(());
    }
    let container = &workspace.name;
    let Some(spec) = spec else {
        report.pass(name, format!("{container} is running"));
        return Ok(());
    };
    let program = spec.program;
    let tested = spec.pin.version;
    let printed = workspace.ask(&[program, "--version"]).await?;
    match printed.as_deref().and_then(version_in) {
        None => report.fail(name, missing_from_image(&format!("`{program}`"))),
        Some(version) if version == tested => {
            report.pass(name, format!("{program} {version} in {container}"));
        }
        Some(version) => {
            let error = anyhow!("{program} is {version}, and agentlab is tested with {tested}");
            report.warn(name, error);
        }
    }
    Ok(())
}

/// It only warns, since `workspace.setup` may install the program.
async fn check_acp_program(
    report: &mut Report,
    name: &str,
    workspace: &Workspace,
    agent: &Agent,
) -> Result<()> {
    if agent.kind != Kind::Acp {
        return Ok(());
    }
    let program = &agent.argv()[0];
    // A relative path is in the clone, which is there only during a run.
    let is_in_clone = program.contains('/') && !program.starts_with('/');
    let look_up = ["sh", "-c", "command -v \"$1\"", "sh", program];
    if !is_in_clone && workspace.ask(&look_up).await?.is_none() {
        let error = missing_from_image(&format!("`{program}`"));
        report.warn(&format!("command for {name}"), error);
    }
    Ok(())
}

/// The first word that begins with a digit.
fn version_in(output: &str) -> Option<&str> {
    let mut words = output.split_whitespace();
    words.find(|word| word.starts_with(|first: char| first.is_ascii_digit()))
}

fn missing_from_image(programs: &str) -> anyhow::Error {
    problem(
        format!("the image has no working {programs}"),
        "add it to the image, commit, and approve",
    )
}

enum LoginState {
    /// The kernel has no Landlock, so a login could not be kept from the agent's commands.
    Unprotectable,
    SignedIn,
    SignedOut,
}

async fn login_state(workspace: &Workspace, spec: &AgentSpec) -> Result<LoginState> {
    if !workspace.passes(&landlock_test()).await? {
        return Ok(LoginState::Unprotectable);
    }
    let has_credential = format!("test -s {}", spec.credential());
    if workspace.passes(&has_credential).await? {
        Ok(LoginState::SignedIn)
    } else {
        Ok(LoginState::SignedOut)
    }
}
