//! A container, as its engine describes it.

use bollard::models::HostConfig;

use super::checks::{self, HostNamespace};
use super::mounts::{self, HostMount};
use super::subject::{Finding, PerDimension, Subject, Verdict};
use crate::runtime::docker::Inspection;

const FIXES: PerDimension<&str> = PerDimension {
    capabilities: "run it with `--cap-drop ALL`, and without `--cap-add` and `--privileged`",
    non_root: "run it with `--user 1000:1000`",
    seccomp: "run it without `--privileged` and `--security-opt seccomp=…`, \
              on an engine that has seccomp",
    network: "run it with `--network none`, or only on networks made with `--internal`",
    engine_socket: "run it without that mount",
    read_only_root: "run it with `--read-only`, and `--tmpfs` for what it must write",
    host_namespaces: "run it without `host` for `--pid`, `--ipc`, `--uts`, `--userns` \
                      and `--network`",
};

pub fn subject(inspection: Inspection) -> Subject {
    let container = &inspection.container;
    let host = container.host_config.clone().unwrap_or_default();
    let config = container.config.clone().unwrap_or_default();
    let security_options = host.security_opt.as_deref().unwrap_or_default();
    let mounts = host_mounts(&inspection);

    let mut findings = PerDimension {
        capabilities: checks::capabilities(
            host.cap_drop.as_deref().unwrap_or_default(),
            host.cap_add.as_deref().unwrap_or_default(),
            None,
        ),
        non_root: non_root(&inspection, config.user.as_deref().unwrap_or_default()),
        seccomp: seccomp(&inspection, security_options),
        network: network(
            &inspection,
            host.network_mode.as_deref().unwrap_or_default(),
        ),
        engine_socket: engine_socket(&inspection, &mounts),
        read_only_root: checks::read_only_root(host.readonly_rootfs == Some(true), None),
        host_namespaces: host_namespaces(&inspection, &host),
    };
    if host.privileged == Some(true) {
        findings.set_privileged(None);
    }

    let name = container.name.as_deref().unwrap_or_default();
    let mut subject = Subject::new(name.trim_start_matches('/').into(), None, &findings, &FIXES);
    if host.memory.unwrap_or(0) <= 0 {
        subject.warn_of_unlimited_memory("run it with `--memory`");
    }
    if host.pids_limit.unwrap_or(0) <= 0 {
        subject.warn_of_unlimited_processes("run it with `--pids-limit`");
    }
    if !checks::has_no_new_privileges(security_options) {
        subject.warn_of_escalation("run it with `--security-opt no-new-privileges`");
    }
    subject.warn_of_sensitive_mounts(&mounts);
    for variable in config.env.iter().flatten() {
        if let Some((name, value)) = variable.split_once('=') {
            subject.warn_if_secret(name, value, None, "give it as a file, or on standard input");
        }
    }
    subject
}

/// Returns the bind mounts, and the host's paths that named volumes stand for.
fn host_mounts(inspection: &Inspection) -> Vec<HostMount> {
    let mut paths = Vec::new();
    for mount in inspection.container.mounts.iter().flatten() {
        let is_bind = mount.name.as_ref().is_none_or(String::is_empty);
        if is_bind && let Some(path) = &mount.source {
            paths.push(path);
        }
    }
    paths.extend(&inspection.devices);
    paths
        .into_iter()
        .filter(|path| !path.is_empty())
        .map(|path| HostMount::of_path(path, None))
        .collect()
}

fn non_root(inspection: &Inspection, configured_user: &str) -> Finding {
    let user = match configured_user {
        "" => "root",
        user => user,
    };
    let finding = checks::non_root(user, None);
    match &inspection.uid {
        Some(uid) if finding.verdict == Verdict::Unknown => checks::non_root(uid, None),
        _ => finding,
    }
}

fn seccomp(inspection: &Inspection, security_options: &[String]) -> Finding {
    if inspection.engine_has_seccomp {
        checks::seccomp(security_options, None)
    } else {
        Finding::fail("the engine applies no profile", None)
    }
}

fn network(inspection: &Inspection, mode: &str) -> Finding {
    if mode.starts_with("container:") {
        Finding::unknown("it shares another container's network", None)
    } else if !inspection.open_networks.is_empty() {
        let names = inspection.open_networks.join(", ");
        Finding::fail(format!("it is on the network {names}"), None)
    } else if mode == "none" {
        Finding::pass("it has none", None)
    } else {
        Finding::pass("it is on no network that reaches outside", None)
    }
}

fn engine_socket(inspection: &Inspection, mounts: &[HostMount]) -> Finding {
    if let Some(socket) = &inspection.socket
        && let Some(mount) = mounts.iter().find(|mount| mount.holds(socket))
    {
        return mount.exposes_engine();
    }
    mounts::engine_socket(mounts)
}

fn host_namespaces(inspection: &Inspection, host: &HostConfig) -> Finding {
    let cgroup_mode = match &host.cgroupns_mode {
        Some(mode) if inspection.has_cgroup_namespaces => Some(mode.to_string()),
        _ => None,
    };
    let modes = [
        ("pid", &host.pid_mode),
        ("ipc", &host.ipc_mode),
        ("uts", &host.uts_mode),
        ("userns", &host.userns_mode),
        ("cgroup", &cgroup_mode),
        ("network", &host.network_mode),
    ];
    let mut shared_with_host = Vec::new();
    let mut shared_with_container = Vec::new();
    for (name, mode) in modes {
        let mode = mode.as_deref().unwrap_or_default();
        if mode == "host" {
            shared_with_host.push(HostNamespace { name, line: None });
        } else if mode.starts_with("container:") {
            shared_with_container.push(name);
        }
    }
    if shared_with_host.is_empty()
        && let Some(name) = shared_with_container.first()
    {
        return Finding::unknown(format!("it shares another container's {name}"), None);
    }
    checks::host_namespaces(&shared_with_host)
}
