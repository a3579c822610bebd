//! Adds a project to the config on trunk, where it awaits approval.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use serde_json::json;

use super::guess_forge::ForgeEntry;
use crate::app::control_repo::ControlRepo;
use crate::app::submit::{self, task_text};
use crate::base::problem::{problem, refuse};
use crate::model::config::{Config, Deliver};
use crate::model::layout::CONFIG;
use crate::model::names::Name;
use crate::model::project::{BranchName, GitUrl};
use crate::model::{Fault, decode, splice};

pub struct NewProject {
    pub name: Name,
    pub url: GitUrl,
    pub client: Option<Name>,
    pub branch: Option<BranchName>,
    pub deliver: Option<Deliver>,
    pub image: Option<String>,
    pub forge: Option<ForgeEntry>,
}

impl NewProject {
    /// Its entry in the config, as YAML.
    fn entry(&self) -> String {
        let mut lines = vec![format!("url: {}", json!(self.url.0))];
        if let Some(client) = &self.client {
            lines.push(format!("client: {}", json!(client)));
        }
        if let Some(branch) = &self.branch {
            lines.push(format!("branch: {}", json!(&**branch)));
        }
        if let Some(deliver) = self.deliver {
            lines.push(format!("deliver: {deliver}"));
        }
        if let Some(image) = &self.image {
            lines.push(format!("workspace: {{image: {}}}", json!(image)));
        }
        if let Some(forge) = &self.forge {
            lines.push(format!("forge: {}", forge.yaml()));
        }
        // YAML would take a name such as `007` for a number.
        let key = if self.name.starts_with(char::is_alphabetic) {
            self.name.to_string()
        } else {
            json!(self.name).to_string()
        };
        format!("{key}:\n  {}\n", lines.join("\n  "))
    }
}

/// `check` is given the new config, before that is committed.
pub fn add(
    control: &mut ControlRepo,
    project: &NewProject,
    check: impl FnOnce(&ControlRepo, &Config) -> Result<()>,
) -> Result<()> {
    let _write_lock = control.repo.take_turn()?;
    let trunk = control.trunk()?;
    let repo = &control.repo;
    let file = repo.entry(trunk.tree, CONFIG)?;
    let before = repo.blob(file.context("trunk has no config")?.id)?;
    let broken = |fault: Fault| problem(fault.at(CONFIG), "mend that first");
    let name = &project.name;
    if Config::parse(&before)
        .map_err(broken)?
        .project(name)
        .is_some()
    {
        refuse!(
            "the config has a project `{name}` already",
            "give this one another name, or change that one in {CONFIG}"
        );
    }

    let entry = project.entry();
    let text = decode(&before).map_err(broken)?;
    let Some(after) = splice::add_entry(&text, "projects", &entry) else {
        let entry = entry.replace('\n', " ");
        refuse!(
            "{CONFIG} is written in a way that this cannot add to",
            "add this under `projects` yourself, a key to a line: {entry}"
        );
    };
    let config = match Config::parse(after.as_bytes()) {
        Ok(config) => config,
        Err(fault) => bail!("that would not be a valid config: {}", fault.message),
    };
    check(control, &config)?;
    let files = BTreeMap::from([(CONFIG.into(), task_text::with_endings_of(&before, after))]);
    submit::commit_files(repo, &trunk, &files, &format!("Add the project {name}"))?;
    Ok(())
}
