//! The services of a Compose file.

use super::tree::Node;
use super::*;

const FIXES: Fixes = Fixes {
    dimensions: [
        "set `cap_drop: [ALL]`, with no `cap_add` and no `privileged`",
        "set `user: \"1000:1000\"`",
        "remove `privileged`, and `seccomp` from `security_opt`",
        "set `network_mode: none`, or use only networks with `internal: true`",
        "remove that volume",
        "set `read_only: true`, with `tmpfs` for what it must write",
        "remove `host` from `pid`, `ipc`, `uts`, `cgroup`, `userns_mode` and `network_mode`",
    ],
    memory: "set `mem_limit`",
    pids: "set `pids_limit`",
    escalation: "add `no-new-privileges:true` to `security_opt`",
    secret: "give it as a file, under `secrets`",
};

pub(super) fn subjects(file: &Node) -> Result<Vec<Subject>, Fault> {
    if let Some(line) = file.line_of("include") {
        return Err(incomplete("include", line));
    }
    file.map("services")?
        .iter()
        .map(|(name, service)| subject(file, name, service))
        .collect()
}

fn subject(file: &Node, name: &str, service: &Node) -> Result<Subject, Fault> {
    service
        .as_map()
        .ok_or_else(|| service.is_not(name, "a service's `key: value` lines"))?;
    if let Some(line) = service.line_of("extends") {
        return Err(incomplete("extends", line));
    }
    let at = |key| service.line_of(key);
    let privileged = (service.flag("privileged")? == Some(true)).then(|| at("privileged"));
    let (options, mounts) = (service.texts("security_opt")?, mounts(file, service)?);
    let (mut shared, mut open) = (Vec::new(), None);
    for key in ["pid", "ipc", "uts", "cgroup", "userns_mode", "network_mode"] {
        let mode = service.text(key)?.unwrap_or_default();
        shared.extend((mode == "host").then(|| (key.trim_end_matches("_mode"), at(key))));
        open = open
            .or((mode.contains(['$', ':']))
                .then(|| unknown(format!("its `{key}` is {mode}"), at(key))));
    }
    let seen = [
        unless_privileged(
            privileged,
            capabilities(
                &service.texts("cap_drop")?,
                &service.texts("cap_add")?,
                at("cap_add").or(at("cap_drop")),
            ),
        ),
        non_root(service.text("user")?.unwrap_or_default(), at("user")),
        unless_privileged(privileged, seccomp(&options, at("security_opt"))),
        network(file, service)?,
        match at("volumes_from") {
            _ if service.flag("use_api_socket")? == Some(true) => {
                fail("it has `use_api_socket`", at("use_api_socket"))
            }
            line @ Some(_) => unknown("it takes another container's volumes", line),
            None => engine_socket(&mounts),
        },
        read_only(service.flag("read_only")? == Some(true), at("read_only")),
        open.filter(|_| shared.is_empty())
            .unwrap_or_else(|| host_namespaces(&shared)),
    ];

    let mut subject = Subject::new(name.into(), Some(service.line), &FIXES, seen);
    let is_limited = |keys: [&str; 2]| {
        keys.iter()
            .filter_map(|key| service.get(key)?.as_text())
            .any(|limit| !matches!(limit, "0" | "-1"))
    };
    let has_pids = is_limited(["pids_limit", "deploy.resources.limits.pids"]);
    subject.warn_of_gaps(
        is_limited(["mem_limit", "deploy.resources.limits.memory"]),
        Some(has_pids),
        can_escalate(&options),
    );
    subject.warn_of_mounts(&mounts);
    for (name, value, line) in entries(service, "environment")? {
        subject.warn_of_variable(name, value, Some(line));
    }
    Ok(subject)
}

fn network(file: &Node, service: &Node) -> Result<Seen, Fault> {
    let line = service
        .line_of("network_mode")
        .or(service.line_of("networks"));
    let mut names: Vec<&str> = entries(service, "networks")?
        .into_iter()
        .map(|(name, ..)| name)
        .collect();
    names.extend(names.is_empty().then_some("default"));
    let mut open = Vec::new();
    for name in &names {
        let network = file.map("networks")?.iter().find(|(key, _)| key == name);
        open.extend(
            (network
                .map(|(_, network)| network.flag("internal"))
                .transpose()?
                .flatten()
                != Some(true))
            .then_some(*name),
        );
    }
    Ok(match service.text("network_mode")? {
        Some("none") => pass("it has none", line),
        Some(mode) if mode.contains(['$', ':']) => unknown(format!("its network is {mode}"), line),
        Some(mode) => fail(format!("it is on the network {mode}"), line),
        None if open.is_empty() => pass(
            format!("it is only on internal networks: {}", names.join(", ")),
            line,
        ),
        None => fail(
            format!(
                "it is on the network {}, which is not internal",
                open.join(", ")
            ),
            line,
        ),
    })
}

/// The host's paths, also those that a named volume stands for.
fn mounts(file: &Node, service: &Node) -> Result<Vec<(String, Option<usize>)>, Fault> {
    let mut paths = Vec::new();
    for volume in service.list("volumes")? {
        let source = match volume.as_text() {
            // The colon of `${NAME:-default}` divides nothing.
            Some(short) => short
                .match_indices(':')
                .find(|(at, _)| !short[..*at].contains("${") || short[..*at].contains('}'))
                .map(|(at, _)| &short[..at]),
            None => volume.text("source")?,
        };
        let named = file
            .map("volumes")?
            .iter()
            .find(|(name, _)| Some(name.as_str()) == source);
        let path = match named {
            Some((name, named))
                if named
                    .get("external")
                    .is_some_and(|external| external.as_text() != Some("false")) =>
            {
                paths.push((format!("{ELSEWHERE}{name}"), Some(volume.line)));
                None
            }
            Some((_, named)) => named.text("driver_opts.device")?,
            None => source.filter(|source| source.contains(['/', '\\', '~', '$'])),
        };
        paths.extend(path.map(|path| (path.to_owned(), Some(volume.line))));
    }
    for kind in ["secrets", "configs"] {
        for item in service.list(kind)? {
            let name = item.as_text().or(item.text("source")?);
            let defined = file
                .map(kind)?
                .iter()
                .find(|(key, _)| Some(key.as_str()) == name);
            paths.extend(
                defined
                    .map(|(_, entry)| entry.text("file"))
                    .transpose()?
                    .flatten()
                    .map(|path| (path.to_owned(), Some(item.line))),
            );
        }
    }
    Ok(paths)
}

/// Compose takes both `NAME: value` lines and a list of `NAME=value`.
fn entries<'a>(service: &'a Node, key: &str) -> Result<Vec<(&'a str, &'a str, usize)>, Fault> {
    if let Some(entries) = service.get(key).and_then(Node::as_map) {
        return Ok(entries
            .iter()
            .map(|(name, value)| {
                (
                    name.as_str(),
                    value.as_text().unwrap_or_default(),
                    value.line,
                )
            })
            .collect());
    }
    let read = |item: &'a Node| {
        let text = item
            .as_text()
            .ok_or_else(|| item.is_not(key, "a list of plain values"))?;
        let (name, value) = text.split_once('=').unwrap_or((text, ""));
        Ok((name, value, item.line))
    };
    service.list(key)?.iter().map(read).collect()
}

fn incomplete(key: &str, line: usize) -> Fault {
    Fault::new(
        line,
        format!(
            "`{key}` takes settings from elsewhere; scan the output of `docker compose config`"
        ),
    )
}
