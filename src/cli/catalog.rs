use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde_json::json;

use super::terminal::{BOLD, heading, paint, say};
use super::{GlobalArgs, json};
use crate::base::problem::{problem, refuse};
use crate::model::config::{Auth, Config, Kind};
use crate::model::grants::Url;
use crate::model::layout::{ALERT_TEMPLATES, CONFIG, RULES};
use crate::model::names::Name;
use crate::model::{decode, splice};

/// List the built-in tools and the starter agents, or add one to the config
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[arg(long, help = "Print JSON")]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// `add AGENT [--kind KIND] [--as NAME]` or `add TOOL --agent AGENT [--url URL]` commits it, for you to approve
    Add(Addition),
}

#[derive(clap::Args)]
struct Addition {
    name: String,
    /// For an agent: claude, codex or gemini [default: that of your first]
    #[arg(long)]
    kind: Option<Kind>,
    /// The name to give it in the config
    #[arg(long = "as", value_name = "NAME")]
    alias: Option<Name>,
    /// For a tool: who gets it
    #[arg(long)]
    agent: Option<Name>,
    /// For a service: its address, as this machine reaches it
    #[arg(long)]
    url: Option<Url>,
}

enum Entry {
    /// Its settings, and its rules file.
    Agent(&'static str, &'static str),
    /// Its settings, without the `url`.
    Service(&'static str),
    Egress(&'static str),
    /// A template for the tasks that alerts open.
    Alert(&'static str),
    AlwaysOn,
}

macro_rules! starter {
    ($name:literal, $settings:literal) => {
        Entry::Agent(
            $settings,
            include_str!(concat!("../../templates/starters/", $name, ".md")),
        )
    };
}

const CATALOG: [(&str, &str, Entry); 11] = [
    (
        "coder",
        "Writes code and its tests, anywhere that is not protected.",
        starter!("coder", "labels: [code, bug, feature]"),
    ),
    (
        "reviewer",
        "Reads others' work and says what is wrong with it. It changes only notes.",
        starter!("reviewer", "labels: [review]\nlane: [\"reviews/**\"]"),
    ),
    (
        "operations",
        "Looks after monitoring and deployment, and writes plans for you to sign.",
        starter!(
            "operations",
            "labels: [ops, incident]\nlane: [\"monitoring/**\", \"deploy/**\", \"runbooks/**\"]"
        ),
    ),
    (
        "researcher",
        "Looks into a question and writes up what it found. Give it `web`, or the hosts that it may read.",
        starter!("researcher", "labels: [research]\nlane: [\"research/**\"]"),
    ),
    (
        "ask",
        "Asks you a question, and waits for the answer. Every agent has it.",
        Entry::AlwaysOn,
    ),
    (
        "propose_task",
        "Suggests a task, which starts only if you accept it. Every agent has it.",
        Entry::AlwaysOn,
    ),
    (
        "output",
        "Hands you files that do not belong in git. Every agent has it.",
        Entry::AlwaysOn,
    ),
    (
        "loki",
        "Searches your logs in Loki, read-only.",
        Entry::Service(
            "paths: [\"/loki/api/v1/{query,query_range,labels,series}\", \"/loki/api/v1/label/*/values\"]",
        ),
    ),
    (
        "prometheus",
        "Queries your metrics, rules and alerts in Prometheus, read-only.",
        Entry::Service(
            "paths: [\"/api/v1/{query,query_range,labels,series,metadata,rules,alerts}\", \"/api/v1/label/*/values\"]",
        ),
    ),
    (
        "web",
        "Reaches any public site. An agent that has this can also send your repo anywhere.",
        Entry::Egress("\"*\""),
    ),
    (
        "diagnose",
        "A task for each group of alerts from Alertmanager, which looks for the cause in Prometheus and Loki.",
        Entry::Alert(include_str!("../../templates/alerts/diagnose.md")),
    ),
];

pub fn run(place: &GlobalArgs, args: Args) -> Result<ExitCode> {
    if let Some(Action::Add(addition)) = args.action {
        return add(place, addition);
    }
    let (agents, tools): (Vec<_>, Vec<_>) = CATALOG
        .iter()
        .partition(|(.., entry)| matches!(entry, Entry::Agent(..)));
    if args.json {
        let [agents, tools] = [agents, tools].map(|list| {
            list.iter()
                .map(|(name, about, _)| json!({"name": name, "about": about}))
                .collect::<Vec<_>>()
        });
        json::print(&json!({"version": json::VERSION, "agents": agents, "tools": tools}));
        return Ok(ExitCode::SUCCESS);
    }
    for (title, list) in [
        ("Starter agents: `agentlab catalog add NAME`", agents),
        ("Tools: `agentlab catalog add NAME --agent AGENT`", tools),
    ] {
        heading(title);
        list.iter()
            .for_each(|(name, about, _)| say!("  {}  {about}", paint(BOLD, format!("{name:12}"))));
    }
    Ok(ExitCode::SUCCESS)
}

fn add(
    place: &GlobalArgs,
    Addition {
        name,
        kind,
        alias,
        agent,
        url,
    }: Addition,
) -> Result<ExitCode> {
    let Some((known, _, entry)) = CATALOG
        .iter()
        .find(|(known, ..)| known.eq_ignore_ascii_case(&name))
    else {
        refuse!(
            "the catalog has no `{name}`",
            "`agentlab catalog` lists what it has"
        );
    };
    let name = alias.map_or(known.to_string(), |alias| alias.to_string());
    let mut control = place.open()?;
    let _turn = control.repo.take_turn()?;
    let (trunk, repo) = (control.trunk()?, &control.repo);
    let before = repo.blob(
        repo.entry(trunk.tree, CONFIG)?
            .context("trunk has no config")?
            .id,
    )?;
    let broken = |fault: crate::model::Fault| problem(fault.at(CONFIG), "mend that first");
    let (text, config) = (
        decode(&before).map_err(broken)?,
        Config::parse(&before).map_err(broken)?,
    );
    let grantee = || {
        let agent = agent.as_ref().ok_or_else(|| {
            problem(
                format!("{known} is a tool"),
                "say who gets it, with --agent",
            )
        })?;
        config.require_agent(agent).map(|_| agent)
    };

    let mut files = BTreeMap::new();
    let (after, by_hand) = match entry {
        Entry::AlwaysOn => refuse!("every agent has {known} already", "there is nothing to add"),
        Entry::Agent(..) if config.agent(&name).is_some() => {
            refuse!(
                "the config has an agent `{name}` already",
                "give this one another name with --as"
            )
        }
        Entry::Agent(..) if kind == Some(Kind::Command) => {
            refuse!(
                "a starter agent runs a vendor's CLI",
                "choose claude, codex or gemini"
            )
        }
        Entry::Agent(settings, rules) => {
            let like = config
                .agents
                .values()
                .map(|agent| &agent.value)
                .find(|agent| kind.map_or(agent.kind != Kind::Command, |kind| kind == agent.kind));
            let login = if like.is_some_and(|agent| agent.auth == Auth::Login) {
                "\nauth: login"
            } else {
                ""
            };
            let kind = kind
                .or(like.map(|agent| agent.kind))
                .unwrap_or(Kind::Claude);
            let block = format!("{name}:\nkind: {kind}{login}\n{settings}").replace('\n', "\n  ");
            let path = format!("{RULES}/{name}.md");
            files.extend(
                repo.entry(trunk.tree, &path)?
                    .is_none()
                    .then(|| (path, rules.replace("{agent}", &name))),
            );
            (
                splice::add_entry(&text, "agents", &block),
                format!("under `agents`:\n{block}"),
            )
        }
        Entry::Alert(template) => {
            let (agent, path) = (grantee()?, format!("{ALERT_TEMPLATES}/{name}.md"));
            let has = |service: &&str| {
                config
                    .agent(agent)
                    .is_some_and(|agent| agent.services.iter().any(|name| **name == **service))
            };
            if let Some(service) = ["prometheus", "loki"]
                .into_iter()
                .find(|service| !has(service))
            {
                refuse!(
                    "{known} needs the service {service}",
                    "first run `agentlab catalog add {service} --agent {agent} --url URL`"
                );
            }
            if repo.entry(trunk.tree, &path)?.is_some() {
                refuse!(
                    "{path} exists already",
                    "give this one another name with --as"
                );
            }
            files.insert(path, template.replace("{agent}", agent));
            let section = if config.alerts.is_some() {
                ""
            } else {
                "\nalerts: {secret: ALERTS_TOKEN}\n"
            };
            (
                Some(format!("{}\n{section}", text.trim_end())),
                String::new(),
            )
        }
        Entry::Egress(host) => (
            splice::add_item(&text, grantee()?, "egress", host),
            format!("to {}: egress: [{host}]", grantee()?),
        ),
        Entry::Service(settings) => {
            let (agent, exists) = (grantee()?, config.services.contains_key(&*name));
            let Some(Url(url)) = url.or(exists.then(|| Url(String::new()))) else {
                refuse!("{known} needs an address", "give it with --url")
            };
            let block = format!(
                "{name}:\nurl: {}\n{settings}\n# secret: {}_TOKEN",
                json!(url),
                known.to_uppercase()
            )
            .replace('\n', "\n  ");
            let text = if exists {
                Some(text)
            } else {
                splice::add_entry(&text, "services", &block)
            };
            (
                text.and_then(|text| splice::add_item(&text, agent, "services", &name)),
                format!("to {agent}: services: [{name}], and under `services`:\n{block}"),
            )
        }
    };
    let Some(after) = after else {
        say!("Add {by_hand}");
        refuse!(
            "that part of {CONFIG} is written on one line, so it was left alone",
            "add the lines above by hand"
        );
    };
    Config::parse(after.as_bytes())
        .map_err(|fault| anyhow::anyhow!("that would not be a valid config: {}", fault.message))?;
    let after = crate::app::submit::task_text::with_endings_of(&before, after);
    files.extend((after.as_bytes() != before || files.is_empty()).then(|| (CONFIG.into(), after)));
    crate::app::submit::commit_files(
        &control.repo,
        &trunk,
        &files,
        &format!("Add {name} from the catalog"),
    )?;
    say!(
        "Committed {}.\nIt takes effect once you have read it and signed: agentlab approve --trunk",
        files.into_keys().collect::<Vec<_>>().join(" and ")
    );
    Ok(ExitCode::SUCCESS)
}
