//! Containers: persistent workspaces, their services, jobs that run once, and their images.
//!
//! [`Runtime`] is all that agentlab needs of a container system. This module knows nothing of
//! tasks, plans or git, and believes nothing that comes out of a container.

mod archive;
#[cfg(test)]
mod contract;
pub mod docker;
mod engine;
#[cfg(test)]
pub mod fake;
mod guest;
mod host_folders;
pub mod image;
mod job;
pub mod kubernetes;
pub mod services;
mod spec;
mod terminal;
mod workspace;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite};

pub use self::archive::{Archive, FileSource};
pub use self::engine::{Engine, Engines};
pub use self::guest::{Guest, Lost};
pub use self::host_folders::{ForbiddenPath, HostFolders};
pub use self::image::{ImageSpec, Progress, guest_program};
pub use self::job::JobContainer;
use self::services::{ImageHints, ServiceContainer, ServicesSpec, TestResult};
pub use self::spec::{BindMount, ExecSpec, JobSpec, Limits, WorkspaceSpec};
pub use self::workspace::{WORKSPACE_USER, Workspace};
use crate::protocol::message::Job;
use crate::protocol::verdict::Verdict;
use crate::protocol::{DISK_VARIABLE, HOSTS_VARIABLE, USER_HOME};

/// Something about an engine that stops containers, or leaves them other than as described.
pub enum Caution {
    /// It is Ubuntu's snap of Docker.
    Snap,
    SeLinux,
    UnenforcedLimit(docker::Limit),
    /// It has no bridge, so a build is on the network of the engine's own machine.
    BuildsOnHostNetwork,
    /// A cluster does not let this account do this, such as `create pods`.
    MissingRight(String),
}

/// A container system, as one control repo uses it. Containers and volumes are known by name.
///
/// Removing something that is not there succeeds.
#[async_trait]
pub trait Runtime: Send + Sync {
    /// Where it listens, such as `unix:///var/run/docker.sock`.
    fn address(&self) -> &str;

    /// Its product and version, such as `Docker 28.1.0`.
    async fn version(&self) -> Result<String>;

    /// Whether an ordinary account runs it. Root in a container is then that account on the host.
    async fn is_rootless(&self) -> Result<bool>;

    async fn cautions(&self) -> Result<Vec<Caution>>;

    /// What it says when it makes a container with these limits. No container is left.
    async fn creation_warnings(&self, image: &str, limits: &Limits) -> Result<Vec<String>>;

    /// Fails if it no longer answers.
    async fn ping(&self) -> Result<()>;

    async fn has_network(&self, name: &str) -> Result<bool>;

    /// Fails if it cannot run a container under these limits.
    async fn check_limits(&self, limits: &Limits) -> Result<()>;

    /// Fails if it cannot run these beside a workspace.
    fn check_services(&self, services: &ServicesSpec) -> Result<()>;

    /// Leaves the workspace running as described. One that differs is replaced; its volumes stay.
    async fn ensure_workspace(&self, name: &str, container: WorkspaceContainer<'_>) -> Result<()>;

    /// Kills every process in a workspace and starts it again.
    async fn restart_workspace(&self, name: &str) -> Result<()>;

    /// Removes a workspace with its volumes.
    async fn remove_workspace(&self, name: &str) -> Result<()>;

    /// The volumes of agentlab's that a workspace mounts and that are not its own.
    async fn foreign_volumes(&self, name: &str) -> Result<Vec<String>>;

    /// Runs the guest with these arguments in a container that has only the home folders of two
    /// workspaces. It does nothing if the `keeper` has never been made.
    async fn carry_login(&self, keeper: &str, borrower: &str, arguments: &[&str]) -> Result<()>;

    async fn is_running(&self, name: &str) -> Result<bool>;

    /// Starts a command in a workspace, and returns its stdin and stdout.
    async fn open_exec(&self, name: &str, argv: &[&str]) -> Result<Duplex>;

    /// What a short command prints in a workspace, or `None` if it fails or is not in the image.
    ///
    /// It starts outside the clone and the home folder, so it loads nothing that an agent wrote.
    async fn exec_output(&self, name: &str, argv: &[&str]) -> Result<Option<String>>;

    /// Runs a command in a workspace on this process's own streams. Returns its exit code.
    async fn exec_on_terminal(&self, name: &str, argv: &[String], user: Visitor) -> Result<i64>;

    /// Makes a job's container, with its files in it, and does not start it.
    async fn create_job(&self, name: &str, spec: JobSpec) -> Result<()>;

    /// Starts the container and only then sends it the job, so one that never started ran nothing.
    async fn start_job(&self, name: &str, job: &Job) -> Result<()>;

    /// Keeps another daemon from starting a job that was found unstarted. Returns whether it still is.
    async fn forbid_start(&self, name: &str) -> Result<bool>;

    /// Passes on all that a job has printed and will print, and returns when it has ended.
    async fn follow_job(&self, name: &str, output: OutputSink<'_>) -> Result<()>;

    async fn job_state(&self, name: &str) -> Result<JobState>;

    /// What the job's guest last recorded, or `None` if it recorded nothing that can be read.
    async fn job_verdict(&self, name: &str) -> Result<Option<Verdict>>;

    /// Makes a service's container, with its files in it, and starts it.
    async fn start_service(&self, name: &str, spec: ServiceContainer<'_>) -> Result<ImageHints>;

    async fn service_state(&self, name: &str) -> Result<JobState>;

    /// Runs a service's health test in its container.
    async fn test_service(&self, name: &str, argv: &[String]) -> Result<TestResult>;

    /// The last lines that a service has printed.
    async fn service_log(&self, name: &str) -> Result<String>;

    /// The bytes on disk of a workspace's services, with their volumes. Those that are not there
    /// count for nothing. A container named `counter` may run meanwhile.
    async fn size_of_services(
        &self,
        workspace: &str,
        counter: &str,
        services: &[String],
    ) -> Result<u64>;

    /// This repo's containers in a role, running or not.
    async fn containers(&self, role: Role) -> Result<Vec<Container>>;

    /// The names of this repo's volumes in a role. A job's volume has the job's name.
    async fn volumes(&self, role: Role) -> Result<Vec<String>>;

    /// Kills the container if it is running. Its named volumes stay.
    async fn remove_container(&self, name: &str) -> Result<()>;

    async fn remove_volume(&self, name: &str) -> Result<()>;
}

/// A workspace's container, once its image is built and its mounts are vetted.
#[derive(Clone, Copy)]
pub struct WorkspaceContainer<'a> {
    pub image: &'a str,
    pub env: &'a BTreeMap<String, String>,
    pub limits: &'a Limits,
    pub mounts: &'a [BindMount],
    /// As [`ImageBuilder::add_kits`](image::ImageBuilder::add_kits) names them.
    pub kits: &'a [String],
    /// The place where the dev container expects the repo, if that may be a link to the clone.
    pub link_to_clone: Option<&'a str>,
    /// The names, besides its own, that lead to its loopback.
    pub host_names: &'a BTreeSet<String>,
}

impl WorkspaceContainer<'_> {
    fn loopback_names(&self) -> Vec<&str> {
        let mut names = vec![workspace::HOST_NAME];
        names.extend(self.host_names.iter().map(String::as_str));
        names
    }

    /// With the variables that the guest reads.
    fn environment(&self) -> BTreeMap<String, String> {
        let mut env = self.env.clone();
        env.insert("HOME".into(), USER_HOME.into());
        env.insert(DISK_VARIABLE.into(), self.limits.disk_bytes.to_string());
        env.insert(HOSTS_VARIABLE.into(), self.loopback_names().join(","));
        env
    }
}

/// The stdout and stdin of a command in a container.
pub struct Duplex {
    pub reader: Box<dyn AsyncRead + Send + Unpin>,
    pub writer: Box<dyn AsyncWrite + Send + Unpin>,
}

/// Is given each chunk that a job prints, with the time at which it did.
pub type OutputSink<'a> = &'a mut (dyn FnMut(jiff::Timestamp, &[u8]) + Send);

/// What a container or a volume is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Workspace,
    Service,
    Job,
}

impl Role {
    /// Existing containers and volumes have these words in their labels.
    fn label(self) -> &'static str {
        match self {
            Self::Workspace => "workspace",
            Self::Service => "service",
            Self::Job => "execution",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Container {
    pub name: String,
    pub is_running: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobState {
    Gone,
    NeverStarted,
    Running,
    Exited(i64),
}

/// The user that a person's command runs as in a workspace.
#[derive(Clone, Copy, PartialEq)]
pub enum Visitor {
    Agent,
    /// A user who can read the clone and change nothing in it.
    Onlooker,
}

/// The name of one of a control repo's containers, volumes or images.
fn resource_name(repo_id: &str, suffix: &str) -> String {
    format!("agentlab-{repo_id}{suffix}")
}
