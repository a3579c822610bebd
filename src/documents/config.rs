//! `.agentlab/config.yaml`.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::calendar::Zone;
use super::money::Budget;
use super::names::{Name, RepoPath, Variable};
use super::prices::{Price, Prices};
pub use super::settings::User;
use super::settings::{BaseUrl, Mount, TaskFolder, Version};
use super::values::{Bytes, List, Pattern, Span, keywords};
use super::{Fault, decode, layout, yaml};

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
    /// How many runs there may be at once, of all agents together.
    pub parallel: Option<NonZeroUsize>,
    /// Where a budget's day begins, and what a schedule's hours mean.
    #[serde(default)]
    pub timezone: Zone,
    #[serde(default, deserialize_with = "or_default")]
    pub budget: Budget,
    #[serde(default, deserialize_with = "or_default")]
    prices: Prices,
    /// Shell lines, by name.
    #[serde(default, deserialize_with = "or_default")]
    pub checks: IndexMap<Name, String>,
    #[serde(default, deserialize_with = "or_default")]
    pub review: Review,
    #[serde(default, deserialize_with = "or_default")]
    pub retry: Retry,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Review {
    /// How many tasks may wait for a person before no new one starts.
    pub queue: Option<NonZeroUsize>,
    /// How often a failing check or a finding goes back to the agent.
    pub rounds: usize,
    /// Who may give a second opinion.
    pub by: Option<Spanned<List<Name>>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Retry {
    pub times: usize,
    /// Before the first. Each later wait is four times the last.
    pub wait: Span,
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
    /// How long a run may be silent.
    #[serde(default = "minutes::<10>")]
    pub stall: Span,
    #[serde(default)]
    command: List<String>,
    #[serde(default)]
    pub labels: List<String>,
    #[serde(default = "one")]
    pub parallel: NonZeroUsize,
    #[serde(default, deserialize_with = "or_default")]
    pub budget: Budget,
    #[serde(default)]
    pub on_limit: OnLimit,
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
keywords! {
    #[derive(Default)]
    OnLimit {
        #[default]
        Failover = "failover",
        Wait = "wait",
    }
}

/// It speaks both Anthropic's API and OpenAI's, and charges nothing.
const OLLAMA: &str = "ollama";

const PREDEFINED: [(&str, Api, &str, Option<&str>); 4] = [
    ("anthropic", Api::Anthropic, "https://api.anthropic.com", Some("ANTHROPIC_API_KEY")),
    ("openai", Api::OpenAi, "https://api.openai.com", Some("OPENAI_API_KEY")),
    ("gemini", Api::Gemini, "https://generativelanguage.googleapis.com", Some("GEMINI_API_KEY")),
    (OLLAMA, Api::OpenAi, "http://127.0.0.1:11434", None),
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
            config.provider(name, None).map_err(at(entry.referenced))?;
        }
        for (name, agent) in &config.agents {
            config
                .check(name, &agent.value)
                .map_err(|cause| format!("agent `{name}`: {cause}"))
                .map_err(at(agent.referenced))?;
        }
        if let Some(by) = &config.review.by
            && let Some(name) = by.value.iter().find(|name| config.agent(name).is_none())
        {
            return Err(at(by.referenced)(format!("`by` names `{name}`, which is not under `agents`")));
        }
        Ok(config)
    }

    pub fn agent(&self, name: &str) -> Option<&Agent> {
        self.agents.get(name).map(|agent| &agent.value)
    }

    /// Where an agent's model calls go. A `command` agent has none unless it names one.
    pub fn provider_of(&self, agent: &Agent) -> Option<Provider> {
        let name = agent.provider.as_deref().or(agent.kind.api().map(Api::word))?;
        self.provider(&name.parse().ok()?, agent.kind.api()).ok()
    }

    /// `None`: nothing says what this model costs.
    pub fn price(&self, provider: &Provider, model: &str) -> Option<Price> {
        let known = || if *provider.name == *OLLAMA { Some(Price::FREE) } else { Price::built_in(model) };
        self.prices.get(model).or_else(known)
    }

    /// Whether budgets in dollars can have no bearing on an agent.
    pub fn is_free(&self, agent: &Agent) -> bool {
        let model = agent.model.as_deref().unwrap_or_default();
        self.provider_of(agent)
            .is_none_or(|provider| self.price(&provider, model).is_some_and(Price::is_free))
    }

    /// Whether an agent may change a path, apart from its task's handoff.
    pub fn may_change(&self, agent: &Agent, path: &str) -> bool {
        let in_lane = || {
            layout::is_within(path, layout::PLANS)
                || self.shared.matches(path)
                || agent.lane.as_ref().is_none_or(|lane| lane.matches(path))
        };
        agent.allow.matches(path) || !self.is_protected(path) && in_lane()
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

    fn provider(&self, name: &Name, wanted: Option<Api>) -> Result<Provider, String> {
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
            api: (entry.api.or(wanted.filter(|api| **name == *OLLAMA && *api != Api::Gemini)))
                .or(predefined.map(|known| known.1))
                .ok_or_else(|| missing("api"))?,
            base_url: (entry.base_url.as_ref().map(|url| url.0.clone()))
                .or(predefined.map(|known| known.2.into()))
                .ok_or_else(|| missing("base_url"))?,
            key: entry.key.clone().or_else(|| predefined?.3?.parse().ok()),
        })
    }

    fn check(&self, name: &Name, agent: &Agent) -> Result<(), String> {
        let is_twin = |(stem, seat): &(&str, &str)| {
            let seats = self.agent(stem).map_or(0, |other| other.parallel.get());
            seat.parse().is_ok_and(|seat| (2..=seats).contains(&seat))
        };
        if let Some((other, seat)) = name.rsplit_once('-').filter(is_twin) {
            return Err(format!("its workspace would have the name of {other}'s number {seat}; rename it"));
        }
        match (agent.kind, agent.command.is_empty()) {
            (Kind::Command, true) => return Err("add `command`, such as [sh, -c, \"make fix\"]".into()),
            (Kind::Claude | Kind::Codex | Kind::Gemini, false) => {
                return Err("`command` needs `kind: command`".into());
            }
            _ => {}
        }
        if let Some(name) = &agent.provider {
            let speaks = self.provider(name, agent.kind.api())?.api;
            if **name == *OLLAMA && agent.model.is_none() && agent.kind != Kind::Command {
                return Err("add `model`, with a name that `ollama list` shows".into());
            }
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

impl Default for Review {
    fn default() -> Self {
        Self { queue: None, rounds: 2, by: None }
    }
}

impl Default for Retry {
    fn default() -> Self {
        Self { times: 2, wait: Span(Duration::from_secs(30)) }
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

fn one() -> NonZeroUsize {
    NonZeroUsize::MIN
}

fn minutes<const N: u64>() -> Span {
    Span(Duration::from_secs(N * 60))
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
            "    budget: 5",
            "    budget: {run: '2,50'}",
            "    budget: {run: 2,50}",
            "    parallel: 0",
            "    parallel: 2\n  a-2: {kind: codex}",
            "    provider: ollama",
            "timezone: CEST",
            "review: {by: b}",
            "retry: {times: -1}",
            "prices: {m: {input: 1}}",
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
