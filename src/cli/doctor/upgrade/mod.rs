//! `doctor --upgrade`: new pins for the CLIs, which are committed only if each CLI still does a
//! whole task under its guard.

mod pins;
mod scripted_model;
mod trial;

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};

use self::pins::{PinChange, WantedVersion};
use super::Report;
use crate::app::board::Trunk;
use crate::app::submit::{self, task_text};
use crate::base::problem::refuse;
use crate::cli::GlobalArgs;
use crate::git::{Entry, Repo};
use crate::model::decode;

const DOCKERFILE: &str = ".devcontainer/Dockerfile";

/// `arguments` are such as `claude=1.2.3`. With none, every CLI in use gets its latest version.
pub fn run(report: &mut Report, global: &GlobalArgs, arguments: &[String]) -> Result<()> {
    let mut control = global.open()?;
    let trunk = control.trunk()?;
    let file = approved_dockerfile(&control.repo, &trunk)?;
    require_unchanged(&control.repo, &trunk, file)?;
    let original = control.repo.blob(file.id)?;
    let mut dockerfile = decode(&original).map_err(|fault| anyhow!(fault.at(DOCKERFILE)))?;

    let versions = if arguments.is_empty() {
        pins::latest_versions(&control, &trunk.approved)?
    } else {
        arguments.to_vec()
    };
    let mut changes = Vec::new();
    for argument in &versions {
        let wanted = WantedVersion::parse(argument)?;
        match wanted.pin_in(&mut dockerfile)? {
            Some(change) => changes.push(change),
            None => report.pass(wanted.cli(), format!("it is at {} already", wanted.version)),
        }
    }
    if changes.is_empty() {
        return Ok(());
    }

    let clis: Vec<&str> = changes.iter().map(|change| change.cli).collect();
    let verdicts = trial::run(&control.repo, &trunk.approved, &dockerfile, &clis)?;
    let all_passed = verdicts.iter().all(Result::is_ok);
    for (change, verdict) in changes.iter().zip(verdicts) {
        report_verdict(report, change, verdict);
    }
    if all_passed {
        let content = task_text::with_endings_of(&original, dockerfile);
        commit(global, file, content, &changes)?;
        let detail = "committed; they take effect once you sign: `agentlab approve --trunk`";
        report.pass("pins", detail);
    }
    Ok(())
}

fn approved_dockerfile(repo: &Repo, trunk: &Trunk) -> Result<Entry> {
    let approved = &trunk.approved;
    match repo.entry(approved.tree, DOCKERFILE)? {
        Some(file) if approved.config.workspace.image.is_none() => Ok(file),
        _ => refuse!(
            "the workspace image is not built from {DOCKERFILE}",
            "upgrade the CLIs where it is built"
        ),
    }
}

fn require_unchanged(repo: &Repo, trunk: &Trunk, approved_file: Entry) -> Result<()> {
    if repo.entry(trunk.tree, DOCKERFILE)? != Some(approved_file) {
        refuse!(
            "{DOCKERFILE} has an unapproved change",
            "approve or revert that first"
        );
    }
    Ok(())
}

fn report_verdict(report: &mut Report, change: &PinChange, verdict: Result<()>) {
    match verdict {
        Ok(()) => {
            let detail = format!("{change}: it did a task, and its guard held");
            report.pass(change.cli, detail);
        }
        Err(error) => {
            let error = error.context(format!("{change} was not committed"));
            report.fail(change.cli, error);
        }
    }
}

/// The trial has taken minutes, so trunk is read afresh.
fn commit(
    global: &GlobalArgs,
    approved_file: Entry,
    content: String,
    changes: &[PinChange],
) -> Result<()> {
    let mut control = global.open()?;
    let _write_lock = control.repo.take_turn()?;
    let trunk = control.trunk()?;
    require_unchanged(&control.repo, &trunk, approved_file)?;
    let changes: Vec<String> = changes.iter().map(PinChange::to_string).collect();
    let subject = format!("Upgrade {}", changes.join(", "));
    let files = BTreeMap::from([(DOCKERFILE.to_owned(), content)]);
    submit::commit_files(&control.repo, &trunk, &files, &subject)
}
