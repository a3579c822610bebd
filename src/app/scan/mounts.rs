//! What a container mounts from its host, and what that gives it.

use std::fmt;

use super::subject::Finding;

/// Where container engines listen, under `/run` or `/var/run`.
const ENGINE_SOCKETS: [&str; 6] = [
    "docker.sock",
    "containerd/containerd.sock",
    "podman/podman.sock",
    "crio/crio.sock",
    "cri-dockerd.sock",
    "docker_engine",
];
const SENSITIVE_FOLDERS: [&str; 8] = [
    "/etc",
    "/proc",
    "/sys",
    "/dev",
    "/boot",
    "/root",
    "/var/lib/docker",
    "/var/lib/kubelet",
];
const SENSITIVE_IN_HOMES: [&str; 6] = [".ssh", ".aws", ".kube", ".docker", ".gnupg", ".config"];

pub struct HostMount {
    pub source: MountSource,
    pub line: Option<usize>,
}

pub enum MountSource {
    Path(String),
    /// A named volume that the file uses but does not define.
    ExternalVolume(String),
}

impl fmt::Display for MountSource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => formatter.write_str(path),
            Self::ExternalVolume(name) => write!(formatter, "the volume {name}"),
        }
    }
}

impl HostMount {
    pub fn of_path(path: impl Into<String>, line: Option<usize>) -> Self {
        Self {
            source: MountSource::Path(path.into()),
            line,
        }
    }

    /// Whether it is a home folder, a folder of credentials or one of the system's.
    pub fn is_sensitive(&self) -> bool {
        let MountSource::Path(path) = &self.source else {
            return false;
        };
        let parts = components(path);
        let holds_a_home = matches!(parts[..], [] | ["~" | "home"] | ["home", _]);
        if holds_a_home && !path.starts_with('.') {
            return true;
        }
        if path.ends_with("/etc/localtime") {
            return false;
        }
        let is_system_folder = path.starts_with('/')
            && SENSITIVE_FOLDERS
                .iter()
                .any(|folder| parts.starts_with(&components(folder)));
        is_system_folder || parts.iter().any(|part| SENSITIVE_IN_HOMES.contains(part))
    }

    /// Whether it is `file`, or a folder above it.
    pub fn holds(&self, file: &str) -> bool {
        match &self.source {
            MountSource::Path(path) => components(file).starts_with(&components(path)),
            MountSource::ExternalVolume(_) => false,
        }
    }

    /// The finding for a mount that holds an engine's socket.
    pub fn exposes_engine(&self) -> Finding {
        let source = &self.source;
        let evidence = format!("it mounts {source}, which gives it the engine and so the host");
        Finding::fail(evidence, self.line)
    }

    fn holds_usual_socket(&self) -> bool {
        let MountSource::Path(path) = &self.source else {
            return false;
        };
        let parts = components(path);
        ENGINE_SOCKETS.iter().any(|socket| {
            let socket = components(socket);
            let is_the_socket = parts.last() == socket.last();
            is_the_socket || (path.starts_with('/') && is_folder_of_socket(&parts, &socket))
        })
    }

    /// Whether the description leaves open what is in it.
    fn could_hold_socket(&self) -> bool {
        let MountSource::Path(path) = &self.source else {
            return true;
        };
        let is_in_project = path.starts_with("${PWD}/") || path.starts_with("$PWD/");
        if path.contains('$') && !is_in_project {
            return true;
        }
        match components(path)[..] {
            // Docker Desktop and rootless engines keep their sockets in the home folder.
            ["~"] | [.., ".docker" | ".colima"] | [.., ".docker", "run"] => true,
            [.., "run"] => path.contains("../"),
            _ => false,
        }
    }
}

pub fn engine_socket(mounts: &[HostMount]) -> Finding {
    if let Some(mount) = mounts.iter().find(|mount| mount.holds_usual_socket()) {
        return mount.exposes_engine();
    }
    if let Some(mount) = mounts.iter().find(|mount| mount.could_hold_socket()) {
        let evidence = format!("it mounts {}, which could be anything", mount.source);
        return Finding::unknown(evidence, mount.line);
    }
    Finding::pass("no mount holds one", None)
}

/// `folder` is absolute, and `socket` is relative to `/run`.
fn is_folder_of_socket(folder: &[&str], socket: &[&str]) -> bool {
    match folder.strip_prefix(&["var"]).unwrap_or(folder) {
        [] => true,
        ["run", "user"] | ["run", "user", _] | ["run", "k3s", ..] => true,
        ["run", rest @ ..] => socket.starts_with(rest),
        _ => false,
    }
}

/// Splits a path, and resolves each `.` and `..` in it.
fn components(path: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    for part in path.split(['/', '\\']) {
        match part {
            "" | "." => {}
            ".." => {
                let leaves_start = parts.pop().is_none();
                if leaves_start && !path.starts_with('/') {
                    parts.push(part);
                }
            }
            _ => parts.push(part),
        }
    }
    parts
}
