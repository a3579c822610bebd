//! Finds this machine's own engine.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::Access;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::model::machine::Machine;

const DOCKER_SOCKET: &str = "/var/run/docker.sock";
const ROOT_PODMAN_SOCKET: &str = "/run/podman/podman.sock";

/// Looks where the docker CLI does, at `DOCKER_HOST` and then the current context, and after that
/// at the usual sockets.
pub(super) fn own_machine() -> Result<Machine> {
    if let Some(address) = variable("DOCKER_HOST") {
        let certs = certs_from_variables(&address);
        return Ok(Machine {
            address,
            certs,
            cluster: None,
        });
    }
    let context = variable("DOCKER_CONTEXT")
        .or_else(|| read_docker_setting("config.json", "/currentContext"))
        .unwrap_or_default();
    if !context.is_empty() && context != "default" {
        return machine_of_context(&context);
    }
    Ok(Machine {
        address: format!("unix://{}", first_usable_socket().display()),
        certs: None,
        cluster: None,
    })
}

fn certs_from_variables(address: &str) -> Option<String> {
    if !address.starts_with("tcp://") || variable("DOCKER_TLS_VERIFY").is_none() {
        return None;
    }
    let default_folder = docker_config_folder().display().to_string();
    Some(variable("DOCKER_CERT_PATH").unwrap_or(default_folder))
}

fn machine_of_context(context: &str) -> Result<Machine> {
    let id = hex::encode(Sha256::digest(context));
    let file = format!("contexts/meta/{id}/meta.json");
    let address = read_docker_setting(&file, "/Endpoints/docker/Host").with_context(|| {
        format!(
            "the Docker context `{context}` does not exist; choose one with `docker context use`"
        )
    })?;
    let own_certs = docker_config_folder().join(format!("contexts/tls/{id}/docker"));
    let certs = if address.starts_with("tcp://") && own_certs.is_dir() {
        Some(own_certs.display().to_string())
    } else {
        certs_from_variables(&address)
    };
    Ok(Machine {
        address,
        certs,
        cluster: None,
    })
}

/// If this user can open none of them, it returns Docker's, which the error then names.
fn first_usable_socket() -> PathBuf {
    // A service of the system's does not have the variable.
    let user_folder = variable("XDG_RUNTIME_DIR")
        .unwrap_or_else(|| format!("/run/user/{}", rustix::process::getuid().as_raw()));
    let sockets = [
        DOCKER_SOCKET.into(),
        Path::new(&user_folder).join("docker.sock"),
        Path::new(&user_folder).join("podman/podman.sock"),
        ROOT_PODMAN_SOCKET.into(),
    ];
    let is_usable = |socket: &PathBuf| rustix::fs::access(socket, Access::WRITE_OK).is_ok();
    let usable = sockets.into_iter().find(is_usable);
    usable.unwrap_or_else(|| DOCKER_SOCKET.into())
}

/// The string at a JSON pointer in one of the docker CLI's own files.
fn read_docker_setting(file: &str, pointer: &str) -> Option<String> {
    let bytes = std::fs::read(docker_config_folder().join(file)).ok()?;
    let json: Value = serde_json::from_slice(&bytes).ok()?;
    Some(json.pointer(pointer)?.as_str()?.to_owned())
}

pub fn docker_config_folder() -> PathBuf {
    if let Some(folder) = variable("DOCKER_CONFIG") {
        return folder.into();
    }
    let default_folder = dirs::home_dir().map(|home| home.join(".docker"));
    default_folder.unwrap_or_default()
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
