//! The fake's side of the traits that a real container system implements.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::clone::FakeClone;
use super::guest::FakeGuest;
use super::{Call, FakeJob, FakeRuntime, FakeWorkspace, JobScript};
use crate::model::config::User;
use crate::model::machine::Machine;
use crate::protocol::message::Job;
use crate::protocol::verdict::Verdict;
use crate::runtime::engine::Connector;
use crate::runtime::image::{BaseImage, Cli, ImageBuilder, WorkspaceImage};
use crate::runtime::services::ServicesSpec;
use crate::runtime::services::{ImageHints, ServiceContainer, TestResult};
use crate::runtime::{
    Archive, Caution, Container, Duplex, Engine, ImageSpec, JobSpec, JobState, Limits, OutputSink,
    Progress, Role, Runtime, Visitor, WorkspaceContainer,
};

const IMAGE_TAG: &str = "fake-image";

#[async_trait]
impl Connector for FakeRuntime {
    async fn connect(&self, repo_id: &str, _: Option<&Machine>) -> Result<Engine> {
        self.record(Call::Connect)?;
        Ok(Engine::new(repo_id, self.clone()))
    }
}

#[async_trait]
impl ImageBuilder for FakeRuntime {
    async fn find(&self, _: &ImageSpec, _: User) -> Result<Option<String>> {
        Ok(Some(IMAGE_TAG.into()))
    }

    async fn ensure(&self, _: &ImageSpec, _: User, _: Progress<'_>) -> Result<String> {
        self.record(Call::EnsureImage)?;
        Ok(IMAGE_TAG.into())
    }

    async fn ensure_base(&self, _: &ImageSpec, _: Progress<'_>) -> Result<BaseImage> {
        self.record(Call::EnsureImage)?;
        Ok(BaseImage {
            name: IMAGE_TAG.into(),
            id: IMAGE_TAG.into(),
            ..BaseImage::default()
        })
    }

    async fn retry_deferred(&self, _: &ImageSpec, _: &str, _: Progress<'_>) -> Result<()> {
        self.record(Call::EnsureImage)
    }

    async fn add_kits(&self, tag: &str, _: &[Cli], _: Progress<'_>) -> Result<WorkspaceImage> {
        Ok(WorkspaceImage {
            tag: tag.into(),
            kits: Vec::new(),
        })
    }

    async fn unused(&self, _: &ImageSpec, _: Timestamp) -> Result<Vec<String>> {
        self.record(Call::List)?;
        Ok(Vec::new())
    }

    async fn remove(&self, _: &str) -> Result<()> {
        self.record(Call::RemoveImage)
    }

    async fn remove_all(&self) -> Result<Vec<String>> {
        self.record(Call::RemoveImage)?;
        Ok(Vec::new())
    }
}

#[async_trait]
impl Runtime for FakeRuntime {
    fn address(&self) -> &str {
        "fake://"
    }

    async fn version(&self) -> Result<String> {
        Ok("Fake 1".into())
    }

    async fn is_rootless(&self) -> Result<bool> {
        Ok(false)
    }

    async fn cautions(&self) -> Result<Vec<Caution>> {
        Ok(Vec::new())
    }

    async fn creation_warnings(&self, _: &str, _: &Limits) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn ping(&self) -> Result<()> {
        self.record(Call::Connect)
    }

    async fn has_network(&self, name: &str) -> Result<bool> {
        Ok(self.state.lock().networks.contains(name))
    }

    async fn check_limits(&self, _: &Limits) -> Result<()> {
        Ok(())
    }

    fn check_services(&self, _: &ServicesSpec) -> Result<()> {
        Ok(())
    }

    async fn ensure_workspace(&self, name: &str, _: WorkspaceContainer<'_>) -> Result<()> {
        self.record(Call::EnsureWorkspace)?;
        let mut state = self.state.lock();
        if let Some(workspace) = state.workspaces.get_mut(name) {
            workspace.is_running = true;
            return Ok(());
        }
        let workspace = FakeWorkspace {
            clone: Arc::new(FakeClone::new()?.into()),
            is_running: true,
            kill: CancellationToken::new(),
        };
        state.workspaces.insert(name.into(), workspace);
        Ok(())
    }

    async fn restart_workspace(&self, name: &str) -> Result<()> {
        self.record(Call::RestartWorkspace)?;
        let mut state = self.state.lock();
        let workspace = state.workspaces.get_mut(name).context(NO_CONTAINER)?;
        workspace.kill_processes();
        workspace.is_running = true;
        Ok(())
    }

    async fn remove_workspace(&self, name: &str) -> Result<()> {
        self.remove_container(name).await
    }

    async fn foreign_volumes(&self, _: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn carry_login(&self, _: &str, _: &str, _: &[&str]) -> Result<()> {
        Ok(())
    }

    async fn is_running(&self, name: &str) -> Result<bool> {
        let state = self.state.lock();
        let workspace = state.workspaces.get(name);
        Ok(workspace.is_some_and(|workspace| workspace.is_running))
    }

    async fn open_exec(&self, name: &str, argv: &[&str]) -> Result<Duplex> {
        if argv.last() != Some(&"serve") {
            bail!("the fake's guest only serves the pipe");
        }
        self.record(Call::OpenExec)?;
        let state = self.state.lock();
        let workspace = state.workspaces.get(name).context(NO_CONTAINER)?;
        if !workspace.is_running {
            bail!("the container is not running");
        }
        let guest = FakeGuest {
            runtime: self.clone(),
            workspace: name.into(),
            clone: workspace.clone.clone(),
            kill: workspace.kill.child_token(),
        };
        Ok(guest.start())
    }

    /// The fake's image has no programs.
    async fn exec_output(&self, _: &str, _: &[&str]) -> Result<Option<String>> {
        self.record(Call::ExecOutput)?;
        Ok(None)
    }

    async fn exec_on_terminal(&self, _: &str, _: &[String], _: Visitor) -> Result<i64> {
        bail!("the fake runtime has no terminal")
    }

    async fn create_job(&self, name: &str, spec: JobSpec) -> Result<()> {
        self.record(Call::CreateJob)?;
        let archive = Archive::of(spec.files.clone(), spec.user).await?;
        let container = FakeJob {
            name: name.into(),
            spec,
            files: regular_files(archive)?,
            job: None,
            script: JobScript::default(),
        };
        self.state.lock().jobs.insert(name.into(), container);
        Ok(())
    }

    async fn start_job(&self, name: &str, job: &Job) -> Result<()> {
        self.record(Call::StartJob)?;
        let scripter = self.state.lock().job_scripter.clone();
        let script = scripter.map_or_else(JobScript::default, |scripter| scripter(job));
        // The job is copied through JSON, as it travels to a real container.
        let received: Job = serde_json::from_slice(&serde_json::to_vec(job)?)?;

        let mut state = self.state.lock();
        let container = state.jobs.get_mut(name).context(NO_CONTAINER)?;
        container.job = Some(Arc::new(received));
        container.script = script;
        let started = container.clone();
        state.started_jobs.push(started);
        Ok(())
    }

    async fn forbid_start(&self, name: &str) -> Result<bool> {
        Ok(self.job_state(name).await? == JobState::NeverStarted)
    }

    async fn follow_job(&self, name: &str, output: OutputSink<'_>) -> Result<()> {
        self.record(Call::FollowJob)?;
        let script = self.job(name).context(NO_CONTAINER)?.script;
        output(crate::base::clock::now(), script.output.as_bytes());
        if let Some(gate) = script.gate {
            gate.opened().await;
        }
        Ok(())
    }

    async fn job_state(&self, name: &str) -> Result<JobState> {
        self.record(Call::JobState)?;
        Ok(self.job(name).map_or(JobState::Gone, |job| job.state()))
    }

    async fn job_verdict(&self, name: &str) -> Result<Option<Verdict>> {
        self.record(Call::JobVerdict)?;
        let Some(job) = self.job(name) else {
            return Ok(None);
        };
        Ok(match job.state() {
            JobState::Exited(_) => job.script.verdict,
            JobState::Running => Some(Verdict::Begun),
            JobState::NeverStarted | JobState::Gone => None,
        })
    }

    async fn start_service(&self, name: &str, spec: ServiceContainer<'_>) -> Result<ImageHints> {
        self.record(Call::StartService)?;
        let service = &spec.spec.settings.name;
        let mut state = self.state.lock();
        let service_state = if state.failing_services.contains_key(service) {
            JobState::Exited(1)
        } else if spec.spec.must_complete {
            JobState::Exited(0)
        } else {
            JobState::Running
        };
        if state.services.insert(name.into(), service_state).is_some() {
            bail!("the name {name} is in use");
        }
        state.started_services.push(service.clone());
        Ok(ImageHints::default())
    }

    async fn service_state(&self, name: &str) -> Result<JobState> {
        let state = self.state.lock();
        Ok(state.services.get(name).copied().unwrap_or(JobState::Gone))
    }

    async fn test_service(&self, name: &str, _: &[String]) -> Result<TestResult> {
        Ok(TestResult {
            has_passed: self.service_state(name).await? == JobState::Running,
            output: String::new(),
        })
    }

    async fn service_log(&self, name: &str) -> Result<String> {
        let service = name.rsplit('.').next().unwrap_or_default();
        let log = self.state.lock().failing_services.get(service).cloned();
        Ok(log.unwrap_or_default())
    }

    async fn size_of_services(&self, _: &str, _: &str, _: &[String]) -> Result<u64> {
        Ok(0)
    }

    async fn containers(&self, role: Role) -> Result<Vec<Container>> {
        self.record(Call::List)?;
        let state = self.state.lock();
        let mut containers = Vec::new();
        match role {
            Role::Workspace => {
                for (name, workspace) in &state.workspaces {
                    containers.push(Container {
                        name: name.clone(),
                        is_running: workspace.is_running,
                    });
                }
            }
            Role::Service => {
                for (name, service_state) in &state.services {
                    containers.push(Container {
                        name: name.clone(),
                        is_running: *service_state == JobState::Running,
                    });
                }
            }
            Role::Job => {
                for (name, job) in &state.jobs {
                    containers.push(Container {
                        name: name.clone(),
                        is_running: job.state() == JobState::Running,
                    });
                }
            }
        }
        Ok(containers)
    }

    /// The fake's volumes come and go with their containers.
    async fn volumes(&self, role: Role) -> Result<Vec<String>> {
        let containers = self.containers(role).await?;
        Ok(containers.into_iter().map(|found| found.name).collect())
    }

    async fn remove_container(&self, name: &str) -> Result<()> {
        self.record(Call::Remove)?;
        let mut state = self.state.lock();
        state.jobs.remove(name);
        state.services.remove(name);
        if let Some(mut workspace) = state.workspaces.remove(name) {
            workspace.kill_processes();
        }
        Ok(())
    }

    async fn remove_volume(&self, _: &str) -> Result<()> {
        self.record(Call::Remove)
    }
}

const NO_CONTAINER: &str = "there is no such container";

impl FakeRuntime {
    fn job(&self, name: &str) -> Option<FakeJob> {
        self.state.lock().jobs.get(name).cloned()
    }
}

fn regular_files(archive: Archive) -> Result<BTreeMap<String, Vec<u8>>> {
    let mut files = BTreeMap::new();
    let mut archive = tar::Archive::new(archive.into_file()?);
    for entry in archive.entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() {
            let mut contents = Vec::new();
            entry.read_to_end(&mut contents)?;
            files.insert(entry.path()?.to_string_lossy().into_owned(), contents);
        }
    }
    Ok(files)
}
