//! What every [`Runtime`](super::Runtime) must do. Each test runs on the fake, Docker and a cluster.

mod engines;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::{
    Archive, Container, Engine, FileSource, ImageSpec, JobContainer, JobSpec, JobState, Limits,
    Role, WORKSPACE_USER, Workspace, WorkspaceContainer,
};
use crate::model::config;
use crate::protocol::message::{Block, Job};
use crate::protocol::verdict::{Failure, Rollback, Verdict};

const IMAGE: &str = "debian:trixie-slim";

/// The job prints its one file, and fails with this code. The fake is scripted to do the same.
const FILE_TEXT: &str = "the approved file\n";
const EXIT_CODE: u8 = 3;

struct OneFile;

impl FileSource for OneFile {
    fn add_to(&self, archive: &mut Archive) -> Result<()> {
        archive.add_file("file", 0o644, FILE_TEXT.as_bytes())
    }
}

fn limits() -> Limits {
    Limits::from(&config::Workspace::default())
}

async fn image(engine: &Engine) -> String {
    let spec = ImageSpec::named(IMAGE);
    let built = engine.images.ensure(&spec, WORKSPACE_USER, &|_| ());
    built.await.unwrap()
}

async fn create_job(engine: &Engine) -> JobContainer {
    let container = JobContainer::new(engine, "job");
    let spec = JobSpec {
        image: image(engine).await,
        user: WORKSPACE_USER,
        limits: limits(),
        mounts: Vec::new(),
        network: None,
        files: Arc::new(OneFile),
        other_files: None,
    };
    container.create(spec).await.unwrap();
    container
}

fn job() -> Job {
    Job {
        env: BTreeMap::new(),
        secrets: BTreeMap::new(),
        steps: vec![Block::shell_line(&format!("cat file; exit {EXIT_CODE}"))],
        rollback: Vec::new(),
        rolls_back_to_other_files: false,
        timeout: Duration::from_secs(600),
        health_check: None,
        is_probe: false,
    }
}

async fn output_of(container: &JobContainer) -> String {
    let mut output = Vec::new();
    let following = container.follow(|_, chunk| output.extend_from_slice(chunk));
    following.await.unwrap();
    String::from_utf8(output).unwrap()
}

async fn what_is_not_there_is_gone_and_can_be_removed(engine: &Engine) {
    let runtime = &engine.runtime;
    let name = engine.resource_name("-absent");
    assert_eq!(runtime.job_state(&name).await.unwrap(), JobState::Gone);
    assert!(!runtime.is_running(&name).await.unwrap());
    runtime.remove_container(&name).await.unwrap();
    runtime.remove_volume(&name).await.unwrap();
    runtime.remove_workspace(&name).await.unwrap();
    engine.images.remove("agentlab-absent:tag").await.unwrap();
}

async fn a_job_keeps_its_output_and_its_verdict_until_it_is_removed(engine: &Engine) {
    let container = create_job(engine).await;
    container.start(&job()).await.unwrap();
    let output = output_of(&container).await;
    assert!(output.contains(FILE_TEXT), "{output}");
    assert_eq!(output_of(&container).await, output);
    let exited = JobState::Exited(EXIT_CODE.into());
    assert_eq!(container.state().await.unwrap(), exited);
    let verdict = Verdict::Failed {
        cause: Failure::ExitCode(EXIT_CODE),
        rollback: Rollback::Absent,
    };
    assert_eq!(container.verdict().await.unwrap(), Some(verdict));
    assert!(!container.forbid_start().await.unwrap());

    let runtime = &engine.runtime;
    let listed = runtime.containers(Role::Job).await.unwrap();
    assert_eq!(listed.len(), 1);
    assert_eq!(listed[0].name, container.name);
    assert_eq!(runtime.containers(Role::Workspace).await.unwrap(), []);
    container.remove().await.unwrap();
    assert_eq!(container.state().await.unwrap(), JobState::Gone);
    assert_eq!(runtime.containers(Role::Job).await.unwrap(), []);
}

async fn a_job_that_was_never_started_says_so_and_can_be_made_again(engine: &Engine) {
    let first = create_job(engine).await;
    assert_eq!(first.state().await.unwrap(), JobState::NeverStarted);
    // A runtime may forbid the start by running the container with no job.
    if !first.forbid_start().await.unwrap() {
        assert!(!output_of(&first).await.contains(FILE_TEXT));
        assert_eq!(first.verdict().await.unwrap(), Some(Verdict::NotBegun));
    }

    let second = create_job(engine).await;
    assert_eq!(second.state().await.unwrap(), JobState::NeverStarted);
    second.start(&job()).await.unwrap();
    assert!(output_of(&second).await.contains(FILE_TEXT));
    second.remove().await.unwrap();
}

async fn a_workspace_serves_its_guest_until_it_is_restarted_or_removed(engine: &Engine) {
    let runtime = &engine.runtime;
    let workspace = Workspace::new(engine, "agent", 0);
    let tag = image(engine).await;
    let image = engine.images.add_kits(&tag, &[], &|_| ()).await.unwrap();
    let container = WorkspaceContainer {
        image: &image.tag,
        kits: &image.kits,
        env: &BTreeMap::new(),
        limits: &limits(),
        mounts: &[],
        link_to_clone: None,
        host_names: &Default::default(),
    };
    let name = &workspace.name;
    runtime.ensure_workspace(name, container).await.unwrap();
    let (first_guest, _connections) = workspace.connect(false).await.unwrap();
    // One that is as described is left alone.
    runtime.ensure_workspace(name, container).await.unwrap();
    assert!(first_guest.inventory().await.unwrap().is_empty());

    let (second_guest, _connections) = workspace.connect(true).await.unwrap();
    assert!(first_guest.inventory().await.is_err());
    assert!(second_guest.inventory().await.unwrap().is_empty());
    let listed = Container {
        name: name.clone(),
        is_running: true,
    };
    assert_eq!(runtime.containers(Role::Workspace).await.unwrap(), [listed]);

    runtime.remove_workspace(name).await.unwrap();
    assert!(!runtime.is_running(name).await.unwrap());
    assert_eq!(runtime.containers(Role::Workspace).await.unwrap(), []);
}

async fn two_removals_of_one_container_both_succeed(engine: &Engine) {
    let container = create_job(engine).await;
    let (first, second) = tokio::join!(container.remove(), container.remove());
    first.unwrap();
    second.unwrap();
    assert_eq!(container.state().await.unwrap(), JobState::Gone);
}

/// Makes a module of all the tests, for the engine that the function of its name connects to.
macro_rules! tests_on {
    ($engine:ident $(, $attribute:meta)?) => {
        mod $engine {
            tests_on!(@test $engine, what_is_not_there_is_gone_and_can_be_removed $(, $attribute)?);
            tests_on!(@test $engine, two_removals_of_one_container_both_succeed $(, $attribute)?);
            tests_on!(@test $engine, a_job_keeps_its_output_and_its_verdict_until_it_is_removed $(, $attribute)?);
            tests_on!(@test $engine, a_job_that_was_never_started_says_so_and_can_be_made_again $(, $attribute)?);
            tests_on!(@test $engine, a_workspace_serves_its_guest_until_it_is_restarted_or_removed $(, $attribute)?);
        }
    };
    (@test $engine:ident, $test:ident $(, $attribute:meta)?) => {
        #[tokio::test]
        $(#[$attribute])?
        async fn $test() {
            let engine = super::engines::$engine().await;
            super::$test(&engine).await;
            engine.images.remove_all().await.unwrap();
        }
    };
}

tests_on!(fake);
tests_on!(docker, ignore = "needs a Docker engine");
tests_on!(cluster, ignore = "needs a cluster");
