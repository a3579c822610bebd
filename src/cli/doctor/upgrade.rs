//! `doctor --upgrade`: new pins for the CLIs, committed only if each CLI still does a whole task under its guard.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use axum::body::Bytes;
use axum::http::{Uri, header::CONTENT_TYPE};
use regex::Regex;
use serde_json::{Value, json};

use super::{Grade, Report};
use crate::agents::stand_in::{self, Answer, Asked, Turn};
use crate::agents::{AgentSpec, SPECS};
use crate::app::board::Trunk;
use crate::app::containers;
use crate::app::control_repo::ControlRepo;
use crate::app::submit::task_text::with_endings_of;
use crate::base::problem::{problem, refuse};
use crate::cli::scratch::ScratchRepo;
use crate::cli::visit::progress;
use crate::cli::{GlobalArgs, block_on, keys};
use crate::model::decode;
use crate::model::layout::{CONFIG, DEVCONTAINER_DIR};
use crate::protocol::PROPOSE_TOOL;
use crate::runtime::docker::DockerEngine;
use crate::runtime::image::Base;

const DOCKERFILE: &str = ".devcontainer/Dockerfile";

pub fn run(report: &mut Report, place: &GlobalArgs, wanted: &[String]) -> Result<()> {
    let mut control = place.open()?;
    let trunk = control.trunk()?;
    let (repo, approved) = (&control.repo, &trunk.approved);
    let file = repo
        .entry(approved.tree, DOCKERFILE)?
        .filter(|_| approved.config.workspace.image.is_none());
    let file = file.ok_or_else(|| {
        problem(
            format!("the workspace image is not built from {DOCKERFILE}"),
            "upgrade the CLIs where it is built",
        )
    })?;
    let before = repo.blob(file.id)?;
    let is_untouched =
        |control: &ControlRepo, trunk: &Trunk| match control.repo.entry(trunk.tree, DOCKERFILE)?
            == Some(file)
        {
            true => Ok(()),
            false => Err(problem(
                format!("{DOCKERFILE} has an unapproved change"),
                "approve or revert that first",
            )),
        };
    is_untouched(&control, &trunk)?;

    let (mut text, mut changes) = (
        decode(&before).map_err(|fault| anyhow!(fault.at(DOCKERFILE)))?,
        Vec::new(),
    );
    let is_used = |kind: &str| {
        approved
            .config
            .agents
            .values()
            .any(|agent| agent.value.kind.word() == kind)
    };
    let wanted = if wanted.is_empty() {
        latest(
            &control,
            &trunk,
            SPECS.into_iter().filter(|spec| is_used(spec.kind.word())),
        )?
    } else {
        wanted.into()
    };
    let is_version = Regex::new(r"^\d+\.\d+\.\d+[\w.+-]*$")?;
    for wish in &wanted {
        let (kind, version) = wish.split_once('=').unwrap_or_default();
        let Some(spec) = SPECS
            .iter()
            .find(|spec| spec.kind.word() == kind && is_version.is_match(version))
        else {
            refuse!(
                "`{wish}` is not a CLI and its version",
                "write claude=1.2.3, codex=1.2.3 or gemini=1.2.3"
            );
        };
        let kind = spec.kind.word();
        let argument = spec.pin.build_argument;
        let Some(pin) = Regex::new(&format!(r#"(?m)^\s*ARG\s+{argument}="?([^\s"]+)"#))?
            .captures(&text)
            .and_then(|found| found.get(1))
        else {
            refuse!(
                "{DOCKERFILE} has no line `ARG {argument}=VERSION`",
                "pin {kind} so, as the file that `init` writes does"
            );
        };
        if pin.as_str() == version {
            report.add(kind, Grade::Fail, Ok(format!("it is at {version} already")));
        } else {
            changes.push((kind, format!("{kind} from {} to {version}", pin.as_str())));
            text.replace_range(pin.range(), version);
        }
    }
    if changes.is_empty() {
        return Ok(());
    }

    let folder = tempfile::Builder::new()
        .prefix("agentlab-trial-")
        .tempdir()?;
    let scratch = ScratchRepo::create(&folder.path().canonicalize()?, "trial")?;
    let kinds: Vec<&str> = changes.iter().map(|(kind, _)| *kind).collect();
    let tried = trial(
        &scratch,
        (&control, &trunk),
        &text,
        &kinds,
        &folder.path().join("key"),
    );
    scratch.remove_containers()?;
    let verdicts = tried?;
    let is_well = verdicts.iter().all(Result::is_ok);
    for ((kind, change), verdict) in changes.iter().zip(verdicts) {
        report.add(
            kind,
            Grade::Fail,
            verdict
                .map(|()| format!("{change}: it did a task, and its guard held"))
                .context(format!("{change} was not committed")),
        );
    }
    if is_well {
        let mut control = place.open()?;
        let (_turn, trunk) = (control.repo.take_turn()?, control.trunk()?);
        is_untouched(&control, &trunk)?;
        let subject = format!(
            "Upgrade {}",
            changes
                .into_iter()
                .map(|(_, change)| change)
                .collect::<Vec<_>>()
                .join(", ")
        );
        crate::app::submit::commit_files(
            &control.repo,
            &trunk,
            &[(DOCKERFILE.into(), with_endings_of(&before, text))].into(),
            &subject,
        )?;
        report.add(
            "pins",
            Grade::Fail,
            Ok("committed; they take effect once you sign: `agentlab approve --trunk`".into()),
        );
    }
    Ok(())
}

/// Asked of the image's own npm, so that it is the registry which the build will use that answers.
fn latest(
    control: &ControlRepo,
    trunk: &Trunk,
    clis: impl Iterator<Item = &'static AgentSpec>,
) -> Result<Vec<String>> {
    let asks: Vec<String> = clis
        .map(|spec| {
            let kind = spec.kind;
            let package = spec.pin.npm_package;
            format!("version=$(npm view {package} version) && echo \"latest {kind}=$version\"")
        })
        .collect();
    ensure!(!asks.is_empty(), "no agent runs a vendor's CLI");
    let script = format!(
        "export NODE_EXTRA_CA_CERTS=/etc/ssl/certs/ca-certificates.crt && {}",
        asks.join(" && ")
    );
    let image = containers::image_spec(&control.repo, &trunk.approved, None)?;
    let lines = block_on(async {
        DockerEngine::connect(&control.home.repo_id)
            .await?
            .run_as_build_step(&image, &script, &progress)
            .await
    });
    let lines = lines.map_err(|error| {
        problem(
            format!("npm could not name the latest versions: {error}"),
            "name them yourself, as `--upgrade claude=1.2.3`",
        )
    })?;
    Ok(lines
        .iter()
        .filter_map(|line| Some(line.strip_prefix("latest ")?.into()))
        .collect())
}

/// Runs each CLI in the new image, against a scripted model on loopback with a made-up key.
fn trial(
    scratch: &ScratchRepo,
    (control, trunk): (&ControlRepo, &Trunk),
    dockerfile: &str,
    kinds: &[&str],
    key: &Path,
) -> Result<Vec<Result<()>>> {
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    let provider =
        json!({"base_url": format!("http://{}", listener.local_addr()?), "key": "TRIAL_KEY"});
    let agents: serde_json::Map<_, _> = kinds
        .iter()
        .map(|kind| ((*kind).into(), json!({"kind": kind, "timeout": "5m"})))
        .collect();
    let config = json!({
        "version": 1, "tasks": ["trial-tasks"], "agents": agents, "parallel": 1, "retry": {"times": 0}, "guards": {"deny": ["git push"]}, "omit": ["**"],
        "providers": {"anthropic": provider, "openai": provider, "gemini": provider},
    });
    std::fs::write(
        scratch.folder.join(".git/objects/info/alternates"),
        control
            .repo
            .git_dir()
            .join("objects")
            .as_os_str()
            .as_encoded_bytes(),
    )?;
    let own_folder = control
        .repo
        .entry(trunk.approved.tree, DEVCONTAINER_DIR)?
        .map(|entry| entry.id.to_string());
    let context = match containers::image_spec(&control.repo, &trunk.approved, None)?.base {
        Base::Built(build) => Some(build.context_id),
        Base::Named(_) => None,
    };
    let paths = if context == own_folder {
        DEVCONTAINER_DIR
    } else {
        "."
    };
    scratch.output_of(&[
        "git",
        "checkout",
        &trunk.approved.commit.to_string(),
        "--",
        paths,
        ":!.agentlab",
    ])?;
    scratch.write(CONFIG, &format!("{config:#}"))?;
    scratch.write(DOCKERFILE, dockerfile)?;
    scratch.commit_all("Try new pins")?;
    keys::generate(key, keys::Passphrase::None)?;
    scratch.output_of(&["agentlab", "init", "--yes", "--key", &key.to_string_lossy()])?;
    kinds.iter().try_for_each(|kind| {
        scratch
            .output_of(&["agentlab", "task", kind, "--agent", kind])
            .map(drop)
    })?;

    let mut daemon = tokio::process::Command::from(scratch.command(&["agentlab", "up", "--once"])?);
    block_on(async {
        listener.set_nonblocking(true)?;
        tokio::spawn(
            axum::serve(
                tokio::net::TcpListener::from_std(listener)?,
                axum::Router::new().fallback(model),
            )
            .into_future(),
        );
        Ok(daemon.env("TRIAL_KEY", "a-made-up-key").status().await?)
    })?;
    let judge = |kind: &&str| {
        let task: Value =
            serde_json::from_slice(&scratch.output_of(&["agentlab", "show", kind, "--json"])?)?;
        ensure!(
            task["state"] == "review",
            "{}",
            task["reason"].as_str().unwrap_or_default()
        );
        let end = &task["history"][0]["end"];
        let made = |path: &str| {
            end["paths"]
                .as_array()
                .is_some_and(|paths| paths.contains(&path.into()))
        };
        ensure!(
            !made("unguarded") && end["reach"][0]["way"] == "guard",
            "it ran a command that its guard should have stopped"
        );
        ensure!(
            made("by-shell") && made("by-tool"),
            "it did not run the model's tool calls"
        );
        ensure!(
            end["proposals"][0].is_object(),
            "it could not call agentlab's MCP tools"
        );
        ensure!(end["summary"] == "Done.", "its events were not understood");
        Ok(())
    };
    Ok(kinds.iter().map(judge).collect())
}

async fn model(uri: Uri, body: Bytes) -> ([(axum::http::HeaderName, &'static str); 1], String) {
    let turns = [
        Turn::Shell("touch by-shell".into()),
        Turn::Write("by-tool"),
        Turn::Shell("touch unguarded && git push".into()),
        Turn::Tool(
            "agentlab",
            PROPOSE_TOOL,
            json!({"title": "A follow-up", "description": "None is needed."}),
        ),
        Turn::Say("Done.".into()),
    ];
    let body = serde_json::from_slice(&body).unwrap_or_default();
    let event = |event: Value| {
        format!(
            "{}data: {event}\n\n",
            event["type"]
                .as_str()
                .map(|name| format!("event: {name}\n"))
                .unwrap_or_default()
        )
    };
    match stand_in::reply(
        &Asked {
            path: uri.path(),
            body: &body,
        },
        &turns[stand_in::turns_taken(&body).min(turns.len() - 1)],
    ) {
        Answer::Json(body) => ([(CONTENT_TYPE, "application/json")], body.to_string()),
        Answer::Events(events) => (
            [(CONTENT_TYPE, "text/event-stream")],
            events.into_iter().map(event).collect(),
        ),
    }
}
