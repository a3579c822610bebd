use std::io::Read;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::terminal::{BOLD, DIM, GREEN, RED, YELLOW, aside, paint, say};
use super::{GlobalArgs, block_on, exit_code, json, sarif};
use crate::app::scan::{self, Subject, Verdict};
use crate::base::problem::{problem, refuse};
use crate::base::text;
use crate::model::MAX_DOCUMENT;
use crate::runtime::{Engine, Workspace};

/// Grade how well containers are contained, from 0 to 100, with the evidence and the fix for each loss
///
/// The overall score is the lowest of them.
#[derive(clap::Args)]
pub struct Args {
    /// A Compose file, Kubernetes manifests (`-` reads standard input) or a container [default: this repo's workspaces]
    #[arg(value_name = "FILE|CONTAINER")]
    targets: Vec<String>,
    /// Exit with 1 if the score is lower than this
    #[arg(long, value_name = "SCORE", default_value_t = 0, value_parser = clap::value_parser!(u32).range(..=100))]
    min: u32,
    #[arg(long, help = "Print JSON")]
    json: bool,
    /// Print SARIF 2.1.0, for a forge's code scanning
    #[arg(long, conflicts_with = "json")]
    sarif: bool,
}

/// With its file, if it is from one.
type Scanned = (Option<String>, Subject);

pub fn run(place: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let targets = if args.targets.is_empty() {
        workspaces(place)?
    } else {
        args.targets
    };
    let scanned: Vec<Scanned> = targets
        .iter()
        .map(|target| read(target))
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .flatten()
        .collect();
    let Some(score) = scanned.iter().map(|(_, subject)| subject.score).min() else {
        anyhow::bail!(
            "{}:1: this describes no container; scan takes a Compose file or Kubernetes manifests",
            targets[0]
        );
    };
    if let Some(target) = targets.iter().find(|target| target.contains(".override.")) {
        aside(&paint(
            YELLOW,
            format!(
                "{target} is graded alone. For the merged result: docker compose config | agentlab scan -"
            ),
        ));
    }
    if args.json {
        let containers: Vec<Value> = scanned
            .iter()
            .map(|(file, subject)| json::merge(json!({"file": file}), json!(subject)))
            .collect();
        json::print(&json!({"version": json::VERSION, "score": score, "containers": containers}));
    } else if args.sarif {
        json::print(&as_sarif(&scanned, score));
    } else {
        scanned.iter().for_each(print);
        say!("{}", paint(BOLD, format!("Score: {score} of 100")));
    }
    if score < args.min {
        aside(&paint(
            RED,
            format!("{score} is below the minimum of {}", args.min),
        ));
    }
    Ok(exit_code(score >= args.min))
}

fn workspaces(place: &GlobalArgs) -> Result<Vec<String>> {
    let home = place.home()?;
    let found = block_on(async {
        Engine::connect(&home.repo_id)
            .await?
            .containers(Workspace::ROLE)
            .await
    })?;
    if found.is_empty() {
        refuse!(
            "this repo has no workspace yet",
            "`agentlab doctor --fix` makes them; or name a file or a container"
        );
    }
    Ok(found.into_iter().map(|(name, _)| name).collect())
}

fn read(target: &str) -> Result<Vec<Scanned>> {
    let is_a_path = Path::new(target).is_file()
        || target.contains('/')
        || [".yaml", ".yml", ".json"]
            .iter()
            .any(|end| target.ends_with(end));
    let source: Box<dyn Read> = match target {
        "-" => Box::new(std::io::stdin()),
        _ if Path::new(target).is_dir() && (is_a_path || target.starts_with('.')) => {
            let folder = target.trim_end_matches('/');
            refuse!(
                "{target} is a folder",
                "name its files, as in `agentlab scan {folder}/*.yaml`"
            )
        }
        _ if is_a_path => {
            Box::new(std::fs::File::open(target).with_context(|| format!("cannot read {target}"))?)
        }
        _ => {
            let found = block_on(async { Engine::connect("").await?.inspection(target).await })?;
            let found = found.ok_or_else(|| {
                problem(
                    format!("`{target}` is neither a file nor a container"),
                    "`docker ps` lists the containers",
                )
            })?;
            return Ok(vec![(None, scan::container::subject(found))]);
        }
    };
    let mut bytes = Vec::new();
    source
        .take(MAX_DOCUMENT as u64 + 1)
        .read_to_end(&mut bytes)
        .with_context(|| format!("cannot read {target}"))?;
    let subjects = scan::file(&bytes).map_err(|fault| anyhow::anyhow!(fault.at(target)))?;
    Ok(subjects
        .into_iter()
        .map(|subject| (Some(target.into()), subject))
        .collect())
}

fn print((file, subject): &Scanned) {
    let at = |line: Option<usize>| {
        file.as_ref()
            .zip(line)
            .map(|(file, line)| format!("  {}", paint(DIM, format!("{file}:{line}"))))
            .unwrap_or_default()
    };
    say!(
        "{}  {} of 100{}",
        paint(BOLD, &subject.name),
        subject.score,
        at(subject.line)
    );
    for grade in &subject.dimensions {
        let style = match grade.verdict {
            Verdict::Pass => GREEN,
            Verdict::Fail => RED,
            Verdict::Unknown => YELLOW,
        };
        let (verdict, place) = (
            paint(style, format!("{:7}", grade.verdict)),
            at(grade.line.filter(|_| grade.line != subject.line)),
        );
        say!(
            "  {verdict} {:2}/{} {:15} {}{place}",
            grade.points,
            grade.out_of,
            grade.dimension,
            text::line(&grade.evidence)
        );
        grade
            .fix
            .iter()
            .for_each(|fix| say!("{:32}{}", "", paint(DIM, format!("fix: {fix}"))));
    }
    for warning in &subject.warnings {
        let place = at(warning.line.filter(|_| warning.line != subject.line));
        say!(
            "  {} {}: {}{place}",
            paint(YELLOW, "warning"),
            text::line(&warning.evidence),
            warning.fix
        );
    }
    say!();
}

fn as_sarif(scanned: &[Scanned], score: u32) -> Value {
    let mut items = Vec::new();
    for (file, subject) in scanned {
        let losses = subject.dimensions.iter().filter_map(|grade| {
            Some((
                grade.dimension.word(),
                true,
                &grade.evidence,
                grade.fix?,
                grade.line,
            ))
        });
        let warnings = subject.warnings.iter().map(|warning| {
            (
                warning.rule,
                false,
                &warning.evidence,
                warning.fix,
                warning.line,
            )
        });
        items.extend(
            losses
                .chain(warnings)
                .map(|(rule, is_error, evidence, fix, line)| {
                    let message = format!("{}: {evidence}. To fix it, {fix}.", subject.name);
                    sarif::Item {
                        rule,
                        is_error,
                        message,
                        subject: &subject.name,
                        file: file.as_deref(),
                        line,
                    }
                }),
        );
    }
    sarif::log(&items, &json!({"score": score}))
}
