//! A container, as its engine describes it.

use bollard::models::{ContainerInspectResponse, MountPoint};

use super::*;

const FIXES: Fixes = Fixes {
    dimensions: [
        "run it with `--cap-drop ALL`, and without `--cap-add` and `--privileged`",
        "run it with `--user 1000:1000`",
        "run it without `--privileged` and `--security-opt seccomp=…`, on an engine that has seccomp",
        "run it with `--network none`, or only on networks made with `--internal`",
        "run it without that mount",
        "run it with `--read-only`, and `--tmpfs` for what it must write",
        "run it without `host` for `--pid`, `--ipc`, `--uts`, `--userns` and `--network`",
    ],
    memory: "run it with `--memory`",
    pids: "run it with `--pids-limit`",
    escalation: "run it with `--security-opt no-new-privileges`",
    secret: "give it as a file, or on standard input",
};

pub struct Inspection {
    pub container: ContainerInspectResponse,
    /// The lowest uid of its processes, if it is running.
    pub uid: Option<String>,
    /// Its networks that are not internal.
    pub open_networks: Vec<String>,
    /// The host's paths that its named volumes stand for.
    pub devices: Vec<String>,
    pub engine_has_seccomp: bool,
    /// Under cgroup v1 the engine shares the host's with every container, which then sees only paths.
    pub has_cgroup_namespaces: bool,
    /// Where the engine listens, which may not be the usual place.
    pub socket: Option<String>,
}

pub fn subject(
    Inspection {
        container,
        uid,
        open_networks,
        devices,
        engine_has_seccomp,
        has_cgroup_namespaces,
        socket,
    }: Inspection,
) -> Subject {
    let (host, config) = (
        container.host_config.unwrap_or_default(),
        container.config.unwrap_or_default(),
    );
    let privileged = (host.privileged == Some(true)).then_some(None);
    let (options, mode) = (
        host.security_opt.unwrap_or_default(),
        host.network_mode.unwrap_or_default(),
    );
    let is_bind = |mount: &MountPoint| mount.name.as_ref().is_none_or(String::is_empty);
    let mounts = container
        .mounts
        .into_iter()
        .flatten()
        .filter(is_bind)
        .filter_map(|mount| mount.source);
    let mounts: Vec<_> = mounts
        .chain(devices)
        .filter(|path| !path.is_empty())
        .map(|path| (path, None))
        .collect();
    let holds_own_socket = |(path, _): &&(String, _)| {
        socket
            .as_ref()
            .is_some_and(|socket| clean(socket).starts_with(&clean(path)))
    };
    let modes = [
        ("pid", host.pid_mode),
        ("ipc", host.ipc_mode),
        ("uts", host.uts_mode),
        ("userns", host.userns_mode),
        (
            "cgroup",
            host.cgroupns_mode
                .map(|mode| mode.to_string())
                .filter(|_| has_cgroup_namespaces),
        ),
        ("network", Some(mode.clone())),
    ];
    let shared: Vec<_> = modes
        .iter()
        .filter(|(_, mode)| mode.as_deref() == Some("host"))
        .map(|(name, _)| (*name, None))
        .collect();
    let user = config
        .user
        .filter(|user| !user.is_empty())
        .unwrap_or("root".into());

    let seen = [
        unless_privileged(
            privileged,
            capabilities(
                &host.cap_drop.unwrap_or_default(),
                &host.cap_add.unwrap_or_default(),
                None,
            ),
        ),
        match (non_root(&user, None), uid) {
            ((Verdict::Unknown, ..), Some(uid)) => non_root(&uid, None),
            (seen, _) => seen,
        },
        unless_privileged(
            privileged,
            if engine_has_seccomp {
                seccomp(&options, None)
            } else {
                fail("the engine applies no profile", None)
            },
        ),
        match &open_networks[..] {
            _ if mode.starts_with("container:") => {
                unknown("it shares another container's network", None)
            }
            [] if mode == "none" => pass("it has none", None),
            [] => pass("it is on no network that reaches outside", None),
            open => fail(format!("it is on the network {}", open.join(", ")), None),
        },
        match mounts.iter().find(holds_own_socket) {
            Some((path, _)) => fail(
                format!("it mounts {path}, which gives it the engine and so the host"),
                None,
            ),
            None => engine_socket(&mounts),
        },
        read_only(host.readonly_rootfs == Some(true), None),
        match modes.iter().find(|(_, mode)| {
            mode.as_ref()
                .is_some_and(|mode| mode.starts_with("container:"))
        }) {
            Some((name, _)) if shared.is_empty() => {
                unknown(format!("it shares another container's {name}"), None)
            }
            _ => host_namespaces(&shared),
        },
    ];
    let mut subject = Subject::new(
        container
            .name
            .unwrap_or_default()
            .trim_start_matches('/')
            .into(),
        None,
        &FIXES,
        seen,
    );
    subject.warn_of_gaps(
        host.memory > Some(0),
        Some(host.pids_limit > Some(0)),
        can_escalate(&options),
    );
    subject.warn_of_mounts(&mounts);
    for (name, value) in config
        .env
        .iter()
        .flatten()
        .filter_map(|variable| variable.split_once('='))
    {
        subject.warn_of_variable(name, value, None);
    }
    subject
}
