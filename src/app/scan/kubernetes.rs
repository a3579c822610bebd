//! The containers of Kubernetes manifests.

use super::tree::Node;
use super::*;

const FIXES: Fixes = Fixes {
    dimensions: [
        "set `securityContext.capabilities.drop: [ALL]`, with no `add` and no `privileged`",
        "set `securityContext.runAsNonRoot: true`",
        "set `securityContext.seccompProfile.type: RuntimeDefault`, with no `privileged`",
        "off the host's network, add to this file a NetworkPolicy that selects it, with `policyTypes: [Egress]` and no `egress` rule",
        "remove that hostPath volume",
        "set `securityContext.readOnlyRootFilesystem: true`, with an emptyDir for what it must write",
        "remove `hostPID`, `hostIPC` and `hostNetwork`",
    ],
    memory: "set `resources.limits.memory`",
    pids: "",
    escalation: "set `securityContext.allowPrivilegeEscalation: false`",
    secret: "mount a Secret as a file",
};

pub(super) fn subjects(documents: &[Node]) -> Result<Vec<Subject>, Fault> {
    let mut objects = Vec::new();
    let mut unread: Vec<&Node> = documents.iter().rev().collect();
    while let Some(document) = unread.pop() {
        match document.text("kind")? {
            Some(kind) if kind.ends_with("List") => {
                unread.extend(document.list("items")?.iter().rev())
            }
            Some(_) => objects.push(document),
            None => {
                return Err(Fault::new(
                    document.line,
                    "this has neither Compose's `services` nor a Kubernetes `kind`",
                ));
            }
        }
    }
    let mut subjects = Vec::new();
    for object in &objects {
        let kind = object.text("kind")?.unwrap_or_default();
        let template = object
            .get("spec.jobTemplate.spec.template")
            .or(object.get("spec.template"))
            .or(object.get("template"));
        let Some(pod) = template
            .filter(|pod| pod.get("spec.containers").is_some())
            .or((kind == "Pod").then_some(object))
        else {
            if [
                "Deployment",
                "StatefulSet",
                "DaemonSet",
                "ReplicaSet",
                "Job",
                "CronJob",
            ]
            .contains(&kind)
            {
                return Err(Fault::new(
                    object.line,
                    format!("this {kind} has no `containers` in its template's `spec`"),
                ));
            }
            continue;
        };
        if pod.list("spec.containers")?.is_empty() {
            return Err(Fault::new(
                pod.line,
                format!("this {kind} has no `containers`"),
            ));
        }
        for list in [
            "spec.initContainers",
            "spec.containers",
            "spec.ephemeralContainers",
        ] {
            for container in pod.list(list)? {
                let name = container
                    .text("name")?
                    .ok_or_else(|| container.is_not(list, "containers that each have a `name`"))?;
                let name = format!(
                    "{kind}/{}/{name}",
                    object.text("metadata.name")?.unwrap_or_default()
                );
                subjects.push(subject(
                    name,
                    &objects,
                    pod,
                    container,
                    network(&objects, object, pod)?,
                )?);
            }
        }
    }
    Ok(subjects)
}

fn subject(
    name: String,
    objects: &[&Node],
    pod: &Node,
    container: &Node,
    network: Seen,
) -> Result<Subject, Fault> {
    container
        .map("securityContext")
        .and(pod.map("spec.securityContext"))?;
    let at = |key: &str| container.line_of(&format!("securityContext.{key}"));
    let flag = |key: &str| container.flag(&format!("securityContext.{key}"));
    // A container's own setting wins over its pod's.
    let inherited = |key: &str| {
        let node = container
            .get(&format!("securityContext.{key}"))
            .or(pod.get(&format!("spec.securityContext.{key}")));
        (node.and_then(Node::as_text), node.map(|node| node.line))
    };
    let privileged = (flag("privileged")? == Some(true)).then(|| at("privileged"));
    let mut shared = Vec::new();
    for (key, name) in [
        ("spec.hostPID", "pid"),
        ("spec.hostIPC", "ipc"),
        ("spec.hostNetwork", "network"),
    ] {
        shared.extend((pod.flag(key)? == Some(true)).then(|| (name, pod.line_of(key))));
    }
    let mut mounts = Vec::new();
    for mount in container.list("volumeMounts")? {
        for volume in pod.list("spec.volumes")? {
            // A claim may be bound to any volume of the host's that the file makes.
            if volume.get("persistentVolumeClaim").is_some()
                && volume.text("name") == mount.text("name")
            {
                let of_host = objects
                    .iter()
                    .filter_map(|object| object.get("spec.hostPath.path"));
                mounts.extend(
                    of_host.filter_map(|path| Some((path.as_text()?.to_owned(), Some(path.line)))),
                );
            }
            if let Some(path) = volume
                .text("hostPath.path")?
                .filter(|_| volume.text("name") == mount.text("name"))
            {
                let part = mount
                    .text("subPath")?
                    .map(|part| format!("/{part}"))
                    .unwrap_or_default();
                mounts.push((format!("{path}{part}"), volume.line_of("hostPath.path")));
            }
        }
    }
    let [dropped, added] =
        ["drop", "add"].map(|key| container.texts(&format!("securityContext.capabilities.{key}")));
    let seen = [
        unless_privileged(
            privileged,
            capabilities(&dropped?, &added?, at("capabilities")),
        ),
        match (inherited("runAsUser"), inherited("runAsNonRoot")) {
            ((None, _), (Some("true"), line)) => {
                pass("it is refused if its image runs as root", line)
            }
            ((user, line), _) => non_root(user.unwrap_or_default(), line),
        },
        unless_privileged(
            privileged,
            match inherited("seccompProfile.type") {
                (Some("RuntimeDefault"), line) => {
                    pass("it has the runtime's default profile", line)
                }
                (Some("Unconfined"), line) => fail("it is unconfined", line),
                (Some(kind), line) => unknown(
                    format!("its profile is {kind}, which is not in this file"),
                    line,
                ),
                (None, _) => unknown(
                    "it names no profile, and most clusters then apply none",
                    None,
                ),
            },
        ),
        network,
        engine_socket(&mounts),
        read_only(
            flag("readOnlyRootFilesystem")? == Some(true),
            at("readOnlyRootFilesystem"),
        ),
        host_namespaces(&shared),
    ];

    let mut subject = Subject::new(name, Some(container.line), &FIXES, seen);
    subject.warn_of_gaps(
        container.get("resources.limits.memory").is_some(),
        None,
        flag("allowPrivilegeEscalation")? != Some(false),
    );
    subject.warn_of_mounts(&mounts);
    for variable in container.list("env")? {
        let from_secret = variable.get("valueFrom.secretKeyRef").map(|_| "a Secret");
        let value = variable.text("value")?.or(from_secret).unwrap_or_default();
        subject.warn_of_variable(
            variable.text("name")?.unwrap_or_default(),
            value,
            Some(variable.line),
        );
    }
    Ok(subject)
}

/// Policies add up, so one that denies all egress counts only if no other allows some.
fn network(objects: &[&Node], object: &Node, pod: &Node) -> Result<Seen, Fault> {
    if pod.flag("spec.hostNetwork")? == Some(true) {
        return Ok(fail(
            "it is on the host's network, where no policy applies",
            pod.line_of("spec.hostNetwork"),
        ));
    }
    let mut seen = unknown("no NetworkPolicy in this file limits its egress", None);
    for policy in objects {
        if policy.text("kind")? != Some("NetworkPolicy")
            || policy.text("metadata.namespace")? != object.text("metadata.namespace")?
        {
            continue;
        }
        let (name, labels) = (
            policy.text("metadata.name")?.unwrap_or_default(),
            pod.map("metadata.labels")?,
        );
        let has = |(key, value): &(String, Node)| {
            labels
                .iter()
                .any(|(own, label)| own == key && label.as_text() == value.as_text())
        };
        if !policy.map("spec.podSelector.matchLabels")?.iter().all(has) {
            continue;
        }
        let is_certain = policy.list("spec.podSelector.matchExpressions")?.is_empty();
        if !policy.list("spec.egress")?.is_empty() {
            return Ok(fail(
                format!("the NetworkPolicy {name} allows some egress"),
                policy.line_of("spec.egress"),
            ));
        }
        if is_certain && policy.texts("spec.policyTypes")?.contains(&"Egress".into()) {
            seen = pass(
                format!("the NetworkPolicy {name} denies all egress"),
                Some(policy.line),
            );
        }
    }
    Ok(seen)
}
