//! An approval before it is signed: all that it would cover, and all that it would start.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;

use super::Approved;
use super::TargetLines;
use super::quorum::unmeetable_quorum;
use super::runs::{ON_CHANGE, RunsEntry};
use super::trailers::{RUNS, SINCE, SKIPS, TREE};
use super::{Chain, ProjectLines, proposed_runs, read_config};
use crate::base::problem::refuse;
use crate::base::text;
use crate::git::{Change, Repo};
use crate::model::config::Config;
use crate::model::layout;
use crate::model::names::Sha;

const MAX_SUBJECT_LENGTH: usize = 200;

pub struct ApprovalDraft {
    pub tree: Sha,
    /// One approval, or every side of a fork.
    pub since: Vec<Sha>,
    pub config: Arc<Config>,
    /// What has changed since the approval in force, apart from task files.
    pub changes: Vec<Change>,
    pub task_files: Vec<Change>,
    pub runs: Vec<RunsEntry>,
    /// New or changed plans that cannot run.
    pub broken: Vec<RunsEntry>,
    pub skips: BTreeSet<String>,
    pub projects: ProjectLines,
    pub targets: TargetLines,
}

/// What the person asks for beyond the changes, and the state of earlier approvals' lines.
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
            .any(|name| full_line(name, config) == line)
    }
}

impl ApprovalDraft {
    pub fn new(repo: &Repo, chain: &Chain, tree: Sha, adjustments: &Adjustments) -> Result<Self> {
        let config = match read_config(repo, tree)? {
            Ok(config) => config,
            Err(cause) => refuse!(
                "{cause}",
                "an approval needs a valid config: mend it and commit"
            ),
        };
        let previous = chain.current();
        let is_task_file = |change: &Change| {
            previous.needs_no_approval(change) && config.is_task_path(&change.path)
        };
        let all_changes = repo.changes(previous.tree, tree)?;
        let (task_files, changes): (Vec<_>, _) = all_changes.into_iter().partition(is_task_file);
        let proposed = proposed_runs(repo, &config, tree, &changes)?;
        let runs = chain.leave_out_reworded(repo, &changes, &adjustments.unsettled, proposed)?;

        let mut draft = Self {
            tree,
            since: chain.tips().iter().map(|tip| tip.commit).collect(),
            config,
            changes,
            task_files,
            runs,
            broken: Vec::new(),
            skips: BTreeSet::new(),
            projects: ProjectLines::default(),
            targets: TargetLines::default(),
        };
        draft.take_over_from_fork(repo, chain, adjustments)?;
        draft.add_reruns(repo, adjustments)?;
        draft.sort_runs(adjustments);
        draft.apply_skips(adjustments)?;
        draft.broken = draft
            .runs
            .extract_if(.., |entry| entry.work.is_err())
            .collect();
        for entry in draft.runs.iter().filter(|entry| entry.repeats()) {
            draft.targets.repeats.push(entry.line.clone());
        }
        if let Some(cause) = unmeetable_quorum(repo, tree, &draft.config)? {
            refuse!(
                "{cause}",
                "list more signers or approvers, or lower the `quorum`"
            );
        }
        Ok(draft)
    }

    /// An approval that is already signed, as its first signer was shown it.
    pub fn of_signed(repo: &Repo, previous: &Approved, approval: &Approved) -> Result<Self> {
        let changes = previous.changes_to(repo, approval.tree)?;
        Ok(Self {
            tree: approval.tree,
            since: approval.since.clone(),
            config: approval.config.clone(),
            changes,
            task_files: Vec::new(),
            runs: approval.entries(repo)?.to_vec(),
            broken: Vec::new(),
            skips: approval.skips.iter().cloned().collect(),
            projects: approval.projects.clone(),
            targets: approval.targets.clone(),
        })
    }

    /// Skips the lines that the sides of a fork have yet to run, and proposes them again on the
    /// joined tree. A plan that has begun on a side is not proposed again.
    ///
    /// Otherwise they would run on their side's own files, which whoever joins the fork never sees.
    fn take_over_from_fork(
        &mut self,
        repo: &Repo,
        chain: &Chain,
        adjustments: &Adjustments,
    ) -> Result<()> {
        let pending: HashSet<&(Sha, String)> = adjustments.pending.iter().collect();
        let mut taken_over = Vec::new();
        let mut begun = HashMap::<&str, Vec<&RunsEntry>>::new();
        for side in chain.in_open_fork() {
            for entry in side.entries(repo)? {
                if pending.contains(&(side.commit, entry.line.clone())) {
                    taken_over.push(entry.line.clone());
                } else {
                    begun.entry(&entry.line).or_default().push(entry);
                }
            }
        }
        let mut entries = RunsEntry::resolve_all(repo, self.tree, &self.config, &taken_over)?;
        entries.retain(|entry| entry.work.is_ok());
        self.add_runs(entries);
        self.skips.extend(taken_over);

        self.runs.retain(|ours| {
            let mut same_line = begun.get(ours.line.as_str()).into_iter().flatten();
            let has_begun = same_line.any(|theirs| theirs.work == ours.work);
            !(ours.is_plan() && has_begun)
        });
        Ok(())
    }

    fn add_reruns(&mut self, repo: &Repo, adjustments: &Adjustments) -> Result<()> {
        let lines = self.full_lines(&adjustments.rerun);
        let entries = RunsEntry::resolve_all(repo, self.tree, &self.config, &lines)?;
        for (name, entry) in adjustments.rerun.iter().zip(&entries) {
            if let Err(cause) = &entry.work {
                refuse!(
                    "--rerun {name}: {cause}",
                    "name a plan (plans/NAME.md) or {ON_CHANGE}TARGET"
                );
            }
        }
        self.add_runs(entries);
        Ok(())
    }

    /// Adds the entries whose lines it does not have yet.
    fn add_runs(&mut self, entries: Vec<RunsEntry>) {
        let mut lines = self.lines_to_run();
        for entry in entries {
            if lines.insert(entry.line.clone()) {
                self.runs.push(entry);
            }
        }
    }

    /// Plans go before `on_change` lines, and what undoes a plan after them. A line that a failure
    /// is holding goes after the rerun that mends the failure, even if the line has a new version.
    fn sort_runs(&mut self, adjustments: &Adjustments) {
        let pending: HashSet<&String> = adjustments.pending.iter().map(|(_, line)| line).collect();
        self.runs.sort_by_key(|entry| {
            let is_undo = entry.undoes().is_some();
            (is_undo, !entry.is_plan(), pending.contains(&entry.line))
        });
    }

    fn apply_skips(&mut self, adjustments: &Adjustments) -> Result<()> {
        let reruns: HashSet<String> = self.full_lines(&adjustments.rerun).into_iter().collect();
        let unsettled: HashSet<&String> = adjustments.unsettled.iter().collect();
        let mut to_run = self.lines_to_run();
        for line in self.full_lines(&adjustments.skip) {
            let is_unsettled = unsettled.contains(&line);
            let is_rerun = reruns.contains(&line);
            // Both flags together replace a line that an earlier approval left waiting.
            if is_rerun && !is_unsettled {
                refuse!("{line} is given to both --skip and --rerun", "choose one");
            }
            if !to_run.contains(&line) && !is_unsettled {
                refuse!(
                    "--skip {line}: nothing of that name is about to run, waiting or failed",
                    "`agentlab status` lists what is"
                );
            }
            if !is_rerun {
                to_run.remove(&line);
            }
            self.skips.insert(line);
        }
        self.runs.retain(|entry| to_run.contains(&entry.line));
        Ok(())
    }

    fn lines_to_run(&self) -> HashSet<String> {
        self.runs.iter().map(|entry| entry.line.clone()).collect()
    }

    fn full_lines(&self, names: &[String]) -> Vec<String> {
        names
            .iter()
            .map(|name| full_line(name, &self.config))
            .collect()
    }

    /// Whether it changes the config or the signers, or joins a fork.
    pub fn changes_rules(&self) -> bool {
        let mut paths = self.changes.iter().map(|change| &*change.path);
        self.since.len() > 1 || paths.any(|path| path == layout::CONFIG || path == layout::SIGNERS)
    }

    pub fn message(&self, subject: &str) -> String {
        let mut message = format!("{}\n\n", text::short(subject, MAX_SUBJECT_LENGTH));
        for commit in &self.since {
            message += &format!("{SINCE}: {commit}\n");
        }
        message += &format!("{TREE}: {}\n", self.tree);
        for trailer in [self.projects.trailers(), self.targets.trailers()].concat() {
            message += &format!("{trailer}\n");
        }
        for entry in &self.runs {
            message += &format!("{RUNS}: {}\n", text::line(&entry.line));
        }
        for line in &self.skips {
            message += &format!("{SKIPS}: {}\n", text::line(line));
        }
        message
    }
}

/// Lets a person write `disk-alert` for `plans/disk-alert.md`, and `production` for that target's
/// `on_change`.
fn full_line(name: &str, config: &Config) -> String {
    let name = name.trim_start_matches("./");
    if name.contains(['/', ':']) {
        name.into()
    } else if config.targets.contains_key(name) {
        format!("{ON_CHANGE}{name}")
    } else {
        format!("{}/{}.md", layout::PLANS, name.trim_end_matches(".md"))
    }
}
