use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};
use serde::Serialize;
use serde_json::{Value, json};

use super::terminal::{BOLD, DIM, GREEN, RED, YELLOW, aside, paint, say, warn};
use super::{GlobalArgs, block_on, exit_code, json, sarif};
use crate::app::scan::{self, Subject, Verdict};
use crate::base::problem::refuse;
use crate::base::text;
use crate::model::MAX_DOCUMENT;
use crate::runtime::docker::DockerEngine;
use crate::runtime::kubernetes::Cluster;
use crate::runtime::{Engines, Role, Runtime};

const EXTENSIONS: [&str; 3] = [".yaml", ".yml", ".json"];

/// Grade how well containers are contained, from 0 to 100, with the evidence and the fix for each
/// loss
///
/// The overall score is the lowest of them.
#[derive(clap::Args)]
pub struct Args {
    /// A Compose file, Kubernetes manifests (`-` reads standard input) or a container [default:
    /// this repo's workspaces]
    #[arg(value_name = "FILE|CONTAINER")]
    targets: Vec<String>,
    /// Exit with 1 if the score is lower than this
    #[arg(long, value_name = "SCORE", default_value_t = 0)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=100))]
    min: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print SARIF 2.1.0, for a forge's code scanning
    #[arg(long, conflicts_with = "json")]
    sarif: bool,
}

/// A graded container.
#[derive(Serialize)]
struct Scanned {
    /// The file that describes it, unless it was read from the engine.
    file: Option<String>,
    #[serde(flatten)]
    subject: Subject,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let targets = args.targets;
    let mut containers = Vec::new();
    if targets.is_empty() {
        containers = block_on(scan_workspaces(global))?;
    }
    for target in &targets {
        containers.extend(scan_target(target)?);
    }
    let Some(score) = containers.iter().map(|scanned| scanned.subject.score).min() else {
        bail!(
            "{}:1: this describes no container; scan takes a Compose file or Kubernetes manifests",
            targets[0]
        );
    };
    if let Some(target) = targets.iter().find(|target| target.contains(".override.")) {
        warn(format!(
            "{target} is graded alone. For the merged result: \
             docker compose config | agentlab scan -"
        ));
    }
    if args.json {
        json::print(&json!({"version": json::VERSION, "score": score, "containers": containers}));
    } else if args.sarif {
        json::print(&as_sarif(&containers, score));
    } else {
        for scanned in &containers {
            scanned.print();
        }
        say!("{}", paint(BOLD, format!("Score: {score} of 100")));
    }
    if score < args.min {
        let verdict = format!("{score} is below the minimum of {}", args.min);
        aside(&paint(RED, verdict));
    }
    Ok(exit_code(score >= args.min))
}

/// Those on this machine's engine, and those on each cluster.
async fn scan_workspaces(global: &GlobalArgs) -> Result<Vec<Scanned>> {
    let state_dir = global.state_dir()?;
    let mut subjects = Vec::new();
    let docker = DockerEngine::connect(&state_dir.repo_id).await?;
    for container in docker.containers(Role::Workspace).await? {
        let inspection = docker.inspection(&container.name).await?;
        subjects.extend(inspection.map(scan::container::subject));
    }
    let trunk = global
        .open_offline()
        .and_then(|mut control| control.trunk());
    let machines = trunk.map(|trunk| trunk.approved.config.machines());
    let engines = Engines::of(&state_dir);
    for machine in machines
        .iter()
        .flatten()
        .flatten()
        .filter(|one| one.is_cluster())
    {
        if let Some(cluster) = engines.connect(Some(machine)).await?.cluster {
            subjects.extend(scan_pods(&cluster).await?);
        }
    }
    if subjects.is_empty() {
        refuse!(
            "this repo has no workspace yet",
            "`agentlab doctor --fix` makes them; or name a file or a container"
        );
    }
    let scanned = subjects.into_iter().map(|subject| Scanned {
        file: None,
        subject,
    });
    Ok(scanned.collect())
}

async fn scan_pods(cluster: &Cluster) -> Result<Vec<Subject>> {
    let mut subjects = Vec::new();
    for pod in cluster.containers(Role::Workspace).await? {
        if pod.is_running {
            let graded = scan::running_pod(&cluster.inspection(&pod.name).await?);
            subjects.extend(graded.map_err(|fault| anyhow!(fault.at(&pod.name)))?);
        }
    }
    Ok(subjects)
}

fn scan_target(target: &str) -> Result<Vec<Scanned>> {
    if target == "-" {
        return scan_file(target, std::io::stdin());
    }
    let is_path = Path::new(target).is_file()
        || target.contains('/')
        || EXTENSIONS.iter().any(|end| target.ends_with(end));
    // A container may well have the name of a folder here, so a bare name is taken for the former.
    if Path::new(target).is_dir() && (is_path || target.starts_with('.')) {
        let folder = target.trim_end_matches('/');
        refuse!(
            "{target} is a folder",
            "name its files, as in `agentlab scan {folder}/*.yaml`"
        );
    }
    if is_path {
        let file = File::open(target).with_context(|| format!("cannot read {target}"))?;
        return scan_file(target, file);
    }
    Ok(vec![scan_container(target)?])
}

fn scan_file(name: &str, content: impl Read) -> Result<Vec<Scanned>> {
    let mut bytes = Vec::new();
    content
        .take(MAX_DOCUMENT as u64 + 1)
        .read_to_end(&mut bytes)
        .with_context(|| format!("cannot read {name}"))?;
    let subjects = scan::file(&bytes).map_err(|fault| anyhow!(fault.at(name)))?;
    let scanned = subjects.into_iter().map(|subject| Scanned {
        file: Some(name.into()),
        subject,
    });
    Ok(scanned.collect())
}

fn scan_container(name: &str) -> Result<Scanned> {
    let inspection = block_on(async { DockerEngine::connect("").await?.inspection(name).await })?;
    let Some(inspection) = inspection else {
        refuse!(
            "`{name}` is neither a file nor a container",
            "`docker ps` lists the containers"
        );
    };
    Ok(Scanned {
        file: None,
        subject: scan::container::subject(inspection),
    })
}

impl Scanned {
    fn print(&self) {
        let subject = &self.subject;
        let name = paint(BOLD, &subject.name);
        let location = self.location(subject.line);
        say!("{name}  {} of 100{location}", subject.score);
        for grade in &subject.dimensions {
            let style = match grade.verdict {
                Verdict::Pass => GREEN,
                Verdict::Fail => RED,
                Verdict::Unknown => YELLOW,
            };
            say!(
                "  {} {:2}/{} {:15} {}{}",
                paint(style, format!("{:7}", grade.verdict)),
                grade.points,
                grade.out_of,
                grade.dimension,
                text::line(&grade.evidence),
                self.location_of_detail(grade.line)
            );
            if let Some(fix) = grade.fix {
                say!("{:32}{}", "", paint(DIM, format!("fix: {fix}")));
            }
        }
        for warning in &subject.warnings {
            say!(
                "  {} {}: {}{}",
                paint(YELLOW, "warning"),
                text::line(&warning.evidence),
                warning.fix,
                self.location_of_detail(warning.line)
            );
        }
        say!();
    }

    /// "  FILE:LINE", or nothing if either is unknown.
    fn location(&self, line: Option<usize>) -> String {
        match (&self.file, line) {
            (Some(file), Some(line)) => format!("  {}", paint(DIM, format!("{file}:{line}"))),
            _ => String::new(),
        }
    }

    /// As [`Self::location`], but the container's own line is not repeated.
    fn location_of_detail(&self, line: Option<usize>) -> String {
        if line == self.subject.line {
            return String::new();
        }
        self.location(line)
    }
}

fn as_sarif(containers: &[Scanned], score: u32) -> Value {
    let mut items = Vec::new();
    for Scanned { file, subject } in containers {
        let name = &subject.name;
        let message = |evidence: &str, fix: &str| format!("{name}: {evidence}. To fix it, {fix}.");
        for grade in &subject.dimensions {
            if let Some(fix) = grade.fix {
                items.push(sarif::Item {
                    rule: grade.dimension.word(),
                    is_error: true,
                    message: message(&grade.evidence, fix),
                    subject: name,
                    file: file.as_deref(),
                    line: grade.line,
                });
            }
        }
        for warning in &subject.warnings {
            items.push(sarif::Item {
                rule: warning.rule,
                is_error: false,
                message: message(&warning.evidence, warning.fix),
                subject: name,
                file: file.as_deref(),
                line: warning.line,
            });
        }
    }
    sarif::log(&items, &json!({"score": score}))
}
