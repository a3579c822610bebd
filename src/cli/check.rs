use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::terminal::{BOLD, GREEN, RED, YELLOW, paint, say, warn};
use super::{GlobalArgs, exit_code, json, sarif};
use crate::app::check::{self, BranchOwner};
use crate::app::lint::Diagnostic;
use crate::base::text;
use crate::git::Repo;
use crate::model::names::Name;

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

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let repo = Repo::open(&global.folder)?;
    let owner = match branch_name(&repo, &args) {
        Some(name) => BranchOwner::of_branch(&name)?,
        None => None,
    };
    let diagnostics = find_diagnostics(global, &repo, &args, owner.as_ref())?;
    let agent = owner.map(|owner| owner.agent);

    let is_valid = diagnostics.iter().all(|diagnostic| !diagnostic.is_error);
    let format = if args.json { Format::Json } else { args.format };
    match format {
        Format::Json => json::print(&json!({
            "version": json::VERSION,
            "ok": is_valid,
            "agent": agent,
            "problems": diagnostics,
        })),
        Format::Sarif => {
            let items: Vec<_> = diagnostics.iter().map(sarif_item).collect();
            json::print(&sarif::log(&items, &json!({"agent": agent})));
        }
        Format::Github => diagnostics.iter().for_each(print_annotation),
        Format::Text => {
            diagnostics.iter().for_each(print_diagnostic);
            if is_valid {
                say!("{}", paint(GREEN, success_message(&args, agent.as_ref())));
            }
            if args.head == "HEAD" && !args.staged {
                warn_of_uncommitted_changes(&repo);
            }
        }
    }
    Ok(exit_code(is_valid))
}

fn find_diagnostics(
    global: &GlobalArgs,
    repo: &Repo,
    args: &Args,
    owner: Option<&BranchOwner>,
) -> Result<BTreeSet<Diagnostic>> {
    if args.staged {
        return check::staged(repo);
    }
    let base = match &args.base {
        Some(revision) => Some(repo.resolve(revision)?),
        None => None,
    };
    let head = repo.resolve(&args.head)?;
    match owner {
        Some(owner) => check::agent_branch(&mut global.open_offline()?, owner, base, head),
        None => check::documents(repo, base, head),
    }
}

/// The name of the branch that is being checked, if it can be told.
fn branch_name(repo: &Repo, args: &Args) -> Option<String> {
    if args.staged {
        return None;
    }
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

/// It is only a reminder, so a git that cannot list them fails no check.
fn warn_of_uncommitted_changes(repo: &Repo) {
    let paths = repo.uncommitted_paths().unwrap_or_default();
    if paths.is_empty() {
        return;
    }
    let names = text::line(&text::some_of(paths.iter().map(String::as_str)));
    warn(format!(
        "Only the last commit was checked, and not the changes to {names}. To check those, \
         `git add` them and run `agentlab check --staged`."
    ));
}

fn success_message(args: &Args, agent: Option<&Name>) -> String {
    match agent {
        Some(agent) => format!("The documents are valid, and it keeps to {agent}'s policy."),
        None if args.staged => "The documents are valid.".into(),
        None => "The documents are valid, and it is no agent's branch, so no lane applies.".into(),
    }
}

fn print_diagnostic(diagnostic: &Diagnostic) {
    let label = if diagnostic.is_error {
        paint(RED, format!("{}:", diagnostic.rule))
    } else {
        paint(YELLOW, "warning:")
    };
    let location = match diagnostic.line {
        Some(line) => paint(BOLD, format!("{}:{line}", diagnostic.path)),
        None => paint(BOLD, &diagnostic.path),
    };
    say!("{label} {location}: {}", text::line(&diagnostic.message));
}

fn sarif_item(diagnostic: &Diagnostic) -> sarif::Item<'_> {
    sarif::Item {
        rule: diagnostic.rule,
        is_error: diagnostic.is_error,
        message: diagnostic.message.clone(),
        subject: &diagnostic.path,
        file: Some(&diagnostic.path),
        line: diagnostic.line,
    }
}

/// Prints a GitHub workflow command, escaped so that a name an agent chose cannot start another.
fn print_annotation(diagnostic: &Diagnostic) {
    let escape = |text: &str| text::line(text).replace('%', "%25");
    let path = escape(&diagnostic.path);
    let file = path.replace(':', "%3A").replace(',', "%2C");
    let level = if diagnostic.is_error {
        "error"
    } else {
        "warning"
    };
    say!(
        "::{level} file={file},line={},title=agentlab {}::{path} {}",
        diagnostic.line.unwrap_or(1),
        diagnostic.rule,
        escape(&diagnostic.message)
    );
}
