//! The plans that are signed and have a time still to come, and what has changed under them.

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::Timestamp;

use super::{Board, Execution};
use crate::base::text;
use crate::git::Repo;
use crate::model::calendar::Zone;
use crate::model::names::{RepoPath, Sha};
use crate::model::plan::Timing;
use crate::model::progress::Stage;
use crate::model::reasons::ExecutionReason;

/// No more files than this are searched for the names of others.
const MAX_FILES_READ: usize = 50;
const MAX_SCRIPT_BYTES: usize = 64 << 10;

pub struct StandingPlan<'a> {
    pub execution: &'a Execution,
    pub timing: &'a Timing,
    /// `None` while it waits for something other than a time.
    pub next_slot: Option<Timestamp>,
    /// What it uses that trunk has another version of. It still runs the signed one.
    pub changed_paths: Vec<RepoPath>,
}

impl StandingPlan<'_> {
    /// Such as "daily, next at 03:00".
    pub fn describe(&self, zone: &Zone, now: Timestamp) -> String {
        let mut parts: Vec<String> = self.timing.schedule.iter().cloned().collect();
        parts.push(match (self.next_slot, &self.execution.reason) {
            (Some(slot), _) if slot <= now => "due now".into(),
            (Some(slot), _) => format!("next at {}", zone.describe(slot, now)),
            (None, Some(reason)) => reason.without_commands(),
            (None, None) => self.execution.progress.state.to_string(),
        });
        let has_stopped = matches!(
            self.execution.reason,
            Some(ExecutionReason::StandingStopped { .. })
        );
        if let Some(end) = self.timing.until
            && !has_stopped
        {
            parts.push(format!("until {}", zone.describe(end, now)));
        }
        parts.join(", ")
    }

    pub fn describe_changes(&self) -> Option<String> {
        if self.changed_paths.is_empty() {
            return None;
        }
        let paths = text::some_of(self.changed_paths.iter().map(|path| &**path));
        Some(format!(
            "trunk has changed {paths} since this was signed, and it still runs the signed \
             version; `agentlab approve --trunk --rerun {}` signs for trunk's",
            self.execution.entry.line
        ))
    }
}

impl Board {
    pub fn standing_plans(&self, repo: &Repo) -> Result<Vec<StandingPlan<'_>>> {
        let mut plans = Vec::new();
        for execution in &self.executions {
            let Ok(plan) = &execution.entry.work else {
                continue;
            };
            let timing = &plan.timing;
            let stands = match execution.progress.state {
                Stage::Pending => {
                    timing.repeats() || timing.not_before.is_some() || !timing.after.is_empty()
                }
                Stage::Succeeded => execution.next_slot.is_some(),
                Stage::Skipped => false,
                _ => timing.repeats() && !execution.is_superseded,
            };
            if !stands {
                continue;
            }
            let mut changed_paths = Vec::new();
            let signed_tree = execution.approval.tree;
            if signed_tree != self.trunk.tree && self.client_view.is_none() {
                let mut scripts = Vec::new();
                if plan.project.is_none() {
                    scripts.extend(
                        plan.steps
                            .iter()
                            .chain(&plan.rollback)
                            .map(|block| block.code.clone()),
                    );
                }
                scripts.push(execution.entry.line.clone());
                for path in named_paths(repo, signed_tree, &scripts.join("\n"))? {
                    if repo.entry(signed_tree, &path)? != repo.entry(self.trunk.tree, &path)? {
                        changed_paths.push(path);
                    }
                }
            }
            let next_slot = execution.wakes_at();
            plans.push(StandingPlan {
                execution,
                timing,
                next_slot,
                changed_paths,
            });
        }
        Ok(plans)
    }
}

/// The files and folders that code names, and those that the scripts among them name in turn.
fn named_paths(repo: &Repo, tree: Sha, code: &str) -> Result<BTreeSet<RepoPath>> {
    let is_separator = |letter: char| !letter.is_alphanumeric() && !"/._-+@".contains(letter);
    let mut found = BTreeSet::new();
    let mut unread = vec![(String::new(), code.to_owned())];
    while let Some((folder, script)) = unread.pop() {
        let words: BTreeSet<&str> = script.split(is_separator).collect();
        for word in words {
            let word = word.trim_start_matches("./").trim_matches('/');
            if word.chars().all(|letter| letter == '.') {
                continue;
            }
            for candidate in [word.to_owned(), format!("{folder}{word}")] {
                let Ok(path) = candidate.parse::<RepoPath>() else {
                    continue;
                };
                let Some(entry) = repo.entry(tree, &path)? else {
                    continue;
                };
                // A document's words are prose, and name nothing that runs.
                let may_name_more = entry.is_regular() && !path.ends_with(".md");
                let its_folder = path
                    .strip_suffix(path.file_name())
                    .unwrap_or_default()
                    .to_owned();
                if found.insert(path) && may_name_more && found.len() <= MAX_FILES_READ {
                    let bytes = repo.blob(entry.id)?;
                    if bytes.len() <= MAX_SCRIPT_BYTES {
                        unread.push((its_folder, String::from_utf8_lossy(&bytes).into_owned()));
                    }
                }
            }
        }
    }
    Ok(found)
}
