//! A graded container: a verdict in each dimension, a score, and warnings that cost no points.

use serde::Serialize;

use super::checks::looks_like_secret;
use super::mounts::HostMount;
use crate::model::values::keywords;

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
    /// Where the container is described, if that is in a file.
    pub line: Option<usize>,
    pub score: u32,
    pub dimensions: Vec<Grade>,
    pub warnings: Vec<Warning>,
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

/// A verdict in one dimension, what shows it, and where.
#[derive(Clone)]
pub(super) struct Finding {
    pub verdict: Verdict,
    evidence: String,
    line: Option<usize>,
}

/// One value for each [`Dimension`].
pub(super) struct PerDimension<T> {
    pub capabilities: T,
    pub non_root: T,
    pub seccomp: T,
    pub network: T,
    pub engine_socket: T,
    pub read_only_root: T,
    pub host_namespaces: T,
}

impl Dimension {
    /// In the order in which they are reported.
    const REPORTED: [Self; 7] = [
        Self::Capabilities,
        Self::NonRoot,
        Self::Seccomp,
        Self::Network,
        Self::EngineSocket,
        Self::ReadOnlyRoot,
        Self::HostNamespaces,
    ];

    pub fn weight(self) -> u32 {
        match self {
            Self::Capabilities => 20,
            Self::NonRoot | Self::Seccomp | Self::Network | Self::EngineSocket => 15,
            Self::ReadOnlyRoot | Self::HostNamespaces => 10,
        }
    }
}

impl<T> PerDimension<T> {
    fn get(&self, dimension: Dimension) -> &T {
        match dimension {
            Dimension::Capabilities => &self.capabilities,
            Dimension::NonRoot => &self.non_root,
            Dimension::Seccomp => &self.seccomp,
            Dimension::Network => &self.network,
            Dimension::EngineSocket => &self.engine_socket,
            Dimension::ReadOnlyRoot => &self.read_only_root,
            Dimension::HostNamespaces => &self.host_namespaces,
        }
    }
}

impl Finding {
    pub fn pass(evidence: impl Into<String>, line: Option<usize>) -> Self {
        Self::new(Verdict::Pass, evidence.into(), line)
    }

    pub fn fail(evidence: impl Into<String>, line: Option<usize>) -> Self {
        Self::new(Verdict::Fail, evidence.into(), line)
    }

    pub fn unknown(evidence: impl Into<String>, line: Option<usize>) -> Self {
        Self::new(Verdict::Unknown, evidence.into(), line)
    }

    fn new(verdict: Verdict, evidence: String, line: Option<usize>) -> Self {
        Self {
            verdict,
            evidence,
            line,
        }
    }
}

impl PerDimension<Finding> {
    /// A privileged container has every capability and no seccomp, whatever else it asks for.
    pub fn set_privileged(&mut self, line: Option<usize>) {
        self.capabilities = Finding::fail("it is privileged", line);
        self.seccomp = self.capabilities.clone();
    }
}

/// Every `fix` is worded in the syntax of the subject's source.
impl Subject {
    pub(super) fn new(
        name: String,
        line: Option<usize>,
        findings: &PerDimension<Finding>,
        fixes: &PerDimension<&'static str>,
    ) -> Self {
        let mut grades = Vec::new();
        for dimension in Dimension::REPORTED {
            let finding = findings.get(dimension);
            let mut grade = Grade {
                dimension,
                verdict: finding.verdict,
                points: 0,
                out_of: dimension.weight(),
                evidence: finding.evidence.clone(),
                fix: None,
                line: finding.line.or(line),
            };
            if finding.verdict == Verdict::Pass {
                grade.points = grade.out_of;
            } else {
                grade.fix = Some(fixes.get(dimension));
            }
            grades.push(grade);
        }
        Self {
            name,
            line,
            score: grades.iter().map(|grade| grade.points).sum(),
            dimensions: grades,
            warnings: Vec::new(),
        }
    }

    pub(super) fn warn_of_unlimited_memory(&mut self, fix: &'static str) {
        self.warn("limits", "its memory has no limit".into(), fix, None);
    }

    pub(super) fn warn_of_unlimited_processes(&mut self, fix: &'static str) {
        let evidence = "its number of processes has no limit";
        self.warn("limits", evidence.into(), fix, None);
    }

    pub(super) fn warn_of_escalation(&mut self, fix: &'static str) {
        let evidence = "a setuid program can give it more privileges";
        self.warn("privilege-escalation", evidence.into(), fix, None);
    }

    pub(super) fn warn_of_sensitive_mounts(&mut self, mounts: &[HostMount]) {
        for mount in mounts {
            if mount.is_sensitive() {
                let evidence = format!("it mounts the host's {}", mount.source);
                let fix = "mount a folder that holds only what it needs";
                self.warn("sensitive-mount", evidence, fix, mount.line);
            }
        }
    }

    /// The warning never repeats the variable's value.
    pub(super) fn warn_if_secret(
        &mut self,
        name: &str,
        value: &str,
        line: Option<usize>,
        fix: &'static str,
    ) {
        if looks_like_secret(name, value) {
            let evidence = format!("{name} looks like a secret, and is in its environment");
            self.warn("secret-in-environment", evidence, fix, line);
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
}
