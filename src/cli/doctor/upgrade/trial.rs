//! Runs each CLI in the new image, in a scratch repo, against a scripted model on loopback.

use std::fs;
use std::net::TcpListener;
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Map, Value, json};

use super::{DOCKERFILE, scripted_model};
use crate::app::containers;
use crate::app::signing_key::{self, Passphrase};
use crate::cli::block_on;
use crate::cli::scratch_repo::ScratchRepo;
use crate::gate::Approved;
use crate::git::Repo;
use crate::model::layout::{CONFIG, DEVCONTAINER_DIR};
use crate::runtime::image::Base;

const KEY_VARIABLE: &str = "TRIAL_KEY";

struct Trial<'a> {
    scratch: ScratchRepo,
    /// Each is the name of a kind of agent, of the scratch repo's agent of that kind, and of its
    /// task.
    clis: &'a [&'a str],
    model_listener: TcpListener,
}

/// Returns a verdict on each of the `clis`, in their order.
pub fn run(
    repo: &Repo,
    approved: &Approved,
    dockerfile: &str,
    clis: &[&str],
) -> Result<Vec<Result<()>>> {
    let temporary = tempfile::Builder::new()
        .prefix("agentlab-trial-")
        .tempdir()?;
    let folder = temporary.path().canonicalize()?;
    let trial = Trial {
        scratch: ScratchRepo::create(&folder, "trial")?,
        clis,
        model_listener: TcpListener::bind("127.0.0.1:0")?,
    };
    trial.copy_build_context(repo, approved)?;
    trial.set_up(dockerfile, &folder.join("key"))?;
    let verdicts = trial.run_tasks();
    trial.scratch.remove_containers()?;
    verdicts
}

impl Trial<'_> {
    /// Checks out the approved files that the image is built from.
    fn copy_build_context(&self, repo: &Repo, approved: &Approved) -> Result<()> {
        let objects = repo.git_dir().join("objects");
        let alternates = self.scratch.folder.join(".git/objects/info/alternates");
        fs::write(alternates, objects.as_os_str().as_encoded_bytes())?;

        let own_folder = repo.entry(approved.tree, DEVCONTAINER_DIR)?;
        let needs_only_own_folder = match containers::image_spec(repo, approved, None)?.base {
            Base::Built(build) => {
                own_folder.is_some_and(|folder| folder.id.to_string() == build.context_id)
            }
            Base::Named(_) => false,
        };
        let paths = if needs_only_own_folder {
            DEVCONTAINER_DIR
        } else {
            "."
        };
        let commit = approved.commit.to_string();
        let checkout = ["git", "checkout", &commit, "--", paths, ":!.agentlab"];
        self.scratch.output_of(&checkout)?;
        Ok(())
    }

    /// Makes the scratch repo a control repo with a task for each CLI. A key is made at `key`.
    fn set_up(&self, dockerfile: &str, key: &Path) -> Result<()> {
        let scratch = &self.scratch;
        scratch.write(CONFIG, &format!("{:#}", self.config()?))?;
        scratch.write(DOCKERFILE, dockerfile)?;
        scratch.commit_all("Try new pins")?;
        signing_key::generate(key, Passphrase::None)?;
        scratch.output_of(&["agentlab", "init", "--yes", "--key", &key.to_string_lossy()])?;
        for cli in self.clis {
            scratch.output_of(&["agentlab", "task", cli, "--agent", cli])?;
        }
        Ok(())
    }

    fn config(&self) -> Result<Value> {
        let address = self.model_listener.local_addr()?;
        let provider = json!({"base_url": format!("http://{address}"), "key": KEY_VARIABLE});
        let mut agents = Map::new();
        for cli in self.clis {
            agents.insert(cli.to_string(), json!({"kind": cli, "timeout": "5m"}));
        }
        Ok(json!({
            "version": 1,
            "tasks": ["trial-tasks"],
            "agents": agents,
            "parallel": 1,
            "retry": {"times": 0},
            "guards": {"deny": [scripted_model::DENIED_COMMAND]},
            "omit": ["**"],
            "providers": {"anthropic": provider, "openai": provider, "gemini": provider},
        }))
    }

    fn run_tasks(&self) -> Result<Vec<Result<()>>> {
        let mut up = self.scratch.command(&["agentlab", "up", "--once"])?;
        up.env(KEY_VARIABLE, "a-made-up-key");
        block_on(async {
            scripted_model::serve(self.model_listener.try_clone()?)?;
            // A daemon that fails leaves its tasks unfinished, and the verdicts then say so.
            tokio::task::spawn_blocking(move || up.status()).await??;
            Ok(())
        })?;
        Ok(self.clis.iter().map(|cli| self.judge(cli)).collect())
    }

    fn judge(&self, cli: &str) -> Result<()> {
        let shown = self
            .scratch
            .output_of(&["agentlab", "show", cli, "--json"])?;
        let task: Value = serde_json::from_slice(&shown)?;
        let reason = task["reason"].as_str().unwrap_or_default();
        ensure!(task["state"] == "review", "{reason}");
        scripted_model::check_outcome(&task["history"][0]["end"])
    }
}
