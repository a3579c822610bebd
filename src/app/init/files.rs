//! The files that a control repo needs, and where each will come from.

use std::collections::BTreeMap;

use anyhow::Result;

use super::rules::ExistingRules;
use super::target::InitTarget;
use crate::agents;
use crate::model::config::Config;
use crate::model::layout::{self, CONFIG, ENTRYPOINT, SIGNERS};

const DEVCONTAINER: &str = ".devcontainer/devcontainer.json";
const DOCKERFILE: &str = ".devcontainer/Dockerfile";

macro_rules! template {
    ($path:literal) => {
        include_str!(concat!("../../../", $path))
    };
}

pub enum Origin {
    Committed,
    /// It is only in the working tree, and is committed as it is.
    Uncommitted,
    Template(String),
}

/// The config for a repo that has none.
pub fn new_config(target: &InitTarget, uses_logins: bool) -> String {
    let backlog_folder = ["backlog/tasks", ".backlog/tasks"]
        .into_iter()
        .find(|folder| target.folder.join(folder).is_dir());
    let mut config = String::new();
    for line in template!("templates/config.yaml").lines() {
        match line.split_once(" # key: ") {
            Some((kind, _)) if uses_logins => config += &format!("{kind}\n    auth: login\n"),
            _ => config += &format!("{line}\n"),
        }
        if line == "version: 1"
            && let Some(folder) = backlog_folder
        {
            config += &format!("tasks: [tasks, {folder}] # the second is your Backlog.md board\n");
        }
    }
    config
}

/// Every file of the root commit that `init` cares about, by path.
pub fn plan(
    target: &InitTarget,
    config: &Config,
    new_config: &str,
    rules: &ExistingRules,
) -> Result<BTreeMap<String, Origin>> {
    let mut files = BTreeMap::new();
    for (path, template) in templates(target, config, new_config, rules)? {
        let origin = if target.committed(&path)?.is_some() {
            Origin::Committed
        } else if target.uncommitted(&path).is_some() {
            Origin::Uncommitted
        } else {
            Origin::Template(template)
        };
        files.insert(path, origin);
    }
    for path in &rules.uncommitted {
        files.insert(path.clone(), Origin::Uncommitted);
    }
    Ok(files)
}

fn templates(
    target: &InitTarget,
    config: &Config,
    new_config: &str,
    rules: &ExistingRules,
) -> Result<BTreeMap<String, String>> {
    let mut templates = BTreeMap::new();
    let mut add = |path: &str, text: &str| {
        templates.insert(path.to_owned(), text.to_owned());
    };
    add(CONFIG, new_config);
    // The signers are written once the key exists.
    add(SIGNERS, "");
    let entrypoint = rules.listed_in(template!("templates/LLM-ENTRYPOINT.md"));
    add(ENTRYPOINT, &entrypoint);
    add("AGENTS.md", template!("templates/AGENTS.md"));
    add("state/PLAN.md", template!("templates/state/PLAN.md"));
    add("state/STATE.md", template!("templates/state/STATE.md"));
    let loops = template!("templates/state/loops/README.md");
    add("state/loops/README.md", loops);
    if config.workspace.image.is_none() {
        add(DEVCONTAINER, template!("devcontainer/devcontainer.json"));
        // A dev container of the person's own may name an image, and then needs no Dockerfile.
        if target.read(DEVCONTAINER)?.is_none() || target.read(DOCKERFILE)?.is_some() {
            add(DOCKERFILE, template!("devcontainer/Dockerfile"));
        }
    }
    if let Some(folder) = config.tasks.first() {
        let readme = template!("templates/tasks-README.md");
        add(&format!("{}/README.md", folder.0), readme);
    }
    for (name, agent) in &config.agents {
        let rules = agents::rules_template(agent.value.kind);
        let path = format!("{}/{name}.md", layout::RULES);
        add(&path, &rules.replace("{agent}", name));
    }
    Ok(templates)
}
