mod rules;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::terminal::{BOLD, DIM, GREEN, YELLOW, ask, confirm, heading, paint, say};
use super::{GlobalArgs, hooks, keys};
use crate::app::briefing::reading::ReadingSource;
use crate::base::problem::{problem, refuse};
use crate::base::text;
use crate::gate::Chain;
use crate::gate::signers::Signers;
use crate::git::Repo;
use crate::model::config::{Auth, Config, Kind};
use crate::model::layout::{self, CONFIG, ENTRYPOINT, SIGNERS};
use crate::model::names::Sha;
use crate::model::task::{Status, Task};
use crate::store::{Pin, StateDir};

/// Set up a new or existing repo: write what is missing, sign it as the root, and pin that
///
/// It overwrites nothing and leaves your global git config alone.
#[derive(clap::Args)]
pub struct Args {
    /// Do not ask. If there is no key, make one without a passphrase
    #[arg(long)]
    yes: bool,
    /// The SSH key to approve with; its .pub file if ssh-agent or a security key holds it
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Set the agents up for your subscriptions, in place of API keys
    #[arg(long)]
    login: bool,
    /// Also install the git hook that runs `agentlab check`, in a repo that is set up already too
    #[arg(long)]
    hooks: bool,
    /// Say what would be done, and do nothing
    #[arg(long)]
    dry_run: bool,
}

macro_rules! template {
    ($path:literal) => {
        include_str!(concat!("../../", $path))
    };
}

/// The repo as it is before anything is written, or the folder that will become one.
struct InitTarget {
    folder: PathBuf,
    repo: Option<Repo>,
    trunk: String,
    head: Option<Sha>,
}

enum Origin {
    Committed,
    /// In the working tree only. It is committed as it is.
    Uncommitted,
    Template(String),
}

pub fn run(place: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let site = InitTarget::survey(&place.folder)?;
    if let (Some(repo), Some(head)) = (&site.repo, site.head)
        && let Some(root) = Chain::first_root(repo, head)?
    {
        let is_pinned = StateDir::of(&repo.name(), repo.git_dir())?
            .database()?
            .map(|database| database.pin())
            .transpose()?
            .flatten()
            .is_some();
        let next = if is_pinned {
            "`agentlab doctor` checks the rest"
        } else {
            "run `agentlab trust` to use it on this machine"
        };
        say!("This repo was set up in {}; {next}.", root.short());
        if args.hooks && !args.dry_run {
            hooks::install(repo)?;
        }
        return Ok(ExitCode::SUCCESS);
    }

    let existing = site.read(CONFIG)?;
    let new_config =
        site.new_config(args.login || existing.is_none() && !args.yes && wants_login()?);
    let config_text = existing.unwrap_or_else(|| new_config.clone().into());
    let config = Config::parse(&config_text)
        .map_err(|fault| problem(fault.at(CONFIG), "mend it, or remove it to get a new one"))?;
    let (key, must_make_key) = choose_key(&site, args.key.as_deref())?;
    let mut files = BTreeMap::new();
    // An entrypoint that a person wrote is never changed.
    let adopted = match site.read(ENTRYPOINT)? {
        Some(_) => rules::Adopted::default(),
        None => rules::Adopted::find(&site)?,
    };
    let entrypoint = adopted.listed_in(template!("templates/LLM-ENTRYPOINT.md"));
    for (path, text) in templates(&site, &config, &new_config, &entrypoint)? {
        files.insert(path.clone(), site.origin(&path, text)?);
    }
    files.extend(
        adopted
            .uncommitted
            .into_iter()
            .map(|path| (path, Origin::Uncommitted)),
    );

    say!(
        "{}",
        paint(
            BOLD,
            format!(
                "Setting up {}, with {} as trunk",
                site.folder.display(),
                site.trunk
            )
        )
    );
    for (path, origin) in &files {
        match origin {
            Origin::Committed => say!("  {} {path}", paint(DIM, "keep  ")),
            Origin::Uncommitted => say!("  {} {path} (yours, as it is)", paint(YELLOW, "commit")),
            Origin::Template(_) => say!("  {} {path}", paint(GREEN, "create")),
        }
    }
    if !adopted.names.is_empty() {
        say!(
            "\nEvery agent will also read your {}.",
            text::line(&adopted.names.join(", "))
        );
    }
    say!(
        "\nYou will approve with {}{}.",
        text::line(&key),
        if must_make_key {
            ", a new key (--key names another)"
        } else {
            ""
        }
    );
    print_starting_tasks(&site, &config)?;
    if args.dry_run {
        return Ok(ExitCode::SUCCESS);
    }
    if !args.yes {
        confirm("Go ahead?", "--yes")?;
    }

    if must_make_key {
        keys::generate(Path::new(&key), !args.yes)?;
    }
    let root = commit_root(site, files, &key, args.yes)?;
    say!("\nSigned and pinned the root, {}.", paint(BOLD, root));
    let repo = Repo::open(&place.folder)?;
    rules::print_unread(
        &repo,
        ReadingSource {
            name: "trunk",
            tree: repo.tree_of(root)?,
            config: &config,
        },
    )?;
    if args.hooks {
        hooks::install(&repo)?;
    }
    heading("Next");
    let variables: Vec<_> = config
        .agents
        .values()
        .filter_map(|agent| config.provider_of(&agent.value)?.key)
        .collect();
    if !variables.is_empty() {
        say!(
            "  agentlab secret set {}",
            variables
                .iter()
                .map(|name| &**name)
                .collect::<Vec<_>>()
                .join(" or ")
        );
        say!(
            "  {}",
            paint(
                DIM,
                format!("(for a subscription in place of a key, see `auth: login` in {CONFIG})")
            )
        );
    }
    let logins: Vec<&str> = config
        .agents
        .iter()
        .filter(|(_, agent)| agent.value.auth == Auth::Login)
        .map(|(name, _)| &**name)
        .collect();
    if !logins.is_empty() {
        say!("  agentlab login {}", logins.join(" or "));
    }
    say!("  agentlab up &\n  agentlab task \"What to do\"");
    if !args.hooks {
        say!(
            "{}",
            paint(
                DIM,
                "`agentlab init --hooks` adds a git hook that stops a broken task or config before it is committed."
            )
        );
    }
    Ok(ExitCode::SUCCESS)
}

/// Asked only of a person at a terminal who has no vendor's key set.
fn wants_login() -> Result<bool> {
    let has_key = ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"]
        .iter()
        .any(|name| std::env::var_os(name).is_some());
    if has_key || !std::io::IsTerminal::is_terminal(&std::io::stdin()) {
        return Ok(false);
    }
    loop {
        let answer = ask(
            "Will the agents use a subscription, such as Claude or ChatGPT, or API keys? [S/k]",
            "--yes",
        )?;
        match answer.to_lowercase().chars().next() {
            None | Some('s') => return Ok(true),
            Some('k' | 'a') => return Ok(false),
            Some(_) => say!("Type s for a subscription, or k for keys."),
        }
    }
}

impl InitTarget {
    fn survey(folder: &Path) -> Result<Self> {
        let Some(repo) = Repo::find(folder)? else {
            return Ok(Self {
                folder: folder.canonicalize()?,
                repo: None,
                trunk: "main".into(),
                head: None,
            });
        };
        let trunk = repo.default_branch();
        if !repo.is_bare() && repo.current_branch().as_ref() != Some(&trunk) {
            refuse!(
                "the set-up belongs on trunk, and {trunk} is not checked out",
                "run `git switch {trunk}`"
            );
        }
        Ok(Self {
            folder: repo.folder().into(),
            head: repo.branch(&trunk),
            trunk,
            repo: Some(repo),
        })
    }

    fn new_config(&self, has_logins: bool) -> String {
        let board = ["backlog/tasks", ".backlog/tasks"]
            .into_iter()
            .find(|folder| self.folder.join(folder).is_dir());
        let folders = board.map(|board| {
            format!("tasks: [tasks, {board}] # the second is your Backlog.md board\n")
        });
        let line = |line: &str| match line.split_once(" # key: ") {
            Some((kind, _)) if has_logins => format!("{kind}\n    auth: login\n"),
            _ if line == "version: 1" => {
                format!("{line}\n{}", folders.as_deref().unwrap_or_default())
            }
            _ => format!("{line}\n"),
        };
        template!("templates/config.yaml")
            .lines()
            .map(line)
            .collect()
    }

    fn committed(&self, path: &str) -> Result<Option<Vec<u8>>> {
        let (Some(repo), Some(head)) = (&self.repo, self.head) else {
            return Ok(None);
        };
        let entry = repo.entry(repo.tree_of(head)?, path)?;
        entry
            .map(|entry| {
                repo.blob(entry.id)
                    .with_context(|| format!("{path} is not a file"))
            })
            .transpose()
    }

    fn uncommitted(&self, path: &str) -> Option<Vec<u8>> {
        std::fs::read(self.folder.join(path))
            .ok()
            .filter(|_| !self.repo.as_ref().is_some_and(Repo::is_bare))
    }

    fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.committed(path)?.or_else(|| self.uncommitted(path)))
    }

    fn origin(&self, path: &str, template: String) -> Result<Origin> {
        Ok(match (self.committed(path)?, self.uncommitted(path)) {
            (Some(_), _) => Origin::Committed,
            (None, Some(_)) => Origin::Uncommitted,
            (None, None) => Origin::Template(template),
        })
    }
}

fn templates(
    site: &InitTarget,
    config: &Config,
    new_config: &str,
    entrypoint: &str,
) -> Result<Vec<(String, String)>> {
    let mut files = vec![
        (CONFIG, new_config),
        // Written once the key exists.
        (SIGNERS, ""),
        (ENTRYPOINT, entrypoint),
        ("AGENTS.md", template!("templates/AGENTS.md")),
        ("state/PLAN.md", template!("templates/state/PLAN.md")),
        ("state/STATE.md", template!("templates/state/STATE.md")),
        (
            "state/loops/README.md",
            template!("templates/state/loops/README.md"),
        ),
    ];
    if config.workspace.image.is_none() {
        let (json, dockerfile) = (
            ".devcontainer/devcontainer.json",
            ".devcontainer/Dockerfile",
        );
        files.push((json, template!("devcontainer/devcontainer.json")));
        if site.read(json)?.is_none() || site.read(dockerfile)?.is_some() {
            files.push((dockerfile, template!("devcontainer/Dockerfile")));
        }
    }
    let mut files: Vec<(String, String)> = files
        .into_iter()
        .map(|(path, text)| (path.into(), text.into()))
        .collect();
    files.extend(config.tasks.first().map(|folder| {
        (
            format!("{}/README.md", folder.0),
            template!("templates/tasks-README.md").into(),
        )
    }));
    for (name, agent) in &config.agents {
        let rules = match agent.value.kind {
            Kind::Claude => template!("templates/agents/claude.md"),
            Kind::Codex => template!("templates/agents/codex.md"),
            Kind::Gemini => template!("templates/agents/gemini.md"),
            Kind::Command => template!("templates/agents/command.md"),
        };
        files.push((
            format!("{}/{name}.md", layout::RULES),
            rules.replace("{agent}", name),
        ));
    }
    Ok(files)
}

/// The key, and whether it has yet to be made.
fn choose_key(site: &InitTarget, named: Option<&Path>) -> Result<(String, bool)> {
    let named = named
        .map(std::path::absolute)
        .transpose()?
        .map(|path| path.display().to_string());
    let usual: Vec<String> = keys::usual()
        .iter()
        .map(|path| path.display().to_string())
        .collect();
    let found = named
        .or_else(|| keys::configured(site.repo.as_ref()?))
        .or_else(|| usual.iter().find(|path| Path::new(path).exists()).cloned());
    let public = found.as_deref().map(keys::public).transpose()?;
    if let Some(bytes) = site.read(SIGNERS)? {
        let signers = Signers::parse(&bytes).map_err(|fault| {
            problem(fault.at(SIGNERS), "mend it, or remove it to get a new one")
        })?;
        if !public.is_some_and(|key| signers.lists(&key)) {
            let fact = signers
                .unusable
                .first()
                .map_or(format!("{SIGNERS} does not list your key"), |fault| {
                    fault.at(SIGNERS)
                });
            return Err(problem(
                fact,
                "pass a key that it lists with --key, or add yours to it",
            ));
        }
    }
    match found {
        Some(key) => Ok((key, false)),
        None => Ok((
            usual
                .into_iter()
                .next()
                .context("there is no home folder to make a key in; pass --key")?,
            true,
        )),
    }
}

/// Adopting a repo must not surprise anyone with twenty paid runs.
fn print_starting_tasks(site: &InitTarget, config: &Config) -> Result<()> {
    let mut starting = Vec::new();
    if let (Some(repo), Some(head)) = (&site.repo, site.head) {
        let files = repo.files(repo.tree_of(head)?, "")?.into_iter();
        for file in files.filter(|file| {
            file.entry.is_regular()
                && config.is_task_path(&file.path)
                && !layout::is_readme(&file.path)
        }) {
            let is_ours = |task: &Task| {
                task.assignees.is_empty()
                    || task
                        .assignees
                        .iter()
                        .any(|name| config.agent(name).is_some())
            };
            let task = repo
                .parse(file.entry.id, |bytes| Task::parse(&file.path, bytes))?
                .ok();
            starting.extend(
                task.filter(|task| task.status == Status::Open && is_ours(task))
                    .map(|task| task.path),
            );
        }
    }
    if starting.is_empty() {
        say!("No task would start.");
    } else {
        say!(
            "{}",
            paint(
                YELLOW,
                format!(
                    "`agentlab up` would start {} (to hold any back, give it `status: draft`):",
                    text::count(starting.len(), "task")
                )
            )
        );
        starting
            .iter()
            .for_each(|path| say!("  {}", text::line(path)));
    }
    Ok(())
}

fn commit_root(
    site: InitTarget,
    files: BTreeMap<String, Origin>,
    key: &str,
    yes: bool,
) -> Result<Sha> {
    let repo = site.repo.map_or_else(|| Repo::init(&site.folder), Ok)?;
    if !repo.has_identity() {
        let user = std::env::var("USER").unwrap_or_else(|_| "operator".into());
        for (setting, default) in [
            ("user.name", user.clone()),
            ("user.email", format!("{user}@localhost")),
        ] {
            let answer = if yes {
                String::new()
            } else {
                ask(
                    &format!("git needs {setting} for this repo [{default}]:"),
                    "--yes",
                )?
            };
            repo.set(setting, if answer.is_empty() { &default } else { &answer })?;
        }
    }
    let mut public = keys::public(key)?;
    public.set_comment("");
    let email = repo
        .setting("user.email")
        .unwrap_or_else(|| "operator".into())
        .replace(char::is_whitespace, "");
    let signers = format!(
        "# Who may approve, in ssh-keygen's format: an email, then a public key.\n{email} {}\n",
        public.to_openssh()?.trim()
    );

    let (mut contents, mut adopted) = (BTreeMap::new(), Vec::new());
    for (path, origin) in &files {
        let bytes = match origin {
            Origin::Committed => continue,
            Origin::Uncommitted => {
                adopted.push(path.as_str());
                repo.working_file(path)?
            }
            Origin::Template(_) if path == SIGNERS => signers.clone().into(),
            Origin::Template(text) => text.clone().into(),
        };
        contents.insert(path, bytes);
    }
    let tree = repo.tree_with(
        site.head.map(|head| repo.tree_of(head)).transpose()?,
        &contents,
    )?;
    let root = repo.commit_as_person(tree, site.head.as_slice(), "Set up agentlab\n", Some(key))?;
    Chain::new(&repo, root)?;
    let database = StateDir::of(&repo.name(), repo.git_dir())?.create_database()?;
    if !adopted.is_empty() {
        repo.stage(&adopted)?;
    }
    repo.fast_forward(&site.trunk, site.head, root)?;
    keys::remember(&repo, key)?;
    database.start_journal(root, root)?;
    database.set_pin(&Pin {
        root,
        trunk: site.trunk,
        remote: None,
    })?;
    Ok(root)
}
