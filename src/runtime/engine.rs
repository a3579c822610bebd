//! An engine is one machine's container system and image builder.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::docker::DockerEngine;
use super::image::ImageBuilder;
use super::kubernetes::Cluster;
use super::{Runtime, resource_name};
use crate::model::machine::Machine;
use crate::store::StateDir;

#[derive(Clone)]
pub struct Engine {
    pub runtime: Arc<dyn Runtime>,
    pub images: Arc<dyn ImageBuilder>,
    /// `runtime` again, if that is a cluster.
    pub cluster: Option<Cluster>,
    repo_id: String,
}

impl Engine {
    /// Connects to this machine's own engine.
    pub async fn connect(repo_id: &str) -> Result<Self> {
        Ok(Self::new(repo_id, DockerEngine::connect(repo_id).await?))
    }

    pub(super) fn new(repo_id: &str, system: impl Runtime + ImageBuilder + 'static) -> Self {
        let system = Arc::new(system);
        Self {
            runtime: system.clone(),
            images: system,
            cluster: None,
            repo_id: repo_id.into(),
        }
    }

    pub(super) fn of_cluster(cluster: Cluster) -> Self {
        Self {
            runtime: Arc::new(cluster.clone()),
            images: Arc::new(cluster.builder().clone()),
            repo_id: cluster.owner.clone(),
            cluster: Some(cluster),
        }
    }

    pub(super) fn resource_name(&self, suffix: &str) -> String {
        resource_name(&self.repo_id, suffix)
    }
}

/// Makes a new connection to a machine's engine. `None` is this machine.
#[async_trait]
pub(super) trait Connector: Send + Sync {
    async fn connect(&self, repo_id: &str, machine: Option<&Machine>) -> Result<Engine>;
}

struct RealConnector {
    /// `None` outside a control repo.
    state_dir: Option<StateDir>,
}

#[async_trait]
impl Connector for RealConnector {
    async fn connect(&self, repo_id: &str, machine: Option<&Machine>) -> Result<Engine> {
        if let Some(machine) = machine
            && let Some(access) = &machine.cluster
        {
            let state_dir = self
                .state_dir
                .as_ref()
                .context("there is no control repo")?;
            let owner = state_dir.shared_id()?;
            let builder = DockerEngine::connect(repo_id).await;
            let builder = builder.context("a cluster's images are built on a Docker engine")?;
            let cluster = Cluster::connect(&machine.address, access, &owner, builder).await?;
            return Ok(Engine::of_cluster(cluster));
        }
        let docker = DockerEngine::connect_to(repo_id, machine).await?;
        Ok(Engine::new(repo_id, docker))
    }
}

/// The engines of all machines. Each is connected when it is first needed, and one that does not
/// answer keeps no other waiting.
#[derive(Clone)]
pub struct Engines {
    repo_id: String,
    connector: Arc<dyn Connector>,
    connections: Arc<Mutex<BTreeMap<Option<Machine>, Connection>>>,
}

type Connection = Arc<OnceCell<Engine>>;

impl Engines {
    pub fn of(state_dir: &StateDir) -> Self {
        let connector = RealConnector {
            state_dir: Some(state_dir.clone()),
        };
        Self::with_connector(&state_dir.repo_id, Arc::new(connector))
    }

    pub fn without_repo() -> Self {
        Self::with_connector("", Arc::new(RealConnector { state_dir: None }))
    }

    pub(super) fn with_connector(repo_id: &str, connector: Arc<dyn Connector>) -> Self {
        Self {
            repo_id: repo_id.into(),
            connector,
            connections: Arc::default(),
        }
    }

    /// Returns an engine that has just answered. `None` is this machine's own.
    pub async fn connect(&self, machine: Option<&Machine>) -> Result<Engine> {
        let connection = self.connection(machine);
        let connect = || self.connector.connect(&self.repo_id, machine);
        let Some(engine) = connection.get() else {
            return connection.get_or_try_init(connect).await.cloned();
        };
        if engine.runtime.ping().await.is_ok() {
            return Ok(engine.clone());
        }
        // A new connection reads the credentials again, and its error names the cause and the fix.
        let engine = connect().await?;
        let connection = Arc::new(OnceCell::new_with(Some(engine.clone())));
        self.connections.lock().insert(machine.cloned(), connection);
        Ok(engine)
    }

    fn connection(&self, machine: Option<&Machine>) -> Connection {
        let mut connections = self.connections.lock();
        connections.entry(machine.cloned()).or_default().clone()
    }
}
