//! The containers of Kubernetes manifests.

use super::checks::{self, HostNamespace};
use super::mounts::{self, HostMount};
use super::subject::{Finding, PerDimension, Subject};
use super::tree::Node;
use crate::model::Fault;

const FIXES: PerDimension<&str> = PerDimension {
    capabilities: "set `securityContext.capabilities.drop: [ALL]`, \
                   with no `add` and no `privileged`",
    non_root: "set `securityContext.runAsNonRoot: true`",
    seccomp: "set `securityContext.seccompProfile.type: RuntimeDefault`, with no `privileged`",
    network: "off the host's network, add to this file a NetworkPolicy that selects it, \
              with `policyTypes: [Egress]` and no `egress` rule",
    engine_socket: "remove that hostPath volume",
    read_only_root: "set `securityContext.readOnlyRootFilesystem: true`, \
                     with an emptyDir for what it must write",
    host_namespaces: "remove `hostPID`, `hostIPC` and `hostNetwork`",
};

/// The kinds of object that must have a pod template.
const WORKLOADS: [&str; 6] = [
    "Deployment",
    "StatefulSet",
    "DaemonSet",
    "ReplicaSet",
    "Job",
    "CronJob",
];
const CONTAINER_LISTS: [&str; 3] = [
    "spec.initContainers",
    "spec.containers",
    "spec.ephemeralContainers",
];

/// A pod or a pod template, with the objects around it.
struct Pod<'a> {
    node: &'a Node,
    /// The Pod itself, or the object whose template this is.
    owner: &'a Node,
    /// Every object in the file.
    objects: &'a [&'a Node],
    seen_network: Option<&'a Finding>,
}

/// Without `seen_network`, a pod's network is graded by the policies among the documents.
pub fn subjects(documents: &[Node], seen_network: Option<&Finding>) -> Result<Vec<Subject>, Fault> {
    let mut objects = Vec::new();
    collect_objects(documents, &mut objects)?;
    let mut subjects = Vec::new();
    for &owner in &objects {
        let kind = owner.text("kind")?.unwrap_or_default();
        let Some(node) = pod_of(owner, kind)? else {
            continue;
        };
        let pod = Pod {
            node,
            owner,
            objects: &objects,
            seen_network,
        };
        for list in CONTAINER_LISTS {
            for container in node.list(list)? {
                let Some(name) = container.text("name")? else {
                    return Err(container.should_be(list, "containers that each have a `name`"));
                };
                let owner_name = owner.text("metadata.name")?.unwrap_or_default();
                subjects.push(pod.subject(format!("{kind}/{owner_name}/{name}"), container)?);
            }
        }
    }
    Ok(subjects)
}

/// Adds each document to `objects`, or its items if it is a `List`.
fn collect_objects<'a>(documents: &'a [Node], objects: &mut Vec<&'a Node>) -> Result<(), Fault> {
    for document in documents {
        match document.text("kind")? {
            Some(kind) if kind.ends_with("List") => {
                collect_objects(document.list("items")?, objects)?;
            }
            Some(_) => objects.push(document),
            None => {
                let message = "this has neither Compose's `services` nor a Kubernetes `kind`";
                return Err(Fault::new(document.line, message));
            }
        }
    }
    Ok(())
}

/// Returns `None` for an object that runs no containers.
fn pod_of<'a>(object: &'a Node, kind: &str) -> Result<Option<&'a Node>, Fault> {
    let template = object
        .get("spec.jobTemplate.spec.template")
        .or(object.get("spec.template"))
        .or(object.get("template"));
    let pod = match template {
        Some(template) if template.get("spec.containers").is_some() => template,
        _ if kind == "Pod" => object,
        _ if WORKLOADS.contains(&kind) => {
            let message = format!("this {kind} has no `containers` in its template's `spec`");
            return Err(Fault::new(object.line, message));
        }
        _ => return Ok(None),
    };
    if pod.list("spec.containers")?.is_empty() {
        return Err(Fault::new(
            pod.line,
            format!("this {kind} has no `containers`"),
        ));
    }
    Ok(Some(pod))
}

impl Pod<'_> {
    fn subject(&self, name: String, container: &Node) -> Result<Subject, Fault> {
        const PRIVILEGED: &str = "securityContext.privileged";
        const READ_ONLY: &str = "securityContext.readOnlyRootFilesystem";

        let network = self.network()?;
        // A context that is not a map would otherwise be read as an empty one.
        container.map("securityContext")?;
        self.node.map("spec.securityContext")?;
        let is_privileged = container.flag(PRIVILEGED)?;
        let host_namespaces = self.host_namespaces()?;
        let mounts = self.host_mounts(container)?;

        let mut findings = PerDimension {
            capabilities: checks::capabilities(
                &container.texts("securityContext.capabilities.drop")?,
                &container.texts("securityContext.capabilities.add")?,
                container.line_of("securityContext.capabilities"),
            ),
            non_root: self.non_root(container),
            seccomp: self.seccomp(container),
            network,
            engine_socket: mounts::engine_socket(&mounts),
            read_only_root: checks::read_only_root(
                container.flag(READ_ONLY)?,
                container.line_of(READ_ONLY),
            ),
            host_namespaces,
        };
        if is_privileged {
            findings.set_privileged(container.line_of(PRIVILEGED));
        }

        let mut subject = Subject::new(name, Some(container.line), &findings, &FIXES);
        if container.get("resources.limits.memory").is_none() {
            subject.warn_of_unlimited_memory("set `resources.limits.memory`");
        }
        if container.flag_or("securityContext.allowPrivilegeEscalation", true)? {
            subject.warn_of_escalation("set `securityContext.allowPrivilegeEscalation: false`");
        }
        subject.warn_of_sensitive_mounts(&mounts);
        for variable in container.list("env")? {
            let value = match variable.text("value")? {
                Some(value) => value,
                None if variable.get("valueFrom.secretKeyRef").is_some() => "a Secret",
                None => "",
            };
            let name = variable.text("name")?.unwrap_or_default();
            subject.warn_if_secret(name, value, Some(variable.line), "mount a Secret as a file");
        }
        Ok(subject)
    }

    /// Returns a setting of the container's security context, or else of the pod's.
    fn security_setting<'a>(&'a self, container: &'a Node, key: &str) -> Option<&'a Node> {
        container
            .get(&format!("securityContext.{key}"))
            .or(self.node.get(&format!("spec.securityContext.{key}")))
    }

    fn non_root(&self, container: &Node) -> Finding {
        let setting = self.security_setting(container, "runAsUser");
        let user = setting.and_then(Node::as_text);
        if user.is_none()
            && let Some(must_be_non_root) = self.security_setting(container, "runAsNonRoot")
            && must_be_non_root.as_text() == Some("true")
        {
            let line = Some(must_be_non_root.line);
            return Finding::pass("it is refused if its image runs as root", line);
        }
        checks::non_root(user.unwrap_or_default(), setting.map(|node| node.line))
    }

    fn seccomp(&self, container: &Node) -> Finding {
        let setting = self.security_setting(container, "seccompProfile.type");
        let line = setting.map(|node| node.line);
        match setting.and_then(Node::as_text) {
            Some("RuntimeDefault") => Finding::pass("it has the runtime's default profile", line),
            Some("Unconfined") => Finding::fail("it is unconfined", line),
            Some(profile) => {
                let evidence = format!("its profile is {profile}, which is not in this file");
                Finding::unknown(evidence, line)
            }
            None => Finding::unknown(
                "it names no profile, and most clusters then apply none",
                None,
            ),
        }
    }

    fn host_namespaces(&self) -> Result<Finding, Fault> {
        let mut shared = Vec::new();
        for (key, name) in [
            ("spec.hostPID", "pid"),
            ("spec.hostIPC", "ipc"),
            ("spec.hostNetwork", "network"),
        ] {
            if self.node.flag(key)? {
                let line = self.node.line_of(key);
                shared.push(HostNamespace { name, line });
            }
        }
        Ok(checks::host_namespaces(&shared))
    }

    fn host_mounts(&self, container: &Node) -> Result<Vec<HostMount>, Fault> {
        let mut mounts = Vec::new();
        for mount in container.list("volumeMounts")? {
            for volume in self.node.list("spec.volumes")? {
                let host_path = volume.text("hostPath.path")?;
                if volume.text("name") != mount.text("name") {
                    continue;
                }
                if volume.get("persistentVolumeClaim").is_some() {
                    mounts.extend(self.claimable_host_paths());
                }
                if let Some(host_path) = host_path {
                    let path = match mount.text("subPath")? {
                        Some(sub_path) => format!("{host_path}/{sub_path}"),
                        None => host_path.to_owned(),
                    };
                    mounts.push(HostMount::of_path(path, volume.line_of("hostPath.path")));
                }
            }
        }
        Ok(mounts)
    }

    /// A claim may be bound to any volume on the host that the file makes.
    fn claimable_host_paths(&self) -> Vec<HostMount> {
        let mut mounts = Vec::new();
        for object in self.objects {
            if let Some(node) = object.get("spec.hostPath.path")
                && let Some(path) = node.as_text()
            {
                mounts.push(HostMount::of_path(path, Some(node.line)));
            }
        }
        mounts
    }

    /// Policies add up, so one that denies all egress counts only if no other allows some.
    fn network(&self) -> Result<Finding, Fault> {
        if let Some(seen) = self.seen_network {
            return Ok(seen.clone());
        }
        if self.node.flag("spec.hostNetwork")? {
            let evidence = "it is on the host's network, where no policy applies";
            return Ok(Finding::fail(
                evidence,
                self.node.line_of("spec.hostNetwork"),
            ));
        }
        let mut finding = Finding::unknown("no NetworkPolicy in this file limits its egress", None);
        for policy in self.objects {
            if policy.text("kind")? != Some("NetworkPolicy") || !self.may_be_selected_by(policy)? {
                continue;
            }
            let name = policy.text("metadata.name")?.unwrap_or_default();
            // Match expressions are not evaluated, so a policy with any may not apply.
            let surely_applies = policy.list("spec.podSelector.matchExpressions")?.is_empty();
            if !policy.list("spec.egress")?.is_empty() {
                let evidence = format!("the NetworkPolicy {name} allows some egress");
                return Ok(Finding::fail(evidence, policy.line_of("spec.egress")));
            }
            if surely_applies && policy.texts("spec.policyTypes")?.contains(&"Egress".into()) {
                let evidence = format!("the NetworkPolicy {name} denies all egress");
                finding = Finding::pass(evidence, Some(policy.line));
            }
        }
        Ok(finding)
    }

    /// Whether the pod is in the policy's namespace, and has all of its `matchLabels`.
    fn may_be_selected_by(&self, policy: &Node) -> Result<bool, Fault> {
        if policy.text("metadata.namespace")? != self.owner.text("metadata.namespace")? {
            return Ok(false);
        }
        let labels = self.node.map("metadata.labels")?;
        for (wanted_key, wanted) in policy.map("spec.podSelector.matchLabels")? {
            let has_label = labels
                .iter()
                .any(|(key, value)| key == wanted_key && value.as_text() == wanted.as_text());
            if !has_label {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
