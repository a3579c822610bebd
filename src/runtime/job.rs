//! A container that runs one job.
//!
//! It is never removed automatically, so its log and its exit code outlive the daemon.

use std::sync::Arc;

use anyhow::Result;

use super::{Engine, JobSpec, JobState, Runtime};
use crate::protocol::message::Job;
use crate::protocol::verdict::Verdict;

pub struct JobContainer {
    runtime: Arc<dyn Runtime>,
    /// The name of the container, and of its volume.
    pub name: String,
}

impl JobContainer {
    pub fn new(engine: &Engine, id: &str) -> Self {
        Self {
            runtime: engine.runtime.clone(),
            name: engine.resource_name(&format!(".run-{id}")),
        }
    }

    /// Replaces any earlier container and volume of this name, so that it has only these files.
    pub async fn create(&self, spec: JobSpec) -> Result<()> {
        self.remove().await?;
        self.runtime.create_job(&self.name, spec).await
    }

    pub async fn start(&self, job: &Job) -> Result<()> {
        self.runtime.start_job(&self.name, job).await
    }

    /// Call this before taking it for unstarted. Returns whether it is.
    pub async fn forbid_start(&self) -> Result<bool> {
        self.runtime.forbid_start(&self.name).await
    }

    /// Passes on all that it has printed and will print, and returns when it has ended.
    pub async fn follow(
        &self,
        mut output: impl FnMut(jiff::Timestamp, &[u8]) + Send,
    ) -> Result<()> {
        self.runtime.follow_job(&self.name, &mut output).await
    }

    pub async fn state(&self) -> Result<JobState> {
        self.runtime.job_state(&self.name).await
    }

    pub async fn verdict(&self) -> Result<Option<Verdict>> {
        self.runtime.job_verdict(&self.name).await
    }

    pub async fn remove(&self) -> Result<()> {
        self.runtime.remove_container(&self.name).await?;
        self.runtime.remove_volume(&self.name).await
    }
}
