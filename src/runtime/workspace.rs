//! An agent's persistent container and its volumes.

use std::time::Duration;

use anyhow::{Context, Result};

use super::services::Services;
use super::{Engine, Guest, Progress, Visitor, WorkspaceContainer, WorkspaceSpec};
use crate::base::problem::refuse;
use crate::model::config::User;
use crate::model::project::ProjectId;
use crate::protocol::devcontainer::DEFERRED_FILE;
use crate::protocol::mux;
use crate::protocol::mux::Incoming;
use crate::protocol::{GUEST, SCRATCH_DIR, WORKSPACE_UID};

pub const WORKSPACE_USER: User = User {
    uid: WORKSPACE_UID,
    gid: WORKSPACE_UID,
};

/// The user and group `nobody`, who own no file in a workspace.
pub(super) const ONLOOKER: User = User {
    uid: 65534,
    gid: 65534,
};

/// Lets an onlooker's git read a repo that another user owns. Git takes this setting only from
/// the user's own config file or from the environment.
pub(super) const ONLOOKER_ENV: [&str; 4] = [
    "GIT_CONFIG_COUNT=1",
    "GIT_CONFIG_KEY_0=safe.directory",
    "GIT_CONFIG_VALUE_0=*",
    "HOME=/",
];

/// Builds look up their own host, so its name is one that `/etc/hosts` can be given beforehand.
pub(super) const HOST_NAME: &str = "workspace";

/// How often to try to reach a workspace's guest before the workspace is restarted.
const CONNECT_ATTEMPTS: usize = 5;
const CONNECT_RETRY_DELAY: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Workspace {
    engine: Engine,
    /// The name of its container.
    pub name: String,
}

impl Workspace {
    /// `index` counts the agent's workspaces from 0.
    pub fn new(engine: &Engine, agent: &str, index: usize) -> Self {
        let suffix = match index {
            0 => format!("-{agent}"),
            _ => format!("-{agent}-{}", index + 1),
        };
        Self {
            engine: engine.clone(),
            name: engine.resource_name(&suffix),
        }
    }

    /// The same agent's workspace for a project, which shares no container or volume with this.
    pub fn in_project(mut self, project: Option<&ProjectId>) -> Self {
        if let Some(project) = project {
            self.name += &format!("-{}", project.tag());
        }
        self
    }

    /// Removes the container and keeps its volumes.
    pub async fn close(&self) -> Result<()> {
        self.engine.runtime.remove_container(&self.name).await
    }

    /// Leaves the container running as described. One that differs is replaced; its volumes stay.
    pub async fn ensure(&self, spec: &WorkspaceSpec, progress: Progress<'_>) -> Result<()> {
        let runtime = &self.engine.runtime;
        // These checks come first, because a build can take minutes.
        let mounts = spec.folders.vetted_mounts(runtime.address())?;
        runtime.check_limits(&spec.limits).await?;
        runtime.check_services(&spec.services)?;

        let images = &self.engine.images;
        let tag = images.ensure(&spec.image, WORKSPACE_USER, progress).await?;
        let image = images.add_kits(&tag, &spec.clis, progress).await?;
        let additions = spec.image.additions.as_ref();
        let container = WorkspaceContainer {
            image: &image.tag,
            kits: &image.kits,
            env: &spec.image.env,
            limits: &spec.limits,
            mounts: &mounts,
            link_to_clone: additions.and_then(|additions| additions.places.link()),
            host_names: &spec.services.host_names,
        };
        runtime.ensure_workspace(&self.name, container).await?;
        self.check_mounts(spec).await
    }

    /// The script of the first create command that the build of its image put off, if any.
    pub async fn deferred_command(&self) -> Result<Option<String>> {
        let script = self.ask(&["cat", DEFERRED_FILE]).await?;
        Ok(script.map(|script| script.trim().to_owned()))
    }

    /// Fails unless that command passes in a new image, which [`Self::ensure`] then uses.
    pub async fn retry_in_build(
        &self,
        script: &str,
        spec: &WorkspaceSpec,
        progress: Progress<'_>,
    ) -> Result<()> {
        let images = &self.engine.images;
        images.retry_deferred(&spec.image, script, progress).await
    }

    /// Fails if a folder may not be given to the agent, or if it cannot write to its scratch.
    pub async fn check_mounts(&self, spec: &WorkspaceSpec) -> Result<()> {
        spec.folders.vetted_mounts(self.engine.runtime.address())?;
        let Some(folder) = &spec.folders.scratch else {
            return Ok(());
        };
        let is_read_only = format!("test -d {SCRATCH_DIR} && ! test -w {SCRATCH_DIR}");
        if self.is_running().await? && self.passes(&is_read_only).await? {
            let chown = format!("chown {} {folder}", WORKSPACE_USER.uid);
            let fix = if self.engine.runtime.is_rootless().await? {
                // These run it with the user ids that the engine's containers have.
                format!("`podman unshare {chown}`, or for Docker `rootlesskit {chown}`")
            } else {
                format!("`sudo {chown}`")
            };
            refuse!(
                "the agent cannot write to its `mounts.scratch`",
                "run {fix}, then `agentlab resume`"
            );
        }
        Ok(())
    }

    /// Starts a guest. Also returns the connections that the workspace's processes make to it.
    ///
    /// With `restart`, whatever is running in the workspace is killed first.
    pub async fn connect(&self, restart: bool) -> Result<(Guest, Incoming)> {
        // The previous guest may need a moment to exit. A restart would end a person's shell, so
        // it is the last resort.
        if !restart {
            for _ in 0..CONNECT_ATTEMPTS {
                if let Ok(connection) = self.start_guest().await {
                    return Ok(connection);
                }
                tokio::time::sleep(CONNECT_RETRY_DELAY).await;
            }
        }
        self.restart().await?;
        self.start_guest().await
    }

    async fn start_guest(&self) -> Result<(Guest, Incoming)> {
        let runtime = &self.engine.runtime;
        let pipe = runtime.open_exec(&self.name, &[GUEST, "serve"]).await?;
        Guest::connect(pipe)
            .await
            .with_context(|| format!("the guest in {} does not answer", self.name))
    }

    /// Each stream of the result is a connection to this port on the workspace's loopback.
    pub async fn tunnel(&self, port: u16) -> Result<mux::Opener> {
        let argv = [GUEST, "tunnel", &port.to_string()];
        let pipe = self.engine.runtime.open_exec(&self.name, &argv).await?;
        let (opener, _) = mux::start(pipe.reader, pipe.writer, mux::Mode::Client);
        Ok(opener)
    }

    /// Gives it a copy of the login that the agent's workspace in the control repo keeps.
    pub async fn borrow_login(&self, agent: &str, credential: &str) -> Result<()> {
        let lent = self.carry_login("lend-login", agent, credential).await;
        lent.context("the login could not be copied to the project's workspace")
    }

    /// Moves that copy back, since its CLI may have renewed it.
    pub async fn return_login(&self, agent: &str, credential: &str) -> Result<()> {
        let returned = self.carry_login("take-back-login", agent, credential).await;
        returned.context("the login could not be taken back from the project's workspace")
    }

    async fn carry_login(&self, command: &str, agent: &str, credential: &str) -> Result<()> {
        let keeper = Self::new(&self.engine, agent, 0).name;
        let arguments = [command, credential, &self.name];
        let runtime = &self.engine.runtime;
        runtime.carry_login(&keeper, &self.name, &arguments).await
    }

    /// Kills every process in it.
    pub async fn restart(&self) -> Result<()> {
        self.engine.runtime.restart_workspace(&self.name).await
    }

    pub fn services(&self) -> Services {
        Services::new(&self.engine, &self.name)
    }

    /// Removes the container and its volumes.
    pub async fn remove(&self) -> Result<()> {
        self.engine.runtime.remove_workspace(&self.name).await
    }

    /// The volumes of agentlab's that it mounts and that are not its own.
    pub async fn foreign_volumes(&self) -> Result<Vec<String>> {
        self.engine.runtime.foreign_volumes(&self.name).await
    }

    pub async fn is_running(&self) -> Result<bool> {
        self.engine.runtime.is_running(&self.name).await
    }

    /// Whether a shell line exits with 0 in it.
    pub async fn passes(&self, shell_line: &str) -> Result<bool> {
        Ok(self.ask(&["sh", "-c", shell_line]).await?.is_some())
    }

    /// What a short command prints, or `None` if it fails or is not in the image.
    pub async fn ask(&self, argv: &[&str]) -> Result<Option<String>> {
        self.engine.runtime.exec_output(&self.name, argv).await
    }

    /// Runs a person's command on their terminal. Returns its exit code.
    pub async fn attach(&self, command: &[impl ToString], visitor: Visitor) -> Result<i64> {
        let argv: Vec<String> = command.iter().map(ToString::to_string).collect();
        let runtime = &self.engine.runtime;
        runtime.exec_on_terminal(&self.name, &argv, visitor).await
    }
}

pub(super) fn clone_volume(workspace: &str) -> String {
    format!("{workspace}-clone")
}

pub(super) fn home_volume(workspace: &str) -> String {
    format!("{workspace}-config")
}
