//! Holds a workspace's services, together, to `workspace.disk`.
//!
//! Counting what they have written takes a container. So that is done when the engine's file system
//! has filled by more than they may write, and otherwise only now and then.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep, timeout_at};

use super::Services;
use crate::protocol::disk::Growth;
use crate::protocol::message::Shortage;
use crate::protocol::{GUEST, frame};
use crate::runtime::{Duplex, WorkspaceSpec};

/// What somebody else removes can hide the services' writes from the file system's total.
const RECOUNT_INTERVAL: Duration = Duration::from_secs(30);
/// They are counted this often while the workspace's guest reports nothing.
const UNWATCHED_INTERVAL: Duration = Duration::from_secs(2);

pub struct ServicesMeter {
    services: Services,
    containers: Vec<String>,
    limit: u64,
    /// It is lower than the limit while the file system is nearly full.
    allowed: u64,
    /// What the last count found, and all that the file system has filled by since.
    written_at_most: u64,
    /// The guest's reports of the file system's growth.
    reports: Option<Duplex>,
}

impl ServicesMeter {
    pub fn new(services: &Services, spec: &WorkspaceSpec) -> Self {
        let mut containers = Vec::new();
        for service in &spec.services.services {
            containers.push(services.resource_name(&service.settings.name));
        }
        let limit = spec.limits.disk_bytes.unsigned_abs();
        Self {
            services: services.clone(),
            containers,
            limit,
            allowed: limit,
            written_at_most: 0,
            reports: None,
        }
    }

    /// Returns when it is time to count.
    pub async fn until_due(&mut self) {
        let deadline = Instant::now() + RECOUNT_INTERVAL;
        let result = timeout_at(deadline, self.until_grown()).await;
        if let Ok(Ok(())) = result {
            return;
        }
        // The reports have ended, or one may have been read in part.
        self.reports = None;
        if result.is_ok() {
            sleep(UNWATCHED_INTERVAL).await;
        }
    }

    /// Returns the limit that the services have exceeded, if any.
    pub async fn count(&mut self) -> Result<Option<Shortage>> {
        let runtime = &self.services.engine.runtime;
        let workspace = &self.services.workspace;
        let counter = self.services.counter_name();
        self.written_at_most = 0;
        let counting = runtime.size_of_services(workspace, &counter, &self.containers);
        let written = counting.await?;
        self.written_at_most = written;
        Ok(if written > self.limit {
            Some(Shortage::Disk)
        } else if written > self.allowed {
            Some(Shortage::FreeSpace)
        } else {
            None
        })
    }

    /// The guest shares a uid with the agent, so its reports never raise the limit or delay a count.
    async fn until_grown(&mut self) -> Result<()> {
        let reports = match &mut self.reports {
            Some(reports) => reports,
            None => {
                let runtime = &self.services.engine.runtime;
                let argv = [GUEST, "report-growth"];
                let opened = runtime.open_exec(&self.services.workspace, &argv).await?;
                self.reports.insert(opened)
            }
        };
        loop {
            let growth: Growth = frame::receive(&mut reports.reader).await?;
            self.allowed = growth.allowance.unwrap_or(self.limit).min(self.limit);
            self.written_at_most = self.written_at_most.saturating_add(growth.bytes);
            if self.written_at_most > self.allowed {
                return Ok(());
            }
        }
    }
}
