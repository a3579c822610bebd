use std::collections::HashMap;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde::Serialize;

use super::terminal::{BOLD, DIM, RED, paint, say};
use super::{GlobalArgs, block_on, json};
use crate::app::projects::add::{self, NewProject};
use crate::app::projects::guess_forge::{ForgeChoices, ForgeEntry};
use crate::app::report;
use crate::base::problem::refuse;
use crate::base::text;
use crate::gate::read_config;
use crate::model::config::Deliver;
use crate::model::integrations::ForgeKind;
use crate::model::layout::CONFIG;
use crate::model::names::{Name, Variable};
use crate::model::project::{BranchName, GitUrl};

const NO_CLIENT: &str = "no client";

/// Add and list the other repos that agents work on, such as your clients'
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Commit a project to the config, for you to approve. Nothing is written to the project
    Add(AddArgs),
    /// List the approved projects, and what holds any of them
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Args)]
struct AddArgs {
    /// What tasks call it
    name: Name,
    /// Where git fetches it from, with this machine's own credentials
    url: String,
    /// Whose it is
    #[arg(long, value_name = "NAME")]
    client: Option<Name>,
    /// The branch that work starts from and goes to [default: the remote's own]
    #[arg(long, value_name = "NAME")]
    branch: Option<BranchName>,
    /// pull_request, or merge to move that branch itself [default: pull_request]
    #[arg(long, value_name = "HOW")]
    deliver: Option<Deliver>,
    /// The image that agents work in [default: its dev container, or else the control repo's]
    #[arg(long, value_name = "NAME")]
    image: Option<String>,
    /// The kind of its forge [default: worked out from the URL]
    #[arg(long, value_name = "KIND")]
    forge: Option<ForgeKind>,
    /// The name of the secret that holds the forge's token [default: the one that the client or
    /// the control repo has on the same forge, or else CLIENT_TOKEN]
    #[arg(long, value_name = "NAME")]
    secret: Option<Variable>,
    /// A login on the forge whose requests for changes start a run. It may be repeated
    #[arg(long, value_name = "LOGIN")]
    reviewer: Vec<String>,
    /// Add it although it cannot be fetched now
    #[arg(long)]
    no_fetch: bool,
}

#[derive(Serialize)]
struct Listed {
    name: Name,
    client: Option<Name>,
    url: String,
    deliver: &'static str,
    open_tasks: usize,
    /// Why the daemon cannot fetch it.
    error: Option<String>,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    match args.command {
        Command::Add(args) => global.until_pushed(|| add(global, &args)),
        Command::List { json } => list(global, json),
    }
}

fn add(global: &GlobalArgs, args: &AddArgs) -> Result<ExitCode> {
    let mut control = global.open()?;
    let url = parse_url(&args.url)?;
    let choices = ForgeChoices {
        kind: args.forge,
        secret: args.secret.clone(),
        reviewers: args.reviewer.clone(),
        project: args.name.clone(),
        client: args.client.clone(),
    };
    let trunk = control.trunk()?;
    let on_trunk = read_config(&control.repo, trunk.tree)?;
    let config = on_trunk.unwrap_or_else(|_| trunk.approved.config.clone());
    let is_forge_wanted =
        args.forge.is_some() || args.secret.is_some() || !args.reviewer.is_empty();
    let mut forge = None;
    // A merge needs no forge, and so no token.
    if is_forge_wanted || args.deliver != Some(Deliver::Merge) {
        forge = block_on(async { Ok(ForgeEntry::guess(&config, &url, choices).await) })?;
    }
    if is_forge_wanted && forge.is_none() {
        refuse!(
            "its forge cannot be worked out from that URL",
            "name the kind with --forge, or add it with no forge and write its `forge` in {CONFIG}"
        );
    }
    let project = NewProject {
        name: args.name.clone(),
        url,
        client: args.client.clone(),
        branch: args.branch.clone(),
        deliver: args.deliver,
        image: args.image.clone(),
        forge,
    };
    add::add(&mut control, &project, |control, config| {
        if !args.no_fetch {
            let fetched = control.fetch_project(config, &args.name);
            fetched.context("nothing was committed (--no-fetch adds it anyway)")?;
        }
        Ok(())
    })?;
    say!(
        "Committed the project {} to {CONFIG}",
        paint(BOLD, &args.name)
    );
    match &project.forge {
        _ if args.deliver == Some(Deliver::Merge) => {}
        Some(forge) => {
            say!(
                "Its pull requests go to {} ({}), with a token that needs {}.",
                forge.front_page,
                forge.kind,
                token_needs(forge.kind)
            );
            say!(
                "On the daemon's machine: agentlab secret set {}",
                forge.secret
            );
            if args.reviewer.is_empty() {
                say!("No review there starts a revision until its `forge` lists `reviewers`.");
            }
        }
        None => say!(
            "No forge is known for it, so signed work is pushed as a branch, with no pull request."
        ),
    }
    say!("It takes effect once you have signed for it: agentlab approve --trunk");
    Ok(ExitCode::SUCCESS)
}

fn token_needs(kind: ForgeKind) -> &'static str {
    match kind {
        ForgeKind::Forgejo | ForgeKind::Gitea => {
            "the scope write:repository (and write:issue, for tickets)"
        }
        ForgeKind::GitHub => "write access to pull requests, and read access to contents",
        ForgeKind::GitLab => "the scope api, and the role Developer",
    }
}

/// A folder may be given by a relative path, which the config cannot hold.
fn parse_url(text: &str) -> Result<GitUrl> {
    let folder = Path::new(text);
    let url = if folder.is_dir() {
        folder.canonicalize()?.to_string_lossy().parse()
    } else {
        text.parse()
    };
    url.map_err(anyhow::Error::msg)
}

fn list(global: &GlobalArgs, as_json: bool) -> Result<ExitCode> {
    let (control, board) = global.board_to_show()?;
    let holds = &control.ledger.daemon.holds;
    let mut open_tasks = HashMap::<&Name, usize>::new();
    for task in board.in_order() {
        if let Some(project) = &task.facts.project {
            *open_tasks.entry(&project.name).or_default() += 1;
        }
    }
    let mut projects = Vec::new();
    for (name, project) in &board.trunk.approved.config.projects {
        let project = &project.value;
        projects.push(Listed {
            name: name.clone(),
            client: project.client.clone(),
            url: project.url.0.clone(),
            deliver: project.deliver.word(),
            open_tasks: open_tasks.get(name).copied().unwrap_or(0),
            error: holds
                .projects
                .get(name)
                .and_then(|held| held.remote.clone()),
        });
    }
    if as_json {
        json::print(&serde_json::json!({"version": report::VERSION, "projects": projects}));
        return Ok(ExitCode::SUCCESS);
    }
    if projects.is_empty() {
        say!(
            "There is no approved project. `agentlab project add` adds one, and `agentlab approve --trunk` puts it in force."
        );
    }
    let mut name_width = 0;
    let mut client_width = 0;
    for project in &projects {
        name_width = name_width.max(project.name.len());
        client_width = client_width.max(project.client.as_deref().unwrap_or(NO_CLIENT).len());
    }
    for project in projects {
        let client = project.client.as_deref().unwrap_or(NO_CLIENT);
        let tasks = text::count(project.open_tasks, "open task");
        let name = paint(BOLD, format!("{:name_width$}", &*project.name));
        say!(
            "{name}  {client:client_width$}  {tasks}  {}",
            paint(DIM, &project.url)
        );
        if let Some(error) = project.error {
            say!("  {}", paint(RED, error));
        }
    }
    Ok(ExitCode::SUCCESS)
}
