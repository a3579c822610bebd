//! The dev container specification: `devcontainer.json`, features and an image's metadata.
//!
//! What would run on the host or weaken the container is not read. It is listed as ignored.

mod feature;
mod feature_id;
mod feature_order;
mod json;
mod lifecycle;
mod location;
mod places;
mod settings;
mod spelling;
#[cfg(test)]
mod tests;
mod variables;

use std::collections::BTreeMap;

pub use self::feature::{FeatureManifest, FeatureRequest, INSTALL_FILE, MANIFEST_FILE, parse_lock};
pub use self::feature_id::{FeatureId, RegistryFeature};
pub use self::feature_order::{Cycle, Feature, install_order};
pub use self::json::Located;
use self::json::{Document, Node};
pub use self::lifecycle::{Command, Hook, quote};
pub use self::location::{ChoiceError, DEFAULT_PATHS, FILE_NAME, choose, is_definition, name_of};
pub use self::places::Places;
pub use self::settings::{Omission, Settings, is_plain_name};
pub use self::spelling::meant_key;
use super::names::RepoPath;
use super::{Fault, decode, image_name};

#[derive(Debug)]
pub struct Devcontainer {
    pub source: Source,
    pub features: Vec<Located<FeatureRequest>>,
    /// `overrideFeatureInstallOrder`.
    pub feature_order: Vec<FeatureId>,
    pub settings: Settings,
    pub places: Places,
}

/// What a definition is read for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Workspace,
    /// It gets only the image and `containerEnv`, so a fault in another key stops no deploy.
    Target,
}

/// Where the image comes from. Paths are relative to the definition.
#[derive(Debug)]
pub enum Source {
    Image(String),
    Dockerfile(Build),
    Compose(Compose),
}

#[derive(Debug)]
pub struct Build {
    pub dockerfile: Located<String>,
    pub context: Located<String>,
    pub target: Option<Located<String>>,
    pub args: BTreeMap<String, String>,
}

#[derive(Debug)]
pub struct Compose {
    pub files: Vec<Located<String>>,
    /// The service that is the dev container itself.
    pub service: Located<String>,
    /// Without this, every service is started.
    pub run_services: Option<Vec<String>>,
}

impl Devcontainer {
    /// `path` is the file's own, and `repo_name` is the name of the repo's folder.
    pub fn parse(bytes: &[u8], path: &RepoPath, repo_name: &str) -> Result<Self, Fault> {
        Self::parse_for(Purpose::Workspace, bytes, path, repo_name)
    }

    pub fn parse_for(
        purpose: Purpose,
        bytes: &[u8],
        path: &RepoPath,
        repo_name: &str,
    ) -> Result<Self, Fault> {
        let text = decode(bytes)?;
        let document = Document::parse(&text)?;
        let root = document.root();
        let mut reader = Reader {
            unread: root.members()?,
            places: Places::read(&root, path, repo_name)?,
            unwanted: unwanted_keys(&root)?,
            settings: Settings::default(),
        };
        let source = reader.read_source()?;
        if purpose == Purpose::Target {
            reader.unread.retain(|node| node.name == "containerEnv");
        }
        let features = reader.read_features()?;
        let feature_order = reader.read_feature_order()?;
        reader.read_settings()?;
        reader.settings.ignored.sort_by_key(|key| key.line);
        Ok(Self {
            source,
            features,
            feature_order,
            settings: reader.settings,
            places: reader.places,
        })
    }
}

/// The keys and features that the definition wants for editors, but not for agents.
fn unwanted_keys<'a>(root: &Node<'a>) -> Result<Vec<&'a str>, Fault> {
    let list = root
        .member("customizations")
        .and_then(|tools| tools.member("agentlab"))
        .and_then(|agentlab| agentlab.member("ignore"));
    let items = list.map(|list| list.items()).unwrap_or_default();
    let mut keys = Vec::new();
    for item in &items {
        let key = item.text()?;
        if let Some(meant) = spelling::meant_key(key)
            && root.member(meant).is_some()
            && root.member(key).is_none()
        {
            return Err(item.fault(&format!("has `{key}`; did you mean `{meant}`?")));
        }
        keys.push(key);
    }
    Ok(keys)
}

/// Notes all but `agentlab.ignore` as unused.
fn ignore_customizations(section: &Node, settings: &mut Settings) {
    for tool in section.members().unwrap_or_default() {
        if tool.name != "agentlab" {
            settings.ignore(&tool, Omission::Unused);
            continue;
        }
        for key in tool.members().unwrap_or_default() {
            if key.name != "ignore" {
                settings.ignore(&key, Omission::Unused);
            }
        }
    }
}

struct Reader<'a> {
    /// The file's keys, less those that have been read.
    unread: Vec<Node<'a>>,
    places: Places,
    unwanted: Vec<&'a str>,
    settings: Settings,
}

impl<'a> Reader<'a> {
    fn take(&mut self, name: &str) -> Option<Node<'a>> {
        let position = self.unread.iter().position(|node| node.name == name)?;
        Some(self.unread.remove(position))
    }

    /// Reads a value that the image cannot be made without.
    fn required_text(&self, node: &Node) -> Result<Located<String>, Fault> {
        let expanded = variables::expand(node.text()?, &self.places);
        if expanded.needs_host {
            return Err(node.fault(
                "needs a variable from the host's environment, which is never read; \
                 give a default, as in ${localEnv:NAME:default}",
            ));
        }
        Ok(node.locate(expanded.text))
    }

    fn read_source(&mut self) -> Result<Source, Fault> {
        if let Some(files) = self.take("dockerComposeFile") {
            return self.read_compose(&files).map(Source::Compose);
        }
        if let Some(build) = self.read_build()? {
            return Ok(Source::Dockerfile(build));
        }
        let Some(node) = self.take("image") else {
            return Err(Fault::new(
                1,
                "there is no `image`, `build` or `dockerComposeFile`; add one, \
                 such as \"build\": {\"dockerfile\": \"Dockerfile\"}",
            ));
        };
        let image = self.required_text(&node)?.value;
        if !image_name::is_valid(&image) {
            return Err(node.fault("is not an image's name; write one such as debian:trixie"));
        }
        Ok(Source::Image(image))
    }

    fn read_compose(&mut self, files_node: &Node) -> Result<Compose, Fault> {
        let mut files = Vec::new();
        for item in files_node.items() {
            files.push(self.required_text(&item)?);
        }
        if files.is_empty() {
            return Err(files_node.fault("lists no file; name one, such as compose.yaml"));
        }
        let Some(service) = self.take("service") else {
            return Err(files_node.fault("needs `service`; add that, with the service to work in"));
        };
        let mut run_services = None;
        if let Some(list) = self.take("runServices") {
            let mut names = Vec::new();
            for item in list.items() {
                names.push(self.required_text(&item)?.value);
            }
            run_services = Some(names);
        }
        Ok(Compose {
            files,
            service: self.required_text(&service)?,
            run_services,
        })
    }

    /// Older definitions have `dockerFile` and `context` at the top, with or without `build`.
    fn read_build(&mut self) -> Result<Option<Build>, Fault> {
        let section = self.take("build");
        let top_dockerfile = self.take("dockerFile");
        let Some(first) = top_dockerfile.as_ref().or(section.as_ref()) else {
            return Ok(None);
        };
        let mut build = Build {
            dockerfile: first.locate("Dockerfile".into()),
            context: first.locate(".".into()),
            target: None,
            args: BTreeMap::new(),
        };
        let mut keys = match &section {
            Some(section) => section.members()?,
            None => Vec::new(),
        };
        keys.extend(top_dockerfile);
        keys.extend(self.take("context"));
        for node in &keys {
            match node.name {
                "dockerfile" | "dockerFile" => build.dockerfile = self.required_text(node)?,
                "context" => build.context = self.required_text(node)?,
                "target" => {
                    let target = self.settings.read_text(node, &self.places)?;
                    build.target = target.map(|target| node.locate(target));
                }
                "args" => build.args = self.settings.read_texts(node, &self.places)?,
                // These are flags for `docker build`, such as `--ssh` and `--secret`.
                "options" => self.settings.ignore(node, Omission::WeakensWorkspace),
                _ => self.settings.ignore(node, Omission::Unused),
            }
        }
        Ok(Some(build))
    }

    fn read_features(&mut self) -> Result<Vec<Located<FeatureRequest>>, Fault> {
        let mut features = Vec::new();
        let Some(section) = self.take("features") else {
            return Ok(features);
        };
        for node in section.members()? {
            if self.unwanted.contains(&node.name) || self.unwanted.contains(&section.name) {
                self.settings.ignore(&node, Omission::Requested);
                continue;
            }
            let request = FeatureRequest::read(&node, &self.places, &mut self.settings)?;
            features.extend(request);
        }
        Ok(features)
    }

    fn read_feature_order(&mut self) -> Result<Vec<FeatureId>, Fault> {
        let mut ids = Vec::new();
        if let Some(list) = self.take("overrideFeatureInstallOrder") {
            for item in list.items() {
                let id = FeatureId::parse(item.text()?, &self.places);
                ids.push(id.map_err(|complaint| item.fault(complaint))?);
            }
        }
        Ok(ids)
    }

    fn read_settings(&mut self) -> Result<(), Fault> {
        for node in &self.unread {
            match node.name {
                "name" | "$schema" | "workspaceFolder" | "workspaceMount" => {}
                "customizations" => ignore_customizations(node, &mut self.settings),
                key if self.unwanted.contains(&key) => {
                    self.settings.ignore(node, Omission::Requested);
                }
                _ => self.settings.read(node, &self.places)?,
            }
        }
        Ok(())
    }
}
