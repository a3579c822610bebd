//! All that is wrong with a tree's documents, whether or not it is approved.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use serde::Serialize;

use crate::app::briefing::reading::unread::{Unread, unread};
use crate::app::briefing::reading::{self, ReadingSource};
use crate::app::briefing::skills;
use crate::app::index::task_file::{ParsedTask, is_task_file, parse};
use crate::gate::signers::Signers;
use crate::gate::{proposed_runs, read_config};
use crate::git::{Change, Repo, UnfetchedPaths};
use crate::model::Fault;
use crate::model::layout::{self, CONFIG, ENTRYPOINT, PLANS, SIGNERS};
use crate::model::names::Sha;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Flaw {
    pub path: String,
    pub line: Option<usize>,
    pub rule: String,
    pub message: String,
    /// Otherwise it is a warning.
    pub is_error: bool,
}

/// With `before`, only those that it did not have: one person's broken task must not fail everybody's branch.
pub fn flaws(repo: &Repo, tree: Sha, before: Option<Sha>) -> Result<BTreeSet<Flaw>> {
    let mut known = HashMap::new();
    let mut flaws = all(repo, tree, &mut known)?;
    if let Some(before) = before.filter(|_| !flaws.is_empty()) {
        let old = all(repo, before, &mut known)?;
        flaws.retain(|flaw| {
            !old.iter()
                .any(|old| (&old.path, &old.message) == (&flaw.path, &flaw.message))
        });
    }
    Ok(flaws)
}

fn all(
    repo: &Repo,
    tree: Sha,
    known: &mut HashMap<(String, Sha), ParsedTask>,
) -> Result<BTreeSet<Flaw>> {
    let config = match read_config(repo, tree)? {
        Ok(config) => config,
        Err(cause) => return Ok([Flaw::new("config", CONFIG, &cause, true)].into()),
    };
    let mut flaws = BTreeSet::new();
    let signers = repo
        .follow(tree, &SIGNERS.parse().map_err(anyhow::Error::msg)?)?
        .map(|blob| repo.parse(blob, Signers::parse))
        .transpose()?;
    match signers.unwrap_or(Err(Fault::new(1, "the file is missing"))) {
        Ok(signers) => {
            flaws.extend(
                signers
                    .unusable
                    .iter()
                    .map(|fault| Flaw::new("signers", SIGNERS, &fault.at(SIGNERS), false)),
            );
            flaws.extend(
                signers
                    .usable
                    .is_empty()
                    .then(|| Flaw::new("signers", SIGNERS, "it lists no usable key", true)),
            );
        }
        Err(fault) => drop(flaws.insert(Flaw::new("signers", SIGNERS, &fault.at(SIGNERS), true))),
    }
    for agent in config.agents.keys() {
        let unread = reading::gather(
            repo,
            ReadingSource {
                name: "this branch",
                tree,
                config: &config,
            },
            agent,
        )?
        .err();
        flaws.extend(unread.map(|cause| Flaw::new("reading", ENTRYPOINT, &cause, true)));
        flaws.extend(
            skills::find(repo, tree, &config, agent)?
                .err()
                .map(|cause| Flaw::new("skill", CONFIG, &cause, true)),
        );
    }
    for Unread {
        path,
        line,
        message,
    } in unread(
        repo,
        ReadingSource {
            name: "this branch",
            tree,
            config: &config,
        },
    )? {
        flaws.insert(Flaw {
            path: path.to_string(),
            line,
            rule: "reading".into(),
            message,
            is_error: false,
        });
    }
    flaws.extend(
        UnfetchedPaths::default()
            .refusal(repo, tree, &config)?
            .map(|cause| Flaw::new("omit", CONFIG, &cause, true)),
    );

    for (path, fault) in crate::app::submit::alerts::templates(repo, tree, &config)?
        .into_values()
        .filter_map(Result::err)
    {
        flaws.insert(Flaw::new("alert", &path, &fault.at(&path), true));
    }

    let mut ids = BTreeMap::new();
    for folder in config.tasks.iter() {
        for file in repo
            .files(tree, &folder.0)?
            .into_iter()
            .filter(|file| is_task_file(&config, &file.path))
        {
            let key = (file.path.to_string(), file.entry.id);
            if !known.contains_key(&key) {
                known.insert(key.clone(), parse(repo, &file.path, file.entry)?);
            }
            let mut flaw = |message: &str, is_error| {
                flaws.insert(Flaw::new("task", &file.path, message, is_error))
            };
            match &known[&key] {
                Err(cause) => drop(flaw(cause, true)),
                Ok(task) => {
                    for warning in task.warnings.iter().chain(&task.above_limits(&config)) {
                        flaw(&warning.at(&file.path), false);
                    }
                    let twin = ids
                        .insert(task.id.clone(), file.path.clone())
                        .filter(|twin| *twin != file.path);
                    twin.iter().for_each(|twin| {
                        _ = flaw(
                            &format!("{twin} has the id `{}` too; rename one", task.id),
                            true,
                        )
                    });
                }
            }
        }
    }
    let plans = repo
        .files(tree, PLANS)?
        .into_iter()
        .filter(|file| layout::is_plan(&file.path));
    let plans: Vec<Change> = plans
        .map(|file| Change {
            path: file.path,
            exact_path: file.exact_path,
            old: None,
            new: Some(file.entry),
        })
        .collect();
    for entry in proposed_runs(repo, &config, tree, &plans)? {
        flaws.extend(
            entry
                .work
                .err()
                .map(|cause| Flaw::new("plan", &entry.line, &cause, true)),
        );
    }
    Ok(flaws)
}

impl Flaw {
    /// A message may begin with its path, and a line.
    pub fn new(rule: &str, path: &str, message: &str, is_error: bool) -> Self {
        let rest = message
            .strip_prefix(path)
            .filter(|rest| rest.starts_with([':', ' ']))
            .unwrap_or(message);
        let placed = rest.strip_prefix(':').and_then(|rest| rest.split_once(' '));
        let placed =
            placed.and_then(|(line, rest)| Some((line.trim_end_matches(':').parse().ok()?, rest)));
        let message = placed.map_or(rest, |(_, rest)| rest).trim_start().into();
        Self {
            path: path.into(),
            line: placed.map(|(line, _)| line),
            rule: rule.into(),
            message,
            is_error,
        }
    }
}
