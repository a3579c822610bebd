//! A feature as a definition asks for it, and as its own `devcontainer-feature.json` describes it.

use std::collections::BTreeMap;

use super::json::{Document, Located, Node};
use super::{FeatureId, Hook, Omission, Places, Settings, spelling};
use crate::base::text;
use crate::model::{Fault, decode};

pub const MANIFEST_FILE: &str = "devcontainer-feature.json";
pub const INSTALL_FILE: &str = "install.sh";

#[derive(Debug, Clone, PartialEq)]
pub struct FeatureRequest {
    pub id: FeatureId,
    pub options: BTreeMap<String, String>,
}

impl FeatureRequest {
    /// Reads a member of `features` or of `dependsOn`. Returns `None` if it is `false`.
    pub(super) fn read(
        node: &Node,
        places: &Places,
        settings: &mut Settings,
    ) -> Result<Option<Located<Self>>, Fault> {
        let mut options = BTreeMap::new();
        match node.as_bool() {
            Some(false) => return Ok(None),
            Some(true) => {}
            None if node.is_object() => options = read_options(node, places, settings)?,
            None => {
                if let Some(version) = settings.read_text(node, places)? {
                    options.insert("version".into(), version);
                }
            }
        }
        let id = FeatureId::parse(node.name, places).map_err(|complaint| node.fault(complaint))?;
        Ok(Some(node.locate(Self { id, options })))
    }
}

/// A list becomes its items with commas between them, as it does in the reference CLI.
fn read_options(
    node: &Node,
    places: &Places,
    settings: &mut Settings,
) -> Result<BTreeMap<String, String>, Fault> {
    let mut options = BTreeMap::new();
    for option in node.members()? {
        let mut texts = Vec::new();
        for item in option.items() {
            texts.extend(settings.read_text(&item, places)?);
        }
        if !texts.is_empty() || option.is_list() {
            options.insert(option.name.to_owned(), texts.join(","));
        }
    }
    Ok(options)
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct FeatureManifest {
    option_names: Vec<String>,
    default_options: BTreeMap<String, String>,
    pub depends_on: Vec<Located<FeatureRequest>>,
    pub installs_after: Vec<FeatureId>,
    pub former_names: Vec<String>,
    /// In the order written, since one value may use another. Each is as for a Dockerfile's `ENV`.
    pub container_env: Vec<(String, String)>,
    /// Its lifecycle commands, and the keys that have no effect.
    pub settings: Settings,
}

impl FeatureManifest {
    pub fn parse(bytes: &[u8], places: &Places) -> Result<Self, Fault> {
        let text = decode(bytes)?;
        let document = Document::parse(&text)?;
        let mut manifest = Self::default();
        for member in document.root().members()? {
            manifest.read(&member, places)?;
        }
        Ok(manifest)
    }

    fn read(&mut self, node: &Node, places: &Places) -> Result<(), Fault> {
        match node.name {
            "options" => {
                for option in node.members()? {
                    self.option_names.push(option.name.into());
                    if let Some(default) = option.member("default") {
                        let value = default.text()?.to_owned();
                        self.default_options.insert(option.name.into(), value);
                    }
                }
            }
            "dependsOn" => {
                for member in node.members()? {
                    let request = FeatureRequest::read(&member, places, &mut self.settings)?;
                    self.depends_on.extend(request);
                }
            }
            "installsAfter" => {
                // A name that is not a feature's matches nothing, and so changes no order.
                for item in node.items() {
                    let id = FeatureId::parse(item.text()?, places);
                    self.installs_after.extend(id.ok());
                }
            }
            "legacyIds" => {
                for item in node.items() {
                    self.former_names.push(item.text()?.into());
                }
            }
            "containerEnv" => self.read_env(node, places)?,
            "entrypoint" | "postAttachCommand" => self.settings.ignore(node, Omission::Unused),
            key if Hook::of_key(key).is_some() || Omission::of_key(key) != Omission::Unused => {
                self.settings.read(node, places)?;
            }
            key if spelling::meant_key(key).is_some() => {
                self.settings.ignore(node, Omission::Unused);
            }
            // The rest describes the feature to people and editors.
            _ => {}
        }
        Ok(())
    }

    fn read_env(&mut self, node: &Node, places: &Places) -> Result<(), Fault> {
        self.settings.read(node, places)?;
        let mut values = std::mem::take(&mut self.settings.container_env);
        for member in node.members()? {
            let Some(value) = values.remove(member.name) else {
                continue;
            };
            if value.contains(['\n', '\r']) {
                return Err(member.fault("has a line break; write it on one line"));
            }
            self.container_env.push((member.name.into(), value));
        }
        Ok(())
    }

    /// The request's options that give `install.sh` a variable which no declared option has.
    pub fn undeclared_options<'a>(&self, request: &'a FeatureRequest) -> Vec<&'a str> {
        let declared: Vec<String> = self
            .option_names
            .iter()
            .map(|name| variable_name(name))
            .collect();
        let mut options: Vec<&str> = request.options.keys().map(String::as_str).collect();
        options.retain(|option| !declared.contains(&variable_name(option)));
        options
    }

    /// The declared option that is spelt nearly as this one is.
    pub fn meant_option(&self, option: &str) -> Option<&str> {
        text::slip_for(option, self.option_names.iter().map(String::as_str))
    }

    /// The variables through which `install.sh` gets its options.
    pub fn option_variables(&self, request: &FeatureRequest) -> BTreeMap<String, String> {
        let options = self.default_options.iter().chain(&request.options);
        let mut variables = BTreeMap::new();
        for (option, value) in options {
            variables.insert(variable_name(option), value.clone());
        }
        variables
    }
}

/// The specification's rule for the name of an option's variable.
fn variable_name(option: &str) -> String {
    let name = option.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
    let rest = name.trim_start_matches(|character: char| !character.is_ascii_alphabetic());
    let is_trimmed = rest.len() < name.len() || rest.is_empty();
    let prefix = if is_trimmed { "_" } else { "" };
    format!("{prefix}{}", rest.to_ascii_uppercase())
}

/// Reads `devcontainer-lock.json`. Returns the digest that each feature must have.
pub fn parse_lock(bytes: &[u8], places: &Places) -> Result<BTreeMap<FeatureId, String>, Fault> {
    let text = decode(bytes)?;
    let mut digests = BTreeMap::new();
    // An empty file asks the reference CLI to fill it in.
    if text.trim().is_empty() {
        return Ok(digests);
    }
    let document = Document::parse(&text)?;
    let Some(features) = document.root().member("features") else {
        return Ok(digests);
    };
    for feature in features.members()? {
        let id = FeatureId::parse(feature.name, places);
        let id = id.map_err(|complaint| feature.fault(complaint))?;
        let Some(integrity) = feature.member("integrity") else {
            continue;
        };
        let digest = integrity.text()?;
        let digits = digest.strip_prefix("sha256:");
        if digits.is_none_or(|digits| hex::decode(digits).is_err()) {
            return Err(integrity.fault("is not a SHA-256 digest; run `devcontainer upgrade`"));
        }
        digests.insert(id, digest.to_owned());
    }
    Ok(digests)
}
