//! Grades how well a container is contained, from a description of it. No I/O.
//!
//! Each source of descriptions fills in a [`Subject`]. What it cannot tell is unknown, and scores nothing.

pub mod compose;
pub mod container;
pub mod kubernetes;
mod tree;

use serde::Serialize;

use self::tree::Node;
use crate::model::values::keywords;
use crate::model::{Fault, decode, yaml};

keywords!(Dimension {
    Capabilities = "capabilities",
    NonRoot = "non-root",
    Seccomp = "seccomp",
    Network = "network",
    EngineSocket = "engine-socket",
    ReadOnlyRoot = "read-only-root",
    HostNamespaces = "host-namespaces",
});
keywords!(Verdict { Pass = "pass", Fail = "fail", Unknown = "unknown" });

#[derive(Debug, Serialize)]
pub struct Subject {
    pub name: String,
    /// Where it is in its file.
    pub line: Option<usize>,
    pub score: u32,
    pub dimensions: Vec<Grade>,
    pub warnings: Vec<Warning>,
    #[serde(skip)]
    fixes: &'static Fixes,
}

#[derive(Debug, Serialize)]
pub struct Grade {
    pub dimension: Dimension,
    pub verdict: Verdict,
    pub points: u32,
    pub out_of: u32,
    pub evidence: String,
    pub fix: Option<&'static str>,
    pub line: Option<usize>,
}

#[derive(Debug, Serialize)]
pub struct Warning {
    pub rule: &'static str,
    pub evidence: String,
    pub fix: &'static str,
    pub line: Option<usize>,
}

/// In one source's own syntax.
#[derive(Debug)]
struct Fixes {
    /// In the order of [`Dimension`].
    dimensions: [&'static str; 7],
    memory: &'static str,
    pids: &'static str,
    escalation: &'static str,
    secret: &'static str,
}

/// A verdict, what shows it, and where.
type Seen = (Verdict, String, Option<usize>);

/// Starts the description of a volume that its file does not define.
const ELSEWHERE: &str = "the volume ";
const SOCKETS: [&str; 6] = [
    "docker.sock",
    "containerd/containerd.sock",
    "podman/podman.sock",
    "crio/crio.sock",
    "cri-dockerd.sock",
    "docker_engine",
];
const SENSITIVE: [&str; 8] = [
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

/// The containers of a Compose file, or of Kubernetes manifests.
pub fn file(bytes: &[u8]) -> Result<Vec<Subject>, Fault> {
    let text = decode(bytes)?;
    let as_template = |fault: Fault| match text
        .lines()
        .nth(fault.line - 1)
        .is_some_and(|line| line.contains("{{"))
    {
        true => Fault::new(
            fault.line,
            "this is a template; render it first, as in `helm template . | agentlab scan -`",
        ),
        false => fault,
    };
    let documents: Vec<Node> = yaml::parse_all(&text).map_err(as_template)?;
    match &documents[..] {
        [only] if only.get("services").is_some() && only.get("kind").is_none() => {
            compose::subjects(only)
        }
        all => kubernetes::subjects(all),
    }
}

impl Dimension {
    pub fn weight(self) -> u32 {
        match self {
            Self::Capabilities => 20,
            Self::NonRoot | Self::Seccomp | Self::Network | Self::EngineSocket => 15,
            Self::ReadOnlyRoot | Self::HostNamespaces => 10,
        }
    }
}

impl Subject {
    /// `seen` is in the order of [`Dimension`].
    fn new(name: String, line: Option<usize>, fixes: &'static Fixes, seen: [Seen; 7]) -> Self {
        use Dimension::*;
        let all = [
            Capabilities,
            NonRoot,
            Seccomp,
            Network,
            EngineSocket,
            ReadOnlyRoot,
            HostNamespaces,
        ];
        let grade = |(dimension, (verdict, evidence, at)): (Dimension, Seen)| Grade {
            dimension,
            verdict,
            points: if verdict == Verdict::Pass {
                dimension.weight()
            } else {
                0
            },
            out_of: dimension.weight(),
            evidence,
            fix: (verdict != Verdict::Pass).then_some(fixes.dimensions[dimension as usize]),
            line: at.or(line),
        };
        let dimensions: Vec<Grade> = all.into_iter().zip(seen).map(grade).collect();
        Self {
            name,
            line,
            score: dimensions.iter().map(|grade| grade.points).sum(),
            dimensions,
            warnings: Vec::new(),
            fixes,
        }
    }

    fn warn(
        &mut self,
        rule: &'static str,
        evidence: String,
        fix: &'static str,
        line: Option<usize>,
    ) {
        self.warnings.push(Warning {
            rule,
            evidence,
            fix,
            line: line.or(self.line),
        });
    }

    /// `has_pids` is `None` where a container cannot have a limit of its own.
    fn warn_of_gaps(&mut self, has_memory: bool, has_pids: Option<bool>, can_escalate: bool) {
        let Fixes {
            memory,
            pids,
            escalation,
            ..
        } = self.fixes;
        for (is_missing, rule, evidence, fix) in [
            (!has_memory, "limits", "its memory has no limit", memory),
            (
                has_pids == Some(false),
                "limits",
                "its number of processes has no limit",
                pids,
            ),
            (
                can_escalate,
                "privilege-escalation",
                "a setuid program can give it more privileges",
                escalation,
            ),
        ] {
            if is_missing {
                self.warn(rule, evidence.into(), fix, None);
            }
        }
    }

    fn warn_of_mounts(&mut self, mounts: &[(String, Option<usize>)]) {
        for (path, line) in mounts {
            let parts = clean(path);
            let is_a_home =
                matches!(parts[..], [] | ["~" | "home"] | ["home", _]) && !path.starts_with('.');
            let is_sensitive = SENSITIVE
                .iter()
                .any(|folder| path.starts_with('/') && parts.starts_with(&clean(folder)))
                || parts.iter().any(|part| SENSITIVE_IN_HOMES.contains(part));
            if is_a_home || is_sensitive && !path.ends_with("/etc/localtime") {
                self.warn(
                    "sensitive-mount",
                    format!("it mounts the host's {path}"),
                    "mount a folder that holds only what it needs",
                    *line,
                );
            }
        }
    }

    /// The value is never repeated.
    fn warn_of_variable(&mut self, name: &str, value: &str, line: Option<usize>) {
        let upper = name.to_uppercase();
        let is_named_so = upper.split(['_', '-']).next_back().is_some_and(|word| {
            [
                "KEY",
                "APIKEY",
                "TOKEN",
                "SECRET",
                "PASS",
                "PASSWD",
                "CREDENTIALS",
            ]
            .contains(&word)
                || word.ends_with("PASSWORD")
        });
        let has_password = reqwest::Url::parse(value).is_ok_and(|url| url.password().is_some());
        // Official images name the public key of their sources so.
        if !value.is_empty()
            && (is_named_so && !upper.ends_with("GPG_KEY") && !upper.ends_with("PUBLIC_KEY")
                || has_password)
        {
            self.warn(
                "secret-in-environment",
                format!("{name} looks like a secret, and is in its environment"),
                self.fixes.secret,
                line,
            );
        }
    }
}

fn pass(evidence: impl Into<String>, line: Option<usize>) -> Seen {
    (Verdict::Pass, evidence.into(), line)
}

fn fail(evidence: impl Into<String>, line: Option<usize>) -> Seen {
    (Verdict::Fail, evidence.into(), line)
}

fn unknown(evidence: impl Into<String>, line: Option<usize>) -> Seen {
    (Verdict::Unknown, evidence.into(), line)
}

/// A privileged container has every capability and device and no seccomp, whatever else it asks for.
fn unless_privileged(privileged: Option<Option<usize>>, seen: Seen) -> Seen {
    privileged.map_or(seen, |line| fail("it is privileged", line))
}

fn capabilities(dropped: &[String], added: &[String], line: Option<usize>) -> Seen {
    match dropped
        .iter()
        .any(|name| name.to_uppercase().trim_start_matches("CAP_") == "ALL")
    {
        _ if !added.is_empty() => fail(format!("it adds {}", added.join(", ")), line),
        true => pass("it drops all", line),
        false => fail("it keeps the runtime's default capabilities", line),
    }
}

/// `user` is `UID[:GID]` or a name.
fn non_root(user: &str, line: Option<usize>) -> Seen {
    let uid = user.split(':').next().unwrap_or_default();
    match uid.parse::<u32>() {
        Ok(1..) => pass(format!("it runs as uid {uid}"), line),
        Ok(0) => fail("it runs as root", line),
        _ if uid == "root" => fail("it runs as root", line),
        _ if uid.is_empty() => unknown("it names no user, so its image chooses", line),
        _ => unknown(format!("the uid of `{uid}` cannot be told from here"), line),
    }
}

/// From Docker's `security_opt`.
fn seccomp(options: &[String], line: Option<usize>) -> Seen {
    match options
        .iter()
        .rev()
        .find_map(|option| option.strip_prefix("seccomp")?.strip_prefix([':', '=']))
    {
        _ if options.iter().any(|option| option.starts_with('$')) => {
            unknown("its `security_opt` has a variable in it", line)
        }
        Some("unconfined") => fail("it is unconfined", line),
        None | Some("builtin" | "default") => pass("it has the engine's default profile", line),
        Some(profile) => match serde_json::from_str::<serde_json::Value>(profile) {
            Ok(profile)
                if profile["defaultAction"] == "SCMP_ACT_ALLOW"
                    || profile["defaultAction"] == "SCMP_ACT_LOG" =>
            {
                fail("its profile allows every call that it does not list", line)
            }
            Ok(_) => pass("it has a profile of its own", line),
            Err(_) => unknown(format!("its profile is in {profile}"), line),
        },
    }
}

fn can_escalate(options: &[String]) -> bool {
    !options.iter().any(|option| {
        matches!(
            option.strip_prefix("no-new-privileges"),
            Some("" | ":true" | "=true")
        )
    })
}

fn engine_socket(mounts: &[(String, Option<usize>)]) -> Seen {
    let holds_socket = |path: &str| {
        let parts = clean(path);
        let within_run = parts.strip_prefix(&["var"]).unwrap_or(&parts);
        let is_folder_of = |socket: &&str| match within_run {
            [] => true,
            ["run", rest @ ..] => {
                clean(socket).starts_with(rest)
                    || matches!(rest, ["user"] | ["user", _] | ["k3s", ..])
            }
            _ => false,
        };
        SOCKETS.iter().any(|socket| {
            parts.last() == clean(socket).last() || path.starts_with('/') && is_folder_of(socket)
        })
    };
    let is_open = |path: &str| {
        let is_variable =
            path.contains('$') && !path.starts_with("${PWD}/") && !path.starts_with("$PWD/");
        // Docker Desktop and rootless engines keep theirs in the home folder.
        let may_hold_one = matches!(
            clean(path)[..],
            ["~"] | [.., ".docker" | ".colima"] | [.., ".docker", "run"]
        ) || path.contains("../") && clean(path).last() == Some(&"run");
        is_variable || may_hold_one || path.starts_with(ELSEWHERE)
    };
    match (
        mounts.iter().find(|(path, _)| holds_socket(path)),
        mounts.iter().find(|(path, _)| is_open(path)),
    ) {
        (Some((path, line)), _) => fail(
            format!("it mounts {path}, which gives it the engine and so the host"),
            *line,
        ),
        (_, Some((path, line))) => {
            unknown(format!("it mounts {path}, which could be anything"), *line)
        }
        _ => pass("no mount holds one", None),
    }
}

fn read_only(is_so: bool, line: Option<usize>) -> Seen {
    if is_so {
        pass("its root is read-only", line)
    } else {
        fail("its root is writable", line)
    }
}

fn host_namespaces(shared: &[(&str, Option<usize>)]) -> Seen {
    let names: Vec<&str> = shared.iter().map(|(name, _)| *name).collect();
    shared
        .first()
        .map_or(pass("it shares none", None), |(_, line)| {
            fail(format!("it shares the host's {}", names.join(", ")), *line)
        })
}

fn clean(path: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    for part in path
        .split(['/', '\\'])
        .filter(|part| !matches!(*part, "" | "."))
    {
        if part != ".." || parts.pop().is_none() && !path.starts_with('/') {
            parts.push(part);
        }
    }
    parts
}
