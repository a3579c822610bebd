//! An approval before it is signed: all that it would cover, and all that it would start.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;

use super::chain::{RUNS, SINCE, SKIPS, TREE};
use super::runs::{ON_CHANGE, RunsEntry};
use super::{Approved, Chain, read_config};
use crate::base::problem::{problem, refuse};
use crate::base::text;
use crate::git::{Change, Entry, Repo};
use crate::model::config::Config;
use crate::model::layout;
use crate::model::names::Sha;
use crate::model::plan::Plan;

pub struct ApprovalDraft {
    pub tree: Sha,
    /// One approval, or every side of a fork.
    pub since: Vec<Sha>,
    pub config: Arc<Config>,
    /// Since the approval in force, apart from task files.
    pub changes: Vec<Change>,
    pub task_files: Vec<Change>,
    pub runs: Vec<RunsEntry>,
    /// New or changed plans that cannot run.
    pub broken: Vec<RunsEntry>,
    pub skips: BTreeSet<String>,
}

#[derive(Default)]
pub struct Adjustments {
    pub rerun: Vec<String>,
    pub skip: Vec<String>,
    /// Lines of earlier approvals that have not succeeded, which `skip` may name too.
    pub unsettled: Vec<String>,
    /// Those of them that have yet to begin, each with its approval.
    pub pending: Vec<(Sha, String)>,
}

impl Adjustments {
    pub fn asks_to_rerun(&self, line: &str, config: &Config) -> bool {
        self.rerun
            .iter()
            .any(|wanted| full_line(wanted, config) == line)
    }
}

impl ApprovalDraft {
    pub fn new(repo: &Repo, chain: &Chain, tree: Sha, adjust: &Adjustments) -> Result<Self> {
        let previous = chain.current();
        let config = read_config(repo, tree)?.map_err(|cause| {
            problem(
                cause,
                "an approval needs a valid config: mend it and commit",
            )
        })?;
        let (task_files, changes) = repo
            .changes(previous.tree, tree)?
            .into_iter()
            .partition::<Vec<_>, _>(|change| {
                previous.needs_no_approval(change) && config.is_task_path(&change.path)
            });

        let proposed = proposed_runs(repo, &config, tree, &changes)?;
        let mut runs = chain.leave_out_reworded(repo, &changes, &adjust.unsettled, proposed)?;
        let mut skips = take_over_from_fork(repo, chain, (tree, &config), adjust, &mut runs)?;
        for wanted in &adjust.rerun {
            let entry = RunsEntry::resolve(repo, tree, &config, &full_line(wanted, &config))?;
            if let Err(cause) = &entry.work {
                refuse!(
                    "--rerun {wanted}: {cause}",
                    "name a plan (plans/NAME.md) or {ON_CHANGE}TARGET"
                );
            }
            if !runs.iter().any(|proposed| proposed.line == entry.line) {
                runs.push(entry);
            }
        }
        // What a failure is holding goes after the rerun that mends it, in its new version too.
        runs.sort_by_key(|entry| {
            (
                !entry.is_plan(),
                adjust.pending.iter().any(|(_, line)| *line == entry.line),
            )
        });

        let reruns: Vec<String> = adjust
            .rerun
            .iter()
            .map(|wanted| full_line(wanted, &config))
            .collect();
        for line in adjust
            .skip
            .iter()
            .map(|unwanted| full_line(unwanted, &config))
        {
            let is_open = adjust.unsettled.contains(&line);
            // Both together replace what an earlier approval left waiting.
            if reruns.contains(&line) && !is_open {
                refuse!("{line} is given to both --skip and --rerun", "choose one");
            }
            if !runs.iter().any(|entry| entry.line == line) && !is_open {
                refuse!(
                    "--skip {line}: nothing of that name is about to run, waiting or failed",
                    "`agentlab status` lists what is"
                );
            }
            runs.retain(|entry| entry.line != line || reruns.contains(&line));
            skips.insert(line);
        }
        let (runs, broken) = runs.into_iter().partition(|entry| entry.work.is_ok());
        let since = chain.tips().iter().map(|tip| tip.commit).collect();
        Ok(Self {
            tree,
            since,
            config,
            changes,
            task_files,
            runs,
            broken,
            skips,
        })
    }

    pub fn message(&self, subject: &str) -> String {
        let mut message = format!("{}\n\n", text::short(subject, 200));
        let mut trailer =
            |key, value: &str| message.push_str(&format!("{key}: {}\n", text::line(value)));
        self.since
            .iter()
            .for_each(|commit| trailer(SINCE, &commit.to_string()));
        trailer(TREE, &self.tree.to_string());
        self.runs
            .iter()
            .for_each(|entry| trailer(RUNS, &entry.line));
        self.skips.iter().for_each(|line| trailer(SKIPS, line));
        message
    }
}

impl Chain {
    /// Returns a commit that is on no branch yet, if it would be the approval in force.
    pub fn admit(&self, repo: &Repo, commit: Sha) -> Result<Sha> {
        let mut trial = self.clone();
        trial.advance(repo, commit)?;
        let current = trial.current();
        let reason = match &current.unreadable {
            _ if current.commit != commit => trial
                .rejections
                .last()
                .map_or("it leaves a fork open", |rejection| &rejection.reason),
            Some(cause) => cause,
            None => return Ok(commit),
        };
        let signers = layout::SIGNERS;
        refuse!(
            "this would not be an approval: {reason}",
            "sign with a key in the last approved {signers}, and keep a usable one there"
        )
    }
}

impl Approved {
    pub fn needs_no_approval(&self, change: &Change) -> bool {
        change.is_regular() && self.config.is_task_path(&change.path)
    }
}

/// Each plan that is new or whose target or blocks changed, then each `on_change` whose paths changed.
pub fn proposed_runs(
    repo: &Repo,
    config: &Config,
    tree: Sha,
    changes: &[Change],
) -> Result<Vec<RunsEntry>> {
    let plans: Vec<&Change> = changes
        .iter()
        .filter(|change| layout::is_plan(&change.path))
        .collect();
    // Renaming an old plan, or filing it in another folder, must not run it again.
    let removed: Vec<&Change> = plans
        .iter()
        .copied()
        .filter(|change| change.new.is_none())
        .collect();

    let mut entries = Vec::new();
    for change in plans {
        let Some(new) = change.new else { continue };
        let Some(entry) = RunsEntry::of_plan(repo, config, &change.path, new)? else {
            continue;
        };
        let is_its_origin = |old: &&&Change| {
            old.path.file_name() == change.path.file_name() || old.old == Some(new)
        };
        let earlier_versions = removed
            .iter()
            .filter(is_its_origin)
            .filter_map(|old| old.old)
            .chain(change.old);
        if !is_unchanged(repo, &entry, new, earlier_versions)? {
            entries.push(entry);
        }
    }
    for (name, target) in &config.targets {
        if target
            .on_change
            .as_ref()
            .is_some_and(|on| changes.iter().any(|change| on.paths.matches(&change.path)))
        {
            entries.push(RunsEntry::resolve(
                repo,
                tree,
                config,
                &format!("{ON_CHANGE}{name}"),
            )?);
        }
    }
    Ok(entries)
}

/// Whether an earlier version has the same target and blocks, or if the plan is ambiguous the very same text.
fn is_unchanged(
    repo: &Repo,
    entry: &RunsEntry,
    file: Entry,
    earlier_versions: impl Iterator<Item = Entry>,
) -> Result<bool> {
    for earlier in earlier_versions.filter(|earlier| earlier.is_regular()) {
        let is_same = match &entry.work {
            Ok(plan) => repo.parse(earlier.id, Plan::parse)?.ok().flatten().as_ref() == Some(plan),
            Err(_) => entry.ambiguous.is_some() && earlier == file,
        };
        if is_same {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Returns the lines that the sides of a fork have yet to run, and proposes them again on the joined tree.
///
/// Left as they are they would run on their side's own files, which whoever joins the fork is never shown.
fn take_over_from_fork(
    repo: &Repo,
    chain: &Chain,
    (tree, config): (Sha, &Config),
    adjust: &Adjustments,
    runs: &mut Vec<RunsEntry>,
) -> Result<BTreeSet<String>> {
    let (mut pending, mut begun) = (BTreeSet::new(), Vec::new());
    for side in &chain.approvals()[chain.position(chain.current().commit).unwrap_or_default() + 1..]
    {
        for entry in side.entries(repo)? {
            if !adjust.pending.contains(&(side.commit, entry.line.clone())) {
                begun.push(entry);
            } else if pending.insert(entry.line.clone())
                && runs.iter().all(|ours| ours.line != entry.line)
            {
                runs.extend(
                    Some(RunsEntry::resolve(repo, tree, config, &entry.line)?)
                        .filter(|ours| ours.work.is_ok()),
                );
            }
        }
    }
    runs.retain(|ours| {
        !ours.is_plan()
            || !begun
                .iter()
                .any(|theirs| (&theirs.line, &theirs.work) == (&ours.line, &ours.work))
    });
    Ok(pending)
}

/// Lets a person write `disk-alert` for `plans/disk-alert.md`, and `production` for its `on_change`.
fn full_line(words: &str, config: &Config) -> String {
    match words.trim_start_matches("./") {
        line if line.contains(['/', ':']) => line.into(),
        target if config.targets.contains_key(target) => format!("{ON_CHANGE}{target}"),
        plan => format!("{}/{}.md", layout::PLANS, plan.trim_end_matches(".md")),
    }
}
