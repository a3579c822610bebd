//! A hardened pod for one command of a person's.

use std::sync::Arc;

use anyhow::Result;
use serde_json::json;

use super::{Cluster, exec, job};
use crate::base::text;
use crate::protocol::{GUEST, REPO_DIR};
use crate::runtime::image::ImageBuilder;
use crate::runtime::{
    Archive, Duplex, ExecSpec, FileSource, JobSpec, Progress, WORKSPACE_USER, resource_name,
};

const NAME_PART: &str = ".exec-";

pub struct ExecPod {
    cluster: Cluster,
    name: String,
    /// The guest's whole command line.
    argv: Vec<String>,
    /// The pod ends when this closes, even if this process is killed. The sweep then removes it.
    _lifeline: Duplex,
}

struct NoFiles;

impl FileSource for NoFiles {
    fn add_to(&self, _: &mut Archive) -> Result<()> {
        Ok(())
    }
}

impl ExecPod {
    pub fn is_name_of_one(name: &str) -> bool {
        name.contains(NAME_PART)
    }

    pub async fn create(cluster: Cluster, spec: ExecSpec, progress: Progress<'_>) -> Result<Self> {
        let name = resource_name(
            &cluster.owner,
            &format!("{NAME_PART}{}", text::random_hex(4)?),
        );
        let argv = command_line(&spec);
        let image = cluster
            .builder()
            .ensure(&spec.image, WORKSPACE_USER, progress);
        let job = JobSpec {
            image: image.await?,
            user: WORKSPACE_USER,
            limits: spec.limits,
            mounts: Vec::new(),
            network: None,
            files: spec.files.unwrap_or_else(|| Arc::new(NoFiles)),
            other_files: None,
        };
        let mut manifest = job::describe(&cluster, &name, &job, "idle-on-lifeline").await?;
        // The sweep spares a job that has been sent, for as long as it runs.
        manifest["metadata"]["annotations"][job::START_ANNOTATION] = json!(job::SENT);
        let opening = async {
            job::create_with_files(&cluster, &name, &manifest, job).await?;
            let container = cluster.main_container(&name);
            container.open(&[GUEST, "pod", "lifeline"]).await
        };
        match opening.await {
            Ok(lifeline) => Ok(Self {
                cluster,
                name,
                argv,
                _lifeline: lifeline,
            }),
            Err(error) => {
                cluster.remove_pod(&name).await?;
                Err(error)
            }
        }
    }

    /// Runs the command on this process's own streams. Returns its exit code.
    pub async fn run(&self) -> Result<i64> {
        let argv: Vec<&str> = self.argv.iter().map(String::as_str).collect();
        let container = self.cluster.main_container(&self.name);
        container.on_terminal(&argv).await
    }

    pub async fn remove(&self) -> Result<()> {
        self.cluster.remove_pod(&self.name).await
    }
}

fn command_line(spec: &ExecSpec) -> Vec<String> {
    let folder = if spec.files.is_some() {
        REPO_DIR
    } else {
        "/tmp"
    };
    let variables = spec.image.env.iter();
    let mut env: Vec<String> = variables
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    env.push("HOME=/tmp".into());
    let env: Vec<&str> = env.iter().map(String::as_str).collect();
    let command: Vec<&str> = spec.command.iter().map(String::as_str).collect();
    let words = exec::in_folder(folder, &env, &command);
    words.into_iter().map(String::from).collect()
}
