//! The services of a Compose file.

use super::checks::{self, HostNamespace};
use super::mounts::{self, HostMount, MountSource};
use super::subject::{Finding, PerDimension, Subject};
use super::tree::Node;
use crate::model::Fault;

const FIXES: PerDimension<&str> = PerDimension {
    capabilities: "set `cap_drop: [ALL]`, with no `cap_add` and no `privileged`",
    non_root: "set `user: \"1000:1000\"`",
    seccomp: "remove `privileged`, and `seccomp` from `security_opt`",
    network: "set `network_mode: none`, or use only networks with `internal: true`",
    engine_socket: "remove that volume",
    read_only_root: "set `read_only: true`, with `tmpfs` for what it must write",
    host_namespaces: "remove `host` from `pid`, `ipc`, `uts`, `cgroup`, `userns_mode` \
                      and `network_mode`",
};

/// An item of a service's `environment` or `networks`.
struct Entry<'a> {
    name: &'a str,
    value: &'a str,
    line: usize,
}

pub fn subjects(file: &Node) -> Result<Vec<Subject>, Fault> {
    refuse_settings_from_elsewhere(file, "include")?;
    file.map("services")?
        .iter()
        .map(|(name, service)| subject(file, name, service))
        .collect()
}

fn subject(file: &Node, name: &str, service: &Node) -> Result<Subject, Fault> {
    if service.as_map().is_none() {
        return Err(service.should_be(name, "a service's `key: value` lines"));
    }
    refuse_settings_from_elsewhere(service, "extends")?;
    let is_privileged = service.flag("privileged")?;
    let security_options = service.texts("security_opt")?;
    let mounts = host_mounts(file, service)?;

    let mut findings = PerDimension {
        host_namespaces: host_namespaces(service)?,
        capabilities: checks::capabilities(
            &service.texts("cap_drop")?,
            &service.texts("cap_add")?,
            service.line_of("cap_add").or(service.line_of("cap_drop")),
        ),
        non_root: checks::non_root(
            service.text("user")?.unwrap_or_default(),
            service.line_of("user"),
        ),
        seccomp: checks::seccomp(&security_options, service.line_of("security_opt")),
        network: network(file, service)?,
        engine_socket: engine_socket(service, &mounts)?,
        read_only_root: checks::read_only_root(
            service.flag("read_only")?,
            service.line_of("read_only"),
        ),
    };
    if is_privileged {
        findings.set_privileged(service.line_of("privileged"));
    }

    let mut subject = Subject::new(name.into(), Some(service.line), &findings, &FIXES);
    if !has_limit(service, ["mem_limit", "deploy.resources.limits.memory"]) {
        subject.warn_of_unlimited_memory("set `mem_limit`");
    }
    if !has_limit(service, ["pids_limit", "deploy.resources.limits.pids"]) {
        subject.warn_of_unlimited_processes("set `pids_limit`");
    }
    if !checks::has_no_new_privileges(&security_options) {
        subject.warn_of_escalation("add `no-new-privileges:true` to `security_opt`");
    }
    subject.warn_of_sensitive_mounts(&mounts);
    for variable in entries(service, "environment")? {
        let fix = "give it as a file, under `secrets`";
        subject.warn_if_secret(variable.name, variable.value, Some(variable.line), fix);
    }
    Ok(subject)
}

fn refuse_settings_from_elsewhere(node: &Node, key: &str) -> Result<(), Fault> {
    let Some(line) = node.line_of(key) else {
        return Ok(());
    };
    let hint = "scan the output of `docker compose config`";
    Err(Fault::new(
        line,
        format!("`{key}` takes settings from elsewhere; {hint}"),
    ))
}

/// Compose has two keys for each limit.
fn has_limit(service: &Node, keys: [&str; 2]) -> bool {
    keys.iter()
        .filter_map(|key| service.get(key)?.as_text())
        .any(|limit| !matches!(limit, "0" | "-1"))
}

/// Whether a namespace's mode is a variable, or names another container or service.
fn is_decided_elsewhere(mode: &str) -> bool {
    mode.contains(['$', ':'])
}

fn host_namespaces(service: &Node) -> Result<Finding, Fault> {
    let mut shared = Vec::new();
    let mut first_unknown = None;
    for key in ["pid", "ipc", "uts", "cgroup", "userns_mode", "network_mode"] {
        let mode = service.text(key)?.unwrap_or_default();
        let line = service.line_of(key);
        if mode == "host" {
            let name = key.trim_end_matches("_mode");
            shared.push(HostNamespace { name, line });
        } else if is_decided_elsewhere(mode) && first_unknown.is_none() {
            first_unknown = Some(Finding::unknown(format!("its `{key}` is {mode}"), line));
        }
    }
    match first_unknown {
        Some(unknown) if shared.is_empty() => Ok(unknown),
        _ => Ok(checks::host_namespaces(&shared)),
    }
}

fn engine_socket(service: &Node, mounts: &[HostMount]) -> Result<Finding, Fault> {
    if service.flag("use_api_socket")? {
        let line = service.line_of("use_api_socket");
        return Ok(Finding::fail("it has `use_api_socket`", line));
    }
    if let Some(line) = service.line_of("volumes_from") {
        return Ok(Finding::unknown(
            "it takes another container's volumes",
            Some(line),
        ));
    }
    Ok(mounts::engine_socket(mounts))
}

fn network(file: &Node, service: &Node) -> Result<Finding, Fault> {
    let networks = entries(service, "networks")?;
    let mut names: Vec<&str> = networks.iter().map(|network| network.name).collect();
    if names.is_empty() {
        names.push("default");
    }
    let mut not_internal = Vec::new();
    for &name in &names {
        let is_internal = match file.entry("networks", name)? {
            Some(network) => network.flag("internal")?,
            None => false,
        };
        if !is_internal {
            not_internal.push(name);
        }
    }
    let line = service
        .line_of("network_mode")
        .or(service.line_of("networks"));
    Ok(match service.text("network_mode")? {
        Some("none") => Finding::pass("it has none", line),
        Some(mode) if is_decided_elsewhere(mode) => {
            Finding::unknown(format!("its network is {mode}"), line)
        }
        Some(mode) => Finding::fail(format!("it is on the network {mode}"), line),
        None if not_internal.is_empty() => {
            let names = names.join(", ");
            Finding::pass(format!("it is only on internal networks: {names}"), line)
        }
        None => {
            let names = not_internal.join(", ");
            Finding::fail(
                format!("it is on the network {names}, which is not internal"),
                line,
            )
        }
    })
}

/// Returns what the service's volumes, secrets and configs mount from the host.
fn host_mounts(file: &Node, service: &Node) -> Result<Vec<HostMount>, Fault> {
    let mut mounts = Vec::new();
    for volume in service.list("volumes")? {
        if let Some(source) = source_on_host(file, volume)? {
            let line = Some(volume.line);
            mounts.push(HostMount { source, line });
        }
    }
    for section in ["secrets", "configs"] {
        for item in service.list(section)? {
            if let Some(name) = item.as_text().or(item.text("source")?)
                && let Some(definition) = file.entry(section, name)?
                && let Some(path) = definition.text("file")?
            {
                mounts.push(HostMount::of_path(path, Some(item.line)));
            }
        }
    }
    Ok(mounts)
}

/// Returns `None` for a volume that the engine keeps by itself.
fn source_on_host(file: &Node, volume: &Node) -> Result<Option<MountSource>, Fault> {
    let source = match volume.as_text() {
        Some(short_form) => source_of_short_form(short_form),
        None => volume.text("source")?,
    };
    let Some(source) = source else {
        return Ok(None);
    };
    let Some(definition) = file.entry("volumes", source)? else {
        if source.contains(['/', '\\', '~', '$']) {
            return Ok(Some(MountSource::Path(source.into())));
        }
        return Ok(None);
    };
    let is_external = definition
        .get("external")
        .is_some_and(|external| external.as_text() != Some("false"));
    if is_external {
        return Ok(Some(MountSource::ExternalVolume(source.into())));
    }
    let device = definition.text("driver_opts.device")?;
    Ok(device.map(|path| MountSource::Path(path.into())))
}

/// Returns the `SOURCE` of `SOURCE:TARGET`. The colon in `${NAME:-default}` does not end it.
fn source_of_short_form(volume: &str) -> Option<&str> {
    volume
        .match_indices(':')
        .map(|(colon, _)| &volume[..colon])
        .find(|before| !before.contains("${") || before.contains('}'))
}

/// Compose takes both `NAME: value` lines and a list of `NAME=value`.
fn entries<'a>(service: &'a Node, key: &str) -> Result<Vec<Entry<'a>>, Fault> {
    let mut entries = Vec::new();
    if let Some(map) = service.get(key).and_then(Node::as_map) {
        for (name, node) in map {
            entries.push(Entry {
                name,
                value: node.as_text().unwrap_or_default(),
                line: node.line,
            });
        }
    } else {
        for item in service.list(key)? {
            let text = item.as_item_of(key)?;
            let (name, value) = text.split_once('=').unwrap_or((text, ""));
            entries.push(Entry {
                name,
                value,
                line: item.line,
            });
        }
    }
    Ok(entries)
}
