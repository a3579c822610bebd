//! What both a definition and an image's `devcontainer.metadata` label can say about a container.

use std::collections::BTreeMap;

use super::json::{Document, Located, Node};
use super::lifecycle::{Command, Hook};
use super::{Places, variables};
use crate::model::Fault;

/// The keys that would give the container more than a workspace may have.
const WEAKENING_KEYS: [&str; 6] = [
    "privileged",
    "capAdd",
    "securityOpt",
    "mounts",
    "runArgs",
    "appPort",
];

/// The flags in `runArgs` whose absence changes nothing for an agent.
const HARMLESS_FLAGS: [&str; 4] = ["--init", "--rm", "--name", "--label"];
const VARIABLE_FLAGS: [&str; 3] = ["-e", "--env", "--env-file"];

/// Why a key has no effect.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Omission {
    /// It is for an editor, or agentlab does not know it.
    Unused,
    WeakensWorkspace,
    /// It is `runArgs`, with flags that set variables.
    SetsVariablesByFlag,
    RunsOnHost,
    /// Its value has `${localEnv:NAME}` with no default.
    NeedsHostVariable,
    /// `customizations.agentlab.ignore` lists it.
    Requested,
}

impl Omission {
    pub(super) fn of_key(key: &str) -> Self {
        if WEAKENING_KEYS.contains(&key) {
            Self::WeakensWorkspace
        } else if key == "initializeCommand" {
            Self::RunsOnHost
        } else {
            Self::Unused
        }
    }

    /// As [`Self::of_key`], but a value that asks for nothing that an agent would miss is unused.
    fn of(node: &Node) -> Self {
        let items = node.items();
        if items.is_empty() || node.as_bool() == Some(false) {
            return Self::Unused;
        }
        if node.name != "runArgs" {
            return Self::of_key(node.name);
        }
        let words = items.iter().filter_map(|item| item.text().ok());
        let mut flags: Vec<&str> = words.filter(|word| word.starts_with('-')).collect();
        flags.retain(|flag| !HARMLESS_FLAGS.iter().any(|known| is_flag(flag, known)));
        let sets_variables = |flag: &&str| VARIABLE_FLAGS.iter().any(|known| is_flag(flag, known));
        if flags.is_empty() {
            Self::Unused
        } else if flags.iter().all(sets_variables) {
            Self::SetsVariablesByFlag
        } else {
            Self::WeakensWorkspace
        }
    }

    /// The rest of a sentence that begins with the key, if its author would be surprised.
    pub fn warning(self) -> Option<&'static str> {
        match self {
            Self::Unused | Self::Requested => None,
            Self::WeakensWorkspace => Some("is ignored, because it could weaken the workspace"),
            Self::SetsVariablesByFlag => Some("is ignored; put variables in `containerEnv`"),
            Self::RunsOnHost => {
                Some("is ignored, because nothing in a definition runs on the host")
            }
            Self::NeedsHostVariable => Some(
                "is ignored, because the host's environment is never read; \
                 give a default, as in ${localEnv:NAME:default}",
            ),
        }
    }
}

/// Whether a word is this flag, with or without `=VALUE`.
fn is_flag(word: &str, flag: &str) -> bool {
    word.split('=').next() == Some(flag)
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Settings {
    pub container_user: Option<String>,
    pub remote_user: Option<String>,
    pub container_env: BTreeMap<String, String>,
    pub remote_env: BTreeMap<String, String>,
    pub commands: Vec<Command>,
    /// What was asked for and has no effect.
    pub ignored: Vec<Located<Omission>>,
}

impl Settings {
    /// Reads an image's label, which is one object or a list of them.
    pub fn parse_label(label: &str, places: &Places) -> Result<Self, Fault> {
        let document = Document::parse(label)?;
        let mut settings = Self::default();
        for entry in document.root().items() {
            for member in entry.members()? {
                settings.read(&member, places)?;
            }
        }
        for command in &mut settings.commands {
            command.name += " of the image";
        }
        Ok(settings)
    }

    /// Takes in one key. One that is not a setting is noted as ignored.
    pub(super) fn read(&mut self, node: &Node, places: &Places) -> Result<(), Fault> {
        if let Some(hook) = Hook::of_key(node.name) {
            self.commands.extend(Command::read(hook, node, places)?);
            return Ok(());
        }
        match node.name {
            "containerUser" => self.container_user = self.read_user(node, places)?,
            "remoteUser" => self.remote_user = self.read_user(node, places)?,
            "containerEnv" => {
                let env = self.read_env(node, places)?;
                self.container_env.extend(env);
            }
            "remoteEnv" => {
                let env = self.read_env(node, places)?;
                self.remote_env.extend(env);
            }
            _ => self.ignore(node, Omission::of(node)),
        }
        Ok(())
    }

    pub(super) fn ignore(&mut self, node: &Node, omission: Omission) {
        self.ignored.push(node.locate(omission));
    }

    /// Returns `None` if the value needs a variable of the host's.
    pub(super) fn read_text(
        &mut self,
        node: &Node,
        places: &Places,
    ) -> Result<Option<String>, Fault> {
        let expanded = variables::expand(node.text()?, places);
        if expanded.needs_host {
            self.ignore(node, Omission::NeedsHostVariable);
            return Ok(None);
        }
        Ok(Some(expanded.text))
    }

    /// Reads an object of strings, without those that need a variable of the host's.
    pub(super) fn read_texts(
        &mut self,
        node: &Node,
        places: &Places,
    ) -> Result<BTreeMap<String, String>, Fault> {
        let mut texts = BTreeMap::new();
        for member in node.members()? {
            if let Some(text) = self.read_text(&member, places)? {
                texts.insert(member.name.to_owned(), text);
            }
        }
        Ok(texts)
    }

    fn read_env(
        &mut self,
        node: &Node,
        places: &Places,
    ) -> Result<BTreeMap<String, String>, Fault> {
        for member in node.members()? {
            if !is_plain_name(member.name) {
                return Err(member.fault("cannot be a variable's name; use letters, digits and _"));
            }
        }
        self.read_texts(node, places)
    }

    fn read_user(&mut self, node: &Node, places: &Places) -> Result<Option<String>, Fault> {
        let user = self.read_text(node, places)?.unwrap_or_default();
        if user.is_empty() {
            return Ok(None);
        }
        if !is_plain_name(&user) {
            return Err(node.fault("is not a user; write a name or a number that the image has"));
        }
        Ok(Some(user))
    }

    /// Returns these settings with `later` on top. The commands of both run, hook by hook.
    pub fn merge(mut self, later: &Self) -> Self {
        self.container_user = later.container_user.clone().or(self.container_user);
        self.remote_user = later.remote_user.clone().or(self.remote_user);
        self.container_env.extend(later.container_env.clone());
        self.remote_env.extend(later.remote_env.clone());
        self.commands.extend(later.commands.clone());
        self.commands.sort_by_key(|command| command.hook);
        self.ignored.extend(later.ignored.clone());
        self
    }

    /// The user for whom features are installed, and as whom lifecycle commands run in a build.
    pub fn user(&self) -> Option<&str> {
        let user = self.remote_user.as_ref().or(self.container_user.as_ref());
        user.map(String::as_str)
    }

    pub fn has_create_commands(&self) -> bool {
        self.commands.iter().any(|command| command.hook.is_create())
    }

    /// The variables whose values are known without looking at the image.
    pub fn plain_env(&self) -> BTreeMap<String, String> {
        let mut env = self.container_env.clone();
        env.extend(self.remote_env.clone());
        env.retain(|_, value| !value.contains("${"));
        env
    }

    /// All the variables that these settings give to an image that has `image_env`.
    pub fn env(&self, image_env: &BTreeMap<String, String>) -> BTreeMap<String, String> {
        let mut env = BTreeMap::new();
        for section in [&self.container_env, &self.remote_env] {
            let mut visible = image_env.clone();
            visible.extend(env.clone());
            for (name, value) in section {
                env.insert(name.clone(), variables::expand_from_image(value, &visible));
            }
        }
        env
    }
}

/// Whether a name can be written in a Dockerfile with no quotes.
pub fn is_plain_name(name: &str) -> bool {
    let is_plain = |character: char| character.is_alphanumeric() || "_.:@-".contains(character);
    !name.is_empty() && name.chars().all(is_plain)
}
