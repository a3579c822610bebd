//! What an approval says of targets beside its `Runs:` lines.

use std::fmt;
use std::str::FromStr;

use super::projects::parse_all;
use super::trailers::{OPENS, PREVIEWS, PROMOTES, REPEATS};
use super::{CannotRun, PlanProblem, RunsEntry};
use crate::git::Commit;
use crate::model::names::{Name, RepoPath, Sha};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TargetCommit {
    pub target: Name,
    pub commit: Sha,
}

/// A line that is not in its form allows nothing, and is left out.
#[derive(Debug, Clone, Default)]
pub struct TargetLines {
    /// The earlier approvals whose files these targets' `on_change` deploys.
    pub promotes: Vec<TargetCommit>,
    /// The heads of branches that these targets' `preview` may run on, once.
    pub previews: Vec<TargetCommit>,
    /// The plans that run at each slot of their `schedule`.
    pub repeats: Vec<String>,
    /// The targets on which all that is signed so far may start outside their `window`.
    pub opens: Vec<Name>,
}

impl TargetLines {
    pub fn of(commit: &Commit) -> Self {
        Self {
            promotes: parse_all(commit, PROMOTES),
            previews: parse_all(commit, PREVIEWS),
            repeats: commit.trailers(REPEATS),
            opens: parse_all(commit, OPENS),
        }
    }

    /// Whether it allows anything that needs no `Runs:` line.
    pub fn allows_anything(&self) -> bool {
        !self.previews.is_empty() || !self.opens.is_empty()
    }

    /// Each line as a trailer, without its line break.
    pub fn trailers(&self) -> Vec<String> {
        let mut trailers = Vec::new();
        trailers.extend(
            self.promotes
                .iter()
                .map(|line| format!("{PROMOTES}: {line}")),
        );
        trailers.extend(
            self.previews
                .iter()
                .map(|line| format!("{PREVIEWS}: {line}")),
        );
        trailers.extend(self.repeats.iter().map(|line| format!("{REPEATS}: {line}")));
        trailers.extend(self.opens.iter().map(|line| format!("{OPENS}: {line}")));
        trailers
    }

    /// The targets that it names apart from any `Runs:` line.
    pub fn named(&self) -> Vec<Name> {
        let of_previews = self.previews.iter().map(|line| &line.target);
        of_previews.chain(&self.opens).cloned().collect()
    }

    /// Each line that no `Runs:` line shows, as the end of "This approval ...".
    pub fn describe(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for TargetCommit { target, commit } in &self.promotes {
            lines.push(format!("promotes {} to {target}", commit.short()));
        }
        for TargetCommit { target, commit } in &self.previews {
            lines.push(format!(
                "runs the preview of {} on {target}, once",
                commit.short()
            ));
        }
        for target in &self.opens {
            lines.push(format!(
                "lets all that is signed for {target} start outside its window"
            ));
        }
        lines
    }

    /// Gives an entry the files that it is to run from, or refuses a plan that may not repeat.
    pub fn apply_to(&self, entry: &mut RunsEntry) {
        let is_deploy = !entry.is_plan();
        let Ok(plan) = &mut entry.work else {
            return;
        };
        if is_deploy {
            let promoted = self.promotes.iter().find(|line| line.target == plan.target);
            plan.files = promoted.map(|line| line.commit);
        }
        // An earlier version of agentlab ignored `schedule`, so its signer was shown one run.
        if plan.timing.repeats() && !self.repeats.contains(&entry.line) {
            let path = RepoPath::root().child(&entry.line);
            let refusal = Err(CannotRun::BrokenPlan(path, PlanProblem::NotSignedToRepeat));
            entry.ambiguous = std::mem::replace(&mut entry.work, refusal).ok();
        }
    }
}

impl FromStr for TargetCommit {
    type Err = String;

    fn from_str(line: &str) -> Result<Self, String> {
        let (target, commit) = line.split_once(' ').ok_or("it has no commit")?;
        Ok(Self {
            target: target.parse()?,
            commit: commit.parse()?,
        })
    }
}

impl fmt::Display for TargetCommit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.target, self.commit)
    }
}
