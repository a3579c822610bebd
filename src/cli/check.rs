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

/// Validate the config, tasks, plans and read order, and hold an agent's branch to policy: for CI and git hooks
///
/// The policy is that of the last approval on the base, never the branch's own. Exits with 1 on any error.
#[derive(clap::Args)]
pub struct Args {
    /// What it would be merged into. Faults that are already there are not reported [default for an agent's branch: trunk]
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

pub fn run(place: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let repo = Repo::open(&place.folder)?;
    let mut base = args
        .base
        .as_deref()
        .map(|base| repo.resolve(base))
        .transpose()?;
    let (flaws, owner) = if args.staged {
        let before = repo
            .resolve("HEAD")
            .ok()
            .map(|head| repo.tree_of(head))
            .transpose()?;
        (lint::flaws(&repo, repo.staged_tree()?, before)?, None)
    } else {
        let (head, owner) = (repo.resolve(&args.head)?, owner(&repo, &args)?);
        let findings = owner
            .as_ref()
            .map(|owner| findings(place, owner, &mut base, head))
            .transpose()?;
        let before = base
            .map(|base| repo.tree_of(repo.merge_base(base, head)?.unwrap_or(base)))
            .transpose()?;
        let mut flaws = lint::flaws(&repo, repo.tree_of(head)?, before)?;
        flaws.extend(findings.into_iter().flatten());
        (flaws, owner)
    };

    let is_well = flaws.iter().all(|flaw| !flaw.is_error);
    let agent = owner.map(|(agent, _)| agent);
    match if args.json { Format::Json } else { args.format } {
        Format::Json => json::print(
            &json!({"version": json::VERSION, "ok": is_well, "agent": agent, "problems": flaws}),
        ),
        Format::Sarif => {
            let items = flaws.iter().map(
                |Flaw {
                     path,
                     line,
                     rule,
                     message,
                     is_error,
                 }| sarif::Item {
                    rule,
                    is_error: *is_error,
                    message: message.clone(),
                    subject: path,
                    file: Some(path),
                    line: *line,
                },
            );
            json::print(&sarif::log(
                &items.collect::<Vec<_>>(),
                &json!({"agent": agent}),
            ));
        }
        Format::Github => flaws.iter().for_each(annotate),
        Format::Text => {
            for Flaw {
                path,
                line,
                rule,
                message,
                is_error,
            } in &flaws
            {
                let place = paint(
                    BOLD,
                    line.map_or(path.clone(), |line| format!("{path}:{line}")),
                );
                let level = if *is_error {
                    paint(RED, format!("{rule}:"))
                } else {
                    paint(YELLOW, "warning:")
                };
                say!("{level} {place}: {}", text::line(message));
            }
            let policy = agent.map_or(
                "it is no agent's branch, so no lane applies".into(),
                |agent| format!("it keeps to {agent}'s policy"),
            );
            if is_well && args.staged {
                say!("{}", paint(GREEN, "The documents are valid."));
            } else if is_well {
                say!(
                    "{}",
                    paint(GREEN, format!("The documents are valid, and {policy}."))
                );
            }
        }
    }
    Ok(exit_code(is_well))
}

/// The agent and the task, if the branch is `agent/AGENT/TASK`.
fn owner(repo: &Repo, args: &Args) -> Result<Option<(Name, TaskId)>> {
    let from_forge = || {
        std::env::var("GITHUB_HEAD_REF")
            .ok()
            .filter(|name| !name.is_empty())
    };
    let own = || {
        if args.head == "HEAD" {
            repo.current_branch()
        } else {
            None
        }
    };
    let named = args.head.contains("agent/").then(|| args.head.clone());
    let name = args
        .branch
        .clone()
        .or(named)
        .or_else(from_forge)
        .or_else(own)
        .unwrap_or_default();
    let Some(rest) = format!("/{name}")
        .split_once("/agent/")
        .map(|(_, rest)| rest.to_owned())
    else {
        return Ok(None);
    };
    let read = || {
        let (agent, task) = rest.split_once('/')?;
        agent
            .parse()
            .ok()
            .zip(task.split("--run-").next()?.parse().ok())
    };
    match read() {
        None => refuse!(
            "{name} looks like an agent's branch, but is not agent/AGENT/TASK",
            "rename it, or say whose it is with --branch"
        ),
        owner => Ok(owner),
    }
}

fn findings(
    place: &GlobalArgs,
    (agent, task): &(Name, TaskId),
    base: &mut Option<Sha>,
    head: Sha,
) -> Result<Vec<Flaw>> {
    let mut control = place.open_offline()?;
    let base = match *base {
        Some(base) => base,
        None => *base.insert(control.trunk()?.head),
    };
    if !control.chain.advance(&control.repo, base)? {
        let base = base.short();
        refuse!(
            "the base {base} does not descend from the root of trust",
            "pass trunk to --base, and check the root"
        );
    }
    let (config, secrets) = (&control.chain.current().config, Secrets::default());
    secrets.refresh(&control.home)?;
    let work = BranchReview::new(
        &control.repo,
        (config, &secrets.mask(config)),
        agent,
        task,
        base,
        head,
    )?;
    Ok(work
        .findings
        .iter()
        .map(|finding| Flaw::new(&finding.rule, &finding.path, &finding.message, true))
        .collect())
}

/// A workflow command, in which a name that an agent chose cannot start another.
fn annotate(
    Flaw {
        path,
        line,
        rule,
        message,
        is_error,
    }: &Flaw,
) {
    let data = |words: &str| text::line(words).replace('%', "%25");
    let file = data(path).replace(':', "%3A").replace(',', "%2C");
    let (level, line) = (
        if *is_error { "error" } else { "warning" },
        line.unwrap_or(1),
    );
    say!(
        "::{level} file={file},line={line},title=agentlab {rule}::{} {}",
        data(path),
        data(message)
    );
}
