//! Another machine's Docker engine, or a cluster, as the config names it.

use std::str::FromStr;
use std::sync::Arc;

use super::config::Kubernetes;
use super::grants::Folder;
use super::values::from_text;

const CLUSTER_SCHEME: &str = "kubernetes://";
/// What a target's `network` may be on a cluster.
pub const CLUSTER_NETWORKS: [&str; 3] = ["none", "pod", "host"];

/// Where an agent's or a target's containers run, if not on this machine's own engine.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Machine {
    pub address: String,
    /// The folder of `ca.pem`, `cert.pem` and `key.pem`.
    pub certs: Option<String>,
    /// `None` for a Docker engine.
    pub cluster: Option<Arc<ClusterAccess>>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClusterAccess {
    pub context: String,
    pub namespace: String,
    pub registry: String,
    pub settings: Kubernetes,
}

#[derive(Debug, Clone, PartialEq)]
pub struct EngineUrl(String);

/// A repository of images, with its registry's host and without a tag.
#[derive(Debug, Clone)]
pub struct Registry(String);

from_text!(EngineUrl, Registry);

/// The keys that say where an agent's or a target's containers run.
pub struct MachineKeys<'a> {
    pub engine: Option<&'a EngineUrl>,
    pub certs: Option<&'a Folder>,
    pub registry: Option<&'a Registry>,
    pub kubernetes: &'a Kubernetes,
}

impl Machine {
    /// `None` is this machine's own engine.
    pub fn of(keys: MachineKeys<'_>) -> Result<Option<Self>, String> {
        let is_tcp = keys
            .engine
            .is_some_and(|EngineUrl(url)| url.starts_with("tcp:"));
        if is_tcp && keys.certs.is_none() {
            return Err(
                "a tcp:// engine needs `certs`, the folder of its ca.pem, cert.pem and key.pem"
                    .into(),
            );
        }
        if !is_tcp && keys.certs.is_some() {
            return Err("`certs` is for an `engine` at tcp://".into());
        }
        let Some(EngineUrl(url)) = keys.engine else {
            return Ok(None);
        };
        let mut cluster = None;
        if let Some((context, namespace)) = context_and_namespace(url) {
            let Some(Registry(registry)) = keys.registry else {
                return Err(
                    "a cluster pulls its images from a registry; add one at the top \
                            level, such as `registry: registry.example.com/agentlab`"
                        .into(),
                );
            };
            cluster = Some(Arc::new(ClusterAccess {
                context: context.into(),
                namespace: namespace.into(),
                registry: registry.clone(),
                settings: keys.kubernetes.clone(),
            }));
        }
        Ok(Some(Self {
            address: url.clone(),
            certs: keys.certs.map(|folder| folder.0.clone()),
            cluster,
        }))
    }

    pub fn is_cluster(&self) -> bool {
        self.cluster.is_some()
    }
}

impl FromStr for EngineUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().trim_end_matches('/');
        if context_and_namespace(text).is_some() {
            return Ok(Self(text.into()));
        }
        match reqwest::Url::parse(text) {
            Ok(url) if is_engine(&url) => Ok(Self(url.as_str().trim_end_matches('/').into())),
            _ => Err(
                "this is not an engine's address; write ssh://USER@HOST, tcp://HOST:2376 or \
                      kubernetes://CONTEXT/NAMESPACE"
                    .into(),
            ),
        }
    }
}

/// A context's name may itself have slashes and colons, as those of EKS do.
fn context_and_namespace(url: &str) -> Option<(&str, &str)> {
    let (context, namespace) = url.strip_prefix(CLUSTER_SCHEME)?.rsplit_once('/')?;
    let is_allowed = |character| matches!(character, 'a'..='z' | '0'..='9' | '-');
    let is_whole = !context.is_empty() && namespace.chars().all(is_allowed);
    is_whole.then_some((context, namespace))
}

fn is_engine(url: &reqwest::Url) -> bool {
    let is_bare =
        url.password().is_none() && matches!(url.path(), "" | "/") && url.query().is_none();
    let has_transport = match url.scheme() {
        "ssh" => true,
        "tcp" => url.port().is_some(),
        _ => false,
    };
    is_bare && url.has_host() && has_transport
}

impl FromStr for Registry {
    type Err = String;

    /// A name with no host would mean Docker Hub, where a client's code could be public.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().trim_end_matches('/');
        let (host, path) = text.split_once('/').unwrap_or((text, "agentlab"));
        let is_host = host.contains(['.', ':']) || host == "localhost";
        let is_allowed =
            |character| matches!(character, 'a'..='z' | '0'..='9' | '-' | '_' | '.' | '/');
        if !is_host || path.starts_with('/') || !path.chars().all(is_allowed) {
            return Err(format!(
                "`{text}` is not a repository of images; write its host and path with no scheme \
                 or tag, such as registry.example.com/agentlab"
            ));
        }
        Ok(Self(format!("{host}/{path}")))
    }
}
