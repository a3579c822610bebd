//! Reaching an engine: by its socket, over TLS, or through the operator's own `ssh`.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bollard::{API_DEFAULT_VERSION, BollardRequest, Docker};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::net::UnixStream;
use tokio::sync::{OnceCell, watch};

use super::Engine;
use crate::base::problem::problem;
use crate::base::text;
use crate::model::edges::Machine;

const CONNECTING: Duration = Duration::from_secs(20);
/// For any one call, in seconds.
const TIMEOUT: u64 = 120;

/// Each is connected when first needed, and one that does not answer keeps no other waiting.
#[derive(Clone)]
pub struct Engines {
    repo_id: String,
    known: Arc<Mutex<BTreeMap<Option<Machine>, Connection>>>,
}

type Connection = Arc<OnceCell<Engine>>;

impl Engines {
    pub fn new(repo_id: &str) -> Self {
        Self {
            repo_id: repo_id.into(),
            known: Arc::default(),
        }
    }

    /// `None` is this machine's own.
    pub async fn connect(&self, machine: Option<&Machine>) -> Result<Engine> {
        let cell = self
            .known
            .lock()
            .entry(machine.cloned())
            .or_default()
            .clone();
        let Some(engine) = cell.get() else {
            return cell
                .get_or_try_init(|| Engine::at(&self.repo_id, machine))
                .await
                .cloned();
        };
        match tokio::time::timeout(CONNECTING, engine.docker.ping()).await {
            Ok(Ok(_)) => Ok(engine.clone()),
            // For what it has to say of why.
            _ => Engine::at(&self.repo_id, machine)
                .await
                .map(|_| engine.clone()),
        }
    }
}

pub(super) async fn dial(Machine { address, certs }: &Machine) -> Result<Docker> {
    let (complaints, mut complaint) = watch::channel(String::new());
    let connecting = async {
        let docker = match certs.as_ref().map(Path::new) {
            _ if address.starts_with("ssh://") => through_ssh(address, complaints)?,
            Some(folder) => {
                let [key, cert, authority] =
                    ["key.pem", "cert.pem", "ca.pem"].map(|name| folder.join(name));
                [&key, &cert, &authority].into_iter().try_for_each(|path| {
                    std::fs::File::open(path)
                        .map(drop)
                        .map_err(|error| anyhow::anyhow!("{}: {error}", path.display()))
                })?;
                Docker::connect_with_ssl(
                    address,
                    &key,
                    &cert,
                    &authority,
                    TIMEOUT,
                    API_DEFAULT_VERSION,
                )?
            }
            None => Docker::connect_with_host(address)?,
        };
        anyhow::Ok(docker.negotiate_version().await?)
    };
    let error = match tokio::time::timeout(CONNECTING, connecting).await {
        Ok(Ok(docker)) => return Ok(docker),
        Ok(Err(error)) => error.root_cause().to_string(),
        Err(_) => "it timed out".into(),
    };
    let (cause, hint) = if address.starts_with("ssh://") {
        let said = tokio::time::timeout(
            Duration::from_secs(1),
            complaint.wait_for(|said| !said.is_empty()),
        )
        .await;
        (
            said.ok()
                .and_then(Result::ok)
                .map_or(error, |said| said.clone()),
            format!("`ssh {address} docker version` must work for this user with no prompt"),
        )
    } else if certs.is_some() {
        (error, "check that it listens with --tlsverify, and that `certs` holds a client certificate of its authority".into())
    } else if error.contains("ermission denied") {
        (
            error,
            "add yourself to the docker group and log in again".into(),
        )
    } else {
        (
            error,
            "start Docker (`./bootstrap.sh install` can), or set DOCKER_HOST".into(),
        )
    };
    Err(problem(
        format!("no Docker engine answers at {address} ({cause})"),
        hint,
    ))
}

/// As the docker CLI does it: each connection is one `ssh`, which ends when the connection or the daemon does.
fn through_ssh(address: &str, complaints: watch::Sender<String>) -> Result<Docker> {
    let address = address.to_owned();
    let connect = move || {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let mut command = tokio::process::Command::new("ssh");
        for option in [
            "BatchMode=yes",
            "ConnectTimeout=15",
            "ServerAliveInterval=15",
            "ForwardAgent=no",
            "ClearAllForwardings=yes",
        ] {
            command.args(["-o", option]);
        }
        // In a group of its own, so that Ctrl-C leaves it for the daemon to collect the work through.
        command
            .args(["-T", "--", &address, "docker", "system", "dial-stdio"])
            .process_group(0);
        command
            .stdin(OwnedFd::from(theirs.try_clone()?))
            .stdout(OwnedFd::from(theirs))
            .stderr(std::process::Stdio::piped());
        let (child, complaints) = (
            command
                .spawn()
                .map_err(|error| std::io::Error::other(format!("ssh cannot start: {error}")))?,
            complaints.clone(),
        );
        tokio::spawn(async move {
            let said = child
                .wait_with_output()
                .await
                .map(|output| output.stderr)
                .unwrap_or_default();
            complaints.send_replace(text::short(&String::from_utf8_lossy(&said), 300));
        });
        ours.set_nonblocking(true)?;
        UnixStream::from_std(ours).map(TokioIo::new)
    };
    let client = Client::builder(TokioExecutor::new())
        .build(tower::service_fn(move |_| std::future::ready(connect())));
    let transport = move |request: BollardRequest| {
        let reply = client.request(request);
        Box::pin(async move { reply.await.map_err(bollard::errors::Error::from) })
    };
    Ok(Docker::connect_with_custom_transport(
        transport,
        Some("http://docker"),
        TIMEOUT,
        API_DEFAULT_VERSION,
    )?)
}

/// As the docker CLI finds it: `DOCKER_HOST`, then the current context.
pub(super) fn own_machine() -> Result<Machine> {
    let address = address()?;
    let certs = variable("DOCKER_TLS_VERIFY").filter(|_| address.starts_with("tcp://"));
    let certs = certs.map(|_| {
        variable("DOCKER_CERT_PATH").unwrap_or_else(|| docker_folder().display().to_string())
    });
    Ok(Machine { address, certs })
}

fn address() -> Result<String> {
    if let Some(host) = variable("DOCKER_HOST") {
        return Ok(host);
    }
    let folder = docker_folder();
    let read = |path: &str, pointer| {
        let json: Value = serde_json::from_slice(&std::fs::read(folder.join(path)).ok()?).ok()?;
        Some(json.pointer(pointer)?.as_str()?.to_owned())
    };
    match variable("DOCKER_CONTEXT").or_else(|| read("config.json", "/currentContext")).as_deref() {
        None | Some("" | "default") => Ok("unix:///var/run/docker.sock".into()),
        Some(context) => read(
            &format!("contexts/meta/{}/meta.json", hex::encode(Sha256::digest(context))),
            "/Endpoints/docker/Host",
        )
        .with_context(|| {
            format!("the Docker context `{context}` does not exist; choose one with `docker context use`")
        }),
    }
}

fn docker_folder() -> PathBuf {
    variable("DOCKER_CONFIG")
        .map(PathBuf::from)
        .or_else(|| Some(dirs::home_dir()?.join(".docker")))
        .unwrap_or_default()
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
