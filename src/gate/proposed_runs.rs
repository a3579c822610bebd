//! What a set of changes would start, if it were approved.

use std::collections::HashMap;

use anyhow::Result;

use super::runs::{ON_CHANGE, RunsEntry};
use crate::git::{Change, Entry, Repo};
use crate::model::config::{Config, Promote};
use crate::model::layout;
use crate::model::names::Sha;
use crate::model::plan::Plan;

/// Each plan that is new or whose target or blocks changed, and then each `on_change` whose paths
/// changed, unless it waits to be promoted.
pub fn proposed_runs(
    repo: &Repo,
    config: &Config,
    tree: Sha,
    changes: &[Change],
) -> Result<Vec<RunsEntry>> {
    let is_of_plan = |change: &&Change| layout::is_plan(&change.path);
    let plans: Vec<&Change> = changes.iter().filter(is_of_plan).collect();
    let removed = RemovedPlans::among(&plans);

    let mut entries = Vec::new();
    for change in plans {
        let Some(file) = change.new else { continue };
        let Some(entry) = RunsEntry::of_plan(repo, config, &change.path, file)? else {
            continue;
        };
        let mut earlier_versions = removed.origins_of(change.path.file_name(), file);
        // A plan stops repeating when its file goes, so under a new name it needs a new signature.
        if entry.repeats() {
            earlier_versions.clear();
        }
        earlier_versions.extend(change.old);
        if !is_unchanged(repo, &entry, file, &earlier_versions)? {
            entries.push(entry);
        }
    }
    let mut on_change_lines = Vec::new();
    for (name, target) in &config.targets {
        if let Some(on_change) = &target.on_change
            && target.promote == Promote::Auto
            && changes
                .iter()
                .any(|change| on_change.paths.matches(&change.path))
        {
            on_change_lines.push(format!("{ON_CHANGE}{name}"));
        }
    }
    entries.extend(RunsEntry::resolve_all(
        repo,
        tree,
        config,
        &on_change_lines,
    )?);
    Ok(entries)
}

/// Renaming an old plan, or filing it in another folder, must not run it again.
#[derive(Default)]
struct RemovedPlans<'a> {
    by_file_name: HashMap<&'a str, Vec<Entry>>,
    by_blob: HashMap<Sha, Vec<Entry>>,
}

impl<'a> RemovedPlans<'a> {
    fn among(changes: &[&'a Change]) -> Self {
        let mut removed = Self::default();
        for change in changes {
            let (Some(file), None) = (change.old, change.new) else {
                continue;
            };
            let name = change.path.file_name();
            removed.by_file_name.entry(name).or_default().push(file);
            let same_blob = removed.by_blob.entry(file.id).or_default();
            if !same_blob.contains(&file) {
                same_blob.push(file);
            }
        }
        removed
    }

    /// Those that are the very same file, or that had the same name.
    fn origins_of(&self, file_name: &str, file: Entry) -> Vec<Entry> {
        let same_blob = self.by_blob.get(&file.id);
        if same_blob.is_some_and(|files| files.contains(&file)) {
            return vec![file];
        }
        self.by_file_name
            .get(file_name)
            .cloned()
            .unwrap_or_default()
    }
}

/// Whether an earlier version has the same target and blocks. For an ambiguous plan, it must have
/// the very same text.
fn is_unchanged(
    repo: &Repo,
    entry: &RunsEntry,
    file: Entry,
    earlier_versions: &[Entry],
) -> Result<bool> {
    let Ok(plan) = &entry.work else {
        return Ok(entry.ambiguous.is_some() && earlier_versions.contains(&file));
    };
    for earlier in earlier_versions {
        if earlier.is_regular()
            && let Ok(Some(earlier_plan)) = repo.parse(earlier.id, Plan::parse)?
            && earlier_plan == *plan
        {
            return Ok(true);
        }
    }
    Ok(false)
}
