use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::terminal::{BOLD, GREEN, RED, YELLOW, paint, say};
use super::{GlobalArgs, exit_code, json, sarif};
use crate::app::lint::{self, Flaw};
use crate::base::problem::refuse;
use crate::base::text;
use crate::gate::policy::BranchReview;
use crate::git::Repo;
use crate::model::names::{Name, Sha, TaskId};
use crate::store::secrets::Secrets;

/// Validate the config, tasks, plans and read order, and hold an agent's branch to policy: for CI
/// and git hooks
///
/// The policy is that of the last approval on the base, never the branch's own. Exits with 1 on any
/// error.
#[derive(clap::Args)]
pub struct Args {
    /// What it would be merged into. Faults that are already there are not reported [default for an
    /// agent's branch: trunk]
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    /// What to check
    #[arg(long, value_name = "REV", default_value = "HEAD")]
    head: String,
    /// Check what is staged, against HEAD
    #[arg(long, conflicts_with_all = ["head", "branch", "base"])]
    staged: bool,
    /// Its branch's name, if that is not --head, the current branch or GITHUB_HEAD_REF
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Sarif,
    Github,
}

/// The agent and the task that a branch `agent/AGENT/TASK` belongs to.
struct Owner {
    agent: Name,
    task: TaskId,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let repo = Repo::open(&global.folder)?;
    let mut agent = None;
    let flaws = if args.staged {
        check_staged(&repo)?
    } else {
        let base = args.base.as_deref();
        let base = base.map(|base| repo.resolve(base)).transpose()?;
        let head = repo.resolve(&args.head)?;
        match find_owner(&repo, &args)? {
            Some(owner) => {
                agent = Some(owner.agent.clone());
                check_agent_branch(global, &owner, base, head)?
            }
            None => check_documents(&repo, base, head)?,
        }
    };

    let is_valid = flaws.iter().all(|flaw| !flaw.is_error);
    let format = if args.json { Format::Json } else { args.format };
    match format {
        Format::Json => json::print(&json!({
            "version": json::VERSION,
            "ok": is_valid,
            "agent": agent,
            "problems": flaws,
        })),
        Format::Sarif => {
            let items: Vec<_> = flaws.iter().map(sarif_item).collect();
            json::print(&sarif::log(&items, &json!({"agent": agent})));
        }
        Format::Github => flaws.iter().for_each(print_annotation),
        Format::Text => {
            flaws.iter().for_each(print_flaw);
            if is_valid {
                say!("{}", paint(GREEN, success_message(&args, agent.as_ref())));
            }
        }
    }
    Ok(exit_code(is_valid))
}

fn check_staged(repo: &Repo) -> Result<BTreeSet<Flaw>> {
    // Before the first commit there is no HEAD.
    let before = match repo.resolve("HEAD") {
        Ok(head) => Some(repo.tree_of(head)?),
        Err(_) => None,
    };
    lint::flaws(repo, repo.staged_tree()?, before)
}

/// The flaws at `head` that were not there when it left `base`.
fn check_documents(repo: &Repo, base: Option<Sha>, head: Sha) -> Result<BTreeSet<Flaw>> {
    let before = match base {
        Some(base) => Some(repo.tree_of(repo.merge_base(base, head)?.unwrap_or(base))?),
        None => None,
    };
    lint::flaws(repo, repo.tree_of(head)?, before)
}

/// The flaws in its documents, and its findings under the policy last approved on the base.
fn check_agent_branch(
    global: &GlobalArgs,
    owner: &Owner,
    base: Option<Sha>,
    head: Sha,
) -> Result<BTreeSet<Flaw>> {
    let mut control = global.open_offline()?;
    let base = match base {
        Some(base) => base,
        None => control.trunk()?.head,
    };
    let repo = &control.repo;
    if !control.chain.advance(repo, base)? {
        let base = base.short();
        refuse!(
            "the base {base} does not descend from the root of trust",
            "pass trunk to --base, and check the root"
        );
    }
    let config = &control.chain.current().config;
    let secrets = Secrets::default();
    secrets.refresh(&control.home)?;
    let mask = secrets.mask(config);
    let work = BranchReview::new(repo, (config, &mask), &owner.agent, &owner.task, base, head)?;
    let mut flaws = check_documents(repo, Some(base), head)?;
    for finding in &work.findings {
        flaws.insert(Flaw::new(
            &finding.rule,
            &finding.path,
            &finding.message,
            true,
        ));
    }
    Ok(flaws)
}

/// There is none if the branch is not an agent's.
fn find_owner(repo: &Repo, args: &Args) -> Result<Option<Owner>> {
    let Some(name) = branch_name(repo, args) else {
        return Ok(None);
    };
    // The name may begin with a remote's, as in `origin/agent/claude/fix`.
    let with_slash = format!("/{name}");
    let Some((_, agent_and_task)) = with_slash.split_once("/agent/") else {
        return Ok(None);
    };
    let Some(owner) = Owner::parse(agent_and_task) else {
        refuse!(
            "{name} looks like an agent's branch, but is not agent/AGENT/TASK",
            "rename it, or say whose it is with --branch"
        );
    };
    Ok(Some(owner))
}

fn branch_name(repo: &Repo, args: &Args) -> Option<String> {
    if let Some(name) = &args.branch {
        return Some(name.clone());
    }
    if args.head.contains("agent/") {
        return Some(args.head.clone());
    }
    if let Ok(name) = std::env::var("GITHUB_HEAD_REF")
        && !name.is_empty()
    {
        return Some(name);
    }
    if args.head == "HEAD" {
        return repo.current_branch();
    }
    None
}

impl Owner {
    fn parse(agent_and_task: &str) -> Option<Self> {
        let (agent, task) = agent_and_task.split_once('/')?;
        // Work that could not go on the task's own branch is on `TASK--run-N`.
        let task = task.split("--run-").next()?;
        Some(Self {
            agent: agent.parse().ok()?,
            task: task.parse().ok()?,
        })
    }
}

fn success_message(args: &Args, agent: Option<&Name>) -> String {
    match agent {
        Some(agent) => format!("The documents are valid, and it keeps to {agent}'s policy."),
        None if args.staged => "The documents are valid.".into(),
        None => "The documents are valid, and it is no agent's branch, so no lane applies.".into(),
    }
}

fn print_flaw(flaw: &Flaw) {
    let label = if flaw.is_error {
        paint(RED, format!("{}:", flaw.rule))
    } else {
        paint(YELLOW, "warning:")
    };
    let location = match flaw.line {
        Some(line) => paint(BOLD, format!("{}:{line}", flaw.path)),
        None => paint(BOLD, &flaw.path),
    };
    say!("{label} {location}: {}", text::line(&flaw.message));
}

fn sarif_item(flaw: &Flaw) -> sarif::Item<'_> {
    sarif::Item {
        rule: &flaw.rule,
        is_error: flaw.is_error,
        message: flaw.message.clone(),
        subject: &flaw.path,
        file: Some(&flaw.path),
        line: flaw.line,
    }
}

/// Prints a GitHub workflow command, escaped so that a name an agent chose cannot start another.
fn print_annotation(flaw: &Flaw) {
    let escape = |text: &str| text::line(text).replace('%', "%25");
    let path = escape(&flaw.path);
    let file = path.replace(':', "%3A").replace(',', "%2C");
    let level = if flaw.is_error { "error" } else { "warning" };
    say!(
        "::{level} file={file},line={},title=agentlab {}::{path} {}",
        flaw.line.unwrap_or(1),
        flaw.rule,
        escape(&flaw.message)
    );
}
