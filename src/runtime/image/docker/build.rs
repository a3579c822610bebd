//! Builds a Dockerfile with the user's own `docker build`, and so with BuildKit, `.dockerignore`,
//! and the logins and proxies in their docker config.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::Result;
use bollard::models::SystemVersion;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::UnixListener;
use tokio::net::unix::pipe;
use tokio::process::Command;

use super::LIBRARY;
use super::build_log::BuildLog;
use crate::base::problem::refuse;
use crate::model::machine::Machine;
use crate::runtime::docker::{DockerEngine, Product, ROLE_LABEL, is_ssh, relay_through_ssh};
use crate::runtime::{Archive, Progress};

/// From this major version on, the docker CLI has BuildKit only through its buildx plugin.
const FIRST_CLI_WITHOUT_BUILDKIT: u32 = 23;
/// The variables that give the docker CLI and Podman's CLI the engine's address.
const ADDRESS_VARIABLES: [&str; 2] = ["DOCKER_HOST", "CONTAINER_HOST"];
/// A step that never ends would otherwise hold the image's agents for ever.
const BUILD_TIMEOUT: Duration = Duration::from_secs(4 * 3600);
const NO_BUILDX: &str = "if it needs BuildKit, install the docker CLI's buildx plugin, which is \
    missing (the package is docker-buildx or docker-buildx-plugin)";

pub(in crate::runtime::image) struct BuildRequest<'a> {
    pub tag: &'a str,
    pub dockerfile: &'a [u8],
    pub context: Archive,
    pub target: Option<&'a str>,
    pub args: BTreeMap<String, String>,
    /// What is built, for the error "SUBJECT does not build".
    pub subject: &'a str,
    /// That error's hint.
    pub fix: &'a str,
}

#[derive(Clone, Copy, PartialEq)]
enum Builder {
    BuildKit,
    /// The user has asked for the classic builder, or the engine is Podman, which has its own.
    Classic,
    ClassicForLackOfBuildx,
    /// The engine is Podman, and this machine has no docker CLI.
    PodmanCli,
}

impl DockerEngine {
    /// Its steps have a network.
    pub(in crate::runtime::image) async fn build(
        &self,
        request: BuildRequest<'_>,
        progress: Progress<'_>,
    ) -> Result<()> {
        let version = self.client.version().await?;
        let builder = choose_builder(self.product).await?;
        let mut command = build_command(&request, builder, &version);
        if self.builds_on_host_network().await? {
            command.arg("--network=host");
        }
        let folder = unpack(request.context, request.dockerfile).await?;
        command.arg("--file").arg(folder.path().join("Dockerfile"));
        command.arg(folder.path().join("context"));
        // With no state, buildx uses the engine's own builder, and not one that keeps the image.
        command.env("BUILDX_CONFIG", folder.path().join("buildx"));
        command.env_remove("BUILDX_BUILDER");
        // The guest and the kits are for the engine's own processor.
        command.env_remove("DOCKER_DEFAULT_PLATFORM");

        let mut log = BuildLog::new(progress);
        let running = run_on(&self.machine, command, folder.path(), &mut log);
        let ended = tokio::time::timeout(BUILD_TIMEOUT, running).await;
        if let Ok(status) = ended {
            if status?.success() {
                return Ok(());
            }
        } else {
            let hours = BUILD_TIMEOUT.as_secs() / 3600;
            log.add(&format!("it was stopped after {hours} hours"));
        }
        let fact = format!("{} does not build", request.subject);
        let mut fix = request.fix.to_owned();
        if builder == Builder::ClassicForLackOfBuildx {
            fix = format!("{fix}; {NO_BUILDX}");
        }
        Err(log.into_error(fact, &fix))
    }
}

fn cli(program: &str) -> Command {
    #[expect(
        clippy::disallowed_methods,
        reason = "this is where a build is started"
    )]
    let mut command = Command::new(program);
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}

async fn is_installed(program: &str) -> bool {
    cli(program).arg("--version").output().await.is_ok()
}

async fn choose_builder(product: Product) -> Result<Builder> {
    let is_podman = product == Product::Podman;
    if is_podman && !is_installed("docker").await && is_installed("podman").await {
        return Ok(Builder::PodmanCli);
    }
    let cli_version = cli_major_version().await?;
    let is_declined = std::env::var("DOCKER_BUILDKIT").is_ok_and(|value| value == "0");
    if is_podman || is_declined {
        return Ok(Builder::Classic);
    }
    if cli_version.is_some_and(|major| major < FIRST_CLI_WITHOUT_BUILDKIT) {
        return Ok(Builder::BuildKit);
    }
    let buildx = cli("docker").args(["buildx", "version"]).output().await?;
    if buildx.status.success() {
        Ok(Builder::BuildKit)
    } else {
        Ok(Builder::ClassicForLackOfBuildx)
    }
}

/// `None` if it does not print a version as Docker's own CLI does.
async fn cli_major_version() -> Result<Option<u32>> {
    let output = match cli("docker").arg("--version").output().await {
        Err(error) if error.kind() == ErrorKind::NotFound => refuse!(
            "an image must be built, and this machine has no `docker` on its PATH",
            "install the docker CLI and its buildx plugin; they build on remote engines too"
        ),
        output => output?,
    };
    let printed = String::from_utf8_lossy(&output.stdout);
    let version = printed.strip_prefix("Docker version ").unwrap_or_default();
    let major = version.split('.').next().unwrap_or_default();
    Ok(major.parse().ok())
}

fn build_command(request: &BuildRequest<'_>, builder: Builder, engine: &SystemVersion) -> Command {
    let mut command = match builder {
        Builder::PodmanCli => cli("podman"),
        _ => cli("docker"),
    };
    command.arg("build");
    // Podman's CLI, which may also be installed as `docker`, would put a short name under
    // `localhost/`, and would ignore `SHELL` in its own image format.
    command.arg(format!("--tag={LIBRARY}{}", request.tag));
    command.env("BUILDAH_FORMAT", "docker");
    // It lacks the repo's label, so that repos which build the same image share it.
    command.arg(format!("--label={ROLE_LABEL}=image"));
    if let Some(target) = request.target {
        command.arg(format!("--target={target}"));
    }

    let mut args = BTreeMap::new();
    if builder == Builder::BuildKit {
        command.env("DOCKER_BUILDKIT", "1").arg("--progress=plain");
    } else {
        command.env("DOCKER_BUILDKIT", "0").arg("--force-rm");
        args = platform_args(request.dockerfile, engine);
    }
    args.extend(request.args.clone());
    for (name, value) in args {
        // Without the `=`, the CLI would take the value from this process's environment.
        command.arg(format!("--build-arg={name}={value}"));
    }
    command
}

/// Those of the arguments that BuildKit predefines which the Dockerfile mentions.
fn platform_args(dockerfile: &[u8], engine: &SystemVersion) -> BTreeMap<String, String> {
    let processor = engine.arch.clone().unwrap_or_default();
    let mut args = BTreeMap::new();
    for side in ["BUILD", "TARGET"] {
        args.insert(format!("{side}OS"), "linux".to_owned());
        args.insert(format!("{side}ARCH"), processor.clone());
        args.insert(format!("{side}PLATFORM"), format!("linux/{processor}"));
    }
    let dockerfile = String::from_utf8_lossy(dockerfile);
    args.retain(|name, _| dockerfile.contains(name.as_str()));
    args
}

/// Returns a private folder that holds `Dockerfile` and `context/`. The CLI would take the archive
/// itself, but it applies `.dockerignore` only to a folder.
async fn unpack(context: Archive, dockerfile: &[u8]) -> Result<TempDir> {
    let dockerfile = dockerfile.to_vec();
    let write_files = move || {
        let mut builder = tempfile::Builder::new();
        builder.prefix("agentlab-build-");
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = builder.tempdir()?;
        fs::write(folder.path().join("Dockerfile"), dockerfile)?;
        tar::Archive::new(context.into_file()?).unpack(folder.path().join("context"))?;
        anyhow::Ok(folder)
    };
    tokio::task::spawn_blocking(write_files).await?
}

/// Runs the CLI against a machine's engine. `folder` is a private one.
async fn run_on(
    machine: &Machine,
    mut command: Command,
    folder: &Path,
    log: &mut BuildLog<'_>,
) -> Result<ExitStatus> {
    for variable in [
        "DOCKER_CONTEXT",
        "DOCKER_TLS",
        "DOCKER_TLS_VERIFY",
        "CONTAINER_CONNECTION",
    ] {
        command.env_remove(variable);
    }
    if let Some(certs) = &machine.certs {
        command.env("DOCKER_TLS_VERIFY", "1");
        command.env("DOCKER_CERT_PATH", certs);
    }
    if !is_ssh(machine) {
        command.envs(ADDRESS_VARIABLES.map(|name| (name, &machine.address)));
        return run(command, log).await;
    }

    // The CLI's own ssh could prompt, and could forward the user's agent to that machine.
    let socket = folder.join("ssh.sock");
    let listener = UnixListener::bind(&socket)?;
    let address = format!("unix://{}", socket.display());
    command.envs(ADDRESS_VARIABLES.map(|name| (name, &address)));
    tokio::select! {
        status = run(command, log) => status,
        Err(error) = relay_through_ssh(listener, &machine.address) => Err(error.into()),
    }
}

async fn run(mut command: Command, log: &mut BuildLog<'_>) -> Result<ExitStatus> {
    let (writer, reader) = pipe::pipe()?;
    let writer = writer.into_blocking_fd()?;
    command.stdout(writer.try_clone()?).stderr(writer);
    let mut child = command.spawn()?;
    // The command holds the pipe open.
    drop(command);

    let mut lines = BufReader::new(reader).split(b'\n');
    while let Some(line) = lines.next_segment().await? {
        log.add(&String::from_utf8_lossy(&line));
    }
    Ok(child.wait().await?)
}
