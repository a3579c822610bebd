//! Commits an entry of the catalog to trunk, unapproved.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use serde_json::json;

use super::entries::Recipe;
use super::entries::{Entry, Item};
use crate::app::control_repo::ControlRepo;
use crate::app::submit::{self, task_text};
use crate::base::problem::{problem, refuse};
use crate::git::Repo;
use crate::model::config::{Auth, Config, Kind};
use crate::model::grants::Url;
use crate::model::layout::{ALERT_TEMPLATES, CONFIG, RULES};
use crate::model::names::{Name, Sha};
use crate::model::{Fault, decode, splice};

/// The services that the template for alerts tells its agent to use.
const SERVICES_FOR_ALERTS: [&str; 2] = ["prometheus", "loki"];

#[derive(clap::Args)]
pub struct AddOptions {
    /// For an agent: claude, codex or gemini [default: that of your first]
    #[arg(long)]
    kind: Option<Kind>,
    /// The name to give it in the config
    #[arg(long = "as", value_name = "NAME")]
    alias: Option<Name>,
    /// For a tool: who gets it
    #[arg(long)]
    agent: Option<Name>,
    /// For a service or a recipe: its address
    #[arg(long)]
    url: Option<String>,
    /// For a recipe: the folder that it writes to
    #[arg(long = "folder", id = "recipe_folder", value_name = "FOLDER")]
    folder: Option<String>,
}

pub enum AddOutcome {
    /// These paths were committed.
    Committed(Vec<String>),
    /// Nothing was committed, because the config is written in a way that cannot be edited safely.
    /// This says what the person must add, and where.
    NeedsPerson(String),
}

enum ConfigEdit {
    /// The new text of the config.
    Made(String),
    NeedsPerson(String),
}

/// An entry that is being added to trunk's config.
struct Addition<'a> {
    options: &'a AddOptions,
    entry: &'a Entry,
    /// What it is to be called in the config.
    name: String,
    repo: &'a Repo,
    tree: Sha,
    config: Config,
    config_text: String,
    /// The files that come with it, by path.
    new_files: BTreeMap<String, String>,
}

pub fn add(control: &mut ControlRepo, entry: &Entry, options: &AddOptions) -> Result<AddOutcome> {
    let _write_lock = control.repo.take_turn()?;
    let trunk = control.trunk()?;
    let repo = &control.repo;
    let file = repo.entry(trunk.tree, CONFIG)?;
    let before = repo.blob(file.context("trunk has no config")?.id)?;
    let broken = |fault: Fault| problem(fault.at(CONFIG), "mend that first");
    let mut addition = Addition {
        options,
        entry,
        name: options.alias.as_deref().unwrap_or(entry.name).into(),
        repo,
        tree: trunk.tree,
        config_text: decode(&before).map_err(broken)?,
        config: Config::parse(&before).map_err(broken)?,
        new_files: BTreeMap::new(),
    };

    let after = match addition.new_config()? {
        ConfigEdit::Made(text) => text,
        ConfigEdit::NeedsPerson(instructions) => return Ok(AddOutcome::NeedsPerson(instructions)),
    };
    if let Err(fault) = Config::parse(after.as_bytes()) {
        bail!("that would not be a valid config: {}", fault.message);
    }
    let after = task_text::with_endings_of(&before, after);
    let mut files = addition.new_files;
    if after.as_bytes() != before || files.is_empty() {
        files.insert(CONFIG.into(), after);
    }
    let subject = format!("Add {} from the catalog", addition.name);
    submit::commit_files(repo, &trunk, &files, &subject)?;
    Ok(AddOutcome::Committed(files.into_keys().collect()))
}

impl Addition<'_> {
    /// Returns the text of the config with the entry in it, and fills in `new_files`.
    fn new_config(&mut self) -> Result<ConfigEdit> {
        match self.entry.item {
            Item::Agent { settings, rules } => self.with_agent(settings, rules),
            Item::Service { settings } => self.with_service(settings),
            Item::Alert { template } => self.with_alert(template),
            Item::Recipe(recipe) => self.with_recipe(recipe),
            Item::Egress { host } => {
                let agent = self.grantee()?;
                let spliced = splice::add_item(&self.config_text, agent, "egress", host);
                let instructions = format!("to {agent}: egress: [{host}]");
                Ok(ConfigEdit::new(spliced, instructions))
            }
            Item::BuiltIn => {
                let tool = self.entry.name;
                refuse!("every agent has {tool} already", "there is nothing to add")
            }
        }
    }

    fn with_agent(&mut self, settings: &str, rules: &str) -> Result<ConfigEdit> {
        let name = &self.name;
        if self.config.agent(name).is_some() {
            refuse!(
                "the config has an agent `{name}` already",
                "give this one another name with --as"
            );
        }
        if self.options.kind.is_some_and(Kind::takes_command) {
            refuse!(
                "a starter agent runs a vendor's CLI",
                "choose claude, codex or gemini"
            );
        }
        // The new agent signs in as the first one of its kind does.
        let mut agents = self.config.agents.values().map(|agent| &agent.value);
        let similar = agents.find(|agent| match self.options.kind {
            Some(kind) => agent.kind == kind,
            None => !agent.kind.takes_command(),
        });
        let kind = self.options.kind.or(similar.map(|agent| agent.kind));
        let mut body = format!("kind: {}\n", kind.unwrap_or(Kind::Claude));
        if similar.is_some_and(|agent| agent.auth == Auth::Login) {
            body += "auth: login\n";
        }
        body += settings;
        let block = yaml_block(name, &body);

        let path = format!("{RULES}/{name}.md");
        if self.repo.entry(self.tree, &path)?.is_none() {
            self.new_files.insert(path, rules.replace("{agent}", name));
        }
        let spliced = splice::add_entry(&self.config_text, "agents", &block);
        Ok(ConfigEdit::new(
            spliced,
            format!("under `agents`:\n{block}"),
        ))
    }

    fn with_service(&self, settings: &str) -> Result<ConfigEdit> {
        let name = &self.name;
        let service = self.entry.name;
        let agent = self.grantee()?;
        let is_defined = self.config.services.contains_key(&**name);
        let url = match &self.options.url {
            Some(url) => &url.parse::<Url>().map_err(anyhow::Error::msg)?.0,
            None if is_defined => "",
            None => refuse!("{service} needs an address", "give it with --url"),
        };
        let secret = format!("{}_TOKEN", service.to_uppercase());
        let body = format!("url: {}\n{settings}\n# secret: {secret}", json!(url));
        let block = yaml_block(name, &body);
        let defined = if is_defined {
            Some(self.config_text.clone())
        } else {
            splice::add_entry(&self.config_text, "services", &block)
        };
        let granted = defined.and_then(|text| splice::add_item(&text, agent, "services", name));
        let lines = format!("to {agent}: services: [{name}], and under `services`:\n{block}");
        Ok(ConfigEdit::new(granted, lines))
    }

    fn with_alert(&mut self, template: &str) -> Result<ConfigEdit> {
        let agent = self.grantee()?;
        let granted = &self.config.agents[agent].value.services;
        for service in SERVICES_FOR_ALERTS {
            if !granted.iter().any(|name| **name == *service) {
                let alert = self.entry.name;
                refuse!(
                    "{alert} needs the service {service}",
                    "first run `agentlab catalog add {service} --agent {agent} --url URL`"
                );
            }
        }
        let path = format!("{ALERT_TEMPLATES}/{}.md", self.name);
        if self.repo.entry(self.tree, &path)?.is_some() {
            refuse!(
                "{path} exists already",
                "give this one another name with --as"
            );
        }
        let content = template.replace("{agent}", agent);
        self.new_files.insert(path, content);
        let mut text = format!("{}\n", self.config_text.trim_end());
        if self.config.alerts.is_none() {
            text += "\nalerts: {secret: ALERTS_TOKEN}\n";
        }
        Ok(ConfigEdit::Made(text))
    }

    fn with_recipe(&mut self, recipe: Recipe) -> Result<ConfigEdit> {
        let name = &self.name;
        let recipe_name = self.entry.name;
        if self.config.targets.contains_key(&**name) {
            refuse!(
                "the config has a target `{name}` already",
                "give this one another name with --as, or remove that one"
            );
        }
        let url = self
            .options
            .url
            .as_deref()
            .map(|url| url.trim_end_matches('/'));
        let folder = self.options.folder.as_deref();
        let mount = folder.map(|folder| format!("{folder}:{}", recipe.mounted_at));
        // Each target has a key of its own, so that a stage's does not open production.
        let secret = format!("{}_SSH_KEY", name.to_uppercase().replace('-', "_"));
        let mut body = recipe.settings.trim_end().replace("{secret}", &secret);
        for (place, value, flag) in [
            ("{url}", url, "--url"),
            ("{folder}", folder, "--folder"),
            ("{mount}", mount.as_deref(), "--folder"),
        ] {
            if body.contains(place) && value.is_none() {
                refuse!(
                    "{recipe_name} needs {flag}",
                    "`agentlab catalog` says what that is"
                );
            }
            body = body.replace(place, &json!(value).to_string());
        }
        let path = format!("deploy/{recipe_name}.sh");
        if self.repo.entry(self.tree, &path)?.is_none() {
            self.new_files.insert(path, recipe.script.into());
        }
        let block = yaml_block(name, &body);
        let spliced = splice::add_entry(&self.config_text, "targets", &block);
        Ok(ConfigEdit::new(
            spliced,
            format!("under `targets`:\n{block}"),
        ))
    }

    /// The agent that is to get a tool.
    fn grantee(&self) -> Result<&Name> {
        let Some(agent) = &self.options.agent else {
            let tool = self.entry.name;
            refuse!("{tool} is a tool", "say who gets it, with --agent");
        };
        self.config.require_agent(agent)?;
        Ok(agent)
    }
}

/// `key:`, with the lines of `body` indented under it.
fn yaml_block(key: &str, body: &str) -> String {
    format!("{key}:\n{body}").replace('\n', "\n  ")
}

impl ConfigEdit {
    /// `instructions` are for a person, in case the text could not be `spliced`.
    fn new(spliced: Option<String>, instructions: String) -> Self {
        match spliced {
            Some(text) => Self::Made(text),
            None => Self::NeedsPerson(instructions),
        }
    }
}
