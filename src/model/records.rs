//! What the ledger holds. This is a stored format: fields may be added, never changed or removed.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::money::Usd;
use crate::model::names::{Name, RepoPath, Sha, TaskId};
use crate::model::pause::Pause;
use crate::model::progress::Progress;
use crate::model::spend::{Account, Usage};
use crate::model::values::keywords;
use crate::protocol::message::{Leftover, LeftoverKind};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TaskRecord {
    pub id: TaskId,
    pub runs: Vec<Run>,
    pub landing: Option<Landing>,
    /// Runs in which another agent only read the work. Each begins on the head that it is about.
    pub opinions: Vec<Run>,
    /// How many tasks that are now deleted had this id before it.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub generation: usize,
    /// Their runs and opinions. They count for the day's limits and the audit, and for nothing of this task's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_runs: Vec<Run>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Run {
    /// From 1.
    pub number: usize,
    /// The generation of the task that it was for.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub generation: usize,
    /// The key of the task as it then read.
    pub key: String,
    /// The slot of the task's schedule that it is for.
    #[schemars(with = "Option<String>")]
    pub slot: Option<Timestamp>,
    pub cause: Cause,
    pub agent: Name,
    /// Why this agent.
    pub routing: Option<String>,
    /// Which of the agent's workspaces, from 0.
    #[serde(rename = "seat")]
    pub workspace: usize,
    pub branch: String,
    /// The approval whose config it ran under.
    pub approval: Sha,
    /// Trunk's head at the time, where its reading came from.
    pub trunk: Sha,
    /// The commit that its work was moved onto, because trunk was rewritten.
    pub rebased_onto: Option<Sha>,
    /// The commit that it began on.
    pub start: Sha,
    #[schemars(with = "String")]
    pub started_at: Timestamp,
    /// Each document of the briefing, in order.
    pub receipt: Vec<Received>,
    /// What the config opened to it, in words.
    pub grants: Vec<String>,
    pub end: Option<End>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Received {
    pub path: RepoPath,
    pub blob: Sha,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct End {
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub outcome: Outcome,
    pub reason: Option<String>,
    /// The branch's head, if there is any work on it.
    pub head: Option<Sha>,
    /// The agent's last words.
    pub summary: Option<String>,
    pub findings: Vec<Finding>,
    pub cost_usd: Option<Usd>,
    /// Where in the workspace a clone was kept, because it held something that the branch does not.
    pub kept: Vec<String>,
    /// By model.
    pub usage: BTreeMap<String, Usage>,
    /// The first paths that the branch changes.
    pub paths: Vec<RepoPath>,
    pub checks: Vec<Check>,
    /// The failure may well not happen again.
    pub is_transient: bool,
    /// When the provider's limit that stopped it ends.
    #[schemars(with = "Option<String>")]
    pub resets_at: Option<Timestamp>,
    pub question: Option<String>,
    pub proposals: Vec<Proposed>,
    /// What it asked for beyond its workspace, and the tool calls that a guard stopped.
    pub reach: Vec<Reach>,
    /// The line of config that would have allowed the hosts that it was denied.
    pub egress_fix: Option<String>,
    /// The first of the files that it left in its output folder.
    pub output: Vec<String>,
    #[serde(default)]
    pub left_out: LeftOut,
}

/// What a run made that its branch does not hold.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct LeftOut {
    pub items: Vec<Leftover>,
    /// How many more there are than are named.
    pub unnamed: usize,
    /// Where in the workspace they are kept.
    pub folder: Option<String>,
    /// The folder has the whole clone, and not only its ignored files.
    pub is_whole_clone: bool,
    /// The folder has since been removed to make room, but for its commits, stashes and tags.
    #[serde(default)]
    pub is_removed: bool,
    /// The earlier runs whose folders were removed after this one.
    #[serde(default)]
    pub displaced: Vec<RunId>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct RunId {
    pub task: TaskId,
    pub number: usize,
}

impl LeftOut {
    /// Whether its folder may hold commits, which are kept when the rest is removed.
    pub fn may_have_commits(&self) -> bool {
        use LeftoverKind::{AllWork, Commits, NestedRepo, RewrittenCommits, Stash, Tag, Unlisted};
        self.items.iter().any(|item| {
            matches!(
                item.kind,
                AllWork | Unlisted | Commits | Stash | Tag | RewrittenCommits | NestedRepo
            )
        })
    }

    pub fn has_undone_deletion(&self) -> bool {
        let mut items = self.items.iter();
        items.any(|item| item.kind == LeftoverKind::UndoneDeletion)
    }

    /// The files and commits that may be somebody's work.
    pub fn work(&self) -> impl Iterator<Item = &Leftover> {
        use LeftoverKind::{Cache, SpecialFile, UndoneDeletion};
        self.items
            .iter()
            .filter(|item| !matches!(item.kind, Cache | SpecialFile | UndoneDeletion))
    }

    /// Keeping its ignored files would not be enough.
    pub fn needs_clone(&self) -> bool {
        self.work().any(|item| item.kind != LeftoverKind::Ignored)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Reach {
    pub way: Way,
    pub what: String,
    pub is_allowed: bool,
    pub times: u64,
}

keywords!(Way { Egress = "egress", Service = "service", Mcp = "mcp", Guard = "guard", Web = "web" });

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Check {
    pub name: Name,
    /// `None`: it was stopped, or never started.
    pub passed: Option<bool>,
    /// The end of it.
    pub output: String,
    /// It failed, and so it does without this work.
    #[serde(default)]
    pub fails_on_trunk: bool,
}

/// A task that an agent suggests. It is not one until a person commits it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Proposed {
    pub id: TaskId,
    pub title: String,
    pub description: String,
}

keywords! {
    #[derive(Default)]
    Cause {
        /// The task is new, or a person changed it.
        #[default]
        Request = "request",
        Schedule = "schedule",
        /// The run before was stopped by a limit or by the daemon.
        Resumption = "resumption",
        Retry = "retry",
        /// A check failed, or there were findings.
        SentBack = "sent back",
        Opinion = "opinion",
        ByHand = "by hand",
    }
}

keywords!(#[derive(Default)] Outcome {
    Finished = "finished",
    /// A `mode: answer` run that left nothing to merge.
    Answered = "answered",
    Asked = "asked",
    #[default]
    Failed = "failed",
    /// A budget, a usage limit or a refused key stopped it. That costs no attempt.
    Limited = "limited",
    /// The daemon stopped or died. The task goes back in the queue.
    Interrupted = "interrupted",
    Cancelled = "cancelled",
});

keywords! {
    /// The rules of the policy on agents' branches. Findings are listed in this order.
    Rule {
        Conflict = "conflict",
        Lane = "lane",
        Name = "name",
        Plan = "plan",
        Protected = "protected",
        Secret = "secret",
        Submodule = "submodule",
        Symlink = "symlink",
        Unshown = "unshown",
    }
}

#[derive(
    Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
pub struct Finding {
    #[schemars(with = "String")]
    pub rule: Rule,
    pub path: String,
    pub message: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Landing {
    /// The number of the last run whose work landed.
    pub run: usize,
    pub head: Sha,
    /// The trunk commit that took the work in.
    pub commit: Sha,
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// What the work needs to have run, as `Runs:` lines.
    pub brings: Vec<String>,
    /// All of that has succeeded or been skipped.
    pub done: bool,
    /// The task's landing before this one. It stands again if this one is taken back.
    pub previous: Option<Box<Landing>>,
    /// The task as it read then, if the ledger has no run for this work. `run` is then 0.
    pub unrecorded: Option<Box<TaskVersion>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct TaskVersion {
    pub path: RepoPath,
    pub key: String,
}

impl Landing {
    pub fn after(self, mut previous: Option<Self>) -> Self {
        // All that came before one that is done is settled too.
        if let Some(previous) = previous.as_mut().filter(|previous| previous.done) {
            previous.previous = None;
        }
        Self {
            previous: previous.map(Box::new),
            ..self
        }
    }

    /// This one and those before it, as far back as they still wait for something to run.
    pub fn unsettled(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |landing| landing.previous.as_deref())
            .take_while(|landing| !landing.done)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExecutionRecord {
    pub approval: Sha,
    pub runs: String,
    pub target: Option<Name>,
    /// The daemon process that is starting or running it.
    pub claimed_by: Option<String>,
    #[serde(flatten)]
    pub progress: Progress,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DaemonRecord {
    /// The id of the database whose daemon owns this ledger.
    pub host: String,
    pub host_name: String,
    /// The id of the last daemon process to write the ledger.
    pub process: Option<String>,
    /// Only approvals after this one start anything on that machine.
    pub journal_start: Option<Sha>,
    pub holds: Holds,
}

/// What only the daemon can see: a missing key or secret, an image that does not build.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holds {
    pub agents: BTreeMap<Name, String>,
    /// Those of `agents` whose workspace will not open.
    pub workspaces: BTreeMap<Name, String>,
    pub targets: BTreeMap<Name, String>,
    pub pauses: BTreeMap<String, Pause>,
    /// The tasks for which a step of the daemon keeps failing, each with the error.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tasks: BTreeMap<TaskId, String>,
}

impl TaskRecord {
    pub fn new(id: TaskId) -> Self {
        Self {
            id,
            runs: Vec::new(),
            landing: None,
            opinions: Vec::new(),
            generation: 0,
            former_runs: Vec::new(),
        }
    }

    /// The record of a new task that has this one's id.
    pub fn for_next_task(self) -> Self {
        let former_runs = [self.former_runs, self.runs, self.opinions].concat();
        Self {
            generation: self.generation + 1,
            former_runs,
            ..Self::new(self.id)
        }
    }

    /// As [`Self::all_runs`], with those of deleted tasks that had this id.
    pub fn runs_of_every_generation(&self) -> impl Iterator<Item = &Run> {
        self.former_runs.iter().chain(self.all_runs())
    }

    pub fn unlanded_mut(&mut self) -> Option<&mut Run> {
        let number = self.unlanded()?.0.number;
        self.runs.iter_mut().find(|run| run.number == number)
    }

    pub fn open_run(&self) -> Option<&Run> {
        self.runs.last().filter(|run| run.end.is_none())
    }

    pub fn in_progress(&self) -> Option<&Run> {
        self.open_run()
            .or(self.opinions.last().filter(|run| run.end.is_none()))
    }

    /// Opinions included.
    pub fn all_runs(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().chain(&self.opinions)
    }

    /// The list that a run of this cause belongs in.
    pub fn list(&mut self, cause: Cause) -> &mut Vec<Run> {
        if cause == Cause::Opinion {
            &mut self.opinions
        } else {
            &mut self.runs
        }
    }

    /// The latest run that left work which has not landed.
    pub fn unlanded(&self) -> Option<(&Run, Sha)> {
        let since = self.landing.as_ref().map_or(0, |landing| landing.run);
        let runs = self.runs.iter().skip(since).rev();
        runs.filter_map(|run| Some((run, run.end.as_ref()?.head?)))
            .next()
    }
}

impl Run {
    /// Whether it counts against `budget.runs`. A run that a limit or the daemon stopped before it
    /// cost anything does not.
    pub fn counts_for_the_day(&self) -> bool {
        let Some(end) = &self.end else {
            return true;
        };
        let was_stopped = matches!(end.outcome, Outcome::Limited | Outcome::Interrupted);
        !was_stopped || end.is_paid()
    }

    /// The trunk commit that its work is to be held against.
    pub fn base(&self) -> Sha {
        self.rebased_onto.unwrap_or(self.trunk)
    }

    pub fn name(&self) -> String {
        format!(
            "{} {}",
            if self.cause == Cause::Opinion {
                "opinion"
            } else {
                "run"
            },
            self.number
        )
    }

    pub fn account(&self, task: &TaskId) -> Account {
        Account {
            task: task.clone(),
            run: self.started_at,
            agent: self.agent.clone(),
        }
    }

    pub fn ended(&self, outcome: Outcome) -> Option<&End> {
        self.end.as_ref().filter(|end| end.outcome == outcome)
    }
}

impl End {
    pub fn new(outcome: Outcome, reason: impl Into<String>) -> Self {
        Self {
            outcome,
            reason: Some(reason.into()),
            ..Self::default()
        }
    }

    pub fn is_paid(&self) -> bool {
        self.usage.values().any(|usage| usage.counted() > Usd::ZERO)
    }

    pub fn failed_checks(&self) -> impl Iterator<Item = &Check> {
        self.checks
            .iter()
            .filter(|check| check.passed == Some(false))
    }

    /// The failed checks that the work is to blame for.
    pub fn broken_checks(&self) -> impl Iterator<Item = &Check> {
        self.failed_checks().filter(|check| !check.fails_on_trunk)
    }

    /// What an opinion concludes: whether it would approve.
    pub fn verdict(&self) -> Option<bool> {
        self.summary.as_ref()?.lines().rev().find_map(|line| {
            let letters: String = line
                .to_lowercase()
                .chars()
                .filter(char::is_ascii_alphabetic)
                .collect();
            match letters.strip_prefix("verdict")? {
                "approve" | "approved" => Some(true),
                "revise" => Some(false),
                _ => None,
            }
        })
    }
}

impl Holds {
    /// The later of an agent's own switch and everybody's.
    pub fn pause(&self, agent: &str) -> Option<Pause> {
        [agent, Pause::ALL]
            .iter()
            .filter_map(|name| self.pauses.get(*name))
            .max_by_key(|pause| pause.at)
            .copied()
    }

    /// Whether a person has said, since then, that this agent should try again.
    pub fn is_resumed_since(&self, agent: &str, time: Timestamp) -> bool {
        self.pause(agent)
            .is_some_and(|pause| !pause.paused && pause.at > time)
    }
}

fn is_zero(number: &usize) -> bool {
    *number == 0
}
