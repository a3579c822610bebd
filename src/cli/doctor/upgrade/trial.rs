//! Runs each CLI at its new version, in a scratch repo, against a scripted model on loopback.

use std::net::TcpListener;
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Map, Value, json};

use super::pins::{self, PinChange};
use super::scripted_model;
use crate::app::containers;
use crate::app::control_repo::ControlRepo;
use crate::app::signing_key::{self, Passphrase};
use crate::cli::scratch_repo::ScratchRepo;
use crate::cli::{block_on, progress};
use crate::gate::Approved;
use crate::model::layout::CONFIG;
use crate::runtime::Engine;

const KEY_VARIABLE: &str = "TRIAL_KEY";

struct Trial<'a> {
    scratch: ScratchRepo,
    candidates: Vec<Candidate<'a>>,
    model_listener: TcpListener,
}

/// The scratch repo has an agent and a task for each of these, both named after the CLI.
struct Candidate<'a> {
    change: &'a PinChange,
    /// The image in which the real repo runs this CLI.
    image: String,
}

/// Returns a verdict on each of the `changes`, in their order.
pub fn run(
    control: &ControlRepo,
    approved: &Approved,
    changes: &[PinChange],
) -> Result<Vec<Result<()>>> {
    let mut candidates = Vec::new();
    for change in changes {
        let image = block_on(ensure_image(control, approved, change))?;
        candidates.push(Candidate { change, image });
    }
    let temporary = tempfile::Builder::new()
        .prefix("agentlab-trial-")
        .tempdir()?;
    let folder = temporary.path().canonicalize()?;
    let trial = Trial {
        scratch: ScratchRepo::create(&folder, "trial")?,
        candidates,
        model_listener: TcpListener::bind("127.0.0.1:0")?,
    };
    trial.set_up(&folder.join("key"))?;
    let verdicts = trial.run_tasks();
    trial.scratch.remove_containers()?;
    verdicts
}

/// Returns the name of the image of the first agent that runs the CLI, or else of the workspace's.
async fn ensure_image(
    control: &ControlRepo,
    approved: &Approved,
    change: &PinChange,
) -> Result<String> {
    let mut agents = approved.config.agents.values();
    let agent = agents.find(|agent| pins::runs(&agent.value, change.spec));
    let own_image = agent.and_then(|agent| agent.value.image.as_deref());
    let spec = containers::image_spec(&control.repo, &approved.sources(), own_image)?;
    let engine = Engine::connect(&control.state_dir.repo_id).await?;
    let image = engine.images.ensure_base(&spec, &progress::line).await?;
    Ok(image.name)
}

impl Trial<'_> {
    fn clis(&self) -> impl Iterator<Item = &'static str> {
        let candidates = self.candidates.iter();
        candidates.map(|candidate| candidate.change.cli())
    }

    /// Makes the scratch repo a control repo with a task for each CLI. A key is made at `key`.
    fn set_up(&self, key: &Path) -> Result<()> {
        let scratch = &self.scratch;
        scratch.write(CONFIG, &format!("{:#}", self.config()?))?;
        scratch.commit_all("Try new pins")?;
        signing_key::generate(key, Passphrase::None)?;
        scratch.output_of(&["agentlab", "init", "--yes", "--key", &key.to_string_lossy()])?;
        for cli in self.clis() {
            scratch.output_of(&["agentlab", "task", cli, "--agent", cli])?;
        }
        Ok(())
    }

    fn config(&self) -> Result<Value> {
        let address = self.model_listener.local_addr()?;
        let provider = json!({"base_url": format!("http://{address}"), "key": KEY_VARIABLE});
        let mut agents = Map::new();
        let mut versions = Map::new();
        for Candidate { change, image } in &self.candidates {
            let cli = change.cli();
            let agent = json!({"kind": cli, "image": image, "timeout": "5m"});
            agents.insert(cli.into(), agent);
            versions.insert(cli.into(), change.to.to_string().into());
        }
        Ok(json!({
            "version": 1,
            "tasks": ["trial-tasks"],
            "agents": agents,
            "clis": versions,
            "parallel": 1,
            "retry": {"times": 0},
            "guards": {"deny": [scripted_model::DENIED_COMMAND]},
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
        Ok(self.clis().map(|cli| self.judge(cli)).collect())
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
