//! The three ways to name a feature.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;

use super::Places;
use crate::model::layout::{DEVCONTAINER_DIR, is_within};
use crate::model::names::RepoPath;

/// The features that older definitions name with one word, which the reference CLI still accepts.
const SHORT_NAMES: &str = "aws-cli azure-cli desktop-lite docker-in-docker docker-from-docker \
    dotnet git git-lfs github-cli java kubectl-helm-minikube node powershell python ruby rust sshd \
    terraform";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum FeatureId {
    /// A folder in `.devcontainer/`.
    Local(RepoPath),
    Registry(RegistryFeature),
    /// The `https` address of a tar file.
    Tarball(String),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct RegistryFeature {
    /// With its port, if it has one.
    pub host: String,
    pub namespace: String,
    pub name: String,
    /// A tag, or a digest.
    pub version: String,
}

impl FeatureId {
    /// The error is the rest of a sentence that begins with the key.
    pub(super) fn parse(written: &str, places: &Places) -> Result<Self, &'static str> {
        if written.starts_with("./") || written.starts_with("../") {
            // Everything in that folder is protected from agents, as the definition is.
            return match places.resolve(written) {
                Some(path) if is_within(&path, DEVCONTAINER_DIR) => Ok(Self::Local(path)),
                _ => Err("is outside .devcontainer/; move the feature into that folder"),
            };
        }
        if written.starts_with("https://") && reqwest::Url::parse(written).is_ok() {
            return Ok(Self::Tarball(written.into()));
        }
        let full_name = match written {
            "golang" => official("go"),
            "common" => official("common-utils"),
            name if SHORT_NAMES.split(' ').any(|short| short == name) => official(name),
            _ => written.to_lowercase(),
        };
        RegistryFeature::parse(&full_name).map(Self::Registry).ok_or(
            "does not name a feature; write REGISTRY/OWNER/NAME:VERSION as containers.dev/features \
             lists it, ./FOLDER, or an https address",
        )
    }

    /// Whether `other` names this feature in any version, by its name or by one that it once had.
    pub(super) fn is_named_by(&self, other: &Self, former_names: &[String]) -> bool {
        let (Self::Registry(this), Self::Registry(other)) = (self, other) else {
            return self == other;
        };
        let has_name = this.name == other.name || former_names.contains(&other.name);
        this.host == other.host && this.namespace == other.namespace && has_name
    }
}

fn official(name: &str) -> String {
    format!("ghcr.io/devcontainers/features/{name}:1")
}

impl RegistryFeature {
    fn parse(text: &str) -> Option<Self> {
        static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = r"(?x) ^
                (?<host> localhost (:[0-9]+)? | [a-z0-9-]+ ((\.[a-z0-9-]+)+ (:[0-9]+)? | :[0-9]+) )
                / (?<namespace> [a-z0-9][a-z0-9._-]* (/[a-z0-9][a-z0-9._-]*)* )
                / (?<name> [a-z0-9][a-z0-9._-]* )
                (: (?<tag> [a-z0-9_][a-z0-9._-]* )? )?
                (@ (?<digest> sha256:[0-9a-f]+ ))? $";
            Regex::new(pattern).expect("the pattern is valid")
        });
        let parts = REFERENCE.captures(text)?;
        let version = parts.name("digest").or(parts.name("tag"));
        // That collection has moved, and the reference CLI follows it too.
        let namespace = match parts["namespace"].strip_prefix("devcontainers-contrib/") {
            Some(rest) => format!("devcontainers-extra/{rest}"),
            None => parts["namespace"].into(),
        };
        Some(Self {
            host: parts["host"].into(),
            namespace,
            name: parts["name"].into(),
            version: version.map_or("latest", |found| found.as_str()).into(),
        })
    }

    pub fn repository(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn digest(&self) -> Option<&str> {
        self.version.contains(':').then_some(&self.version)
    }
}

impl fmt::Display for FeatureId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => write!(formatter, "{path}"),
            // The query may hold a token.
            Self::Tarball(url) => formatter.write_str(url.split('?').next().unwrap_or(url)),
            Self::Registry(feature) => {
                let RegistryFeature { host, version, .. } = feature;
                let separator = if feature.digest().is_some() { '@' } else { ':' };
                let repository = feature.repository();
                write!(formatter, "{host}/{repository}{separator}{version}")
            }
        }
    }
}
