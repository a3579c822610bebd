//! A namespace of the cluster that `bootstrap.sh` starts, with only the rights that the chart grants.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use super::{Lab, Ran, array, engine, wait_until};

pub const REGISTRY: &str = "localhost:15000/agentlab";
pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/helm/agentlab");
const VOLUMES_SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/cluster-volumes.sh");

/// The cluster has no provisioner, so each namespace gets this many volumes, in a class of its own.
const VOLUMES: usize = 8;

pub struct Namespace {
    pub name: String,
}

pub fn folder() -> PathBuf {
    let folder = std::env::var_os("AGENTLAB_TEST_CLUSTER");
    folder
        .expect("./bootstrap.sh test starts the cluster")
        .into()
}

/// `kubectl` or `helm`, as the cluster's administrator.
pub fn as_admin(program: &str, arguments: &[&str], input: &str) -> Ran {
    let mut command = Command::new(program);
    command.env("KUBECONFIG", folder().join("kubeconfig"));
    Ran::of(command.args(arguments), input)
}

/// Kills one of the cluster's programs, such as `apiserver`. The cluster starts it again.
pub fn restart(program: &str) {
    fs::write(folder().join("restart"), format!("{program}\n")).unwrap();
}

impl Namespace {
    pub fn new() -> Self {
        let namespace = Self {
            name: format!("test-{:08x}", fastrand::u32(..)),
        };
        as_admin("kubectl", &["create", "namespace", &namespace.name], "").ok();
        namespace.add_volumes(0..VOLUMES);
        let values = format!(
            "--set=workNamespaces={{{}}},image.repository=x,repo.url=x,repo.root=x,builder.host=x",
            namespace.name
        );
        let render = [
            "template",
            "daemon",
            CHART,
            &values,
            "--show-only=templates/rbac.yaml",
        ];
        namespace.apply(&namespace.helm(&render).ok());
        wait_until("the namespace can have pods", || {
            namespace
                .kubectl(&["get", "serviceaccount", "default"])
                .code
                == Some(0)
        });
        namespace
    }

    pub fn add_volumes(&self, numbers: std::ops::Range<usize>) {
        let mut script = Command::new(VOLUMES_SCRIPT);
        script.arg(&self.name).arg(numbers.start.to_string());
        Ran::of(script.arg((numbers.end - 1).to_string()), "").ok();
    }

    pub fn engine(&self) -> String {
        format!("kubernetes://test/{}", self.name)
    }

    /// The top-level keys of a config that uses it.
    pub fn settings(&self) -> String {
        format!(
            "registry: {REGISTRY}\nkubernetes: {{storage_class: {}, requests: {{memory: 16m}}}}\n",
            self.name
        )
    }

    /// As [`Lab::with`], with the agents here. In `config`, `ENGINE` stands for a target's key.
    pub fn lab(&self, config: &str) -> Lab {
        let workspace = format!(
            "workspace: {{image: {}, engine: '{}'}}\n",
            engine::tools_image(),
            self.engine()
        );
        let config = config
            .replace("PRODUCTION", "targets: {production: {MOUNTS, ENGINE}}")
            .replace("ENGINE", &format!("engine: '{}'", self.engine()));
        let lab = Lab::empty().on_engine();
        self.admit(&lab);
        lab.set_up("", &(workspace + &self.settings() + &config))
    }

    /// Gives a lab's user a kubeconfig with the daemon's account.
    pub fn admit(&self, lab: &Lab) {
        let view = ["config", "view", "--flatten", "--output=json"];
        let mut config: Value = serde_json::from_str(&self.kubectl(&view).ok()).unwrap();
        config["users"][0]["user"]["token"] = self
            .kubectl(&["create", "token", "daemon", "--duration=24h"])
            .ok()
            .into();
        let folder = Path::new(&lab.env["HOME"]).join(".kube");
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("config"), config.to_string()).unwrap();
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Ran {
        as_admin(
            "kubectl",
            &[&["--namespace", &self.name], arguments].concat(),
            "",
        )
    }

    pub fn helm(&self, arguments: &[&str]) -> Ran {
        as_admin(
            "helm",
            &[&["--namespace", &self.name], arguments].concat(),
            "",
        )
    }

    pub fn apply(&self, manifests: &str) {
        let arguments = ["--namespace", &self.name, "apply", "--filename=-"];
        as_admin("kubectl", &arguments, manifests).ok();
    }

    /// agentlab's pods in a role: `workspace` or `execution`.
    pub fn pods(&self, role: &str) -> Vec<Value> {
        let selector = format!("--selector=agentlab.role={role}");
        let listed = self
            .kubectl(&["get", "pods", &selector, "--output=json"])
            .ok();
        let listed: Value = serde_json::from_str(&listed).unwrap();
        array(&listed["items"]).to_vec()
    }

    /// Returns once they are gone.
    pub fn delete_pods(&self, role: &str) {
        let selector = format!("--selector=agentlab.role={role}");
        self.kubectl(&["delete", "pods", &selector]).ok();
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        as_admin(
            "kubectl",
            &["delete", "namespace", &self.name, "--wait=false"],
            "",
        );
    }
}
