//! `.agentlab/config.yaml`.

use std::collections::BTreeMap;
use std::time::Duration;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::names::{Name, RepoPath, Variable};
use super::values::{Bytes, List, Pattern, Span, from_text, keywords};
use super::{Fault, decode, layout, yaml};

pub const VERSION: u32 = 1;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(rename = "version")]
    _version: Version,
    #[serde(default = "default_tasks")]
    pub tasks: List<TaskFolder>,
    #[serde(default = "default_shared")]
    pub shared: List<Pattern>,
    #[serde(default, deserialize_with = "or_default")]
    pub workspace: Workspace,
    #[serde(default, deserialize_with = "or_default")]
    providers: IndexMap<Name, Spanned<ProviderEntry>>,
    /// In order of preference.
    pub agents: IndexMap<Name, Spanned<Agent>>,
    #[serde(default, deserialize_with = "or_default")]
    pub targets: IndexMap<Name, Target>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Workspace {
    pub image: Option<String>,
    pub memory: Bytes,
    pub pids: std::num::NonZeroU32,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Agent {
    pub kind: Kind,
    pub model: Option<String>,
    provider: Option<Name>,
    #[serde(default, rename = "auth")]
    _auth: Option<Auth>,
    /// `None`: everything that is not protected.
    pub lane: Option<List<Pattern>>,
    #[serde(default)]
    pub allow: List<Pattern>,
    #[serde(default = "minutes::<30>")]
    pub timeout: Span,
    #[serde(default)]
    command: List<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Target {
    pub image: Option<String>,
    pub network: Option<String>,
    pub user: Option<User>,
    #[serde(default)]
    pub secrets: List<Variable>,
    #[serde(default)]
    pub env: BTreeMap<Variable, String>,
    #[serde(default)]
    pub mounts: List<Mount>,
    #[serde(default = "minutes::<15>")]
    pub timeout: Span,
    pub on_change: Option<OnChange>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OnChange {
    pub paths: List<Pattern>,
    pub run: String,
}

#[derive(Debug, Clone)]
pub struct Provider {
    pub name: Name,
    pub api: Api,
    pub base_url: String,
    /// `None`: the server takes no key.
    pub key: Option<Variable>,
}

/// A provider as written: under a predefined name, what is left out keeps its predefined value.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct ProviderEntry {
    api: Option<Api>,
    base_url: Option<BaseUrl>,
    key: Option<Variable>,
}

keywords!(Kind { Claude = "claude", Codex = "codex", Gemini = "gemini", Command = "command" });
keywords!(Api { Anthropic = "anthropic", OpenAi = "openai", Gemini = "gemini" });
keywords!(Auth { Key = "key" });

const PREDEFINED: [(&str, Api, &str, Option<&str>); 4] = [
    ("anthropic", Api::Anthropic, "https://api.anthropic.com", Some("ANTHROPIC_API_KEY")),
    ("openai", Api::OpenAi, "https://api.openai.com", Some("OPENAI_API_KEY")),
    ("gemini", Api::Gemini, "https://generativelanguage.googleapis.com", Some("GEMINI_API_KEY")),
    ("ollama", Api::OpenAi, "http://127.0.0.1:11434", None),
];

impl Config {
    pub fn parse(bytes: &[u8]) -> Result<Self, Fault> {
        let text = decode(bytes)?;
        // First, so that a newer file is refused for its version and not for a key that it adds.
        #[derive(Deserialize)]
        struct Versioned {
            #[serde(rename = "version")]
            _version: Option<Version>,
        }
        yaml::parse::<Option<Versioned>>(&text)?;

        let config: Self = yaml::parse(&text)?;
        let at =
            |location: serde_saphyr::Location| move |message| Fault::new(location.line() as usize, message);
        if config.agents.is_empty() {
            return Err(Fault::new(1, "`agents` is empty; add one, such as `claude: {kind: claude}`"));
        }
        for (name, entry) in &config.providers {
            config.provider(name).map_err(at(entry.referenced))?;
        }
        for (name, agent) in &config.agents {
            config
                .check(&agent.value)
                .map_err(|cause| format!("agent `{name}`: {cause}"))
                .map_err(at(agent.referenced))?;
        }
        Ok(config)
    }

    pub fn agent(&self, name: &str) -> Option<&Agent> {
        self.agents.get(name).map(|agent| &agent.value)
    }

    /// Where an agent's model calls go. A `command` agent has none unless it names one.
    pub fn provider_of(&self, agent: &Agent) -> Option<Provider> {
        let name = agent.provider.as_deref().or(agent.kind.api().map(Api::word))?;
        self.provider(&name.parse().ok()?).ok()
    }

    pub fn in_task_folder(&self, path: &str) -> bool {
        self.tasks.iter().any(|folder| layout::is_within(path, &folder.0))
    }

    /// A regular file at such a path changes without approval, because it is only ever a request.
    pub fn is_task_path(&self, path: &str) -> bool {
        self.in_task_folder(path) && layout::is_markdown(path) && !layout::is_protected(path)
    }

    pub fn is_protected(&self, path: &str) -> bool {
        let folded = layout::fold(path);
        layout::is_protected(path)
            || self.tasks.iter().any(|folder| layout::is_within(&folded, &layout::fold(&folder.0)))
    }

    fn provider(&self, name: &Name) -> Result<Provider, String> {
        let predefined = PREDEFINED.iter().find(|(known, ..)| **known == **name);
        let nothing = ProviderEntry::default();
        let entry = match self.providers.get(name) {
            Some(entry) => &entry.value,
            None if predefined.is_some() => &nothing,
            None => return Err(format!("there is no provider `{name}`; add it under `providers`")),
        };
        let missing = |key| format!("provider `{name}` needs `{key}`");
        Ok(Provider {
            name: name.clone(),
            api: entry.api.or(predefined.map(|known| known.1)).ok_or_else(|| missing("api"))?,
            base_url: (entry.base_url.as_ref().map(|url| url.0.clone()))
                .or(predefined.map(|known| known.2.into()))
                .ok_or_else(|| missing("base_url"))?,
            key: entry.key.clone().or_else(|| predefined?.3?.parse().ok()),
        })
    }

    fn check(&self, agent: &Agent) -> Result<(), String> {
        match (agent.kind, agent.command.is_empty()) {
            (Kind::Command, true) => return Err("add `command`, such as [sh, -c, \"make fix\"]".into()),
            (Kind::Claude | Kind::Codex | Kind::Gemini, false) => {
                return Err("`command` needs `kind: command`".into());
            }
            _ => {}
        }
        if let Some(name) = &agent.provider {
            let speaks = self.provider(name)?.api;
            if let Some(needs) = agent.kind.api().filter(|needs| *needs != speaks) {
                return Err(format!(
                    "{} needs the {needs} API, but provider `{name}` has `api: {speaks}`",
                    agent.kind
                ));
            }
        }
        match agent.allow.iter().find(|pattern| !self.is_protected(pattern.as_str())) {
            Some(pattern) => {
                Err(format!("`allow` is for protected paths, by name; put `{}` in `lane`", pattern.as_str()))
            }
            None => Ok(()),
        }
    }
}

impl Agent {
    /// A `command` agent's command line. One string with spaces in it is for the shell.
    pub fn argv(&self) -> Vec<String> {
        match &self.command[..] {
            [line] if line.contains(char::is_whitespace) => vec!["sh".into(), "-c".into(), line.clone()],
            argv => argv.to_vec(),
        }
    }
}

impl Kind {
    pub fn api(self) -> Option<Api> {
        match self {
            Self::Claude => Some(Api::Anthropic),
            Self::Codex => Some(Api::OpenAi),
            Self::Gemini => Some(Api::Gemini),
            Self::Command => None,
        }
    }
}

impl Default for Workspace {
    fn default() -> Self {
        Self {
            image: None,
            memory: Bytes(4 << 30),
            pids: const { std::num::NonZeroU32::new(1024).expect("not zero") },
        }
    }
}

/// A section whose every line is commented out is empty, not wrong.
fn or_default<'de, D: serde::Deserializer<'de>, T: Deserialize<'de> + Default>(
    section: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(section)?.unwrap_or_default())
}

fn default_tasks() -> List<TaskFolder> {
    List(vec![TaskFolder(RepoPath::root().child("tasks"))])
}

fn default_shared() -> List<Pattern> {
    List("state/**".parse().into_iter().collect())
}

fn minutes<const N: u64>() -> Span {
    Span(Duration::from_secs(N * 60))
}

from_text!(Version, TaskFolder, BaseUrl, Mount, User);

#[derive(Debug)]
struct Version;

impl std::str::FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<f64>() {
            Ok(version) if version == f64::from(VERSION) => Ok(Self),
            _ => Err(format!(
                "this agentlab reads config version {VERSION}, not {text}; a later one needs a later agentlab"
            )),
        }
    }
}

#[derive(Debug, Clone)]
pub struct TaskFolder(pub RepoPath);

impl std::str::FromStr for TaskFolder {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let path: RepoPath = text.parse()?;
        let reserved = [layout::PLANS, layout::HANDOFFS, layout::RULES];
        if path.is_empty()
            || layout::is_protected(&path)
            || reserved.iter().any(|folder| layout::is_within(&layout::fold(&path), folder))
        {
            return Err(format!(
                "`{text}` cannot be a task folder, whose files change without approval; give tasks their own"
            ));
        }
        if path.contains(['*', ',']) {
            return Err(format!("`{text}` is not one folder; write a list such as [tasks, backlog/tasks]"));
        }
        Ok(Self(path))
    }
}

/// A server's address, without the `/v1` that some vendors' documents include and others leave out.
#[derive(Debug)]
struct BaseUrl(String);

impl std::str::FromStr for BaseUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = reqwest::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| format!("`{text}` is not a URL; start it with https:// or http://"))?;
        if url.password().is_some() || !url.username().is_empty() || url.query().is_some() {
            return Err(
                "`base_url` cannot hold a password or a query; name the credential's variable in `key`"
                    .into(),
            );
        }
        Ok(Self(
            url.as_str().trim_end_matches('/').trim_end_matches("/v1beta").trim_end_matches("/v1").into(),
        ))
    }
}

/// `HOST:CONTAINER`, with `:ro` to make it read-only.
#[derive(Debug, Clone)]
pub struct Mount {
    pub host: String,
    pub container: String,
    pub read_only: bool,
}

impl std::str::FromStr for Mount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split(':').collect::<Vec<_>>()[..] {
            [host, container, ref mode @ ..]
                if host.starts_with('/')
                    && container.starts_with('/')
                    && matches!(mode, [] | ["ro" | "rw"]) =>
            {
                Ok(Self { host: host.into(), container: container.into(), read_only: mode == ["ro"] })
            }
            _ => Err(format!(
                "`{text}` is not a mount; write two absolute paths, as /on/host:/in/container[:ro]"
            )),
        }
    }
}

/// `UID` or `UID:GID`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}

impl std::str::FromStr for User {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (uid, gid) = text.split_once(':').unwrap_or((text, text));
        let user = uid.parse().and_then(|uid| Ok(Self { uid, gid: gid.parse()? }));
        user.map_err(|_| format!("`{text}` is not a user; write numbers, as \"1000:1000\""))
    }
}

impl std::fmt::Display for User {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}:{}", self.uid, self.gid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fault(rest: &str) -> String {
        Config::parse(format!("version: 1\nagents:\n  a:\n    kind: claude\n{rest}").as_bytes())
            .unwrap_err()
            .at("c")
    }

    #[test]
    fn a_mistake_is_named_with_its_line_and_its_fix() {
        let faults = [
            "    timout: 5m",
            "    colour: red",
            "    timeout: 30",
            "    provider: nowhere",
            "    provider: openai",
            "    allow: ['**']",
            "    kind: codex",
            "  b:\n    kind: command",
            "  b:\n    kind: cursor",
            "  my agent: {kind: codex}",
            "tasks: [tasks, plans/next]",
            "providers:\n  anthropic:\n    key: sk-ant-abc123",
            "providers:\n  local: {api: openai}",
            "targets:\n  prod:\n    mounts: [srv]",
            "targets:\n\tprod: {}",
        ];
        insta::assert_snapshot!(faults.map(fault).join("\n"));
    }

    #[test]
    fn a_newer_version_is_refused_for_its_version() {
        let fault = Config::parse(b"novelty: 1\nversion: 2\n").unwrap_err();
        assert!(fault.message.contains("version 1, not 2"), "{fault:?}");
    }

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let text = "\u{feff}Version: 1\r\nAgents:\r\n  Zed: {Kind: Codex, lane: docs/}\r\n  a: {kind: claude}\r\n\
                    providers:\r\n  openai:\r\n    Base-URL: http://127.0.0.1:1/v1/\r\ntargets:\r\n#  prod: {}\r\n";
        let config = Config::parse(text.as_bytes()).unwrap();
        assert_eq!(config.agents.keys().map(|name| &**name).collect::<Vec<_>>(), ["zed", "a"]);
        let zed = config.agent("zed").unwrap();
        assert!(zed.lane.as_ref().unwrap().matches("docs/a.md"));
        let provider = config.provider_of(zed).unwrap();
        assert_eq!(
            (&*provider.base_url, provider.key.as_deref()),
            ("http://127.0.0.1:1", Some("OPENAI_API_KEY"))
        );
        assert!(config.targets.is_empty());
    }
}
